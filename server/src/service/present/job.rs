//! A job as callers see it.

use std::borrow::Cow;

use sched_core::job::JobSpec;
use sched_core::model::Job;
use sched_core::schedule::Timetable;
use sched_core::time::WallTime;
use sched_proto as proto;

use super::time;
use crate::auth::{Grant, Need};

#[derive(Clone, Copy, PartialEq)]
pub enum JobState {
    Active,
    Paused,
    /// Nothing but a person will fire it again.
    Finished,
}

impl JobState {
    pub fn of(job: &Job) -> JobState {
        let spec = &job.spec;
        let other_triggers = spec.delay.is_some() || spec.on_event.is_some() || spec.after.is_some();
        match job.pause() {
            Some(_) => JobState::Paused,
            None if job.next_due.is_none() && spec.has_schedule() && !other_triggers => JobState::Finished,
            None => JobState::Active,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            JobState::Active => "active",
            JobState::Paused => "paused",
            JobState::Finished => "finished",
        }
    }
}

/// Whether it has failed or missed an instant since it last succeeded.
pub fn is_failing(job: &Job) -> bool {
    job.trouble().is_some_and(|trouble| trouble.streak > 0)
}

/// A job without its definition and its next instants.
pub fn job(job: &Job) -> proto::Job {
    let spec = &job.spec;
    proto::Job {
        id: job.id.0,
        name: spec.name.to_string(),
        namespace: spec.namespace.to_string(),
        app: spec.app.to_string(),
        description: spec.description.as_deref().cloned().unwrap_or_default(),
        labels: spec.labels.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        state: JobState::of(job).as_str().into(),
        paused: job.pause().is_some(),
        paused_by: job.pause().map(|pause| pause.by.to_string()),
        paused_at: job.pause().map(|pause| time(pause.at)),
        schedule: triggers(spec),
        timezone: spec.timezone.name().into(),
        next_fire_at: job.next_due.filter(|_| job.pause().is_none()).map(time),
        version: job.version,
        source: job.source.as_str().into(),
        updated_at: Some(time(job.updated_at)),
        open_runs: job.runs.len() as u32,
        recent: job.recent().map(|state| state.as_str().into()).collect(),
        last_success_at: job.last_success_at.map(time),
        failures: job.trouble().map_or(0, |trouble| trouble.streak),
        backfill_waiting: job.backfill().len() as u32,
        settled_through: Some(time(job.cursor)),
        definition: None,
        next_fires: Vec::new(),
    }
}

fn triggers(spec: &JobSpec) -> String {
    let triggers = [
        spec.cron.as_ref().map(|cron| cron.to_string()),
        spec.every.map(|every| format!("every {every}")),
        spec.delay.map(|delay| format!("delay {delay}")),
        spec.at.as_ref().map(|at| format!("at {at}")),
        spec.on_event.as_ref().map(|event| format!("on {event}")),
        (spec.after.as_ref())
            .map(|after| format!("after {}", after.parents.join(if after.any { " or " } else { ", " }))),
    ];
    let triggers: Vec<String> = triggers.into_iter().flatten().collect();
    if triggers.is_empty() { "manual".into() } else { triggers.join("; ") }
}

/// A definition as this caller may see it.
pub fn visible<'a>(grant: &Grant, spec: &'a JobSpec) -> Cow<'a, JobSpec> {
    if grant.may(Need::Operate) { Cow::Borrowed(spec) } else { Cow::Owned(spec.redacted()) }
}

/// A definition as a person would write it, and as this caller may see it.
pub fn definition(grant: &Grant, spec: &JobSpec) -> proto::Json {
    proto::Json::of(&visible(grant, spec).to_value())
}

/// The first instants after a moment. Those of a `delay` job depend on its runs, so only the first is known.
pub fn fires(
    spec: &JobSpec,
    timetable: Option<&Timetable>,
    after: WallTime,
    count: usize,
) -> Vec<proto::Time> {
    let count = if spec.delay.is_some() { 1 } else { count };
    timetable
        .into_iter()
        .flat_map(|timetable| timetable.instants_after(after))
        .take(count)
        .map(time)
        .collect()
}
