//! Nothing that a command starts outlives its attempt.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use sched_client::proto::{Outcome, Task};
use serde_json::json;

use crate::node::until;
use crate::process::{Rig, job};

/// Four processes that note their ids: the main one, a child that ignores SIGTERM, an orphan, and an orphan in a
/// session of its own.
const FAMILY: &str = r#"
    sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 300' &
    (sh -c 'echo $$ >> pids; exec sleep 300' &)
    (setsid sh -c 'echo $$ >> pids; exec sleep 300' &)
    trap 'echo terminated; exit 0' TERM
    echo $$ >> pids
"#;

async fn start_family(rig: &Rig, task: impl FnOnce(Task) -> Task, last_line: &str) -> Vec<String> {
    rig.node.give(task(job(1, json!({"command": format!("{FAMILY}{last_line}")})))).await;
    let pids =
        || Some(fs::read_to_string(rig.path("pids")).ok()?.lines().map(String::from).collect::<Vec<_>>());
    until("four processes", || pids().filter(|pids| pids.len() == 4)).await
}

fn living(pids: &[String]) -> usize {
    let lives = |pid: &&String| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    pids.iter().filter(lives).count()
}

async fn all_die(pids: &[String]) {
    until("the end of every process", || (living(pids) == 0).then_some(())).await;
}

#[tokio::test]
async fn a_cancel_terminates_then_kills_and_is_confirmed_only_when_all_are_gone() {
    let rig = Rig::start().await;
    let pids = start_family(&rig, |task| task, "wait").await;
    assert_eq!(living(&pids), 4);
    rig.node.cancel(1).await;
    assert_eq!((rig.node.result(1).await.outcome(), living(&pids)), (Outcome::Cancelled, 0));
    assert!(rig.node.output(1).contains("terminated"));
}

#[tokio::test]
async fn what_a_command_leaves_behind_is_gone_before_its_success() {
    let rig = Rig::start().await;
    let pids = start_family(&rig, |task| task, "until [ $(wc -l < pids) = 4 ]; do sleep 0.1; done").await;
    assert_eq!((rig.node.result(1).await.outcome(), living(&pids)), (Outcome::Succeeded, 0));
}

#[tokio::test]
async fn nothing_outlives_a_killed_worker() {
    let rig = Rig::start().await;
    let pids = start_family(&rig, |task| Task { outlives_lease: true, ..task }, "wait").await;
    rig.signal(Signal::KILL);
    all_die(&pids).await;
    let is_attempts = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("sched-attempt");
    until("the attempt's files to go", || {
        (!fs::read_dir(rig.path("")).ok()?.flatten().any(is_attempts)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn nothing_outlives_the_lease_of_a_frozen_worker() {
    let rig = Rig::with(|worker| _ = worker.env("LEASE", "5")).await;
    let pids = start_family(&rig, |task| task, "wait").await;
    let heartbeats = rig.node.reports().len() + 7;
    until("more than a lease", || (rig.node.reports().len() >= heartbeats).then_some(())).await;
    assert_eq!(living(&pids), 4, "a renewed lease keeps them");
    rig.signal(Signal::STOP);
    all_die(&pids).await;
    rig.signal(Signal::CONT);
    assert_eq!(rig.node.result(1).await.outcome(), Outcome::Lost);
}

#[tokio::test]
async fn a_job_that_chose_to_continue_outlives_the_lease() {
    let rig = Rig::with(|worker| _ = worker.env("LEASE", "5")).await;
    let pids = start_family(&rig, |task| Task { outlives_lease: true, ..task }, "wait").await;
    rig.node.give(job(2, json!({"command": "echo started; sleep 300"}))).await;
    until("a start", || rig.node.output(2).contains("started").then_some(())).await;
    rig.node.script().silent = true;
    assert_eq!((rig.node.result(2).await.outcome(), living(&pids)), (Outcome::Lost, 4));
}

#[tokio::test]
async fn the_worker_clears_up_after_a_killed_supervisor() {
    let rig = Rig::start().await;
    rig.node.give(job(1, json!({"command": "sleep 300 & echo $PPID $$ $! > new; mv new pids; wait"}))).await;
    let pids = until("the ids", || fs::read_to_string(rig.path("pids")).ok()).await;
    let pids: Vec<String> = pids.split_whitespace().map(String::from).collect();
    kill_process(Pid::from_raw(pids[0].parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    assert!(rig.node.result(1).await.message.contains("supervisor ended"));
    assert_eq!(living(&pids), 0);
}

#[tokio::test]
async fn the_kernel_clears_up_when_neither_worker_nor_supervisor_can() {
    let rig = Rig::start().await;
    let line = "trap '' HUP IO TERM; (sleep 300 & echo $! > orphan); sleep 300 & \
                echo $PPID $$ $! $(cat orphan) > new; mv new pids; wait";
    rig.node.give(job(1, json!({"command": line}))).await;
    let pids = until("the ids", || fs::read_to_string(rig.path("pids")).ok()).await;
    let pids: Vec<String> = pids.split_whitespace().map(String::from).collect();
    assert_eq!(living(&pids), 4);
    // A frozen worker can no more clear up than a dead one, and cannot be quicker than the second signal.
    rig.signal(Signal::STOP);
    kill_process(Pid::from_raw(pids[0].parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    all_die(&pids).await;
}

#[tokio::test]
async fn sigterm_lets_running_work_finish_and_exits_cleanly() {
    let mut rig = Rig::start().await;
    rig.node.give(job(1, json!({"command": "echo started; until [ -e go ]; do sleep 0.1; done"}))).await;
    until("a start", || rig.node.output(1).contains("started").then_some(())).await;
    rig.signal(Signal::TERM);
    rig.node.report("the drain", |report| report.offer.as_ref().is_some_and(|offer| offer.draining)).await;
    assert_eq!(rig.run(job(2, json!({"command": "true"}))).await.0.outcome(), Outcome::NotStarted);
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.node.result(1).await.outcome(), Outcome::Succeeded);
    assert!(rig.exit().await.success());
    rig.node.report("a goodbye", |report| report.goodbye.is_some()).await;
}

#[tokio::test]
async fn work_beyond_the_grace_is_stopped_and_handed_back() {
    let mut rig = Rig::with(|worker| _ = worker.env("DRAIN_GRACE", "1")).await;
    let pids = start_family(&rig, |task| task, "wait").await;
    rig.signal(Signal::TERM);
    assert_eq!((rig.node.result(1).await.outcome(), living(&pids)), (Outcome::Lost, 0));
    assert!(rig.exit().await.success());
}
