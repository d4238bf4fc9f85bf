//! Creating, editing, pausing and deleting jobs. Overdue instants are settled first, under the definition that was
//! in force for them; only then does the schedule change.

use rustc_hash::FxHashSet;

use super::Planner;
use super::fire::Urgency;
use super::review::{Change, review};
use crate::event::{Defined, Deleted, Event, Paused};
use crate::id::JobId;
use crate::job::JobSpec;
use crate::message::Apply;
use crate::model::{Code, Job, Reason, Refusal, Reply, RunState, Source, Verdict};
use crate::schedule::TimetableKey;
use crate::time::WallTime;
use crate::wire::Text;

/// The changes of one apply, by what each needs.
#[derive(Default)]
struct Work {
    /// For each job of the file, the id to define it under, if it changes.
    ids: Vec<Option<JobId>>,
    created: Vec<JobId>,
    edited: Vec<JobId>,
    /// Existing jobs whose instants change.
    retimed: Vec<JobId>,
    paused: Vec<JobId>,
    resumed: Vec<JobId>,
    pruned: Vec<JobId>,
    /// Calendars and channels, which must be set once the old instants are settled.
    shared: Vec<Event>,
}

impl Planner {
    pub(super) fn apply(&mut self, apply: Apply, by: &Text) -> Result<Reply, Refusal> {
        let work = self.sort_changes(&apply, review(self.state(), &apply, self.now.wall)?);
        let touched: FxHashSet<&JobId> =
            work.edited.iter().chain(&work.paused).chain(&work.resumed).collect();
        let changed = touched.len() - work.created.iter().filter(|job| touched.contains(job)).count();
        let reply = Reply {
            created: work.created.len() as u32,
            changed: changed as u32,
            unchanged: (apply.file.jobs.len() - work.created.len() - changed) as u32,
            deleted: work.pruned.len() as u32,
            ..Reply::default()
        };

        self.settle(&work.retimed, Urgency::Final);
        self.settle(&work.paused, Urgency::Final);
        self.settle(&work.edited, Urgency::Patient);
        if !work.shared.is_empty() {
            work.shared.into_iter().for_each(|event| self.journal.emit(event));
            self.timetables = Default::default();
        }
        self.unlink(&work.edited);
        self.remove_jobs(&work.pruned, by);
        for (spec, id) in apply.file.jobs.into_iter().zip(work.ids) {
            if let Some(id) = id {
                self.define(id, spec, apply.source, by);
            }
        }
        let state = self.journal.state();
        for job in work.created.iter().chain(&work.edited).filter_map(|id| state.jobs().get(id)) {
            self.links.add(state, job);
            // An edit may have changed the spread or the priority under which the job's timer was set.
            self.timers.arm(job);
        }
        let now = self.now.wall;
        self.restart_schedules(&[work.created, work.retimed].concat(), |job| job.cursor.max(now));
        self.mark_paused(&work.paused, true, by);
        self.mark_paused(&work.resumed, false, by);
        work.edited.into_iter().for_each(|job| self.fill_room(job));
        Ok(reply)
    }

    fn sort_changes(&self, apply: &Apply, changes: Vec<Change>) -> Work {
        let (state, file) = (self.state(), &apply.file);
        let mut work = Work { ids: vec![None; file.jobs.len()], ..Work::default() };
        for change in changes {
            match change {
                Change::Create { index } => {
                    let job = JobId(state.counters().job.0 + work.created.len() as u64 + 1);
                    work.ids[index] = Some(job);
                    work.created.push(job);
                    work.paused.extend((file.jobs[index].paused == Some(true)).then_some(job));
                }
                Change::Edit { index, job } => {
                    let (old, new) = (state.jobs().get(&job).map(|job| &*job.spec), &file.jobs[index]);
                    work.ids[index] = Some(job);
                    work.edited.push(job);
                    let same = old.is_some_and(|old| {
                        TimetableKey::of(old) == TimetableKey::of(new) && old.delay == new.delay
                    });
                    work.retimed.extend((!same).then_some(job));
                }
                Change::Pause { job, paused: true, .. } => work.paused.push(job),
                Change::Pause { job, paused: false, .. } => work.resumed.push(job),
                Change::Prune { job } => work.pruned.push(job),
                Change::Calendar { index } => {
                    let calendar = &file.calendars[index];
                    let users = state.jobs_in(&calendar.namespace);
                    let users = users.filter(|job| job.spec.calendar.as_ref() == Some(&calendar.name));
                    work.retimed.extend(users.map(|job| job.id));
                    work.shared.push(Event::CalendarSet(calendar.clone().into()));
                }
                Change::Channel { index } => {
                    work.shared.push(Event::ChannelSet(file.channels[index].clone().into()))
                }
            }
        }
        work.retimed.sort_unstable();
        work.retimed.dedup();
        work
    }

