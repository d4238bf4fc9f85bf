//! Files that hold secrets: only their owner can read them, they appear whole or not at all, and they never
//! replace another.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub struct SecretFile {
    path: PathBuf,
    partial: NamedTempFile,
}

impl SecretFile {
    /// Call this before asking the cluster for the secret, so that a bad path loses nothing.
    pub fn begin(path: &Path) -> Result<SecretFile> {
        ensure!(!path.exists(), "{} already exists; remove it or choose another name", path.display());
        let partial = NamedTempFile::new_in(folder_of(path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(SecretFile { path: path.into(), partial })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.partial.write_all(bytes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(self) -> Result<()> {
        let SecretFile { path, partial } = self;
        let keep = || {
            partial.as_file().sync_all()?;
            partial.persist_noclobber(&path)?;
            File::open(folder_of(&path))?.sync_all()
        };
        keep().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
