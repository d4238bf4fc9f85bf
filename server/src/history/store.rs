//! The tables of the history file, and how batches are written to them. Every value is packed by `codec`.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction,
};
use sched_core::id::RunId;
use sched_core::time::WallTime;

use super::batch::{Batch, Change, ChangeKind, Piece};
use super::block::{Block, Summary};
use super::codec::{footprint, pack, pack_plain, unpack};
use super::row::{Body, Row, settle};
use super::tally::Tally;

pub type Packed = &'static [u8];
/// A bucket, and the block's place among those of the bucket, oldest first.
pub type BlockKey = (u64, u64);
/// A `Place`.
pub type PlaceKey = (i64, u64, u64);

const META: TableDefinition<(), Packed> = TableDefinition::new("meta");
pub const BLOCKS: TableDefinition<BlockKey, Packed> = TableDefinition::new("blocks");
pub const SUMMARIES: TableDefinition<BlockKey, Packed> = TableDefinition::new("summaries");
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

const FORMAT: u32 = 1;
/// The operating system caches the file as well, so this need hold little more than the upper levels of the trees.
const CACHE_BYTES: usize = 4 << 20;
/// A longer record is put aside, which bounds what a query decodes to find one run.
const RECORD_BYTES_INLINE: usize = 1 << 10;
/// Versions, pauses and resumptions kept for one job. Beyond it the oldest go.
const CHANGES_KEPT: usize = 100;

/// What the file says about itself.
#[derive(Clone, PartialEq, Message)]
pub struct Meta {
    #[prost(uint32, tag = "1")]
    format: u32,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// This node's own log, which gives each record once.
    Log,
    /// An export, which may repeat what is here.
    Import,
}

pub struct Store {
    database: Database,
    meta: Mutex<Meta>,
    /// Held for a whole write, so that `meta` changes in the order of the commits.
    writing: Mutex<()>,
    /// Bytes of blocks and of output written since the process started.
    pub runs_written: AtomicU64,
    pub output_written: AtomicU64,
}

impl Store {
    pub fn open(path: &Path) -> Result<Store> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(path)?;
        let transaction = database.begin_write()?;
        let stored = transaction.open_table(META)?.get(())?.map(|meta| unpack(meta.value())).transpose()?;
        drop(transaction);
        let meta = stored.unwrap_or(Meta { format: FORMAT, ..Meta::default() });
        ensure!(meta.format == FORMAT, "it has format {}, which needs a newer schedd", meta.format);
        let (runs_written, output_written, writing) = Default::default();
        let store = Store { database, meta: Mutex::new(meta), writing, runs_written, output_written };
        // Writing nothing creates the tables, so that readers find them all.
        store.write(|transaction, _| store.put(transaction, &[], Origin::Log))?;
        Ok(store)
    }

    pub fn meta(&self) -> Meta {
        self.meta.lock().clone()
    }

    pub fn read(&self) -> Result<(ReadTransaction, Meta)> {
        let transaction = self.database.begin_read()?;
        let meta =
            unpack(transaction.open_table(META)?.get(())?.context("its description is missing")?.value())?;
        Ok((transaction, meta))
    }

    /// Makes a change and its effect on `Meta` durable together.
    pub fn write(&self, change: impl FnOnce(&WriteTransaction, &mut Meta) -> Result<()>) -> Result<()> {
        let _writing = self.writing.lock();
        let mut transaction = self.database.begin_write()?;
        // Otherwise the first start after a crash reads the whole file.
        transaction.set_quick_repair(true);
        let mut meta = self.meta();
        change(&transaction, &mut meta)?;
        transaction.open_table(META)?.insert((), &pack(&meta)[..])?;
        transaction.commit()?;
        *self.meta.lock() = meta;
        Ok(())
    }

    pub fn put(&self, transaction: &WriteTransaction, batches: &[&Batch], origin: Origin) -> Result<()> {
        let indexes = batches.iter().map(|batch| batch.indexes.clone()).reduce(span).unwrap_or_default();
        let mut rows: Vec<&Row> = batches.iter().flat_map(|batch| &batch.rows).collect();
        settle(&mut rows);
        let mut buckets = Buckets::open(transaction)?;
        for rows in rows.chunk_by(|a, b| a.bucket() == b.bucket()) {
            self.runs_written.fetch_add(buckets.add(rows, indexes.clone(), origin)?, Ordering::Relaxed);
        }
        let pieces = batches.iter().flat_map(|batch| &batch.pieces);
        self.output_written.fetch_add(put_output(transaction, pieces, indexes)?, Ordering::Relaxed);
        let changes = batches.iter().flat_map(|batch| &batch.changes);
        put_changes(transaction, changes.map(|(change, spec)| change.with_definition(spec.as_deref())))?;

        let mut audit = transaction.open_table(AUDIT)?;
        for line in batches.iter().flat_map(|batch| &batch.audit) {
            audit.insert(line.place.key(), &pack(line)[..])?;
        }
        let mut tallies = transaction.open_table(TALLIES)?;
        for ((minute, namespace), tally) in batches.iter().flat_map(|batch| &batch.tallies) {
            let key = (*minute, &**namespace);
            let mut sum: Tally = tallies.get(key)?.map_or(Ok(Tally::default()), |sum| unpack(sum.value()))?;
            // A peer's tally of a minute counts what this node saw of it too.
            sum.combine(tally, if origin == Origin::Log { u64::saturating_add } else { u64::max });
            tallies.insert(key, &pack(&sum)[..])?;
        }
        Ok(())
    }
}

