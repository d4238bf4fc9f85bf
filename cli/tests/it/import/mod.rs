//! `schedctl import`: the jobs that come out mean what those that went in meant.

mod crontab;
mod elasticjob;
mod xxl;

use std::process::{Command, Output};

use sched_core::job::{self, Action, JobFile, JobSpec, Zone, parse_time};
use sched_core::schedule::Timetable;

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/it/import/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Runs `schedctl` in a folder that holds these files, on a machine whose zone is Tokyo's.
fn schedctl(arguments: &str, files: &[(&str, &str)]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_schedctl"));
    command.args(arguments.split_whitespace()).args(files.iter().map(|(name, _)| name));
    command.current_dir(&folder).env_clear().env("TZ", "Asia/Tokyo").output().unwrap()
}

struct Imported {
    file: JobFile,
    text: String,
    report: String,
}

/// Imports the files, and has `schedctl check` accept the result.
fn import(arguments: &str, files: &[(&str, &str)]) -> Imported {
    let output = schedctl(&format!("import {arguments}"), files);
    let (text, report) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{report}");
    let checked = schedctl("check -f", &[("jobs.yaml", &text)]);
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    Imported { file: JobFile::parse(&text, "jobs.yaml").unwrap(), text, report }
}

fn refusal(arguments: &str, files: &[(&str, &str)]) -> String {
    let output = schedctl(&format!("import {arguments}"), files);
    assert!(!output.status.success() && output.stdout.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

impl Imported {
    /// The first job whose name begins so.
    fn job(&self, name: &str) -> &JobSpec {
        let found = self.file.jobs.iter().find(|job| job.name.starts_with(name));
        found.unwrap_or_else(|| panic!("no job {name}:\n{}", self.report))
    }

    fn assert_reports(&self, phrases: &[&str]) {
        for phrase in phrases {
            assert!(self.report.contains(phrase), "{phrase:?} is not in:\n{}", self.report);
        }
    }
}

/// The job's first three instants in March 2027 or later, in UTC.
fn fires(job: &JobSpec) -> String {
    let timetable = Timetable::compile(job, None).unwrap();
    let instants = timetable.instants_after(parse_time("2027-03-01", &Zone::default()).unwrap()).take(3);
    instants.map(|instant| instant.to_string()[5..19].replace('T', " ")).collect::<Vec<_>>().join(", ")
}

/// The text as a worker resolves it for one shard of run 41.
fn resolved(text: &str, job: &JobSpec, shard: u32) -> String {
    let text = text.replace("${env:SCHED_SHARD}", &shard.to_string()).replace("${env:SCHED_RUN_ID}", "41");
    text.replace("${env:SCHED_SHARD_PARAM}", job.shard_param(shard)).replace("$${", "${")
}

/// What the job's command or script prints for one of three shards.
fn printed(job: &JobSpec, shard: u32) -> String {
    let arguments = match job.action(0) {
        Action::Command(job::Command::Shell(line)) => vec!["/bin/sh", "-c", line],
        Action::Command(job::Command::Args(arguments)) => arguments.iter().map(String::as_str).collect(),
        Action::Script(script) => vec![&script.interpreter, "-c", &script.source],
        other => panic!("{other:?} starts no process"),
    };
    let mut command = Command::new(arguments[0]);
    command
        .args(&arguments[1..])
        .envs(job.env.iter().map(|(name, value)| (name, resolved(value, job, shard))));
    command.env("SCHED_SHARD", shard.to_string()).env("SCHED_SHARDS", "3");
    String::from_utf8(command.env("SCHED_SHARD_PARAM", job.shard_param(shard)).output().unwrap().stdout)
        .unwrap()
}

fn on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}
