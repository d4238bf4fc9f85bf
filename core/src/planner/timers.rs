//! When to look at each job. An entry is only a hint: the job's own `next_due` decides, so an edit, a pause or a
//! deletion never has to find and remove one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use crate::id::JobId;
use crate::model::Job;
use crate::schedule::spread_offset;
use crate::state::State;
use crate::time::WallTime;

#[derive(Default)]
pub(super) struct Timers {
    /// Jobs by the time to look at them, and then by priority.
    buckets: BTreeMap<(WallTime, Reverse<i32>), VecDeque<JobId>>,
    entries: usize,
}

/// When the job's next instant is to start.
pub(super) fn due_at(job: &Job) -> Option<WallTime> {
    Some(job.next_due? + spread_offset(&job.spec))
}

impl Timers {
    pub fn arm(&mut self, job: &Job) {
        if let Some(at) = due_at(job) {
            self.arm_at(job, at);
        }
    }

    pub fn arm_at(&mut self, job: &Job, at: WallTime) {
        self.buckets.entry((at, Reverse(job.spec.priority))).or_default().push_back(job.id);
        self.entries += 1;
    }

    pub fn next(&self) -> Option<WallTime> {
        self.buckets.first_key_value().map(|((at, _), _)| *at)
    }

    /// Up to `limit` jobs whose time has come, each once.
    pub fn pop(&mut self, now: WallTime, limit: usize) -> Vec<JobId> {
        let mut jobs = Vec::new();
        while jobs.len() < limit
            && let Some(mut bucket) = self.buckets.first_entry().filter(|bucket| bucket.key().0 <= now)
        {
            let count = bucket.get().len().min(limit - jobs.len());
            jobs.extend(bucket.get_mut().drain(..count));
            if bucket.get().is_empty() {
                bucket.remove();
            }
        }
        self.entries -= jobs.len();
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    /// Starts afresh once stale hints outnumber the jobs, which keeps memory flat under endless edits.
    pub fn tidy(&mut self, state: &State) {
        if self.entries > 3 * state.jobs().len() + 1024 {
            *self = Timers::default();
            state.jobs().values().for_each(|job| self.arm(job));
        }
    }
}
