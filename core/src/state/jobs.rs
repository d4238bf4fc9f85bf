//! Events about jobs: their definitions, their cursors, and the verdict on each instant.

use super::{JobChange, Record, State};
use crate::event::{
    Backfilled, Declined, Defined, Deleted, Fired, JoinClosed, Opened, ParentArrived, Passed, Paused,
    Rescheduled,
};
use crate::id::RunId;
use crate::job::Shards;
use crate::model::{Cause, Gap, Job, Join, OpenRun, Pause, Reason, Run, Shard};
use crate::time::WallTime;

impl State {
    pub(super) fn insert_job(&mut self, job: Job) {
        self.names.entry(job.spec.namespace.clone()).or_default().insert(job.spec.name.clone(), job.id);
        if job.spec.after.is_some() {
            self.dependents.insert(job.id);
        }
        self.jobs.insert(job.id, job);
    }

    pub(super) fn define(&mut self, event: &Defined, records: &mut Vec<Record>) {
        let (at, source) = (self.counters.time, event.source);
        self.counters.job = self.counters.job.max(event.job);
        let version = match self.jobs.get_mut(&event.job) {
            Some(job) => {
                close_gap(job, records);
                (job.spec, job.source, job.updated_at) = (event.spec.clone(), source, at);
                match job.spec.after {
                    Some(_) => self.dependents.insert(job.id),
                    None => self.dependents.remove(&job.id),
                };
                job.version += 1;
                job.version
            }
            None => {
                self.insert_job(Job {
                    id: event.job,
                    spec: event.spec.clone(),
                    version: 1,
                    source,
                    updated_at: at,
                    cursor: at,
                    next_due: None,
                    runs: Vec::new(),
                    last_success_at: None,
                    verdicts: 0,
                    details: None,
                });
                1
            }
        };
        let change = JobChange::Defined { version, source };
        records.push(Record::Job {
            at,
            job: event.job,
            spec: event.spec.0.clone(),
            by: event.by.clone(),
            change,
        });
    }

    pub(super) fn delete(&mut self, event: &Deleted, records: &mut Vec<Record>) {
        let Some(mut job) = self.jobs.remove(&event.job) else { return };
        close_gap(&mut job, records);
        self.dependents.remove(&job.id);
        if let Some(names) = self.names.get_mut(&job.spec.namespace) {
            names.remove(&job.spec.name);
            if names.is_empty() {
                self.names.remove(&job.spec.namespace);
            }
        }
        let (at, by) = (self.counters.time, event.by.clone());
        records.push(Record::Job { at, job: job.id, spec: job.spec.0, by, change: JobChange::Deleted });
    }

