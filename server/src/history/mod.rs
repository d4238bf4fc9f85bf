//! What has left `State`: finished runs, skipped ranges, output, job versions and the audit trail.
//!
//! History is derived from applied events, so every node writes its own and the log never waits for it. Records
//! gather in memory, the *tail*, which queries see at once. A thread writes the tail about once a second, in one
//! transaction with the log index that it reaches; after a crash the log is replayed from there.
//!
//! Runs are filed by id, 2,048 ids to a *bucket*, as a few compressed, columnar *blocks*. Nothing is stored once
//! per run. Filing by id makes "newest first" a walk down the buckets and a lookup one seek, and puts all the
//! records of a retried run side by side. Each block has a small *summary* and a Bloom filter, with which a query
//! skips it unread.
//!
//! Everything is keyed so that storing it twice changes nothing. That is all that refilling from a peer and
//! restoring from a backup need.

mod batch;
mod block;
mod bloom;
mod buckets;
mod codec;
mod output;
mod retention;
mod row;
mod store;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod transfer;
mod view;
mod writer;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use sched_core::state::Record;

pub use batch::{AuditLine, Change, ChangeKind, Piece, Place};
pub use retention::Retention;
pub use row::{Finished, lateness, started_at};
pub use tally::{LATENESS_BOUNDS_MS, Tally};
pub use view::{Filter, Found, View};
use writer::{Shared, Threads};

/// One node's history. Clones share it. Methods that return a `Result` wait for the disk.
#[derive(Clone)]
pub struct History {
    shared: Arc<Shared>,
    threads: Arc<Threads>,
}

impl History {
    /// Opens or creates the history in this folder.
    pub fn open(dir: impl AsRef<Path>, retention: Retention) -> Result<History> {
        let shared = Arc::new(Shared::open(dir.as_ref(), retention)?);
        Ok(History { threads: Arc::new(Threads::spawn(&shared)?), shared })
    }

    /// Takes the records of one log entry, unless it has them already. It never waits for the disk.
    pub fn append(&self, log_index: u64, records: Vec<Record>) {
        self.shared.append(log_index, records);
    }

    /// Makes everything appended so far durable.
    pub fn flush(&self) -> Result<()> {
        self.shared.flush()
    }

    /// Notes that the entries through this index will never be appended, since a snapshot stood in for them.
    pub fn skip_to(&self, log_index: u64) -> Result<()> {
        self.shared.skip_to(log_index)
    }

    /// The log indexes whose records are missing until they are imported.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.shared.store.meta().gaps()
    }

    /// Gives up on the gaps, when no node can fill them. History then vouches for nothing before this moment.
    pub fn abandon_gaps(&self, now: sched_core::time::WallTime) -> Result<()> {
        self.shared.guard(self.shared.store.write(|_, meta| {
            meta.fill(0..u64::MAX);
            meta.forget(tables::Forgotten { through: now, spared: 0 });
            Ok(())
        }))
    }

    /// The records of these log indexes, and perhaps others, in chunks of about 1 MiB for `import`.
    pub fn export(&self, indexes: Range<u64>) -> Result<impl Iterator<Item = Result<Bytes>> + Send + use<>> {
        self.flush()?;
        let meta = self.shared.store.meta();
        let missing = meta.gaps().iter().any(|gap| tables::overlap(gap, &indexes));
        ensure!(
            !missing && indexes.end <= meta.index + 1,
            "this node's history lacks part of log entries {indexes:?}; try again once it has caught up"
        );
        transfer::export(&self.shared.store, indexes)
    }

    /// Stores one chunk of an export. Give them in order: the last one closes the gap.
    pub fn import(&self, chunk: &[u8]) -> Result<()> {
        let chunk = transfer::Imported::decode(chunk)?;
        self.shared.guard(chunk.store(&self.shared.store))
    }

    /// Checks that `import` could read a chunk.
    pub fn check(chunk: &[u8]) -> Result<()> {
        transfer::Imported::decode(chunk).map(drop)
    }

    /// Everything as it is now, the tail included. Take it after the `State` that it is to be read beside.
    pub fn view(&self) -> Result<View> {
        View::new(self.shared.clone())
    }

    /// What has ended since the process started.
    pub fn totals(&self) -> Tally {
        self.shared.totals()
    }

    /// Waits until history cannot go on, and says why. The node must then stop.
    pub async fn failed(&self) -> String {
        let mut failure = self.shared.failure.subscribe();
        let found = failure.wait_for(Option::is_some).await;
        found.ok().and_then(|failure| failure.clone()).unwrap_or_default()
    }

    /// Writes the tail and stops the threads. Dropping the last clone stops them too, and leaves the tail to the log.
    pub fn close(&self) -> Result<()> {
        self.threads.stop();
        self.flush()
    }
}
