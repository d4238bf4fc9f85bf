//! The facts that the log records. An event says what happened, never what to decide: replaying it needs no
//! clock, zone data, cron or policy, so replicas agree whatever their version.
//!
//! Events that happen once a run are columns with a row for each, because thousands happen at once.

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::id::{Fence, JobId, RunId, WorkerId};
use crate::job::{Calendar, Channel, JobSpec};
use crate::model::{
    Cause, Offer, OpenRun, Outcome, Progress, Remembered, RunDetails, ShardState, Source, Verdict, Worker,
};
use crate::time::WallTime;
use crate::wire::{Column, Json, Text, malformed};

/// One Raft entry: everything decided since the previous one.
#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    /// Each planner has an epoch of its own, which its batch of sequence 0 opens.
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// A decision too large for one entry is split. Its staged parts take effect with the last, or never.
    #[prost(bool, tag = "3")]
    pub staged: bool,
    #[prost(message, repeated, tag = "4")]
    pub(crate) entries: Vec<Entry>,
}

impl Batch {
    /// Reads a batch, refusing one with an event that this version does not know.
    pub fn from_bytes(bytes: &[u8]) -> Result<Batch, prost::DecodeError> {
        let batch = Batch::decode(bytes)?;
        if batch.entries.iter().any(|entry| entry.event.is_none()) {
            return Err(malformed("an event of a newer version of schedd"));
        }
        Ok(batch)
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.entries.iter().filter_map(|entry| entry.event.as_ref())
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    #[prost(
        oneof = "Event",
        tags = "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32,33,34,35,36,37,38,39"
    )]
    pub event: Option<Event>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Event {
    /// The leader's wall time, for the events that follow.
    #[prost(message, tag = "1")]
    Time(WallTime),

    #[prost(message, tag = "2")]
    Fired(Fired),
    #[prost(message, tag = "3")]
    Passed(Passed),
    #[prost(message, tag = "4")]
    Rescheduled(Rescheduled),
    #[prost(message, tag = "5")]
    Opened(Opened),
    #[prost(message, tag = "6")]
    Declined(Declined),

    #[prost(message, tag = "7")]
    Leased(Leased),
    #[prost(message, tag = "8")]
    Succeeded(Succeeded),
    #[prost(message, tag = "9")]
    Finished(Finished),
    #[prost(message, tag = "10")]
    Ended(Ended),
    #[prost(message, tag = "11")]
    Saved(Saved),
    #[prost(message, tag = "12")]
    Printed(Printed),
    #[prost(message, tag = "13")]
    TimedOut(ShardRef),
    #[prost(message, tag = "14")]
    Stopping(Stopping),
    #[prost(message, tag = "15")]
    Stepped(Stepped),
    #[prost(message, tag = "16")]
    Pinned(Pinned),
    /// A run that had ended was retried by hand, and is open again as given.
    #[prost(message, tag = "17")]
    Reopened(OpenRun),
    /// A run that had ended with a lost attempt is open again, because the attempt's result has come.
    #[prost(message, tag = "36")]
    Revived(RunId),
    /// No late result can resolve this lost run any more.
    #[prost(message, tag = "18")]
    Buried(RunId),

    #[prost(message, tag = "19")]
    Defined(Defined),
    #[prost(message, tag = "20")]
    Deleted(Deleted),
    #[prost(message, tag = "21")]
    Paused(Paused),
    #[prost(message, tag = "22")]
    CalendarSet(Json<Calendar>),
    #[prost(message, tag = "23")]
    ChannelSet(Json<Channel>),
    #[prost(message, tag = "38")]
    CalendarDeleted(Named),
    #[prost(message, tag = "39")]
    ChannelDeleted(Named),
    #[prost(message, tag = "24")]
    Backfilled(Backfilled),
    #[prost(message, tag = "25")]
    ParentArrived(ParentArrived),
    #[prost(message, tag = "26")]
    JoinClosed(JoinClosed),

    #[prost(message, tag = "27")]
    WorkerJoined(Worker),
    #[prost(message, tag = "28")]
    WorkerOffered(WorkerOffered),
    #[prost(message, tag = "29")]
    WorkerDrained(WorkerDrained),
    #[prost(message, tag = "30")]
    WorkerLeft(WorkerId),

    #[prost(message, tag = "31")]
    Answered(Remembered),
    /// This many remembered replies, those closest to expiry, are forgotten.
    #[prost(uint64, tag = "32")]
    Forgot(u64),
    #[prost(message, tag = "33")]
    Audited(Audited),
    #[prost(message, tag = "34")]
    Set(Setting),
    /// Firing, held since a restore, goes on.
    #[prost(message, tag = "35")]
    Released(()),
    /// Every clock was ahead. The stamps on jobs and open runs that lie in the future come back to the present.
    #[prost(message, tag = "37")]
    TimeReset(()),
}

