//! A job as the cluster holds it: its definition, and how far its instants are settled.

use prost::Message;

use super::run::{Cause, RunState, Verdict};
use crate::id::{JobId, RunId};
use crate::job::JobSpec;
use crate::time::WallTime;
use crate::wire::{Json, Text, words};

words! {
    /// Where a job's current definition came from. Pruning removes only jobs from files.
    Source {
        File = 0 "file",
        Worker = 1 "worker",
        Api = 2 "api",
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Job {
    #[prost(message, required, tag = "1")]
    pub id: JobId,
    /// Its `paused` is always absent: `Job::pause` has the truth.
    #[prost(message, required, tag = "2")]
    pub spec: Json<JobSpec>,
    /// From 1, rising with each edit.
    #[prost(uint32, tag = "3")]
    pub version: u32,
    #[prost(message, required, tag = "4")]
    pub source: Source,
    #[prost(message, required, tag = "5")]
    pub updated_at: WallTime,
    /// Every instant through this one has its verdict.
    #[prost(message, required, tag = "6")]
    pub cursor: WallTime,
    /// The first instant after the cursor. It is stored so that a new leader needs no calendar work.
    #[prost(message, optional, tag = "7")]
    pub next_due: Option<WallTime>,
    /// Its open runs, in the order in which they take their turn.
    #[prost(message, repeated, tag = "8")]
    pub runs: Vec<RunId>,
    #[prost(message, optional, tag = "9")]
    pub last_success_at: Option<WallTime>,
    /// The last verdicts, three bits each, newest lowest. `Job::recent` reads them.
    #[prost(uint64, tag = "10")]
    pub verdicts: u64,
    #[prost(message, optional, boxed, tag = "11")]
    pub details: Option<Box<JobDetails>>,
}

/// What few jobs have.
#[derive(Clone, PartialEq, Message)]
pub struct JobDetails {
    #[prost(message, optional, tag = "1")]
    pub pause: Option<Pause>,
    /// The range of instants without a run that is still growing. History gets it when it closes.
    #[prost(message, optional, tag = "2")]
    pub gap: Option<Gap>,
    #[prost(message, optional, tag = "3")]
    pub trouble: Option<Trouble>,
    /// Instants for which some parents have succeeded, oldest first.
    #[prost(message, repeated, tag = "4")]
    pub joins: Vec<Join>,
    /// The latest instant whose join was dropped unfinished. A parent cannot begin a join at or before it, since
    /// the job may have run for it already.
    #[prost(message, optional, tag = "5")]
    pub joins_floor: Option<WallTime>,
    /// Instants that wait to be backfilled, the next one last.
    #[prost(message, repeated, tag = "6")]
    pub backfill: Vec<WallTime>,
    /// Backfills accepted so far.
    #[prost(uint32, tag = "7")]
    pub backfills: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pause {
    #[prost(message, required, tag = "1")]
    pub by: Text,
    #[prost(message, required, tag = "2")]
    pub at: WallTime,
}

/// Consecutive instants of one job that were skipped or missed for one reason.
#[derive(Clone, PartialEq, Message)]
pub struct Gap {
    #[prost(message, required, tag = "1")]
    pub id: RunId,
    #[prost(message, required, tag = "2")]
    pub job: JobId,
    #[prost(message, required, tag = "3")]
    pub first: WallTime,
    #[prost(message, required, tag = "4")]
    pub last: WallTime,
    #[prost(uint64, tag = "5")]
    pub count: u64,
    #[prost(message, required, tag = "6")]
    pub verdict: Verdict,
    /// `Scheduled` for the job's own instants; otherwise the parent or event that called on it.
    #[prost(message, required, tag = "7")]
    pub cause: Cause,
    /// The open run that left no room.
    #[prost(message, optional, tag = "8")]
    pub blocker: Option<RunId>,
    /// When its last instant was decided.
    #[prost(message, required, tag = "9")]
    pub at: WallTime,
}

/// The job's latest failure or miss. It stays after a success, which `Job::last_success_at` then follows.
#[derive(Clone, PartialEq, Message)]
pub struct Trouble {
    #[prost(message, required, tag = "1")]
    pub run: RunId,
    #[prost(message, required, tag = "2")]
    pub verdict: Verdict,
    #[prost(message, required, tag = "3")]
    pub at: WallTime,
    /// Failed runs and missed ranges in the job's life.
    #[prost(uint64, tag = "4")]
    pub total: u64,
    /// Those since the last success.
    #[prost(uint64, tag = "5")]
    pub streak: u64,
}

/// The parents that have succeeded for one instant.
#[derive(Clone, PartialEq, Message)]
pub struct Join {
    #[prost(message, required, tag = "1")]
    pub instant: WallTime,
    #[prost(message, required, tag = "2")]
    pub trigger: Text,
    #[prost(message, repeated, tag = "3")]
    pub parents: Vec<Text>,
    /// What each of them returned, or empty.
    #[prost(message, repeated, tag = "4")]
    pub returned: Vec<Text>,
    #[prost(message, required, tag = "5")]
    pub opened_at: WallTime,
    /// The job has been called on for this instant. It is stored because `after` may be edited while a join is open.
    #[prost(bool, tag = "6")]
    pub called: bool,
}

impl Job {
    const VERDICT_BITS: u32 = 3;
    const RECENT: u32 = u64::BITS / Job::VERDICT_BITS;

    pub fn pause(&self) -> Option<&Pause> {
        self.details.as_ref()?.pause.as_ref()
    }

    pub fn gap(&self) -> Option<&Gap> {
        self.details.as_ref()?.gap.as_ref()
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.details.as_ref()?.trouble.as_ref()
    }

    pub fn joins(&self) -> &[Join] {
        self.details.as_ref().map_or(&[], |details| &details.joins)
    }

    /// Instants that wait to be backfilled, the next one last.
    pub fn backfill(&self) -> &[WallTime] {
        self.details.as_ref().map_or(&[], |details| &details.backfill)
    }

    pub fn backfills(&self) -> u32 {
        self.details.as_ref().map_or(0, |details| details.backfills)
    }

    /// How its last 21 runs and ranges ended, newest first.
    pub fn recent(&self) -> impl Iterator<Item = RunState> + use<> {
        let verdicts = self.verdicts;
        (0..Job::RECENT)
            .map(move |age| (verdicts >> (age * Job::VERDICT_BITS) & 0b111) as usize)
            .take_while(|number| *number != RunState::Waiting as usize)
            .filter_map(|number| RunState::ALL.get(number).copied())
    }

    pub(crate) fn details_mut(&mut self) -> &mut JobDetails {
        self.details.get_or_insert_default()
    }

    /// Notes how a run or a new range ended.
    pub(crate) fn note(&mut self, run: RunId, verdict: Verdict, at: WallTime) {
        self.verdicts = self.verdicts << Job::VERDICT_BITS | verdict.state as u64;
        match verdict.state {
            RunState::Succeeded => {
                self.last_success_at = Some(at);
                if let Some(trouble) = self.details.as_mut().and_then(|details| details.trouble.as_mut()) {
                    trouble.streak = 0;
                }
            }
            RunState::Failed | RunState::Missed => {
                let (total, streak) =
                    self.trouble().map_or((0, 0), |trouble| (trouble.total, trouble.streak));
                self.details_mut().trouble =
                    Some(Trouble { run, verdict, at, total: total + 1, streak: streak + 1 });
            }
            _ => {}
        }
    }
}
