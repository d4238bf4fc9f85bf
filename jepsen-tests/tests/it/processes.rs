//! Each scenario must satisfy the whole checker, and then shows its own point from the handlers' evidence.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use jepsen_tests::check::{Verdict, check};
use jepsen_tests::evidence::{
    Answer, Definition, Ending, Evidence, Family, FaultKind, Handler, Ms, Operation, Outcome, Schedule, Work,
};
use jepsen_tests::real::{Binaries, Options, Rig, now};
use rustix::process::Signal;
use sched_core::job::{Misfire, Overlap};

/// Long enough that no pause of a busy machine costs a worker its lease.
const LONG_LEASE: Ms = 120_000;

static BINARIES: LazyLock<Binaries> =
    LazyLock::new(|| Binaries::build(Path::new(env!("CARGO_BIN_EXE_jepsen-tests"))).unwrap());

async fn start(name: &str, lease: Ms, drain_grace: Ms) -> Result<Rig> {
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if logs.exists() {
        std::fs::remove_dir_all(&logs)?;
    }
    Rig::start(Options {
        seed: 0,
        nodes: 3,
        disks: false,
        lease,
        drain_grace,
        binaries: BINARIES.clone(),
        logs,
    })
    .await
}

async fn finish(rig: Rig) -> Result<Evidence> {
    let evidence = rig.finish().await?;
    let report = check(&evidence);
    assert_eq!(report.verdict(), Verdict::Valid, "{report}");
    Ok(evidence)
}

fn job(tag: u64, schedule: Schedule, shards: u32, length: Ms) -> Definition {
    let job = Definition::new(&format!("job-{tag}"), schedule, Work { tag, length, ..Work::default() });
    Definition { shards: Some(shards), ..job }
}

/// A job for which nothing is ever skipped or missed.
fn insistent(tag: u64, schedule: Schedule) -> Definition {
    Definition { overlap: Overlap::Allow, max_runs: 1000, misfire: Misfire::All, ..job(tag, schedule, 1, 0) }
}

/// Waits until a handler has started for an instant that is still to come.
async fn fires_again(rig: &Rig) -> Result<()> {
    let since = now();
    rig.wait_for("firing", |evidence| {
        evidence.handlers.iter().any(|handler| handler.instant > since).then_some(())
    })
    .await
}

async fn handlers(rig: &Rig, job: &Definition, count: usize) -> Result<Vec<Handler>> {
    let started = |evidence: &Evidence| {
        let handlers: Vec<Handler> =
            evidence.handlers.iter().filter(|handler| handler.job == job.name).cloned().collect();
        (handlers.len() >= count).then_some(handlers)
    };
    rig.wait_for("handlers to start", started).await
}

/// From each job's first instant to its last, each shard of each instant had one handler, which succeeded. With
/// `excused`, an instant may instead lie in a range whose cause the checker has confirmed.
fn assert_exactly_once(evidence: &Evidence, jobs: &[Definition], excused: bool) {
    for job in jobs {
        let mut seen: BTreeMap<(Ms, u32), Vec<Option<Ending>>> = BTreeMap::new();
        for handler in evidence.handlers.iter().filter(|handler| handler.job == job.name) {
            seen.entry((handler.instant, handler.shard)).or_default().push(handler.ending());
        }
        let (first, last) = (seen.first_key_value().unwrap().0.0, seen.last_key_value().unwrap().0.0);
        let ranges =
            evidence.runs().iter().filter(|run| excused && run.job == job.name && run.range.is_some());
        let passed: Vec<Ms> = ranges.flat_map(|range| range.instants()).collect();
        let instants = job.schedule.instants(first, last).filter(|instant| !passed.contains(instant));
        let shards = instants.flat_map(|instant| (0..job.shards.unwrap()).map(move |shard| (instant, shard)));
        assert_eq!(
            seen,
            shards.map(|shard| (shard, vec![Some(Ending::Succeeded)])).collect(),
            "{}",
            job.name
        );
    }
}

#[tokio::test]
async fn each_shard_runs_once_though_leaders_and_then_all_nodes_are_killed() -> Result<()> {
    let rig = start("killed", LONG_LEASE, 0).await?;
    let jobs: Vec<Definition> = (1..=3).map(|tag| job(tag, Schedule::Cron(1), 4, 100)).collect();
    rig.put(&jobs).await?;
    for (seed, kind) in (0..).zip([FaultKind::KillLeader; 4].into_iter().chain([FaultKind::KillAll])) {
        fires_again(&rig).await?;
        rig.inject(kind, seed).await?;
    }
    fires_again(&rig).await?;
    let evidence = finish(rig).await?;
    // Default policies pass over instants only if the machine is so slow that a run outlasts two, or a restart 10 s.
    let was_slow = evidence
        .faults
        .iter()
        .any(|fault| fault.kind.family() == Family::Machine || fault.until - fault.from > 8000);
    assert_exactly_once(&evidence, &jobs, was_slow);
    assert!(evidence.leaders.len() >= 5, "{:?}", evidence.leaders);
    Ok(())
}

