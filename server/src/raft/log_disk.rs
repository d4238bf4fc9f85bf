//! The Raft log on disk. This is the only module that knows sled.
//!
//! One thread writes, and sled never flushes by itself, so each flush is one atomic step of the whole store. Between
//! flushes the `spool` keeps appended entries durable.
//!
//! sled reads damage in its own journal as a torn write, and silently goes back to an older state. A node that has
//! forgotten a vote or an entry can lose what was acknowledged, so a small *mark* file beside sled notes how far it
//! had got. The mark is written after each sync and need not be synced itself: it can only be behind. A store that
//! is behind its mark has lost something.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use sched_proto::peer;

use super::codec;
use super::seal::{seal, unseal};
use super::spool::Spool;
use super::types::{Entry, LeaderId, LogId, Vote};

/// sled rewrites a whole leaf for each change, so leaves are kept small.
const LEAF_FANOUT: usize = 8;
/// Recent entries are served from memory above this module.
const CACHE_BYTES: usize = 1 << 20;
/// Batches are compact already, and a commit may wait for their compression.
const ZSTD_LEVEL: i32 = -3;
/// Within one sector, so that a power cut cannot tear it.
const MARK_BYTES: usize = 128;
const RECORD_BYTES: usize = MARK_BYTES - 4;

const ENTRY_PREFIX: u8 = b'e';
const VOTE_KEY: &[u8] = b"vote";
const PURGED_KEY: &[u8] = b"purged";
const ROUND_KEY: &[u8] = b"round";

/// Term, node and index.
type StoredId = (u64, u64, u64);
/// Term, node and whether it is committed.
type StoredVote = (u64, u64, bool);

/// What had been synced when the mark was written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    pub vote: Option<Vote>,
    pub last: Option<LogId>,
    /// An entry that is both committed and synced here, up to which a restart may apply.
    pub committed: Option<LogId>,
}

pub struct Disk {
    /// A sled handle serves one thread at a time.
    db: Mutex<sled::Db<LEAF_FANOUT>>,
    spool: Mutex<Spool>,
    mark: File,
}

impl Disk {
    pub fn open(folder: &Path) -> io::Result<Disk> {
        let config = sled::Config::new().path(folder.join("log")).flush_every_ms(None);
        let db: sled::Db<LEAF_FANOUT> =
            config.cache_capacity_bytes(CACHE_BYTES).zstd_compression_level(ZSTD_LEVEL).open()?;
        let round = db.get(ROUND_KEY)?.map_or(Ok(0), |value| read_record(&value))?;
        let (spool, entries) = Spool::open(&folder.join("log-spool"), round)?;
        for entry in entries.into_iter().map(seal) {
            db.insert(entry_key(read_entry(&entry)?.log_id.index), entry)?;
        }
        let path = folder.join("log-mark");
        let disk = Disk {
            db: Mutex::new(db),
            spool: Mutex::new(spool),
            mark: File::options().read(true).write(true).create(true).truncate(false).open(path)?,
        };
        if disk.mark.metadata()?.len() == 0 {
            disk.set_mark(Mark::default())?;
            disk.sync_mark()?;
        }
        File::open(folder)?.sync_all()?;
        disk.sync()?;
        Ok(disk)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.spool.lock().sync(|round| {
            let db = self.db.lock();
            db.insert(ROUND_KEY, record(round)?)?;
            db.flush().map(drop)
        })
    }

    /// sled, for a change that the spool cannot hold.
    fn to_flush(&self) -> MutexGuard<'_, sled::Db<LEAF_FANOUT>> {
        self.spool.lock().require_flush();
        self.db.lock()
    }

    /// Every stored entry, in order. Some may be purged and not yet removed.
    pub fn entries(&self) -> impl Iterator<Item = io::Result<Entry>> {
        self.db.lock().scan_prefix([ENTRY_PREFIX]).values().map(|value| read_entry(&value?))
    }

    pub fn entry(&self, index: u64) -> io::Result<Entry> {
        let value = self.db.lock().get(entry_key(index))?;
        read_entry(&value.ok_or_else(|| io::Error::other(format!("log entry {index} is missing")))?)
    }

    pub fn put_entry(&self, entry: &Entry) -> io::Result<()> {
        let bytes = codec::encode_entry(entry).encode_to_vec();
        self.spool.lock().push(&bytes);
        self.db.lock().insert(entry_key(entry.log_id.index), seal(bytes)).map(drop)
    }

    pub fn remove_entry(&self, index: u64) -> io::Result<()> {
        self.to_flush().remove(entry_key(index)).map(drop)
    }

    pub fn vote(&self) -> io::Result<Option<Vote>> {
        self.db.lock().get(VOTE_KEY)?.map(|value| read_record(&value).map(load_vote)).transpose()
    }

    pub fn put_vote(&self, vote: Vote) -> io::Result<()> {
        self.to_flush().insert(VOTE_KEY, record(store_vote(vote))?).map(drop)
    }

    pub fn purged(&self) -> io::Result<Option<LogId>> {
        self.db.lock().get(PURGED_KEY)?.map(|value| read_record(&value).map(load_id)).transpose()
    }

    pub fn put_purged(&self, id: LogId) -> io::Result<()> {
        self.to_flush().insert(PURGED_KEY, record(store_id(id))?).map(drop)
    }

    pub fn mark(&self) -> io::Result<Mark> {
        let mut bytes = [0; MARK_BYTES];
        self.mark.read_exact_at(&mut bytes, 0)?;
        let (vote, last, committed): (Option<_>, Option<_>, Option<_>) = read_record(&bytes)?;
        Ok(Mark { vote: vote.map(load_vote), last: last.map(load_id), committed: committed.map(load_id) })
    }

    pub fn set_mark(&self, mark: Mark) -> io::Result<()> {
        let stored = (mark.vote.map(store_vote), mark.last.map(store_id), mark.committed.map(store_id));
        self.mark.write_all_at(&record(stored)?, 0)
    }

    pub fn sync_mark(&self) -> io::Result<()> {
        self.mark.sync_data()
    }
}

fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY_PREFIX; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

fn read_entry(value: &[u8]) -> io::Result<Entry> {
    codec::decode_entry(peer::Entry::decode(Bytes::copy_from_slice(unseal(value)?))?)
}

fn record(value: impl bincode::Encode) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; RECORD_BYTES];
    bincode::encode_into_slice(value, &mut bytes, bincode::config::standard()).map_err(io::Error::other)?;
    Ok(seal(bytes))
}

fn read_record<T: bincode::Decode<()>>(value: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<RECORD_BYTES>();
    Ok(bincode::decode_from_slice(unseal(value)?, config).map_err(io::Error::other)?.0)
}

fn store_id(id: LogId) -> StoredId {
    (id.leader_id.term, id.leader_id.node_id, id.index)
}

fn load_id((term, node_id, index): StoredId) -> LogId {
    LogId::new(LeaderId { term, node_id }, index)
}

fn store_vote(vote: Vote) -> StoredVote {
    (vote.leader_id.term, vote.leader_id.node_id, vote.committed)
}

fn load_vote((term, node_id, committed): StoredVote) -> Vote {
    Vote { leader_id: LeaderId { term, node_id }, committed }
}
