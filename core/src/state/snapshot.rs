//! `State` as a sequence of small items, so that neither writing nor reading it needs the whole in memory twice.

use std::sync::Arc;

use bytes::Bytes;
use prost::{DecodeError, Message, Oneof};
use sha2::{Digest, Sha256};

use super::{Counters, State};
use crate::event::{Batch, Setting};
use crate::job::{Calendar, Channel};
use crate::model::{Job, OpenRun, Remembered, Run, Worker};
use crate::wire::{Json, malformed};

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Item", tags = "1,2,3,4,5,6,7,8,9,10,11")]
    item: Option<Item>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Item {
    #[prost(message, tag = "1")]
    Counters(Counters),
    #[prost(message, tag = "2")]
    Job(Job),
    /// An open run with its job's current definition, which is not written again.
    #[prost(message, tag = "3")]
    Run(Run),
    #[prost(message, tag = "4")]
    OlderRun(OpenRun),
    #[prost(message, tag = "5")]
    Revivable(OpenRun),
    #[prost(message, tag = "6")]
    Calendar(Json<Calendar>),
    #[prost(message, tag = "7")]
    Channel(Json<Channel>),
    #[prost(message, tag = "8")]
    Worker(Worker),
    #[prost(message, tag = "9")]
    Reply(Remembered),
    #[prost(message, tag = "10")]
    Setting(Setting),
    #[prost(bytes = "bytes", tag = "11")]
    Staged(Bytes),
}

impl State {
    /// The state as encoded items, in an order that is the same on every replica.
    pub fn snapshot(&self) -> impl Iterator<Item = Vec<u8>> {
        let run = |open: &OpenRun| match self.jobs.get(&open.run.job) {
            Some(job) if job.version == open.run.version => Item::Run(open.run.clone()),
            _ => Item::OlderRun(open.clone()),
        };
        let setting =
            |(key, value): (_, &Bytes)| Setting { key: Clone::clone(key), value: Some(value.clone()) };
        std::iter::once(Item::Counters(self.counters))
            .chain(self.jobs.values().cloned().map(Item::Job))
            .chain(self.runs.values().map(run))
            .chain(self.revivable.values().cloned().map(Item::Revivable))
            .chain(self.calendars.values().cloned().map(Json).map(Item::Calendar))
            .chain(self.channels.values().cloned().map(Json).map(Item::Channel))
            .chain(self.workers.values().map(|worker| Item::Worker(Worker::clone(worker))))
            .chain(self.replies.values().cloned().map(Item::Reply))
            .chain(self.settings.iter().map(setting).map(Item::Setting))
            .chain(self.staged.iter().map(|batch| Item::Staged(batch.encode_to_vec().into())))
            .map(|item| {
                let mut bytes = Vec::with_capacity(1024);
                item.encode(&mut bytes);
                bytes
            })
    }

    /// A hash of everything in the state. Replicas at one log index have the same, or one of them is wrong.
    pub fn digest(&self) -> [u8; 32] {
        self.snapshot().fold(Sha256::new(), |hash, item| hash.chain_update(item)).finalize().into()
    }
}

/// Rebuilds a `State` from the items of `State::snapshot`, in their order.
#[derive(Default)]
pub struct SnapshotReader {
    state: State,
}

impl SnapshotReader {
    pub fn push(&mut self, item: &[u8]) -> Result<(), DecodeError> {
        let state = &mut self.state;
        match Envelope::decode(item)?.item.ok_or_else(|| malformed("an item of a newer version of schedd"))? {
            Item::Counters(counters) => state.counters = counters,
            Item::Job(job) => state.insert_job(job),
            Item::Run(run) => {
                let job = state.jobs.get(&run.job).ok_or_else(|| malformed("a run before its job"))?;
                state.runs.insert(run.id, OpenRun { spec: job.spec.clone(), run });
            }
            Item::OlderRun(open) => state.runs.insert(open.run.id, open),
            Item::Revivable(open) => state.revivable.insert(open.run.id, open),
            Item::Calendar(calendar) => state.set_calendar(&calendar.0),
            Item::Channel(channel) => state.set_channel(&channel.0),
            Item::Worker(worker) => drop(state.workers.insert(worker.id, Arc::new(worker))),
            Item::Reply(remembered) => state.remember(remembered),
            Item::Setting(setting) => {
                drop(state.settings.insert(setting.key, setting.value.unwrap_or_default()))
            }
            Item::Staged(batch) => state.staged.push_back(Arc::new(Batch::from_bytes(&batch)?)),
        }
        Ok(())
    }

    pub fn finish(self) -> State {
        self.state
    }
}
