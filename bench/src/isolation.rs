//! Installing the peers, and then leaving the network.
//!
//! ratch-job listens on every interface with a stock password, so a peer runs only in a network namespace that has
//! nothing but loopback. The process namespace that comes with it ends every process when the benchmark ends.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::options::SystemName;

const INSIDE: &str = "BENCH_ISOLATED";
/// The drivers that are not Rust.
pub const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// Where the peers are installed.
fn cache() -> PathBuf {
    let usual = || env::home_dir().unwrap_or_default().join(".cache/schedd-bench");
    env::var_os("BENCH_CACHE").map_or_else(usual, PathBuf::from)
}

pub fn folder_of(peer: SystemName) -> PathBuf {
    cache().join(peer.to_string())
}

/// Returns only when there are no peers, or in the process that runs again inside the namespace.
pub fn enter(peers: Vec<SystemName>) -> Result<()> {
    if peers.is_empty() {
        return Ok(());
    }
    if env::var_os(INSIDE).is_some() {
        let links =
            Command::new("ip").args(["-oneline", "link", "show", "up"]).output().context("cannot run ip")?;
        ensure!(
            links.status.success() && links.stdout.is_empty(),
            "{INSIDE} is set outside a new network namespace"
        );
        ensure!(
            Command::new("ip").args(["link", "set", "lo", "up"]).status()?.success(),
            "cannot bring up loopback"
        );
        return Ok(());
    }
    for peer in peers {
        let mut install = Command::new(format!("{DRIVERS}/install"));
        let status = install.arg(peer.to_string()).arg(cache()).stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "cannot install {peer}");
    }
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.args(["--map-current-user", "--keep-caps"]);
    }
    unshare.args(["--net", "--ipc", "--pid", "--mount-proc", "--kill-child=TERM"]).env(INSIDE, "1");
    Err(unshare.arg(env::current_exe()?).args(env::args_os().skip(1)).exec()).context("cannot run unshare")
}