#[tokio::test]
async fn only_the_shard_of_a_killed_worker_moves() -> Result<()> {
    let (rig, job) = (start("moved", 8000, 0).await?, job(1, Schedule::Manual, 3, 10_000));
    rig.put(std::slice::from_ref(&job)).await?;
    rig.call(&job.name, Operation::Trigger).await;
    let victim = handlers(&rig, &job, 3).await?.remove(0);
    rig.end_worker(&victim.worker, Signal::KILL).await?;
    let evidence = finish(rig).await?;
    let [.., successor] = &evidence.handlers[..] else { unreachable!() };
    assert_eq!(evidence.handlers.len(), 4, "{:#?}", evidence.handlers);
    assert_eq!((successor.shard, &successor.key, successor.attempt), (victim.shard, &victim.key, 2));
    assert!(successor.fence > victim.fence && successor.worker != victim.worker);
    assert_eq!(evidence.writes.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_thousand_jobs_due_in_one_second_run_once_while_leaders_are_killed() -> Result<()> {
    const PERIOD: Ms = 10_000;
    let rig = start("thousand", LONG_LEASE, 0).await?;
    let jobs: Vec<Definition> = (1..=1000).map(|tag| insistent(tag, Schedule::Cron(PERIOD / 1000))).collect();
    rig.put(&jobs).await?;
    for _ in 0..2 {
        // With the first handler started, the rest are being committed, dispatched and reported.
        let (leader, since) = (rig.leader().await?, now());
        while rig.evidence().handlers.last().is_none_or(|handler| handler.started <= since) {
            assert!(now() < since + 10 * PERIOD, "nothing fires");
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        rig.bounce(leader).await?;
    }
    let evidence = finish(rig).await?;
    assert_exactly_once(&evidence, &jobs, false);
    Ok(())
}

#[tokio::test]
async fn firing_resumes_each_time_that_leadership_moves_there_and_back() -> Result<()> {
    let (rig, jobs) = (start("there-and-back", LONG_LEASE, 0).await?, [insistent(1, Schedule::Every(200))]);
    rig.put(&jobs).await?;
    for place in [0].into_iter().chain([1, 0].repeat(20)) {
        assert!(rig.hand_over_to(place).await);
        fires_again(&rig).await?;
    }
    let evidence = finish(rig).await?;
    assert_exactly_once(&evidence, &jobs, false);
    assert!(check(&evidence).coverage.leader_changes >= 40);
    Ok(())
}

#[tokio::test]
async fn a_worker_told_to_stop_finishes_its_work_and_takes_nothing_new() -> Result<()> {
    let rig = start("finished", LONG_LEASE, 120_000).await?;
    let jobs = [
        job(1, Schedule::Manual, 1, 20_000),
        Definition { shards: Some(3), ..insistent(2, Schedule::Every(500)) },
    ];
    rig.put(&jobs).await?;
    rig.call(&jobs[0].name, Operation::Trigger).await;
    let (long, told) = (handlers(&rig, &jobs[0], 1).await?.remove(0), now());
    assert!(rig.end_worker(&long.worker, Signal::TERM).await?, "it exits with 0");
    let evidence = finish(rig).await?;
    let attempts = &evidence.runs().iter().find(|run| run.id == long.run).unwrap().shards[0].attempts;
    assert_eq!(attempts.iter().map(|attempt| attempt.outcome).collect::<Vec<_>>(), [Outcome::Succeeded]);
    // The signal takes a moment to be heard, and the work at least 10 s.
    let halfway = told.midpoint(attempts[0].ended.unwrap());
    let later: Vec<&Handler> = evidence.handlers.iter().filter(|handler| handler.started > halfway).collect();
    assert!(!later.is_empty() && later.iter().all(|handler| handler.worker != long.worker));
    Ok(())
}

#[tokio::test]
async fn work_beyond_the_grace_period_is_handed_back_without_waiting_for_the_lease() -> Result<()> {
    let (rig, job) = (start("handed-back", LONG_LEASE, 300).await?, job(1, Schedule::Manual, 1, 3_600_000));
    rig.put(std::slice::from_ref(&job)).await?;
    rig.call(&job.name, Operation::Trigger).await;
    let first = handlers(&rig, &job, 1).await?.remove(0);
    assert!(rig.end_worker(&first.worker, Signal::TERM).await?, "it exits with 0");
    handlers(&rig, &job, 2).await?;
    rig.call(&job.name, Operation::Cancel { run: first.run }).await;
    let evidence = finish(rig).await?;
    let attempts = &evidence.runs()[0].shards[0].attempts;
    assert_eq!((attempts.len(), attempts[0].outcome, attempts[0].expired), (2, Outcome::Lost, false));
    Ok(())
}

#[tokio::test]
async fn nodes_that_all_come_back_at_new_addresses_have_every_job() -> Result<()> {
    let mut rig = start("relocated", 5000, 0).await?;
    let jobs: Vec<Definition> = (1..=5).map(|tag| insistent(tag, Schedule::Cron(1))).collect();
    rig.put(&jobs).await?;
    fires_again(&rig).await?;
    assert_eq!(rig.relocate().await?.len(), 3);
    fires_again(&rig).await?;
    for job in &jobs {
        assert_eq!(
            rig.call(&job.name, Operation::Get).await,
            Answer::Job { version: 1, paused: false, tag: job.work.tag }
        );
    }
    finish(rig).await.map(drop)
}
