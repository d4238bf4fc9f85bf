//! The replicated state. `State::apply` is small, total and dull: it reads no clock, zone or cron expression, never
//! chooses, never validates and never fails. An event that names something absent changes nothing.
//!
//! Every collection is persistent, so a clone costs a few reference counts. The planner's working copy, each
//! snapshot and each query is such a clone.

mod id_map;
mod jobs;
mod record;
mod runs;
mod snapshot;
mod time_reset;

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet, Vector};
use prost::Message;

pub use id_map::IdMap;
pub use record::{JobChange, Record};
pub use snapshot::SnapshotReader;

use crate::event::{Batch, Event, Named, Setting};
use crate::id::{Fence, JobId, RunId, WorkerId};
use crate::job::{Calendar, Channel};
use crate::model::{Job, OpenRun, Remembered, RequestKey, Worker};
use crate::time::WallTime;
use crate::wire::Text;

/// A namespace, and a name within it.
type Name = (Arc<str>, Arc<str>);

fn name_of(named: &Named) -> Name {
    (named.namespace.0.clone(), named.name.0.clone())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    counters: Counters,
    jobs: IdMap<JobId, Job>,
    names: OrdMap<Arc<str>, OrdMap<Arc<str>, JobId>>,
    dependents: OrdSet<JobId>,
    calendars: OrdMap<Name, Arc<Calendar>>,
    channels: OrdMap<Name, Arc<Channel>>,
    runs: IdMap<RunId, OpenRun>,
    revivable: IdMap<RunId, OpenRun>,
    workers: OrdMap<WorkerId, Arc<Worker>>,
    replies: OrdMap<RequestKey, Remembered>,
    replies_by_expiry: OrdSet<(WallTime, RequestKey)>,
    settings: OrdMap<Text, Bytes>,
    staged: Vector<Arc<Batch>>,
}

/// Everything in `State` that is not a collection. Each id is the last one given out.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counters {
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// The leader's wall time at the last event.
    #[prost(message, required, tag = "3")]
    pub time: WallTime,
    #[prost(message, required, tag = "4")]
    pub job: JobId,
    #[prost(message, required, tag = "5")]
    pub run: RunId,
    #[prost(message, required, tag = "6")]
    pub worker: WorkerId,
    #[prost(message, required, tag = "7")]
    pub fence: Fence,
    /// The cluster was restored from a backup taken at this time, and nothing starts until it is released.
    #[prost(message, optional, tag = "8")]
    pub held_since: Option<WallTime>,
}

impl State {
    /// Applies a batch that follows the last one, or opens a newer epoch, and says whether it did. Any other batch
    /// is from a planner that did not see all that came before, and is ignored.
    #[must_use]
    pub fn apply(&mut self, batch: &Arc<Batch>, records: &mut Vec<Record>) -> bool {
        let Counters { epoch, sequence, .. } = self.counters;
        if batch.sequence == 0 && batch.epoch > epoch {
            self.staged.clear();
        } else if batch.epoch != epoch || Some(batch.sequence) != sequence.checked_add(1) {
            return false;
        }
        (self.counters.epoch, self.counters.sequence) = (batch.epoch, batch.sequence);
        if batch.staged {
            self.staged.push_back(batch.clone());
            return true;
        }
        for part in std::mem::take(&mut self.staged).iter().chain([batch]) {
            part.events().for_each(|event| self.apply_event(event, records));
        }
        true
    }

    /// Whether parts of a large decision wait for its last.
    pub fn is_staging(&self) -> bool {
        !self.staged.is_empty()
    }

    /// The batch that a new leader commits first. If it is accepted, the state just after it is the planner's.
    pub fn new_epoch(&self) -> Arc<Batch> {
        Arc::new(Batch { epoch: self.counters.epoch + 1, ..Batch::default() })
    }

    /// Makes a backup's state the founding state of a new cluster, with firing held. The old cluster went on
    /// counting after the backup, so ids and fences start from a floor that it cannot have reached: a thousand
    /// for each millisecond of the clock, which stays below 2^53 until the year 2255.
    pub fn restore(&mut self, now: WallTime) {
        let floor = (now.0.max(0) as u64).saturating_mul(1000);
        let counters = &mut self.counters;
        for counter in
            [&mut counters.job.0, &mut counters.run.0, &mut counters.worker.0, &mut counters.fence.0]
        {
            *counter = floor.max(*counter);
        }
        counters.held_since.get_or_insert(counters.time);
        self.staged.clear();
    }

    /// Writes a setting into a founding state, before there is a log to carry it.
    pub fn set(&mut self, setting: Setting) {
        self.apply_event(&Event::Set(setting), &mut Vec::new());
    }

