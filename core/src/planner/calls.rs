//! Calls act once: each reply is remembered under its request's key, in the same batch as the call's effect. A
//! request is checked whole before its first event, so a refused one changes nothing.

use super::explain::{find_job, find_run};
use super::fleet::AppKey;
use super::{Planner, SLICE};
use crate::event::{Event, Setting, WorkerDrained};
use crate::id::{JobId, RunId, WorkerId};
use crate::limits;
use crate::message::{Call, Output, Request, Target, Ticket};
use crate::model::{Cause, Code, Reason, Refusal, Remembered, Reply, RequestKey, RunState, Verdict};
use crate::time::Span;
use crate::wire::Text;

impl Planner {
    pub(super) fn answer(&mut self, ticket: Ticket, call: Call) {
        let Call { key, fingerprint, by, audit, request } = call;
        let reply = match key.and_then(|key| self.state().remembered(key)) {
            Some(earlier) if earlier.fingerprint == fingerprint => earlier.reply.clone(),
            Some(_) => refused(Refusal::new(
                Code::Conflict,
                "this request id was used for another request; use a new one",
            )),
            None => {
                let (before, always_audited) = (self.journal.pending(), matches!(request, Request::Audit));
                let reply = self.perform(request, &by).unwrap_or_else(refused);
                if let Some(line) = audit.filter(|_| always_audited || self.journal.pending() > before) {
                    self.journal.emit(Event::Audited(line));
                }
                key.into_iter()
                    .for_each(|key| self.remember(key, fingerprint, &reply, limits::REQUEST_WINDOW));
                reply
            }
        };
        self.outbox.push(Output::Reply(ticket, reply));
    }

    pub(super) fn remember(&mut self, key: RequestKey, fingerprint: u64, reply: &Reply, window: Span) {
        let until = self.now.wall + window;
        self.journal.emit(Event::Answered(Remembered { key, fingerprint, reply: reply.clone(), until }));
    }

    pub(super) fn forget_replies(&mut self) {
        let replies = self.state().replies_by_expiry();
        let expired = replies.iter().take(8 * SLICE).take_while(|(until, _)| *until < self.now.wall).count();
        let count = expired.max(replies.len().saturating_sub(limits::REPLIES));
        if count > 0 && self.now.trusted {
            self.journal.emit(Event::Forgot(count as u64));
        }
    }

    fn perform(&mut self, request: Request, by: &Text) -> Result<Reply, Refusal> {
        let timeless = matches!(
            request,
            Request::Cancel(_) | Request::Drain { .. } | Request::Set { .. } | Request::Audit
        );
        if !self.now.trusted && !timeless {
            let message = "the leader's clock is in doubt, so jobs cannot change or start; see `schedctl cluster status`";
            return Err(Refusal::new(Code::Conflict, message));
        }
        match request {
            Request::Apply(apply) => self.apply(apply, by),
            Request::Pause(target) => Ok(self.set_paused(&self.resolve(&target)?, true, by)),
            Request::Resume(target) => Ok(self.set_paused(&self.resolve(&target)?, false, by)),
            Request::Delete(target) => self.delete(&self.resolve(&target)?, by),
            Request::DeleteCalendar(named) => self.delete_calendar(named),
            Request::DeleteChannel(named) => self.delete_channel(named),
            Request::Trigger { target, params } => {
                self.open_all(&self.resolve(&target)?, Cause::Manual, params, by)
            }
            Request::Publish { namespace, event, key, payload } => {
                self.publish(&namespace, &event, key, payload, by)
            }
            Request::Backfill { namespace, name, instants, backfills } => {
                self.backfill(find_job(self.state(), &namespace, &name)?.id, instants, backfills)
            }
            Request::Cancel(run) => self.cancel(run),
            Request::Retry(open) => self.retry(*open),
            Request::Drain { workers, job, drained } => self.drain(&workers, job, drained),
            Request::Set { expect, write } => self.set(&expect, write),
            Request::ResetTime => Ok(self.reset_time()),
            Request::Release { skip } => self.release(skip),
            Request::Audit => Ok(Reply::default()),
        }
    }

    fn resolve(&self, target: &Target) -> Result<Vec<JobId>, Refusal> {
        match target {
            Target::Name { namespace, name } => Ok(vec![find_job(self.state(), namespace, name)?.id]),
            Target::Selector { namespace, selector } => {
                let jobs = self.state().jobs_in(namespace).filter(|job| selector.matches(&job.spec));
                let jobs: Vec<JobId> = jobs.map(|job| job.id).collect();
                if jobs.is_empty() {
                    let message = format!(
                        "no job in namespace `{namespace}` has those labels; see `schedctl job list`"
                    );
                    return Err(Refusal::new(Code::NotFound, message));
                }
                Ok(jobs)
            }
        }
    }

    fn cancel(&mut self, run: RunId) -> Result<Reply, Refusal> {
        let stopping = find_run(self.state(), run)?.run.stopping().is_some();
        self.stop_run(run, Verdict::new(RunState::Cancelled, Reason::Requested));
        Ok(Reply {
            runs: vec![run],
            changed: (!stopping).into(),
            unchanged: stopping.into(),
            ..Reply::default()
        })
    }

    fn drain(&mut self, workers: &[WorkerId], job: Option<Text>, drained: bool) -> Result<Reply, Refusal> {
        let mut changes = Vec::new();
        for id in workers {
            let gone =
                || Refusal::new(Code::NotFound, format!("worker {id} is gone; see `schedctl worker list`"));
            let worker = self.state().workers().get(id).ok_or_else(gone)?;
            let mut event = WorkerDrained { worker: *id, drained, drained_jobs: worker.drained_jobs.clone() };
            match &job {
                Some(name) => {
                    let job = find_job(self.state(), &worker.namespace, name)?.id;
                    event.drained = worker.drained;
                    event.drained_jobs.retain(|other| *other != job);
                    event.drained_jobs.extend(drained.then_some(job));
                    event.drained_jobs.sort_unstable();
                }
                None if drained => {}
                None => event.drained_jobs.clear(),
            }
            if (event.drained, &event.drained_jobs) != (worker.drained, &worker.drained_jobs) {
                changes.push((AppKey::new(&worker.namespace, &worker.app), event));
            }
        }
        let changed = changes.len() as u32;
        let mut apps = std::collections::BTreeSet::new();
        for (app, event) in changes {
            let worker = event.worker;
            self.journal.emit(Event::WorkerDrained(event));
            self.reseat(worker);
            apps.insert(app);
        }
        apps.into_iter().for_each(|app| self.requeue(app));
        Ok(Reply { changed, unchanged: workers.len() as u32 - changed, ..Reply::default() })
    }

    fn set(&mut self, expect: &[Setting], write: Vec<Setting>) -> Result<Reply, Refusal> {
        if let Some(stale) =
            expect.iter().find(|setting| self.state().settings().get(&setting.key) != setting.value.as_ref())
        {
            return Err(Refusal::new(
                Code::Conflict,
                format!("`{}` has changed meanwhile; try again", stale.key),
            ));
        }
        let changed = write.len() as u32;
        write.into_iter().for_each(|setting| self.journal.emit(Event::Set(setting)));
        Ok(Reply { changed, ..Reply::default() })
    }
}

fn refused(refusal: Refusal) -> Reply {
    Reply { refusal: Some(Box::new(refusal)), ..Reply::default() }
}
