//! ratch-job: three nodes on Raft, with no sync.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Fires, System};
use crate::isolation;
use crate::options::{Shape, SystemName};
use crate::roles::Role;
use crate::stage::{self, Side, Stage};

/// Fixed, since each node derives two more from its own, and the network namespace is private.
const PORTS: [u16; 3] = [8725, 8726, 8727];
const RAFT_PORT_OFFSET: u16 = 200;
/// Calls to workers that a node may have open.
const PARALLEL: u32 = 100;

pub struct Ratch {
    client: reqwest::Client,
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

impl Ratch {
    async fn metrics(&self, port: u16) -> Result<Value> {
        Ok(self.client.get(format!("{}/ratch/v1/raft/metrics", url(port))).send().await?.json().await?)
    }
}

impl System for Ratch {
    const GUESS: u32 = 15_000;
    const CREATES_PER_SECOND: u32 = 2_000;

    fn slots(_: &Shape) -> u32 {
        PARALLEL
    }

    async fn start(stage: &mut Stage, _: &Shape) -> Result<Ratch> {
        let ratch = Ratch { client: stage::http_client()? };
        let raft_address = |port| format!("127.0.0.1:{}", port + RAFT_PORT_OFFSET);
        for (id, port) in (1_usize..).zip(PORTS) {
            let name = format!("node{id}");
            let mut node = Command::new(isolation::folder_of(SystemName::RatchJob).join("bin/ratchjob"));
            node.env("RATCH_HTTP_API_PORT", port.to_string())
                .env("RATCH_DATA_DIR", stage.path(&name))
                .env("RATCH_RAFT_NODE_ID", id.to_string())
                .env("RATCH_RAFT_NODE_ADDR", raft_address(port))
                .env("RATCH_TASK_REQUEST_PARALLEL", PARALLEL.to_string())
                // The least work that it can be set to do: no snapshots, no metrics and the shortest history.
                .env("RATCH_RAFT_SNAPSHOT_LOG_SIZE", "100000000")
                .env("RATCH_ENABLE_METRICS", "false")
                .env("RATCH_JOB_TASK_LOG_LIMIT", "20")
                .env("RUST_LOG", "warn")
                .envs((id > 1).then(|| ("RATCH_RAFT_JOIN_ADDR", raft_address(PORTS[0]))));
            stage.spawn(&name, Side::Server, &mut node)?;
            let has_joined = async |_: &Stage| {
                let metrics = ratch.metrics(port).await?;
                let (config, leader) = (&metrics["membership_config"], &metrics["current_leader"]);
                let members = config["members"].as_array().map_or(0, Vec::len);
                ensure!(
                    members == id && config["members_after_consensus"].is_null() && leader.is_u64(),
                    "{metrics}"
                );
                Ok(())
            };
            stage.wait_for(&name, has_joined).await?;
        }
        let executor =
            Role::Executor { port: 9999, admins: PORTS.map(url).into(), record: stage.new_record()? };
        stage.spawn("worker", Side::Worker, &mut executor.command()?)?;
        stage
            .wait_for("the executor", async |stage| stage.log("worker").find("registered").context("silence"))
            .await?;
        Ok(ratch)
    }

    async fn create(&self, _: &mut Stage, jobs: u32, fires: Fires) -> Result<()> {
        let create = async |job: u32| {
            let body = json!({
                "appName": "bench", "namespace": "xxl", "handleName": "mark", "triggerParam": job.to_string(),
                "scheduleType": "CRON", "cronValue": fires.cron(), "blockingStrategy": "SERIAL_EXECUTION",
            });
            let request = self.client.post(format!("{}/ratch/v1/job/create", url(PORTS[0]))).json(&body);
            let reply: Value = request.send().await?.json().await?;
            ensure!(reply["success"] == true || reply["code"] == 200, "ratch-job refused a job: {reply}");
            Ok(())
        };
        stream::iter(0..jobs).map(create).buffer_unordered(64).try_collect().await
    }

    async fn leader(&self) -> Result<String> {
        match self.metrics(PORTS[0]).await?["current_leader"].as_u64() {
            Some(id) => Ok(format!("node{id}")),
            None => bail!("ratch-job has no leader"),
        }
    }
}