    fn define(&mut self, job: JobId, mut spec: JobSpec, source: Source, by: &Text) {
        spec.paused = None;
        self.journal.emit(Event::Defined(Defined { job, spec: spec.into(), source, by: by.clone() }));
    }

    pub(super) fn set_paused(&mut self, jobs: &[JobId], paused: bool, by: &Text) -> Reply {
        let differs =
            |id: &JobId| self.state().jobs().get(id).is_some_and(|job| job.pause().is_some() != paused);
        let changing: Vec<JobId> = jobs.iter().copied().filter(differs).collect();
        // A timeout may pause a job while the clock is in doubt. The cursor moves all the same, by the last trusted
        // time, so the instants that it passes need their verdict.
        if paused {
            self.settle(&changing, Urgency::Final);
        }
        self.mark_paused(&changing, paused, by);
        Reply {
            changed: changing.len() as u32,
            unchanged: (jobs.len() - changing.len()) as u32,
            ..Reply::default()
        }
    }

    /// Resuming never catches up: the cursor passes over the time in which the job was paused.
    fn mark_paused(&mut self, jobs: &[JobId], paused: bool, by: &Text) {
        for job in jobs {
            self.journal.emit(Event::Paused(Paused { job: *job, paused, by: by.clone() }));
        }
        let now = self.now.wall;
        self.restart_schedules(jobs, |job| job.cursor.max(now));
    }

    /// Moves each job's cursor, and works out what is next due from there.
    pub(super) fn restart_schedules(&mut self, jobs: &[JobId], cursor: impl Fn(&Job) -> WallTime) {
        let state = self.journal.state();
        let entry = |job: &Job| {
            let cursor = cursor(job);
            let next_due = match job.spec.delay {
                _ if job.pause().is_some() => None,
                // The end of its open run will set its next instant.
                Some(_) if !job.runs.is_empty() => None,
                _ => self.timetables.next_after(state, &job.spec, cursor),
            };
            (job.id, cursor, next_due)
        };
        let entries: Vec<_> = jobs.iter().filter_map(|id| state.jobs().get(id)).map(entry).collect();
        self.reschedule(&entries);
    }

    pub(super) fn delete(&mut self, jobs: &[JobId], by: &Text) -> Result<Reply, Refusal> {
        let leaving: FxHashSet<JobId> = jobs.iter().copied().collect();
        let name = |id: &JobId| self.state().jobs().get(id).map_or("", |job| &job.spec.name);
        for job in jobs {
            if let Some(child) = self.links.children(*job).iter().find(|child| !leaving.contains(child)) {
                let (parent, child) = (name(job), name(child));
                let message =
                    format!("job `{child}` runs after `{parent}`; delete it or change its `after` first");
                return Err(Refusal::new(Code::Conflict, message));
            }
        }
        self.remove_jobs(jobs, by);
        Ok(Reply { deleted: jobs.len() as u32, ..Reply::default() })
    }

    fn remove_jobs(&mut self, jobs: &[JobId], by: &Text) {
        self.settle(jobs, Urgency::Final);
        self.unlink(jobs);
        for id in jobs {
            for run in self.state().jobs().get(id).map(|job| job.runs.clone()).unwrap_or_default() {
                self.stop_run(run, Verdict::new(RunState::Cancelled, Reason::JobDeleted));
            }
            self.journal.emit(Event::Deleted(Deleted { job: *id, by: by.clone() }));
            self.deferred.remove(id);
            self.router.forget_job(*id);
        }
    }

    fn unlink(&mut self, jobs: &[JobId]) {
        let state = self.journal.state();
        jobs.iter().filter_map(|id| state.jobs().get(id)).for_each(|job| self.links.remove(state, job));
    }
}
