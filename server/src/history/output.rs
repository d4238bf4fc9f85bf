//! Storing what attempts printed. A piece's key says which bytes it holds, so a repeat finds itself there.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use redb::{ReadableTable, Table, WriteTransaction};
use sched_core::id::RunId;
use sched_core::limits::OUTPUT_BYTES;

use super::batch::Piece;
use super::codec::{footprint, pack, unpack};
use super::tables::{Indexes, OUTPUT, OutputSummary, PRINTED, Packed, span};

/// A run, a fence, an offset and a length.
type PieceKey = (u64, u64, u64, u64);

pub fn pieces_of_attempt(run: u64, fence: u64) -> RangeInclusive<PieceKey> {
    (run, fence, 0, 0)..=(run, fence, u64::MAX, u64::MAX)
}

pub fn pieces_of(run: u64) -> RangeInclusive<PieceKey> {
    (run, 0, 0, 0)..=(run, u64::MAX, u64::MAX, u64::MAX)
}

pub fn put<'a>(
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
        let long =
            pieces.iter().map(|piece| &piece.output).filter(|output| output.offset >= OUTPUT_BYTES as u64);
        for fence in long.map(|output| output.fence.0).collect::<BTreeSet<_>>() {
            summary.bytes = summary.bytes.saturating_sub(cut_middle(&mut output, run, fence)?);
        }
        printed.insert(run, &pack(&summary)[..])?;
    }
    Ok(written)
}

pub fn remove(transaction: &WriteTransaction, runs: &[RunId]) -> Result<()> {
    let (mut output, mut printed) = (transaction.open_table(OUTPUT)?, transaction.open_table(PRINTED)?);
    for run in runs {
        printed.remove(run.0)?;
        output.retain_in(pieces_of(run.0), |_, _| false)?;
    }
    Ok(())
}

/// Keeps the head and the tail of an attempt whose worker does not limit its output, and says what disk that freed.
fn cut_middle(output: &mut Table<PieceKey, Packed>, run: u64, fence: u64) -> Result<u64> {
    const HALF: u64 = OUTPUT_BYTES as u64 / 2;
    let (mut tail_bytes, mut middle) = (0, Vec::new());
    for entry in output.range(pieces_of_attempt(run, fence))?.rev() {
        let key @ (_, _, offset, length) = entry?.0.value();
        if offset >= HALF && tail_bytes >= HALF {
            middle.push(key);
        }
        tail_bytes += length;
    }
    let mut freed = 0;
    for key in middle {
        freed += output.remove(key)?.map_or(0, |packed| footprint(packed.value().len()));
    }
    Ok(freed)
}