    pub(super) fn pause(&mut self, event: &Paused, records: &mut Vec<Record>) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        let at = self.counters.time;
        close_gap(job, records);
        job.details_mut().pause = event.paused.then(|| Pause { by: event.by.clone(), at });
        let change = if event.paused { JobChange::Paused } else { JobChange::Resumed };
        records.push(Record::Job { at, job: job.id, spec: job.spec.0.clone(), by: event.by.clone(), change });
    }

    pub(super) fn reschedule(&mut self, event: &Rescheduled) {
        for ((id, cursor), next_due) in event.jobs.iter().zip(&*event.cursors).zip(&*event.next_dues) {
            if let Some(job) = self.jobs.get_mut(id) {
                (job.cursor, job.next_due) = (*cursor, *next_due);
            }
        }
    }

    pub(super) fn fire(&mut self, event: &Fired, records: &mut Vec<Record>) {
        for ((id, instant), next_due) in event.jobs.iter().zip(&*event.instants).zip(&*event.next_dues) {
            let Some(job) = self.jobs.get_mut(id) else { continue };
            (job.cursor, job.next_due) = (*instant, *next_due);
            close_gap(job, records);
            self.counters.run = self.counters.run.next();
            let open = new_run(job, self.counters.run, *instant, event.cause, self.counters.time);
            self.runs.insert(open.run.id, open);
        }
    }

    pub(super) fn open(&mut self, event: &Opened, records: &mut Vec<Record>) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        if event.cause == Cause::Backfill {
            job.details_mut().backfill.pop();
        }
        if job.gap().is_some_and(|gap| gap.cause == event.cause) {
            close_gap(job, records);
        }
        self.counters.run = self.counters.run.next();
        let mut open = new_run(job, self.counters.run, event.instant, event.cause, self.counters.time);
        open.run.details = event.details.clone();
        self.runs.insert(open.run.id, open);
    }

    pub(super) fn pass(&mut self, event: &Passed, records: &mut Vec<Record>) {
        let ranges = event.firsts.iter().zip(&*event.lasts).zip(&*event.counts);
        for ((id, ((&first, &last), &count)), next_due) in
            event.jobs.iter().zip(ranges).zip(&*event.next_dues)
        {
            let Some(job) = self.jobs.get_mut(id) else { continue };
            (job.cursor, job.next_due) = (last, *next_due);
            let gap =
                Gap { first, last, count, verdict: event.verdict, at: self.counters.time, ..Gap::default() };
            widen_gap(job, gap, &mut self.counters.run, records);
        }
    }

    pub(super) fn decline(&mut self, event: &Declined, records: &mut Vec<Record>) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        let Declined { instant, cause, verdict, .. } = *event;
        let at = self.counters.time;
        let gap = Gap { first: instant, last: instant, count: 1, verdict, cause, at, ..Gap::default() };
        widen_gap(job, gap, &mut self.counters.run, records);
    }

    pub(super) fn backfill(&mut self, event: &Backfilled) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        let details = job.details_mut();
        details.backfill.extend_from_slice(&event.instants);
        details.backfill.sort_unstable_by(|a, b| b.cmp(a));
        details.backfills += 1;
    }

    pub(super) fn join(&mut self, event: &ParentArrived) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        let joins = &mut job.details_mut().joins;
        let known =
            joins.iter().rposition(|join| join.instant == event.instant && join.trigger == event.trigger);
        let index = known.unwrap_or_else(|| {
            let (instant, trigger) = (event.instant, event.trigger.clone());
            joins.push(Join { instant, trigger, opened_at: self.counters.time, ..Join::default() });
            joins.len() - 1
        });
        joins[index].parents.push(event.parent.clone());
        joins[index].returned.push(event.returned.clone());
        joins[index].called |= event.calls;
    }

    pub(super) fn close_join(&mut self, event: &JoinClosed) {
        let Some(job) = self.jobs.get_mut(&event.job) else { return };
        let details = job.details_mut();
        details.joins.retain(|join| join.instant != event.instant || join.trigger != event.trigger);
        if event.bars_latecomers {
            details.joins_floor = details.joins_floor.max(Some(event.instant));
        }
    }
}

fn new_run(job: &mut Job, id: RunId, instant: WallTime, cause: Cause, opened_at: WallTime) -> OpenRun {
    job.runs.push(id);
    let shards = match job.spec.shards {
        Shards::Count(count) => vec![Shard::default(); count as usize],
        Shards::All => Vec::new(),
    };
    let run =
        Run { id, job: job.id, version: job.version, instant, cause, opened_at, shards, ..Run::default() };
    OpenRun { spec: job.spec.clone(), run }
}

/// Adds instants to the job's open range if they continue it, and otherwise begins another with the next run id.
fn widen_gap(job: &mut Job, mut gap: Gap, last_run: &mut RunId, records: &mut Vec<Record>) {
    let full = matches!(gap.verdict.reason, Reason::Overlap | Reason::QueueFull);
    (gap.job, gap.blocker) = (job.id, job.runs.first().copied().filter(|_| full));
    if let Some(open) = &mut job.details_mut().gap
        && (open.verdict, open.cause, open.blocker) == (gap.verdict, gap.cause, gap.blocker)
        && open.last <= gap.first
    {
        (open.last, open.count, open.at) = (gap.last, open.count.saturating_add(gap.count), gap.at);
        return;
    }
    close_gap(job, records);
    *last_run = last_run.next();
    gap.id = *last_run;
    job.note(gap.id, gap.verdict, gap.at);
    job.details_mut().gap = Some(gap);
}

fn close_gap(job: &mut Job, records: &mut Vec<Record>) {
    if let Some(gap) = job.details.as_mut().and_then(|details| details.gap.take()) {
        records.push(Record::Gap { spec: job.spec.0.clone(), gap });
    }
}
