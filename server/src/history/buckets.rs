//! Reading and writing the blocks of a bucket.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result};
use bytes::Bytes;
use redb::{ReadableTable, Table, WriteTransaction};

use super::block::{Block, Summary};
use super::codec::{footprint, pack, pack_plain, unpack};
use super::row::{Body, Row, settle};
use super::tables::{ASIDE, BLOCKS, BLOOMS, BlockKey, Packed, SUMMARIES, span};

/// A longer record is put aside, which bounds what a query decodes to find one run.
const RECORD_BYTES_INLINE: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// This node's own log, which gives each record once.
    Log,
    /// An export, which may repeat what is here.
    Import,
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
    blooms: Table<'t, BlockKey, Packed>,
    aside: Table<'t, u64, Packed>,
}

impl<'t> Buckets<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Buckets<'t>> {
        Ok(Buckets {
            blocks: transaction.open_table(BLOCKS)?,
            summaries: transaction.open_table(SUMMARIES)?,
            blooms: transaction.open_table(BLOOMS)?,
            aside: transaction.open_table(ASIDE)?,
        })
    }

    /// Adds settled rows of one bucket, and says how many bytes it wrote.
    ///
    /// The new block swallows the latest ones while they are no larger than itself. A bucket that fills slowly
    /// thus has few blocks, each row is rewritten a few times at most, and one that fills at once is written once.
    pub fn add(&mut self, rows: &[&Row], indexes: Range<u64>, origin: Origin) -> Result<u64> {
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
        self.blooms.retain_in(keys.clone(), |_, _| false)?;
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
        let (packed, bloom) = (pack(&block), pack_plain(&block.bloom(key.0)));
        let summary = block.summary(indexes, footprint(packed.len()) + footprint(bloom.len()))?;
        let packed_summary = pack_plain(&summary);
        self.blocks.insert(key, &packed[..])?;
        self.blooms.insert(key, &bloom[..])?;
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
