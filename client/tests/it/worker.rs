//! The worker library against scripted nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sched_client::proto::{Orders, Outcome, Progress, Task};
use sched_client::testing::TestAttempt;
use sched_client::{Attempt, Batches, Dataflow, Ending, HandlerResult, Interrupted, Worker, WorkerError};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::Status;

use crate::node::{Node, config, dead_address, redirect, task, until};

/// Runs a worker until the sender is used or dropped.
fn start(worker: Worker) -> (oneshot::Sender<()>, JoinHandle<Result<(), WorkerError>>) {
    let (stop, stopped) = oneshot::channel();
    (stop, tokio::spawn(worker.run_until(async { _ = stopped.await })))
}

fn worker(nodes: &[&str]) -> Worker {
    Worker::new(config(nodes)).lease(Duration::from_secs(60)).handler("nothing", |_| async { Ok(()) })
}

async fn wait_for_cancel(attempt: Attempt) -> HandlerResult {
    attempt.log("started");
    attempt.log(format!("{:?}", attempt.cancelled().await));
    Err("stopped".into())
}

async fn started(node: &Node, fence: u64) {
    until("a start", || node.output(fence).contains("started").then_some(())).await;
}

#[tokio::test]
async fn a_handler_gets_its_attempt_and_returns_params() {
    #[derive(Deserialize, Serialize)]
    struct Count {
        files: u32,
    }
    let node = Node::start().await;
    let _worker =
        start(worker(&[&node.address]).app("files").limit("count", 3).blocking("count", |attempt| {
            attempt.log(format!(
                "{} {} {:?}",
                attempt.scheduled_at(),
                attempt.idempotency_key(),
                attempt.checkpoint()
            ));
            attempt.save_checkpoint_blocking("new")?;
            (1..=1000).for_each(|done| attempt.progress(done, 1000));
            Ok(Count { files: attempt.params::<Count>()?.files + 1 })
        }));
    let given = Task { scheduled_at_ms: 1000, shard: 2, checkpoint: Some("old".into()), ..task(1, "count") };
    node.give(Task { params: r#"{"files":6}"#.into(), ..given }).await;
    assert_eq!(node.result(1).await.returned, r#"{"files":7}"#);
    // printf 'default\njob\n1000\n\n0\n2' | sha256sum
    assert_eq!(node.output(1), "1970-01-01T00:00:01Z 36d6df3635b872fe85616d08e7d46f08 Some(\"old\")\n");
    assert_eq!(node.checkpoints(), ["new"]);
    let reports = node.reports().clone();
    let progress =
        reports.iter().flat_map(|report| &report.updates).filter_map(|update| update.progress).next_back();
    assert_eq!(progress, Some(Progress { done: 1000, total: 1000 }));
    assert_eq!(reports[0].hello.as_ref().unwrap().app, "files");
    assert_eq!(reports[0].offer.as_ref().unwrap().handlers["count"], 3);
    node.give(task(2, "count")).await;
    assert!(node.result(2).await.message.contains("missing field `files`"));
}

#[tokio::test]
async fn a_panic_or_a_bad_return_fails_only_its_attempt_and_hooks_see_all() {
    async fn panics(attempt: Attempt) -> HandlerResult {
        if attempt.fence() == 2 {
            tokio::task::yield_now().await;
        }
        panic!("async trouble")
    }
    let (node, seen) = (Node::start().await, Arc::new(Mutex::new(Vec::new())));
    let (before, after) = (seen.clone(), seen.clone());
    let _worker = start(
        worker(&[&node.address])
            .handler("panics", panics)
            .blocking("blocks", |_| -> HandlerResult { panic!("blocking {}", "trouble") })
            .handler("number", |_| async { Ok(5) })
            .handler(
                "*",
                |attempt| async move { Err::<(), _>(format!("caught {}", attempt.handler()).into()) },
            )
            .before(move |attempt| before.lock().push(format!("before {}", attempt.fence())))
            .after(move |attempt, ending| after.lock().push(format!("after {} {ending:?}", attempt.fence()))),
    );
    let cases = [
        ("panics", "panicked: async trouble"),
        ("panics", "panicked: async trouble"),
        ("blocks", "panicked: blocking trouble"),
        ("number", "not a JSON object"),
        ("other", "caught other"),
    ];
    for (fence, (handler, message)) in (1..).zip(cases) {
        node.give(task(fence, handler)).await;
        let result = node.result(fence).await;
        assert!(result.outcome() == Outcome::Failed && result.message.contains(message), "{result:?}");
    }
    node.give(task(6, "nothing")).await;
    assert_eq!(node.result(6).await.outcome(), Outcome::Succeeded);
    assert_eq!(seen.lock()[10..], ["before 6", "after 6 Succeeded(\"\")"]);
}

#[tokio::test]
async fn a_large_batch_runs_each_task_once() {
    let (node, sum) = (Node::start().await, Arc::new(AtomicU64::new(0)));
    let counter = sum.clone();
    let _worker = start(worker(&[&node.address]).slots(50_000).handler("add", move |attempt| {
        counter.fetch_add(attempt.fence(), Ordering::Relaxed);
        async { Ok(()) }
    }));
    let tasks =
        (1..=50_000).map(|fence| Task { shard_param: "x".repeat(100), ..task(fence, "add") }).collect();
    node.order(Orders { tasks, ..Orders::default() }).await;
    let results = || node.reports().iter().map(|report| report.succeeded.len()).sum::<usize>();
    until("every result", || (results() >= 50_000).then_some(())).await;
    assert_eq!(sum.load(Ordering::Relaxed), (1..=50_000).sum::<u64>());
}

#[tokio::test]
async fn long_output_keeps_its_head_and_tail() {
    let node = Node::start().await;
    let _worker = start(worker(&[&node.address]).blocking("talk", |attempt| {
        (0..300_000).for_each(|line| attempt.log(format!("{line:09}")));
        Ok(())
    }));
    node.give(task(1, "talk")).await;
    node.result(1).await;
    let output = node.output(1);
    assert!(output.len() == 1 << 20 && output.starts_with("000000000\n") && output.ends_with("000299999\n"));
    let last = node.reports().iter().flat_map(|report| report.output.clone()).next_back().unwrap();
    assert_eq!(last.offset, 3_000_000 - (512 << 10));
}

#[tokio::test]
async fn a_cancel_and_a_lost_lease_reach_the_handler() {
    let node = Node::start().await;
    let _worker =
        start(worker(&[&node.address]).lease(Duration::from_secs(5)).handler("wait", wait_for_cancel));
    for fence in [1, 2] {
        node.give(task(fence, "wait")).await;
        started(&node, fence).await;
    }
    node.cancel(1).await;
    assert_eq!(
        (node.result(1).await.outcome(), &*node.output(1)),
        (Outcome::Cancelled, "started\nCancelled\n")
    );
    node.script().silent = true;
    assert_eq!(node.result(2).await.outcome(), Outcome::Lost);
    assert!(node.output(2).ends_with("LeaseLost\n"));
}

#[tokio::test]
async fn a_handler_that_hogs_the_runtime_does_not_starve_heartbeats() {
    let node = Node::start().await;
    let watched = node.clone();
    let hog = worker(&[&node.address]).handler("hog", move |_| {
        let first = watched.reports().len();
        while watched.reports().len() < first + 3 {
            std::thread::sleep(Duration::from_millis(10));
        }
        async { Ok(()) }
    });
    let (_stop, stopped) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let one_thread = tokio::runtime::Builder::new_current_thread().build().unwrap();
        one_thread.block_on(hog.run_until(async { _ = stopped.await }))
    });
    node.give(task(1, "hog")).await;
    assert_eq!(node.result(1).await.outcome(), Outcome::Succeeded);
}

#[tokio::test]
async fn a_silent_leader_is_left_for_its_successor_with_nothing_lost() {
    let (old, new, (dead, _socket)) = (Node::start().await, Node::start().await, dead_address());
    new.refuse(redirect(&old.address));
    let _worker = start(worker(&[&dead, &new.address, &old.address]).handler("wait", wait_for_cancel));
    old.give(task(1, "wait")).await;
    old.script().silent = true;
    old.give(task(2, "nothing")).await;
    old.result(2).await;
    old.script().refusal = Some(Status::unavailable("no quorum"));
    new.script().refusal = None;
    assert_eq!(new.result(2).await.outcome(), Outcome::Succeeded);
    let (first, second) = (old.reports()[0].hello.clone().unwrap(), new.reports()[0].hello.clone().unwrap());
    assert_eq!((second.instance, second.worker_id, second.highest_fence), (first.instance, 1, 2));
    assert!(second.stream > first.stream);
    new.cancel(1).await;
    assert_eq!(new.result(1).await.outcome(), Outcome::Cancelled);
    assert!(new.output(1).ends_with("Cancelled\n"));
}

#[tokio::test]
async fn a_leader_out_of_reach_is_reached_through_a_follower() {
    let (follower, (leader, _socket)) = (Node::start().await, dead_address());
    follower.refuse(redirect(&leader));
    follower.script().forwards = true;
    let _worker = start(worker(&[&leader, &follower.address]));
    follower.give(task(1, "nothing")).await;
    assert_eq!(follower.result(1).await.outcome(), Outcome::Succeeded);
}

#[tokio::test]
async fn work_beyond_the_grace_is_handed_back_even_if_it_ignores_the_signal() {
    let node = Node::start().await;
    let short = Duration::from_millis(200);
    let (stop, ended) = start(worker(&[&node.address]).drain_grace(short).cancel_grace(short).handler(
        "deaf",
        |attempt| async move {
            attempt.log("started");
            std::future::pending::<HandlerResult>().await
        },
    ));
    node.give(task(1, "deaf")).await;
    started(&node, 1).await;
    drop(stop);
    assert_eq!(node.result(1).await.outcome(), Outcome::Lost);
    node.report("a goodbye", |report| report.goodbye.is_some()).await;
    ended.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_result_can_be_given_for_a_fence_that_was_never_held() {
    let node = Node::start().await;
    let worker = worker(&[&node.address]);
    let reporter = worker.reporter();
    let (stop, ended) = start(worker);
    assert!(reporter.report(900, Ending::Failed("late".into())).await);
    assert_eq!(node.result(900).await.message, "late");
    drop(stop);
    ended.await.unwrap().unwrap();
    assert!(!reporter.report(901, Ending::Interrupted).await);
}

#[tokio::test]
async fn a_refusal_or_a_bad_setting_ends_the_worker_with_its_reason() {
    let node = Node::start().await;
    node.refuse(Status::unauthenticated("the token was revoked"));
    let fresh = || worker(&[&node.address]);
    for (worker, reason) in [
        (fresh(), "the token was revoked"),
        (fresh().lease(Duration::from_secs(1)), "choose from 2s to 1h"),
        (fresh().slots(0), "0 slots"),
        (fresh().limit("nothin", 2), "no handler has that name"),
        (fresh().blocking("nothing", |_| Ok(())), "used twice"),
        (Worker::new(config(&[&node.address])), "give it a handler"),
        (sched_client::CommandWorker::default().worker(config(&[&node.address])), "supervise_if_asked"),
    ] {
        let error = worker.run_until(std::future::pending()).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_dataflow_stops_between_batches_on_drain_and_is_no_success() {
    struct Endless;
    impl Dataflow for Endless {
        type Item = ();
        async fn fetch(&self, _: &Attempt) -> HandlerResult<Vec<()>> {
            Ok(vec![()])
        }
        async fn process(&self, attempt: &Attempt, _: Vec<()>) -> HandlerResult {
            attempt.log("batch");
            Ok(())
        }
    }
    let test = TestAttempt::job("endless").start();
    Batches::One.run(&Endless, &test.attempt()).await.unwrap();
    test.drain();
    assert!(Batches::UntilEmpty.run(&Endless, &test.attempt()).await.unwrap_err().is::<Interrupted>());
    assert_eq!(test.take_output(), "batch\nbatch\n");
}
