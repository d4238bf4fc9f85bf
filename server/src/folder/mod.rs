//! A node's folder: what `schedd init` or `schedctl cluster add` writes, and `schedd run` opens.
//!
//! ```text
//! node.toml                     who the node is, the cluster's secret, and settings
//! ca.pem cert.pem key.pem       with TLS
//! ca-key.pem                    with a generated CA, so that any node can vouch for a new one
//! data/                         format, lock, incarnation, log/, log-mark, snapshot, history/
//! ```

mod address;
mod config;
mod data;
mod tls;

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub use address::{host_of, is_loopback};
pub use config::NodeConfig;
pub use data::DataFolder;
pub use tls::{Authority, Tls};

/// More would only slow each commit.
pub const MAX_NODES: usize = 9;

/// The files of a new node's folder, by name.
pub fn node_files(
    config: &NodeConfig,
    authority: Option<&Authority>,
) -> anyhow::Result<Vec<(String, String)>> {
    let mut files = vec![(config::FILE.to_owned(), config.to_toml()?)];
    if let Some(authority) = authority {
        files.extend(authority.files_for(host_of(&config.address)?)?);
    }
    Ok(files)
}

/// Makes a folder that only its owner can enter.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(folder.join(".."))?.sync_all()
}

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let partial = folder.join(format!("{name}.writing"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    std::fs::rename(partial, folder.join(name))?;
    File::open(folder)?.sync_all()
}
