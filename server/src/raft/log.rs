//! The Raft log: an index and the newest entries in memory, over one thread that writes to disk.
//!
//! An appended entry can be read at once, so replication and the local sync run side by side. The writer takes
//! whatever has queued up and syncs once for all of it. Purged entries leave the disk a few at a time between
//! syncs, so that a purge never holds up a commit.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Range, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;

use super::log_disk::{Disk, Mark};
use super::types::{Command, Entry, LogId, Proposal, Types, Vote};

/// One replication message stops growing here.
const MESSAGE_BYTES: u64 = 1 << 20;
/// Entries that are synced and applied leave memory beyond this.
const RECENT_BYTES: u64 = 1 << 20;
/// Counted on top of each entry's batch, so that a log of tiny entries is bounded too.
const ENTRY_OVERHEAD_BYTES: u64 = 256;
/// Purged entries that are removed from the disk in one step.
const REMOVALS: u64 = 32;

/// The writing end, which openraft owns.
pub struct LogStore {
    reader: LogReader,
    writes: mpsc::Sender<Write>,
    writer: Option<thread::JoinHandle<()>>,
}

#[derive(Clone)]
pub struct LogReader(Arc<Shared>);

struct Shared {
    disk: Disk,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    vote: Option<Vote>,
    purged: Option<LogId>,
    committed: Option<LogId>,
    /// The last entry that is both committed and synced here.
    kept: Option<LogId>,
    slots: BTreeMap<u64, Slot>,
    /// Slots from here on hold their entry.
    recent_from: u64,
}

#[derive(Clone)]
struct Slot {
    id: LogId,
    /// Its place in a running count of the log's bytes.
    bytes: Range<u64>,
    entry: Option<Arc<Entry>>,
}

enum Write {
    Append(Vec<Arc<Entry>>, IOFlushed<Types>),
    Vote(Vote, IOFlushed<Types>),
    Truncate { last: Option<LogId>, removed: Vec<u64>, done: IOFlushed<Types> },
    Purge { through: LogId, removed: Range<u64> },
    Close,
}

fn proposal_of(entry: &Entry) -> Option<&Proposal> {
    match &entry.payload {
        EntryPayload::Normal(Command::Batch(proposal)) => Some(proposal),
        _ => None,
    }
}

impl Index {
    fn last(&self) -> Option<LogId> {
        self.slots.last_key_value().map(|(_, slot)| slot.id).or(self.purged)
    }

    fn end(&self) -> u64 {
        self.slots.last_key_value().map_or(0, |(_, slot)| slot.bytes.end)
    }

    fn push(&mut self, entry: &Entry, kept: Option<Arc<Entry>>) {
        let size =
            ENTRY_OVERHEAD_BYTES + proposal_of(entry).map_or(0, |proposal| proposal.bytes.len() as u64);
        let slot = Slot { id: entry.log_id, bytes: self.end()..self.end() + size, entry: kept };
        self.slots.insert(entry.log_id.index, slot);
    }

    fn evict(&mut self, synced: Option<LogId>) {
        let end = self.end();
        for (&index, slot) in self.slots.range_mut(self.recent_from..) {
            let awaits_apply =
                slot.entry.as_deref().and_then(proposal_of).is_some_and(|it| it.holds_original());
            if end - slot.bytes.start <= RECENT_BYTES || index >= synced.next_index() || awaits_apply {
                break;
            }
            (slot.entry, self.recent_from) = (None, index + 1);
        }
    }
}

