//! What a handler knows and can say while it runs.
//!
//! Most attempts use little of this, so nothing is parsed, hashed or allocated until it is asked for.

pub(crate) mod desk;
mod transcript;

use std::fmt::{self, Display};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use sched_core::id::Fence;
use sched_core::limits::VALUE_BYTES;
use sched_core::time::WallTime;
use sched_proto::{Output, Progress, Task};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, oneshot};

use self::desk::{Desk, Instance, Mail};
use self::transcript::Transcript;
use crate::clock;
use crate::protocol::StopReason;

/// One try at one shard of one run. Clones are cheap, and all stand for the same attempt.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

struct Shared {
    task: Task,
    instance: Arc<Instance>,
    /// 0, or one more than the weightiest `StopReason` so far.
    stop: AtomicU8,
    stopped: Notify,
    said: Mutex<Option<Box<Said>>>,
}

/// What the handler has said so far.
#[derive(Default)]
struct Said {
    transcript: Transcript,
    progress: Option<Progress>,
    checkpoint: Option<String>,
    /// The desk has been told that there is output or progress to take.
    announced: bool,
}

/// The error with which a handler says that it stopped early, and that its shard should go on elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the attempt was asked to stop")]
pub struct Interrupted;

/// The error with which a handler says that it has done nothing at all. The shard is queued again at once, and the
/// attempt does not count; so a worker that declines should also be shutting down, or it will get the shard back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the attempt was declined")]
pub struct Declined;

/// Why a checkpoint cannot be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    #[error("a checkpoint of {0} bytes is over the limit of {VALUE_BYTES}: save a position, not the data")]
    TooLarge(usize),
    #[error("the checkpoint was not confirmed, because this attempt has lost its lease: stop working")]
    NotSaved,
}

/// The job's params are not what the handler takes.
#[derive(Debug, thiserror::Error)]
#[error("the job's params do not suit this handler: {0}")]
pub struct ParamsError(serde_json::Error);

impl Attempt {
    /// The job's name.
    pub fn job(&self) -> &str {
        &self.0.task.job
    }

    /// The job's namespace, which is the worker's.
    pub fn namespace(&self) -> &str {
        &self.0.instance.namespace
    }

    /// The handler that the job names, which a catch-all handler needs to know.
    pub fn handler(&self) -> &str {
        &self.0.task.handler
    }

    /// The name of the worker that runs this attempt.
    pub fn worker(&self) -> &str {
        &self.0.instance.worker
    }

    /// The run, as `schedctl run get` knows it.
    pub fn run_id(&self) -> u64 {
        self.0.task.run_id
    }

    /// The instant for which the job fired. Use it and not the clock: it is the same for every attempt.
    pub fn scheduled_at(&self) -> Timestamp {
        WallTime(self.0.task.scheduled_at_ms).timestamp()
    }

    /// Which of the job's `steps` this is, from 0.
    pub fn step(&self) -> u32 {
        self.0.task.step
    }

    /// From 0.
    pub fn shard(&self) -> u32 {
        self.0.task.shard
    }

    /// How many shards the run has.
    pub fn shards(&self) -> u32 {
        self.0.task.shards
    }

    /// This shard's entry in `shard_params`, or empty.
    pub fn shard_param(&self) -> &str {
        &self.0.task.shard_param
    }

    /// Which try at the shard this is, from 1.
    pub fn number(&self) -> u32 {
        self.0.task.attempt
    }

    /// The fencing token. A later attempt at the shard has a higher one, so a store that keeps the highest it has
    /// seen can refuse the writes of an attempt that was replaced.
    pub fn fence(&self) -> u64 {
        self.0.task.fence
    }

    /// 32 hex digits that are the same for all attempts at this shard of this step of this run, and for no other.
    pub fn idempotency_key(&self) -> String {
        let Task { job, scheduled_at_ms, trigger, step, shard, .. } = &self.0.task;
        let text = format!("{}\n{job}\n{scheduled_at_ms}\n{trigger}\n{step}\n{shard}", self.namespace());
        hex::encode(&Sha256::digest(text)[..16])
    }

    /// The job's `params`, with those of the trigger and of earlier steps merged in.
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, ParamsError> {
        serde_json::from_str(self.params_json()).map_err(ParamsError)
    }

    /// The params as a JSON object.
    pub fn params_json(&self) -> &str {
        if self.0.task.params.is_empty() { "{}" } else { &self.0.task.params }
    }

    /// The last checkpoint that this attempt saved, or else the last that an earlier attempt at the shard saved.
    pub fn checkpoint(&self) -> Option<String> {
        let own = self.0.said.lock().as_ref().and_then(|said| said.checkpoint.clone());
        own.or_else(|| self.0.task.checkpoint.clone())
    }

    /// Saves a position from which a later attempt can go on, and returns once it is durable.
    pub async fn save_checkpoint(&self, checkpoint: impl Into<String>) -> Result<(), CheckpointError> {
        let checkpoint = checkpoint.into();
        let saved = self.send_checkpoint(&checkpoint)?.await;
        self.keep_checkpoint(checkpoint, saved == Ok(true))
    }

    /// [`save_checkpoint`](Attempt::save_checkpoint) for blocking handlers. It panics in async code.
    pub fn save_checkpoint_blocking(&self, checkpoint: impl Into<String>) -> Result<(), CheckpointError> {
        let checkpoint = checkpoint.into();
        let saved = self.send_checkpoint(&checkpoint)?.blocking_recv();
        self.keep_checkpoint(checkpoint, saved == Ok(true))
    }

