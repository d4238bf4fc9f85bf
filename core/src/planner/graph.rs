//! Checks the `after` graph as it would be after an apply: every parent exists, there is no cycle, and the parents
//! of each join can succeed for one and the same instant.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::explain::{did_you_mean, refuse};
use crate::job::{Calendar, JobSpec};
use crate::model::{Code, Job, Refusal};
use crate::schedule::{Timetable, TimetableKey};
use crate::state::State;
use crate::time::{Span, WallTime};

/// Leaps from one parent's next instant to another's before a join is held never to meet. Daily schedules get
/// through more than ten years in this many.
const LEAPS: usize = 4096;
/// A job with more origins than this is taken to meet anything, which keeps the check linear.
const ORIGINS: usize = 64;

type Key<'a> = (&'a str, &'a str);

fn key(spec: &JobSpec) -> Key<'_> {
    (&spec.namespace, &spec.name)
}

fn parents(spec: &JobSpec) -> impl Iterator<Item = Key<'_>> {
    spec.after.iter().flat_map(|after| &after.parents).map(|name| (&*spec.namespace, &**name))
}

/// Where a run's instant can first have come from.
#[derive(Clone, Copy)]
enum Origin<'a> {
    /// A schedule of this job, or someone triggering it.
    Job(&'a JobSpec),
    Event(&'a str),
}

impl PartialEq for Origin<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Origin::Job(one), Origin::Job(other)) => one.name == other.name,
            (Origin::Event(one), Origin::Event(other)) => one == other,
            _ => false,
        }
    }
}

type Origins<'a> = Rc<Vec<Origin<'a>>>;

/// The cluster's jobs and calendars with an apply's changes laid over them.
pub(super) struct Draft<'a> {
    state: &'a State,
    calendars: &'a [Calendar],
    /// `None` for a job that is to be deleted.
    changed: FxHashMap<Key<'a>, Option<&'a JobSpec>>,
    /// Whether anything that the graph depends on has changed.
    reshaped: bool,
    /// Whether a parent that is not found may be in a cluster, with any schedule.
    is_partial: bool,
}

/// Refuses a cycle among these jobs, which no cluster could accept. It takes no other job into account.
pub fn check_cycles(jobs: &[JobSpec]) -> Result<(), Refusal> {
    let state = State::default();
    let mut draft = Draft { is_partial: true, ..Draft::new(&state, &[]) };
    jobs.iter().filter(|spec| spec.after.is_some()).for_each(|spec| draft.put(spec, None));
    draft.check(WallTime::default())
}

