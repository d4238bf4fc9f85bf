//! Noticing a node that was put back to an older image of its disk.
//!
//! Its data is sound, so it cannot tell by itself that it has forgotten entries which it acknowledged, and its vote
//! could elect a leader that lacks them. Its peers can tell: every report says how far each log has reached for good.
//! A node whose log is shorter than that neither gives nor gets a vote until a leader has brought it up to date.

use std::collections::HashMap;

use sched_proto::peer::NodeReport;

use super::member::Cluster;
use crate::raft::NodeId;

impl Cluster {
    /// Whether this node may consider a candidate whose log ends at this index.
    pub fn may_vote_for(&self, candidate: NodeId, last_index: u64) -> bool {
        !self.is_rolled_back() && last_index >= self.kept_index(candidate)
    }

    pub(super) fn is_rolled_back(&self) -> bool {
        self.kept_index(self.id()) > self.0.log.last_index()
    }

    pub(super) fn kept_indexes(&self) -> HashMap<NodeId, u64> {
        let own = (self.id(), self.kept_index(self.id()).max(self.0.log.kept_index()));
        self.0.kept.lock().clone().into_iter().chain([own]).collect()
    }

    /// What a peer knows of third nodes is taken too, so that restarting the nodes in turn loses none of it.
    pub(super) fn hear_of_logs(&self, report: &NodeReport) {
        let mut kept = self.0.kept.lock();
        for (&id, &index) in &report.kept_indexes {
            let known = kept.entry(id).or_default();
            *known = index.max(*known);
        }
    }

    pub(super) fn log_rollback(&self, was_rolled_back: &mut bool) {
        let is_rolled_back = self.is_rolled_back();
        match (std::mem::replace(was_rolled_back, is_rolled_back), is_rolled_back) {
            (false, true) => {
                tracing::warn!("this node's data is older than its peers remember, so it does not vote")
            }
            (true, false) => tracing::info!("this node has caught up, and votes again"),
            _ => {}
        }
    }

    fn kept_index(&self, id: NodeId) -> u64 {
        self.0.kept.lock().get(&id).copied().unwrap_or(0)
    }
}
