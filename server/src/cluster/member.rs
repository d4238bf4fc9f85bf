//! What a running node is made of, and what it can say from memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use parking_lot::Mutex;

use sched_core::state::State;
use sched_core::time::{Now, WallTime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::digests::Digests;
use super::error::ClusterError;
use crate::clock::{self, Clock};
use crate::folder::{Authority, DataFolder, NodeConfig};
use crate::history::History;
use crate::leader::Leader;
use crate::peers::Links;
use crate::raft::log::LogReader;
use crate::raft::machine::Machine;
use crate::raft::{NodeId, Raft, Types};

/// Where a call should be answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    Here,
    To(NodeId),
    /// Between leaders, or not sure of the last one. The call should wait.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Standing {
    pub route: Route,
    /// The leader, unless it has been silent for far longer than an election takes.
    pub leader: Option<NodeId>,
}

#[derive(Clone)]
pub struct Cluster(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub config: NodeConfig,
    pub authority: Option<Authority>,
    pub data: DataFolder,
    pub raft: Raft,
    pub machine: Machine,
    pub log: LogReader,
    pub history: History,
    pub clock: Clock,
    pub links: Links,
    pub leader: Leader,
    pub standing: watch::Sender<Standing>,
    pub digests: Digests,
    /// How far each member's log is known to have reached for good.
    pub kept: Mutex<BTreeMap<NodeId, u64>>,
    /// The peers that have answered a probe since this node started.
    pub heard: Mutex<BTreeSet<NodeId>>,
    /// The bytes that the data takes, and those that are free.
    pub disk: Mutex<(u64, u64)>,
    pub leader_changes: AtomicU64,
    pub worker_streams: Arc<()>,
    /// Held for a change of membership or of leader.
    pub changing: tokio::sync::Mutex<()>,
    /// The node is on its way out, and wants no leadership.
    pub leaving: CancellationToken,
    pub stopping: CancellationToken,
    pub removed: CancellationToken,
}

impl Cluster {
    pub fn id(&self) -> NodeId {
        self.0.config.id
    }

    pub fn config(&self) -> &NodeConfig {
        &self.0.config
    }

    /// The state as applied here, which may be behind the cluster's.
    pub fn state(&self) -> State {
        self.0.machine.state()
    }

    /// The log index of `state`.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.machine.watch_index()
    }

    pub fn is_leader(&self) -> bool {
        *self.leading().borrow()
    }

    /// True while this node's planner runs.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.0.leader.leading()
    }

    /// Whether this node is in touch with a leader, and means to stay.
    pub fn is_ready(&self) -> bool {
        self.0.standing.borrow().leader.is_some() && !self.0.leaving.is_cancelled()
    }

    /// Cancelled when the node shuts down, and long streams should end.
    pub fn stopping(&self) -> CancellationToken {
        self.0.stopping.clone()
    }

    pub fn now(&self) -> Now {
        self.0.clock.now()
    }

    /// The wall clock as it reads, trusted or not.
    pub fn wall_clock(&self) -> WallTime {
        clock::reading().wall
    }

    /// The address of every member.
    pub fn addresses(&self) -> Vec<String> {
        self.0.machine.applied().meta.last_membership.nodes().map(|(_, node)| node.address.clone()).collect()
    }

    /// Waits for a route other than `Unknown` and `failed`.
    pub(crate) async fn route(&self, failed: Route) -> Route {
        let is_usable = |standing: &Standing| ![Route::Unknown, failed].contains(&standing.route);
        self.0
            .standing
            .subscribe()
            .wait_for(is_usable)
            .await
            .map_or(Route::Unknown, |standing| standing.route)
    }

    /// Why `route` has had no answer.
    pub fn why_no_route(&self) -> ClusterError {
        let leader = self.0.standing.borrow().leader;
        match leader {
            None => ClusterError::NoQuorum,
            Some(leader) if leader == self.id() && !self.0.clock.has_been_trusted() => {
                ClusterError::ClocksDisagree
            }
            Some(_) => ClusterError::NoLeader,
        }
    }

    /// Resolves when the cluster has removed this node.
    pub(crate) async fn removed(&self) {
        self.0.removed.cancelled().await;
    }

    pub(crate) fn raft(&self) -> &Raft {
        &self.0.raft
    }

    pub(crate) fn machine(&self) -> &Machine {
        &self.0.machine
    }

    pub(crate) fn history(&self) -> &History {
        &self.0.history
    }

    pub(crate) fn links(&self) -> &Links {
        &self.0.links
    }

    pub(super) fn view(&self) -> RaftServerMetrics<Types> {
        self.0.raft.server_metrics().borrow_watched().clone()
    }
}
