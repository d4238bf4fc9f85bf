//! History as a stream of chunks, for a peer that has a gap and for backups.
//!
//! A chunk is a protobuf message whose fields are all repeated, so small ones are joined by adding them up. Blocks
//! do not say which entry each row came from, so an export may give more than was asked; storing that is harmless.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;
use prost::Message;
use redb::{ReadOnlyTable, ReadTransaction};

use super::batch::{AuditLine, Batch, Change, Piece};
use super::block::{Block, Summary};
use super::buckets::{self, Origin};
use super::codec::{pack, unpack};
use super::output;
use super::row::{Body, Row};
use super::store::Store;
use super::tables::{
    ASIDE, AUDIT, BLOCKS, CHANGES, Forgotten, Indexes, Meta, OUTPUT, OutputSummary, PRINTED, Packed,
    PlaceKey, SUMMARIES, TALLIES, overlap,
};
use super::tally::Minute;

const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq, Message)]
struct Chunk {
    /// The log entries that its contents came from lie in this range.
    #[prost(message, required, tag = "1")]
    indexes: Indexes,
    #[prost(message, repeated, tag = "2")]
    blocks: Vec<Block>,
    #[prost(message, repeated, tag = "3")]
    pieces: Vec<Piece>,
    #[prost(message, repeated, tag = "4")]
    changes: Vec<Change>,
    #[prost(message, repeated, tag = "5")]
    audit: Vec<AuditLine>,
    #[prost(message, repeated, tag = "6")]
    tallies: Vec<Minute>,
    /// Only in the last chunk.
    #[prost(message, optional, tag = "7")]
    end: Option<End>,
}

#[derive(Clone, PartialEq, Message)]
struct End {
    /// What was asked for, and has now been given.
    #[prost(message, required, tag = "1")]
    filled: Indexes,
    /// As in `Meta`: the receiver cannot vouch for more than the sender could.
    #[prost(message, optional, tag = "2")]
    forgotten: Option<Forgotten>,
    #[prost(uint64, tag = "3")]
    output_thinned_below: u64,
}

impl Chunk {
    fn from_entries(indexes: Range<u64>) -> Chunk {
        Chunk { indexes: Indexes { start: indexes.start, end: indexes.end }, ..Chunk::default() }
    }

    fn absorb(&mut self, other: Chunk) {
        let (own, others) = (self.indexes, other.indexes);
        if own.start == own.end {
            self.indexes = others;
        } else if others.start != others.end {
            self.indexes = Indexes { start: own.start.min(others.start), end: own.end.max(others.end) };
        }
        self.blocks.extend(other.blocks);
        self.pieces.extend(other.pieces);
        self.changes.extend(other.changes);
        self.audit.extend(other.audit);
        self.tallies.extend(other.tallies);
        self.end = other.end;
    }
}

type Parts = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

