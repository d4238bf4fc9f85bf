//! Job definitions, job files and schedules, through their public interface.

mod cron_cases;
mod definitions;
mod files;
mod properties;
mod refusals;
mod schedules;

use sched_core::job::{JobFile, JobSpec, Zone, parse_time};
use sched_core::time::WallTime;

fn time(text: &str) -> WallTime {
    parse_time(text, &Zone::default()).unwrap()
}

fn file(text: &str) -> JobFile {
    JobFile::parse(text, "jobs.yaml").unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A job named `a` that has a handler and these further fields.
fn job(fields: &str) -> JobSpec {
    file(&format!("jobs: [{{name: a, handler: h, {fields}}}]")).jobs.remove(0)
}

const EVERYTHING: &str = include_str!("everything.yaml");
