//! `node.toml`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::address::{host_of, is_loopback};
use crate::history::Retention;

pub const FILE: &str = "node.toml";

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeConfig {
    /// The cluster's random id.
    pub cluster: String,
    pub id: u64,
    /// The log index at which the node was added. Absent for a founder.
    pub joined: Option<u64>,
    /// What the cluster's nodes know each other by.
    pub secret: String,
    /// Where peers and clients reach this node.
    pub address: String,
    /// What to bind, if not `address`.
    pub listen: Option<String>,
    pub tls: bool,
    pub heartbeat_ms: u64,
    /// A leader that falls silent is replaced after one and a half to two times this.
    pub election_ms: u64,
    /// Clocks further apart than this disagree, and a larger step is a leap.
    pub clock_tolerance_ms: u64,
    /// The least amount of log between two snapshots.
    pub snapshot_bytes: u64,
    /// How often the nodes compare their states.
    pub digest_ms: u64,
    /// Whether alerts may go to this machine's own loopback, where services often trust whoever calls.
    pub alerts_to_loopback: bool,
    /// Where to dial a node, by its id, if not at its address.
    pub dial: BTreeMap<u64, String>,
    pub history: Retention,
}

impl Default for NodeConfig {
    fn default() -> NodeConfig {
        NodeConfig {
            cluster: String::new(),
            id: 0,
            joined: None,
            secret: String::new(),
            address: String::new(),
            listen: None,
            tls: false,
            heartbeat_ms: 50,
            election_ms: 300,
            clock_tolerance_ms: 1000,
            snapshot_bytes: 16 << 20,
            digest_ms: 60_000,
            alerts_to_loopback: false,
            dial: BTreeMap::new(),
            history: Retention::default(),
        }
    }
}

impl NodeConfig {
    pub fn load(folder: &Path) -> Result<NodeConfig> {
        let path = folder.join(FILE);
        let text = std::fs::read_to_string(&path).with_context(|| {
            format!(
                "cannot read {} (give a node's folder, such as DIR/node1 from `schedd init DIR`)",
                path.display()
            )
        })?;
        // The parser's own rendering quotes the offending line, which may be the secret's.
        let config: NodeConfig = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        config.check().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    /// The config of another node of the same cluster, with the same settings.
    pub fn for_node(&self, id: u64, address: &str) -> Result<NodeConfig> {
        let host = host_of(address)?;
        // A name may come to stand for any of the machine's addresses.
        let is_name = host.parse::<IpAddr>().is_err() && !is_loopback(host);
        let listen = address.rsplit_once(':').filter(|_| is_name).map(|(_, port)| format!("0.0.0.0:{port}"));
        let config =
            NodeConfig { id, address: address.into(), listen, dial: BTreeMap::new(), ..self.clone() };
        config.check()?;
        Ok(config)
    }

    pub fn to_toml(&self) -> Result<String> {
        Ok(format!("# One node of a schedd cluster. Keep this file private.\n{}", toml::to_string(self)?))
    }

    pub fn listen(&self) -> &str {
        self.listen.as_deref().unwrap_or(&self.address)
    }

    pub fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms)
    }

    pub fn election(&self) -> Duration {
        Duration::from_millis(self.election_ms)
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.id != 0 && !self.cluster.is_empty() && !self.secret.is_empty(),
            "`id`, `cluster` and `secret` must stay as `schedd init` or `schedctl cluster add` wrote them"
        );
        ensure!(
            !host_of(&self.address)?.parse().is_ok_and(|host: IpAddr| host.is_unspecified()),
            "nobody can dial {}: give the address at which others reach the node, and put this one in `listen`",
            self.address
        );
        for address in [&self.address].into_iter().chain(&self.listen).chain(self.dial.values()) {
            ensure!(
                is_loopback(host_of(address)?) || self.tls,
                "{address} is beyond loopback, and this cluster has no TLS: move it to one that has, with \
                 `schedctl cluster backup` and `schedd restore --tls`"
            );
        }
        ensure!((1..=10_000).contains(&self.heartbeat_ms), "`heartbeat_ms` must be from 1 to 10000");
        ensure!(
            (4 * self.heartbeat_ms..=60_000).contains(&self.election_ms),
            "`election_ms` must be from four times `heartbeat_ms` to 60000"
        );
        ensure!(self.clock_tolerance_ms >= 10, "`clock_tolerance_ms` must be at least 10");
        Ok(())
    }
}
