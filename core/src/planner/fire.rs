//! Gives every instant of an active job exactly one verdict: a run, a skip or a miss. The verdict and the move of
//! the job's cursor are one event, so no leader can give an instant a second one.

use std::collections::BTreeMap;

use super::misfire::{self, Ruling};
use super::timers::due_at;
use super::timetables::Stretch;
use super::{Planner, SLICE, STALL, overlap};
use crate::event::{Event, Fired, Passed, Rescheduled};
use crate::id::{JobId, RunId};
use crate::job::{Overlap, Shards};
use crate::limits;
use crate::model::{Cause, Job, Reason, RunState, Verdict};
use crate::schedule::spread_offset;
use crate::state::State;
use crate::time::{Span, WallTime};

/// How long after a takeover or a stall an open run may merely be one whose result has not got through yet. An
/// instant that finds its job full in this time waits for the truth, rather than being skipped on stale news, but
/// for no longer than its `misfire_after`.
const DOUBT: Span = Span::from_secs(3);

/// How firmly overdue instants must be settled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// An instant may go on waiting for its spread, for room or for a delayed result.
    Patient,
    /// The schedule is about to stop or change, so every instant through now needs its verdict.
    Final,
}

enum Decision {
    Fire(Cause),
    /// Fire, and stop the runs that are open.
    Replace(Cause),
    Pass(Verdict, Stretch),
    /// Look again when one of the job's runs ends, or at this time.
    Wait(Option<WallTime>),
}

/// The verdicts of one slice, gathered so that each kind is one event.
#[derive(Default)]
struct Verdicts {
    fired: BTreeMap<Cause, Fired>,
    passed: BTreeMap<Verdict, Passed>,
    replaced: Vec<RunId>,
    settled: Vec<JobId>,
}

impl Planner {
    pub(super) fn fire_due(&mut self) {
        let jobs = self.timers.pop(self.now.wall, self.slice());
        if !jobs.is_empty() {
            self.fire(&jobs, Urgency::Patient, self.slice());
        }
    }

    /// Settles the jobs' overdue instants under the definitions that they have now.
    pub(super) fn settle(&mut self, jobs: &[JobId], urgency: Urgency) {
        if self.state().counters().held_since.is_some() {
            return self.miss_overdue(jobs, Reason::Restored);
        }
        for slice in jobs.chunks(SLICE) {
            let mut overdue = slice.to_vec();
            while !overdue.is_empty() {
                overdue = self.fire(&overdue, urgency, usize::MAX);
            }
        }
    }

    /// Records every instant through now as missed. A `delay` job has no instants until it fires, so it misses none.
    pub(super) fn miss_overdue(&mut self, jobs: &[JobId], reason: Reason) {
        for slice in jobs.chunks(SLICE) {
            let (state, mut verdicts) = (self.state().clone(), Verdicts::default());
            for job in
                slice.iter().filter_map(|id| state.jobs().get(id)).filter(|job| job.spec.delay.is_none())
            {
                if let Some(first) = job.next_due.filter(|instant| *instant <= self.now.wall) {
                    let stretch = self.timetables.stretch(&state, &job.spec, first, self.now.wall);
                    self.note(
                        &mut verdicts,
                        job,
                        first,
                        Decision::Pass(Verdict::new(RunState::Missed, reason), stretch),
                    );
                }
            }
            drop(state);
            self.record(verdicts);
        }
    }

    /// Sets each job's cursor and next instant, and its timer.
    pub(super) fn reschedule(&mut self, jobs: &[(JobId, WallTime, Option<WallTime>)]) {
        for slice in jobs.chunks(SLICE) {
            let mut event = Rescheduled::default();
            for (job, cursor, next_due) in slice {
                event.jobs.push(*job);
                event.cursors.push(*cursor);
                event.next_dues.push(*next_due);
                self.deferred.remove(job);
            }
            self.journal.emit(Event::Rescheduled(event));
            let state = self.journal.state();
            slice.iter().filter_map(|(job, ..)| state.jobs().get(job)).for_each(|job| self.timers.arm(job));
        }
    }

    /// Decides the oldest overdue instant of each job, opening about `shards` shards at most. Returns the jobs
    /// whose cursor moved.
    fn fire(&mut self, jobs: &[JobId], urgency: Urgency, mut shards: usize) -> Vec<JobId> {
        // The clone is dropped before anything is emitted, so nothing is copied on its account.
        let (state, mut verdicts) = (self.state().clone(), Verdicts::default());
        for job in jobs.iter().filter_map(|id| state.jobs().get(id)) {
            let due = if urgency == Urgency::Final { job.next_due } else { due_at(job) };
            let Some(instant) = job.next_due.filter(|_| due <= Some(self.now.wall)) else { continue };
            if shards == 0 {
                self.timers.arm(job);
                continue;
            }
            shards = shards.saturating_sub(if let Shards::Count(count) = job.spec.shards {
                count as usize
            } else {
                1
            });
            let decision = self.decide(&state, job, instant, urgency);
            self.note(&mut verdicts, job, instant, decision);
        }
        drop(state);
        self.record(verdicts)
    }

