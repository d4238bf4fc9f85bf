//! One finished run, or one closed range, in the shape that blocks store and queries filter.
//!
//! Nearly every run is *plain*: each of its few shards succeeded at the first attempt, and nothing else is known
//! about it. Its row says all there is, in columns. Any other row also carries its whole record, still encoded,
//! which only a query that returns it decodes.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use prost::Message;
use sched_core::id::{Fence, JobId, RunId, WorkerId};
use sched_core::job::JobSpec;
use sched_core::model::{Attempt, Cause, Gap, Outcome, Reason, Run, RunState, Shard, ShardState};
use sched_core::schedule::spread_offset;
use sched_core::time::{Span, WallTime};
use sched_core::wire::Text;
use smallvec::SmallVec;

/// Run ids to a bucket. It is part of the stored format.
pub const BUCKET_IDS: u64 = 2048;
/// The most shards of a plain run, which bounds the size of a block.
const PLAIN_SHARDS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Finished {
    Run(Run),
    Gap(Gap),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: RunId,
    pub job: JobId,
    pub namespace: Arc<str>,
    pub state: RunState,
    pub cause: Cause,
    pub version: u32,
    pub reopened: u32,
    /// The instant, or the ends of the range.
    pub first: WallTime,
    pub last: WallTime,
    pub opened_at: WallTime,
    pub ended_at: WallTime,
    /// Of a plain run, each shard's attempt. Of any other, one for each worker.
    pub attempts: SmallVec<Brief, 1>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Brief {
    pub fence: Fence,
    pub worker: WorkerId,
    pub worker_name: Text,
    pub started_at: WallTime,
    pub ended_at: WallTime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Plain,
    Run(Bytes),
    Gap(Bytes),
    /// The run's record is too large for a block, and has an entry of its own that takes this much disk.
    Aside(u64),
}

impl Row {
    pub fn of_run(run: Run, namespace: Arc<str>) -> Row {
        let mut row = Row {
            id: run.id,
            job: run.job,
            namespace,
            state: run.state,
            cause: run.cause,
            version: run.version,
            reopened: run.reopened(),
            first: run.instant,
            last: run.instant,
            opened_at: run.opened_at,
            ended_at: run.ended_at.unwrap_or(run.opened_at),
            attempts: SmallVec::new(),
            body: Body::Plain,
        };
        if is_plain(&run) {
            row.attempts.extend(run.shards.into_iter().flat_map(|shard| shard.attempts).map(Brief::from));
        } else {
            row.body = Body::Run(run.encode_to_vec().into());
            let steps =
                run.details.into_iter().flat_map(|details| details.steps).flat_map(|step| step.shards);
            row.attempts.extend(steps.chain(run.shards).flat_map(|shard| shard.attempts).map(Brief::from));
            row.attempts.sort_unstable_by_key(|brief| brief.worker);
            row.attempts.dedup_by_key(|brief| brief.worker);
            row.attempts.shrink_to_fit();
        }
        row
    }

    pub fn of_gap(gap: &Gap, namespace: Arc<str>) -> Row {
        Row {
            id: gap.id,
            job: gap.job,
            namespace,
            state: gap.verdict.state,
            cause: gap.cause,
            version: 0,
            reopened: 0,
            first: gap.first,
            last: gap.last,
            opened_at: gap.at,
            ended_at: gap.at,
            attempts: SmallVec::new(),
            body: Body::Gap(gap.encode_to_vec().into()),
        }
    }

    pub fn bucket(&self) -> u64 {
        self.id.0 / BUCKET_IDS
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let record = match &self.body {
            Body::Run(record) | Body::Gap(record) => record.len(),
            Body::Plain | Body::Aside(_) => 0,
        };
        size_of::<Row>() + self.attempts.len().saturating_sub(1) * size_of::<Brief>() + record
    }

    /// What the row was made from. A record that was put aside must have been brought back first.
    pub fn finished(&self) -> Result<Finished> {
        Ok(match &self.body {
            Body::Plain => Finished::Run(Run {
                id: self.id,
                job: self.job,
                version: self.version,
                instant: self.first,
                cause: self.cause,
                opened_at: self.opened_at,
                state: self.state,
                reason: Reason::None,
                ended_at: Some(self.ended_at),
                shards: self.attempts.iter().map(|brief| brief.shard(self.cause)).collect(),
                details: None,
            }),
            Body::Run(record) => Finished::Run(Run::decode(record.clone())?),
            Body::Gap(record) => Finished::Gap(Gap::decode(record.clone())?),
            Body::Aside(_) => bail!("the record of run {} is missing", self.id),
        })
    }
}

/// Sorts rows by id and keeps each run's current record: the one reopened most often, or else the later.
pub fn settle<R: std::borrow::Borrow<Row>>(rows: &mut Vec<R>) {
    rows.sort_by_key(|row| (row.borrow().id, row.borrow().reopened));
    rows.dedup_by(|later, earlier| {
        let same = (*later).borrow().id == (*earlier).borrow().id;
        if same {
            std::mem::swap(later, earlier);
        }
        same
    });
}

/// The patterns name every field, so that a new one cannot be dropped unnoticed.
fn is_plain(run: &Run) -> bool {
    let Run {
        id: _,
        job: _,
        version: _,
        instant: _,
        cause,
        opened_at: _,
        state: _,
        reason,
        ended_at,
        shards,
        details,
    } = run;
    let is_plain_shard = |Shard { state, attempts, details }: &Shard| match &attempts[..] {
        [
            Attempt {
                fence: _,
                worker: _,
                worker_name: _,
                cause: own_cause,
                started_at: _,
                ended_at: Some(_),
                outcome: Outcome::Succeeded,
                message: None,
                timed_out: false,
                handed_back: false,
            },
        ] => *state == ShardState::Succeeded && details.is_none() && own_cause == cause,
        _ => false,
    };
    *reason == Reason::None
        && ended_at.is_some()
        && details.is_none()
        && shards.len() <= PLAIN_SHARDS
        && shards.iter().all(is_plain_shard)
}

impl From<Attempt> for Brief {
    fn from(Attempt { fence, worker, worker_name, started_at, ended_at, .. }: Attempt) -> Brief {
        Brief { fence, worker, worker_name, started_at, ended_at: ended_at.unwrap_or(started_at) }
    }
}

impl Brief {
    fn shard(&self, cause: Cause) -> Shard {
        let attempt = Attempt {
            fence: self.fence,
            worker: self.worker,
            worker_name: self.worker_name.clone(),
            cause,
            started_at: self.started_at,
            ended_at: Some(self.ended_at),
            outcome: Outcome::Succeeded,
            message: None,
            timed_out: false,
            handed_back: false,
        };
        Shard { state: ShardState::Succeeded, attempts: vec![attempt], details: None }
    }
}

/// When the run's first attempt was given to a worker.
pub fn started_at(run: &Run) -> Option<WallTime> {
    let first_step = run.details.as_ref().and_then(|details| details.steps.first());
    let shards = first_step.map_or(&run.shards, |step| &step.shards);
    shards.iter().filter_map(|shard| Some(shard.attempts.first()?.started_at)).min()
}

/// How long after it was due a scheduled run started.
pub fn lateness(spec: &JobSpec, run: &Run) -> Option<Span> {
    let scheduled = matches!(run.cause, Cause::Scheduled | Cause::Misfire);
    Some(started_at(run).filter(|_| scheduled)?.since(run.instant + spread_offset(spec)))
}
