//! A run's life: it waits its turn, its shards are queued, it goes from step to step, and it ends.

use std::collections::BTreeMap;

use super::alarms::Alarm;
use super::timers::due_at;
use super::workflow::Success;
use super::{Planner, SLICE, overlap, params};
use crate::event::{Ended, Event, Opened, ShardRef, Stepped, Stopping};
use crate::id::{JobId, RunId};
use crate::limits;
use crate::model::{Cause, OpenRun, Outcome, Reason, Run, RunDetails, RunState, Shard, ShardState, Verdict};
use crate::schedule::spread_offset;
use crate::state::State;
use crate::time::{Span, WallTime};

/// What a run's shards say should happen to it.
enum Next {
    Step,
    End { verdict: Verdict, revivable: bool },
}

impl Planner {
    /// Rebuilds what the previous leader knew about open runs.
    pub(super) fn recover_runs(&mut self, state: &State) {
        for open in state.runs().values() {
            self.recover_attempts(open);
            // A run that has started goes on, even if an edit has since lowered the job's concurrency.
            if open.run.has_started() {
                self.admit(open.run.id);
            }
            self.welcome_run(open.run.id);
        }
        for open in state.revivable().values() {
            self.recover_attempts(open);
            self.alarms.set(burial(&open.run), Alarm::Bury(open.run.id));
        }
    }

    /// Opens a run that is not one of the job's own instants.
    pub(super) fn open_run(
        &mut self,
        job: JobId,
        instant: WallTime,
        cause: Cause,
        details: Option<RunDetails>,
    ) -> RunId {
        self.journal.emit(Event::Opened(Opened { job, instant, cause, details: details.map(Box::new) }));
        let run = self.state().counters().run;
        self.welcome_run(run);
        run
    }

    /// Takes up a run that has just opened: it starts if it is its turn.
    pub(super) fn welcome_run(&mut self, id: RunId) {
        let state = self.journal.state();
        let Some(open) = state.runs().get(&id) else { return };
        if let Some(deadline) = start_by(open) {
            self.alarms.set(deadline, Alarm::StartBy(id));
        }
        let Some(job) = state.jobs().get(&open.run.job) else { return };
        if job.runs.iter().take(overlap::concurrency(&job.spec)).any(|run| *run == id)
            && self.admitted.insert(id)
        {
            self.queues.push_ready(open, self.now.wall, &self.fleet, &mut self.alarms);
        }
    }

    fn admit(&mut self, id: RunId) {
        if self.admitted.insert(id) {
            self.queue_ready(id);
        }
    }

    /// Queues the run's ready shards, if its turn has come.
    pub(super) fn queue_ready(&mut self, id: RunId) {
        if let Some(open) = self.journal.state().runs().get(&id).filter(|_| self.admitted.contains(&id)) {
            self.queues.push_ready(open, self.now.wall, &self.fleet, &mut self.alarms);
        }
    }

    /// Starts nothing more of the run and tells its attempts to stop. It ends once they have.
    pub(super) fn stop_run(&mut self, id: RunId, verdict: Verdict) {
        let Some(open) = self.journal.state().runs().get(&id).filter(|open| open.run.stopping().is_none())
        else {
            return;
        };
        for attempt in open.run.shards.iter().filter_map(Shard::leased) {
            if let Some(stream) = self.fleet.stream_of(attempt.worker) {
                self.outbox.orders(stream).cancel.push(attempt.fence);
            }
        }
        self.journal.emit(Event::Stopping(Stopping { run: id, verdict }));
        self.touched.push(id);
    }

    pub(super) fn ring_alarms(&mut self) {
        for _ in 0..SLICE {
            let Some(alarm) = self.alarms.pop(self.now.wall) else { return };
            match alarm {
                Alarm::StartBy(run) => {
                    if self.state().runs().get(&run).is_some_and(|open| open.run.state == RunState::Waiting) {
                        self.stop_run(run, Verdict::new(RunState::Missed, Reason::NotStarted));
                    }
                }
                Alarm::Timeout(shard, fence) => self.time_out(shard, fence),
                Alarm::Backoff(shard) => self.queue_shard(shard),
                Alarm::TooLate(fence) => drop(self.lost.remove(&fence)),
                Alarm::Bury(run) => {
                    if self
                        .state()
                        .revivable()
                        .get(&run)
                        .is_some_and(|open| burial(&open.run) <= self.now.wall)
                    {
                        self.journal.emit(Event::Buried(run));
                    }
                }
                Alarm::Join(job) => self.give_up_joins(job),
            }
        }
    }

    pub(super) fn queue_shard(&mut self, shard: ShardRef) {
        if let Some(open) =
            self.journal.state().runs().get(&shard.run).filter(|_| self.admitted.contains(&shard.run))
        {
            self.queues.push(open, shard.shard, self.now.wall, &self.fleet, &mut self.alarms);
        }
    }