    fn decide(&mut self, state: &State, job: &Job, instant: WallTime, urgency: Urgency) -> Decision {
        let (spec, patient) = (&*job.spec, urgency == Urgency::Patient);
        if spec.delay.is_some() {
            // Its next instant follows from this run's end, so passing over one would stop the job for good.
            return if job.runs.is_empty() { Decision::Fire(Cause::Scheduled) } else { Decision::Wait(None) };
        }
        // Time spent waiting for a delayed result must not turn a late instant into a misfire.
        let patience = DOUBT.min(spec.misfire_after);
        let deferred_at = self
            .deferred
            .get(&job.id)
            .copied()
            .filter(|at| self.now.wall <= *at + spec.misfire_after + STALL);
        let offset = spread_offset(spec);
        let horizon = deferred_at.unwrap_or(self.now.wall) - offset;
        let missed = Verdict::new(RunState::Missed, Reason::Misfire);
        let cause = match misfire::rule(&mut self.timetables, state, spec, instant, horizon) {
            Ruling::InTime => Cause::Scheduled,
            Ruling::RunLate => Cause::Misfire,
            Ruling::Miss(stretch) => return Decision::Pass(missed, stretch),
            Ruling::RunInTurn if patient && job.runs.len() >= spec.open_runs_max() => {
                return Decision::Wait(None);
            }
            Ruling::RunInTurn if job.runs.len() < limits::OPEN_RUNS => return Decision::Fire(Cause::Misfire),
            Ruling::RunInTurn => {
                return Decision::Pass(missed, self.timetables.stretch(state, spec, instant, horizon));
            }
        };
        let skip = |reason| {
            Decision::Pass(Verdict::new(RunState::Skipped, reason), Stretch { count: 1, last: instant })
        };
        if !overlap::was_full(state, job, instant + offset) {
            return match job.runs.len() < limits::OPEN_RUNS {
                true => Decision::Fire(cause),
                false if patient => Decision::Wait(None),
                false => skip(Reason::QueueFull),
            };
        }
        let doubt_left = (self.steady_since + DOUBT).since(self.now.mono);
        // A job that was already skipping is behind for reasons of its own.
        let skipping = job.gap().is_some_and(|gap| gap.verdict.reason == Reason::Overlap);
        if patient && !skipping && doubt_left > Span::ZERO {
            let limit = *self.deferred.entry(job.id).or_insert(self.now.wall) + patience;
            if self.now.wall < limit {
                return Decision::Wait(Some(limit.min(self.now.wall + doubt_left)));
            }
        }
        if spec.overlap == Overlap::Replace { Decision::Replace(cause) } else { skip(Reason::Overlap) }
    }

    fn note(&mut self, verdicts: &mut Verdicts, job: &Job, instant: WallTime, decision: Decision) {
        let state = self.journal.state();
        let next_due = match decision {
            Decision::Wait(until) => return until.into_iter().for_each(|at| self.timers.arm_at(job, at)),
            Decision::Fire(cause) | Decision::Replace(cause) => {
                if matches!(decision, Decision::Replace(_)) {
                    verdicts.replaced.extend(&job.runs);
                }
                let next_due = if job.spec.delay.is_some() {
                    None
                } else {
                    self.timetables.next_after(state, &job.spec, instant)
                };
                let fired = verdicts.fired.entry(cause).or_default();
                fired.jobs.push(job.id);
                fired.instants.push(instant);
                fired.next_dues.push(next_due);
                next_due
            }
            Decision::Pass(verdict, Stretch { count, last }) => {
                let next_due = self.timetables.next_after(state, &job.spec, last);
                let passed = verdicts.passed.entry(verdict).or_default();
                passed.jobs.push(job.id);
                passed.firsts.push(instant);
                passed.lasts.push(last);
                passed.counts.push(count);
                passed.next_dues.push(next_due);
                next_due
            }
        };
        let next_at = next_due.map(|next_due| next_due + spread_offset(&job.spec));
        if !self.deferred.is_empty() && next_at.is_none_or(|at| at > self.now.wall) {
            self.deferred.remove(&job.id);
        }
        next_at.into_iter().for_each(|at| self.timers.arm_at(job, at));
        verdicts.settled.push(job.id);
    }

    fn record(&mut self, verdicts: Verdicts) -> Vec<JobId> {
        for run in verdicts.replaced {
            self.stop_run(run, Verdict::new(RunState::Cancelled, Reason::Replaced));
        }
        for (verdict, passed) in verdicts.passed {
            self.journal.emit(Event::Passed(Passed { verdict, ..passed }));
        }
        for (cause, fired) in verdicts.fired {
            let (before, count) = (self.state().counters().run, fired.jobs.len() as u64);
            self.journal.emit(Event::Fired(Fired { cause, ..fired }));
            (1..=count).for_each(|nth| self.welcome_run(RunId(before.0 + nth)));
        }
        verdicts.settled
    }
}
