//! A run, or a range of instants without one, as callers see it.

use std::collections::BTreeSet;

use sched_core::job::JobSpec;
use sched_core::model::{Attempt, Gap, OpenRun, Outcome, Reason, Run, Shard, ShardState};
use sched_core::planner::{Wait, wait_of};
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_core::wire::Text;
use sched_proto as proto;

use super::{roughly, time};
use crate::history::{lateness, started_at};

/// Every shard of every step so far, with its step and its number.
fn numbered_shards(run: &Run) -> impl Iterator<Item = (u32, u32, &Shard)> {
    let steps = run.details.iter().flat_map(|details| &details.steps).map(|step| &step.shards);
    let steps = (0..).zip(steps.chain([&run.shards]));
    steps.flat_map(|(step, shards)| (0..).zip(shards).map(move |(number, shard)| (step, number, shard)))
}

/// An attempt, and where it stands in its run.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub step: u32,
    pub shard: u32,
    /// From 1.
    pub number: u32,
    pub attempt: &'a Attempt,
}

pub fn attempts(run: &Run) -> impl Iterator<Item = Placed<'_>> {
    numbered_shards(run).flat_map(|(step, shard, Shard { attempts, .. })| {
        (1..).zip(attempts).map(move |(number, attempt)| Placed { step, shard, number, attempt })
    })
}

/// A run without its shards and its trace. `spec` gives its name, and the spread that its lateness allows for.
pub fn run(run: &Run, spec: &JobSpec) -> proto::Run {
    let details = run.details.as_deref();
    let started_at = started_at(run);
    let workers: BTreeSet<&str> = attempts(run).map(|placed| &*placed.attempt.worker_name).collect();
    proto::Run {
        id: run.id.0,
        job: spec.name.to_string(),
        namespace: spec.namespace.to_string(),
        scheduled_at: Some(time(run.instant)),
        state: run.state.as_str().into(),
        reason: reason(run.reason),
        count: 1,
        cause: run.cause.as_str().into(),
        message: failure_text(run),
        opened_at: Some(time(run.opened_at)),
        started_at: started_at.map(time),
        ended_at: run.ended_at.map(time),
        lateness_ms: lateness(spec, run).map(|lateness| lateness.as_millis()),
        duration_ms: run.ended_at.zip(started_at).map(|(end, start)| end.since(start).as_millis()),
        job_id: run.job.0,
        version: run.version,
        trigger: run.trigger().map(Text::to_string),
        by: details.and_then(|details| details.by.as_ref()).map(Text::to_string),
        parent: details.and_then(|details| details.parent).map(|parent| parent.0),
        params: run.params().and_then(json),
        step: run.step(),
        shard_count: run.shards.len() as u32,
        shards_succeeded: run.shards.iter().filter(|shard| shard.state == ShardState::Succeeded).count()
            as u32,
        workers: workers.into_iter().map(String::from).collect(),
        reopened: run.reopened(),
        ..proto::Run::default()
    }
}

/// An open run, whose message says what it waits for.
pub fn open_run(state: &State, open: &OpenRun, now: WallTime) -> proto::Run {
    let message = match (open.run.stopping(), wait_of(state, open, now)) {
        (Some(verdict), _) => Some(format!("waiting for its workers to stop it ({})", verdict.reason)),
        (None, Some(Wait::NoWorker)) => Some(format!("waiting for a worker of app {}", open.spec.app)),
        (None, wait) => wait.map(|wait| wait.to_string()),
    };
    let run = run(&open.run, &open.spec);
    proto::Run { message: message.or(run.message), ..run }
}

/// What the first shard that failed said.
fn failure_text(run: &Run) -> Option<String> {
    let failed = run.shards.iter().filter_map(|shard| shard.attempts.last());
    let mut failed =
        failed.filter(|attempt| !matches!(attempt.outcome, Outcome::Succeeded | Outcome::Running));
    failed
        .find_map(|attempt| attempt.message.as_ref().filter(|message| !message.is_empty()))
        .map(Text::to_string)
}

fn reason(reason: Reason) -> Option<String> {
    (reason != Reason::None).then(|| reason.as_str().into())
}

fn json(text: &Text) -> Option<proto::Json> {
    (!text.is_empty()).then(|| proto::Json { text: text.to_string() })
}

pub fn shards(run: &Run) -> Vec<proto::Shard> {
    let shard = |(step, number, shard): (u32, u32, &Shard)| {
        let progress = shard.details.as_ref().and_then(|details| details.progress);
        proto::Shard {
            step,
            shard: number,
            state: shard.state.as_str().into(),
            attempts: (1..).zip(&shard.attempts).map(attempt).collect(),
            checkpoint: shard.checkpoint().map(Text::to_string),
            progress_done: progress.map(|progress| progress.done),
            progress_total: progress.map(|progress| progress.total).filter(|total| *total > 0),
            returned: shard.returned().and_then(json),
            not_before: shard.not_before().filter(|_| shard.state == ShardState::Ready).map(time),
        }
    };
    numbered_shards(run).map(shard).collect()
}

fn attempt((number, attempt): (u32, &Attempt)) -> proto::Attempt {
    proto::Attempt {
        attempt: number,
        fence: attempt.fence.0,
        worker: attempt.worker_name.to_string(),
        worker_id: attempt.worker.0,
        cause: attempt.cause.as_str().into(),
        outcome: attempt.outcome.as_str().into(),
        started_at: Some(time(attempt.started_at)),
        ended_at: attempt.ended_at.map(time),
        message: attempt.message.as_ref().map(Text::to_string),
    }
}

pub fn gap(gap: &Gap, spec: &JobSpec) -> proto::Run {
    proto::Run {
        id: gap.id.0,
        job: spec.name.to_string(),
        namespace: spec.namespace.to_string(),
        scheduled_at: Some(time(gap.first)),
        last_scheduled_at: Some(time(gap.last)),
        state: gap.verdict.state.as_str().into(),
        reason: reason(gap.verdict.reason),
        count: gap.count,
        cause: gap.cause.as_str().into(),
        message: Some(gap_cause(gap)),
        ended_at: Some(time(gap.at)),
        job_id: gap.job.0,
        blocked_by: gap.blocker.map(|run| run.0),
        ..proto::Run::default()
    }
}

/// Why the instants had no run, as a clause.
pub fn gap_cause(gap: &Gap) -> String {
    match (gap.verdict.reason, gap.blocker) {
        (Reason::Overlap, Some(run)) => format!("run {run} was still open"),
        (Reason::Overlap, None) => "an earlier run was still open".into(),
        (Reason::QueueFull, _) => "the job had the most open runs that any job may have".into(),
        (Reason::Misfire, _) => format!(
            "the cluster was out of service or behind, and came to it {} late",
            roughly(gap.at.since(gap.first))
        ),
        (Reason::JoinGivenUp, _) => "the job's other parents did not succeed for the instant in time".into(),
        (Reason::Paused, _) => format!("the job was paused when its {} called on it", gap.cause),
        (Reason::Restored, _) => {
            "the cluster was restored from a backup, and the old one may have run it".into()
        }
        (Reason::ParamsTooLarge, _) => {
            "the params that its parents returned, merged, are over the limit of 64 KiB".into()
        }
        (reason, _) => format!("of the reason `{reason}`"),
    }
}