    pub(crate) fn apply_event(&mut self, event: &Event, records: &mut Vec<Record>) {
        let at = self.counters.time;
        match event {
            Event::Time(time) => self.counters.time = *time,

            Event::Fired(fired) => self.fire(fired, records),
            Event::Passed(passed) => self.pass(passed, records),
            Event::Rescheduled(rescheduled) => self.reschedule(rescheduled),
            Event::Opened(opened) => self.open(opened, records),
            Event::Declined(declined) => self.decline(declined, records),

            Event::Leased(leased) => self.lease(leased),
            Event::Succeeded(succeeded) => self.succeed(succeeded),
            Event::Finished(finished) => self.finish(finished),
            Event::Ended(ended) => self.end(ended, records),
            Event::Saved(saved) => self.save(saved),
            Event::Printed(output) => records.push(Record::Output { at, output: output.clone() }),
            Event::TimedOut(shard) => self.time_out(*shard),
            Event::Stopping(stopping) => self.stop(stopping),
            Event::Stepped(stepped) => self.step(stepped),
            Event::Pinned(pinned) => self.pin(pinned),
            Event::Reopened(open) => self.reopen(open.clone()),
            Event::Revived(run) => self.revive(*run),
            Event::Buried(run) => drop(self.revivable.remove(run)),

            Event::Defined(defined) => self.define(defined, records),
            Event::Deleted(deleted) => self.delete(deleted, records),
            Event::Paused(paused) => self.pause(paused, records),
            Event::CalendarSet(calendar) => self.set_calendar(&calendar.0),
            Event::ChannelSet(channel) => self.set_channel(&channel.0),
            Event::CalendarDeleted(named) => drop(self.calendars.remove(&name_of(named))),
            Event::ChannelDeleted(named) => drop(self.channels.remove(&name_of(named))),
            Event::Backfilled(backfilled) => self.backfill(backfilled),
            Event::ParentArrived(arrived) => self.join(arrived),
            Event::JoinClosed(closed) => self.close_join(closed),

            Event::WorkerJoined(worker) => {
                self.counters.worker = self.counters.worker.max(worker.id);
                self.workers.insert(worker.id, Arc::new(worker.clone()));
            }
            Event::WorkerOffered(event) => {
                self.edit_worker(event.worker, |worker| worker.offer = event.offer.clone())
            }
            Event::WorkerDrained(event) => self.edit_worker(event.worker, |worker| {
                (worker.drained, worker.drained_jobs) = (event.drained, event.drained_jobs.clone());
            }),
            Event::WorkerLeft(worker) => drop(self.workers.remove(worker)),

            Event::Answered(remembered) => self.remember(remembered.clone()),
            Event::Forgot(count) => self.forget(*count),
            Event::Audited(line) => records.push(Record::Audit { at, line: line.clone() }),
            Event::Set(setting) => match &setting.value {
                Some(value) => drop(self.settings.insert(setting.key.clone(), value.clone())),
                None => drop(self.settings.remove(&setting.key)),
            },
            Event::Released(()) => self.counters.held_since = None,
            Event::TimeReset(()) => self.reset_time(),
        }
    }

    fn set_calendar(&mut self, calendar: &Arc<Calendar>) {
        self.calendars.insert((calendar.namespace.clone(), calendar.name.clone()), calendar.clone());
    }

    fn set_channel(&mut self, channel: &Arc<Channel>) {
        self.channels.insert((channel.namespace.clone(), channel.name.clone()), channel.clone());
    }

    fn edit_worker(&mut self, id: WorkerId, edit: impl FnOnce(&mut Worker)) {
        if let Some(worker) = self.workers.get_mut(&id) {
            edit(Arc::make_mut(worker));
        }
    }

    fn remember(&mut self, remembered: Remembered) {
        let entry = (remembered.until, remembered.key);
        if let Some(replaced) = self.replies.insert(remembered.key, remembered) {
            self.replies_by_expiry.remove(&(replaced.until, replaced.key));
        }
        self.replies_by_expiry.insert(entry);
    }

    fn forget(&mut self, count: u64) {
        for _ in 0..count {
            let Some((_, key)) = self.replies_by_expiry.remove_min() else { return };
            self.replies.remove(&key);
        }
    }
}

/// Reading.
impl State {
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn jobs(&self) -> &IdMap<JobId, Job> {
        &self.jobs
    }

    /// Job ids by namespace and then name. A namespace is here while it has a job.
    pub fn names(&self) -> &OrdMap<Arc<str>, OrdMap<Arc<str>, JobId>> {
        &self.names
    }

    pub fn job_named(&self, namespace: &str, name: &str) -> Option<&Job> {
        self.jobs.get(self.names.get(namespace)?.get(name)?)
    }

    /// The jobs of a namespace, by name.
    pub fn jobs_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.names.get(namespace).into_iter().flat_map(OrdMap::values).filter_map(|id| self.jobs.get(id))
    }

    /// The jobs that have parents.
    pub fn dependents(&self) -> impl Iterator<Item = &Job> {
        self.dependents.iter().filter_map(|id| self.jobs.get(id))
    }

    pub fn calendars(&self) -> impl Iterator<Item = &Arc<Calendar>> {
        self.calendars.values()
    }

    pub fn calendar(&self, namespace: &Arc<str>, name: &Arc<str>) -> Option<&Arc<Calendar>> {
        self.calendars.get(&(namespace.clone(), name.clone()))
    }

    pub fn channels(&self) -> impl Iterator<Item = &Arc<Channel>> {
        self.channels.values()
    }

    pub fn channel(&self, namespace: &Arc<str>, name: &Arc<str>) -> Option<&Arc<Channel>> {
        self.channels.get(&(namespace.clone(), name.clone()))
    }

    /// The open runs.
    pub fn runs(&self) -> &IdMap<RunId, OpenRun> {
        &self.runs
    }

    /// Runs that have ended with a lost attempt, for as long as its late result would count. History has them too.
    pub fn revivable(&self) -> &IdMap<RunId, OpenRun> {
        &self.revivable
    }

    /// The workers whose lease has not expired.
    pub fn workers(&self) -> &OrdMap<WorkerId, Arc<Worker>> {
        &self.workers
    }

    pub fn remembered(&self, key: RequestKey) -> Option<&Remembered> {
        self.replies.get(&key)
    }

    pub(crate) fn replies_by_expiry(&self) -> &OrdSet<(WallTime, RequestKey)> {
        &self.replies_by_expiry
    }

    pub fn settings(&self) -> &OrdMap<Text, Bytes> {
        &self.settings
    }
}
