//! Records as the API's rows, for the model of a node.

use sched_core::job::JobSpec;
use sched_core::model;
use sched_core::state::Record;

use crate::evidence::{Attempt, Params, Run, Shard, word};

pub fn record(record: &Record) -> Option<Run> {
    match record {
        Record::Run { spec, run: record } => Some(run(spec, record)),
        Record::Gap { spec, gap: record } => Some(gap(spec, record)),
        _ => None,
    }
}

pub fn run(spec: &JobSpec, run: &model::Run) -> Run {
    let attempt = |attempt: &model::Attempt| Attempt {
        fence: attempt.fence.0,
        worker: attempt.worker_name.to_string(),
        cause: word(attempt.cause.as_str()),
        outcome: word(attempt.outcome.as_str()),
        expired: Attempt::tells_of_expiry(attempt.message.as_deref()),
        handed_back: Attempt::tells_of_hand_back(attempt.message.as_deref()),
        started: attempt.started_at.0,
        ended: attempt.ended_at.map(|at| at.0),
    };
    let steps =
        run.details.iter().flat_map(|details| &details.steps).map(|step| &step.shards).chain([&run.shards]);
    let shards = (0..).zip(steps).flat_map(|(step, shards)| {
        (0..).zip(shards).map(move |(shard, state): (u32, &model::Shard)| Shard {
            step,
            shard,
            attempts: state.attempts.iter().map(attempt).collect(),
        })
    });
    Run {
        id: run.id.0,
        job: spec.name.to_string(),
        job_id: run.job.0,
        version: run.version,
        instant: run.instant.0,
        cause: word(run.cause.as_str()),
        state: word(run.state.as_str()),
        reason: (run.reason != model::Reason::None).then(|| word(run.reason.as_str())),
        trigger: run.trigger().map(|trigger| trigger.to_string()),
        call: run.params().and_then(|params| Params::parse(params).call),
        parent: run.details.as_ref().and_then(|details| details.parent).map(|parent| parent.0),
        reopened: run.reopened(),
        opened: run.opened_at.0,
        ended: run.ended_at.map(|at| at.0),
        shards: shards.collect(),
        ..Run::default()
    }
}

pub fn gap(spec: &JobSpec, gap: &model::Gap) -> Run {
    Run {
        id: gap.id.0,
        job: spec.name.to_string(),
        job_id: gap.job.0,
        instant: gap.first.0,
        range: Some((gap.last.0, gap.count)),
        cause: word(gap.cause.as_str()),
        state: word(gap.verdict.state.as_str()),
        reason: Some(word(gap.verdict.reason.as_str())),
        blocked_by: gap.blocker.map(|run| run.0),
        opened: gap.at.0,
        ended: Some(gap.at.0),
        ..Run::default()
    }
}