    /// Tells how far the work has come, with a `total` of 0 if that is unknown. It is cheap to call often.
    pub fn progress(&self, done: u64, total: u64) {
        self.announce(|said| said.progress = Some(Progress { done, total }));
    }

    /// Adds a line to the attempt's output, which `schedctl run logs` shows.
    pub fn log(&self, line: impl Display) {
        self.write_output(format!("{line}\n").as_bytes());
    }

    /// Adds bytes to the attempt's output. Beyond 1 MiB, the head and the tail are kept.
    pub fn write_output(&self, bytes: &[u8]) {
        self.announce(|said| said.transcript.write(bytes));
    }

    /// Why the attempt should stop, if it should.
    pub fn stop_reason(&self) -> Option<StopReason> {
        // The clock is read here too: after a freeze, a handler may wake before the thread that watches the lease.
        if !self.0.task.outlives_lease && !self.lease_holds() {
            self.stop(StopReason::LeaseLost);
        }
        [None, Some(StopReason::Shutdown), Some(StopReason::LeaseLost), Some(StopReason::Cancelled)]
            [usize::from(self.0.stop.load(Ordering::Acquire))]
    }

    /// Whether the attempt should stop, for any [`StopReason`].
    pub fn is_cancelled(&self) -> bool {
        self.stop_reason().is_some()
    }

    /// An error if the attempt should stop, for use as `attempt.check()?` between pieces of work.
    pub fn check(&self) -> Result<(), Interrupted> {
        if self.is_cancelled() { Err(Interrupted) } else { Ok(()) }
    }

    /// Waits until the attempt should stop.
    pub async fn cancelled(&self) -> StopReason {
        loop {
            let stopped = self.0.stopped.notified();
            match self.stop_reason() {
                Some(reason) => return reason,
                None => stopped.await,
            }
        }
    }

    /// Runs `work`, and drops it if the attempt should stop first.
    pub async fn until_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Interrupted> {
        tokio::select! {
            biased;
            _ = self.cancelled() => Err(Interrupted),
            output = pin!(work) => Ok(output),
        }
    }

    /// Whether the worker is shutting down. The attempt may go on, but one with no natural end should save a
    /// checkpoint and return [`Interrupted`].
    pub fn is_draining(&self) -> bool {
        self.0.instance.draining.load(Ordering::Relaxed)
    }
}

impl Attempt {
    pub(crate) fn new(task: Task, instance: Arc<Instance>) -> Attempt {
        Attempt(Arc::new(Shared {
            task,
            instance,
            stop: 0.into(),
            stopped: Notify::new(),
            said: None.into(),
        }))
    }

    #[cfg(any(feature = "command", feature = "http"))]
    pub(crate) fn task(&self) -> &Task {
        &self.0.task
    }

    pub(crate) fn instance(&self) -> &Instance {
        &self.0.instance
    }

    /// Even an attempt that may outlive the lease must not start without it.
    pub(crate) fn may_start(&self) -> bool {
        self.0.stop.load(Ordering::Acquire) == 0 && self.lease_holds()
    }

    pub(crate) fn stop(&self, reason: StopReason) {
        if self.0.stop.fetch_max(reason as u8 + 1, Ordering::AcqRel) == 0 {
            self.0.stopped.notify_waiters();
        }
    }

    /// The output and progress that have not been taken. The tail of the output comes only with `last`.
    pub(crate) fn take_news(&self, last: bool) -> Option<([Option<Output>; 2], Option<Progress>)> {
        let mut said = self.0.said.lock();
        let said = said.as_mut()?;
        said.announced = false;
        let head = said.transcript.take_head(self.fence());
        let tail = last.then(|| said.transcript.take_tail(self.fence())).flatten();
        Some(([head, tail], said.progress.take()))
    }

    fn lease_holds(&self) -> bool {
        clock::now() < self.0.instance.lease_until()
    }

    fn desk(&self) -> Option<&Desk> {
        self.0.instance.desk.as_deref()
    }

    fn announce(&self, say: impl FnOnce(&mut Said)) {
        let mut said = self.0.said.lock();
        let said = said.get_or_insert_default();
        say(said);
        if let Some(desk) = self.desk().filter(|_| !said.announced) {
            said.announced = true;
            desk.post(Mail::News(Fence(self.fence())));
        }
    }

    fn send_checkpoint(&self, checkpoint: &str) -> Result<oneshot::Receiver<bool>, CheckpointError> {
        if checkpoint.len() > VALUE_BYTES {
            return Err(CheckpointError::TooLarge(checkpoint.len()));
        }
        let (receipt, answer) = oneshot::channel();
        match self.desk() {
            Some(desk) => desk.post(Mail::Checkpoint(Fence(self.fence()), checkpoint.into(), receipt)),
            None => _ = receipt.send(self.stop_reason() != Some(StopReason::LeaseLost)),
        }
        Ok(answer)
    }

    fn keep_checkpoint(&self, checkpoint: String, saved: bool) -> Result<(), CheckpointError> {
        if !saved {
            return Err(CheckpointError::NotSaved);
        }
        self.0.said.lock().get_or_insert_default().checkpoint = Some(checkpoint);
        Ok(())
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Task { job, run_id, shard, fence, .. } = &self.0.task;
        write!(
            formatter,
            "attempt {} at shard {shard} of run {run_id} of {job:?}, fence {fence}",
            self.number()
        )
    }
}
