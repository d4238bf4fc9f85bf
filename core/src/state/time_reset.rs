//! Stamps made by clocks that were all ahead. Timeouts, backoffs, the overlap policy and joins count from them, and
//! would wait for real time to catch up. An instant is a run's identity and no stamp, so it stays.

use super::State;
use crate::id::{JobId, RunId};
use crate::model::{Job, Shard};
use crate::time::WallTime;

impl State {
    pub(super) fn reset_time(&mut self) {
        let now = self.counters.time;
        // Writing to a job copies its page, so those with nothing to change are left alone.
        let is_stamped = |job: &&Job| {
            job.details.is_some() || job.last_success_at.unwrap_or(now).max(job.updated_at) > now
        };
        let jobs: Vec<JobId> = self.jobs.values().filter(is_stamped).map(|job| job.id).collect();
        for id in jobs {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            job.updated_at = job.updated_at.min(now);
            job.last_success_at = job.last_success_at.min(Some(now));
            let Some(details) = &mut job.details else { continue };
            details.joins_floor = details.joins_floor.min(Some(now));
            details.joins.iter_mut().for_each(|join| join.opened_at = join.opened_at.min(now));
            details.trouble.iter_mut().for_each(|trouble| trouble.at = trouble.at.min(now));
        }
        let runs: Vec<RunId> = self.runs.values().map(|open| open.run.id).collect();
        for id in runs {
            let Some(open) = self.runs.get_mut(&id) else { continue };
            open.run.opened_at = open.run.opened_at.min(now);
            open.run.shards.iter_mut().for_each(|shard| reset_shard(shard, now));
        }
    }
}

/// A backoff keeps its length, and begins again.
fn reset_shard(shard: &mut Shard, now: WallTime) {
    let last_end = shard.attempts.iter().rev().find_map(|attempt| attempt.ended_at);
    if let Some((end, not_before)) = last_end.filter(|end| *end > now).zip(shard.not_before()) {
        shard.details_mut().not_before = Some(now + not_before.since(end));
    }
    for attempt in &mut shard.attempts {
        attempt.started_at = attempt.started_at.min(now);
        attempt.ended_at = attempt.ended_at.min(Some(now));
    }
}
