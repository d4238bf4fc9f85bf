//! What goes into the planner and what comes out: workers' reports and orders, callers' requests and replies.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::event::{Audited, Named, Setting};
use crate::id::{Fence, RunId, WorkerId};
use crate::job::{JobFile, JobSpec, Selector};
use crate::model::{Offer, OpenRun, Outcome, Progress, Refusal, Reply, RequestKey, Source};
use crate::time::{Span, WallTime};
use crate::wire::Text;

/// One worker stream. The server numbers them, and never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// One call that waits for its reply. The server numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug)]
pub enum Input {
    /// The server has checked that the stream's token covers the namespace and app of its hello.
    Report(StreamId, Box<Report>),
    Closed(StreamId),
    Call(Ticket, Box<Call>),
}

#[derive(Clone, Debug)]
pub enum Output {
    /// The server may split these over several messages, keeping the order of the fields.
    Orders(StreamId, Orders),
    /// The stream broke the protocol, or a limit. End it as an invalid argument.
    Refused(StreamId, Refusal),
    /// The same worker opened another stream. End this one.
    Superseded(StreamId),
    Reply(Ticket, Reply),
}

/// A worker's report. `worker.proto` says what each field means.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub number: u64,
    pub hello: Option<Hello>,
    pub offer: Option<Offer>,
    pub output: Vec<OutputPiece>,
    pub updates: Vec<Update>,
    pub succeeded: Vec<Fence>,
    pub results: Vec<AttemptResult>,
    /// The worker is exiting, and this is the highest fence that it received.
    pub goodbye: Option<Fence>,
}

#[derive(Clone, Debug, Default)]
pub struct Hello {
    pub instance: u64,
    pub worker: Option<WorkerId>,
    pub highest_fence: Fence,
    pub name: String,
    pub namespace: String,
    pub app: String,
    pub labels: BTreeMap<String, String>,
    pub lease: Span,
    pub stream: u64,
}

#[derive(Clone, Debug, Default)]
pub struct OutputPiece {
    pub fence: Fence,
    pub offset: u64,
    pub data: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Update {
    pub fence: Fence,
    pub checkpoint: Option<String>,
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, Default)]
pub struct AttemptResult {
    pub fence: Fence,
    pub outcome: Outcome,
    pub message: String,
    pub returned: String,
}

/// Orders for a worker. `worker.proto` says what each field means.
#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub worker: Option<WorkerId>,
    pub acknowledged: u64,
    pub refused: Vec<Fence>,
    pub tasks: Vec<Task>,
    pub cancel: Vec<Fence>,
    pub expired: bool,
}

impl Orders {
    /// Adds the orders that follow these, as if one cut had held both.
    pub fn absorb(&mut self, later: Orders) {
        let Orders { worker, acknowledged, refused, tasks, cancel, expired } = later;
        self.worker = worker.or(self.worker);
        self.acknowledged = acknowledged.max(self.acknowledged);
        self.refused.extend(refused);
        self.tasks.extend(tasks);
        self.cancel.extend(cancel);
        self.expired |= expired;
    }
}

/// One attempt at one shard. Its text is left for the server to build, away from the planner's thread.
#[derive(Clone, Debug)]
pub struct Task {
    pub fence: Fence,
    pub run: RunId,
    pub spec: Arc<JobSpec>,
    pub instant: WallTime,
    pub trigger: Option<Text>,
    pub step: u32,
    pub shard: u32,
    pub shards: u32,
    pub attempt: u32,
    /// For `JobSpec::params_for`.
    pub overrides: Option<Text>,
    pub checkpoint: Option<Text>,
}

/// A request, with who made it. The service layer has checked the caller's role and namespace.
#[derive(Clone, Debug)]
pub struct Call {
    /// The reply is remembered under this key, refusals too. Absent only for the server's own bookkeeping.
    pub key: Option<RequestKey>,
    /// A hash of what was asked. The same key with another fingerprint is refused.
    pub fingerprint: u64,
    pub by: Text,
    /// Recorded if the request is accepted and is more than a no-op.
    pub audit: Option<Audited>,
    pub request: Request,
}

#[derive(Clone, Debug)]
pub enum Request {
    Apply(Apply),
    Pause(Target),
    Resume(Target),
    /// Cancels their open runs too.
    Delete(Target),
    /// Refused while a job names it, as is the next.
    DeleteCalendar(Named),
    DeleteChannel(Named),
    /// `params` is a JSON object laid over each job's own.
    Trigger {
        target: Target,
        params: Option<Text>,
    },
    /// `payload` is a JSON object laid over each listener's params. A `key` seen before gives the first reply again.
    Publish {
        namespace: Text,
        event: Text,
        key: Option<Text>,
        payload: Option<Text>,
    },
    /// `backfills` is `Job::backfills` as it was before the caller looked up which instants had already run.
    Backfill {
        namespace: Text,
        name: Text,
        instants: Vec<WallTime>,
        backfills: u32,
    },
    Cancel(RunId),
    /// The run's latest record from history, with the definition of its version.
    Retry(Box<OpenRun>),
    /// Drains or resumes workers, for all jobs or for the one of this name in their namespace.
    Drain {
        workers: Vec<WorkerId>,
        job: Option<Text>,
        drained: bool,
    },
    /// Writes the settings if each expected one is as given (an absent value: not set).
    Set {
        expect: Vec<Setting>,
        write: Vec<Setting>,
    },
    /// Brings every cursor that lies in the future back to now.
    ResetTime,
    /// Lets a restored cluster fire. With `skip`, every instant since the backup is missed; without, jobs follow
    /// their misfire policy, except that those with `failover: false` miss them.
    Release {
        skip: bool,
    },
    /// Changes nothing, and records the audit line: for what the server did outside the log.
    Audit,
}

/// The jobs that a request is about.
#[derive(Clone, Debug)]
pub enum Target {
    Name { namespace: Text, name: Text },
    Selector { namespace: Text, selector: Selector },
}

/// Creates and edits jobs, calendars and channels: all of them, or none.
#[derive(Clone, Debug, Default)]
pub struct Apply {
    /// Each part has passed its own `validate`, which is too slow for the planner's thread.
    pub file: JobFile,
    pub source: Source,
    /// Deletes the jobs that came from files and are not in this one, in the namespaces that it names.
    pub prune: bool,
    /// Leaves existing jobs as they are.
    pub if_absent: bool,
    /// Refuses a stale edit: each job must be at this version now, 0 meaning that it does not exist.
    pub expect_version: Option<u32>,
    /// For a worker's token: an existing job is overwritten only if it is a `handler` job of one of these apps,
    /// or of any app if there are none.
    pub only_handlers_of: Option<Vec<Text>>,
}