impl<'a> Draft<'a> {
    pub fn new(state: &'a State, calendars: &'a [Calendar]) -> Draft<'a> {
        Draft { state, calendars, changed: FxHashMap::default(), reshaped: false, is_partial: false }
    }

    pub fn put(&mut self, spec: &'a JobSpec, existing: Option<&Job>) {
        self.reshaped |= existing.map_or(spec.after.is_some(), |job| {
            let old = &job.spec;
            old.after != spec.after
                || old.on_event != spec.on_event
                || TimetableKey::of(old) != TimetableKey::of(spec)
        });
        self.changed.insert(key(spec), Some(spec));
    }

    pub fn remove(&mut self, spec: &'a JobSpec) {
        self.reshaped = true;
        self.changed.insert(key(spec), None);
    }

    pub fn calendar(&self, spec: &JobSpec) -> Option<&'a Calendar> {
        let name = spec.calendar.as_ref()?;
        let listed = self.calendars.iter().find(|it| it.namespace == spec.namespace && it.name == *name);
        listed.or_else(|| self.state.calendar(&spec.namespace, name).map(|calendar| &**calendar))
    }

    fn get(&self, key: Key<'a>) -> Option<&'a JobSpec> {
        let stored = || self.state.job_named(key.0, key.1).map(|job| &*job.spec);
        self.changed.get(&key).copied().unwrap_or_else(stored)
    }

    /// Walks up from each job that has parents, without recursion, since a chain can be as long as the file.
    pub fn check(&self, now: WallTime) -> Result<(), Refusal> {
        if !self.reshaped {
            return Ok(());
        }
        let stored = self
            .state
            .dependents()
            .map(|job| &*job.spec)
            .filter(|spec| !self.changed.contains_key(&key(spec)));
        // `None` while the job is on the path being walked.
        let mut origins: FxHashMap<Key<'a>, Option<Origins<'a>>> = FxHashMap::default();
        for start in
            self.changed.values().flatten().copied().filter(|spec| spec.after.is_some()).chain(stored)
        {
            if origins.contains_key(&key(start)) {
                continue;
            }
            origins.insert(key(start), None);
            let mut path = vec![(start, parents(start))];
            while let Some((spec, unvisited)) = path.last_mut() {
                let spec = *spec;
                let Some(parent) = unvisited.next() else {
                    let inherited: Vec<&Origins> =
                        parents(spec).filter_map(|key| origins.get(&key)?.as_ref()).collect();
                    self.check_join(spec, &inherited, now)?;
                    let own = own_origins(spec, &inherited);
                    origins.insert(key(spec), Some(own));
                    path.pop();
                    continue;
                };
                match origins.get(&parent) {
                    Some(Some(_)) => {}
                    Some(None) => return Err(cycle(spec, parent, path.iter().map(|(spec, _)| &*spec.name))),
                    None if self.is_partial && self.get(parent).is_none() => {}
                    None => {
                        let found = self.get(parent).ok_or_else(|| self.missing(spec, parent))?;
                        origins.insert(parent, None);
                        path.push((found, parents(found)));
                    }
                }
            }
        }
        Ok(())
    }

    fn missing(&self, child: &JobSpec, parent: Key<'a>) -> Refusal {
        let (namespace, name) = parent;
        if self.changed.contains_key(&parent) {
            return refuse(
                Code::Conflict,
                child,
                format!("after: its parent `{name}` would be pruned; keep that in the file"),
            );
        }
        let listed = self
            .changed
            .values()
            .flatten()
            .filter(|spec| *spec.namespace == *namespace)
            .map(|spec| &*spec.name);
        let names = listed.chain(self.state.jobs_in(namespace).map(|job| &*job.spec.name));
        let hint =
            did_you_mean(name, names).unwrap_or_else(|| "a parent must be in the same namespace".to_owned());
        refuse(Code::Invalid, child, format!("after: there is no job `{name}`; {hint}"))
    }

    fn check_join(&self, spec: &JobSpec, parents: &[&Origins<'a>], now: WallTime) -> Result<(), Refusal> {
        let (Some(after), [first, _, ..]) = (&spec.after, parents) else { return Ok(()) };
        let shared = |origin: &Origin| parents.iter().all(|origins| origins.contains(origin));
        // A join that this apply does not bear on is not its fault, even if its schedules have since run out.
        let is_changed = |spec: &JobSpec| self.changed.contains_key(&key(spec));
        let mut all = parents.iter().flat_map(|origins| origins.iter());
        let concerned = is_changed(spec)
            || self::parents(spec).any(|parent| self.changed.contains_key(&parent))
            || all.any(|origin| matches!(origin, Origin::Job(spec) if is_changed(spec)));
        let countless = parents.iter().any(|origins| origins.len() > ORIGINS);
        if after.any
            || self.is_partial
            || !concerned
            || countless
            || first.iter().any(shared)
            || self.schedules_meet(parents, now)
        {
            return Ok(());
        }
        let why = "after: its parents never run for the same instant, so it would never fire; \
                   give them one schedule, event or ancestor, or use `after: {any: [...]}`";
        Err(refuse(Code::Invalid, spec, why))
    }

    fn schedules_meet(&self, parents: &[&Origins<'a>], now: WallTime) -> bool {
        let timetable = |origin: &Origin| match origin {
            // The instants of a `delay` job are wherever its runs happen to end.
            Origin::Job(spec) if spec.delay.is_none() && TimetableKey::of(spec).is_some() => {
                Timetable::compile(spec, self.calendar(spec)).ok()
            }
            _ => None,
        };
        let parents: Vec<Vec<Timetable>> =
            parents.iter().map(|it| it.iter().filter_map(timetable).collect()).collect();
        let mut after = now;
        for _ in 0..LEAPS {
            let next =
                |timetables: &Vec<Timetable>| timetables.iter().filter_map(|it| it.next_after(after)).min();
            let Some(nexts) = parents.iter().map(next).collect::<Option<Vec<WallTime>>>() else {
                return false;
            };
            let latest = nexts.iter().copied().fold(after, WallTime::max);
            if nexts.iter().all(|next| *next == latest) {
                return true;
            }
            after = latest - Span::from_millis(1);
        }
        false
    }
}

fn own_origins<'a>(spec: &'a JobSpec, inherited: &[&Origins<'a>]) -> Origins<'a> {
    let itself = (inherited.is_empty() || TimetableKey::of(spec).is_some()).then_some(Origin::Job(spec));
    let event = spec.on_event.as_deref().map(Origin::Event);
    if let ([only], None, None) = (inherited, itself, event) {
        return Rc::clone(only);
    }
    let mut origins: Vec<Origin> = itself.into_iter().chain(event).collect();
    for origin in inherited.iter().flat_map(|origins| origins.iter()) {
        if origins.len() <= ORIGINS && !origins.contains(origin) {
            origins.push(*origin);
        }
    }
    Rc::new(origins)
}

fn cycle<'a>(spec: &JobSpec, parent: Key<'a>, path: impl Iterator<Item = &'a str>) -> Refusal {
    let mut names: Vec<&str> = path.skip_while(|name| *name != parent.1).collect();
    if names.len() > 10 {
        names.splice(5..names.len() - 4, ["..."]);
    }
    let why =
        format!("after: there is a cycle, {} after {}; remove one of these", names.join(" after "), parent.1);
    refuse(Code::Invalid, spec, why)
}
