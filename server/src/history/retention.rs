//! Keeps history within its age and its bytes, without letting a busy job evict a quiet job's last runs.
//!
//! A sweep first reads the summaries alone, to find the *horizon*: the bucket below which runs are too old, or
//! too many. If that has moved, it walks the buckets from the newest, counting each job's runs, and below the
//! horizon keeps only those that are among their job's last. What is spared does not count against the cap, since
//! evicting others to make room for it would have no end. Output has a cap and a horizon of its own.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use anyhow::Result;
use redb::{ReadableTable, ReadableTableMetadata, WriteTransaction};
use rustc_hash::{FxHashMap, FxHashSet};
use sched_core::id::{JobId, RunId};
use sched_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};

use super::batch::Change;
use super::block::{BlockJobs, Summary};
use super::buckets::{self, Buckets};
use super::codec::{footprint, unpack};
use super::output;
use super::row::{BUCKET_IDS, settle};
use super::store::Store;
use super::tables::{
    AUDIT, BLOCKS, CHANGES, DELETED, DELETED_NAMES, Forgotten, Meta, OutputSummary, PRINTED, SUMMARIES,
    TALLIES, changes_of,
};
use super::tally::minute_of;

/// The longest time between sweeps. One also follows each tenth of a cap that is written.
const SWEEP_EVERY: Span = Span::from_secs(3600);
/// Buckets read or rewritten in one transaction, which holds up the writer or the reuse of freed pages.
const BUCKETS_A_STEP: usize = 64;
/// The overview reaches back a week.
const TALLY_AGE: Span = Span::from_secs(8 * 24 * 3600);
/// Lines of the audit trail. Beyond it the oldest go.
const AUDIT_LINES: u64 = 1_000_000;

/// How much history a node keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Runs and output older than this go.
    pub max_age: Span,
    /// The disk for runs.
    pub max_bytes: u64,
    /// The disk for output.
    pub max_output_bytes: u64,
    /// Each job's last runs, which stay whatever their age and the cap.
    pub last_runs: u16,
    /// Lines of the audit trail older than this go.
    pub max_audit_age: Span,
}

impl Default for Retention {
    fn default() -> Retention {
        const DAY_SECONDS: u64 = 24 * 3600;
        Retention {
            max_age: Span::from_secs(7 * DAY_SECONDS),
            max_bytes: 1 << 30,
            max_output_bytes: 1 << 30,
            last_runs: 20,
            max_audit_age: Span::from_secs(400 * DAY_SECONDS),
        }
    }
}

pub struct Sweeper {
    retention: Retention,
    swept_at: WallTime,
    runs_written: u64,
    output_written: u64,
}

impl Sweeper {
    pub fn new(retention: Retention) -> Sweeper {
        Sweeper { retention, swept_at: WallTime::default(), runs_written: 0, output_written: 0 }
    }

    pub fn sweep_if_due(&mut self, store: &Store, now: WallTime, stopping: &dyn Fn() -> bool) -> Result<()> {
        let written =
            (store.runs_written.load(Ordering::Relaxed), store.output_written.load(Ordering::Relaxed));
        if now.since(self.swept_at) < SWEEP_EVERY.min(self.retention.max_age)
            && written.0 - self.runs_written <= self.retention.max_bytes / 10
            && written.1 - self.output_written <= self.retention.max_output_bytes / 10
        {
            return Ok(());
        }
        (self.swept_at, (self.runs_written, self.output_written)) = (now, written);
        sweep(store, &self.retention, now, stopping)
    }
}

pub fn sweep(store: &Store, retention: &Retention, now: WallTime, stopping: &dyn Fn() -> bool) -> Result<()> {
    let cutoff = now - retention.max_age;
    let meta = store.meta();
    let Survey { buckets, horizon, full_below } = find_horizon(store, retention, cutoff, &meta)?;
    let output_horizon = find_output_horizon(store, retention, cutoff, &meta)?;
    let mut walk = Walk {
        retention,
        cutoff,
        horizon,
        full_below,
        output_horizon,
        counts: FxHashMap::default(),
        expired: expired_jobs(store, cutoff)?,
        spare_output_bytes: retention.max_output_bytes / 4,
        output_seen_from: output_horizon,
    };
    if horizon > meta.thinned_below || output_horizon > meta.output_thinned_below || !walk.expired.is_empty()
    {
        if walk.run(store, &buckets, stopping)?.is_break() {
            return Ok(());
        }
        store.write(|transaction, meta| {
            walk.thin_output(transaction, 0, &FxHashMap::default())?;
            (meta.thinned_below, meta.output_thinned_below) = (horizon, output_horizon);
            walk.forget_jobs(transaction)
        })?;
    }
    store.write(|transaction, _| {
        transaction.open_table(TALLIES)?.retain_in(..(minute_of(now - TALLY_AGE), ""), |_, _| false)?;
        let mut audit = transaction.open_table(AUDIT)?;
        audit.retain_in(..((now - retention.max_audit_age).0, 0, 0), |_, _| false)?;
        for _ in AUDIT_LINES..audit.len()? {
            audit.pop_first()?;
        }
        Ok(())
    })
}

