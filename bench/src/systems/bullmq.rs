//! BullMQ: one Redis that syncs every write, and two Node.js workers.

use std::process::Command;

use anyhow::{Result, bail};
use tokio::net::TcpStream;

use super::{Fires, System};
use crate::isolation::{self, DRIVERS};
use crate::options::{Shape, SystemName};
use crate::stage::{Side, Stage};

const PORT: &str = "6379";

pub struct Bullmq;

fn node(role: &str) -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", isolation::folder_of(SystemName::Bullmq).join("node_modules"));
    node.args([&format!("{DRIVERS}/bullmq.cjs"), PORT, role]);
    node
}

impl System for Bullmq {
    const GUESS: u32 = 5_000;
    const CREATES_PER_SECOND: u32 = 2_000;
    const WARM_UP: i64 = 5;

    fn slots(_: &Shape) -> u32 {
        200
    }

    async fn start(stage: &mut Stage, _: &Shape) -> Result<Bullmq> {
        let debian = isolation::folder_of(SystemName::Bullmq).join("debian");
        let mut redis = Command::new(debian.join("usr/bin/redis-server"));
        redis.env("LD_LIBRARY_PATH", super::libraries(&debian));
        redis.args([
            "--bind",
            "127.0.0.1",
            "--port",
            PORT,
            "--save",
            "",
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
        ]);
        stage.spawn("redis", Side::Server, &mut redis)?;
        stage.wait_for("Redis", async |_| Ok(TcpStream::connect(format!("127.0.0.1:{PORT}")).await?)).await?;
        for name in ["worker1", "worker2"] {
            let record = stage.new_record()?;
            stage.spawn(name, Side::Worker, node("run").arg(record))?;
        }
        Ok(Bullmq)
    }

    async fn create(&self, stage: &mut Stage, jobs: u32, fires: Fires) -> Result<()> {
        let mut create = node("create");
        create.args([jobs.to_string(), fires.cron()]);
        stage.run(create).await.map(drop)
    }

    async fn leader(&self) -> Result<String> {
        bail!("BullMQ runs on one Redis, so it has no failover to measure")
    }
}
