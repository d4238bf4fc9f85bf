//! The newest entries of the log, until sled has flushed them.
//!
//! A flush of sled is three syncs in a row, and rewrites whole leaves. Nearly every commit only appends a small
//! entry, so those are made durable here instead, with one sync of a file whose size and blocks never change. When
//! the file is full, or anything else is written, sled flushes and the spool starts over.
//!
//! Each start is a new *round*, whose number sled stores in the same flush. Records carry their round, so what an
//! earlier one left in the file is never read, and starting over needs no write.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::seal::{seal, unseal};

/// It also bounds what sled holds unflushed.
pub const SPOOL_BYTES: usize = 512 << 10;

pub struct Spool {
    file: File,
    round: u64,
    /// Where the synced records end.
    end: usize,
    /// The records since the last sync. `None` once something has been written that only a flush can make durable.
    unsynced: Option<Vec<u8>>,
}

impl Spool {
    /// Also gives the entries of this round. They end at the first record that is torn, damaged or older; the log's
    /// mark tells whether that lost any. Sled must flush before the spool is used.
    pub fn open(path: &Path, round: u64) -> io::Result<(Spool, Vec<Vec<u8>>)> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // Real zeros, since a sync into a hole must also record the new blocks.
        file.write_all_at(&vec![0; SPOOL_BYTES.saturating_sub(bytes.len())], bytes.len() as u64)?;
        file.sync_all()?;
        let mut rest = &bytes[..];
        let next_entry = || {
            let (length, after) = rest.split_first_chunk()?;
            let record;
            (record, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(unseal(record).ok()?.strip_prefix(&round.to_le_bytes())?.to_vec())
        };
        Ok((Spool { file, round, end: 0, unsynced: None }, std::iter::from_fn(next_entry).collect()))
    }

    pub fn push(&mut self, entry: &[u8]) {
        // The length, the round and the checksum.
        const FRAME_BYTES: usize = 4 + 8 + 4;
        self.unsynced.take_if(|unsynced| self.end + unsynced.len() + FRAME_BYTES + entry.len() > SPOOL_BYTES);
        if let Some(unsynced) = &mut self.unsynced {
            let record = seal([&self.round.to_le_bytes(), entry].concat());
            unsynced.extend((record.len() as u32).to_le_bytes());
            unsynced.extend(record);
        }
    }

    pub fn require_flush(&mut self) {
        self.unsynced = None;
    }

    /// Makes all that was written durable: here if it can, and otherwise by `flush`, which is given the next round.
    pub fn sync(&mut self, flush: impl FnOnce(u64) -> io::Result<()>) -> io::Result<()> {
        match self.unsynced.take() {
            Some(records) => {
                self.file.write_all_at(&records, self.end as u64)?;
                self.file.sync_data()?;
                self.end += records.len();
            }
            None => {
                flush(self.round + 1)?;
                (self.round, self.end) = (self.round + 1, 0);
            }
        }
        self.unsynced = Some(Vec::new());
        Ok(())
    }
}