struct Survey {
    /// Newest first.
    buckets: Vec<u64>,
    /// The buckets below this are thinned.
    horizon: u64,
    /// Those below this are over the cap, and lose young runs too.
    full_below: u64,
}

/// Sweeps come a tenth of the cap apart, so leaving that much room keeps the cap.
fn find_horizon(store: &Store, retention: &Retention, cutoff: WallTime, meta: &Meta) -> Result<Survey> {
    let mut buckets: Vec<(u64, u64, WallTime)> = Vec::new();
    for entry in store.read()?.0.open_table(SUMMARIES)?.iter()? {
        let (key, packed) = entry?;
        let summary: Summary = unpack(packed.value())?;
        let (bucket, bytes) = (key.value().0, summary.bytes + footprint(packed.value().len()));
        match buckets.last_mut() {
            Some(last) if last.0 == bucket => *last = (bucket, last.1 + bytes, last.2.max(summary.ended_at)),
            _ => buckets.push((bucket, bytes, summary.ended_at)),
        }
    }
    let mut bytes = 0;
    let full = buckets.iter().rev().find(|(_, own_bytes, _)| {
        bytes += own_bytes;
        bytes > retention.max_bytes / 10 * 9
    });
    let old = buckets.iter().rfind(|(.., ended_at)| *ended_at < cutoff);
    let [full_below, old_below] = [full, old].map(|found| found.map_or(0, |(bucket, ..)| bucket + 1));
    Ok(Survey {
        buckets: buckets.into_iter().rev().map(|(bucket, ..)| bucket).collect(),
        horizon: full_below.max(old_below).max(meta.thinned_below),
        full_below,
    })
}

/// The run id below which output is thinned. A quarter of the cap is left for what is spared below it.
fn find_output_horizon(store: &Store, retention: &Retention, cutoff: WallTime, meta: &Meta) -> Result<u64> {
    let mut bytes = 0;
    for entry in store.read()?.0.open_table(PRINTED)?.range(meta.output_thinned_below..)?.rev() {
        let (run, summary) = entry?;
        let summary: OutputSummary = unpack(summary.value())?;
        bytes += summary.bytes;
        if bytes > retention.max_output_bytes / 100 * 65 || summary.at < cutoff {
            return Ok(run.value() + 1);
        }
    }
    Ok(meta.output_thinned_below)
}

/// The jobs that were deleted too long ago for any of their runs to be spared.
fn expired_jobs(store: &Store, cutoff: WallTime) -> Result<FxHashSet<JobId>> {
    let mut expired = FxHashSet::default();
    for entry in store.read()?.0.open_table(DELETED)?.iter()? {
        let deletion: Change = unpack(entry?.1.value())?;
        if deletion.place.at < cutoff {
            expired.insert(deletion.job);
        }
    }
    Ok(expired)
}

/// One walk down the buckets.
struct Walk<'a> {
    retention: &'a Retention,
    cutoff: WallTime,
    horizon: u64,
    full_below: u64,
    output_horizon: u64,
    /// Each job's runs so far that stay.
    counts: FxHashMap<JobId, u16>,
    expired: FxHashSet<JobId>,
    spare_output_bytes: u64,
    /// The output of the runs from this id up has been dealt with.
    output_seen_from: u64,
}

