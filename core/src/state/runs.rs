//! Events about open runs: leases, results, steps and the end.

use super::{Record, State};
use crate::event::{Ended, Finished, Leased, Pinned, Saved, ShardRef, Stepped, Stopping, Succeeded};
use crate::id::{RunId, WorkerId};
use crate::model::{Attempt, Cause, OpenRun, Outcome, RunState, Shard, ShardDetails, ShardState, Step};
use crate::wire::Text;

impl State {
    fn shard_mut(&mut self, shard: ShardRef) -> Option<&mut Shard> {
        self.runs.get_mut(&shard.run)?.run.shards.get_mut(shard.shard as usize)
    }

    pub(super) fn lease(&mut self, event: &Leased) {
        for ((run, shard), worker) in event.runs.iter().zip(&*event.shards).zip(&*event.workers) {
            self.counters.fence = self.counters.fence.next();
            let Some(OpenRun { run, .. }) = self.runs.get_mut(run) else { continue };
            let Some(shard) = run.shards.get_mut(*shard as usize) else { continue };
            let cause = match shard.counted_attempts().last().map(|attempt| attempt.outcome) {
                None if shard.attempts.is_empty() => run.cause,
                None => Cause::Manual,
                Some(Outcome::Lost) => Cause::Failover,
                Some(_) => Cause::Retry,
            };
            (run.state, shard.state) = (RunState::Running, ShardState::Leased);
            shard.attempts.reserve_exact(1);
            shard.attempts.push(Attempt {
                fence: self.counters.fence,
                worker: *worker,
                worker_name: self
                    .workers
                    .get(worker)
                    .map_or_else(Text::default, |worker| worker.name.clone()),
                cause,
                started_at: self.counters.time,
                ended_at: None,
                outcome: Outcome::Running,
                message: None,
                timed_out: false,
                handed_back: false,
            });
        }
    }

    pub(super) fn succeed(&mut self, event: &Succeeded) {
        let at = self.counters.time;
        for (&run, &shard) in event.runs.iter().zip(&*event.shards) {
            let Some(shard) = self.shard_mut(ShardRef { run, shard }) else { continue };
            shard.state = ShardState::Succeeded;
            if let Some(attempt) = shard.attempts.last_mut() {
                (attempt.outcome, attempt.ended_at) = (Outcome::Succeeded, Some(at));
            }
        }
    }

    pub(super) fn finish(&mut self, event: &Finished) {
        let at = self.counters.time;
        let Some(OpenRun { run, .. }) = self.runs.get_mut(&event.shard.run) else { return };
        let first_step = run.step() == 0;
        let Some(shard) = run.shards.get_mut(event.shard.shard as usize) else { return };
        shard.state = event.state;
        if event.returned.is_some() || event.not_before.is_some() {
            let details = shard.details_mut();
            (details.returned, details.not_before) = (event.returned.clone(), event.not_before);
        }
        match (event.outcome, shard.attempts.last_mut()) {
            (Outcome::Running, _) | (_, None) => {}
            (Outcome::NotStarted, _) => {
                shard.attempts.pop();
                if first_step && run.shards.iter().all(|shard| shard.attempts.is_empty()) {
                    run.state = RunState::Waiting;
                }
            }
            (outcome, Some(attempt)) => {
                (attempt.outcome, attempt.ended_at, attempt.message) =
                    (outcome, Some(at), event.message.clone());
                attempt.handed_back = event.handed_back;
            }
        }
    }

    pub(super) fn end(&mut self, event: &Ended, records: &mut Vec<Record>) {
        let (at, verdict) = (self.counters.time, event.verdict);
        for id in event.runs.iter() {
            let Some(mut open) = self.runs.remove(id) else { continue };
            (open.run.state, open.run.reason, open.run.ended_at) = (verdict.state, verdict.reason, Some(at));
            if let Some(job) = self.jobs.get_mut(&open.run.job) {
                job.runs.retain(|run| run != id);
                job.note(*id, verdict, at);
            }
            if event.revivable {
                self.revivable.insert(*id, open.clone());
            }
            records.push(Record::Run { spec: open.spec.0, run: open.run });
        }
    }

    pub(super) fn reopen(&mut self, open: OpenRun) {
        self.revivable.remove(&open.run.id);
        if let Some(job) = self.jobs.get_mut(&open.run.job) {
            job.runs.push(open.run.id);
        }
        self.runs.insert(open.run.id, open);
    }

    pub(super) fn revive(&mut self, run: RunId) {
        if let Some(mut open) = self.revivable.remove(&run) {
            open.run.reopen();
            self.reopen(open);
        }
    }

    pub(super) fn save(&mut self, event: &Saved) {
        let Some(details) = self.shard_mut(event.shard).map(Shard::details_mut) else { return };
        details.checkpoint = event.checkpoint.clone().or(details.checkpoint.take());
        details.progress = event.progress.or(details.progress);
    }

    pub(super) fn time_out(&mut self, shard: ShardRef) {
        if let Some(attempt) = self.shard_mut(shard).and_then(|shard| shard.attempts.last_mut()) {
            attempt.timed_out = true;
        }
    }

    pub(super) fn stop(&mut self, event: &Stopping) {
        if let Some(open) = self.runs.get_mut(&event.run) {
            open.run.details_mut().stopping = Some(event.verdict);
        }
    }

    pub(super) fn step(&mut self, event: &Stepped) {
        let Some(OpenRun { run, .. }) = self.runs.get_mut(&event.run) else { return };
        let next =
            run.shards.iter().map(|shard| shard.pinned().map_or_else(Shard::default, pinned_shard)).collect();
        let shards = std::mem::replace(&mut run.shards, next);
        let details = run.details_mut();
        details.steps.push(Step { shards });
        details.params = event.params.clone();
    }

    pub(super) fn pin(&mut self, event: &Pinned) {
        if let Some(open) = self.runs.get_mut(&event.run) {
            open.run.shards = event.workers.iter().copied().map(pinned_shard).collect();
        }
    }
}

fn pinned_shard(worker: WorkerId) -> Shard {
    let details = ShardDetails { pinned: Some(worker), ..ShardDetails::default() };
    Shard { details: Some(Box::new(details)), ..Shard::default() }
}
