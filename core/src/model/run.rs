//! A run, its shards and their attempts. What few runs have is boxed, so that the usual run is small.

use prost::Message;

use crate::id::{Fence, JobId, RunId, WorkerId};
use crate::job::JobSpec;
use crate::time::WallTime;
use crate::wire::{Json, Text, words};

words! {
    /// Where a run stands. Ranges of instants that made no run are `Skipped` or `Missed`.
    RunState {
        Waiting = 0 "waiting",
        Running = 1 "running",
        Succeeded = 2 "succeeded",
        Failed = 3 "failed",
        Cancelled = 4 "cancelled",
        Skipped = 5 "skipped",
        Missed = 6 "missed",
    }
}

words! {
    /// Why a run or an instant ended as it did.
    Reason {
        None = 0 "",
        /// A handler reported failure.
        Error = 1 "error",
        Lost = 2 "lost",
        TimedOut = 3 "timed out",
        /// Someone cancelled the run.
        Requested = 4 "requested",
        /// A newer instant took its place, under `overlap: replace`.
        Replaced = 5 "replaced",
        JobDeleted = 6 "job deleted",
        /// The job had as many open runs as its overlap policy allows.
        Overlap = 7 "overlap",
        /// The cluster was later than `misfire_after`.
        Misfire = 8 "misfire",
        /// No worker started it within `start_within`.
        NotStarted = 9 "not started",
        /// The job had the most open runs that any job may have.
        QueueFull = 10 "queue full",
        /// The job's other parents did not succeed for this instant in time.
        JoinGivenUp = 11 "join given up",
        /// A parent or an event called on a paused job.
        Paused = 12 "paused",
        /// It may have run in the cluster whose backup this one was restored from.
        Restored = 13 "restored",
        /// The params returned to it, merged, exceed the limit on params.
        ParamsTooLarge = 14 "params too large",
    }
}

words! {
    /// What set off a run or an attempt.
    Cause {
        Scheduled = 0 "scheduled",
        /// Scheduled, and fired later than `misfire_after`.
        Misfire = 1 "misfire",
        Manual = 2 "manual",
        Event = 3 "event",
        Parent = 4 "parent",
        Backfill = 5 "backfill",
        /// Attempts only: the previous one was lost.
        Failover = 6 "failover",
        /// Attempts only: the previous one failed.
        Retry = 7 "retry",
    }
}

words! {
    /// Where a shard stands.
    ShardState {
        /// It needs an attempt.
        Ready = 0 "waiting",
        /// Its last attempt holds a lease.
        Leased = 1 "running",
        Succeeded = 2 "succeeded",
        Failed = 3 "failed",
    }
}

words! {
    /// How an attempt ended.
    Outcome {
        Running = 0 "running",
        Succeeded = 1 "succeeded",
        Failed = 2 "failed",
        Cancelled = 3 "cancelled",
        Lost = 4 "lost",
        /// Only in reports and events: such an attempt leaves no trace in its shard.
        NotStarted = 5 "not started",
        /// It was cancelled and would not stop.
        Abandoned = 6 "abandoned",
        TimedOut = 7 "timed out",
    }
}

/// How a run ended, or is to end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Verdict {
    #[prost(message, required, tag = "1")]
    pub state: RunState,
    #[prost(message, required, tag = "2")]
    pub reason: Reason,
}

impl Verdict {
    pub const SUCCEEDED: Verdict = Verdict::new(RunState::Succeeded, Reason::None);
    pub const LOST: Verdict = Verdict::new(RunState::Failed, Reason::Lost);

    pub const fn new(state: RunState, reason: Reason) -> Verdict {
        Verdict { state, reason }
    }
}

/// A run with the definition that it started with, which later edits do not touch.
#[derive(Clone, PartialEq, Message)]
pub struct OpenRun {
    #[prost(message, required, tag = "1")]
    pub spec: Json<JobSpec>,
    #[prost(message, required, tag = "2")]
    pub run: Run,
}

