//! The messages of `worker.proto` as the core's, and back.

use prost::Message;
use sched_core::id::{Fence, WorkerId};
use sched_core::job::Action;
use sched_core::message::{AttemptResult, Hello, Orders, OutputPiece, Report, Task, Update};
use sched_core::model::{Offer, Outcome, Progress};
use sched_core::time::Span;
use sched_proto as proto;
use tonic::Status;

/// A message of orders stops growing here. With the largest task on top it is still far below gRPC's usual 4 MiB,
/// and the worker can start on the first tasks while the rest are being written.
const ORDERS_BYTES: usize = 128 << 10;
const CANCELS_PER_MESSAGE: usize = 100_000;

pub fn report(report: proto::Report) -> Result<Report, Status> {
    let output = |piece: proto::Output| OutputPiece {
        fence: Fence(piece.fence),
        offset: piece.offset,
        data: piece.data,
    };
    let update = |update: proto::Update| Update {
        fence: Fence(update.fence),
        checkpoint: update.checkpoint,
        progress: update.progress.map(|proto::Progress { done, total }| Progress { done, total }),
    };
    Ok(Report {
        number: report.number,
        hello: report.hello.map(hello),
        offer: report.offer.map(offer),
        output: report.output.into_iter().map(output).collect(),
        updates: report.updates.into_iter().map(update).collect(),
        succeeded: report.succeeded.into_iter().map(Fence).collect(),
        results: report.results.into_iter().map(result).collect::<Result<_, _>>()?,
        goodbye: report.goodbye.map(|goodbye| Fence(goodbye.highest_fence)),
    })
}

fn hello(hello: proto::Hello) -> Hello {
    Hello {
        instance: hello.instance,
        stream: hello.stream,
        worker: (hello.worker_id != 0).then_some(WorkerId(hello.worker_id)),
        highest_fence: Fence(hello.highest_fence),
        name: hello.name,
        namespace: hello.namespace,
        app: hello.app,
        labels: hello.labels.into_iter().collect(),
        lease: Span::from_millis(hello.lease_ms),
    }
}

fn offer(offer: proto::Offer) -> Offer {
    let proto::Offer { slots, handlers, commands, http, cpu_millis, memory_bytes, draining } = offer;
    Offer {
        slots,
        handlers: handlers.into_iter().collect(),
        commands,
        http,
        cpu_millis,
        memory_bytes,
        draining,
    }
}

fn result(result: proto::AttemptResult) -> Result<AttemptResult, Status> {
    let outcome = match result.outcome() {
        proto::Outcome::Succeeded => Outcome::Succeeded,
        proto::Outcome::Failed => Outcome::Failed,
        proto::Outcome::Cancelled => Outcome::Cancelled,
        proto::Outcome::Lost => Outcome::Lost,
        proto::Outcome::NotStarted => Outcome::NotStarted,
        proto::Outcome::Abandoned => Outcome::Abandoned,
        proto::Outcome::Unspecified => {
            let message =
                format!("the result for fence {} has no outcome that this cluster knows", result.fence);
            return Err(Status::invalid_argument(message));
        }
    };
    Ok(AttemptResult {
        fence: Fence(result.fence),
        outcome,
        message: result.message,
        returned: result.returned,
    })
}

/// The orders as one message or several, each built only when it is asked for. The fields keep their order.
pub fn orders(orders: &Orders) -> impl Iterator<Item = proto::Orders> {
    let fences = |fences: &[Fence]| fences.iter().map(|fence| fence.0).collect();
    let mut next = Some(proto::Orders {
        worker_id: orders.worker.map_or(0, |worker| worker.0),
        acknowledged: orders.acknowledged,
        refused: fences(&orders.refused),
        ..proto::Orders::default()
    });
    let (mut tasks, mut cancels) = (orders.tasks.iter(), orders.cancel.chunks(CANCELS_PER_MESSAGE));
    std::iter::from_fn(move || {
        let mut message = next.take()?;
        let mut bytes = message.encoded_len();
        while bytes < ORDERS_BYTES
            && let Some(next_task) = tasks.next().map(task)
        {
            bytes += next_task.encoded_len();
            message.tasks.push(next_task);
        }
        if bytes < ORDERS_BYTES {
            message.cancel = cancels.next().map(fences).unwrap_or_default();
        }
        if tasks.len() + cancels.len() > 0 {
            next = Some(proto::Orders::default());
        } else {
            message.expired = orders.expired;
        }
        Some(message)
    })
}

fn task(task: &Task) -> proto::Task {
    let spec = &*task.spec;
    let (handler, definition) = match spec.action(task.step) {
        Action::Handler(name) => (name.to_owned(), String::new()),
        _ => (String::new(), serde_json::to_string(spec).expect("definitions have only string keys")),
    };
    proto::Task {
        fence: task.fence.0,
        run_id: task.run.0,
        job: String::from(&*spec.name),
        scheduled_at_ms: task.instant.0,
        trigger: task.trigger.as_deref().unwrap_or_default().to_owned(),
        step: task.step,
        shard: task.shard,
        shards: task.shards,
        shard_param: spec.shard_param(task.shard).to_owned(),
        attempt: task.attempt,
        params: spec.params_for(task.overrides.as_deref(), task.shard, task.shards, task.instant),
        checkpoint: task.checkpoint.as_deref().map(str::to_owned),
        outlives_lease: spec.on_lease_loss == sched_core::job::OnLeaseLoss::Continue,
        handler,
        definition,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sched_core::id::RunId;
    use sched_core::job::JobSpec;
    use sched_core::time::WallTime;

    use super::*;

    #[test]
    fn large_orders_are_split_with_the_fields_in_order() {
        let (spec, checkpoint) = (Arc::new(JobSpec::new("big").handler("work")), "x".repeat(60_000));
        let task = |fence| Task {
            fence: Fence(fence),
            run: RunId(1),
            spec: spec.clone(),
            instant: WallTime(0),
            trigger: None,
            step: 0,
            shard: 0,
            shards: 1,
            attempt: 1,
            overrides: None,
            checkpoint: Some(checkpoint.as_str().into()),
        };
        let (tasks, cancel) = ((1..=100).map(task).collect(), vec![Fence(1 << 52); 700_000]);
        let whole =
            Orders { acknowledged: 7, refused: vec![Fence(3)], tasks, cancel, expired: true, worker: None };
        let messages: Vec<_> = orders(&whole).collect();

        assert!(messages.iter().all(|message| message.encoded_len() < 4 << 20));
        assert_eq!((messages[0].acknowledged, &messages[0].refused[..]), (7, &[3][..]));
        assert!(messages.iter().flat_map(|message| &message.tasks).map(|task| task.fence).eq(1..=100));
        assert_eq!(messages.iter().map(|message| message.cancel.len()).sum::<usize>(), 700_000);
        let first_cancel = messages.iter().position(|message| !message.cancel.is_empty());
        assert!(messages.iter().rposition(|message| !message.tasks.is_empty()) <= first_cancel);
        assert_eq!(messages.iter().position(|message| message.expired), Some(messages.len() - 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..ProptestConfig::default() })]

        #[test]
        fn no_report_panics(field in 1..9u8, body in prop::collection::vec(0..80u8, 0..12)) {
            let bytes = [&[field << 3 | 2, body.len() as u8], &body[..]].concat();
            let _ = proto::Report::decode(&bytes[..]).map(report);
        }
    }
}
