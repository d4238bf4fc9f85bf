//! What handlers share with the thread that talks to the cluster.
//!
//! Handlers leave mail at the desk and never wait for that thread, nor it for them.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use sched_core::id::Fence;
use sched_core::time::MonoTime;
use tokio::sync::{Notify, oneshot};

use crate::protocol::{Ending, Timing};

/// Answers whether the cluster saved something.
pub(crate) type Receipt = oneshot::Sender<bool>;

pub(crate) enum Mail {
    Finished(Fence, Ending),
    /// The attempt has new output or progress.
    News(Fence),
    Checkpoint(Fence, String, Receipt),
    Foreign(Fence, Ending, Receipt),
}

#[derive(Default)]
pub(crate) struct Desk {
    state: Mutex<DeskState>,
    wake: Notify,
}

#[derive(Default)]
struct DeskState {
    mail: Vec<Mail>,
    closed: bool,
}

impl Desk {
    pub fn post(&self, mail: Mail) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        state.mail.push(mail);
        let first = state.mail.len() == 1;
        drop(state);
        if first {
            self.wake.notify_one();
        }
    }

    /// Exchanges the mail for an empty list, whose room is used again.
    pub fn collect(&self, empty: &mut Vec<Mail>) {
        mem::swap(&mut self.state.lock().mail, empty);
    }

    pub async fn mail_arrived(&self) {
        self.wake.notified().await;
    }

    /// Drops all mail from now on, which answers whoever waits for a receipt.
    pub fn close(&self) {
        *self.state.lock() = DeskState { mail: Vec::new(), closed: true };
    }
}

/// What the attempts of one instance have in common. A worker that expires goes on with a new one, so that its
/// new lease never covers an old attempt.
pub(crate) struct Instance {
    pub worker: String,
    pub namespace: String,
    pub timing: Timing,
    /// None under test, where there is no cluster to tell.
    pub desk: Option<Arc<Desk>>,
    pub draining: AtomicBool,
    lease_until: AtomicU64,
}

impl Instance {
    pub fn new(worker: &str, namespace: &str, timing: Timing, desk: Option<Arc<Desk>>) -> Arc<Instance> {
        let (worker, namespace) = (worker.into(), namespace.into());
        Arc::new(Instance { worker, namespace, timing, desk, draining: false.into(), lease_until: 0.into() })
    }

    pub fn lease_until(&self) -> MonoTime {
        MonoTime(self.lease_until.load(Ordering::Acquire))
    }

    pub fn set_lease_until(&self, until: MonoTime) {
        self.lease_until.store(until.0, Ordering::Release);
    }
}
