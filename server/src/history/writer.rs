//! The tail, and the two threads that write it out and keep the file within its bounds.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use sched_core::id::RunId;
use sched_core::job::{JobSpec, Keep};
use sched_core::model::{Cause, Run, RunState};
use sched_core::state::{JobChange, Record};
use sched_core::time::{Span, WallTime};
use tokio::sync::watch;

use super::batch::{AuditLine, Batch, Change, Piece, Place};
use super::buckets::Origin;
use super::output;
use super::retention::{Retention, Sweeper};
use super::row::Row;
use super::store::Store;
use super::tally::{Tally, minute_of};

/// Most instants are whole seconds. Writing this far into the second keeps its sync out of the log's way.
const WRITE_PHASE_MS: u64 = 600;
/// A tail beyond this means that the disk has stalled. Stopping loses nothing, since the log has the same facts.
const TAIL_BYTES_MAX: usize = 1 << 30;
/// How long the result and the output of a run that is not kept stay readable, for whoever waits on it.
const UNKEPT_WINDOW: Span = Span::from_secs(60);
/// Triggered runs that are not kept and stay readable at once. Beyond it the oldest goes.
const UNKEPT_RUNS: usize = 1000;

pub struct Shared {
    pub store: Store,
    pub failure: watch::Sender<Option<String>>,
    path: PathBuf,
    retention: Retention,
    tail: Mutex<Tail>,
    /// Held from taking batches out of the tail until they are stored, which keeps them in order.
    writing: Mutex<()>,
    stopping: AtomicBool,
}

#[derive(Default)]
struct Tail {
    /// The last log entry appended.
    index: u64,
    /// The latest time in any record. Retention goes by it, as the cluster guards that clock and not this node's.
    time: WallTime,
    open: Batch,
    sealed: Vec<Arc<Batch>>,
    totals: Tally,
    /// Open runs that have printed something.
    printing: FxHashSet<RunId>,
    /// Runs that are not kept and have printed something, by when they ended.
    discards: VecDeque<(WallTime, RunId)>,
    unkept: VecDeque<Row>,
}

