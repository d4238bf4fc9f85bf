//! Everything that was seen in one trial, real or simulated. The checker reads this and nothing else.
//!
//! Times are milliseconds since the Unix epoch on the harness's clock, which no fault touches. The exceptions are
//! the times inside a [`Run`]: those are the cluster's own word, and are checked against the rest.

mod call;
mod definition;
mod fault;
mod run;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write as _};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use call::{Answer, Call, Operation};
pub use definition::{COMMON, Definition, Params, RARE, SPECIAL, Schedule, Work};
pub use fault::{Family, Fault, FaultKind};
pub use run::{Attempt, Cause, Outcome, Reason, Run, Shard, State, word};

/// A moment or a length of time, in milliseconds.
pub type Ms = i64;

/// How long a worker of any trial lets a handler ignore its cancel before abandoning it.
pub const CANCEL_GRACE: Ms = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub setup: Setup,
    pub calls: Vec<Call>,
    pub workers: Vec<Worker>,
    pub handlers: Vec<Handler>,
    pub writes: Vec<Write>,
    pub faults: Vec<Fault>,
    pub leaders: Vec<Leader>,
    /// Runs as the cluster showed them along the way.
    pub sightings: Vec<Run>,
    pub digests: Vec<Digest>,
    pub snapshot_installs: u64,
    /// Processes that ended though no fault told them to.
    pub crashes: Vec<Crash>,
    /// What each node held at the end, once every job was paused and had had time to finish.
    pub histories: Vec<History>,
    /// Slots that the cluster still counted as taken at the end.
    pub busy_slots: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub seed: u64,
    pub began: Ms,
    pub ended: Ms,
    /// The nodes' `clock_tolerance_ms`.
    pub clock_tolerance: Ms,
    /// How long the cluster may take to do what is due, once no fault is in force.
    pub recovery: Ms,
    /// Whether the workers have so many slots that no shard need wait for one.
    pub spare_capacity: bool,
    /// A trial that saw less than this is inconclusive.
    pub least: Coverage,
}

/// How much a trial exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub runs: u64,
    pub leader_changes: u64,
    /// Attempts that were lost because a lease expired.
    pub expiries: u64,
    pub snapshot_installs: u64,
    /// Faults with proof that they took effect.
    pub faults: u64,
}

/// One worker process. Its name is never used again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub slots: u32,
    pub lease: Ms,
    /// Its limit for the handler [`RARE`], if it has that handler.
    pub rare_limit: Option<u32>,
    /// Whether it has the label [`SPECIAL`].
    pub special: bool,
    pub exited: Option<Ms>,
}

/// One start of a handler, as the handler itself told it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handler {
    pub worker: String,
    pub job: String,
    /// The [`Work::tag`] in its params, which names the definition that it ran.
    pub tag: u64,
    pub run: u64,
    pub instant: Ms,
    pub step: u32,
    pub shard: u32,
    pub attempt: u32,
    pub fence: u64,
    pub key: String,
    pub ignores_cancel: bool,
    pub started: Ms,
    /// The checkpoint that it began from, and the highest that the cluster confirmed to it.
    pub resumed_from: u32,
    pub saved: u32,
    /// When the latest heartbeat that is known to have been acknowledged while it ran was sent.
    pub renewed: Option<Ms>,
    /// When it was first signalled to stop.
    pub cancelled: Option<Ms>,
    pub ended: Option<(Ms, Ending)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
    Interrupted,
}

/// An effect that a handler offered to the sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub at: Ms,
    pub key: String,
    pub fence: u64,
    pub receipt: Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    Applied,
    /// The key has had its effect.
    Duplicate,
    /// A higher fence has been seen for the key.
    Stale,
}

/// A node was first seen to lead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    pub at: Ms,
    pub node: u64,
    pub term: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest {
    pub index: u64,
    pub node: u64,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    pub at: Ms,
    pub process: String,
    pub last_words: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub node: u64,
    /// In order of id. Absent if the node did not answer.
    pub runs: Option<Vec<Run>>,
}

impl Evidence {
    pub fn load(path: &Path) -> Result<Evidence> {
        let read = || Ok::<_, anyhow::Error>(serde_json::from_reader(BufReader::new(File::open(path)?))?);
        read().with_context(|| format!("cannot read evidence from {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        serde_json::to_writer(&mut file, self)?;
        Ok(file.flush()?)
    }

    /// The final history of the first node that gave one.
    pub fn runs(&self) -> &[Run] {
        self.histories.iter().find_map(|history| history.runs.as_deref()).unwrap_or_default()
    }
}

impl Handler {
    pub fn ending(&self) -> Option<Ending> {
        self.ended.map(|(_, ending)| ending)
    }
}
