//! The files that jobs `fetch`, kept by their hash for as long as the worker runs.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

use crate::actions::web::{Web, describe, parse_url};

/// A larger download is refused, as its hash can be checked only at its end.
const FILE_BYTES: u64 = 4 << 30;
/// A download fails when nothing arrives for this long, since other attempts may be waiting for it.
const STALL: Duration = Duration::from_secs(60);

/// Held while the file is downloaded, so that shards which start together download it once.
type Slot = Arc<tokio::sync::Mutex<Option<TempPath>>>;

#[derive(Default)]
pub(crate) struct Downloads(Mutex<FxHashMap<String, Slot>>);

impl Downloads {
    /// The path of a verified copy, which any user may read and run.
    pub(in crate::actions) async fn get(
        &self,
        web: &Web,
        url: &str,
        sha256: &str,
    ) -> Result<PathBuf, String> {
        let sha256 = sha256.to_ascii_lowercase();
        let slot = self.0.lock().entry(sha256.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(path) = slot.as_ref().filter(|path| path.exists()) {
            return Ok(path.to_path_buf());
        }
        let file = tempfile::Builder::new().prefix("sched-fetched-").tempfile();
        let (file, path) =
            file.map_err(|error| format!("cannot make a file to fetch into: {error}"))?.into_parts();
        download(web, url, &sha256, file.into(), &path)
            .await
            .map_err(|reason| format!("cannot fetch the file: {reason}"))?;
        Ok(slot.insert(path).to_path_buf())
    }
}

async fn download(
    web: &Web,
    url: &str,
    sha256: &str,
    mut file: tokio::fs::File,
    path: &Path,
) -> Result<(), String> {
    let unwritable = |error| format!("{}: {error}", path.display());
    let request = web.client(true)?.get(parse_url(url)?).send();
    let mut response = unless_stalled(request).await?.error_for_status().map_err(describe)?;
    let (mut hash, mut bytes) = (Sha256::new(), 0);
    while let Some(chunk) = unless_stalled(response.chunk()).await? {
        bytes += chunk.len() as u64;
        if bytes.max(response.content_length().unwrap_or(0)) > FILE_BYTES {
            return Err(format!("it is over the limit of {} GiB", FILE_BYTES >> 30));
        }
        hash.update(&chunk);
        file.write_all(&chunk).await.map_err(unwritable)?;
    }
    file.flush().await.map_err(unwritable)?;
    let found = hex::encode(hash.finalize());
    if found != sha256 {
        return Err(format!(
            "its SHA-256 is {found}, not {sha256}; if the file was meant to change, edit the job"
        ));
    }
    file.set_permissions(Permissions::from_mode(0o555)).await.map_err(unwritable)
}

async fn unless_stalled<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, String> {
    let stalled = |_| format!("nothing arrived for {} s", STALL.as_secs());
    tokio::time::timeout(STALL, step).await.map_err(stalled)?.map_err(describe)
}
