//! The state machine: applies committed entries to `State`, hands the records to history, and publishes the result.
//!
//! Readers get a clone of the published state. A brief entry is applied in place while they wait, since applying to
//! a clone copies all that it touches; a long one is applied to a clone, so that nobody waits long. History is synced
//! before a snapshot is written, so whatever history lacks after a crash is still in the log that follows the snapshot.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias;
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use parking_lot::{Mutex, MutexGuard};
use sched_core::state::{Record, State};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;

use super::snapshots::{self, Snapshots};
use super::types::{Command, Entry, LogId, Snapshot, SnapshotMeta, Types};
use crate::history::History;

/// A batch up to this size applies within a few milliseconds.
const BRIEF_BYTES: usize = 128 << 10;
/// Batches up to this size in all take less time to apply than another thread takes to wake.
const TINY_BYTES: usize = 1 << 10;

/// The state, and where in the log it stands.
#[derive(Clone, Default)]
pub struct Applied {
    pub meta: Arc<SnapshotMeta>,
    pub state: State,
}

impl Applied {
    pub fn index(&self) -> u64 {
        self.meta.last_log_id.index().unwrap_or(0)
    }
}

#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    applied: Mutex<Applied>,
    /// Held while history may be ahead of `applied`.
    applying: Mutex<()>,
    index: watch::Sender<u64>,
    history: History,
    snapshots: Snapshots,
    /// Only the newest request for a digest is kept.
    to_digest: Mutex<Option<(u64, State)>>,
    digest_asked: Notify,
    snapshots_built: AtomicU64,
    snapshots_installed: AtomicU64,
}

impl Machine {
    /// Loads the snapshot, which blocks.
    pub fn open(folder: &Path, history: History) -> io::Result<Machine> {
        let (snapshots, loaded) = Snapshots::open(folder)?;
        let applied = loaded.map(|(meta, state)| Applied { meta: Arc::new(meta), state }).unwrap_or_default();
        history.skip_to(applied.index()).map_err(io::Error::other)?;
        Ok(Machine(Arc::new(Shared {
            index: watch::Sender::new(applied.index()),
            applied: Mutex::new(applied),
            applying: Mutex::default(),
            history,
            snapshots,
            to_digest: Mutex::default(),
            digest_asked: Notify::new(),
            snapshots_built: AtomicU64::new(0),
            snapshots_installed: AtomicU64::new(0),
        })))
    }

    pub fn applied(&self) -> Applied {
        self.0.applied.lock().clone()
    }

    pub fn state(&self) -> State {
        self.0.applied.lock().state.clone()
    }

    pub fn watch_index(&self) -> watch::Receiver<u64> {
        self.0.index.subscribe()
    }

    pub fn index(&self) -> u64 {
        *self.0.index.borrow()
    }

    pub fn snapshots(&self) -> &Snapshots {
        &self.0.snapshots
    }

    pub fn snapshots_built(&self) -> u64 {
        self.0.snapshots_built.load(Ordering::Relaxed)
    }

    pub fn snapshots_installed(&self) -> u64 {
        self.0.snapshots_installed.load(Ordering::Relaxed)
    }

    /// Waits for the log to ask for a digest, and gives the state as it was at that index.
    pub async fn next_to_digest(&self) -> (u64, State) {
        loop {
            self.0.digest_asked.notified().await;
            if let Some(asked) = self.0.to_digest.lock().take() {
                return asked;
            }
        }
    }

    /// The state, and the history that led to exactly that state. This blocks, and briefly holds up `apply`.
    pub fn with_history(
        &self,
    ) -> anyhow::Result<(Applied, impl Iterator<Item = anyhow::Result<Bytes>> + use<>)> {
        // Leaves the export's own flush next to nothing to write.
        self.0.history.flush()?;
        let _applying = self.0.applying.lock();
        let applied = self.applied();
        let chunks = self.0.history.export(0..applied.index() + 1)?;
        Ok((applied, chunks))
    }

    fn are_tiny(&self, entries: &[EntryResponder<Types>]) -> bool {
        let size = |(entry, _): &EntryResponder<Types>| match &entry.payload {
            EntryPayload::Normal(Command::Batch(proposal)) => Some(proposal.bytes.len()),
            _ => None,
        };
        // The last part of a staged decision applies all the others.
        entries.iter().map(size).sum::<Option<usize>>().is_some_and(|bytes| bytes <= TINY_BYTES)
            && !self.0.applied.lock().state.is_staging()
    }

