//! The workloads that every system runs.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::outcome::Outcome;
use super::window::Window;
use crate::options::{Options, Workload};
use crate::stage::{self, Stage};
use crate::systems::{Fires, System};
use crate::tally::Tally;

const SECONDS: u32 = 20;
/// How long after its instant a run that has not started counts as lost.
const GRACE: i64 = 5;
const FAILOVER_GRACE: i64 = 20;
const BURST_GRACE: i64 = 60;
const KILL_AHEAD_MS: i64 = 20;

/// With `impatient`, the trial ends as soon as it cannot pass.
pub async fn sustained<S: System>(options: &Options, jobs: u32, impatient: bool) -> Result<Outcome> {
    let (_system, mut window) =
        Window::every_second::<S>(options, jobs, options.seconds.unwrap_or(SECONDS)).await?;
    let mut hopeless = false;
    while !hopeless && window.step().await? {
        hopeless = impatient && window.tally.is_hopeless(window.second - 1);
    }
    if hopeless {
        window.measure();
    } else {
        window.finish(GRACE).await?;
    }
    let outcome = window.outcome(Workload::Sustained, options, jobs).with("slots", S::slots(&options.shape));
    Ok(match hopeless {
        true => outcome.require(false, "too many were late or lost, so the trial was cut short"),
        false => outcome.require_all_ran().require_on_time(),
    })
}

pub async fn idle<S: System>(options: &Options) -> Result<Outcome> {
    let outcome = sustained::<S>(options, options.jobs.unwrap_or(10), false).await?;
    Ok(outcome.named(Workload::Idle))
}

pub async fn memory<S: System>(options: &Options) -> Result<Outcome> {
    let outcome = sustained::<S>(options, options.jobs_or(10_000), false).await?;
    Ok(outcome.named(Workload::Memory))
}

/// The instant is part of each job, so it is chosen before they are created, and again if that took too long.
pub async fn burst<S: System>(options: &Options) -> Result<Outcome> {
    let jobs = options.jobs_or(10_000);
    for patience in [1, 3, 9] {
        let mut stage = Stage::new(options)?;
        let system = S::start(&mut stage, &options.shape).await?;
        let second = stage::now_ms() / 1000 + patience * i64::from(5 + jobs / S::CREATES_PER_SECOND);
        system.create(&mut stage, jobs, Fires::Once(Timestamp::from_second(second)?)).await?;
        if stage::now_ms() < (second - 2) * 1000 {
            let mut window =
                Window::open(stage, Tally::new(second..second + 1, jobs * options.shape.shards, |_, _| true))
                    .await;
            window.finish(BURST_GRACE).await?;
            window.measure();
            return Ok(window
                .outcome(Workload::Burst, options, jobs)
                .with("slots", S::slots(&options.shape))
                .require_all_ran());
        }
        eprintln!("creating the jobs took until their instant; starting again");
    }
    bail!("{} creates jobs too slowly for a burst of {jobs}", options.system)
}

pub async fn failover<S: System>(options: &Options) -> Result<Outcome> {
    let jobs = options.jobs_or(1_000);
    let (system, mut window) =
        Window::every_second::<S>(options, jobs, options.seconds.unwrap_or(15)).await?;
    kill_leader(&system, &mut window).await?;
    window.finish(FAILOVER_GRACE).await?;
    let outcome = window.outcome(Workload::Failover, options, jobs).with("slots", S::slots(&options.shape));
    let worst_ms = outcome.counts.max_ms;
    Ok(outcome.require_all_ran().require_under("the worst lateness in ms", worst_ms, 1000.0))
}

/// Kills the leader just before an instant, a fifth of the way through the window, and gives its name.
pub async fn kill_leader(system: &impl System, window: &mut Window) -> Result<String> {
    let seconds = window.tally.seconds();
    while window.second < seconds.start + (seconds.end - seconds.start) / 5 {
        window.step().await?;
    }
    let leader = system.leader().await?;
    // Asking may have taken until the instant, and then the next one serves.
    let instant_ms = ((stage::now_ms() + KILL_AHEAD_MS) / 1000 + 1) * 1000;
    anyhow::ensure!(instant_ms < seconds.end * 1000, "the window ended before the leader could be killed");
    stage::sleep_until(instant_ms - KILL_AHEAD_MS).await;
    window.stage.kill(&leader);
    Ok(leader)
}
