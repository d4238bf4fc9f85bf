//! Everything that one job can get wrong by itself. What depends on other jobs or on the time is the planner's.

use std::collections::BTreeSet;

use serde::Serialize;

use super::action::{Action, Command};
use super::cron::Cron;
use super::error::{JobError, ensure, quoted};
use super::policy::{Misfire, OnTimeout, Overlap, Route, Shards};
use super::redact::HIDDEN;
use super::spec::JobSpec;
use super::text_map::TextMap;
use crate::limits;
use crate::time::{Span, WallTime};

type Checked = Result<(), JobError>;

/// Checks the name of a job, namespace, app, event, calendar or channel.
pub fn check_name(field: &str, name: &str) -> Checked {
    check_word(field, name)?;
    ensure(!name.contains('/'), field, "a name cannot contain `/`, which parts a namespace from a name")?;
    ensure(name != "." && name != "..", field, "`.` and `..` cannot be names, as they cannot stand in a URL")
}

fn check_word(field: &str, word: &str) -> Checked {
    // Besides control characters, those that break a line or reorder the text around them.
    let disrupts = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    ensure(!word.is_empty(), field, "it is empty; give a name")?;
    let most = limits::NAME_BYTES;
    ensure(word.len() <= most, field, format_args!("a name may have {most} bytes at most; shorten it"))?;
    ensure(!word.contains(disrupts), field, "a name cannot contain control characters; remove them")?;
    ensure(word.trim() == word, field, "a name cannot begin or end with a space; remove it")
}

pub(super) fn check_size(definition: &impl Serialize) -> Checked {
    let (bytes, most) =
        (serde_json::to_vec(definition).map_or(0, |json| json.len()), limits::DEFINITION_BYTES);
    let cause =
        format_args!("the definition has {bytes} bytes, and the limit is {} KiB; shorten it", most >> 10);
    ensure(bytes <= most, "", cause)
}

pub(super) fn check_shown(field: &str, value: &str) -> Checked {
    let cause =
        format_args!("`{HIDDEN}` stands for a value that was hidden from a viewer; put the real one back");
    ensure(!value.contains(HIDDEN), field, cause)
}

pub(super) fn check_url(field: &str, url: &str, starts: &[&str]) -> Checked {
    check_shown(field, url)?;
    let begins = |start: &&str| {
        url.len() > start.len() && url.as_bytes()[..start.len()].eq_ignore_ascii_case(start.as_bytes())
    };
    ensure(
        starts.iter().any(begins),
        field,
        format_args!("give a URL that begins {} or {}", starts[0], starts[1]),
    )?;
    ensure(
        !url.contains(|c: char| c.is_control() || c == ' '),
        field,
        "a URL cannot contain spaces; write %20",
    )
}

/// What a worker tells a command, after `SCHED_`. Others, such as `SCHED_CONFIG`, are the job's to set.
const WORKER_VARIABLES: [&str; 15] = [
    "JOB",
    "RUN_ID",
    "SCHEDULED_AT",
    "STEP",
    "SHARD",
    "SHARDS",
    "SHARD_PARAM",
    "PARAMS",
    "ATTEMPT",
    "FENCE",
    "IDEMPOTENCY_KEY",
    "WORKER",
    "CHECKPOINT",
    "CONTROL",
    "FETCHED",
];

/// A worker's variable may stand for the whole front of a job's URL.
const JOB_URL_STARTS: [&str; 3] = ["https://", "http://", "${env:"];

pub(super) fn check_headers(headers: &TextMap) -> Checked {
    for (name, value) in headers.iter() {
        let is_token = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c));
        ensure(is_token, "headers", format_args!("{} is not a header's name", quoted(name)))?;
        let is_line = !value.contains(|c: char| c.is_control() && c != '\t');
        ensure(is_line, "headers", format_args!("the value of {} must be one line", quoted(name)))?;
        check_shown("headers", value)?;
    }
    Ok(())
}

fn check_no_nul(field: &str, text: &str) -> Checked {
    ensure(!text.contains('\0'), field, "a process cannot be given a NUL character; remove it")
}

