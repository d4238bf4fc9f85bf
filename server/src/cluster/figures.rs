//! What this node counts about itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;

use super::member::Cluster;
use crate::raft::NodeId;

/// Counts are since the process started.
#[derive(Clone, Debug)]
pub struct Figures {
    pub term: u64,
    pub leader: Option<NodeId>,
    pub is_leader: bool,
    pub last_log_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    /// Bytes of log not yet purged.
    pub log_bytes: u64,
    pub leader_changes: u64,
    pub snapshots_built: u64,
    pub snapshots_installed: u64,
    /// Batches that this node proposed and saw applied, and the time that they took in all.
    pub commits: u64,
    pub commit_seconds: f64,
    pub worker_streams: u64,
    pub clock_trusted: bool,
}

impl Cluster {
    pub fn figures(&self) -> Figures {
        let (metrics, commits) = (self.0.raft.metrics().borrow_watched().clone(), self.0.leader.commits());
        Figures {
            term: metrics.current_term,
            leader: self.0.standing.borrow().leader,
            is_leader: self.is_leader(),
            last_log_index: metrics.last_log_index.unwrap_or(0),
            applied_index: self.0.machine.index(),
            snapshot_index: metrics.snapshot.index().unwrap_or(0),
            log_bytes: self.0.log.bytes_from(0),
            leader_changes: self.0.leader_changes.load(Ordering::Relaxed),
            snapshots_built: self.0.machine.snapshots_built(),
            snapshots_installed: self.0.machine.snapshots_installed(),
            commits: commits.count,
            commit_seconds: commits.time.as_secs_f64(),
            worker_streams: Arc::strong_count(&self.0.worker_streams) as u64 - 1,
            clock_trusted: self.now().trusted,
        }
    }
}
