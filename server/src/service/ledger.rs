//! Runs and ranges, from both places that hold them: `State` has the open ones, and history the rest.
//!
//! The state is taken first, and decides. History is at least as new, so whatever has left the state is there; what
//! history has of a run that is still open in the state, or that the state does not know yet, is left out. The two
//! together are therefore one moment's list, with nothing twice and nothing missing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sched_core::id::{JobId, RunId};
use sched_core::job::JobSpec;
use sched_core::model::{Gap, Job, OpenRun, Run, RunState};
use sched_core::planner::find_job;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_proto as proto;

use super::{Result, present};
use crate::history::{Filter, Finished, Found, View};

/// A run or a range, wherever it is held.
pub enum Entry<'a> {
    Open(&'a OpenRun),
    Growing(&'a Job, &'a Gap),
    Ended(Found),
}

impl Entry<'_> {
    pub fn id(&self) -> RunId {
        self.run().map(|run| run.id).or(self.gap().map(|gap| gap.id)).unwrap_or_default()
    }

    pub fn run(&self) -> Option<&Run> {
        match self {
            Entry::Open(OpenRun { run, .. }) | Entry::Ended(Found { finished: Finished::Run(run), .. }) => {
                Some(run)
            }
            _ => None,
        }
    }

    pub fn gap(&self) -> Option<&Gap> {
        match self {
            Entry::Growing(_, gap) => Some(gap),
            Entry::Ended(Found { finished: Finished::Gap(gap), .. }) => Some(gap),
            _ => None,
        }
    }

    pub fn namespace(&self) -> &str {
        match self {
            Entry::Open(OpenRun { spec, .. }) | Entry::Growing(Job { spec, .. }, _) => &spec.namespace,
            Entry::Ended(found) => &found.namespace,
        }
    }
}

/// A state, and a view of history that was taken after it.
#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub state: &'a State,
    pub view: &'a View,
}

impl<'a> Ledger<'a> {
    /// Shows what the filter admits, from this id down, until told to stop.
    pub fn each(
        &self,
        filter: &Filter,
        from: RunId,
        mut visit: impl FnMut(Entry<'a>) -> ControlFlow<()>,
    ) -> Result<()> {
        let (state, from) = (self.state, from.min(self.state.counters().run));
        let growing = self.growing(filter);
        let admitted = |(job, gap): &(&Job, &Gap)| {
            filter.worker.is_none()
                && filter.admits(&job.spec.namespace, job.id, gap.verdict.state, gap.first..=gap.last)
        };
        let mut gaps = growing.range(..=from).rev().map(|(_, gap)| *gap).filter(admitted).peekable();
        let mut open = state.runs().values_down_from(from).filter(|open| admits(filter, open)).peekable();
        // Shows what the state holds above an id.
        let mut held_above = |id: RunId, visit: &mut dyn FnMut(Entry<'a>) -> ControlFlow<()>| loop {
            let next_gap = gaps.peek().map_or(id, |(_, gap)| gap.id.max(id));
            if let Some(open) = open.next_if(|open| open.run.id > next_gap) {
                visit(Entry::Open(open))?;
            } else if let Some((job, gap)) = gaps.next_if(|(_, gap)| gap.id > id) {
                visit(Entry::Growing(job, gap))?;
            } else {
                return ControlFlow::Continue(());
            }
        };
        let mut flow = ControlFlow::Continue(());
        let is_open = |state: &RunState| matches!(state, RunState::Waiting | RunState::Running);
        if filter.states.is_empty() || !filter.states.iter().all(is_open) {
            self.view.runs(filter, from, |found| {
                let entry = Entry::Ended(found);
                if !state.runs().contains_key(&entry.id()) && !growing.contains_key(&entry.id()) {
                    flow = held_above(entry.id(), &mut visit);
                    flow = if flow.is_break() { flow } else { visit(entry) };
                }
                flow
            })?;
        }
        if flow.is_continue() {
            let _ = held_above(RunId(0), &mut visit);
        }
        Ok(())
    }

    /// The ranges that are still growing, of the jobs that the filter may admit.
    fn growing(&self, filter: &Filter) -> BTreeMap<RunId, (&'a Job, &'a Gap)> {
        let jobs = self.state.jobs();
        let with_gap = |job: &'a Job| job.gap().map(|gap| (gap.id, (job, gap)));
        match &filter.jobs[..] {
            [] => jobs.values().filter_map(with_gap).collect(),
            some => some.iter().filter_map(|id| jobs.get(id)).filter_map(with_gap).collect(),
        }
    }

    pub fn get(&self, id: RunId) -> Result<Option<Entry<'a>>> {
        if let Some(open) = self.state.runs().get(&id) {
            return Ok(Some(Entry::Open(open)));
        }
        let growing =
            || self.growing(&Filter::default()).remove(&id).map(|(job, gap)| Entry::Growing(job, gap));
        Ok(self.view.run(id)?.map(Entry::Ended).or_else(growing))
    }

    /// The ids that a job of this name has, and has had.
    pub fn ids_named(&self, namespace: &str, name: &str) -> Result<Vec<JobId>> {
        let mut ids = self.view.deleted_named(namespace, name)?;
        match ids.is_empty() {
            true => ids.push(find_job(self.state, namespace, name)?.id),
            false => ids.extend(self.state.job_named(namespace, name).map(|job| job.id)),
        }
        Ok(ids)
    }

    /// An entry as callers see it, without its shards and its trace.
    pub fn present(&self, entry: &Entry, now: WallTime) -> Result<proto::Run> {
        Ok(match entry {
            Entry::Open(open) => present::open_run(self.state, open, now),
            Entry::Growing(job, gap) => present::gap(gap, &job.spec),
            Entry::Ended(found @ Found { finished: Finished::Run(run), .. }) => {
                present::run(run, &*self.spec(run.job, found)?)
            }
            Entry::Ended(found @ Found { finished: Finished::Gap(gap), .. }) => {
                present::gap(gap, &*self.spec(gap.job, found)?)
            }
        })
    }

    /// The job's definition, or just its name if it has been deleted.
    fn spec(&self, job: JobId, found: &Found) -> Result<Cow<'a, JobSpec>> {
        if let Some(job) = self.state.jobs().get(&job) {
            return Ok(Cow::Borrowed(&job.spec));
        }
        let name =
            self.view.deletion(job)?.map_or_else(|| format!("#{job}").into(), |deletion| deletion.name.0);
        Ok(Cow::Owned(JobSpec { namespace: found.namespace.clone(), ..JobSpec::new(name) }))
    }
}

fn admits(filter: &Filter, OpenRun { spec, run }: &OpenRun) -> bool {
    let ran_on = |name: &String| present::attempts(run).any(|placed| *placed.attempt.worker_name == **name);
    filter.admits(&spec.namespace, run.job, run.state, run.instant..=run.instant)
        && filter.worker.as_ref().is_none_or(ran_on)
}
