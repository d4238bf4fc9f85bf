//! The figures of the front page. Charts come from history's tallies, so they cost the same at any number of runs.

use std::cmp::Reverse;

use sched_core::model::{Gap, Job, RunState};
use sched_core::time::{Span, WallTime};
use sched_proto as proto;

use super::{Result, Scope, Session, present};
use crate::auth::Need;
use crate::history::{Tally, View};

const PERIODS: u32 = 60;
const USUAL_MINUTES: u32 = 60;
const MOST_MINUTES: u32 = 7 * 24 * 60;
const JOBS_SHOWN: usize = 10;

impl Session {
    pub async fn get_overview(&self, request: proto::OverviewRequest) -> Result<proto::Overview> {
        let state = self.read(Need::View).await?;
        let (scope, presence) = (self.scope(&request.namespace)?, self.presence().await?);
        let (now, grant) = (self.now(), self.grant.clone());
        self.query(move |view| {
            let mut overview =
                proto::Overview { now: Some(present::time(now)), ..proto::Overview::default() };
            let (mut failing, mut upcoming) = (Least::default(), Least::default());
            let mut growing = Vec::new();
            for job in
                state.jobs().values().filter(|job| scope.0.is_empty() || scope.covers(&job.spec.namespace))
            {
                overview.jobs += 1;
                growing.extend(job.gap());
                match (job.pause(), job.next_due) {
                    (Some(_), _) => overview.jobs_paused += 1,
                    (None, Some(due)) => upcoming.offer(due, job),
                    (None, None) => {}
                }
                if present::is_failing(job) {
                    overview.jobs_failing += 1;
                    failing.offer(Reverse(job.trouble().map(|trouble| trouble.at)), job);
                }
            }
            for open in state.runs().values().filter(|open| scope.covers(&open.spec.namespace)) {
                *if open.run.state == RunState::Waiting {
                    &mut overview.runs_waiting
                } else {
                    &mut overview.runs_running
                } += 1;
            }
            for worker in state.workers().values().filter(|worker| scope.covers(&worker.namespace)) {
                overview.workers += 1;
                overview.slots += u64::from(worker.offer.slots);
                overview.slots_busy +=
                    presence.get(&worker.id).map_or(0, |presence| u64::from(presence.busy));
            }
            let namespaces = state.names().keys().filter(|namespace| grant.covers(namespace));
            Ok(proto::Overview {
                periods: periods(view, &scope, &growing, request.minutes, now)?,
                failing: failing.jobs(),
                upcoming: upcoming.jobs(),
                namespaces: namespaces.map(|namespace| namespace.to_string()).collect(),
                ..overview
            })
        })
        .await
    }
}

/// The jobs with the least keys, in order.
struct Least<'a, K>(Vec<(K, &'a Job)>);

impl<K> Default for Least<'_, K> {
    fn default() -> Self {
        Least(Vec::new())
    }
}

impl<'a, K: Ord> Least<'a, K> {
    fn offer(&mut self, key: K, job: &'a Job) {
        let place = self.0.partition_point(|(own, _)| *own <= key);
        if place < JOBS_SHOWN {
            self.0.insert(place, (key, job));
            self.0.truncate(JOBS_SHOWN);
        }
    }

    fn jobs(&self) -> Vec<proto::Job> {
        self.0.iter().map(|(_, job)| present::job(job)).collect()
    }
}

/// `growing` are the ranges that history does not have yet.
fn periods(
    view: &View,
    scope: &Scope,
    growing: &[&Gap],
    minutes: u32,
    now: WallTime,
) -> Result<Vec<proto::Period>> {
    let minutes = if minutes == 0 { USUAL_MINUTES } else { minutes.min(MOST_MINUTES) };
    let minutes_each = minutes.div_ceil(PERIODS);
    let (count, length_ms) = (minutes.div_ceil(minutes_each), u64::from(minutes_each) * 60_000);
    // Periods begin at whole multiples of their length, so that a chart does not shift with every refresh.
    let last_start = WallTime(now.0 - now.0.rem_euclid(length_ms as i64));
    let first_start = last_start - Span::from_millis(length_ms * u64::from(count - 1));
    let mut tallies = vec![Tally::default(); count as usize];
    let place = |time: WallTime| (time.since(first_start).as_millis() / length_ms) as usize;
    view.tallies(first_start, |minute, namespace, tally| {
        if let Some(period) = tallies.get_mut(place(minute)).filter(|_| scope.covers(namespace)) {
            period.add(tally);
        }
    })?;
    for gap in growing.iter().filter(|gap| gap.at >= first_start) {
        if let Some(period) = tallies.get_mut(place(gap.at)) {
            period.note(gap.verdict.state, gap.count);
        }
    }
    let period = |(index, tally): (u64, Tally)| proto::Period {
        start: Some(present::time(first_start + Span::from_millis(index * length_ms))),
        succeeded: tally.count(RunState::Succeeded),
        failed: tally.count(RunState::Failed),
        cancelled: tally.count(RunState::Cancelled),
        skipped: tally.count(RunState::Skipped),
        missed: tally.count(RunState::Missed),
        lateness_p50_ms: tally.lateness_within_ms(0.5),
        lateness_p99_ms: tally.lateness_within_ms(0.99),
    };
    Ok((0..).zip(tallies).map(period).collect())
}
