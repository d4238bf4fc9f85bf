//! Leading: while this node has a mandate, one epoch after another runs on a thread of its own.
//!
//! The planner is disposable. Whatever ends an epoch, be it a lost election, a refused batch or a panic, the cure is
//! the same: drop it, and if the mandate still holds, build another from applied state.

mod epoch;
mod mailbox;
mod proposer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sched_core::state::State;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

pub use mailbox::{Deliveries, Delivery, Ended, Mailbox, Message, Stream};
pub use proposer::{Commits, quorum_check};

use crate::clock::Clock;
use crate::raft::machine::Machine;
use crate::raft::{LeaderId, Raft};
use epoch::Epoch;
use mailbox::Phase;
use proposer::Proposer;

/// How long a new leader waits for its peers to vouch for its clock. After that it leads without firing,
/// unless they never have: then it does not know the time at all, and can only hand over.
const CLOCK_WAIT: Duration = Duration::from_secs(1);
/// How long cuts under way may take to finish before a hand-over goes ahead without them.
const RETIRE_WAIT: Duration = Duration::from_millis(500);
/// The pause after an epoch that went wrong, so that a lasting cause cannot spin a core.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Leader {
    raft: Raft,
    machine: Machine,
    clock: Clock,
    commits: Arc<Mutex<Commits>>,
    mailbox: Mutex<Option<Arc<Mailbox>>>,
    /// An epoch's planner runs.
    leading: watch::Sender<bool>,
    paused: watch::Sender<bool>,
}

/// No epoch begins while this is held.
pub struct Pause<'a>(&'a Leader);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.paused.send_replace(false);
    }
}

impl Leader {
    pub fn new(raft: Raft, machine: Machine, clock: Clock) -> Leader {
        let (leading, paused) = (watch::Sender::new(false), watch::Sender::new(false));
        Leader { raft, machine, clock, commits: Arc::default(), mailbox: Mutex::default(), leading, paused }
    }

    pub fn mailbox(&self) -> Result<Arc<Mailbox>, Ended> {
        self.mailbox.lock().clone().ok_or(Ended)
    }

    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    pub fn commits(&self) -> Commits {
        *self.commits.lock()
    }

    /// Ends the epoch once everything that it decided has been answered, so that a hand-over leaves no call with an
    /// unknown outcome. One pause is held at a time.
    pub async fn pause(&self) -> Pause<'_> {
        let pause = Pause(self);
        self.paused.send_replace(true);
        let _ = timeout(RETIRE_WAIT, self.leading().wait_for(|leading| !leading)).await;
        pause
    }

    /// `mandate` names this node's term of office while a quorum answers it.
    pub async fn run(&self, mut mandate: watch::Receiver<Option<LeaderId>>) -> Option<()> {
        let mut paused = self.paused.subscribe();
        loop {
            paused.wait_for(|paused| !paused).await.ok()?;
            let leader = (*mandate.wait_for(Option::is_some).await.ok()?)?;
            let lost = async { _ = mandate.wait_for(|mandate| *mandate != Some(leader)).await };
            let retire = async { _ = paused.wait_for(|paused| *paused).await };
            self.lead(leader, lost, retire).await;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn lead(&self, leader: LeaderId, lost: impl Future<Output = ()>, retire: impl Future<Output = ()>) {
        let Leader { raft, machine, clock, commits, .. } = self;
        let (raft, machine, clock, commits) = (raft.clone(), machine.clone(), clock.clone(), commits.clone());
        let (queue, writes) = mpsc::unbounded_channel();
        let proposer = Proposer { raft, runtime: Handle::current(), machine, clock, commits, queue };
        let lost = async {
            tokio::select! {
                () = lost => {}
                _ = proposer::write_in_turn(&self.raft, leader, writes) => {}
            }
        };
        let (mut lost, mut retire) = (std::pin::pin!(lost), std::pin::pin!(retire));
        let state = tokio::select! {
            biased;
            () = &mut lost => None,
            () = &mut retire => None,
            state = self.prepare(&proposer) => state,
        };
        let Some(state) = state else { return };

        tracing::info!(term = leader.term, epoch = state.counters().epoch, "leading");
        let mailbox = Mailbox::new();
        let ended = spawn_epoch(state, proposer, mailbox.clone());
        self.publish(Some(mailbox.clone()));
        let retire = async {
            retire.await;
            mailbox.enter(Phase::Retiring);
            sleep(RETIRE_WAIT).await;
        };
        tokio::select! {
            _ = ended => {}
            () = lost => {}
            () = retire => {}
        }
        self.publish(None);
        mailbox.enter(Phase::Closed);
        tracing::info!(term = leader.term, "no longer leading");
    }

    async fn prepare(&self, proposer: &Proposer) -> Option<State> {
        let deadline = Instant::now() + CLOCK_WAIT;
        while !self.clock.now().trusted && (Instant::now() < deadline || !self.clock.has_been_trusted()) {
            sleep(Duration::from_millis(5)).await;
        }
        proposer.open_epoch().await
    }

    fn publish(&self, mailbox: Option<Arc<Mailbox>>) {
        let leading = mailbox.is_some();
        *self.mailbox.lock() = mailbox;
        self.leading.send_replace(leading);
    }
}

/// The result resolves when the epoch has ended, by a panic too.
fn spawn_epoch(state: State, proposer: Proposer, mailbox: Arc<Mailbox>) -> oneshot::Receiver<()> {
    let (running, ended) = oneshot::channel();
    let run = move || {
        // By default the kernel may wake a thread 50 µs late, and every instant would be.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
        let mut epoch = Epoch::new(state, proposer, mailbox);
        // Declared last, so dropped first: freeing a large planner takes a while, and nobody need wait for it.
        let _running = running;
        epoch.run();
    };
    if let Err(error) = std::thread::Builder::new().name("planner".into()).spawn(run) {
        tracing::error!("cannot start the planner's thread: {error}");
    }
    ended
}