impl Walk<'_> {
    fn run(
        &mut self,
        store: &Store,
        buckets: &[u64],
        stopping: &dyn Fn() -> bool,
    ) -> Result<ControlFlow<()>> {
        let touched_below = self.horizon.max(self.output_horizon.div_ceil(BUCKET_IDS));
        for step in buckets.chunks(BUCKETS_A_STEP) {
            if stopping() {
                return Ok(ControlFlow::Break(()));
            }
            let (untouched, touched) = step.split_at(step.partition_point(|bucket| *bucket >= touched_below));
            let blocks = store.read()?.0.open_table(BLOCKS)?;
            for bucket in untouched {
                for block in blocks.range(buckets::keys_of(*bucket))? {
                    unpack::<BlockJobs>(block?.1.value())?.jobs.iter().for_each(|job| self.count(*job));
                }
            }
            drop(blocks);
            if !touched.is_empty() {
                store.write(|transaction, meta| {
                    touched.iter().try_for_each(|bucket| self.thin(transaction, meta, *bucket))
                })?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn count(&mut self, job: JobId) {
        let count = self.counts.entry(job).or_default();
        *count = count.saturating_add(1);
    }

    fn thin(&mut self, transaction: &WriteTransaction, meta: &mut Meta, bucket: u64) -> Result<()> {
        let mut rows = buckets::rows_in(&transaction.open_table(BLOCKS)?, buckets::keys_of(bucket))?;
        settle(&mut rows);
        let (mut among_last, mut evicted) = (FxHashMap::default(), FxHashSet::default());
        for row in rows.iter().rev() {
            let later_runs = self.counts.get(&row.job).copied().unwrap_or(0);
            let is_among_last = later_runs < self.retention.last_runs && !self.expired.contains(&row.job);
            among_last.insert(row.id, is_among_last);
            // A bucket that was old once can gain runs: it may be the newest, and a run may be open for long.
            let is_young = row.ended_at >= self.cutoff && bucket >= self.full_below;
            if is_among_last || is_young || bucket >= self.horizon {
                self.count(row.job);
            } else {
                evicted.insert(row.id);
                meta.forget(Forgotten { through: row.last, spared: self.retention.last_runs.into() });
            }
        }
        if !evicted.is_empty() {
            Buckets::open(transaction)?.thin(bucket, |row| !evicted.contains(&row.id))?;
            remove_output_of(transaction, bucket, &evicted)?;
        }
        self.thin_output(transaction, bucket * BUCKET_IDS, &among_last)
    }

    /// Thins the output of the runs from this id up. A run that has no row is still open, or was not kept.
    fn thin_output(
        &mut self,
        transaction: &WriteTransaction,
        from: u64,
        among_last: &FxHashMap<RunId, bool>,
    ) -> Result<()> {
        if from >= self.output_seen_from {
            return Ok(());
        }
        let mut evicted = Vec::new();
        for entry in transaction.open_table(PRINTED)?.range(from..self.output_seen_from)?.rev() {
            let (run, summary) = entry?;
            let (run, summary) = (RunId(run.value()), unpack::<OutputSummary>(summary.value())?);
            let wanted = among_last.get(&run).copied().unwrap_or(summary.at >= self.cutoff);
            match self.spare_output_bytes.checked_sub(summary.bytes).filter(|_| wanted) {
                Some(rest) => self.spare_output_bytes = rest,
                None => evicted.push(run),
            }
        }
        self.output_seen_from = from;
        output::remove(transaction, &evicted)
    }

    /// Forgets the long-deleted jobs that no run refers to any more.
    fn forget_jobs(&self, transaction: &WriteTransaction) -> Result<()> {
        let (mut deleted, mut names) =
            (transaction.open_table(DELETED)?, transaction.open_table(DELETED_NAMES)?);
        let mut changes = transaction.open_table(CHANGES)?;
        for job in self.expired.iter().filter(|job| !self.counts.contains_key(job)) {
            if let Some(deletion) = deleted.remove(job.0)? {
                let deletion: Change = unpack(deletion.value())?;
                names.remove((&*deletion.namespace, &*deletion.name, job.0))?;
            }
            changes.retain_in(changes_of(job.0), |_, _| false)?;
        }
        Ok(())
    }
}

/// The output of a run that was evicted can no longer be asked for.
fn remove_output_of(transaction: &WriteTransaction, bucket: u64, evicted: &FxHashSet<RunId>) -> Result<()> {
    let mut printed = Vec::new();
    for entry in transaction.open_table(PRINTED)?.range(bucket * BUCKET_IDS..(bucket + 1) * BUCKET_IDS)? {
        printed.extend(evicted.get(&RunId(entry?.0.value())));
    }
    output::remove(transaction, &printed)
}