/// Checks an argument of a process, or a variable with its name.
fn check_argument(field: &str, text: &str) -> Checked {
    let most = limits::ARGUMENT_BYTES;
    let cause =
        format_args!("Linux hands a process at most {most} bytes in one piece; use `script` or `stdin`");
    ensure(text.len() <= most, field, cause)?;
    check_no_nul(field, text)
}

/// Checks a text in which a worker will resolve `${env:NAME}`.
fn check_references(field: &str, text: &str) -> Checked {
    let tail = text.rsplit('}').next().unwrap_or(text);
    let is_open = tail.match_indices("${env:").any(|(at, _)| !tail[..at].ends_with('$'));
    ensure(!is_open, field, "a `${env:` has no closing brace; add one, or write `$${` for a literal")
}

fn check_text(field: &str, text: &str) -> Checked {
    ensure(!text.trim().is_empty(), field, "it is empty")?;
    check_no_nul(field, text)
}

fn check_action(action: Action<'_>) -> Checked {
    match action {
        Action::Handler(name) => check_word("handler", name),
        Action::Command(Command::Shell(line)) => {
            check_text("command", line).and(check_argument("command", line))
        }
        Action::Command(Command::Args(args)) => {
            check_text("command", args.first().map_or("", String::as_str))?;
            args.iter().try_for_each(|arg| check_argument("command", arg))
        }
        Action::Script(script) => {
            check_text("script.interpreter", &script.interpreter)?;
            ensure(!script.source.trim().is_empty(), "script.source", "it is empty")
        }
        Action::Http(http) => check_url("url", &http.url, &JOB_URL_STARTS)
            .and(check_references("url", &http.url))
            .and(check_headers(&http.headers))
            .and(http.headers.iter().try_for_each(|(_, value)| check_references("headers", value)))
            .map_err(|error| error.within("http")),
    }
}

/// Refuses the second of fields that exclude each other.
fn check_at_most_one<'a>(mut given: impl Iterator<Item = &'a str>, what: &str) -> Checked {
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => {
            Err(JobError::new(second, format!("`{first}` and `{second}` are both {what}; keep one")))
        }
        _ => Ok(()),
    }
}

fn given<const N: usize>(fields: [(&str, bool); N]) -> impl Iterator<Item = &str> {
    fields.into_iter().filter(|(_, is_given)| *is_given).map(|(field, _)| field)
}

impl JobSpec {
    /// Refuses contradictory options, bad names and expressions, and anything past a limit.
    pub fn validate(&self) -> Checked {
        self.check_names()?;
        check_size(self)?;
        self.check_times()?;
        self.check_schedule()?;
        self.check_parents()?;
        self.check_actions()?;
        self.check_process()?;
        self.check_shards()?;
        self.check_policies()
    }

    fn check_names(&self) -> Checked {
        check_name("name", &self.name)?;
        check_name("namespace", &self.namespace)?;
        check_name("app", &self.app)?;
        self.on_event.iter().try_for_each(|event| check_name("on_event", event))?;
        self.calendar.iter().try_for_each(|calendar| check_name("calendar", calendar))?;
        let channels = self.alert.iter().flat_map(|alert| alert.to.iter().flatten());
        channels.into_iter().try_for_each(|channel| check_name("alert.to", channel))?;
        for (key, value) in self.labels.iter() {
            check_word("labels", key)?;
            ensure(
                !key.contains([',', '=', '!']),
                "labels",
                "a label's name cannot contain `,`, `=` or `!`",
            )?;
            ensure(!value.contains(char::is_control), "labels", "a label cannot contain control characters")?;
        }
        self.requires.iter().flat_map(|labels| labels.keys()).try_for_each(|key| check_word("requires", key))
    }

