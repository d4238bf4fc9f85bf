//! Crontabs, as Vixie cron and its heirs read them.
//!
//! A line is a comment, an assignment that holds for the lines after it, or a job. Jobs keep cron's behaviour:
//! they overlap, never catch up, never start twice, and run on whatever becomes of the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use sched_core::job::{Command, DEFAULT_NAME, OnLeaseLoss, Overlap};
use sched_core::limits;
use sched_core::time::Span;

use super::collector::{Draft, Import};
use super::credentials::{holds_secret, is_secret_name};
use super::expression::{Dialect, set_cron};
use super::words::{fingerprint, literal, name_part, shell_word};

/// Assignments that speak to cron itself.
const SETTINGS: [&str; 4] = ["CRON_TZ", "MAILTO", "MAILFROM", "RANDOM_DELAY"];
/// Commands that only prepare for the one that a job is named after.
const PRELUDES: [&str; 9] = ["cd", "[", "[[", "test", "sleep", ".", "source", "export", "command"];
/// Commands that run the one that a job is named after.
const WRAPPERS: [&str; 16] = [
    "sudo", "nice", "ionice", "env", "exec", "timeout", "nohup", "chronic", "sh", "bash", "python",
    "python3", "php", "perl", "ruby", "node",
];

type Variables<'a> = BTreeMap<&'a str, &'a str>;

pub fn read(file: &str, text: &str, system: bool, import: &mut Import) -> Result<()> {
    let (mut variables, mut variable_bytes) = (Variables::new(), 0);
    for (number, line) in (1..).zip(text.lines().map(str::trim_start)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some((name, value)) = assignment(line) {
            variable_bytes += name.len() + value.len();
            variable_bytes -= variables.insert(name, value).map_or(0, |old| name.len() + old.len());
            let most = limits::VALUE_BYTES;
            ensure!(
                variable_bytes <= most,
                "{file}:{number}: the variables pass {} KiB; shorten them",
                most >> 10
            );
            continue;
        }
        let entry = Entry::split(line, system);
        let names_root = !system && entry.as_ref().is_ok_and(|entry| take_word(entry.command).0 == "root");
        ensure!(!names_root, "{file}:{number}: a user's name follows the schedule; give --system");
        let draft = entry.and_then(|entry| entry.translate(&variables, import));
        import.add(format!("{file}:{number}"), draft)?;
    }
    Ok(())
}

/// Tells how to start the worker that these jobs need. Without a job's user, it would fail that job.
pub fn name_the_worker(import: &mut Import) {
    let Some(job) = import.jobs().first() else { return };
    let users: BTreeSet<_> = import.jobs().iter().filter_map(|job| job.user.as_deref()).collect();
    let who = if users.is_empty() { "the crontab's owner" } else { "root" };
    let scope = [("--namespace", &*job.namespace), ("--app", &*job.app)]
        .into_iter()
        .filter(|(_, name)| *name != DEFAULT_NAME);
    let flags = scope.chain(users.iter().map(|user| ("--user", user.as_str())));
    let flags: String = flags.map(|(flag, value)| format!(" {flag} {}", shell_word(value))).collect();
    import.notice(format!("Where cron ran, start `schedctl worker run{flags}` as {who}."));
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    fn unquoted(text: &str) -> &str {
        let text = text.trim();
        ['"', '\''].iter().find_map(|quote| text.strip_circumfix(*quote, *quote)).unwrap_or(text)
    }
    let (name, value) = line.split_once('=')?;
    let name = unquoted(name);
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| (name, unquoted(value)))
}

fn take_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

struct Entry<'a> {
    schedule: String,
    user: Option<&'a str>,
    command: &'a str,
}

