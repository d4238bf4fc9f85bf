//! Trials on real `schedd` and worker processes, on loopback, through their public interfaces.
//!
//! A [`Rig`] is a cluster with a proxy on every link, workers whose handlers report to a sink, an operator, and a
//! watch on the nodes. [`run`] sets the seeded workload and the nemesis on one; tests drive one by hand.

mod binaries;
mod cluster;
mod disk;
mod fleet;
mod nemesis;
mod operator;
mod process;
mod proxy;
mod recorder;
mod rig;
mod rows;
mod watch;
pub mod worker;

use std::time::Duration;

use anyhow::Result;

pub use self::binaries::Binaries;
pub use self::process::now;
pub use self::rig::{Options, Rig};
use crate::evidence::{Evidence, FaultKind, Ms};
use crate::workload::Workload;

/// Runs the workload under these faults for so many seconds, and then lets the cluster heal and finish.
pub async fn run(options: Options, seconds: u32, kinds: &[FaultKind]) -> Result<Evidence> {
    let (seed, rig) = (options.seed, Rig::start(options).await?);
    // An `at` that has passed is refused, so those of the first jobs lie beyond any delay in creating them.
    let mut workload = Workload::new(seed, 5, now() + rig::PATIENCE);
    rig.put(workload.jobs()).await?;
    let until = now() + Ms::from(seconds) * 1000;
    let (least, ()) = tokio::join!(rig.torment(seed, until, kinds), rig.operate(&mut workload, until));
    // The cluster must be seen to fire again by itself, before the last pauses settle whatever is overdue.
    tokio::time::sleep(Duration::from_millis(rig::RECOVERY as u64 + 2000)).await;
    let mut evidence = rig.finish().await?;
    evidence.setup.least = least?;
    Ok(evidence)
}