    /// Steps or ends each touched run whose shards have all come to rest, and sets off what follows from that, all
    /// in the same batch as the results.
    pub(super) fn advance_runs(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        let mut touched = std::mem::take(&mut self.touched);
        touched.sort_unstable();
        touched.dedup();
        let mut endings: BTreeMap<(Verdict, bool), Ended> = BTreeMap::new();
        let (mut jobs, mut successes) = (Vec::with_capacity(touched.len()), Vec::new());
        for id in touched {
            let Some(open) = self.journal.state().runs().get(&id) else { continue };
            let (verdict, revivable) = match next(open) {
                None => continue,
                Some(Next::End { verdict, revivable }) => (verdict, revivable),
                Some(Next::Step) => match params::for_next_step(&open.run) {
                    Ok(params) => {
                        self.journal.emit(Event::Stepped(Stepped { run: id, params }));
                        self.queue_ready(id);
                        continue;
                    }
                    Err(params::TooLarge) => (Verdict::new(RunState::Failed, Reason::ParamsTooLarge), false),
                },
            };
            if verdict == Verdict::SUCCEEDED && self.links.has_children(open.run.job) {
                successes.push(Success::of(open));
            }
            if let Some(deadline) = start_by(open) {
                self.alarms.clear(deadline, Alarm::StartBy(id));
            }
            if revivable {
                self.alarms.set(self.now.wall + limits::LATE_RESULT_WINDOW, Alarm::Bury(id));
            }
            self.admitted.remove(&id);
            jobs.push(open.run.job);
            endings.entry((verdict, revivable)).or_default().runs.push(id);
        }
        for ((verdict, revivable), ended) in endings {
            self.journal.emit(Event::Ended(Ended { verdict, revivable, ..ended }));
        }
        jobs.sort_unstable();
        jobs.dedup();
        jobs.into_iter().for_each(|job| self.after_run(job));
        successes.iter().for_each(|success| self.call_children(success));
    }

    /// Follows up on the end of one of the job's runs.
    fn after_run(&mut self, id: JobId) {
        let state = self.journal.state();
        let Some(job) = state.jobs().get(&id) else { return };
        let has_waiting = !job.runs.is_empty() || !job.backfill().is_empty();
        if let Some(delay) = job.spec.delay.filter(|_| job.runs.is_empty() && job.pause().is_none()) {
            // A run that fails at once would otherwise spin as fast as the log commits.
            let earliest = (self.now.wall + delay).max(job.cursor + limits::EVERY_MIN);
            let entry = (id, job.cursor, self.timetables.next_from(state, &job.spec, earliest));
            self.reschedule(&[entry]);
        } else if due_at(job).is_some_and(|due| due <= self.now.wall) {
            self.timers.arm(job);
        }
        if has_waiting {
            self.fill_room(id);
        }
    }

    /// Starts the job's runs whose turn has come, and then backfills in what room is still spare.
    pub(super) fn fill_room(&mut self, id: JobId) {
        let Some(job) = self.journal.state().jobs().get(&id) else { return };
        let concurrency = overlap::concurrency(&job.spec);
        let in_turn = job.runs.iter().take(concurrency).copied();
        let starting: Vec<RunId> = in_turn.filter(|run| !self.admitted.contains(run)).collect();
        let room = concurrency.saturating_sub(job.runs.len());
        let backfill: Vec<WallTime> = job.backfill().iter().rev().take(room).copied().collect();
        starting.into_iter().for_each(|run| self.admit(run));
        for instant in backfill {
            self.open_run(id, instant, Cause::Backfill, None);
        }
    }
}

/// When a run that has not started is missed.
fn start_by(OpenRun { spec, run }: &OpenRun) -> Option<WallTime> {
    let within: Span = spec.start_within.filter(|_| run.reopened() == 0)?;
    let scheduled = matches!(run.cause, Cause::Scheduled | Cause::Misfire);
    Some(if scheduled { run.instant + spread_offset(spec) } else { run.opened_at } + within)
}

fn burial(run: &Run) -> WallTime {
    run.ended_at.unwrap_or_default() + limits::LATE_RESULT_WINDOW
}

fn next(OpenRun { spec, run }: &OpenRun) -> Option<Next> {
    let stopping = run.stopping();
    // Shards are leased in order, so looking from the back finds an unfinished one at once.
    let unfinished = |shard: &Shard| match shard.state {
        ShardState::Leased => true,
        ShardState::Ready => stopping.is_none(),
        ShardState::Succeeded | ShardState::Failed => false,
    };
    if run.shards.iter().rev().any(unfinished) || run.shards.is_empty() && stopping.is_none() {
        return None;
    }
    let failed = run.shards.iter().find(|shard| shard.state != ShardState::Succeeded);
    let succeeded = failed.is_none() && !run.shards.is_empty();
    let is_lost = |shard: &Shard| shard.attempts.last().is_some_and(|last| last.outcome == Outcome::Lost);
    let end = |verdict| Some(Next::End { verdict, revivable: !succeeded && run.shards.iter().any(is_lost) });
    match stopping {
        // Work that was all done before the cancel got through is reported as done.
        _ if succeeded && run.step() + 1 >= spec.step_count() => end(Verdict::SUCCEEDED),
        Some(verdict) => end(verdict),
        None if succeeded => Some(Next::Step),
        None => end(Verdict::new(RunState::Failed, failure(failed?))),
    }
}

fn failure(shard: &Shard) -> Reason {
    match shard.counted_attempts().last() {
        Some(attempt) if attempt.timed_out => Reason::TimedOut,
        Some(attempt) if attempt.outcome != Outcome::Lost => Reason::Error,
        _ => Reason::Lost,
    }
}
