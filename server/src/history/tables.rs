//! The tables of the history file. Every value is packed by `codec`.

use std::ops::{Range, RangeInclusive};

use prost::Message;
use redb::TableDefinition;
use sched_core::time::WallTime;

pub type Packed = &'static [u8];
/// A bucket, and the block's place among those of the bucket, oldest first.
pub type BlockKey = (u64, u64);
/// A `Place`.
pub type PlaceKey = (i64, u64, u64);

pub const META: TableDefinition<(), Packed> = TableDefinition::new("meta");
pub const BLOCKS: TableDefinition<BlockKey, Packed> = TableDefinition::new("blocks");
pub const SUMMARIES: TableDefinition<BlockKey, Packed> = TableDefinition::new("summaries");
/// Each block's Bloom filter. It may fill a page, so it is kept out of the way of a walk through the summaries.
pub const BLOOMS: TableDefinition<BlockKey, Packed> = TableDefinition::new("blooms");
/// The records of large runs, by id.
pub const ASIDE: TableDefinition<u64, Packed> = TableDefinition::new("aside");
/// Pieces by run, fence, offset and length.
pub const OUTPUT: TableDefinition<(u64, u64, u64, u64), Packed> = TableDefinition::new("output");
/// An `OutputSummary` for each run that has printed something.
pub const PRINTED: TableDefinition<u64, Packed> = TableDefinition::new("printed");
/// Changes by job and place.
pub const CHANGES: TableDefinition<(u64, PlaceKey), Packed> = TableDefinition::new("changes");
/// The change that deleted each job, by its id.
pub const DELETED: TableDefinition<u64, Packed> = TableDefinition::new("deleted");
/// The namespace, name and id of each deleted job.
pub const DELETED_NAMES: TableDefinition<(&str, &str, u64), ()> = TableDefinition::new("deleted names");
pub const AUDIT: TableDefinition<PlaceKey, Packed> = TableDefinition::new("audit");
/// Tallies by minute and namespace.
pub const TALLIES: TableDefinition<(i64, &str), Packed> = TableDefinition::new("tallies");

/// What the file says about itself.
#[derive(Clone, PartialEq, Message)]
pub struct Meta {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    /// The last log entry that it holds.
    #[prost(uint64, tag = "2")]
    pub index: u64,
    #[prost(message, repeated, tag = "3")]
    gaps: Vec<Indexes>,
    #[prost(message, optional, tag = "4")]
    pub forgotten: Option<Forgotten>,
    /// The buckets below this hold only the last runs of quiet jobs.
    #[prost(uint64, tag = "5")]
    pub thinned_below: u64,
    /// The runs below this id may have lost their output.
    #[prost(uint64, tag = "6")]
    pub output_thinned_below: u64,
}

/// Bounds on the runs that history once had, or should have had, and has no more.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Forgotten {
    /// None was of a later instant.
    #[prost(message, required, tag = "1")]
    pub through: WallTime,
    /// A job that lost any was left at least this many.
    #[prost(uint32, tag = "2")]
    pub spared: u32,
}

/// A range of log indexes.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Indexes {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
}

impl Meta {
    pub fn of_format(format: u32) -> Meta {
        Meta { format, ..Meta::default() }
    }

    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.gaps.iter().map(|gap| gap.start..gap.end).collect()
    }

    pub fn forget(&mut self, more: Forgotten) {
        let Forgotten { through, spared } = self.forgotten.unwrap_or(more);
        self.forgotten =
            Some(Forgotten { through: through.max(more.through), spared: spared.min(more.spared) });
    }

    pub fn skip_to(&mut self, index: u64) {
        if index > self.index {
            self.gaps.push(Indexes { start: self.index + 1, end: index + 1 });
            self.index = index;
        }
    }

    pub fn fill(&mut self, filled: Range<u64>) {
        let rests = self.gaps.iter().flat_map(|&Indexes { start, end }| {
            [Indexes { start, end: end.min(filled.start) }, Indexes { start: start.max(filled.end), end }]
        });
        self.gaps = rests.filter(|rest| rest.start < rest.end).collect();
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct OutputSummary {
    /// The disk that the run's pieces take.
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    /// When the last one came.
    #[prost(message, required, tag = "2")]
    pub at: WallTime,
    /// The log entries that they came from.
    #[prost(message, required, tag = "3")]
    pub indexes: Indexes,
}

/// The smallest range that holds both.
pub fn span(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn changes_of(job: u64) -> RangeInclusive<(u64, PlaceKey)> {
    (job, (i64::MIN, 0, 0))..=(job, (i64::MAX, u64::MAX, u64::MAX))
}
