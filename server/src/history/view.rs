//! Reading history: one moment's view of the file and of the tail, as if they were one.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use redb::{ReadTransaction, ReadableTable};
use rustc_hash::FxHashMap;
use sched_core::id::{Fence, JobId, RunId};
use sched_core::model::RunState;
use sched_core::time::WallTime;

use super::batch::{AuditLine, Batch, Change, ChangeKind, Piece, Place};
use super::block::Summary;
use super::bloom::{self, Key};
use super::buckets;
use super::codec::unpack;
use super::output;
use super::row::{BUCKET_IDS, Finished, Row, settle};
use super::tables::{
    ASIDE, AUDIT, BLOCKS, BLOOMS, CHANGES, DELETED, DELETED_NAMES, Meta, OUTPUT, SUMMARIES, TALLIES,
    changes_of,
};
use super::tally::{Tally, minute_of};
use super::writer::Shared;

/// Which runs and ranges a query wants. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespaces: Vec<Arc<str>>,
    pub jobs: Vec<JobId>,
    pub states: Vec<RunState>,
    pub worker: Option<String>,
    /// Bounds on the instant, both included. A range passes if any part of it does.
    pub since: Option<WallTime>,
    pub until: Option<WallTime>,
}

impl Filter {
    /// Whether it admits a run or range with these properties, workers apart.
    pub fn admits(
        &self,
        namespace: &str,
        job: JobId,
        state: RunState,
        instants: RangeInclusive<WallTime>,
    ) -> bool {
        (self.jobs.is_empty() || self.jobs.contains(&job))
            && (self.states.is_empty() || self.states.contains(&state))
            && self.admits_instants(instants)
            && (self.namespaces.is_empty() || self.namespaces.iter().any(|own| **own == *namespace))
    }

    fn admits_instants(&self, instants: RangeInclusive<WallTime>) -> bool {
        self.since.is_none_or(|since| *instants.end() >= since)
            && self.until.is_none_or(|until| *instants.start() <= until)
    }

    fn admits_row(&self, row: &Row) -> bool {
        self.admits(&row.namespace, row.job, row.state, row.first..=row.last)
            && self
                .worker
                .as_ref()
                .is_none_or(|name| row.attempts.iter().any(|brief| *brief.worker_name == **name))
    }

    /// Whether a block may hold what it admits. The block's Bloom filter is read only if that could settle it.
    fn may_admit(
        &self,
        bucket: u64,
        summary: &Summary,
        bloom: impl FnOnce() -> Result<Bytes>,
    ) -> Result<bool> {
        let in_bounds = |job: &JobId| (summary.lowest_job..=summary.highest_job).contains(&job.0);
        let by_summary = (self.states.is_empty()
            || self.states.iter().any(|state| summary.states & 1 << *state as u32 != 0))
            && self.admits_instants(summary.first..=summary.last)
            && (self.jobs.is_empty() || self.jobs.iter().any(in_bounds));
        if !by_summary || self.jobs.is_empty() && self.worker.is_none() && self.namespaces.is_empty() {
            return Ok(by_summary);
        }
        let bloom = bloom()?;
        let holds = |key| bloom::may_hold(&bloom, key, bucket);
        Ok((self.jobs.is_empty() || self.jobs.iter().any(|job| holds(Key::job(*job))))
            && self.worker.as_ref().is_none_or(|name| holds(Key::worker(name)))
            && (self.namespaces.is_empty() || self.namespaces.iter().any(|name| holds(Key::namespace(name)))))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub namespace: Arc<str>,
    pub finished: Finished,
}

/// Its methods read the disk, so call them off the async threads.
pub struct View {
    shared: Arc<Shared>,
    transaction: ReadTransaction,
    meta: Meta,
    tail: Vec<Arc<Batch>>,
    deleted_in_tail: OnceCell<FxHashMap<JobId, Change>>,
    printed_in_tail: OnceCell<FxHashMap<(RunId, Fence), Vec<Piece>>>,
}

impl View {
    pub(super) fn new(shared: Arc<Shared>) -> Result<View> {
        // The tail comes first: a batch leaves it only once it is stored, so none can fall between the two.
        let mut tail = shared.unwritten();
        let (transaction, meta) = shared.guard(shared.store.read())?;
        tail.retain(|batch| batch.indexes.start > meta.index);
        Ok(View {
            shared,
            transaction,
            meta,
            tail,
            deleted_in_tail: OnceCell::new(),
            printed_in_tail: OnceCell::new(),
        })
    }

    fn read<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.guard(read())
    }

    /// Whether it has no gap.
    pub fn is_complete(&self) -> bool {
        self.meta.gaps().is_empty()
    }

    /// The latest instant of which some run is no longer known.
    pub fn forgotten_through(&self) -> Option<WallTime> {
        self.meta.forgotten.map(|forgotten| forgotten.through)
    }

