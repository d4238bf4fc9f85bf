//! Answers in words: what a name was probably meant to be, and what a run is waiting for.

use std::fmt;
use std::sync::Arc;

use super::overlap;
use crate::event::Named;
use crate::id::RunId;
use crate::job::{Calendar, Channel, JobSpec, nearest};
use crate::limits;
use crate::model::{Code, Job, OpenRun, Refusal, ShardState};
use crate::state::State;
use crate::time::WallTime;
use crate::wire::Text;

/// Names compared for a suggestion, so that a typo cannot hold up a leader that has a million jobs.
const COMPARED: usize = 2_000;

pub(super) fn did_you_mean<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(wanted, names.into_iter().take(COMPARED)).map(|name| format!("did you mean `{name}`?"))
}

/// A refusal that is about one job.
pub(super) fn refuse(code: Code, spec: &JobSpec, why: impl fmt::Display) -> Refusal {
    Refusal { code, message: format!("job `{}`: {why}", spec.name), job: Some(Text(spec.name.clone())) }
}

/// The job of this name, or a refusal that suggests the nearest.
pub fn find_job<'a>(state: &'a State, namespace: &str, name: &str) -> Result<&'a Job, Refusal> {
    state.job_named(namespace, name).ok_or_else(|| {
        use std::ops::Bound::{Excluded, Included, Unbounded};
        // The neighbours in sorted order come first, as they share the longest prefix.
        let near = state.names().get(namespace).into_iter().flat_map(|names| {
            let before = names.range::<_, str>((Unbounded, Excluded(name))).rev().take(COMPARED / 2);
            before.chain(names.range::<_, str>((Included(name), Unbounded))).map(|(name, _)| &**name)
        });
        not_found("job", namespace, name, near)
    })
}

pub(super) fn find_calendar<'a>(state: &'a State, named: &Named) -> Result<&'a Arc<Calendar>, Refusal> {
    state.calendar(&named.namespace.0, &named.name.0).ok_or_else(|| {
        let near = state.calendars().filter(|it| it.namespace == named.namespace.0).map(|it| &*it.name);
        not_found("calendar", &named.namespace, &named.name, near)
    })
}

pub fn find_channel<'a>(state: &'a State, named: &Named) -> Result<&'a Arc<Channel>, Refusal> {
    state.channel(&named.namespace.0, &named.name.0).ok_or_else(|| {
        let near = state.channels().filter(|it| it.namespace == named.namespace.0).map(|it| &*it.name);
        not_found("channel", &named.namespace, &named.name, near)
    })
}

fn not_found<'a>(noun: &str, namespace: &str, name: &str, near: impl Iterator<Item = &'a str>) -> Refusal {
    let hint = did_you_mean(name, near).unwrap_or_else(|| format!("see `schedctl {noun} list`"));
    let name = name[..name.floor_char_boundary(limits::NAME_BYTES)].escape_debug();
    Refusal::new(Code::NotFound, format!("there is no {noun} `{name}` in namespace `{namespace}`; {hint}"))
}

pub(super) fn find_run(state: &State, id: RunId) -> Result<&OpenRun, Refusal> {
    state.runs().get(&id).ok_or_else(|| match id <= state.counters().run {
        true => Refusal::new(Code::Conflict, format!("run {id} is not open; see `schedctl run get {id}`")),
        false => Refusal::new(Code::NotFound, format!("there is no run {id}; see `schedctl run list`")),
    })
}

/// Why a shard of an open run is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The cluster was restored and has not been released.
    Held,
    /// An earlier run of the job must end first.
    Turn(RunId),
    Backoff(WallTime),
    /// No worker of the job's app has what the job needs.
    NoWorker,
    /// The workers that could run it are full, or reconnecting.
    Capacity,
}

impl fmt::Display for Wait {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wait::Held => formatter.write_str("waiting for the restored cluster to be released"),
            Wait::Turn(run) => write!(formatter, "waiting for run {run} to end"),
            Wait::Backoff(until) => write!(formatter, "waiting to retry at {until}"),
            Wait::NoWorker => formatter.write_str("waiting for a worker"),
            Wait::Capacity => formatter.write_str("waiting for a free slot on a connected worker"),
        }
    }
}

/// What the run is waiting for, or `None` if nothing of it waits.
pub fn wait_of(state: &State, OpenRun { spec, run }: &OpenRun, now: WallTime) -> Option<Wait> {
    let ready = run.shards.iter().filter(|shard| shard.state == ShardState::Ready);
    let earliest = ready.map(|shard| shard.not_before()).min();
    if run.stopping().is_some() || earliest.is_none() && !run.shards.is_empty() {
        return None;
    }

    let ahead = state.jobs().get(&run.job).filter(|_| !run.has_started()).and_then(|job| {
        let in_turn = job.runs.iter().take(overlap::concurrency(&job.spec)).any(|id| *id == run.id);
        job.runs.first().filter(|_| !in_turn)
    });
    Some(if state.counters().held_since.is_some() {
        Wait::Held
    } else if let Some(first) = ahead {
        Wait::Turn(*first)
    } else if let Some(until) = earliest.flatten().filter(|until| *until > now) {
        Wait::Backoff(until)
    } else if state.workers().values().any(|worker| worker.takes(run.job) && worker.suits(spec, run.step())) {
        Wait::Capacity
    } else {
        Wait::NoWorker
    })
}
