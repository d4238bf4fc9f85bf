//! The workloads. `common` has those that every system can run; the rest are schedd's alone.

mod apply;
mod common;
mod endurance;
mod million;
mod outcome;
mod queries;
mod search;
mod triggers;
mod wide;
mod window;

use anyhow::{Result, ensure};
pub use outcome::Outcome;

use crate::options::{Options, Shape, SystemName, Workload};
use crate::systems::{Bullmq, Quartz, Ratch, Schedd, System};

pub async fn run(workload: Workload, options: &Options) -> Result<Outcome> {
    ensure!(
        options.system == SystemName::Schedd || options.shape == Shape::plain(),
        "{} takes only the plain inputs",
        options.system
    );
    match options.system {
        SystemName::Schedd => run_on::<Schedd>(workload, options).await,
        SystemName::RatchJob => run_on::<Ratch>(workload, options).await,
        SystemName::Quartz => run_on::<Quartz>(workload, options).await,
        SystemName::Bullmq => run_on::<Bullmq>(workload, options).await,
    }
}

async fn run_on<S: System>(workload: Workload, options: &Options) -> Result<Outcome> {
    match (workload, options.jobs) {
        (Workload::Sustained, None) => search::highest::<S>(options).await,
        (Workload::Sustained, Some(jobs)) => common::sustained::<S>(options, jobs, false).await,
        (Workload::Burst, _) => common::burst::<S>(options).await,
        (Workload::Idle, _) => common::idle::<S>(options).await,
        (Workload::Failover, _) => common::failover::<S>(options).await,
        (Workload::Memory, _) => common::memory::<S>(options).await,
        _ if options.system != SystemName::Schedd => anyhow::bail!("{workload} is for schedd alone"),
        (Workload::Million, _) => million::run(options).await,
        (Workload::Wide, _) => wide::run(options).await,
        (Workload::Triggers, _) => triggers::run(options).await,
        (Workload::Overload, _) => endurance::overload(options).await,
        (Workload::Soak, _) => endurance::soak(options).await,
        (Workload::Apply, _) => apply::run(options).await,
        (Workload::Queries, _) => queries::run(options).await,
    }
}
