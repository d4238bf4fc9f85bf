//! An operator's two remedies: for a cluster whose clocks were all ahead, and for one restored from a backup.

use rustc_hash::FxHashSet;

use super::Planner;
use super::workflow::parents_of;
use crate::event::Event;
use crate::id::{JobId, RunId};
use crate::limits;
use crate::model::{Cause, Code, Job, OpenRun, Reason, Refusal, Reply, RunState, Shard, ShardState, Verdict};
use crate::state::State;

const RESTORED: Verdict = Verdict::new(RunState::Failed, Reason::Restored);

impl Planner {
    /// The one way in which a cursor moves back: jobs would otherwise sit idle until real time caught up.
    pub(super) fn reset_time(&mut self) -> Reply {
        let (now, before) = (self.now.wall, self.state().clone());
        let mut is_ahead = |job: &Job| {
            // A `delay` job counts from the end of its last run, which its cursor does not show.
            let latest = job.spec.delay.map(|delay| now + delay.max(limits::EVERY_MIN));
            job.cursor > now
                || latest.is_some_and(|latest| {
                    job.next_due > self.timetables.next_from(&before, &job.spec, latest)
                })
        };
        let jobs: Vec<JobId> = before.jobs().values().filter(|job| is_ahead(job)).map(|job| job.id).collect();
        self.journal.emit(Event::TimeReset(()));
        self.restart_schedules(&jobs, |_| now);

        let state = self.state().clone();
        state.dependents().for_each(|job| self.watch_joins(job));
        for open in state.runs().values() {
            // Each attempt is held again, with a deadline that counts from its new start.
            for attempt in open.run.shards.iter().filter_map(Shard::leased) {
                self.fleet.release(attempt.worker, attempt.fence, &mut self.alarms);
            }
            self.recover_attempts(open);
            self.queue_ready(open.run.id);
            self.welcome_run(open.run.id);
        }
        Reply { changed: jobs.len() as u32, ..Reply::default() }
    }

    /// Whatever came due or was waiting after the backup may have run in the old cluster. A job that must never
    /// start twice gives those up, and so do the jobs whose success would start it.
    pub(super) fn release(&mut self, skip: bool) -> Result<Reply, Refusal> {
        let state = self.state().clone();
        let Some(held_since) = state.counters().held_since else {
            let message = "firing is not held: only a restored cluster needs releasing";
            return Err(Refusal::new(Code::Conflict, message));
        };
        let ancestors = ancestors_of_once_only(&state);
        let gives_up_all = |job: JobId| skip || ancestors.contains(&job);
        let jobs = state.jobs().values().filter(|job| gives_up_all(job.id) || !job.spec.failover);
        let jobs: Vec<JobId> = jobs.map(|job| job.id).collect();
        self.miss_overdue(&jobs, Reason::Restored);
        jobs.into_iter().for_each(|job| self.give_up_backfill(job));
        for OpenRun { spec, run } in state.runs().values().filter(|open| open.run.opened_at <= held_since) {
            let unstarted =
                run.shards.is_empty() || run.shards.iter().any(|shard| shard.state == ShardState::Ready);
            if gives_up_all(run.job) || unstarted && !spec.failover {
                self.stop_run(run.id, RESTORED);
            }
        }
        self.journal.emit(Event::Released(()));
        Ok(Reply { changed: 1, ..Reply::default() })
    }

    /// Each instant that waits to be backfilled becomes a run that has failed, so that history shows it.
    fn give_up_backfill(&mut self, id: JobId) {
        let last = self.state().counters().run;
        loop {
            let Some(job) = self.state().jobs().get(&id) else { return };
            let instants: Vec<_> = job.backfill().iter().rev().take(limits::OPEN_RUNS).copied().collect();
            // Ending one slice has opened the next instants in its room.
            let mut runs: Vec<RunId> = job.runs.iter().copied().filter(|run| *run > last).collect();
            runs.extend(
                instants.into_iter().map(|instant| self.open_run(id, instant, Cause::Backfill, None)),
            );
            if runs.is_empty() {
                return;
            }
            runs.into_iter().for_each(|run| self.stop_run(run, RESTORED));
            self.advance_runs();
        }
    }
}

/// The jobs from which some job with `failover: false` descends.
fn ancestors_of_once_only(state: &State) -> FxHashSet<JobId> {
    let mut ancestors = FxHashSet::default();
    let mut unvisited: Vec<&Job> = state.dependents().filter(|job| !job.spec.failover).collect();
    while let Some(job) = unvisited.pop() {
        let new = parents_of(state, job).filter(|parent| ancestors.insert(*parent));
        unvisited.extend(new.filter_map(|parent| state.jobs().get(&parent)));
    }
    ancestors
}
