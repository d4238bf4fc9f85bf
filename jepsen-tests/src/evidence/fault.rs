//! What was done to the cluster.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Ms;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub from: Ms,
    /// When it was healed.
    pub until: Ms,
    /// The worker process that it was aimed at.
    pub worker: Option<String>,
    /// How far a clock was set wrong.
    pub clock_offset: Ms,
    /// What showed that it took effect. A fault without proof counts for nothing.
    pub proof: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    Process,
    Network,
    Clock,
    Disk,
    Worker,
    Operations,
    Machine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    KillLeader,
    KillMinority,
    KillMajority,
    KillAll,
    /// The leader is back before an election could end.
    QuickRestart,
    FreezeLeader,

    /// The leader and some workers are cut off from the rest.
    IsolateLeader,
    Halves,
    /// Two groups of nodes have only one node in common.
    Bridge,
    OneWayLoss,
    Delay,
    Reset,
    /// Open connections go silent for good, and neither end is told.
    HalfOpen,
    /// Calls and reports arrive, and their answers do not.
    LostReplies,
    LongQuorumLoss,

    /// A clock is wrong by less than the tolerance.
    Skew,
    StepBack,
    YearsAhead,

    PowerCut,
    FlippedBit,
    SlowDisk,
    FailingDisk,
    FullDisk,
    WipedNode,

    DieBeforeStart,
    DieAfterEffect,
    DieAfterResult,
    FreezeWorker,
    StopReading,
    /// SIGTERM, with less grace than some attempts need.
    StopWorker,

    SnapshotThenLead,
    TransferLeader,
    /// A node is added, and another removed.
    Membership,

    /// Not injected: a worker, or the harness with its proxies and its sink, did not run.
    #[value(skip)]
    Stall,
    /// Not injected: the machine kept a node waiting for a processor or for the disk.
    #[value(skip)]
    Overload,
}

impl FaultKind {
    pub fn family(self) -> Family {
        use FaultKind::*;
        match self {
            KillLeader | KillMinority | KillMajority | KillAll | QuickRestart | FreezeLeader => {
                Family::Process
            }
            IsolateLeader | Halves | Bridge | OneWayLoss | Delay | Reset | HalfOpen | LostReplies
            | LongQuorumLoss => Family::Network,
            Skew | StepBack | YearsAhead => Family::Clock,
            PowerCut | FlippedBit | SlowDisk | FailingDisk | FullDisk | WipedNode => Family::Disk,
            DieBeforeStart | DieAfterEffect | DieAfterResult | FreezeWorker | StopReading | StopWorker => {
                Family::Worker
            }
            SnapshotThenLead | TransferLeader | Membership => Family::Operations,
            Stall | Overload => Family::Machine,
        }
    }

    /// Whether it is done to a disk of the node's own, which takes root to set up.
    pub fn needs_disks(self) -> bool {
        matches!(
            self,
            FaultKind::PowerCut | FaultKind::SlowDisk | FaultKind::FailingDisk | FaultKind::FullDisk
        )
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Fault {
    pub fn new(kind: FaultKind, from: Ms) -> Fault {
        Fault { kind, from, until: from, worker: None, clock_offset: 0, proof: None }
    }

    pub fn overlaps(&self, from: Ms, until: Ms) -> bool {
        self.from <= until && from <= self.until
    }
}
