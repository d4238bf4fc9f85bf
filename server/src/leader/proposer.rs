//! The leader's use of Raft: every write is tied to one term of office, and none is ever forwarded.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::ClientWriteResult;
use openraft::{LinearizerOption, ReadPolicy};
use parking_lot::Mutex;
use sched_core::event::Batch;
use sched_core::state::State;
use tokio::runtime::Handle;

use crate::clock::Clock;
use crate::raft::machine::Machine;
use crate::raft::{Callback, Command, LeaderId, Proposal, Raft, Types};

/// Passes once a quorum has answered something sent after the check began. Checks that overlap share heartbeats.
pub fn quorum_check() -> LinearizerOption {
    LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(Duration::from_secs(2))
}

/// Batches that this node proposed and saw applied, and the time that they took in all.
#[derive(Clone, Copy, Default)]
pub struct Commits {
    pub count: u64,
    pub time: Duration,
}

#[derive(Clone)]
pub struct Proposer {
    pub raft: Raft,
    pub runtime: Handle,
    pub machine: Machine,
    pub clock: Clock,
    pub commits: Arc<Mutex<Commits>>,
    pub leader: LeaderId,
}

impl Proposer {
    /// Commits a new epoch's first batch, and gives the state just after it.
    pub async fn open_epoch(&self) -> Option<State> {
        let batch = self.machine.state().new_epoch();
        let (done, accepted) = tokio::sync::oneshot::channel();
        self.write(batch.clone(), move |accepted| _ = done.send(accepted)).await;
        let state = accepted.await.ok()?.then(|| self.machine.state())?;
        (state.counters().epoch == batch.epoch).then_some(state)
    }

    /// Queues the batch behind those proposed before. `done` hears whether `apply` accepted it.
    pub fn propose(&self, batch: Arc<Batch>, done: impl FnOnce(bool) + Send + 'static) {
        self.runtime.block_on(self.write(batch, done));
    }

    /// `done` hears whether this epoch was still the cluster's at some moment after the call.
    pub fn check_quorum(&self, epoch: u64, done: impl FnOnce(bool) + Send + 'static) {
        let (raft, machine) = (self.raft.clone(), self.machine.clone());
        self.runtime.spawn(async move {
            // Leading is not enough: the node may have lost office and won it again, with another epoch between.
            done(
                raft.ensure_linearizable(quorum_check()).await.is_ok()
                    && machine.state().counters().epoch == epoch,
            );
        });
    }

    pub fn count_commits(&self, batches: u64, time: Duration) {
        let mut commits = self.commits.lock();
        commits.count += batches;
        commits.time += time * batches as u32;
    }

    async fn write(&self, batch: Arc<Batch>, done: impl FnOnce(bool) + Send + 'static) {
        let responder = Callback(Box::new(|result: ClientWriteResult<Types>| {
            done(result.is_ok_and(|written| written.data));
        }));
        // This fails only when Raft has stopped, and then the node does.
        let command = Command::Batch(Proposal::new(batch));
        let _ = self.raft.write(command).responder(responder).with_leader(self.leader).await;
    }
}
