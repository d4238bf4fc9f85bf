//! What a node does at its edges, in the model: the planner's messages as the worker's, and records as the API's rows.

use sched_core::id::{Fence, WorkerId};
use sched_core::job::{Action, JobSpec, OnLeaseLoss};
use sched_core::state::Record;
use sched_core::time::Span;
use sched_core::{message, model};
use sched_proto as proto;

use crate::evidence::{Attempt, Params, Run, Shard, word};

pub fn report(report: proto::Report) -> message::Report {
    let hello = |hello: proto::Hello| message::Hello {
        instance: hello.instance,
        worker: (hello.worker_id != 0).then_some(WorkerId(hello.worker_id)),
        highest_fence: Fence(hello.highest_fence),
        name: hello.name,
        namespace: hello.namespace,
        app: hello.app,
        labels: hello.labels.into_iter().collect(),
        lease: Span::from_millis(hello.lease_ms),
        stream: hello.stream,
    };
    let offer = |offer: proto::Offer| model::Offer {
        slots: offer.slots,
        handlers: offer.handlers.into_iter().collect(),
        draining: offer.draining,
        ..model::Offer::default()
    };
    let update = |update: proto::Update| message::Update {
        fence: Fence(update.fence),
        checkpoint: update.checkpoint,
        progress: None,
    };
    let result = |result: proto::AttemptResult| message::AttemptResult {
        fence: Fence(result.fence),
        outcome: model::Outcome::ALL[result.outcome as usize],
        message: result.message,
        returned: result.returned,
    };
    message::Report {
        number: report.number,
        hello: report.hello.map(hello),
        offer: report.offer.map(offer),
        output: Vec::new(),
        updates: report.updates.into_iter().map(update).collect(),
        succeeded: report.succeeded.into_iter().map(Fence).collect(),
        results: report.results.into_iter().map(result).collect(),
        goodbye: report.goodbye.map(|goodbye| Fence(goodbye.highest_fence)),
    }
}

pub fn orders(orders: message::Orders) -> proto::Orders {
    let task = |task: message::Task| proto::Task {
        fence: task.fence.0,
        run_id: task.run.0,
        job: task.spec.name.to_string(),
        scheduled_at_ms: task.instant.0,
        trigger: task.trigger.map(|trigger| trigger.to_string()).unwrap_or_default(),
        step: task.step,
        shard: task.shard,
        shards: task.shards,
        attempt: task.attempt,
        params: task.spec.params_for(task.overrides.as_deref(), task.shard, task.shards, task.instant),
        checkpoint: task.checkpoint.map(|checkpoint| checkpoint.to_string()),
        outlives_lease: task.spec.on_lease_loss == OnLeaseLoss::Continue,
        handler: if let Action::Handler(name) = task.spec.action(task.step) {
            name.into()
        } else {
            String::new()
        },
        ..proto::Task::default()
    };
    proto::Orders {
        worker_id: orders.worker.unwrap_or_default().0,
        acknowledged: orders.acknowledged,
        refused: orders.refused.iter().map(|fence| fence.0).collect(),
        tasks: orders.tasks.into_iter().map(task).collect(),
        cancel: orders.cancel.iter().map(|fence| fence.0).collect(),
        expired: orders.expired,
    }
}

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