/// The smallest range that holds both.
fn span(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

pub fn keys_of(bucket: u64) -> RangeInclusive<BlockKey> {
    (bucket, 0)..=(bucket, u64::MAX)
}

/// The rows of a bucket's blocks, oldest block first and not yet settled.
pub fn rows_in(
    blocks: &impl ReadableTable<BlockKey, Packed>,
    keys: RangeInclusive<BlockKey>,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for block in blocks.range(keys)? {
        let more = unpack::<Block>(block?.1.value())?.rows()?;
        if rows.is_empty() { rows = more } else { rows.extend(more) }
    }
    Ok(rows)
}

/// Gives a row its record, if that was put aside.
pub fn bring_back(aside: &impl ReadableTable<u64, Packed>, row: &mut Row) -> Result<()> {
    if let Body::Aside(_) = row.body {
        let record =
            aside.get(row.id.0)?.with_context(|| format!("the record of run {} is missing", row.id))?;
        row.body = Body::Run(unpack::<Bytes>(record.value())?);
    }
    Ok(())
}

/// The tables that hold runs, open for writing.
pub struct Buckets<'t> {
    blocks: Table<'t, BlockKey, Packed>,
    summaries: Table<'t, BlockKey, Packed>,
    aside: Table<'t, u64, Packed>,
}

impl<'t> Buckets<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Buckets<'t>> {
        Ok(Buckets {
            blocks: transaction.open_table(BLOCKS)?,
            summaries: transaction.open_table(SUMMARIES)?,
            aside: transaction.open_table(ASIDE)?,
        })
    }

    /// Adds settled rows of one bucket, and says how many bytes it wrote.
    ///
    /// The new block swallows the latest ones while they are no larger than itself. A bucket that fills slowly
    /// thus has few blocks, each row is rewritten a few times at most, and one that fills at once is written once.
    fn add(&mut self, rows: &[&Row], indexes: Range<u64>, origin: Origin) -> Result<u64> {
        let bucket = rows[0].bucket();
        let (mut size, mut place) = (rows.len() as u64, 0);
        for entry in self.summaries.range(keys_of(bucket))?.rev() {
            let (key, summary) = entry?;
            let summary: Summary = unpack(summary.value())?;
            if summary.rows > size && origin == Origin::Log {
                place = key.value().1 + 1;
                break;
            }
            size += summary.rows;
        }
        let (older, older_indexes) = self.take((bucket, place))?;
        let mut merged: Vec<&Row> = older.iter().chain(rows.iter().copied()).collect();
        if !older.is_empty() {
            settle(&mut merged);
        }
        self.insert((bucket, place), &merged, older_indexes.into_iter().fold(indexes, span))
    }

    /// Keeps only the rows of a bucket that `keep` accepts. It sees them newest first.
    pub fn thin(&mut self, bucket: u64, mut keep: impl FnMut(&Row) -> bool) -> Result<()> {
        let (mut rows, indexes) = self.take((bucket, 0))?;
        settle(&mut rows);
        let (mut kept, evicted): (Vec<&Row>, Vec<&Row>) = rows.iter().rev().partition(|row| keep(row));
        for row in evicted.into_iter().filter(|row| matches!(row.body, Body::Aside(_))) {
            self.aside.remove(row.id.0)?;
        }
        kept.reverse();
        if let Some(indexes) = indexes.filter(|_| !kept.is_empty()) {
            self.insert((bucket, 0), &kept, indexes)?;
        }
        Ok(())
    }

    /// Removes a bucket's blocks from this one on, and gives their rows and log indexes.
    fn take(&mut self, from: BlockKey) -> Result<(Vec<Row>, Option<Range<u64>>)> {
        let keys = from..=(from.0, u64::MAX);
        let rows = rows_in(&self.blocks, keys.clone())?;
        self.blocks.retain_in(keys.clone(), |_, _| false)?;
        let mut indexes = None;
        for entry in self.summaries.extract_if(keys, |_, _| true)? {
            let own = unpack::<Summary>(entry?.1.value())?.indexes();
            indexes = Some(indexes.into_iter().fold(own, span));
        }
        Ok((rows, indexes))
    }

    fn insert(&mut self, key: BlockKey, rows: &[&Row], indexes: Range<u64>) -> Result<u64> {
        let is_large =
            |row: &&Row| matches!(&row.body, Body::Run(record) if record.len() > RECORD_BYTES_INLINE);
        let block = if rows.iter().any(is_large) {
            let light = rows
                .iter()
                .map(|row| if is_large(row) { self.put_aside(row) } else { Ok(Cow::Borrowed(*row)) });
            Block::of(&light.collect::<Result<Vec<_>>>()?.iter().map(Cow::as_ref).collect::<Vec<_>>())
        } else {
            Block::of(rows)
        };
        let packed = pack(&block);
        let summary = block.summary(key.0, indexes, footprint(packed.len()))?;
        let packed_summary = pack_plain(&summary);
        self.blocks.insert(key, &packed[..])?;
        self.summaries.insert(key, &packed_summary[..])?;
        Ok(summary.bytes + footprint(packed_summary.len()))
    }

    fn put_aside<'r>(&mut self, row: &'r Row) -> Result<Cow<'r, Row>> {
        let Body::Run(record) = &row.body else { return Ok(Cow::Borrowed(row)) };
        let packed = pack(record);
        self.aside.insert(row.id.0, &packed[..])?;
        Ok(Cow::Owned(Row { body: Body::Aside(footprint(packed.len())), ..row.clone() }))
    }
}