/// A calendar or a channel.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(message, required, tag = "1")]
    pub namespace: Text,
    #[prost(message, required, tag = "2")]
    pub name: Text,
}

/// Each job fired for an instant, making the next run.
#[derive(Clone, PartialEq, Message)]
pub struct Fired {
    #[prost(message, required, tag = "1")]
    pub cause: Cause,
    #[prost(message, required, tag = "2")]
    pub jobs: Column<JobId>,
    #[prost(message, required, tag = "3")]
    pub instants: Column<WallTime>,
    #[prost(message, required, tag = "4")]
    pub next_dues: Column<Option<WallTime>>,
}

/// Each job's instants from first to last made no run.
#[derive(Clone, PartialEq, Message)]
pub struct Passed {
    #[prost(message, required, tag = "1")]
    pub verdict: Verdict,
    #[prost(message, required, tag = "2")]
    pub jobs: Column<JobId>,
    #[prost(message, required, tag = "3")]
    pub firsts: Column<WallTime>,
    #[prost(message, required, tag = "4")]
    pub lasts: Column<WallTime>,
    #[prost(message, required, tag = "5")]
    pub counts: Column<u64>,
    #[prost(message, required, tag = "6")]
    pub next_dues: Column<Option<WallTime>>,
}

/// Each job is settled through its cursor, and next due as given.
#[derive(Clone, PartialEq, Message)]
pub struct Rescheduled {
    #[prost(message, required, tag = "1")]
    pub jobs: Column<JobId>,
    #[prost(message, required, tag = "2")]
    pub cursors: Column<WallTime>,
    #[prost(message, required, tag = "3")]
    pub next_dues: Column<Option<WallTime>>,
}

/// Something other than its schedule made the job's next run.
#[derive(Clone, PartialEq, Message)]
pub struct Opened {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub instant: WallTime,
    #[prost(message, required, tag = "3")]
    pub cause: Cause,
    #[prost(message, optional, boxed, tag = "4")]
    pub details: Option<Box<RunDetails>>,
}

/// A parent or an event called on the job, and it made no run.
#[derive(Clone, PartialEq, Message)]
pub struct Declined {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub instant: WallTime,
    #[prost(message, required, tag = "3")]
    pub cause: Cause,
    #[prost(message, required, tag = "4")]
    pub verdict: Verdict,
}

/// Each shard was leased to a worker, with the next fence.
#[derive(Clone, PartialEq, Message)]
pub struct Leased {
    #[prost(message, required, tag = "1")]
    pub runs: Column<RunId>,
    #[prost(message, required, tag = "2")]
    pub shards: Column<u32>,
    #[prost(message, required, tag = "3")]
    pub workers: Column<WorkerId>,
}

/// Each shard's last attempt succeeded and returned nothing.
#[derive(Clone, PartialEq, Message)]
pub struct Succeeded {
    #[prost(message, required, tag = "1")]
    pub runs: Column<RunId>,
    #[prost(message, required, tag = "2")]
    pub shards: Column<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct ShardRef {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(uint32, tag = "2")]
    pub shard: u32,
}

/// The shard's last attempt ended, and left the shard in the state given.
#[derive(Clone, PartialEq, Message)]
pub struct Finished {
    #[prost(message, required, tag = "1")]
    pub shard: ShardRef,
    /// `Running` leaves the attempts as they are, for a shard that fails with none under way.
    #[prost(message, required, tag = "2")]
    pub outcome: Outcome,
    #[prost(message, optional, tag = "3")]
    pub message: Option<Text>,
    #[prost(message, optional, tag = "4")]
    pub returned: Option<Text>,
    #[prost(message, required, tag = "5")]
    pub state: ShardState,
    #[prost(message, optional, tag = "6")]
    pub not_before: Option<WallTime>,
    #[prost(bool, tag = "7")]
    pub handed_back: bool,
}

