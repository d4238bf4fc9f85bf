//! Jobs that follow other jobs. A child fires once for each parent run that wholly succeeds, in the same batch as
//! that success. With several parents, successes meet in a join, known by the instant and the trigger.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Planner;
use super::alarms::Alarm;
use super::params::{self, TooLarge};
use crate::event::{Declined, Event, JoinClosed, ParentArrived};
use crate::id::{JobId, RunId};
use crate::limits;
use crate::model::{Cause, Job, Join, OpenRun, Reason, RunDetails, RunState, Verdict};
use crate::schedule::TimetableKey;
use crate::state::State;
use crate::time::WallTime;
use crate::wire::Text;

/// Who is called on when a job succeeds or an event is published.
#[derive(Default)]
pub(super) struct Links {
    children: FxHashMap<JobId, BTreeSet<JobId>>,
    listeners: FxHashMap<(Arc<str>, Arc<str>), BTreeSet<JobId>>,
}

pub(super) fn parents_of<'a>(state: &'a State, job: &'a Job) -> impl Iterator<Item = JobId> {
    let names = job.spec.after.iter().flat_map(|after| &after.parents);
    names.filter_map(|name| Some(state.job_named(&job.spec.namespace, name)?.id))
}

impl Links {
    pub fn add(&mut self, state: &State, job: &Job) {
        for parent in parents_of(state, job) {
            self.children.entry(parent).or_default().insert(job.id);
        }
        if let Some(event) = &job.spec.on_event {
            self.listeners.entry((job.spec.namespace.clone(), event.clone())).or_default().insert(job.id);
        }
    }

    pub fn remove(&mut self, state: &State, job: &Job) {
        parents_of(state, job).for_each(|parent| unlink(&mut self.children, &parent, job.id));
        if let Some(event) = &job.spec.on_event {
            unlink(&mut self.listeners, &(job.spec.namespace.clone(), event.clone()), job.id);
        }
    }

    pub fn has_children(&self, job: JobId) -> bool {
        !self.children.is_empty() && self.children.contains_key(&job)
    }

    pub fn children(&self, job: JobId) -> Vec<JobId> {
        self.children.get(&job).into_iter().flatten().copied().collect()
    }

    pub fn listeners(&self, namespace: &Text, event: &Text) -> Vec<JobId> {
        self.listeners.get(&(namespace.0.clone(), event.0.clone())).into_iter().flatten().copied().collect()
    }
}

fn unlink<K: std::hash::Hash + Eq>(links: &mut FxHashMap<K, BTreeSet<JobId>>, key: &K, job: JobId) {
    if links.get_mut(key).is_some_and(|jobs| jobs.remove(&job) && jobs.is_empty()) {
        links.remove(key);
    }
}

/// What a parent's run hands to its children.
pub(super) struct Success {
    job: JobId,
    name: Text,
    run: RunId,
    instant: WallTime,
    trigger: Text,
    forks: u32,
    returned: Result<Option<Text>, TooLarge>,
}

impl Success {
    pub fn of(OpenRun { spec, run }: &OpenRun) -> Success {
        let is_fork =
            run.cause == Cause::Parent && (TimetableKey::of(spec).is_some() || spec.on_event.is_some());
        Success {
            job: run.job,
            name: Text(spec.name.clone()),
            run: run.id,
            instant: run.instant,
            trigger: run.trigger().cloned().unwrap_or_else(|| RunDetails::AFTER.into()),
            forks: run.forks() + u32::from(is_fork),
            returned: params::returned_by(run),
        }
    }

    fn is_for(&self, join: &Join) -> bool {
        join.instant == self.instant && join.trigger == self.trigger
    }
}

impl Planner {
    pub(super) fn call_children(&mut self, success: &Success) {
        for child in self.links.children(success.job) {
            // A join may be left from when the job had more parents.
            let joins = self.state().jobs().get(&child).is_some_and(|job| {
                job.spec.after.as_ref().is_some_and(|after| after.parents.len() > 1)
                    || job.joins().iter().any(|join| success.is_for(join))
            });
            match &success.returned {
                Ok(returned) if joins => self.join(child, success, returned.clone().unwrap_or_default()),
                returned => self.call_child(child, success, success.forks, returned.clone()),
            }
        }
    }

