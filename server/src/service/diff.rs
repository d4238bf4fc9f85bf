//! What an apply would change, in terms that a person can review.

use std::sync::Arc;

use sched_core::job::{Calendar, FieldChange, JobFile, JobSpec, diff};
use sched_core::model::Job;
use sched_core::planner::{Change, timetable};
use sched_core::schedule::Timetable;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_proto as proto;
use serde::Serialize;

use super::present;

const FIRES: usize = 3;

/// A file, beside the state that it is to be applied to.
pub struct Diff<'a> {
    pub state: &'a State,
    pub file: &'a JobFile,
    pub now: WallTime,
}

/// What a change does to which thing: its kind, its action, and the thing's namespace and name.
pub type Heading<'a> = (&'static str, &'static str, &'a Arc<str>, &'a Arc<str>);

impl<'a> Diff<'a> {
    pub fn heading(&self, change: &Change) -> Option<Heading<'a>> {
        let of_job = |action, spec: &'a JobSpec| Some(("job", action, &spec.namespace, &spec.name));
        let action = |exists: bool| if exists { "edit" } else { "create" };
        match *change {
            Change::Create { index } => of_job("create", &self.file.jobs[index]),
            Change::Edit { index, .. } => of_job("edit", &self.file.jobs[index]),
            Change::Pause { index, paused, .. } => {
                of_job(if paused { "pause" } else { "resume" }, &self.file.jobs[index])
            }
            Change::Prune { job } => of_job("delete", &self.state.jobs().get(&job)?.spec),
            Change::Calendar { index } => {
                let Calendar { namespace, name, .. } = &self.file.calendars[index];
                Some(("calendar", action(self.state.calendar(namespace, name).is_some()), namespace, name))
            }
            Change::Channel { index } => {
                let (namespace, name) =
                    (&self.file.channels[index].namespace, &self.file.channels[index].name);
                Some(("channel", action(self.state.channel(namespace, name).is_some()), namespace, name))
            }
        }
    }

    pub fn describe(&self, change: &Change) -> Option<proto::Change> {
        let (kind, action, namespace, name) = self.heading(change)?;
        let old_job = self.state.job_named(namespace, name);
        let details = match *change {
            Change::Create { index } | Change::Edit { index, .. } | Change::Pause { index, .. } => {
                let mut details = self.of_job(old_job, Some(&self.file.jobs[index]));
                details.fields.retain(|_| action == "edit");
                details
            }
            Change::Prune { .. } => self.of_job(old_job, None),
            Change::Calendar { index } => {
                let old = self.state.calendar(namespace, name);
                let fields = old.map(|old| fields(&**old, &self.file.calendars[index])).unwrap_or_default();
                proto::Change { fields, ..proto::Change::default() }
            }
            // A diff ends up in the logs of whatever deploys the file, where a channel's secrets must not.
            Change::Channel { index } => {
                let (old, new) = (self.state.channel(namespace, name), self.file.channels[index].redacted());
                let fields = old.map(|old| fields(&old.redacted(), &new)).unwrap_or_default();
                proto::Change { fields, ..proto::Change::default() }
            }
        };
        let (kind, action, namespace, name) =
            (kind.into(), action.into(), namespace.to_string(), name.to_string());
        Some(proto::Change { kind, action, namespace, name, ..details })
    }

    fn of_job(&self, old: Option<&Job>, new: Option<&JobSpec>) -> proto::Change {
        let was_paused = old.is_some_and(|job| job.pause().is_some());
        let before = old.filter(|_| !was_paused).map(|job| (&*job.spec, timetable(self.state, &job.spec)));
        let after =
            new.filter(|spec| !spec.paused.unwrap_or(was_paused)).map(|spec| (spec, self.timetable(spec)));
        let fires = |side: Option<(&JobSpec, Option<Timetable>)>| {
            side.map(|(spec, timetable)| present::fires(spec, timetable.as_ref(), self.now, FIRES))
                .unwrap_or_default()
        };
        let both =
            old.zip(new).map(|(old, new)| fields(&*old.spec, &JobSpec { paused: None, ..new.clone() }));
        proto::Change {
            fields: both.unwrap_or_default(),
            fires_before: fires(before),
            fires_after: fires(after),
            timezone: new
                .or(old.map(|job| &*job.spec))
                .map(|spec| spec.timezone.name().into())
                .unwrap_or_default(),
            ..proto::Change::default()
        }
    }

    /// The job's timetable once the file's own calendars are in force.
    fn timetable(&self, spec: &JobSpec) -> Option<Timetable> {
        let named = |calendar: &&Calendar| {
            calendar.namespace == spec.namespace && Some(&calendar.name) == spec.calendar.as_ref()
        };
        match self.file.calendars.iter().find(named) {
            Some(calendar) => Timetable::compile(spec, Some(calendar)).ok(),
            None => timetable(self.state, spec),
        }
    }
}

/// The fields in which two definitions differ.
pub fn fields<T: Serialize>(before: &T, after: &T) -> Vec<proto::FieldChange> {
    let show = |FieldChange { field, old, new }| proto::FieldChange {
        field,
        before: old.as_ref().map(proto::Json::of),
        after: new.as_ref().map(proto::Json::of),
    };
    diff(before, after).into_iter().map(show).collect()
}
