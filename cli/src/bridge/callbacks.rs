//! Getting each callback to the attempt that it ends.
//!
//! Usually a handler is waiting for it. If none is, an earlier bridge may have begun the attempt, so the result goes
//! to the cluster by its fence. A callback does not say which app it is from, so it goes through a worker of every
//! app, including those that register in the next ten minutes; the cluster ignores all but the right one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, join_all};
use parking_lot::Mutex;
use sched_client::{Ending, Reporter};
use sched_core::limits::LATE_RESULT_WINDOW;
use tokio::sync::oneshot;

/// Late results that are kept for apps yet to register. Beyond it the oldest is dropped.
const LATE_RESULTS: usize = 10_000;

/// A callback on its way to a handler.
pub(super) struct Delivery {
    pub ending: Ending,
    pub message: String,
    /// Dropped once the result is durable, which lets the executor have its answer.
    pub _durable: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Callbacks(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: HashMap<u64, oneshot::Sender<Delivery>>,
    late: VecDeque<(Instant, u64, Ending)>,
    /// Each app's workers, by their numbers. The newest is the least likely to be leaving.
    reporters: HashMap<String, BTreeMap<u64, Reporter>>,
}

impl Callbacks {
    /// Call it before the run is sent, since the callback can come before the answer.
    pub fn expect(&self, fence: u64) -> oneshot::Receiver<Delivery> {
        let (deliver, delivery) = oneshot::channel();
        self.0.lock().waiting.insert(fence, deliver);
        delivery
    }

    /// From now on, a callback for this fence is late.
    pub fn forget(&self, fence: u64) {
        self.0.lock().waiting.remove(&fence);
    }

    /// Passes a result on. The future, which need not be polled, ends when the result is durable.
    pub fn take(&self, fence: u64, ending: Ending, message: String) -> BoxFuture<'static, ()> {
        let mut state = self.0.lock();
        if let Some(handler) = state.waiting.remove(&fence) {
            let (_durable, is_durable) = oneshot::channel();
            if handler.send(Delivery { ending: ending.clone(), message, _durable }).is_ok() {
                return is_durable.map(drop).boxed();
            }
        }
        state.prune();
        state.late.push_back((Instant::now(), fence, ending.clone()));
        let reporters = state.reporters.values().filter_map(|workers| workers.values().next_back());
        join_all(reporters.map(|reporter| reporter.report(fence, ending.clone()))).map(drop).boxed()
    }

    /// Adds a worker, and gives it the late results, in case no other has got them through.
    pub fn join(&self, app: &str, number: u64, reporter: Reporter) {
        let mut state = self.0.lock();
        state.prune();
        state.late.iter().for_each(|(_, fence, ending)| drop(reporter.report(*fence, ending.clone())));
        state.reporters.entry(app.into()).or_default().insert(number, reporter);
    }

    pub fn leave(&self, app: &str, number: u64) {
        let reporters = &mut self.0.lock().reporters;
        reporters.get_mut(app).and_then(|workers| workers.remove(&number));
        reporters.retain(|_, workers| !workers.is_empty());
    }
}

impl State {
    fn prune(&mut self) {
        self.late.drain(..self.late.len().saturating_sub(LATE_RESULTS));
        while self.late.pop_front_if(|(at, ..)| at.elapsed() > Duration::from(LATE_RESULT_WINDOW)).is_some() {
        }
    }
}
