//! Who leads, as far as this node can tell, and what to do when the leader's process has died.
//!
//! Raft's own view is too trusting for routing: a leader that is cut off still calls itself leader, and its
//! followers still name it. So the standing also weighs how long ago a quorum, or the leader, was last heard.

use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::TransferLeaderRequest;
use openraft::{Instant as _, ServerState};
use sched_proto::peer::ProbeRequest;
use sched_proto::peer::node_report::Role;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::member::{Cluster, Route, Standing};
use crate::halt::{disk_failure, halt};
use crate::raft::{LeaderId, NodeId, Types, quorum_silence};

/// Silence for this many election timeouts means that the quorum is lost, and not merely slow.
const PATIENCE: u32 = 4;

impl Cluster {
    /// Keeps the standing and the leader's mandate up to date.
    pub(super) async fn keep_standing(&self, mandate: watch::Sender<Option<LeaderId>>) {
        let (mut changes, mut leading) = (self.0.raft.server_metrics(), self.leading());
        let (mut vote, mut voted_at) = (None, Instant::now());
        let (mut membership, mut last_leader) = (None, None);
        loop {
            let view = changes.borrow_and_update().clone();
            if vote.replace(view.vote) != Some(view.vote) {
                voted_at = Instant::now();
            }
            if membership.replace(*view.membership_config.log_id()) != Some(*view.membership_config.log_id())
            {
                self.learn_members(&view);
            }
            let standing = self.judge(&view, voted_at.elapsed(), *leading.borrow_and_update());
            if let Some(leader) = standing.leader
                && last_leader.replace(leader) != Some(leader)
            {
                self.0.leader_changes.fetch_add(1, Ordering::Relaxed);
                tracing::info!(term = view.vote.leader_id.term, "node {leader} is the leader");
            }
            replace(&self.0.standing, standing);
            replace(&mandate, (standing.leader == Some(self.id())).then_some(view.vote.leader_id));
            tokio::select! {
                changed = changes.changed() => if changed.is_err() { break },
                _ = leading.changed() => {}
                () = sleep(self.0.config.heartbeat()) => {}
            }
        }
        replace(&self.0.standing, Standing::default());
        replace(&mandate, None);
        match self.0.raft.is_initialized().await {
            Err(Fatal::Stopped) if self.0.stopping.is_cancelled() => {}
            Err(Fatal::StorageError(error)) => halt(disk_failure(error)),
            other => halt(format_args!("Raft has stopped ({other:?}); start the node again")),
        }
    }

    fn learn_members(&self, view: &RaftServerMetrics<Types>) {
        let membership = view.membership_config.membership();
        self.0.links.directory().learn(membership);
        // A new node that has not yet read of its own joining is not alone: it only does not know its peers.
        if membership.get_node(&self.id()).is_some() {
            self.0.clock.set_peers(membership.voter_ids().filter(|&id| id != self.id()));
        }
    }

    fn judge(&self, view: &RaftServerMetrics<Types>, since_vote: Duration, is_leading: bool) -> Standing {
        let (heartbeat, election) = (self.0.config.heartbeat(), self.0.config.election());
        let (leader, silence, route) = if view.state == ServerState::Leader && view.vote.committed {
            let silence = quorum_silence(&self.0.raft.metrics().borrow_watched()).unwrap_or(since_vote);
            // A call that waits can still be told that nothing was done, and one that is taken cannot.
            (Some(self.id()), silence, (is_leading && silence < election).then_some(Route::Here))
        } else {
            let leader = view.current_leader.filter(|&leader| leader != self.id());
            let silence = view.last_leader_contact.map_or(Duration::MAX, |at| at.elapsed());
            (leader, silence, leader.filter(|_| silence < 3 * heartbeat).map(Route::To))
        };
        Standing {
            route: route.unwrap_or_default(),
            leader: leader.filter(|_| silence < PATIENCE * election),
        }
    }

    /// A heartbeat that is late says little, but one that is late from a node that also refuses connections says
    /// that its process is gone. There is then no need to sit out the election timeout.
    ///
    /// This is safe because nothing relies on Raft's leader lease, and harmless when wrong because it only starts a
    /// pre-vote, which fails unless a majority has come to the same view.
    pub(super) async fn replace_dead_leaders(&self) {
        let heartbeat = self.0.config.heartbeat();
        let overdue = heartbeat * 3 / 2;
        loop {
            let view = self.view();
            let leader = view.current_leader.filter(|_| view.state == ServerState::Follower);
            match leader.zip(view.last_leader_contact.map(|at| at.elapsed())) {
                Some((_, silence)) if silence < overdue => sleep(overdue - silence).await,
                Some((leader, _)) if self.is_gone(leader).await => self.campaign(leader, view).await,
                _ => sleep(heartbeat / 2).await,
            }
        }
    }

    async fn is_gone(&self, leader: NodeId) -> bool {
        let mut peer = self.0.links.peer(leader).urgent;
        match timeout(self.0.config.election(), peer.probe(ProbeRequest::default())).await {
            // It has restarted already.
            Ok(Ok(report)) => report.get_ref().role() == Role::Follower,
            Ok(Err(_)) => true,
            Err(_) => false,
        }
    }

    async fn campaign(&self, dead: NodeId, view: RaftServerMetrics<Types>) {
        // A transfer to some other node is openraft's one way to make a follower give up its leader's lease.
        let _ = self.0.raft.handle_transfer_leader(TransferLeaderRequest::new(view.vote, dead, None)).await;
        // The others need a moment to do the same, and taking turns spares a contested election.
        let turn =
            view.membership_config.voter_ids().filter(|&id| id != dead && id < self.id()).count() as u32;
        let heartbeat = self.0.config.heartbeat();
        sleep(heartbeat / 5 + heartbeat * turn).await;
        let now = self.view();
        if (now.vote, now.last_leader_contact) == (view.vote, view.last_leader_contact)
            && !self.0.leaving.is_cancelled()
        {
            let _ = self.0.raft.trigger().elect(true).await;
        }
        sleep(heartbeat * 2).await;
    }
}

fn replace<T: PartialEq + Copy>(watch: &watch::Sender<T>, value: T) {
    watch.send_if_modified(|current| std::mem::replace(current, value) != value);
}