    fn apply_all(&self, entries: Vec<EntryResponder<Types>>, _applying: MutexGuard<()>) -> io::Result<()> {
        for (entry, responder) in entries {
            let accepted = self.apply_entry(entry)?;
            responder.into_iter().for_each(|responder| responder.send(accepted));
        }
        Ok(())
    }

    fn apply_entry(&self, Entry { log_id, payload }: Entry) -> io::Result<bool> {
        let mut accepted = true;
        match payload {
            EntryPayload::Blank => self.advance(log_id, false, |_, _| {}),
            EntryPayload::Membership(members) => self.advance(log_id, false, |applied, _| {
                Arc::make_mut(&mut applied.meta).last_membership =
                    StoredMembership::new(Some(log_id), members);
            }),
            EntryPayload::Normal(Command::Batch(proposal)) => {
                let is_long = proposal.bytes.len() > BRIEF_BYTES || self.0.applied.lock().state.is_staging();
                let batch = proposal.into_batch()?;
                self.advance(log_id, is_long, |applied, records| {
                    accepted = applied.state.apply(&batch, records)
                });
            }
            EntryPayload::Normal(Command::Digest) => self.advance(log_id, false, |applied, _| {
                *self.0.to_digest.lock() = Some((log_id.index, applied.state.clone()));
                self.0.digest_asked.notify_one();
            }),
        }
        Ok(accepted)
    }

    /// Makes one entry's change. History has its records before any reader sees its state.
    fn advance(&self, id: LogId, is_long: bool, change: impl FnOnce(&mut Applied, &mut Vec<Record>)) {
        let advance = |applied: &mut Applied| {
            let mut records = Vec::new();
            Arc::make_mut(&mut applied.meta).last_log_id = Some(id);
            change(applied, &mut records);
            self.0.history.append(id.index, records);
        };
        if is_long {
            let mut applied = self.applied();
            advance(&mut applied);
            self.publish(applied);
        } else {
            advance(&mut self.0.applied.lock());
            self.0.index.send_replace(id.index);
        }
    }

    fn publish(&self, applied: Applied) {
        let index = applied.index();
        let previous = std::mem::replace(&mut *self.0.applied.lock(), applied);
        self.0.index.send_replace(index);
        // Last, as it may take long to free.
        drop(previous);
    }

    fn install(&self, file: &File) -> io::Result<()> {
        let (meta, state) = snapshots::read(file)?;
        let applied = Applied { meta: Arc::new(meta), state };
        self.0.history.flush().map_err(io::Error::other)?;
        self.0.snapshots.adopt(&applied.meta, file)?;
        self.0.history.skip_to(applied.index()).map_err(io::Error::other)?;
        tracing::info!(index = applied.index(), "installed a snapshot from the leader");
        self.0.snapshots_installed.fetch_add(1, Ordering::Relaxed);
        self.publish(applied);
        Ok(())
    }

    fn build(&self, applied: &Applied) -> io::Result<Snapshot> {
        self.0.history.flush().map_err(io::Error::other)?;
        self.0.snapshots.save(&applied.meta, &applied.state)?;
        self.0.snapshots_built.fetch_add(1, Ordering::Relaxed);
        self.0.snapshots.current()?.ok_or_else(|| io::Error::other("the snapshot has vanished"))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let meta = self.applied().meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (machine, entries): (_, Vec<_>) = (self.clone(), entries.try_collect().await?);
        if self.are_tiny(&entries)
            && let Some(applying) = self.0.applying.try_lock()
        {
            return self.apply_all(entries, applying);
        }
        spawn_blocking(move || machine.apply_all(entries, machine.0.applying.lock())).await?
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { machine: self.clone(), applied: self.applied() }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, file: File) -> io::Result<()> {
        let machine = self.clone();
        spawn_blocking(move || machine.install(&file)).await?
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let machine = self.clone();
        spawn_blocking(move || machine.0.snapshots.current()).await?
    }
}

pub struct SnapshotBuilder {
    machine: Machine,
    applied: Applied,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (machine, applied) = (self.machine.clone(), std::mem::take(&mut self.applied));
        spawn_blocking(move || machine.build(&applied)).await?
    }
}
