//! Benchmarks of schedd and its peers.
//!
//! A *workload* starts a *system* on a *stage* of real processes, gives it jobs, and then believes only the
//! *record* that the handlers wrote. The same binary also plays the *roles* of the worker side. Progress goes to
//! standard error; standard output has a JSON line for each measurement.

mod isolation;
mod options;
mod record;
mod report;
mod roles;
mod stage;
mod systems;
mod tally;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::{Options, SystemName};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    sched_client::supervise_if_asked();
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    if let Some(role) = roles::Role::from_env()? {
        return role.play();
    }
    let options = Options::parse();
    let peers = match options.workload {
        Some(_) => vec![options.system],
        None => SystemName::ALL.to_vec(),
    };
    isolation::enter(peers.into_iter().filter(|system| *system != SystemName::Schedd).collect())?;
    stage::raise_file_limit()?;
    measure(options)
}

/// A signal ends the workload by dropping it, which stops its processes and removes its data.
#[tokio::main(flavor = "current_thread")]
async fn measure(options: Options) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let work = async {
        let Some(workload) = options.workload else { return report::compare(&options).await };
        let outcome = workloads::run(workload, &options).await?;
        outcome.print();
        ensure!(outcome.failures.is_empty(), "the workload failed: {}", outcome.failures.join("; "));
        Ok(())
    };
    tokio::select! {
        result = work => result,
        _ = terminate.recv() => bail!("terminated"),
        _ = interrupt.recv() => bail!("interrupted"),
    }
}