pub fn export(
    store: &Store,
    wanted: Range<u64>,
) -> Result<impl Iterator<Item = Result<Bytes>> + Send + use<>> {
    let (transaction, meta) = store.read()?;
    let Meta { forgotten, output_thinned_below, .. } = meta;
    let filled = Indexes { start: wanted.start, end: wanted.end };
    let end = End { filled, forgotten, output_thinned_below };
    let mut parts = runs(&transaction, wanted.clone())?
        .chain(output(&transaction, wanted.clone())?)
        .chain(the_rest(&transaction, wanted)?)
        .chain([Ok(Chunk { end: Some(end), ..Chunk::default() })])
        .peekable();
    Ok(std::iter::from_fn(move || {
        parts.peek()?;
        let (mut chunk, mut bytes) = (Chunk::default(), 0);
        while bytes < CHUNK_BYTES {
            match parts.next() {
                Some(Ok(part)) => {
                    bytes += part.encoded_len();
                    chunk.absorb(part);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        Some(Ok(pack(&chunk).into()))
    }))
}

/// The parts that one entry of a table gave, or its error.
fn flatten(parts: Result<Parts>) -> Parts {
    parts.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

fn runs(transaction: &ReadTransaction, wanted: Range<u64>) -> Result<Parts> {
    let blocks = transaction.open_table(BLOCKS)?;
    let aside = std::sync::Arc::new(transaction.open_table(ASIDE)?);
    let parts = transaction.open_table(SUMMARIES)?.range_owned(..)?.map(move |entry| -> Result<Parts> {
        let (key, summary) = entry?;
        let indexes = unpack::<Summary>(summary.value())?.indexes();
        if !overlap(&indexes, &wanted) {
            return Ok(Box::new(std::iter::empty()));
        }
        let rows = buckets::rows_in(&blocks, key.value()..=key.value())?;
        let (large, small): (Vec<Row>, Vec<Row>) =
            rows.into_iter().partition(|row| matches!(row.body, Body::Aside(_)));
        let aside = aside.clone();
        let groups = large.into_iter().map(|row| vec![row]).chain([small]);
        Ok(Box::new(groups.map(move |rows| block_part(&aside, rows, indexes.clone()))))
    });
    Ok(Box::new(parts.flat_map(flatten)))
}

fn block_part(aside: &ReadOnlyTable<u64, Packed>, mut rows: Vec<Row>, indexes: Range<u64>) -> Result<Chunk> {
    rows.iter_mut().try_for_each(|row| buckets::bring_back(aside, row))?;
    Ok(Chunk { blocks: vec![Block::of(&rows.iter().collect::<Vec<_>>())], ..Chunk::from_entries(indexes) })
}

fn output(transaction: &ReadTransaction, wanted: Range<u64>) -> Result<Parts> {
    let output = transaction.open_table(OUTPUT)?;
    let parts = transaction.open_table(PRINTED)?.range_owned(..)?.map(move |entry| -> Result<Parts> {
        let (run, summary) = entry?;
        let Indexes { start, end } = unpack::<OutputSummary>(summary.value())?.indexes;
        if !overlap(&(start..end), &wanted) {
            return Ok(Box::new(std::iter::empty()));
        }
        Ok(Box::new(output.range_owned(output::pieces_of(run.value()))?.map(move |piece| {
            Ok(Chunk { pieces: vec![unpack(piece?.1.value())?], ..Chunk::from_entries(start..end) })
        })))
    });
    Ok(Box::new(parts.flat_map(flatten)))
}

fn the_rest(transaction: &ReadTransaction, wanted: Range<u64>) -> Result<Parts> {
    let Range { start, end } = wanted;
    let is_wanted = move |(_, index, _): PlaceKey| (start..end).contains(&index);
    let changes = (transaction.open_table(CHANGES)?.range_owned(..)?)
        .filter(move |entry| entry.as_ref().map_or(true, |(key, _)| is_wanted(key.value().1)))
        .map(|entry| Ok(Chunk { changes: vec![unpack(entry?.1.value())?], ..Chunk::default() }));
    let audit = (transaction.open_table(AUDIT)?.range_owned(..)?)
        .filter(move |entry| entry.as_ref().map_or(true, |(key, _)| is_wanted(key.value())))
        .map(|entry| Ok(Chunk { audit: vec![unpack(entry?.1.value())?], ..Chunk::default() }));
    let tallies = transaction.open_table(TALLIES)?.range_owned(..)?.map(|entry| {
        let (key, tally) = entry?;
        let (minute, namespace) = key.value();
        let minute = Minute { minute, namespace: namespace.into(), tally: unpack(tally.value())? };
        Ok(Chunk { tallies: vec![minute], ..Chunk::default() })
    });
    Ok(Box::new(changes.chain(audit).chain(tallies)))
}

/// A chunk that has been read and found sound, so that a failure to store it is this node's own.
pub struct Imported {
    batch: Batch,
    end: Option<End>,
}

impl Imported {
    pub fn decode(packed: &[u8]) -> Result<Imported> {
        let Chunk { indexes, blocks, pieces, changes, audit, tallies, end } = unpack(packed)?;
        let mut rows = Vec::new();
        for block in blocks {
            rows.extend(block.rows()?);
        }
        ensure!(
            rows.iter().all(|row| !matches!(row.body, Body::Aside(_))),
            "a chunk of history lacks a record"
        );
        let batch = Batch {
            indexes: indexes.start..indexes.end,
            rows,
            pieces,
            changes: changes.into_iter().map(|change| (change, None)).collect(),
            audit,
            tallies: tallies.into_iter().map(|one| ((one.minute, one.namespace.into()), one.tally)).collect(),
            weight: 0,
        };
        Ok(Imported { batch, end })
    }

    pub fn store(&self, store: &Store) -> Result<()> {
        store.write(|transaction, meta| {
            if let Some(end) = &self.end {
                meta.fill(end.filled.start..end.filled.end);
                end.forgotten.into_iter().for_each(|forgotten| meta.forget(forgotten));
                meta.output_thinned_below = meta.output_thinned_below.max(end.output_thinned_below);
            }
            store.put(transaction, &[&self.batch], Origin::Import)
        })
    }
}
