//! What applying a file would change, and whether it may. A dry run and the planner ask the same question here.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::explain::{did_you_mean, refuse};
use super::graph;
use crate::id::JobId;
use crate::job::{Action, Calendar, JobSpec};
use crate::limits;
use crate::message::Apply;
use crate::model::{Code, Job, Refusal, Source};
use crate::schedule::{Timetable, TimetableKey};
use crate::state::State;
use crate::time::WallTime;

/// One thing that an apply changes. Each index is into the file's jobs, calendars or channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Create {
        index: usize,
    },
    Edit {
        index: usize,
        job: JobId,
    },
    /// It may stand beside an edit of the same job.
    Pause {
        index: usize,
        job: JobId,
        paused: bool,
    },
    Prune {
        job: JobId,
    },
    Calendar {
        index: usize,
    },
    Channel {
        index: usize,
    },
}

/// The changes that an apply makes, or why none of it is applied.
pub fn review(state: &State, apply: &Apply, now: WallTime) -> Result<Vec<Change>, Refusal> {
    let mut changes = shared_changes(state, apply);
    let mut draft = graph::Draft::new(state, &apply.file.calendars);
    let (mut listed, mut firing) = (FxHashSet::default(), FxHashSet::default());
    for (index, spec) in apply.file.jobs.iter().enumerate() {
        if !listed.insert((&*spec.namespace, &*spec.name)) {
            return Err(refuse(Code::Invalid, spec, "it is defined twice; rename or remove one"));
        }
        let existing = state.job_named(&spec.namespace, &spec.name);
        check_version(apply, spec, existing)?;
        if existing.is_some() && apply.if_absent {
            continue;
        }
        if existing.is_none_or(|job| !is_same(&job.spec, spec)) {
            check_owner(apply, spec, existing)?;
            check_channels(state, apply, spec)?;
            let key = TimetableKey::of(spec);
            // A schedule that has run its course is no fault in a job that already has it.
            let is_new = key != existing.and_then(|job| TimetableKey::of(&job.spec));
            if is_new && key.is_some_and(|key| firing.insert(key)) {
                check_fires(spec, find_calendar(state, &draft, spec)?, now)?;
            }
            changes
                .push(existing.map_or(Change::Create { index }, |job| Change::Edit { index, job: job.id }));
            draft.put(spec, existing);
        }
        if let Some((job, paused)) =
            existing.zip(spec.paused).filter(|(job, paused)| job.pause().is_some() != *paused)
        {
            check_owner(apply, spec, existing)?;
            changes.push(Change::Pause { index, job: job.id, paused });
        }
    }
    if apply.prune {
        let namespaces: FxHashSet<&str> = listed.iter().map(|(namespace, _)| *namespace).collect();
        let jobs = namespaces.iter().flat_map(|namespace| state.jobs_in(namespace));
        for job in jobs.filter(|job| {
            job.source == Source::File && !listed.contains(&(&job.spec.namespace, &job.spec.name))
        }) {
            changes.push(Change::Prune { job: job.id });
            draft.remove(&job.spec);
        }
    }
    check_count(state, &changes)?;
    draft.check(now)?;
    Ok(changes)
}

fn shared_changes(state: &State, apply: &Apply) -> Vec<Change> {
    let calendars = apply.file.calendars.iter().enumerate().filter_map(|(index, new)| {
        let keep =
            state.calendar(&new.namespace, &new.name).is_some_and(|old| apply.if_absent || **old == *new);
        (!keep).then_some(Change::Calendar { index })
    });
    let channels = apply.file.channels.iter().enumerate().filter_map(|(index, new)| {
        let keep =
            state.channel(&new.namespace, &new.name).is_some_and(|old| apply.if_absent || **old == *new);
        (!keep).then_some(Change::Channel { index })
    });
    calendars.chain(channels).collect()
}

fn is_same(stored: &JobSpec, new: &JobSpec) -> bool {
    if new.paused.is_none() {
        return stored == new;
    }
    let mut new = new.clone();
    new.paused = None;
    *stored == new
}

