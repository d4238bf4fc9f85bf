//! Rows of one bucket as columns, and the summary that lets a query pass them by.
//!
//! Neighbouring runs differ little, so a column of differences is nearly all ones and zeros, and LZ4 removes those.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use sched_core::id::{Fence, JobId, RunId, WorkerId};
use sched_core::model::{Cause, RunState};
use sched_core::time::WallTime;
use sched_core::wire::{Column, Scalar, Text};

use super::bloom::{self, Key};
use super::row::{Body, Brief, Row};

const PLAIN: u32 = 0;
const RUN: u32 = 1;
const GAP: u32 = 2;
const ASIDE: u32 = 3;

#[derive(Clone, PartialEq, Message)]
pub struct Block {
    // One value for each row.
    #[prost(message, required, tag = "1")]
    jobs: Column<JobId>,
    #[prost(message, required, tag = "2")]
    ids: Column<RunId>,
    /// Places in `namespace_names`.
    #[prost(message, required, tag = "3")]
    namespaces: Column<u32>,
    #[prost(message, required, tag = "4")]
    states: Column<RunState>,
    #[prost(message, required, tag = "5")]
    causes: Column<Cause>,
    #[prost(message, required, tag = "6")]
    versions: Column<u32>,
    #[prost(message, required, tag = "7")]
    firsts: Column<WallTime>,
    #[prost(message, required, tag = "8")]
    opened_ats: Column<WallTime>,
    #[prost(message, required, tag = "9")]
    ended_ats: Column<WallTime>,
    #[prost(message, required, tag = "10")]
    attempt_counts: Column<u32>,
    #[prost(message, required, tag = "11")]
    kinds: Column<u32>,

    // One value for each attempt.
    #[prost(message, required, tag = "12")]
    fences: Column<Fence>,
    /// Places in `worker_ids` and `worker_names`.
    #[prost(message, required, tag = "13")]
    workers: Column<u32>,
    #[prost(message, required, tag = "14")]
    attempt_starts: Column<WallTime>,
    #[prost(message, required, tag = "15")]
    attempt_ends: Column<WallTime>,

    // One value for each row that is not plain.
    #[prost(message, required, tag = "16")]
    lasts: Column<WallTime>,
    #[prost(message, required, tag = "17")]
    reopenings: Column<u32>,
    /// One for each row that carries its record.
    #[prost(bytes = "bytes", repeated, tag = "18")]
    records: Vec<Bytes>,
    /// One for each row whose record is put aside.
    #[prost(message, required, tag = "19")]
    aside_bytes: Column<u64>,

    #[prost(message, repeated, tag = "20")]
    namespace_names: Vec<Text>,
    #[prost(message, required, tag = "21")]
    worker_ids: Column<WorkerId>,
    #[prost(message, repeated, tag = "22")]
    worker_names: Vec<Text>,
}

/// A block read for its first column alone.
#[derive(Clone, PartialEq, Message)]
pub struct BlockJobs {
    #[prost(message, required, tag = "1")]
    pub jobs: Column<JobId>,
}

impl Block {
    pub fn of(rows: &[&Row]) -> Block {
        let mut block = Block {
            jobs: column(rows, |row| row.job),
            ids: column(rows, |row| row.id),
            states: column(rows, |row| row.state),
            causes: column(rows, |row| row.cause),
            versions: column(rows, |row| row.version),
            firsts: column(rows, |row| row.first),
            opened_ats: column(rows, |row| row.opened_at),
            ended_ats: column(rows, |row| row.ended_at),
            attempt_counts: column(rows, |row| row.attempts.len() as u32),
            ..Block::default()
        };
        let (mut namespaces, mut workers) = (FxHashMap::default(), FxHashMap::default());
        for row in rows {
            block.namespaces.push(*namespaces.entry(&*row.namespace).or_insert_with(|| {
                block.namespace_names.push(Text(row.namespace.clone()));
                block.namespace_names.len() as u32 - 1
            }));
            for brief in &row.attempts {
                block.workers.push(*workers.entry(brief.worker).or_insert_with(|| {
                    block.worker_ids.push(brief.worker);
                    block.worker_names.push(brief.worker_name.clone());
                    block.worker_names.len() as u32 - 1
                }));
                block.fences.push(brief.fence);
                block.attempt_starts.push(brief.started_at);
                block.attempt_ends.push(brief.ended_at);
            }
            block.push_body(row);
        }
        block
    }

    fn push_body(&mut self, row: &Row) {
        let kind = match &row.body {
            Body::Plain => return self.kinds.push(PLAIN),
            Body::Run(record) => {
                self.records.push(record.clone());
                RUN
            }
            Body::Gap(record) => {
                self.records.push(record.clone());
                GAP
            }
            Body::Aside(bytes) => {
                self.aside_bytes.push(*bytes);
                ASIDE
            }
        };
        self.kinds.push(kind);
        self.lasts.push(row.last);
        self.reopenings.push(row.reopened);
    }

