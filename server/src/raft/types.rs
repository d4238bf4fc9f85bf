//! The concrete types with which openraft is used.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::type_config::alias;
use openraft::{Instant, RaftMetrics};
use parking_lot::Mutex;
use prost::Message;
use sched_core::event::Batch;

openraft::declare_raft_types!(
    /// An entry's response is whether `State::apply` accepted it.
    pub Types: D = Command, R = bool, Node = Member, Responder<T> = Callback<T>
);

/// Never used twice in a cluster.
pub type NodeId = u64;
pub type Entry = alias::EntryOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Membership = alias::MembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Vote = alias::VoteOf<Types>;
/// Its data is an open file, which stays readable when a newer snapshot takes its name.
pub type Snapshot = alias::SnapshotOf<Types, std::fs::File>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// `HOST:PORT`, as peers and clients reach it.
    pub address: String,
    /// The random number that the node's data folder drew when it first ran, or 0 until the leader has heard it.
    /// A node that comes back with another has forgotten what it promised.
    pub incarnation: u64,
}

#[derive(Clone, Debug)]
pub enum Command {
    Batch(Proposal),
    /// Every node hashes its state at this index.
    Digest,
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Command::Batch(proposal) => write!(formatter, "{proposal:?}"),
            Command::Digest => formatter.write_str("digest"),
        }
    }
}

/// A batch on its way through the log. It is encoded once, and those bytes are what is sent and stored.
#[derive(Clone)]
pub struct Proposal {
    pub bytes: Bytes,
    /// On the leader, the batch itself until it is applied. That saves decoding it, and lets the applied state
    /// share its definitions with the planner's copy.
    original: Arc<Mutex<Option<Arc<Batch>>>>,
}

impl Proposal {
    pub fn new(batch: Arc<Batch>) -> Proposal {
        Proposal { bytes: batch.encode_to_vec().into(), original: Arc::new(Mutex::new(Some(batch))) }
    }

    pub fn received(bytes: Bytes) -> Proposal {
        Proposal { bytes, original: Arc::default() }
    }

    pub fn holds_original(&self) -> bool {
        self.original.lock().is_some()
    }

    pub fn into_batch(self) -> Result<Arc<Batch>, prost::DecodeError> {
        let original = self.original.lock().take();
        original.map_or_else(|| Batch::from_bytes(&self.bytes).map(Arc::new), Ok)
    }
}

/// Batches hold users' secrets, which must not reach a log line.
impl fmt::Debug for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "batch of {} bytes", self.bytes.len())
    }
}

/// How long ago a quorum last answered this leader, if it ever has.
pub fn quorum_silence(metrics: &RaftMetrics<Types>) -> Option<Duration> {
    if metrics.membership_config.voter_ids().eq([metrics.id]) {
        return Some(Duration::ZERO);
    }
    metrics.last_quorum_acked.map(|at| at.elapsed())
}

/// Hears how a write ended, on whichever thread ended it.
pub struct Callback<T>(pub Box<dyn FnOnce(T) + Send>);

impl<T: Send + 'static> openraft::raft::responder::Responder<Types, T> for Callback<T> {
    fn on_complete(self, result: T) {
        (self.0)(result);
    }
}