    fn check_times(&self) -> Checked {
        let no_success_for = self.alert.as_ref().and_then(|alert| alert.no_success_for);
        let moment = Span::from_millis(1);
        for (field, span, least) in [
            ("every", self.every, limits::EVERY_MIN),
            ("delay", self.delay, Span::ZERO),
            ("spread", self.spread, Span::ZERO),
            ("misfire_after", Some(self.misfire_after), Span::ZERO),
            ("start_within", self.start_within, moment),
            ("timeout", self.timeout, moment),
            ("retry.max_backoff", self.retry.as_ref().map(|retry| retry.max_backoff), Span::ZERO),
            ("alert.no_success_for", no_success_for, moment),
        ] {
            let Some(span) = span else { continue };
            ensure(
                span >= least,
                field,
                format_args!("it must be at least {least}; raise it or leave it out"),
            )?;
            ensure(span <= limits::SPAN_MAX, field, format_args!("it must be at most {}", limits::SPAN_MAX))?;
        }
        for (field, time) in [("at", &self.at), ("starts", &self.starts), ("ends", &self.ends)] {
            let in_range =
                time.as_deref().is_none_or(|time| (WallTime(0)..=limits::LAST_INSTANT).contains(time));
            ensure(in_range, field, "it must lie in the years 1970 to 2100")?;
        }
        let ordered = self.starts.is_none() || self.ends.is_none() || self.starts <= self.ends;
        ensure(ordered, "ends", "it is before `starts`, so the job never fires")
    }

    fn check_schedule(&self) -> Checked {
        let schedules = [
            ("cron", self.cron.is_some()),
            ("every", self.every.is_some()),
            ("delay", self.delay.is_some()),
            ("at", self.at.is_some()),
        ];
        check_at_most_one(given(schedules), "schedules")?;
        let limits = [
            ("starts", self.starts.is_some()),
            ("ends", self.ends.is_some()),
            ("calendar", self.calendar.is_some()),
        ];
        if let Some(field) = given(limits).next() {
            ensure(self.has_schedule(), field, "it limits only a schedule, and the job has none; remove it")?;
        }
        self.timezone.rules().map_err(|cause| JobError::new("timezone", cause))?;
        if let Some(expression) = &self.cron {
            Cron::parse(expression).map_err(|cause| JobError::new("cron", cause))?;
        }
        Ok(())
    }

    fn check_parents(&self) -> Checked {
        let Some(after) = &self.after else { return Ok(()) };
        ensure(!after.parents.is_empty(), "after", "name at least one job, or leave it out")?;
        let mut seen = BTreeSet::new();
        for parent in &after.parents {
            check_name("after", parent)?;
            ensure(
                *parent != self.name,
                "after",
                "a job that follows itself is a cycle; use `delay` to repeat it",
            )?;
            ensure(seen.insert(parent), "after", format_args!("`{parent}` is named twice"))?;
        }
        Ok(())
    }

    fn check_actions(&self) -> Checked {
        let kinds = self.plain_actions().map(Action::kind).chain(self.steps.as_ref().map(|_| "steps"));
        check_at_most_one(kinds, "actions")?;
        let Some(steps) = &self.steps else {
            let cause = "the job has no action; add `handler`, `command`, `script`, `http` or `steps`";
            return check_action(self.plain_actions().next().ok_or_else(|| JobError::new("", cause))?);
        };
        ensure(!steps.is_empty(), "steps", "give at least one step")?;
        for (index, step) in steps.iter().enumerate() {
            let missing =
                || JobError::new("", "the step has no action; add `handler`, `command`, `script` or `http`");
            check_at_most_one(step.actions().map(Action::kind), "actions")
                .and_then(|()| check_action(step.actions().next().ok_or_else(missing)?))
                .map_err(|error| error.within(format_args!("steps.{index}")))?;
        }
        Ok(())
    }

    /// Whether any of its actions is a command or a script.
    pub fn starts_processes(&self) -> bool {
        self.actions().any(|action| matches!(action, Action::Command(_) | Action::Script(_)))
    }

