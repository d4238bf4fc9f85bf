//! The node's one snapshot file. A new one is written under another name, synced, and then takes its place.
//! Everything here blocks.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use sched_core::state::State;

use super::codec;
use super::types::{Snapshot, SnapshotMeta};
use crate::archive;

const CURRENT: &str = "snapshot";
const WRITING: &str = "snapshot.writing";
const RECEIVING: &str = "snapshot.receiving";

pub struct Snapshots {
    folder: PathBuf,
    /// Held while a new file is written.
    writing: Mutex<()>,
    /// Held while the file is opened or replaced.
    current: Mutex<Option<SnapshotMeta>>,
}

impl Snapshots {
    /// Also gives the state in the snapshot, if there is one.
    pub fn open(folder: &Path) -> io::Result<(Snapshots, Option<(SnapshotMeta, State)>)> {
        let path = folder.join(CURRENT);
        let name = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
        let loaded = path.try_exists()?.then(|| read(&File::open(&path)?).map_err(name)).transpose()?;
        let current = Mutex::new(loaded.as_ref().map(|(meta, _)| meta.clone()));
        Ok((Snapshots { folder: folder.into(), writing: Mutex::default(), current }, loaded))
    }

    pub fn current(&self) -> io::Result<Option<Snapshot>> {
        let current = self.current.lock();
        let open = |meta| Ok(Snapshot { meta, snapshot: File::open(self.folder.join(CURRENT))? });
        current.clone().map(open).transpose()
    }

    pub fn size(&self) -> u64 {
        fs::metadata(self.folder.join(CURRENT)).map_or(0, |metadata| metadata.len())
    }

    pub fn save(&self, meta: &SnapshotMeta, state: &State) -> io::Result<()> {
        self.replace(meta, |file| {
            archive::Writer::begin(BufWriter::new(file), &codec::encode_meta(meta), state)?.finish()
        })
    }

    /// Keeps a copy of a file that came from the leader.
    pub fn adopt(&self, meta: &SnapshotMeta, mut source: &File) -> io::Result<()> {
        source.rewind()?;
        self.replace(meta, |mut file| io::copy(&mut source, &mut file).map(drop))
    }

    /// A file with no name, so that a transfer that breaks off leaves nothing behind.
    pub fn scratch(&self) -> io::Result<File> {
        let (path, _naming) = (self.folder.join(RECEIVING), self.current.lock());
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        fs::remove_file(path)?;
        Ok(file)
    }

    fn replace(&self, meta: &SnapshotMeta, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let _writing = self.writing.lock();
        // A snapshot from the leader may have overtaken the one that was being built.
        if self.current.lock().as_ref().is_some_and(|current| current.last_log_id > meta.last_log_id) {
            return Ok(());
        }
        let path = self.folder.join(WRITING);
        let file = File::create(&path)?;
        write(&file)?;
        file.sync_all()?;
        let mut current = self.current.lock();
        fs::rename(path, self.folder.join(CURRENT))?;
        *current = Some(meta.clone());
        File::open(&self.folder)?.sync_all()
    }
}

pub fn read(mut file: &File) -> io::Result<(SnapshotMeta, State)> {
    file.rewind()?;
    let (header, state) = archive::read(BufReader::new(file), |_| Ok(()))?;
    Ok((codec::decode_meta(header)?, state))
}

/// Checks the file, and leaves it at its start.
pub fn verify(mut file: &File) -> io::Result<SnapshotMeta> {
    file.rewind()?;
    let header = archive::verify(BufReader::new(file))?;
    file.rewind()?;
    codec::decode_meta(header)
}
