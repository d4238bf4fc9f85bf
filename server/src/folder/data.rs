//! A node's `data` folder: its format version, its lock and its incarnation.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::config::NodeConfig;
use super::private::{create_private, write_private};
use crate::halt::{REPLACE, disk_failure};

const FORMAT: &str = "schedd data 1";

/// Held for as long as the folder is in use.
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn create(folder: &Path, config: &NodeConfig) -> Result<DataFolder> {
        let path = folder.join("data");
        create_private(&path)?;
        write_private(&path, "format", &format!("{FORMAT}\n{}\n", owner(config)))?;
        DataFolder::open(folder, config)
    }

    /// An added node starts with no data. A founder never does, since its data holds the cluster's first state.
    pub fn open(folder: &Path, config: &NodeConfig) -> Result<DataFolder> {
        let path = folder.join("data");
        let text = match fs::read_to_string(path.join("format")) {
            Ok(text) => text,
            Err(error) if error.kind() != io::ErrorKind::NotFound => bail!(disk_failure(error)),
            Err(_) if config.joined.is_some() => return DataFolder::create(folder, config),
            Err(_) => bail!(
                "{} is missing or empty. A node that has lost its data must not come back under its old id, so {REPLACE}",
                path.display()
            ),
        };
        let (format, found) = text.trim().split_once('\n').unwrap_or_default();
        ensure!(
            format.trim() == FORMAT,
            "{} is in the format {format:?}, and this version of schedd reads {FORMAT:?}: run the newer schedd that \
             wrote it",
            path.display()
        );
        ensure!(
            found == owner(config),
            "{} holds the data of {found:?}, not of {}: put back this node's own data, or {REPLACE}",
            path.display(),
            owner(config)
        );
        let lock =
            File::create(path.join("lock")).with_context(|| format!("cannot write in {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(DataFolder { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another schedd is running on {}: stop it first", folder.display())
            }
            Err(TryLockError::Error(error)) => Err(anyhow!(disk_failure(error))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn history(&self) -> PathBuf {
        self.path.join("history")
    }

    /// A random number, drawn when the folder first runs. A copy from before then draws another.
    pub fn incarnation(&self) -> io::Result<u64> {
        let path = self.path.join("incarnation");
        if !path.try_exists()? {
            write_private(&self.path, "incarnation", &rand::random_range(1..u64::MAX).to_string())?;
        }
        fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
    }

    /// The bytes that the folder takes, and those that are free beside it.
    pub fn usage(&self) -> (u64, u64) {
        let free = rustix::fs::statvfs(&self.path).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        (size_of_tree(&self.path), free)
    }
}

fn owner(config: &NodeConfig) -> String {
    format!("node {} of cluster {}", config.id, config.cluster)
}

/// Files come and go while they are counted, so one that cannot be read counts for nothing.
fn size_of_tree(folder: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of_tree(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
