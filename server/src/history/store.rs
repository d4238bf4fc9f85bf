//! The history file: opening it, and writing batches to it in transactions.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, WriteTransaction};

use super::batch::{Batch, Change, ChangeKind};
use super::buckets::{Buckets, Origin};
use super::codec::{pack, pack_plain, unpack};
use super::output;
use super::row::{Row, settle};
use super::tables::{
    AUDIT, CHANGES, DELETED, DELETED_NAMES, META, Meta, Packed, PlaceKey, TALLIES, changes_of, span,
};
use super::tally::Tally;

const FORMAT: u32 = 1;
/// The operating system caches the file as well, so this need hold little more than the upper levels of the trees.
const CACHE_BYTES: usize = 2 << 20;
/// Versions, pauses and resumptions kept for one job. Beyond it the oldest go.
const CHANGES_KEPT: usize = 100;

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
        let meta = stored.unwrap_or(Meta::of_format(FORMAT));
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
        self.output_written.fetch_add(output::put(transaction, pieces, indexes)?, Ordering::Relaxed);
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
            match origin {
                Origin::Log => sum.add(tally),
                // A peer's tally of a minute counts what this node saw of it too.
                Origin::Import => sum.raise_to(tally),
            }
            tallies.insert(key, &pack(&sum)[..])?;
        }
        Ok(())
    }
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