impl Shared {
    pub fn open(dir: &Path, retention: Retention) -> Result<Shared> {
        let path = dir.join("history.redb");
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let store = Store::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Shared {
            tail: Mutex::new(Tail { index: store.meta().index, ..Tail::default() }),
            store,
            failure: watch::Sender::new(None),
            path,
            retention,
            writing: Mutex::new(()),
            stopping: AtomicBool::new(false),
        })
    }

    pub fn append(&self, index: u64, records: Vec<Record>) {
        let mut tail = self.tail.lock();
        if index <= tail.index {
            return;
        }
        tail.index = index;
        let start = if tail.open.indexes.is_empty() { index } else { tail.open.indexes.start };
        tail.open.indexes = start..index + 1;
        for (position, record) in (0..).zip(records) {
            tail.take(record, |at| Place { at, index, position });
        }
        if tail.sealed.iter().map(|batch| batch.weight).sum::<usize>() + tail.open.weight > TAIL_BYTES_MAX {
            self.fail(&anyhow!("the disk has fallen 1 GiB behind"));
        }
    }

    /// The batches that may not be stored yet, oldest first.
    pub fn unwritten(&self) -> Vec<Arc<Batch>> {
        self.tail.lock().seal()
    }

    pub fn unkept(&self, id: RunId) -> Option<Row> {
        self.tail.lock().unkept.iter().rfind(|row| row.id == id).cloned()
    }

    pub fn totals(&self) -> Tally {
        let tail = self.tail.lock();
        let mut totals = tail.totals.clone();
        tail.open.tallies.values().for_each(|tally| totals.add(tally));
        totals
    }

    pub fn flush(&self) -> Result<()> {
        let _writing = self.writing.lock();
        let (batches, discards) = {
            let mut tail = self.tail.lock();
            (tail.seal(), tail.due_discards())
        };
        let Some(last) = batches.last() else { return Ok(()) };
        self.guard(self.store.write(|transaction, meta| {
            meta.index = meta.index.max(last.indexes.end - 1);
            let batches: Vec<&Batch> = batches.iter().map(Arc::as_ref).collect();
            self.store.put(transaction, &batches, Origin::Log)?;
            output::remove(transaction, &discards)
        }))?;
        self.tail.lock().sealed.drain(..batches.len());
        Ok(())
    }

    pub fn skip_to(&self, index: u64) -> Result<()> {
        self.flush()?;
        self.guard(self.store.write(|_, meta| {
            meta.skip_to(index);
            Ok(())
        }))?;
        let mut tail = self.tail.lock();
        tail.index = tail.index.max(index);
        Ok(())
    }

    /// Passes on the result of using the file. A failure also stops the node, which must not serve damaged history.
    pub fn guard<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.fail(error))
    }

    fn fail(&self, error: &anyhow::Error) {
        self.failure.send_modify(|failure| {
            failure
                .get_or_insert_with(|| format!("the history in {} failed: {error:#}", self.path.display()));
        });
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl Tail {
    fn take(&mut self, record: Record, place: impl Fn(WallTime) -> Place) {
        match record {
            Record::Run { spec, run } => self.take_run(&spec, run),
            Record::Gap { spec, gap } => {
                self.tally(gap.at, &spec).note(gap.verdict.state, gap.count);
                if spec.history != Keep::None {
                    self.push_row(Row::of_gap(&gap, spec.namespace.clone()));
                }
            }
            Record::Output { at, output } => {
                self.time = self.time.max(at);
                self.printing.insert(output.run);
                self.open.weight += size_of::<Piece>() + output.data.len();
                self.open.pieces.push(Piece { at, output });
            }
            Record::Job { at, job, spec, by, change } => {
                let defines = matches!(change, JobChange::Defined { .. });
                self.open.weight += size_of::<Change>();
                self.open
                    .changes
                    .push((Change::new(job, place(at), by, &spec, change), defines.then_some(spec)));
            }
            Record::Audit { at, line } => {
                self.open.weight += size_of::<AuditLine>() + line.summary.len();
                self.open.audit.push(AuditLine { place: place(at), line });
            }
        }
    }

    fn take_run(&mut self, spec: &JobSpec, run: Run) {
        let ended_at = run.ended_at.unwrap_or(run.opened_at);
        self.tally(ended_at, spec).note_run(spec, &run);
        let printed = !self.printing.is_empty() && self.printing.remove(&run.id);
        let kept = match spec.history {
            Keep::All => true,
            // The success of a retry must replace the failure that was kept.
            Keep::Failures => run.state != RunState::Succeeded || run.reopened() > 0,
            Keep::None => false,
        };
        if kept {
            return self.push_row(Row::of_run(run, spec.namespace.clone()));
        }
        if printed {
            self.discards.push_back((ended_at, run.id));
        }
        if matches!(run.cause, Cause::Manual | Cause::Event) {
            if self.unkept.len() == UNKEPT_RUNS {
                self.unkept.pop_front();
            }
            self.unkept.push_back(Row::of_run(run, spec.namespace.clone()));
        }
    }

    fn push_row(&mut self, row: Row) {
        self.open.weight += row.weight();
        self.open.rows.push(row);
    }

    fn tally(&mut self, at: WallTime, spec: &JobSpec) -> &mut Tally {
        self.time = self.time.max(at);
        self.open.tallies.entry((minute_of(at), spec.namespace.clone())).or_default()
    }

    fn seal(&mut self) -> Vec<Arc<Batch>> {
        if !self.open.indexes.is_empty() {
            let batch = std::mem::take(&mut self.open);
            batch.tallies.values().for_each(|tally| self.totals.add(tally));
            self.sealed.push(Arc::new(batch));
        }
        self.sealed.clone()
    }

    fn due_discards(&mut self) -> Vec<RunId> {
        let cutoff = self.time - UNKEPT_WINDOW;
        while self.unkept.pop_front_if(|row| row.ended_at < cutoff).is_some() {}
        let due = self.discards.iter().take_while(|(ended_at, _)| *ended_at < cutoff).count();
        self.discards.drain(..due).map(|(_, run)| run).collect()
    }
}

pub struct Threads {
    shared: Arc<Shared>,
    handles: Mutex<Vec<JoinHandle<()>>>,
}

impl Threads {
    pub fn spawn(shared: &Arc<Shared>) -> Result<Threads> {
        let threads = Threads { shared: shared.clone(), handles: Mutex::default() };
        threads.every_second("history", Shared::flush)?;
        // A sweep may take seconds, so it has a thread of its own and writes in short transactions.
        let mut sweeper = Sweeper::new(shared.retention.clone());
        threads.every_second("history-sweep", move |shared| {
            let now = shared.tail.lock().time;
            sweeper.sweep_if_due(&shared.store, now, &|| shared.is_stopping())
        })?;
        Ok(threads)
    }

    fn every_second(
        &self,
        name: &str,
        mut work: impl FnMut(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                let phase = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_millis();
                thread::park_timeout(Duration::from_millis(
                    1000 - (u64::from(phase) + 1000 - WRITE_PHASE_MS) % 1000,
                ));
                if shared.is_stopping() {
                    return;
                }
                // redb panics on some kinds of damage, and a dead writer must not go unnoticed.
                let result = std::panic::catch_unwind(AssertUnwindSafe(|| work(&shared)));
                if shared.guard(result.unwrap_or_else(|_| Err(anyhow!("its writer panicked")))).is_err() {
                    return;
                }
            }
        })?;
        self.handles.lock().push(handle);
        Ok(())
    }

    pub fn stop(&self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        for handle in self.handles.lock().drain(..) {
            handle.thread().unpark();
            if handle.join().is_err() {
                self.shared.fail(&anyhow!("its writer panicked"));
            }
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}