/// Each run ended.
#[derive(Clone, PartialEq, Message)]
pub struct Ended {
    #[prost(message, required, tag = "1")]
    pub verdict: Verdict,
    #[prost(message, required, tag = "2")]
    pub runs: Column<RunId>,
    /// They are kept at hand, since a late result may yet resolve a lost attempt.
    #[prost(bool, tag = "3")]
    pub revivable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Saved {
    #[prost(message, required, tag = "1")]
    pub shard: ShardRef,
    #[prost(message, optional, tag = "2")]
    pub checkpoint: Option<Text>,
    #[prost(message, optional, tag = "3")]
    pub progress: Option<Progress>,
}

/// A piece of an attempt's output. A piece may come twice, and a jump in `offset` is a cut.
#[derive(Clone, PartialEq, Message)]
pub struct Printed {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(message, required, tag = "2")]
    pub fence: Fence,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

/// The run starts nothing more, and its attempts were told to stop.
#[derive(Clone, PartialEq, Message)]
pub struct Stopping {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(message, required, tag = "2")]
    pub verdict: Verdict,
}

/// The run's step succeeded, and the next begins with these params.
#[derive(Clone, PartialEq, Message)]
pub struct Stepped {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(message, optional, tag = "2")]
    pub params: Option<Text>,
}

/// The run has one shard on each of these workers.
#[derive(Clone, PartialEq, Message)]
pub struct Pinned {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(message, required, tag = "2")]
    pub workers: Column<WorkerId>,
}

/// A job was made, or has a new version.
#[derive(Clone, PartialEq, Message)]
pub struct Defined {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub spec: Json<JobSpec>,
    #[prost(message, required, tag = "3")]
    pub source: Source,
    #[prost(message, required, tag = "4")]
    pub by: Text,
}

#[derive(Clone, PartialEq, Message)]
pub struct Deleted {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub by: Text,
}

#[derive(Clone, PartialEq, Message)]
pub struct Paused {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    /// False when it was resumed.
    #[prost(bool, tag = "2")]
    pub paused: bool,
    #[prost(message, required, tag = "3")]
    pub by: Text,
}

/// These instants wait to be backfilled, beside those that already do.
#[derive(Clone, PartialEq, Message)]
pub struct Backfilled {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub instants: Column<WallTime>,
}

/// One of the job's several parents succeeded for an instant.
#[derive(Clone, PartialEq, Message)]
pub struct ParentArrived {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub instant: WallTime,
    #[prost(message, required, tag = "3")]
    pub trigger: Text,
    #[prost(message, required, tag = "4")]
    pub parent: Text,
    #[prost(message, required, tag = "5")]
    pub returned: Text,
    /// The job is called on for the instant now, so no other parent may call on it again.
    #[prost(bool, tag = "6")]
    pub calls: bool,
}

/// The job waits no longer for its parents at this instant.
#[derive(Clone, PartialEq, Message)]
pub struct JoinClosed {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub instant: WallTime,
    #[prost(message, required, tag = "3")]
    pub trigger: Text,
    /// The job ran for it though some parents never arrived, so they must not begin it again.
    #[prost(bool, tag = "4")]
    pub bars_latecomers: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkerOffered {
    #[prost(message, required, tag = "1")]
    pub worker: WorkerId,
    #[prost(message, required, tag = "2")]
    pub offer: Offer,
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkerDrained {
    #[prost(message, required, tag = "1")]
    pub worker: WorkerId,
    #[prost(bool, tag = "2")]
    pub drained: bool,
    #[prost(message, repeated, tag = "3")]
    pub drained_jobs: Vec<JobId>,
}

/// A line of the audit trail.
#[derive(Clone, PartialEq, Message)]
pub struct Audited {
    #[prost(message, required, tag = "1")]
    pub by: Text,
    /// Empty for the cluster as a whole.
    #[prost(message, required, tag = "2")]
    pub namespace: Text,
    #[prost(string, tag = "3")]
    pub summary: String,
}

/// A replicated value that the server keeps for itself, such as a token's hash. The core does not read it.
#[derive(Clone, PartialEq, Message)]
pub struct Setting {
    #[prost(message, required, tag = "1")]
    pub key: Text,
    /// Absent to remove it.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub value: Option<Bytes>,
}
