//! Runs that someone asks for: by hand, by an event, as a backfill, or as another go at one that failed.

use std::collections::BTreeSet;

use prost::Message;

use super::{Planner, params};
use crate::event::{Backfilled, Event};
use crate::id::{JobId, RunId};
use crate::limits;
use crate::model::{
    Cause, Code, Job, OpenRun, Reason, Refusal, Reply, RequestKey, RunDetails, RunState, ShardState,
};
use crate::time::WallTime;
use crate::wire::{Column, Text};

/// A retried run goes through the log whole, as one event.
const RETRIED_RUN_BYTES: usize = 16 << 20;

impl Planner {
    pub(super) fn publish(
        &mut self,
        namespace: &Text,
        event: &Text,
        key: Option<Text>,
        payload: Option<Text>,
        by: &Text,
    ) -> Result<Reply, Refusal> {
        let key = key.map(|key| RequestKey::of(&["event", namespace, event, &key]));
        if let Some(earlier) = key.and_then(|key| self.state().remembered(key)) {
            let runs = earlier.reply.runs.clone();
            return Ok(Reply { unchanged: runs.len() as u32, runs, ..Reply::default() });
        }
        let is_paused = |id: &JobId| self.state().jobs().get(id).is_some_and(|job| job.pause().is_some());
        let (paused, active): (Vec<JobId>, Vec<JobId>) =
            self.links.listeners(namespace, event).into_iter().partition(is_paused);
        let reply = self.open_all(&active, Cause::Event, payload, by)?;
        paused.into_iter().for_each(|job| self.decline(job, self.now.wall, Cause::Event, Reason::Paused));
        key.into_iter().for_each(|key| self.remember(key, 0, &reply, limits::EVENT_KEY_WINDOW));
        Ok(reply)
    }

    /// Opens a run of each job under one trigger id, by which their descendants can meet in a join.
    pub(super) fn open_all(
        &mut self,
        jobs: &[JobId],
        cause: Cause,
        params: Option<Text>,
        by: &Text,
    ) -> Result<Reply, Refusal> {
        if let Some(Err(why)) = params.as_deref().map(params::check) {
            return Err(Refusal::new(Code::Invalid, format!("the params {why}")));
        }
        jobs.iter().filter_map(|id| self.state().jobs().get(id)).try_for_each(check_room)?;
        let trigger = self.state().counters().run.next().to_string().into();
        let details = RunDetails { trigger, params, by: Some(by.clone()), ..RunDetails::default() };
        let runs =
            jobs.iter().map(|job| self.open_run(*job, self.now.wall, cause, Some(details.clone()))).collect();
        Ok(Reply { runs, created: jobs.len() as u32, ..Reply::default() })
    }

    pub(super) fn backfill(
        &mut self,
        id: JobId,
        instants: Vec<WallTime>,
        backfills: u32,
    ) -> Result<Reply, Refusal> {
        let state = self.state();
        let Some(job) = state.jobs().get(&id).filter(|job| job.backfills() == backfills) else {
            return Err(Refusal::new(
                Code::Conflict,
                "another backfill of this job began meanwhile; try again",
            ));
        };
        let (asked, mut instants) = (instants.len(), BTreeSet::from_iter(instants));
        // The schedule itself will still give these their verdict.
        let unsettled = job.next_due.map_or(self.now.wall, |next_due| next_due.min(self.now.wall));
        instants.split_off(&unsettled);
        let open = job
            .runs
            .iter()
            .filter_map(|run| state.runs().get(run))
            .filter(|open| open.run.trigger().is_none());
        for instant in open.map(|open| &open.run.instant).chain(job.backfill()) {
            instants.remove(instant);
        }
        if instants.len() + job.backfill().len() > limits::BACKFILL_INSTANTS {
            let message = format!(
                "at most {} instants may wait to be backfilled; take a shorter range",
                limits::BACKFILL_INSTANTS
            );
            return Err(Refusal::new(Code::Limit, message));
        }
        let changed = instants.len() as u32;
        if changed > 0 {
            let instants = Column(instants.into_iter().collect());
            self.journal.emit(Event::Backfilled(Backfilled { job: id, instants }));
            self.fill_room(id);
        }
        Ok(Reply { changed, unchanged: asked as u32 - changed, ..Reply::default() })
    }

    /// Opens an ended run again, under its own id. Only the shards that have not succeeded run.
    pub(super) fn retry(&mut self, mut open: OpenRun) -> Result<Reply, Refusal> {
        let (id, reopened, state) = (open.run.id, open.run.reopened(), self.state());
        let conflict =
            |why: &str| Err(Refusal::new(Code::Conflict, format!("run {id} cannot be retried: {why}")));
        if state.runs().contains_key(&id) || state.remembered(reopening(id, reopened)).is_some() {
            return conflict("it is open, or has just been retried; see `schedctl run get`");
        }
        if open.run.state == RunState::Succeeded {
            return conflict("it succeeded; to run the job again use `schedctl job trigger`");
        }
        if open.run.reason == Reason::ParamsTooLarge || open.encoded_len() > RETRIED_RUN_BYTES {
            return conflict("what its shards returned or saved is too large; use `schedctl job trigger`");
        }
        let Some(job) = state.jobs().get(&open.run.job) else { return conflict("its job has been deleted") };
        check_room(job)?;
        open.run.reopen();
        open.run.details_mut().stopping = None;
        for shard in open.run.shards.iter_mut().filter(|shard| shard.state != ShardState::Succeeded) {
            let forgiven = shard.attempts.len() as u32;
            shard.state = ShardState::Ready;
            (shard.details_mut().forgiven, shard.details_mut().not_before) = (forgiven, None);
        }
        self.note_reopening(id, reopened);
        self.journal.emit(Event::Reopened(open));
        self.welcome_run(id);
        self.touched.push(id);
        Ok(Reply { runs: vec![id], changed: 1, ..Reply::default() })
    }

    /// A retry is based on a record that was read from history a moment earlier. This is how it is known to be
    /// stale if the run has been opened, and even ended, since.
    pub(super) fn note_reopening(&mut self, run: RunId, reopened: u32) {
        self.remember(reopening(run, reopened), 0, &Reply::default(), limits::REQUEST_WINDOW);
    }
}

fn reopening(run: RunId, reopened: u32) -> RequestKey {
    RequestKey::of(&["reopening", &run.to_string(), &reopened.to_string()])
}

fn check_room(job: &Job) -> Result<(), Refusal> {
    if job.runs.len() >= limits::OPEN_RUNS {
        let (name, most) = (&job.spec.name, limits::OPEN_RUNS);
        let message =
            format!("job `{name}` has its limit of {most} open runs; wait for some to end, or cancel them");
        return Err(Refusal::new(Code::Limit, message));
    }
    Ok(())
}