    fn join(&mut self, child: JobId, success: &Success, returned: Text) {
        let Some(job) = self.state().jobs().get(&child) else { return };
        let Some(after) = &job.spec.after else { return };
        let known = job.joins().iter().rfind(|join| success.is_for(join));
        if known.is_some_and(|join| join.parents.contains(&success.name)) {
            return;
        }
        let (instant, trigger) = (success.instant, success.trigger.clone());
        let floor = job.details.as_ref().and_then(|details| details.joins_floor);
        if after.any && known.is_none() && Some(instant) <= floor {
            return self.decline(child, instant, Cause::Parent, Reason::JoinGivenUp);
        }
        let returned_by = |name: &Arc<str>| match success.name.0 == *name {
            true => Some(&returned),
            false => known?.returned.get(known?.parents.iter().position(|parent| parent.0 == *name)?),
        };
        // In the order in which the parents are listed, so that the outcome does not depend on who was faster.
        let all: Option<Vec<&Text>> = after.parents.iter().map(returned_by).collect();
        let is_complete = all.is_some();
        let params = match all {
            _ if known.is_some_and(|join| join.called) => None,
            _ if after.any => Some(success.returned.clone()),
            all => all.map(params::merge),
        };
        self.journal.emit(Event::ParentArrived(ParentArrived {
            job: child,
            instant,
            trigger: trigger.clone(),
            parent: success.name.clone(),
            returned,
            calls: params.is_some(),
        }));
        if is_complete {
            let closed = JoinClosed { job: child, instant, trigger, bars_latecomers: false };
            self.journal.emit(Event::JoinClosed(closed));
        }
        if let Some(params) = params {
            // The child's key must not depend on which parent was last.
            self.call_child(child, success, 0, params);
        }
        self.give_up_joins(child);
    }

    fn call_child(
        &mut self,
        child: JobId,
        success: &Success,
        forks: u32,
        params: Result<Option<Text>, TooLarge>,
    ) {
        let Some(job) = self.state().jobs().get(&child) else { return };
        let reason = match params {
            _ if job.pause().is_some() => Reason::Paused,
            _ if job.runs.len() >= limits::OPEN_RUNS => Reason::QueueFull,
            Err(TooLarge) => Reason::ParamsTooLarge,
            Ok(params) => {
                let (trigger, parent) = (success.trigger.clone(), Some(success.run));
                let details = RunDetails { trigger, params, parent, forks, ..RunDetails::default() };
                self.open_run(child, success.instant, Cause::Parent, Some(details));
                return;
            }
        };
        self.decline(child, success.instant, Cause::Parent, reason);
    }

    pub(super) fn decline(&mut self, job: JobId, instant: WallTime, cause: Cause, reason: Reason) {
        let verdict = Verdict::new(RunState::Skipped, reason);
        self.journal.emit(Event::Declined(Declined { job, instant, cause, verdict }));
    }

    pub(super) fn watch_joins(&mut self, job: &Job) {
        if let Some(oldest) = job.joins().first() {
            self.alarms.set(oldest.opened_at + limits::JOIN_WINDOW, Alarm::Join(job.id));
        }
    }

    /// Closes the job's joins that are too old or too many.
    pub(super) fn give_up_joins(&mut self, id: JobId) {
        while let Some(job) = self.journal.state().jobs().get(&id)
            && let Some(oldest) = job.joins().first()
        {
            let deadline = oldest.opened_at + limits::JOIN_WINDOW;
            if job.joins().len() <= limits::JOINS && self.now.wall < deadline {
                return self.alarms.set(deadline, Alarm::Join(id));
            }
            self.alarms.clear(deadline, Alarm::Join(id));
            let (instant, trigger, called) = (oldest.instant, oldest.trigger.clone(), oldest.called);
            self.journal.emit(Event::JoinClosed(JoinClosed {
                job: id,
                instant,
                trigger,
                bars_latecomers: called,
            }));
            if !called {
                self.decline(id, instant, Cause::Parent, Reason::JoinGivenUp);
            }
        }
    }
}
