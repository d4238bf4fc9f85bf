//! Deadlines other than a job's next instant. Each follows from `State`, so a new leader sets the same ones, and
//! each is checked against `State` when it rings.

use std::collections::BTreeSet;

use crate::event::ShardRef;
use crate::id::{Fence, JobId, RunId};
use crate::time::WallTime;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// The run is missed unless it has started.
    StartBy(RunId),
    Timeout(ShardRef, Fence),
    /// The shard's backoff is over.
    Backoff(ShardRef),
    /// The lost attempt's result no longer counts.
    TooLate(Fence),
    /// The same for all of an ended run's attempts.
    Bury(RunId),
    /// The job's oldest join is given up.
    Join(JobId),
}

#[derive(Default)]
pub(super) struct Alarms(BTreeSet<(WallTime, Alarm)>);

impl Alarms {
    pub fn set(&mut self, at: WallTime, alarm: Alarm) {
        self.0.insert((at, alarm));
    }

    pub fn clear(&mut self, at: WallTime, alarm: Alarm) {
        self.0.remove(&(at, alarm));
    }

    pub fn next(&self) -> Option<WallTime> {
        self.0.first().map(|(at, _)| *at)
    }

    pub fn pop(&mut self, now: WallTime) -> Option<Alarm> {
        self.next().filter(|at| *at <= now)?;
        self.0.pop_first().map(|(_, alarm)| alarm)
    }
}
