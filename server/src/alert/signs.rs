//! What is wrong with a job, as the state shows it at one moment.

use sched_core::id::RunId;
use sched_core::model::{Job, Reason, RunState, Trouble};
use sched_core::planner::{Wait, wait_of};
use sched_core::state::State;
use sched_core::time::{Span, WallTime};

/// A run waits this long before the lack of a worker is news, so that restarting one is not.
const WORKER_GRACE: Span = Span::from_secs(15);

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    Failed = 0,
    TimedOut = 1,
    Lost = 2,
    Missed = 3,
    NoWorker = 4,
    NoSuccess = 5,
}

impl Kind {
    pub fn of(trouble: &Trouble) -> Kind {
        match (trouble.verdict.state, trouble.verdict.reason) {
            (RunState::Missed, _) => Kind::Missed,
            (_, Reason::TimedOut) => Kind::TimedOut,
            (_, Reason::Lost) => Kind::Lost,
            _ => Kind::Failed,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Failed => "failed",
            Kind::TimedOut => "timed out",
            Kind::Lost => "lost",
            Kind::Missed => "missed",
            Kind::NoWorker => "no worker",
            Kind::NoSuccess => "no success",
        }
    }
}

#[derive(Default)]
pub struct Signs<'a> {
    /// The latest failure or miss, which a success may have followed.
    pub trouble: Option<&'a Trouble>,
    /// The run that waits for a worker, and since when.
    pub stranded: Option<(RunId, WallTime)>,
    /// When `no_success_for` ran out.
    pub overdue_since: Option<WallTime>,
}

impl<'a> Signs<'a> {
    pub fn of(state: &State, job: &'a Job, now: WallTime) -> Signs<'a> {
        let patience = job.spec.alert.as_ref().and_then(|alert| alert.no_success_for);
        let deadline = patience.map(|patience| job.last_success_at.unwrap_or(job.updated_at) + patience);
        Signs {
            trouble: job.trouble(),
            stranded: stranded(state, job, now),
            overdue_since: deadline.filter(|deadline| *deadline <= now),
        }
    }

    /// Failures and misses in the job's life.
    pub fn troubles(&self) -> u64 {
        self.trouble.map_or(0, |trouble| trouble.total)
    }

    /// What is wrong apart from failures and misses, each with when it began.
    pub fn conditions(&self) -> impl Iterator<Item = (Kind, WallTime)> + use<> {
        let stranded = self.stranded.map(|(_, since)| (Kind::NoWorker, since));
        stranded.into_iter().chain(self.overdue_since.map(|since| (Kind::NoSuccess, since)))
    }

    /// Everything that is wrong now.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let failing = self.trouble.filter(|trouble| trouble.streak > 0).map(Kind::of);
        self.conditions().map(|(kind, _)| kind).chain(failing)
    }
}

fn stranded(state: &State, job: &Job, now: WallTime) -> Option<(RunId, WallTime)> {
    // The oldest run stands for the rest, unless it still runs on a drained worker while the newest cannot start.
    job.runs.first().into_iter().chain(job.runs.last().filter(|_| job.runs.len() > 1)).find_map(|id| {
        let open = state.runs().get(id).filter(|open| now.since(open.run.opened_at) >= WORKER_GRACE)?;
        let ends = open.run.shards.iter().filter_map(|shard| shard.attempts.last()?.ended_at);
        let since = ends.max().unwrap_or(open.run.opened_at);
        let waits = now.since(since) >= WORKER_GRACE && wait_of(state, open, now) == Some(Wait::NoWorker);
        waits.then_some((*id, since))
    })
}