fn check_version(apply: &Apply, spec: &JobSpec, existing: Option<&Job>) -> Result<(), Refusal> {
    let why = match (apply.expect_version, existing) {
        (Some(0), Some(_)) => "it exists already; edit it, or choose another name".to_owned(),
        (Some(1..), None) => "it has been deleted meanwhile".to_owned(),
        (Some(expected), Some(job)) if expected != job.version => {
            format!(
                "this edit is based on version {expected}, and it is now at {}; read it again",
                job.version
            )
        }
        _ => return Ok(()),
    };
    Err(refuse(Code::Conflict, spec, why))
}

fn check_owner(apply: &Apply, spec: &JobSpec, existing: Option<&Job>) -> Result<(), Refusal> {
    let Some((apps, job)) = apply.only_handlers_of.as_ref().zip(existing) else { return Ok(()) };
    let handlers = (0..job.spec.step_count()).all(|step| matches!(job.spec.action(step), Action::Handler(_)));
    if handlers && (apps.is_empty() || apps.iter().any(|app| app.0 == job.spec.app)) {
        return Ok(());
    }
    Err(refuse(Code::Forbidden, spec, "a worker may overwrite only the `handler` jobs of its own apps"))
}

fn check_channels(state: &State, apply: &Apply, spec: &JobSpec) -> Result<(), Refusal> {
    for wanted in spec.alert.iter().flat_map(|alert| alert.to.iter().flatten()) {
        let channels = apply.file.channels.iter().chain(state.channels().map(Arc::as_ref));
        let names: Vec<&str> =
            channels.filter(|it| it.namespace == spec.namespace).map(|it| &*it.name).collect();
        if !names.contains(&wanted.as_str()) {
            let hint =
                did_you_mean(wanted, names).unwrap_or_else(|| "define it under `channels:`".to_owned());
            return Err(refuse(
                Code::Invalid,
                spec,
                format!("alert: there is no channel `{wanted}`; {hint}"),
            ));
        }
    }
    Ok(())
}

fn find_calendar<'a>(
    state: &State,
    draft: &graph::Draft<'a>,
    spec: &JobSpec,
) -> Result<Option<&'a Calendar>, Refusal> {
    let Some(wanted) = &spec.calendar else { return Ok(None) };
    draft.calendar(spec).map(Some).ok_or_else(|| {
        let names = state.calendars().filter(|it| it.namespace == spec.namespace).map(|it| &*it.name);
        let hint = did_you_mean(wanted, names).unwrap_or_else(|| "define it under `calendars:`".to_owned());
        refuse(Code::Invalid, spec, format!("calendar: there is no calendar `{wanted}`; {hint}"))
    })
}

fn check_fires(spec: &JobSpec, calendar: Option<&Calendar>, now: WallTime) -> Result<(), Refusal> {
    let timetable =
        Timetable::compile(spec, calendar).map_err(|error| refuse(Code::Invalid, spec, error.to_string()))?;
    let why = match spec.at.as_deref().copied() {
        _ if timetable.next_after(now).is_some() => return Ok(()),
        Some(at) if at <= now => {
            format!("at: {at} is in the past; to run a job now use `schedctl job trigger`")
        }
        _ => "its schedule never fires; check it beside `starts`, `ends` and `calendar`".to_owned(),
    };
    Err(refuse(Code::Invalid, spec, why))
}

fn check_count(state: &State, changes: &[Change]) -> Result<(), Refusal> {
    let created = changes.iter().filter(|change| matches!(change, Change::Create { .. })).count();
    let pruned = changes.iter().filter(|change| matches!(change, Change::Prune { .. })).count();
    let total = state.jobs().len() + created - pruned;
    if total > limits::JOBS {
        let message =
            format!("this would make {total} jobs, over the limit of {}; delete some first", limits::JOBS);
        return Err(Refusal::new(Code::Limit, message));
    }
    Ok(())
}