    pub fn rows(&self) -> Result<Vec<Row>> {
        self.try_rows().context("a block of history is malformed")
    }

    fn try_rows(&self) -> Option<Vec<Row>> {
        let mut rows = Vec::with_capacity(self.ids.len());
        let mut attempts = 0..self.fences.len();
        let mut uncommon = self.lasts.iter().zip(self.reopenings.iter());
        let (mut records, mut aside_bytes) = (self.records.iter().cloned(), self.aside_bytes.iter());
        for (index, id) in self.ids.iter().enumerate() {
            let first = *self.firsts.get(index)?;
            let body = match *self.kinds.get(index)? {
                PLAIN => Body::Plain,
                RUN => Body::Run(records.next()?),
                GAP => Body::Gap(records.next()?),
                ASIDE => Body::Aside(*aside_bytes.next()?),
                _ => return None,
            };
            let (&last, &reopened) =
                if matches!(body, Body::Plain) { (&first, &0) } else { uncommon.next()? };
            let mut row = Row {
                id: *id,
                job: *self.jobs.get(index)?,
                namespace: Arc::clone(&self.namespace_names.get(*self.namespaces.get(index)? as usize)?.0),
                state: *self.states.get(index)?,
                cause: *self.causes.get(index)?,
                version: *self.versions.get(index)?,
                reopened,
                first,
                last,
                opened_at: *self.opened_ats.get(index)?,
                ended_at: *self.ended_ats.get(index)?,
                attempts: Default::default(),
                body,
            };
            for _ in 0..*self.attempt_counts.get(index)? {
                row.attempts.push(self.brief(attempts.next()?)?);
            }
            rows.push(row);
        }
        Some(rows)
    }

    fn brief(&self, index: usize) -> Option<Brief> {
        let worker = *self.workers.get(index)? as usize;
        Some(Brief {
            fence: *self.fences.get(index)?,
            worker: *self.worker_ids.get(worker)?,
            worker_name: self.worker_names.get(worker)?.clone(),
            started_at: *self.attempt_starts.get(index)?,
            ended_at: *self.attempt_ends.get(index)?,
        })
    }

    /// A Bloom filter of its jobs, workers and namespaces, salted with the bucket.
    pub fn bloom(&self, bucket: u64) -> Bytes {
        let keys: Vec<Key> = (self.jobs.iter().copied().map(Key::job))
            .chain(self.worker_names.iter().map(|name| Key::worker(name)))
            .chain(self.namespace_names.iter().map(|name| Key::namespace(name)))
            .collect();
        bloom::build(&keys, bucket).into()
    }

    /// `bytes` is the disk that the packed block and its filter take.
    pub fn summary(&self, indexes: Range<u64>, bytes: u64) -> Result<Summary> {
        ensure!(!self.ids.is_empty(), "an empty block has no summary");
        Ok(Summary {
            rows: self.ids.len() as u64,
            bytes: bytes + self.aside_bytes.iter().sum::<u64>(),
            index_start: indexes.start,
            index_end: indexes.end,
            states: self.states.iter().fold(0, |states, state| states | 1 << *state as u32),
            first: self.firsts.iter().copied().min().unwrap_or_default(),
            last: self.firsts.iter().chain(self.lasts.iter()).copied().max().unwrap_or_default(),
            ended_at: self.ended_ats.iter().copied().max().unwrap_or_default(),
            lowest_job: self.jobs.iter().map(|job| job.0).min().unwrap_or_default(),
            highest_job: self.jobs.iter().map(|job| job.0).max().unwrap_or_default(),
        })
    }
}

fn column<T: Scalar>(rows: &[&Row], field: impl Fn(&Row) -> T) -> Column<T> {
    Column(rows.iter().map(|row| field(row)).collect())
}

/// It is a few dozen bytes, since a query may read the summary of every block.
#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    #[prost(uint64, tag = "1")]
    pub rows: u64,
    /// The disk that the block takes, with its filter and the records that it put aside.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// The log entries that its rows came from lie in this range.
    #[prost(uint64, tag = "3")]
    pub index_start: u64,
    #[prost(uint64, tag = "4")]
    pub index_end: u64,
    /// A bit for each `RunState` that it holds.
    #[prost(uint32, tag = "5")]
    pub states: u32,
    /// Its earliest and latest instants.
    #[prost(message, required, tag = "6")]
    pub first: WallTime,
    #[prost(message, required, tag = "7")]
    pub last: WallTime,
    /// When its last run ended.
    #[prost(message, required, tag = "8")]
    pub ended_at: WallTime,
    /// Jobs that fire together do so in order of id, so these bounds spare most blocks a look at their filter.
    #[prost(uint64, tag = "9")]
    pub lowest_job: u64,
    #[prost(uint64, tag = "10")]
    pub highest_job: u64,
}

impl Summary {
    pub fn indexes(&self) -> Range<u64> {
        self.index_start..self.index_end
    }
}