pub fn pieces_of(run: u64) -> RangeInclusive<(u64, u64, u64, u64)> {
    (run, 0, 0, 0)..=(run, u64::MAX, u64::MAX, u64::MAX)
}

fn put_output<'a>(
    transaction: &WriteTransaction,
    pieces: impl Iterator<Item = &'a Piece>,
    indexes: Range<u64>,
) -> Result<u64> {
    let (mut output, mut printed) = (transaction.open_table(OUTPUT)?, transaction.open_table(PRINTED)?);
    let mut pieces: Vec<&Piece> = pieces.collect();
    pieces.sort_by_key(|piece| piece.output.run);
    let mut written = 0;
    for pieces in pieces.chunk_by(|a, b| a.output.run == b.output.run) {
        let run = pieces[0].output.run.0;
        let stored = printed.get(run)?.map(|summary| unpack::<OutputSummary>(summary.value())).transpose()?;
        let Range { start, end } = stored
            .iter()
            .map(|summary| summary.indexes.start..summary.indexes.end)
            .fold(indexes.clone(), span);
        let mut summary = OutputSummary { indexes: Indexes { start, end }, ..stored.unwrap_or_default() };
        for piece in pieces {
            let key = (run, piece.output.fence.0, piece.output.offset, piece.output.data.len() as u64);
            if output.get(key)?.is_none() {
                let packed = pack(*piece);
                output.insert(key, &packed[..])?;
                summary.bytes += footprint(packed.len());
                written += footprint(packed.len());
                summary.at = summary.at.max(piece.at);
            }
        }
        printed.insert(run, &pack(&summary)[..])?;
    }
    Ok(written)
}

pub fn remove_output(transaction: &WriteTransaction, runs: &[RunId]) -> Result<()> {
    let (mut output, mut printed) = (transaction.open_table(OUTPUT)?, transaction.open_table(PRINTED)?);
    for run in runs {
        printed.remove(run.0)?;
        output.retain_in(pieces_of(run.0), |_, _| false)?;
    }
    Ok(())
}

pub fn changes_of(job: u64) -> RangeInclusive<(u64, PlaceKey)> {
    (job, (i64::MIN, 0, 0))..=(job, (i64::MAX, u64::MAX, u64::MAX))
}

fn put_changes(transaction: &WriteTransaction, changes: impl Iterator<Item = Result<Change>>) -> Result<()> {
    let mut table = transaction.open_table(CHANGES)?;
    let (mut deleted, mut names) = (transaction.open_table(DELETED)?, transaction.open_table(DELETED_NAMES)?);
    for change in changes {
        let change = change?;
        let (job, packed) = (change.job.0, pack_plain(&change));
        table.insert((job, change.place.key()), &packed[..])?;
        if change.kind() == ChangeKind::Deleted {
            deleted.insert(job, &packed[..])?;
            names.insert((&*change.namespace, &*change.name, job), ())?;
        } else if change.version != 1 {
            drop_oldest_change(&mut table, job)?;
        }
    }
    Ok(())
}

/// Versions and pauses each keep half of the room, so that no amount of pausing costs a job its definitions.
fn drop_oldest_change(table: &mut Table<(u64, PlaceKey), Packed>, job: u64) -> Result<()> {
    if table.range(changes_of(job))?.count() <= CHANGES_KEPT {
        return Ok(());
    }
    let (mut versions, mut pauses) = (Vec::new(), Vec::new());
    for entry in table.range(changes_of(job))? {
        let change: Change = unpack(entry?.1.value())?;
        (if change.kind() == ChangeKind::Defined { &mut versions } else { &mut pauses }).push(change.place);
    }
    let longer = if versions.len() > pauses.len() { versions } else { pauses };
    table.remove((job, longer[0].key()))?;
    Ok(())
}