impl<'a> Entry<'a> {
    fn split(line: &'a str, system: bool) -> Result<Entry<'a>, String> {
        // In cronie a leading `-` keeps the job out of syslog.
        let mut rest = line.trim_prefix('-');
        let count = if rest.starts_with('@') { 1 } else { 5 };
        let mut word = || {
            let (word, after) = take_word(rest);
            rest = after;
            word
        };
        let schedule = (0..count).map(|_| word()).collect::<Vec<_>>().join(" ");
        let user = system.then(word);
        if rest.is_empty() {
            let user = if system { ", a user" } else { "" };
            return Err(format!("the line is neither `NAME=value` nor five time fields{user} and a command"));
        }
        if user.is_some_and(|user| !user.chars().all(|c| c.is_alphanumeric() || "._-$@".contains(c))) {
            return Err(
                "no user's name follows the schedule; leave out --system for a user's crontab".to_owned()
            );
        }
        Ok(Entry { schedule, user, command: rest })
    }

    fn translate(&self, variables: &Variables, import: &Import) -> Result<Draft, String> {
        let (command, input) = split_input(self.command);
        let command = command.trim_end();
        // The name survives edits to other lines. The app is part of it, since the same line is often in the
        // crontabs of several machines, and the job of one would otherwise replace that of another.
        let identity = format!(
            "{} {} {command} {}{}",
            self.schedule.to_lowercase(),
            self.user.unwrap_or_default(),
            input.trim_end(),
            import.options.app.as_ref().map(|app| format!("\n{app}")).unwrap_or_default()
        );
        let mut draft = import.draft(&format!("{}-{}", program(command), fingerprint(&identity)));
        set_cron(&mut draft, &self.schedule, Dialect::Unix);
        if command.contains(r"\\") {
            draft.note(r"`\\` is kept as it is, as in cronie; Debian's cron passes it on as one backslash");
        }
        let job = &mut draft.job;
        job.command = Some(Box::new(match variables.get("SHELL") {
            None | Some(&("" | "/bin/sh")) => Command::Shell(command.to_owned()),
            Some(shell) => Command::Args([shell, "-c", command].map(str::to_owned).into()),
        }));
        job.stdin = (!input.is_empty()).then(|| Box::new(input));
        job.user = self.user.map(|user| Box::new(user.to_owned()));
        job.workdir = Some(Box::new(variables.get("HOME").unwrap_or(&"~").to_string()));
        (job.overlap, job.failover, job.on_lease_loss) = (Overlap::Allow, false, OnLeaseLoss::Continue);
        set_environment(&mut draft, variables, import.options.keep_secrets);
        apply_settings(&mut draft, variables)?;
        Ok(draft)
    }
}

/// Parts a command from its input at the first bare `%`. Later ones are line ends, and `\%` is a percent sign.
fn split_input(text: &str) -> (String, String) {
    let (mut parts, mut current) = ([String::new(), String::new()], 0);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some('%') => parts[current].push('%'),
                other => parts[current].extend(['\\'].into_iter().chain(other)),
            },
            '%' if current == 0 => current = 1,
            '%' => parts[1].push('\n'),
            _ => parts[current].push(character),
        }
    }
    let [command, mut input] = parts;
    // Spaces that an editor left after the last `%` are no line of input.
    input.truncate(input.trim_end_matches([' ', '\t']).len());
    if !input.is_empty() && !input.ends_with('\n') {
        input.push('\n');
    }
    (command, input)
}

/// The name of the program that does the work.
fn program(command: &str) -> String {
    let base = |word: &str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let commands =
        command.split(['&', '|', ';']).map(|command| command.trim_start_matches([' ', '\t', '(', '{']));
    let named = commands.filter(|command| !PRELUDES.contains(&take_word(command).0)).find_map(|command| {
        let words = command.split_whitespace().filter(|word| !word.contains('=') && !word.starts_with('-'));
        let mut names =
            words.map(base).filter(|name| !WRAPPERS.contains(&name.as_str())).map(|name| name_part(&name));
        names.find(|name| name.starts_with(char::is_alphabetic))
    });
    let name = named.unwrap_or_else(|| "cron".to_owned());
    name.split('.').next().unwrap_or(&name).to_owned()
}

fn set_environment(draft: &mut Draft, variables: &Variables, keep_secrets: bool) {
    let mut environment = Vec::new();
    for (name, value) in variables.iter().filter(|(name, _)| !SETTINGS.contains(name)) {
        if !keep_secrets && !value.is_empty() && (is_secret_name(name) || holds_secret(value)) {
            draft.note(format!(
                "{name} is not copied: set it for the worker, and give that `--expose-env {name}`"
            ));
            environment.push((*name, format!("${{env:{name}}}")));
        } else {
            environment.push((*name, literal(value)));
        }
    }
    draft.job.env = environment.into_iter().collect();
}

fn apply_settings(draft: &mut Draft, variables: &Variables) -> Result<(), String> {
    let setting = |name: &str| variables.get(name).filter(|value| !value.is_empty());
    if let Some(zone) = setting("CRON_TZ") {
        draft.job.timezone = zone.parse().map_err(|cause| format!("CRON_TZ: {cause}"))?;
        draft.note("CRON_TZ sets its zone, as in cronie; Debian's cron ignored that and used the machine's");
    }
    if let Some(minutes) = setting("RANDOM_DELAY").filter(|minutes| **minutes != "0") {
        let minutes: u32 = minutes.parse().map_err(|_| "RANDOM_DELAY is not a number of minutes")?;
        draft.job.spread = Some(Span::from_secs(u64::from(minutes) * 60));
        draft.note("RANDOM_DELAY is now `spread`, which differs from job to job and not from start to start");
    }
    if let Some(addresses) = setting("MAILTO") {
        draft.mail_to = addresses.to_string();
        draft.note("its output goes to the run's log, not to MAILTO; alerts tell of failures only");
    }
    Ok(())
}
