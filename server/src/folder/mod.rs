//! A node's folder: what `schedd init` or `schedctl cluster add` writes, and `schedd run` opens.
//!
//! ```text
//! node.toml                     who the node is, the cluster's secret, and settings
//! ca.pem cert.pem key.pem       with TLS
//! ca-key.pem                    with a generated CA, so that any node can vouch for a new one
//! data/                         format, lock, incarnation, log/, log-mark, log-spool, snapshot, history/
//! ```

mod address;
mod config;
mod data;
mod private;
mod tls;

pub use address::{host_of, is_loopback};
pub use config::NodeConfig;
pub use data::DataFolder;
pub use private::{create_private, write_private};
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