    /// Whether it has every run that it ever had of this job, which must not be a deleted one.
    pub fn has_forgotten_nothing_of(&self, job: JobId) -> Result<bool> {
        let Some(forgotten) = self.meta.forgotten else { return Ok(true) };
        let (filter, mut left) = (Filter { jobs: vec![job], ..Filter::default() }, forgotten.spared);
        self.runs(&filter, RunId(u64::MAX), |_| {
            left = left.saturating_sub(1);
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(left > 0)
    }

    /// Whether retention may have taken this run's output.
    pub fn may_have_evicted_output(&self, run: RunId) -> bool {
        run.0 < self.meta.output_thinned_below
    }

    /// Shows the runs and ranges that the filter admits, from this id down, until told to stop.
    pub fn runs(
        &self,
        filter: &Filter,
        from: RunId,
        mut visit: impl FnMut(Found) -> ControlFlow<()>,
    ) -> Result<()> {
        self.read(|| {
            let unwritten = self.tail.iter().flat_map(|batch| &batch.rows);
            let mut tail: BTreeMap<u64, Vec<&Row>> = BTreeMap::new();
            unwritten
                .filter(|row| row.id <= from)
                .for_each(|row| tail.entry(row.bucket()).or_default().push(row));
            let (summaries, blooms) =
                (self.transaction.open_table(SUMMARIES)?, self.transaction.open_table(BLOOMS)?);
            let mut stored = summaries.range(..=(from.0 / BUCKET_IDS, u64::MAX))?.rev();
            let mut next_stored = |below: u64| -> Result<Option<u64>> {
                for entry in stored.by_ref() {
                    let (key, summary) = entry?;
                    let bucket = key.value().0;
                    let bloom = || unpack(blooms.get(key.value())?.context("a block has no filter")?.value());
                    if bucket < below && filter.may_admit(bucket, &unpack(summary.value())?, bloom)? {
                        return Ok(Some(bucket));
                    }
                }
                Ok(None)
            };
            let mut candidate = next_stored(u64::MAX)?;
            while let Some(bucket) = candidate.max(tail.last_key_value().map(|(bucket, _)| *bucket)) {
                let unwritten = tail.remove(&bucket).unwrap_or_default();
                if candidate == Some(bucket) || unwritten.iter().any(|row| filter.admits_row(row)) {
                    let wanted = |row: &Row| row.id <= from && filter.admits_row(row);
                    if self.visit_bucket(bucket, unwritten, wanted, &mut visit)?.is_break() {
                        break;
                    }
                }
                if candidate == Some(bucket) {
                    candidate = next_stored(bucket)?;
                }
            }
            Ok(())
        })
    }

    /// The whole bucket is read, since a block that the filter would skip may hold a later record of the same run.
    fn visit_bucket(
        &self,
        bucket: u64,
        unwritten: Vec<&Row>,
        wanted: impl Fn(&Row) -> bool,
        visit: &mut impl FnMut(Found) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let stored = buckets::rows_in(&self.transaction.open_table(BLOCKS)?, buckets::keys_of(bucket))?;
        let mut rows: Vec<&Row> = stored.iter().chain(unwritten).collect();
        settle(&mut rows);
        let aside = self.transaction.open_table(ASIDE)?;
        for mut row in rows.into_iter().rev().filter(|row| wanted(row)).cloned() {
            buckets::bring_back(&aside, &mut row)?;
            if visit(Found { finished: row.finished()?, namespace: row.namespace }).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// A run or range by id. A triggered run that its job does not keep is found for a minute.
    pub fn run(&self, id: RunId) -> Result<Option<Found>> {
        self.read(|| {
            if let Some(row) = self.shared.unkept(id) {
                return Ok(Some(Found { finished: row.finished()?, namespace: row.namespace }));
            }
            let unwritten =
                self.tail.iter().flat_map(|batch| &batch.rows).filter(|row| row.id == id).collect();
            let mut found = None;
            let mut keep = |run| {
                found = Some(run);
                ControlFlow::Break(())
            };
            let _ = self.visit_bucket(id.0 / BUCKET_IDS, unwritten, |row| row.id == id, &mut keep)?;
            Ok(found)
        })
    }

    /// An attempt's pieces that end beyond this offset, in order. They may overlap.
    pub fn output(&self, run: RunId, fence: Fence, offset: u64) -> Result<Vec<Piece>> {
        self.read(|| {
            let is_new = |start: u64, length: u64| start.saturating_add(length) > offset;
            let mut pieces = Vec::new();
            let keys = output::pieces_of_attempt(run.0, fence.0);
            for entry in self.transaction.open_table(OUTPUT)?.range(keys)? {
                let (key, piece) = entry?;
                if is_new(key.value().2, key.value().3) {
                    pieces.push(unpack(piece.value())?);
                }
            }
            let unwritten = self.printed_in_tail().get(&(run, fence)).into_iter().flatten();
            pieces.extend(
                unwritten
                    .filter(|piece| is_new(piece.output.offset, piece.output.data.len() as u64))
                    .cloned(),
            );
            pieces.sort_by_key(|piece| piece.output.offset);
            Ok(pieces)
        })
    }

    fn printed_in_tail(&self) -> &FxHashMap<(RunId, Fence), Vec<Piece>> {
        self.printed_in_tail.get_or_init(|| {
            let mut printed: FxHashMap<_, Vec<Piece>> = FxHashMap::default();
            for piece in self.tail.iter().flat_map(|batch| &batch.pieces) {
                printed.entry((piece.output.run, piece.output.fence)).or_default().push(piece.clone());
            }
            printed
        })
    }

    /// What was done to a job, oldest first.
    pub fn changes(&self, job: JobId) -> Result<Vec<Change>> {
        self.read(|| {
            let mut changes: Vec<Change> = Vec::new();
            for entry in self.transaction.open_table(CHANGES)?.range(changes_of(job.0))? {
                changes.push(unpack(entry?.1.value())?);
            }
            let unwritten = self.tail.iter().flat_map(|batch| &batch.changes);
            for (change, spec) in unwritten.filter(|(change, _)| change.job == job) {
                changes.push(change.with_definition(spec.as_deref())?);
            }
            changes.sort_by_key(|change| change.place);
            changes.dedup_by_key(|change| change.place);
            Ok(changes)
        })
    }

    /// The change that deleted this job, which has its name.
    pub fn deletion(&self, job: JobId) -> Result<Option<Change>> {
        self.read(|| match self.deleted_in_tail().get(&job) {
            Some(deletion) => Ok(Some(deletion.clone())),
            None => {
                self.transaction.open_table(DELETED)?.get(job.0)?.map(|one| unpack(one.value())).transpose()
            }
        })
    }

    /// The deleted jobs that had this name.
    pub fn deleted_named(&self, namespace: &str, name: &str) -> Result<Vec<JobId>> {
        self.read(|| {
            let named = |deletion: &&Change| *deletion.name == *name && *deletion.namespace == *namespace;
            let mut jobs: Vec<JobId> =
                self.deleted_in_tail().values().filter(named).map(|one| one.job).collect();
            let names = self.transaction.open_table(DELETED_NAMES)?;
            for entry in names.range((namespace, name, 0)..=(namespace, name, u64::MAX))? {
                jobs.push(JobId(entry?.0.value().2));
            }
            Ok(jobs)
        })
    }

    fn deleted_in_tail(&self) -> &FxHashMap<JobId, Change> {
        self.deleted_in_tail.get_or_init(|| {
            let changes = self.tail.iter().flat_map(|batch| &batch.changes).map(|(change, _)| change);
            let deletions = changes.filter(|change| change.kind() == ChangeKind::Deleted);
            deletions.map(|change| (change.job, change.clone())).collect()
        })
    }

    /// Shows the lines of the audit trail that come before this place, newest first, until told to stop.
    pub fn audit(&self, before: Place, mut visit: impl FnMut(AuditLine) -> ControlFlow<()>) -> Result<()> {
        self.read(|| {
            let unwritten =
                self.tail.iter().flat_map(|batch| &batch.audit).filter(|line| line.place < before);
            let mut unwritten: BTreeMap<Place, &AuditLine> =
                unwritten.map(|line| (line.place, line)).collect();
            for entry in self.transaction.open_table(AUDIT)?.range(..before.key())?.rev() {
                let line: AuditLine = unpack(entry?.1.value())?;
                let mut later = unwritten.split_off(&line.place);
                later.insert(line.place, &line);
                if later.into_values().rev().cloned().try_for_each(&mut visit).is_break() {
                    return Ok(());
                }
            }
            let _ = unwritten.into_values().rev().cloned().try_for_each(visit);
            Ok(())
        })
    }

    /// Shows each namespace's tally of each minute from this one on. A minute may come in several parts.
    pub fn tallies(&self, since: WallTime, mut visit: impl FnMut(WallTime, &str, &Tally)) -> Result<()> {
        self.read(|| {
            let start = |minute: i64| WallTime(minute * 60_000);
            for entry in self.transaction.open_table(TALLIES)?.range((minute_of(since), "")..)? {
                let (key, tally) = entry?;
                visit(start(key.value().0), key.value().1, &unpack(tally.value())?);
            }
            for ((minute, namespace), tally) in self.tail.iter().flat_map(|batch| &batch.tallies) {
                if *minute >= minute_of(since) {
                    visit(start(*minute), namespace, tally);
                }
            }
            Ok(())
        })
    }
}
