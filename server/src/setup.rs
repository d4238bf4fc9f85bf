//! Founding a cluster: `schedd init` from nothing, and `schedd restore` from a backup.
//!
//! Both give every node the same first snapshot, which holds the members and the hashes of the first tokens. So no
//! node ever founds a cluster by itself, and one whose data is gone cannot be mistaken for a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use openraft::StoredMembership;
use sched_core::state::State;

use crate::auth::{self, Grant};
use crate::folder::{self, Authority, DataFolder, MAX_NODES, NodeConfig, host_of, is_loopback};
use crate::history::History;
use crate::raft::snapshots::Snapshots;
use crate::raft::{LeaderId, LogId, Member, Membership, SnapshotMeta};
use crate::{archive, clock, cluster};

/// The cluster to found.
#[derive(clap::Args)]
pub struct Plan {
    /// The folder to write node1, node2 ..., admin.toml and worker.toml in
    pub dir: PathBuf,
    /// Where peers and clients will reach a node. Give 1, 3 or 5
    #[arg(long = "node", value_name = "HOST:PORT", required = true)]
    pub nodes: Vec<String>,
    /// Use TLS on loopback too. Any other address always does
    #[arg(long)]
    pub tls: bool,
    /// Trust this authority and generate no certificates: put cert.pem and key.pem in each node's folder yourself
    #[arg(long, value_name = "PEM")]
    pub ca: Option<PathBuf>,
}

impl Plan {
    /// Whether every node is on this machine's loopback.
    pub fn is_local(&self) -> bool {
        self.nodes.iter().all(|address| host_of(address).is_ok_and(is_loopback))
    }

    pub fn has_tls(&self) -> bool {
        self.tls || self.ca.is_some() || !self.is_local()
    }
}

pub fn init(plan: &Plan) -> Result<()> {
    let founding = Founding::begin(plan)?;
    founding.finish(State::default(), 0)
}

/// Gives the state that the new cluster starts with.
pub fn restore(backup: &Path, plan: &Plan) -> Result<State> {
    let unusable = || {
        format!(
            "cannot restore {} (give a whole file from `schedctl cluster backup` of this or an earlier version)",
            backup.display()
        )
    };
    let open = || File::open(backup).map(BufReader::new);
    // All of it is read before anything is written.
    let check = |chunk: &[u8]| History::check(chunk).map_err(io::Error::other);
    let (header, mut state) = open().and_then(|file| archive::read(file, check)).with_context(unusable)?;
    cluster::check_feature_level(&state).with_context(unusable)?;
    // The log goes on from the backup's index, by which its history is kept.
    let index = header.last.map_or(0, |last| last.index);

    let founding = Founding::begin(plan)?;
    let histories =
        founding.nodes.iter().map(|node| History::open(node.data.history(), node.config.history.clone()));
    let histories = histories.collect::<Result<Vec<_>>>()?;
    histories.iter().try_for_each(|history| history.skip_to(index))?;
    let import = |chunk: &[u8]| {
        histories.iter().try_for_each(|history| history.import(chunk)).map_err(io::Error::other)
    };
    archive::read_history(open()?, import).context("cannot copy the backup's history")?;
    histories.iter().try_for_each(History::close)?;

    state.restore(clock::reading().wall);
    founding.finish(state.clone(), index)?;
    Ok(state)
}

struct Founding<'a> {
    plan: &'a Plan,
    authority: Option<Authority>,
    nodes: Vec<Founder>,
}

struct Founder {
    folder: PathBuf,
    config: NodeConfig,
    data: DataFolder,
}

impl Founding<'_> {
    /// Checks the plan, and makes the folders. No node can start before `finish` has written its config.
    fn begin(plan: &Plan) -> Result<Founding<'_>> {
        ensure!(plan.nodes.len() <= MAX_NODES, "a cluster has at most {MAX_NODES} nodes; 3 or 5 are usual");

        let mut seen = BTreeSet::new();
        for address in &plan.nodes {
            ensure!(seen.insert(address.to_lowercase()), "{address} is given twice; each node needs its own");
        }
        let tls = plan.has_tls();
        let authority = match &plan.ca {
            Some(path) => Some(Authority::of_user(path)?),
            None => tls.then(Authority::generate).transpose()?,
        };
        let (cluster, secret) = (hex::encode(rand::random::<[u8; 8]>()), auth::generate_secret());
        let common =
            NodeConfig { cluster, secret, tls, alerts_to_loopback: plan.is_local(), ..NodeConfig::default() };
        let configs = (1..).zip(&plan.nodes).map(|(id, address)| common.for_node(id, address));
        let configs = configs.collect::<Result<Vec<_>>>()?;

        let folder_of = |config: &NodeConfig| plan.dir.join(format!("node{}", config.id));
        let ca = (tls && plan.ca.is_none()).then_some("ca.pem");
        let clients = ["admin.toml", "worker.toml"].into_iter().chain(ca).map(|name| plan.dir.join(name));
        for path in configs.iter().map(folder_of).chain(clients) {
            ensure!(
                !path.exists(),
                "{} exists, and may be a cluster's: choose another folder, or delete it",
                path.display()
            );
        }
        let founder = |config: NodeConfig| {
            let folder = folder_of(&config);
            folder::create_private(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
            Ok(Founder { data: DataFolder::create(&folder, &config)?, folder, config })
        };
        Ok(Founding { plan, authority, nodes: configs.into_iter().map(founder).collect::<Result<_>>()? })
    }

    fn finish(self, mut state: State, index: u64) -> Result<()> {
        let (admin, worker) = (auth::generate_secret(), auth::generate_secret());
        // A backup has the old cluster's first tokens, whose names the new ones take.
        for old in ["admin", "worker"].map(|name| Grant::named(&state, name)).into_iter().flatten() {
            old.revocation().into_iter().for_each(|setting| state.set(setting));
        }
        let own = cluster::founding_settings(self.nodes.len() as u64);
        auth::founding_settings(&admin, &worker)
            .into_iter()
            .chain(own)
            .for_each(|setting| state.set(setting));

        let member = |node: &Founder| {
            (node.config.id, Member { address: node.config.address.clone(), incarnation: 0 })
        };
        let members = Membership::from(self.nodes.iter().map(member).collect::<BTreeMap<_, _>>());
        let last_log_id = Some(LogId::new(LeaderId { term: 0, node_id: 0 }, index));
        let meta = SnapshotMeta { last_log_id, last_membership: StoredMembership::new(last_log_id, members) };
        for node in &self.nodes {
            Snapshots::open(node.data.path())?.0.save(&meta, &state)?;
            for (name, text) in folder::node_files(&node.config, self.authority.as_ref())? {
                folder::write_private(&node.folder, &name, &text)?;
            }
        }
        let ca = self.authority.map(|authority| authority.certificate);
        if let Some(certificate) = ca.as_ref().filter(|_| self.plan.ca.is_none()) {
            // For curl, Prometheus and browsers. It is no secret.
            std::fs::write(self.plan.dir.join("ca.pem"), certificate)?;
        }
        for (name, token) in [("worker.toml", worker), ("admin.toml", admin)] {
            let mut config = sched_client::Config::new(&self.plan.nodes, token);
            config.ca = ca.clone();
            folder::write_private(&self.plan.dir, name, &config.to_toml())?;
        }
        Ok(())
    }
}
