//! Every node asks every other for its report, twice a second. That one exchange feeds the clock guard, the
//! comparison of digests, membership and the status page.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{LogIdOptionExt, ServerState};
use sched_core::clock::Sample;
use sched_core::time::WallTime;
use sched_proto::peer::node_report::Role;
use sched_proto::peer::{IndexRange, NodeReport, ProbeRequest};
use tokio::time::timeout;

use super::member::Cluster;
use super::settings::supported_level;
use crate::clock;
use crate::raft::{Membership, NodeId};

/// How long a node has to answer.
pub const PROBE_WAIT: Duration = Duration::from_secs(1);

pub struct Answer {
    pub report: NodeReport,
    /// Its wall clock less this node's.
    pub clock_offset_ms: i64,
}

/// What each member answered, this node included, or why it did not.
pub struct Survey {
    pub membership: Membership,
    pub answers: BTreeMap<NodeId, Result<Answer, String>>,
}

impl Survey {
    pub fn reports(&self) -> impl Iterator<Item = (NodeId, &NodeReport)> {
        self.answers.iter().filter_map(|(&id, answer)| Some((id, &answer.as_ref().ok()?.report)))
    }

    pub fn report(&self, id: NodeId) -> Option<&NodeReport> {
        self.answers.get(&id)?.as_ref().ok().map(|answer| &answer.report)
    }

    pub fn is_voter(&self, id: NodeId) -> bool {
        self.membership.voter_ids().any(|voter| voter == id)
    }

    /// Log entries by which a node is behind the most advanced.
    pub fn lag(&self, report: &NodeReport) -> u64 {
        self.reports()
            .map(|(_, other)| other.applied_index)
            .max()
            .unwrap_or(0)
            .saturating_sub(report.applied_index)
    }

    pub fn majority(&self) -> usize {
        self.membership.voter_ids().count() / 2 + 1
    }
}

impl Cluster {
    pub(crate) fn report(&self) -> NodeReport {
        let view = self.view();
        let role = match view.state {
            ServerState::Leader if self.0.standing.borrow().leader == Some(self.id()) => Role::Leader,
            ServerState::Leader | ServerState::Candidate => Role::Candidate,
            ServerState::Follower => Role::Follower,
            ServerState::Learner | ServerState::Shutdown => Role::Learner,
        };
        let (disk_used_bytes, disk_free_bytes) = *self.0.disk.lock();
        let members = &view.committed_membership_config;
        let gaps = self.0.history.gaps().into_iter().map(|gap| IndexRange { start: gap.start, end: gap.end });
        NodeReport {
            address: self.0.config.address.clone(),
            incarnation: self.0.links.directory().identity().incarnation,
            version: env!("CARGO_PKG_VERSION").into(),
            feature_level: supported_level(),
            role: role.into(),
            term: view.vote.leader_id.term,
            applied_index: self.0.machine.index(),
            members: members.nodes().map(|(&id, _)| id).collect(),
            members_index: members.log_id().index().unwrap_or(0),
            wall_ms: clock::reading().wall.0,
            clock_trusted: self.now().trusted,
            digests: self.0.digests.latest(),
            history_gaps: gaps.collect(),
            disk_used_bytes,
            disk_free_bytes,
            snapshots_installed: self.0.machine.snapshots_installed(),
            stopping: self.0.leaving.is_cancelled(),
            kept_indexes: self.kept_indexes(),
            rolled_back: self.is_rolled_back(),
        }
    }

    pub(super) async fn survey(&self, wait: Duration) -> Survey {
        let membership = self.view().membership_config.membership().clone();
        // Reporting first keeps a wait for one silent node from showing as lag in all the others.
        let own = Answer { report: self.report(), clock_offset_ms: 0 };
        let others: Vec<_> = membership.nodes().map(|(&id, _)| id).filter(|&id| id != self.id()).collect();
        let mut answers: BTreeMap<_, _> =
            join_all(others.into_iter().map(|id| async move { (id, self.probe(id, wait).await) }))
                .await
                .into_iter()
                .collect();
        answers.insert(self.id(), Ok(own));
        Survey { membership, answers }
    }

    /// Asks a peer for its report, unless it has given one since this node started.
    pub async fn meet(&self, id: NodeId) {
        if !self.0.heard.lock().contains(&id) {
            let _ = self.probe(id, self.0.config.election() / 2).await;
        }
    }

    async fn probe(&self, id: NodeId, wait: Duration) -> Result<Answer, String> {
        let request = ProbeRequest { id: self.id(), address: self.0.config.address.clone() };
        let (mut peer, asked) = (self.0.links.peer(id).urgent, clock::reading().mono);
        let report = timeout(wait, peer.probe(request)).await.map_err(|_| "it is silent")?;
        let (report, reading) =
            (report.map_err(|status| status.message().to_owned())?.into_inner(), clock::reading());
        let sample = Sample { wall: WallTime(report.wall_ms), asked, answered: reading.mono };
        self.0.clock.hear(id, sample);
        self.hear_of_logs(&report);
        self.0.heard.lock().insert(id);
        Ok(Answer { report, clock_offset_ms: sample.ahead_of(reading) })
    }
}
