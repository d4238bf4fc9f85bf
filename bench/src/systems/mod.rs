//! What a workload needs of a scheduler. There is a module for each.

mod bullmq;
mod quartz;
mod ratch;
mod schedd;

use anyhow::Result;
pub use bullmq::Bullmq;
use jiff::Timestamp;
pub use quartz::Quartz;
pub use ratch::Ratch;
pub use schedd::{Schedd, is_due, zones};

use crate::options::Shape;
use crate::stage::Stage;

#[derive(Clone, Copy)]
pub enum Fires {
    EverySecond,
    Once(Timestamp),
}

impl Fires {
    /// In Quartz form, which all the systems read.
    pub fn cron(self) -> String {
        match self {
            Fires::EverySecond => "* * * * * ?".into(),
            Fires::Once(instant) => instant.strftime("%-S %-M %-H * * ?").to_string(),
        }
    }
}

pub trait System: Sized {
    /// Where the search for its sustained rate begins.
    const GUESS: u32;
    /// About how many jobs it creates in a second.
    const CREATES_PER_SECOND: u32;
    /// Seconds for which jobs fire before anything is counted.
    const WARM_UP: i64 = 3;
    /// What runs at once, to be stated with a result.
    fn slots(shape: &Shape) -> u32;

    /// Starts its servers, and returns when they are ready.
    async fn start(stage: &mut Stage, shape: &Shape) -> Result<Self>;

    /// Creates jobs numbered from 0, and returns when they are firing and workers are there to run them.
    async fn create(&self, stage: &mut Stage, jobs: u32, fires: Fires) -> Result<()>;

    /// The process that a failover kills.
    async fn leader(&self) -> Result<String>;
}

/// The shared libraries among Debian packages that were unpacked at `root`.
fn libraries(root: &std::path::Path) -> std::path::PathBuf {
    root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))
}
