//! Tests a handler with no cluster.
//!
//! ```
//! use sched_client::testing::TestAttempt;
//! use sched_client::{Attempt, HandlerResult};
//!
//! async fn count(attempt: Attempt) -> HandlerResult {
//!     let from: u32 = attempt.checkpoint().map_or(Ok(0), |text| text.parse())?;
//!     attempt.log(format!("{} from {from}", attempt.shard_param()));
//!     Ok(attempt.save_checkpoint("10").await?)
//! }
//!
//! # #[tokio::main] async fn main() {
//! let test = TestAttempt::job("count").shard(1, 4, "image").checkpoint("7").start();
//! count(test.attempt()).await.unwrap();
//! assert_eq!(test.take_output(), "image from 7\n");
//! assert_eq!(test.attempt().checkpoint().as_deref(), Some("10"));
//! # }
//! ```

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use parking_lot::Mutex;
use sched_core::time::MonoTime;
use sched_proto::Task;
use serde::Serialize;

use crate::attempt::Attempt;
use crate::attempt::desk::Instance;
use crate::protocol::{StopReason, Timing};

/// Describes an attempt. It begins as the first try at the only shard of a run for the Unix epoch.
#[derive(Clone, Debug)]
pub struct TestAttempt(Task);

/// An attempt under test, seen from the cluster's side.
pub struct StartedAttempt {
    attempt: Attempt,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    output: Vec<u8>,
    progress: Option<(u64, u64)>,
}

impl TestAttempt {
    /// An attempt of the job of this name.
    pub fn job(name: &str) -> TestAttempt {
        TestAttempt(Task { job: name.into(), fence: 1, run_id: 1, shards: 1, attempt: 1, ..Task::default() })
    }

    /// The instant for which the job fired.
    pub fn scheduled_at(self, instant: Timestamp) -> TestAttempt {
        TestAttempt(Task { scheduled_at_ms: instant.as_millisecond(), ..self.0 })
    }

    /// Which shard it is, of how many, and its param.
    pub fn shard(self, shard: u32, shards: u32, param: &str) -> TestAttempt {
        TestAttempt(Task { shard, shards, shard_param: param.into(), ..self.0 })
    }

    /// Makes it a later try, with a higher fence.
    pub fn number(self, number: u32) -> TestAttempt {
        TestAttempt(Task { attempt: number, fence: number.into(), ..self.0 })
    }

    /// The params, which serialize as a map.
    ///
    /// # Panics
    /// If `params` cannot be written as JSON.
    pub fn params(self, params: impl Serialize) -> TestAttempt {
        TestAttempt(Task { params: serde_json::to_string(&params).expect("params must be JSON"), ..self.0 })
    }

    /// What an earlier attempt saved.
    pub fn checkpoint(self, checkpoint: &str) -> TestAttempt {
        TestAttempt(Task { checkpoint: Some(checkpoint.into()), ..self.0 })
    }

    /// Begins the attempt, under a lease that never ends by itself.
    pub fn start(self) -> StartedAttempt {
        let instance = Instance::new("test", "default", Timing::default(), None);
        instance.set_lease_until(MonoTime(u64::MAX));
        StartedAttempt { attempt: Attempt::new(self.0, instance), heard: Mutex::default() }
    }
}

impl StartedAttempt {
    /// What to pass to the handler.
    pub fn attempt(&self) -> Attempt {
        self.attempt.clone()
    }

    /// Signals the handler to stop. After [`StopReason::LeaseLost`], its checkpoints are refused.
    pub fn stop(&self, reason: StopReason) {
        self.attempt.stop(reason);
    }

    /// Tells the handler that its worker is shutting down.
    pub fn drain(&self) {
        self.attempt.instance().draining.store(true, Ordering::Relaxed);
    }

    /// What the handler has printed since the last call.
    pub fn take_output(&self) -> String {
        String::from_utf8_lossy_owned(self.listen(|heard| std::mem::take(&mut heard.output)))
    }

    /// The last progress that the handler told, as done and total.
    pub fn progress(&self) -> Option<(u64, u64)> {
        self.listen(|heard| heard.progress)
    }

    fn listen<T>(&self, read: impl FnOnce(&mut Heard) -> T) -> T {
        let mut heard = self.heard.lock();
        if let Some((pieces, progress)) = self.attempt.take_news(true) {
            heard.output.extend(pieces.into_iter().flatten().flat_map(|piece| piece.data));
            heard.progress = progress.map(|progress| (progress.done, progress.total)).or(heard.progress);
        }
        read(&mut heard)
    }
}