impl LogStore {
    /// Reads and checks the whole log.
    pub fn open(folder: &Path) -> io::Result<LogStore> {
        let disk = Disk::open(folder)?;
        let mark = disk.mark()?;
        let mut index = Index {
            vote: disk.vote()?,
            purged: disk.purged()?,
            committed: mark.committed,
            kept: mark.committed,
            ..Index::default()
        };
        let mut stale = index.purged.next_index()..index.purged.next_index();
        for entry in disk.entries() {
            let entry = entry?;
            let (found, expected) = (entry.log_id.index, index.last().next_index());
            if found < stale.end {
                stale.start = stale.start.min(found);
            } else if found == expected {
                index.push(&entry, None);
            } else {
                return Err(io::Error::other(format!("log entry {expected} is missing")));
            }
        }
        if index.vote < mark.vote || index.last() < mark.last {
            return Err(io::Error::other("the log has lost writes that were synced"));
        }
        let synced = Mark { vote: index.vote, last: index.last(), ..mark };
        let reader = LogReader(Arc::new(Shared { disk, index: Mutex::new(index) }));
        let (writes, queue) = mpsc::channel();
        let writer = Writer { shared: reader.0.clone(), synced, stale };
        let writer = thread::Builder::new().name("raft-log".into()).spawn(move || writer.run(queue))?;
        Ok(LogStore { reader, writes, writer: Some(writer) })
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    fn send(&self, write: Write) -> io::Result<()> {
        self.writes.send(write).map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    async fn write_and_wait(&self, write: impl FnOnce(IOFlushed<Types>) -> Write) -> io::Result<()> {
        let (done, result) = Types::oneshot();
        self.send(write(IOFlushed::signal(done)))?;
        result.await.map_err(io::Error::other)?
    }
}

impl Drop for LogStore {
    fn drop(&mut self) {
        let _ = self.send(Write::Close);
        self.writer.take().map(thread::JoinHandle::join);
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = self.reader.0.index.lock();
        Ok(LogState { last_purged_log_id: index.purged, last_log_id: index.last() })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_and_wait(|done| Write::Vote(*vote, done)).await?;
        self.reader.0.index.lock().vote = Some(*vote);
        Ok(())
    }

    /// It reaches the disk with the next sync. A restart that finds an older one learns the rest from the leader.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.reader.0.index.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.reader.0.index.lock().committed)
    }

    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        done: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let mut index = self.reader.0.index.lock();
        entries.iter().for_each(|entry| index.push(entry, Some(entry.clone())));
        drop(index);
        self.send(Write::Append(entries, done))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let (last, removed) = {
            let mut index = self.reader.0.index.lock();
            let removed = index.slots.split_off(&last.next_index()).into_keys().collect();
            index.recent_from = index.recent_from.min(last.next_index());
            (index.last(), removed)
        };
        self.write_and_wait(|done| Write::Truncate { last, removed, done }).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let mut index = self.reader.0.index.lock();
        let kept = index.slots.split_off(&(through.index + 1));
        let purged = std::mem::replace(&mut index.slots, kept);
        index.purged = Some(through);
        let ends = purged.first_key_value().zip(purged.last_key_value());
        let removed = ends.map_or(0..0, |((&first, _), (&last, _))| first..last + 1);
        self.send(Write::Purge { through, removed })
    }
}

impl LogReader {
    pub fn last_index(&self) -> u64 {
        self.0.index.lock().last().index().unwrap_or(0)
    }

    /// An index that `last_index` never falls below again, not even after a power cut.
    pub fn kept_index(&self) -> u64 {
        self.0.index.lock().kept.index().unwrap_or(0)
    }

    /// The size of the entries from this index on.
    pub fn bytes_from(&self, first: u64) -> u64 {
        let index = self.0.index.lock();
        index.slots.range(first..).next().map_or(0, |(_, slot)| index.end() - slot.bytes.start)
    }

    /// The newest entry with at least `bytes` of log after it, up to and including the entry `through`.
    pub fn index_behind(&self, through: u64, bytes: u64) -> Option<u64> {
        let index = self.0.index.lock();
        let end = index.slots.get(&through)?.bytes.end;
        index.slots.range(..=through).rev().find(|(_, slot)| end - slot.bytes.end >= bytes).map(|(&at, _)| at)
    }