    fn check_process(&self) -> Checked {
        let options = [
            ("env", !self.env.is_empty()),
            ("workdir", self.workdir.is_some()),
            ("stdin", self.stdin.is_some()),
            ("user", self.user.is_some()),
            ("fetch", self.fetch.is_some()),
        ];
        if let Some(field) = given(options).next() {
            ensure(self.starts_processes(), field, "it applies only to `command` and `script`; remove it")?;
        }
        for (name, value) in self.env.iter() {
            let is_name = !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_control());
            ensure(is_name, "env", format_args!("{} is not a variable's name", quoted(name)))?;
            let cause = format_args!("the worker sets `{name}` itself; choose another name");
            ensure(
                !WORKER_VARIABLES.iter().any(|own| name.strip_prefix("SCHED_") == Some(own)),
                "env",
                cause,
            )?;
            check_argument("env", &format!("{name}={value}"))?;
            check_references("env", value).and(check_shown("env", value))?;
        }
        self.workdir.iter().try_for_each(|workdir| check_text("workdir", workdir))?;
        self.user.iter().try_for_each(|user| check_word("user", user))?;
        let Some(fetch) = &self.fetch else { return Ok(()) };
        check_url("fetch.url", &fetch.url, &JOB_URL_STARTS).and(check_references("fetch.url", &fetch.url))?;
        let is_digest = fetch.sha256.len() == 64 && fetch.sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure(is_digest, "fetch.sha256", "give the 64 hexadecimal digits that `sha256sum` prints")
    }

    fn check_shards(&self) -> Checked {
        let count = match self.shards {
            Shards::Count(count) => count,
            Shards::All => limits::SHARDS,
        };
        let most = limits::SHARDS;
        ensure(
            (1..=most).contains(&count),
            "shards",
            format_args!("give a number from 1 to {most}, or `all`"),
        )?;
        let routed = self.shards == Shards::All && self.route != Route::Balanced;
        ensure(
            !routed,
            "route",
            "`shards: all` runs on every worker, so there is none to choose; remove it",
        )?;
        for (shard, param) in self.shard_params.iter().flat_map(|params| params.iter()) {
            let cause = format_args!("there is no shard {shard}: `shards` is {count}, and they count from 0");
            ensure(shard < count, "shard_params", cause)?;
            check_no_nul("shard_params", param)?;
        }
        let Some(json) = self.params.as_ref().map(|params| params.as_json()) else { return Ok(()) };
        ensure(json.starts_with('{'), "params", "give a map of names and values")?;
        let (bytes, most) = (json.len(), limits::VALUE_BYTES);
        ensure(
            bytes <= most,
            "params",
            format_args!("they have {bytes} bytes, and the limit is {} KiB", most >> 10),
        )?;
        let readable = serde_json::from_str::<Vec<serde_json::Value>>(&format!("[[[[{json}]]]]")).is_ok();
        ensure(
            readable,
            "params",
            "they are nested too deeply, or hold a number or an escape that is out of range",
        )
    }

    fn check_policies(&self) -> Checked {
        if let Some(max_runs) = self.max_runs {
            let (most, overlap) = (limits::OPEN_RUNS, self.overlap);
            let in_range = (1..=most).contains(&(max_runs as usize));
            ensure(in_range, "max_runs", format_args!("give a number from 1 to {most}"))?;
            let applies = max_runs == 1 || matches!(overlap, Overlap::Queue | Overlap::Allow);
            let cause =
                format_args!("`overlap: {overlap}` keeps one run open; remove it, or use `queue` or `allow`");
            ensure(applies, "max_runs", cause)?;
        }
        if self.timeout.is_none() {
            ensure(
                self.misfire != Misfire::IfTime,
                "misfire",
                "`if_time` needs a `timeout` to judge by; add one",
            )?;
            ensure(self.on_timeout == OnTimeout::Retry, "on_timeout", "the job has no `timeout`; add one")?;
        }
        let Some(retry) = &self.retry else { return Ok(()) };
        let most = limits::RETRIES;
        ensure(retry.max <= most, "retry.max", format_args!("give a number from 0 to {most}"))?;
        let cause =
            format_args!("it is longer than `max_backoff`, which is {}; raise that too", retry.max_backoff);
        ensure(retry.backoff <= retry.max_backoff, "retry.backoff", cause)
    }
}
