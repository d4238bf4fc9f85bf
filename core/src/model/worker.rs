//! A worker process and what it offers. Its heartbeats are not here: they stay in the leader's memory.

use std::collections::BTreeMap;

use prost::Message;

use crate::id::{JobId, WorkerId};
use crate::job::{Action, JobSpec};
use crate::time::{Span, WallTime};
use crate::wire::Text;

#[derive(Clone, PartialEq, Message)]
pub struct Worker {
    #[prost(message, required, tag = "1")]
    pub id: WorkerId,
    /// The random number by which the process is known before it has heard its id.
    #[prost(fixed64, tag = "2")]
    pub instance: u64,
    #[prost(message, required, tag = "3")]
    pub name: Text,
    #[prost(message, required, tag = "4")]
    pub namespace: Text,
    #[prost(message, required, tag = "5")]
    pub app: Text,
    #[prost(btree_map = "string, string", tag = "6")]
    pub labels: BTreeMap<String, String>,
    #[prost(message, required, tag = "7")]
    pub lease: Span,
    #[prost(message, required, tag = "8")]
    pub offer: Offer,
    #[prost(message, required, tag = "9")]
    pub joined_at: WallTime,
    /// An operator told it to take nothing new.
    #[prost(bool, tag = "10")]
    pub drained: bool,
    /// An operator told it to take nothing new of these jobs.
    #[prost(message, repeated, tag = "11")]
    pub drained_jobs: Vec<JobId>,
}

/// What a worker can take.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Offer {
    #[prost(uint32, tag = "1")]
    pub slots: u32,
    /// Each handler's own limit, or 0 for none but `slots`.
    #[prost(btree_map = "string, uint32", tag = "2")]
    pub handlers: BTreeMap<String, u32>,
    #[prost(bool, tag = "3")]
    pub commands: bool,
    #[prost(bool, tag = "4")]
    pub http: bool,
    #[prost(uint64, tag = "5")]
    pub cpu_millis: u64,
    #[prost(uint64, tag = "6")]
    pub memory_bytes: u64,
    /// The process is shutting down.
    #[prost(bool, tag = "7")]
    pub draining: bool,
}

impl Offer {
    /// The handler name that stands for every name.
    pub const ANY_HANDLER: &str = "*";

    /// How many attempts of this action the worker takes at once, or `None` if it cannot run it.
    pub fn limit(&self, action: Action<'_>) -> Option<u32> {
        let limit = match action {
            Action::Handler(name) => {
                *self.handlers.get(name).or_else(|| self.handlers.get(Offer::ANY_HANDLER))?
            }
            Action::Command(..) | Action::Script(..) => self.commands.then_some(0)?,
            Action::Http(..) => self.http.then_some(0)?,
        };
        Some(if limit == 0 { u32::MAX } else { limit })
    }
}

impl Worker {
    /// Whether the worker is of the job's app and has the action, labels and resources that this step needs.
    pub fn suits(&self, spec: &JobSpec, step: u32) -> bool {
        let labelled = |(key, value)| self.labels.get(key) == Some(value);
        *self.namespace == *spec.namespace
            && *self.app == *spec.app
            && self.offer.limit(spec.action(step)).is_some()
            && spec.requires.as_ref().is_none_or(|labels| labels.iter().all(labelled))
            && spec.resources.as_ref().is_none_or(|needed| {
                needed.cpu_millis <= self.offer.cpu_millis && needed.memory_bytes <= self.offer.memory_bytes
            })
    }

    /// Whether it takes new work at all.
    pub fn is_open(&self) -> bool {
        !self.drained && !self.offer.draining
    }

    /// Whether it takes new work of this job.
    pub fn takes(&self, job: JobId) -> bool {
        self.is_open() && !self.drained_jobs.contains(&job)
    }
}