    async fn read(&self, range: impl RangeBounds<u64> + Clone, limit: u64) -> io::Result<Vec<Entry>> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        loop {
            let slots = self.slots(range, limit);
            if let Some(entries) = slots.iter().map(|slot| slot.entry.as_deref().cloned()).collect() {
                return Ok(entries);
            }
            let (shared, wanted) = (self.0.clone(), slots.clone());
            let load = move |slot: Slot| {
                slot.entry.map_or_else(|| shared.disk.entry(slot.id.index), |entry| Ok(Entry::clone(&entry)))
            };
            let entries = tokio::task::spawn_blocking(move || wanted.into_iter().map(load).collect()).await?;
            // If entries were purged or truncated meanwhile, the disk may have given anything.
            let index = self.0.index.lock();
            if slots.iter().all(|slot| index.slots.get(&slot.id.index).is_some_and(|now| now.id == slot.id)) {
                return entries;
            }
        }
    }

    fn slots(&self, range: impl RangeBounds<u64>, limit: u64) -> Vec<Slot> {
        let index = self.0.index.lock();
        let from = index.slots.range((range.start_bound().cloned(), std::ops::Bound::Unbounded));
        let mut start = None;
        from.take_while(|(at, slot)| {
            range.contains(at) && slot.bytes.start - *start.get_or_insert(slot.bytes.start) < limit
        })
        .map(|(_, slot)| slot.clone())
        .collect()
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(range, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MESSAGE_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.index.lock().vote)
    }
}

struct Writer {
    shared: Arc<Shared>,
    synced: Mark,
    /// Purged entries that are still on disk.
    stale: Range<u64>,
}

impl Writer {
    fn run(mut self, queue: mpsc::Receiver<Write>) {
        // After one failure nothing is known about the disk, so every later write fails too.
        let mut failure = None;
        loop {
            let is_idle = self.stale.is_empty() || failure.is_some();
            let first = if is_idle { Some(queue.recv().unwrap_or(Write::Close)) } else { None };
            let writes: Vec<_> = first.into_iter().chain(queue.try_iter()).collect();
            failure = failure.or_else(|| self.write(&writes).err().map(|error| error.to_string()));
            for write in writes {
                match write {
                    Write::Append(_, done) | Write::Vote(_, done) | Write::Truncate { done, .. } => {
                        done.io_completed(
                            failure.clone().map_or(Ok(()), |cause| Err(io::Error::other(cause))),
                        );
                    }
                    Write::Purge { .. } => {}
                    Write::Close => return,
                }
            }
        }
    }

    fn write(&mut self, writes: &[Write]) -> io::Result<()> {
        let disk = &self.shared.disk;
        let mut next = self.synced;
        for write in writes {
            match write {
                Write::Append(entries, _) => {
                    entries.iter().try_for_each(|entry| disk.put_entry(entry))?;
                    next.last = entries.last().map(|entry| entry.log_id).or(next.last);
                }
                Write::Vote(vote, _) => {
                    disk.put_vote(*vote)?;
                    next.vote = Some(*vote);
                }
                Write::Truncate { last, removed, .. } => {
                    // The mark goes back first, or a crash would leave it ahead of the log.
                    let kept = if last.next_index() < self.synced.last.next_index() {
                        *last
                    } else {
                        self.synced.last
                    };
                    disk.set_mark(Mark { last: kept, ..self.synced })?;
                    disk.sync_mark()?;
                    removed.iter().try_for_each(|&index| disk.remove_entry(index))?;
                    next.last = *last;
                }
                Write::Purge { through, removed } => {
                    disk.put_purged(*through)?;
                    next.last = next.last.filter(|last| last.index > through.index).or(Some(*through));
                    if !removed.is_empty() {
                        self.stale =
                            if self.stale.is_empty() { removed.start } else { self.stale.start }..removed.end;
                    }
                }
                Write::Close => {}
            }
        }
        self.stale.by_ref().take(REMOVALS as usize).try_for_each(|index| disk.remove_entry(index))?;
        disk.sync()?;

        let mut index = self.shared.index.lock();
        index.evict(next.last);
        let is_synced = |id: &LogId| Some(*id) <= next.last && id.index < next.last.next_index();
        next.committed = index.committed.filter(is_synced).or(next.committed);
        index.kept = next.committed;
        drop(index);
        self.synced = next;
        disk.set_mark(next)
    }
}
