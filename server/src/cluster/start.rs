//! Bringing a node up from its folder, and down again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use openraft::{SnapshotPolicy, StepDownPolicy};
use sched_core::time::Span;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::member::{Cluster, Parts};
use super::settings::check_feature_level;
use crate::clock::Clock;
use crate::folder::{DataFolder, NodeConfig, Tls};
use crate::halt::disk_failure;
use crate::history::History;
use crate::leader::Leader;
use crate::peers::{Directory, Identity, Links};
use crate::raft::Raft;
use crate::raft::log::LogStore;
use crate::raft::machine::Machine;

/// How long a node that shuts down tries to pass on its leadership.
const HAND_OVER_WAIT: Duration = Duration::from_secs(3);

impl Cluster {
    /// Loads the node's data and replays its log. It takes no part in the cluster until `start`.
    pub(crate) async fn open(folder: &Path, config: NodeConfig, tls: Option<&Tls>) -> Result<Cluster> {
        let data = DataFolder::open(folder, &config)?;
        let (authority, connector) = tls.map(|tls| (tls.authority.clone(), tls.connector.clone())).unzip();
        let load = async move {
            let NodeConfig { cluster, id, secret, dial, .. } = config.clone();
            let identity = Identity { cluster, id, incarnation: data.incarnation()?, secret };
            let links = Links::new(Arc::new(Directory::new(identity, connector, dial)), Handle::current());
            let history = History::open(data.history(), config.history.clone())?;
            let machine = Machine::open(data.path(), history.clone())?;
            let store = LogStore::open(data.path())?;
            let log = store.reader();
            let raft =
                Raft::build(id, Arc::new(raft_config(&config)?), links.clone(), store, machine.clone())
                    .await?;
            let clock = Clock::new(Span::from_millis(config.clock_tolerance_ms));
            anyhow::Ok(Cluster(Arc::new(Parts {
                leader: Leader::new(raft.clone(), machine.clone(), clock.clone()),
                disk: data.usage().into(),
                config,
                authority,
                data,
                raft,
                machine,
                log,
                history,
                clock,
                links,
                standing: Default::default(),
                digests: Default::default(),
                kept: Default::default(),
                heard: Default::default(),
                leader_changes: Default::default(),
                worker_streams: Default::default(),
                changing: Default::default(),
                leaving: Default::default(),
                stopping: Default::default(),
                removed: Default::default(),
            })))
        };
        let cluster = raft_runtime()?
            .spawn(load)
            .await?
            .map_err(|error| anyhow!(disk_failure(format!("{error:#}"))))?;
        check_feature_level(&cluster.state())?;
        Ok(cluster)
    }

    pub(crate) fn start(&self) {
        let cluster = self.clone();
        self.0.links.runtime().spawn(async move {
            cluster.0.raft.run();
            let (mandate, mandated) = watch::channel(None);
            tokio::join!(
                cluster.keep_standing(mandate),
                cluster.replace_dead_leaders(),
                cluster.0.leader.run(mandated),
                cluster.keep_surveying(),
                cluster.keep_log_short(),
                cluster.keep_asking_for_digests(),
                cluster.keep_taking_digests(),
                cluster.keep_measuring_disk(),
                cluster.keep_history_whole(),
            );
        });
    }

    /// The first step of shutting down: hands over if this node leads, and tells long streams to end.
    pub(crate) async fn leave(&self) {
        self.0.leaving.cancel();
        self.0.raft.runtime_config().elect(false);
        if self.0.raft.is_leader()
            && let Ok(Err(error)) = tokio::time::timeout(HAND_OVER_WAIT, self.transfer_leader(None)).await
        {
            tracing::info!("stopping without a successor: {error}");
        }
        // This pause is never lifted.
        std::mem::forget(self.0.leader.pause().await);
        self.0.stopping.cancel();
    }

    /// The last step of shutting down.
    pub(crate) async fn close(&self) -> Result<()> {
        self.0.raft.shutdown().await?;
        let history = self.0.history.clone();
        tokio::task::spawn_blocking(move || history.close()).await?
    }
}

/// A runtime with one thread, which Raft's timers share with nothing slow.
fn raft_runtime() -> Result<Handle> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_name("raft-work").build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("raft".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

fn raft_config(config: &NodeConfig) -> Result<openraft::Config> {
    let config = openraft::Config {
        cluster_name: config.cluster.clone(),
        heartbeat_interval: config.heartbeat_ms,
        election_timeout_min: config.election_ms / 2,
        election_timeout_max: config.election_ms,
        enable_pre_vote: Some(true),
        // A former leader would campaign on starting, with no pre-vote, and depose the node that replaced it.
        enable_leader_restore: Some(false),
        // Followers sync while the leader does.
        broadcast_submitted_on_append: Some(true),
        // A long apply must not block the core, and with it the heartbeats.
        enable_unbounded_state_machine_buffer: Some(true),
        // A follower that comes back is found again within a few heartbeats.
        backoff: Some("10ms 20ms ...100ms".into()),
        // `upkeep` decides these two by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A follower that was rolled back to an older disk is brought up to date, and `rollback` keeps it from voting.
        allow_log_reversion: Some(true),
        removed_leader_step_down: StepDownPolicy::After(config.heartbeat_ms),
        ..openraft::Config::default()
    };
    Ok(config.validate()?)
}
