//! The leader's use of Raft: every write is tied to one term of office, and none is ever forwarded.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::ClientWriteResult;
use openraft::{LinearizerOption, ReadPolicy};
use parking_lot::Mutex;
use sched_core::event::Batch;
use sched_core::state::State;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::clock::Clock;
use crate::raft::machine::Machine;
use crate::raft::{Callback, Command, LeaderId, Proposal, Raft, Types, quorum_silence};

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

/// A batch, and who hears whether `apply` accepted it.
pub struct Write(Proposal, Box<dyn FnOnce(bool) + Send>);

#[derive(Clone)]
pub struct Proposer {
    pub raft: Raft,
    pub runtime: Handle,
    pub machine: Machine,
    pub clock: Clock,
    pub commits: Arc<Mutex<Commits>>,
    pub queue: mpsc::UnboundedSender<Write>,
}

impl Proposer {
    /// Commits a new epoch's first batch, and gives the state just after it.
    pub async fn open_epoch(&self) -> Option<State> {
        let batch = self.machine.state().new_epoch();
        let (done, accepted) = oneshot::channel();
        self.propose(batch.clone(), move |accepted| _ = done.send(accepted));
        let state = accepted.await.ok()?.then(|| self.machine.state())?;
        (state.counters().epoch == batch.epoch).then_some(state)
    }

    /// Queues the batch behind those proposed before. `done` hears whether `apply` accepted it.
    pub fn propose(&self, batch: Arc<Batch>, done: impl FnOnce(bool) + Send + 'static) {
        // The queue is gone only when the epoch is over.
        let _ = self.queue.send(Write(Proposal::new(batch), Box::new(done)));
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
}

/// Hands the queued batches to Raft, in order, for as long as Raft runs.
///
/// openraft refuses a write unless a quorum has answered within an election timeout, and one refusal ends the epoch.
/// On a slow disk that would be every other write, and the cluster would spend its time opening epochs. So a batch
/// waits here until Raft will take it. The planner's own congestion bounds the queue.
pub async fn write_in_turn(
    raft: &Raft,
    leader: LeaderId,
    mut queue: mpsc::UnboundedReceiver<Write>,
) -> Option<()> {
    let safe_silence = Duration::from_millis(raft.config().election_timeout_max) * 9 / 10;
    let mut metrics = raft.metrics();
    loop {
        let Write(proposal, done) = queue.recv().await?;
        while quorum_silence(&metrics.borrow_and_update()).is_none_or(|silence| silence > safe_silence) {
            metrics.changed().await.ok()?;
        }
        let responder = Callback(Box::new(move |result: ClientWriteResult<Types>| {
            let accepted = result.as_ref().is_ok_and(|written| written.data);
            if !accepted {
                tracing::info!(
                    "a batch was not applied: {}",
                    result.map_or_else(|why| why.to_string(), |_| "it came too late".into())
                );
            }
            done(accepted);
        }));
        raft.write(Command::Batch(proposal)).responder(responder).with_leader(leader).await.ok()?;
    }
}
