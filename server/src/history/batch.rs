//! The records of some consecutive log entries, sorted by kind and ready to be stored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use sched_core::event::{Audited, Printed};
use sched_core::id::JobId;
use sched_core::job::JobSpec;
use sched_core::model::Source;
use sched_core::state::JobChange;
use sched_core::time::WallTime;
use sched_core::wire::Text;

use super::row::Row;
use super::tally::Tally;

#[derive(Default)]
pub struct Batch {
    pub indexes: Range<u64>,
    pub rows: Vec<Row>,
    pub pieces: Vec<Piece>,
    /// A definition stays parsed and shared until it is stored, so that the applier writes no JSON.
    pub changes: Vec<(Change, Option<Arc<JobSpec>>)>,
    pub audit: Vec<AuditLine>,
    /// By minute and namespace.
    pub tallies: BTreeMap<(i64, Arc<str>), Tally>,
    /// Roughly the memory that it takes.
    pub weight: usize,
}

/// Where a record stands among all records. Every node gives it the same place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Place {
    #[prost(message, required, tag = "1")]
    pub at: WallTime,
    #[prost(uint64, tag = "2")]
    pub index: u64,
    /// Among the records of that log entry.
    #[prost(uint64, tag = "3")]
    pub position: u64,
}

impl Place {
    pub fn key(self) -> (i64, u64, u64) {
        (self.at.0, self.index, self.position)
    }
}

/// Part of what an attempt printed.
#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    #[prost(message, required, tag = "1")]
    pub at: WallTime,
    #[prost(message, required, tag = "2")]
    pub output: Printed,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuditLine {
    #[prost(message, required, tag = "1")]
    pub place: Place,
    #[prost(message, required, tag = "2")]
    pub line: Audited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ChangeKind {
    Defined = 0,
    Paused = 1,
    Resumed = 2,
    Deleted = 3,
}

/// Something that was done to a job.
#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(message, required, tag = "1")]
    pub job: JobId,
    #[prost(message, required, tag = "2")]
    pub place: Place,
    #[prost(enumeration = "ChangeKind", tag = "3")]
    pub kind: i32,
    #[prost(message, required, tag = "4")]
    pub by: Text,
    #[prost(message, required, tag = "5")]
    pub namespace: Text,
    #[prost(message, required, tag = "6")]
    pub name: Text,
    /// This and the rest are for `Defined`.
    #[prost(uint32, tag = "7")]
    pub version: u32,
    #[prost(message, required, tag = "8")]
    pub source: Source,
    #[prost(bytes = "bytes", tag = "9")]
    definition: Bytes,
}

impl Change {
    pub(super) fn new(job: JobId, place: Place, by: Text, spec: &JobSpec, change: JobChange) -> Change {
        let (kind, version, source) = match change {
            JobChange::Defined { version, source } => (ChangeKind::Defined, version, source),
            JobChange::Paused => (ChangeKind::Paused, 0, Source::default()),
            JobChange::Resumed => (ChangeKind::Resumed, 0, Source::default()),
            JobChange::Deleted => (ChangeKind::Deleted, 0, Source::default()),
        };
        let (namespace, name) = (Text(spec.namespace.clone()), Text(spec.name.clone()));
        Change {
            job,
            place,
            kind: kind.into(),
            by,
            namespace,
            name,
            version,
            source,
            definition: Bytes::new(),
        }
    }

    pub(super) fn with_definition(&self, spec: Option<&JobSpec>) -> anyhow::Result<Change> {
        let definition = spec.map(serde_json::to_vec).transpose()?.map(Bytes::from);
        Ok(Change { definition: definition.unwrap_or_else(|| self.definition.clone()), ..self.clone() })
    }

    /// The definition that a `Defined` change gave the job.
    pub fn spec(&self) -> anyhow::Result<JobSpec> {
        Ok(serde_json::from_slice(&self.definition)?)
    }
}