#[derive(Clone, PartialEq, Message)]
pub struct Run {
    #[prost(message, required, tag = "1")]
    pub id: RunId,
    #[prost(message, required, tag = "2")]
    pub job: JobId,
    /// The version of the job's definition.
    #[prost(uint32, tag = "3")]
    pub version: u32,
    #[prost(message, required, tag = "4")]
    pub instant: WallTime,
    #[prost(message, required, tag = "5")]
    pub cause: Cause,
    #[prost(message, required, tag = "6")]
    pub opened_at: WallTime,
    #[prost(message, required, tag = "7")]
    pub state: RunState,
    #[prost(message, required, tag = "8")]
    pub reason: Reason,
    #[prost(message, optional, tag = "9")]
    pub ended_at: Option<WallTime>,
    /// The shards of the current step. Under `shards: all` there are none until a worker is live.
    #[prost(message, repeated, tag = "10")]
    pub shards: Vec<Shard>,
    #[prost(message, optional, boxed, tag = "11")]
    pub details: Option<Box<RunDetails>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RunDetails {
    /// Tells apart runs of one job that share an instant, in the idempotency key: the trigger id of a manual or
    /// event run, which its descendants inherit, or `after` for descendants of a scheduled run.
    #[prost(message, required, tag = "1")]
    pub trigger: Text,
    /// A JSON object laid over the job's params: what the trigger, the parents and earlier steps gave.
    #[prost(message, optional, tag = "2")]
    pub params: Option<Text>,
    /// The run whose success opened this one.
    #[prost(message, optional, tag = "3")]
    pub parent: Option<RunId>,
    /// Who triggered it.
    #[prost(message, optional, tag = "4")]
    pub by: Option<Text>,
    /// The steps that have succeeded.
    #[prost(message, repeated, tag = "5")]
    pub steps: Vec<Step>,
    /// How the run will end once no attempt holds a lease.
    #[prost(message, optional, tag = "6")]
    pub stopping: Option<Verdict>,
    /// Times that the run was opened again after it had ended. Of two records of one run, the higher is current.
    #[prost(uint32, tag = "7")]
    pub reopened: u32,
    /// How many of its ancestors were called by a parent although they have a schedule or an event of their own. Each
    /// of those can run twice for one instant and trigger, and this tells the descendants of the two runs apart.
    #[prost(uint32, tag = "8")]
    pub forks: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(message, repeated, tag = "1")]
    pub shards: Vec<Shard>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shard {
    #[prost(message, required, tag = "1")]
    pub state: ShardState,
    #[prost(message, repeated, tag = "2")]
    pub attempts: Vec<Attempt>,
    #[prost(message, optional, boxed, tag = "3")]
    pub details: Option<Box<ShardDetails>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ShardDetails {
    #[prost(message, optional, tag = "1")]
    pub checkpoint: Option<Text>,
    #[prost(message, optional, tag = "2")]
    pub progress: Option<Progress>,
    /// The JSON object that its successful attempt returned.
    #[prost(message, optional, tag = "3")]
    pub returned: Option<Text>,
    /// The end of its backoff.
    #[prost(message, optional, tag = "4")]
    pub not_before: Option<WallTime>,
    /// Under `shards: all`, the one worker that may run it.
    #[prost(message, optional, tag = "5")]
    pub pinned: Option<WorkerId>,
    /// Attempts made before the run was last retried by hand. They no longer count against any limit.
    #[prost(uint32, tag = "6")]
    pub forgiven: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Progress {
    #[prost(uint64, tag = "1")]
    pub done: u64,
    /// 0 when unknown.
    #[prost(uint64, tag = "2")]
    pub total: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attempt {
    #[prost(message, required, tag = "1")]
    pub fence: Fence,
    #[prost(message, required, tag = "2")]
    pub worker: WorkerId,
    #[prost(message, required, tag = "3")]
    pub worker_name: Text,
    #[prost(message, required, tag = "4")]
    pub cause: Cause,
    #[prost(message, required, tag = "5")]
    pub started_at: WallTime,
    #[prost(message, optional, tag = "6")]
    pub ended_at: Option<WallTime>,
    #[prost(message, required, tag = "7")]
    pub outcome: Outcome,
    #[prost(message, optional, tag = "8")]
    pub message: Option<Text>,
    /// Its timeout passed, and its worker was told to stop it.
    #[prost(bool, tag = "9")]
    pub timed_out: bool,
    /// It is lost because its worker stopped it in order to shut down, which says nothing against the job.
    #[prost(bool, tag = "10")]
    pub handed_back: bool,
}

impl RunDetails {
    /// The trigger of a scheduled run's descendants.
    pub const AFTER: &str = "after";
}

impl Run {
    /// The current step, from 0.
    pub fn step(&self) -> u32 {
        self.details.as_ref().map_or(0, |details| details.steps.len() as u32)
    }

    pub fn trigger(&self) -> Option<&Text> {
        self.details.as_ref().map(|details| &details.trigger).filter(|trigger| !trigger.is_empty())
    }

    /// The trigger as it goes into the idempotency key. A child may also have its parent's schedule or event, and
    /// its two runs for one instant must not share a key.
    pub fn key_trigger(&self) -> Option<Text> {
        let trigger = self.trigger()?;
        let is_inherited = self.cause == Cause::Parent && **trigger != *RunDetails::AFTER;
        let key =
            if is_inherited { format!("{}-{trigger}", RunDetails::AFTER).into() } else { trigger.clone() };
        Some(if self.forks() == 0 { key } else { format!("{key}+{}", self.forks()).into() })
    }

    pub fn forks(&self) -> u32 {
        self.details.as_ref().map_or(0, |details| details.forks)
    }

    pub fn params(&self) -> Option<&Text> {
        self.details.as_ref()?.params.as_ref()
    }

    pub fn stopping(&self) -> Option<Verdict> {
        self.details.as_ref()?.stopping
    }

    pub fn reopened(&self) -> u32 {
        self.details.as_ref().map_or(0, |details| details.reopened)
    }

    /// Whether its turn has come already, whatever the job's concurrency is now. A reopened run waits for a new turn.
    pub fn has_started(&self) -> bool {
        self.state == RunState::Running && self.reopened() == 0
            || self.shards.iter().any(|shard| shard.leased().is_some())
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::new(self.state, self.reason)
    }

    /// Undoes the run's end. A run that was being stopped still is.
    pub(crate) fn reopen(&mut self) {
        (self.state, self.reason, self.ended_at) = (RunState::Running, Reason::None, None);
        self.details_mut().reopened += 1;
    }

    pub(crate) fn details_mut(&mut self) -> &mut RunDetails {
        self.details.get_or_insert_default()
    }
}

impl Shard {
    pub fn checkpoint(&self) -> Option<&Text> {
        self.details.as_ref()?.checkpoint.as_ref()
    }

    pub fn returned(&self) -> Option<&Text> {
        self.details.as_ref()?.returned.as_ref()
    }

    pub fn not_before(&self) -> Option<WallTime> {
        self.details.as_ref()?.not_before
    }

    pub fn pinned(&self) -> Option<WorkerId> {
        self.details.as_ref()?.pinned
    }

    /// The attempts that count against the job's retry and failover limits.
    pub fn counted_attempts(&self) -> &[Attempt] {
        let forgiven = self.details.as_ref().map_or(0, |details| details.forgiven as usize);
        self.attempts.get(forgiven..).unwrap_or_default()
    }

    /// The attempt that holds the shard's lease.
    pub fn leased(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| self.state == ShardState::Leased)
    }

    pub(crate) fn details_mut(&mut self) -> &mut ShardDetails {
        self.details.get_or_insert_default()
    }
}
