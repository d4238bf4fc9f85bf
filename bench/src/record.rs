//! The record: what handlers say about their own starts, and all that is ever counted.
//!
//! Each worker process appends entries of 16 bytes to a file. A handler only stores two words in a ring that its
//! thread owns, and one thread empties the rings, so recording adds no lock, allocation or system call to a run.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

const ENTRY_BYTES: usize = 16;
const RING_ENTRIES: u64 = 1 << 17;
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

/// One start. In a file, these fields in this order, little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub instant_ms: i64,
    /// Which of the things that are due at an instant: a job, or a shard of one.
    pub unit: u32,
    pub lateness_us: i32,
}

impl Entry {
    pub fn starting_now(unit: u32, instant_ms: i64) -> Entry {
        let lateness_us = Timestamp::now().as_microsecond() - instant_ms * 1000;
        Entry { instant_ms, unit, lateness_us: lateness_us.clamp(i32::MIN.into(), i32::MAX.into()) as i32 }
    }

    pub fn started_ms(self) -> i64 {
        self.instant_ms + i64::from(self.lateness_us) / 1000
    }

    fn to_bits(self) -> u128 {
        u128::from(self.instant_ms as u64)
            | u128::from(self.unit) << 64
            | u128::from(self.lateness_us as u32) << 96
    }

    fn from_bits(bits: u128) -> Entry {
        Entry { instant_ms: bits as i64, unit: (bits >> 64) as u32, lateness_us: (bits >> 96) as i32 }
    }

    /// Writes it at once, for a process that has only this to say.
    pub fn append_to(self, path: &Path) -> io::Result<()> {
        File::options().append(true).open(path)?.write_all(&self.to_bits().to_le_bytes())
    }

    /// Leaves it for the thread that [`keep`] started.
    pub fn note(self) {
        thread_local!(static RING: &'static Ring = Ring::register());
        RING.with(|ring| ring.push(self.to_bits()));
    }
}

static RINGS: Mutex<Vec<&'static Ring>> = Mutex::new(Vec::new());

/// A queue with one writer and one reader.
struct Ring {
    slots: Box<[[AtomicU64; 2]]>,
    pushed: AtomicU64,
    taken: AtomicU64,
}

impl Ring {
    fn register() -> &'static Ring {
        let slots = (0..RING_ENTRIES).map(|_| Default::default()).collect();
        let ring = Box::leak(Box::new(Ring { slots, pushed: 0.into(), taken: 0.into() }));
        RINGS.lock().push(ring);
        ring
    }

    fn push(&self, bits: u128) {
        let position = self.pushed.load(Relaxed);
        while position - self.taken.load(Acquire) == RING_ENTRIES {
            thread::yield_now();
        }
        let [low, high] = &self.slots[(position % RING_ENTRIES) as usize];
        low.store(bits as u64, Relaxed);
        high.store((bits >> 64) as u64, Relaxed);
        self.pushed.store(position + 1, Release);
    }

    fn take(&self, bytes: &mut Vec<u8>) {
        let end = self.pushed.load(Acquire);
        for position in self.taken.load(Relaxed)..end {
            for word in &self.slots[(position % RING_ENTRIES) as usize] {
                bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes());
            }
        }
        self.taken.store(end, Release);
    }
}

/// Starts the thread that moves noted entries to a file.
pub fn keep(path: &Path) -> io::Result<()> {
    let (mut file, mut bytes) = (File::options().append(true).open(path)?, Vec::new());
    thread::spawn(move || {
        loop {
            thread::sleep(FLUSH_INTERVAL);
            RINGS.lock().iter().for_each(|ring| ring.take(&mut bytes));
            if let Err(error) = file.write_all(&bytes) {
                eprintln!("cannot write the record: {error}");
                std::process::exit(1);
            }
            bytes.clear();
        }
    });
    Ok(())
}

/// Reads record files as they grow.
#[derive(Default)]
pub struct Reader {
    /// Each file, with the start of an entry that is still being written.
    files: Vec<(File, Vec<u8>)>,
}

impl Reader {
    /// Makes another file for a process to append to.
    pub fn add(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let path = folder.join(format!("record{}", self.files.len()));
        self.files.push((File::options().read(true).write(true).create_new(true).open(&path)?, Vec::new()));
        Ok(path)
    }

    /// Gives each entry that has appeared since the last call.
    pub fn read(&mut self, mut each: impl FnMut(Entry)) -> io::Result<()> {
        for (file, bytes) in &mut self.files {
            file.read_to_end(bytes)?;
            let (entries, rest) = bytes.as_chunks::<ENTRY_BYTES>();
            entries.iter().for_each(|entry| each(Entry::from_bits(u128::from_le_bytes(*entry))));
            bytes.drain(..bytes.len() - rest.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_overrun_their_rings_lose_nothing() {
        const EACH: u32 = 2 * RING_ENTRIES as u32 + 7;
        let (folder, mut reader) = (tempfile::tempdir().unwrap(), Reader::default());
        keep(&reader.add(folder.path()).unwrap()).unwrap();
        let entry = |thread: usize, unit| Entry { instant_ms: thread as i64, unit, lateness_us: -3 };
        for thread in 0..2 {
            thread::spawn(move || (0..EACH).for_each(|unit| entry(thread, unit).note()));
        }
        let (mut next, began) = ([0; 2], std::time::Instant::now());
        while next != [EACH; 2] {
            assert!(began.elapsed() < Duration::from_secs(60), "only {next:?} arrived");
            thread::sleep(FLUSH_INTERVAL);
            let check = |read: Entry| {
                let thread = read.instant_ms as usize;
                assert_eq!(read, entry(thread, next[thread]));
                next[thread] += 1;
            };
            reader.read(check).unwrap();
        }
    }
}
