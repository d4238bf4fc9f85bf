//! Starts handlers, and turns however they end into mail.
//!
//! Async handlers run on the caller's runtime. A batch is shared among a few tasks, which poll each handler once
//! and give it a task of its own only if it has to wait; so a short handler costs no spawn and no wake-up. Blocking
//! handlers get a pool with a thread for every slot, which does not hold up the exit of the process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sched_core::id::Fence;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::attempt::desk::{Desk, Mail};
use crate::handler::panicked;
use crate::protocol::Ending;

/// Tasks that share one batch. More than there are threads, so that handlers which block on their first poll
/// hold up the rest no more than they would as separate tasks.
const TASKS_PER_BATCH: usize = 32;

pub(crate) type AsyncBody = Box<dyn Fn(Attempt) -> BoxFuture<'static, Ending> + Send + Sync>;
type BlockingBody = Arc<dyn Fn(Attempt) -> Ending + Send + Sync>;
type Before = Box<dyn Fn(&Attempt) + Send + Sync>;
type After = Box<dyn Fn(&Attempt, &Ending) + Send + Sync>;

pub(super) enum Body {
    Async(AsyncBody),
    Blocking(BlockingBody),
}

/// Everything that a worker can run.
#[derive(Default)]
pub(super) struct Handlers {
    pub named: FxHashMap<String, Body>,
    /// For the tasks that name no handler.
    pub actions: Option<Body>,
    pub before: Vec<Before>,
    pub after: Vec<After>,
}

pub(super) struct Runner {
    pub handlers: Handlers,
    pub desk: Arc<Desk>,
    /// Where async handlers run.
    pub runtime: Handle,
    /// Whose pool blocking handlers use.
    pub pool: Handle,
    /// Drops the async handlers.
    pub halt: CancellationToken,
}

impl Runner {
    pub fn start(self: &Arc<Self>, mut batch: Vec<Attempt>) {
        batch.retain(|attempt| match self.body(attempt) {
            Some(Body::Blocking(body)) => {
                self.start_blocking(body.clone(), attempt.clone());
                false
            }
            _ => true,
        });
        let tasks = batch.len().min(TASKS_PER_BATCH);
        let queue = Arc::new(Mutex::new(batch.into_iter()));
        for _ in 0..tasks {
            let (runner, queue) = (self.clone(), queue.clone());
            self.runtime.spawn(async move {
                loop {
                    let Some(attempt) = queue.lock().next() else { return };
                    runner.start_async(attempt);
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
    }

    fn body(&self, attempt: &Attempt) -> Option<&Body> {
        match attempt.handler() {
            "" => self.handlers.actions.as_ref(),
            name => self.handlers.named.get(name).or_else(|| self.handlers.named.get("*")),
        }
    }

    fn start_async(self: &Arc<Self>, attempt: Attempt) {
        let Some(Body::Async(body)) = self.body(&attempt) else {
            let reason = format!("worker {} has no handler {:?}", attempt.worker(), attempt.handler());
            return self.post(&attempt, Ending::Failed(reason));
        };
        if !attempt.may_start() {
            return self.post(&attempt, Ending::NotStarted);
        }
        let first_poll = catch_unwind(AssertUnwindSafe(|| {
            self.handlers.before.iter().for_each(|hook| hook(&attempt));
            let mut future = body(attempt.clone());
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(ending) => Ok(ending),
                Poll::Pending => Err(future),
            }
        }));
        match first_poll {
            Ok(Ok(ending)) => self.finish(&attempt, ending),
            Err(payload) => self.finish(&attempt, panicked(payload)),
            Ok(Err(future)) => {
                let runner = self.clone();
                tokio::spawn(async move {
                    let ended =
                        AssertUnwindSafe(runner.halt.run_until_cancelled(future)).catch_unwind().await;
                    runner.finish(
                        &attempt,
                        ended.map_or_else(panicked, |ending| ending.unwrap_or(Ending::Interrupted)),
                    );
                });
            }
        }
    }

    fn start_blocking(self: &Arc<Self>, body: BlockingBody, attempt: Attempt) {
        let runner = self.clone();
        self.pool.spawn_blocking(move || {
            if !attempt.may_start() {
                return runner.post(&attempt, Ending::NotStarted);
            }
            // Whatever the handler spawns must land on the caller's runtime, not on the thread that heartbeats.
            let _entered = runner.runtime.enter();
            let ended = catch_unwind(AssertUnwindSafe(|| {
                runner.handlers.before.iter().for_each(|hook| hook(&attempt));
                body(attempt.clone())
            }));
            runner.finish(&attempt, ended.unwrap_or_else(panicked));
        });
    }

    fn finish(&self, attempt: &Attempt, ending: Ending) {
        let ending = match ending {
            Ending::Failed(_) if attempt.is_cancelled() => Ending::Interrupted,
            ending => ending,
        };
        for hook in &self.handlers.after {
            // The work is done by now, so a panic here must not change its result.
            _ = catch_unwind(AssertUnwindSafe(|| hook(attempt, &ending)));
        }
        self.post(attempt, ending);
    }

    fn post(&self, attempt: &Attempt, ending: Ending) {
        self.desk.post(Mail::Finished(Fence(attempt.fence()), ending));
    }
}
