//! schedd, as `schedd init` sets it up, driven through its public interfaces alone.

mod delay;
mod jobs;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use jobs::{is_due, zones};
use sched_client::proto::{ApplyRequest, Empty, Json, OverviewRequest};
use sched_client::{Admin, Config};
use serde_json::{Value, json};
use toml::Table;

use super::{Fires, System};
use crate::options::{Action, Shape};
use crate::roles::{self, Role};
use crate::stage::{self, Side, Stage};

/// Well within the size of one call.
const APPLY_BYTES: usize = 24 << 20;

pub struct Schedd {
    pub admin: Admin,
    pub config: Config,
    shape: Shape,
    /// The fields that give a job its action.
    action: Value,
    preload: Option<PathBuf>,
    _links: Vec<delay::Link>,
}

impl System for Schedd {
    const GUESS: u32 = 100_000;
    const CREATES_PER_SECOND: u32 = 10_000;

    fn slots(shape: &Shape) -> u32 {
        shape.slots().saturating_mul(shape.workers)
    }

    async fn start(stage: &mut Stage, shape: &Shape) -> Result<Schedd> {
        let ports = stage::free_ports(shape.nodes)?;
        let mut init = stage::program("schedd")?;
        init.args(["init", "cluster"]).args(shape.tls.then_some("--tls"));
        init.args(ports.iter().map(|port| format!("--node=127.0.0.1:{port}")));
        stage.run(init).await?;
        let delayed = ports.iter().filter(|_| shape.link_delay_us > 0);
        let links =
            delayed.map(|port| delay::Link::to(*port, shape.link_delay_us)).collect::<Result<Vec<_>>>()?;
        for id in 1..=shape.nodes {
            configure(stage.path(format!("cluster/node{id}/node.toml")), shape, &links)?;
        }
        let config = Config::load(stage.path("cluster/admin.toml"))?;
        let admin = Admin::new(&config)?.with_patience(Duration::from_secs(60));
        let preload = if shape.sync_delay_us > 0 { Some(delay::slow_sync(stage).await?) } else { None };
        let mut schedd =
            Schedd { admin, config, shape: shape.clone(), action: Value::Null, preload, _links: links };
        (1..=shape.nodes).try_for_each(|id| schedd.start_node(stage, &format!("node{id}")))?;
        stage.wait_for("a leader", async |_| schedd.leader().await).await?;
        schedd.start_workers(stage).await?;
        schedd.action = start_action(stage, shape)?;
        Ok(schedd)
    }

    async fn create(&self, _: &mut Stage, jobs: u32, fires: Fires) -> Result<()> {
        self.apply(jobs::define(jobs, fires, &self.shape, &self.action)).await
    }

    async fn leader(&self) -> Result<String> {
        let status = self.admin.with_patience(Duration::from_secs(1)).get_cluster(Empty {}).await?;
        Ok(format!("node{}", status.leader.context("there is no leader")?))
    }
}

impl Schedd {
    pub fn start_node(&self, stage: &mut Stage, name: &str) -> Result<()> {
        let mut node = stage::program("schedd")?;
        node.args(["run", &format!("cluster/{name}")]);
        if let Some(library) = &self.preload {
            node.env("LD_PRELOAD", library).env("BENCH_SYNC_DELAY_US", self.shape.sync_delay_us.to_string());
        }
        stage.spawn(name, Side::Server, &mut node)
    }

    /// One process after another, since thousands of threads that start at once would leave the nodes no CPU.
    async fn start_workers(&self, stage: &mut Stage) -> Result<()> {
        // A worker has several open files, and a process may have only so many.
        const WORKERS_A_PROCESS: u32 = 1_000;
        for first in (0..self.shape.workers).step_by(WORKERS_A_PROCESS as usize) {
            let end = self.shape.workers.min(first + WORKERS_A_PROCESS);
            let worker = Role::Worker {
                config: stage.path("cluster/worker.toml"),
                record: stage.new_record()?,
                shape: self.shape.clone(),
                numbers: first..end,
            };
            let name = if first == 0 { "worker".into() } else { format!("worker{first}") };
            stage.spawn(&name, Side::Worker, &mut worker.command()?)?;
            let all_joined = async |_: &Stage| {
                let joined = self.admin.get_overview(OverviewRequest::default()).await?.workers;
                ensure!(joined == u64::from(end), "{joined} have joined");
                Ok(())
            };
            stage.wait_for("the workers", all_joined).await?;
        }
        Ok(())
    }

    /// Applies any number of jobs, in as few calls as their size allows.
    pub async fn apply(&self, jobs: impl Iterator<Item = Value>) -> Result<()> {
        let mut jobs = jobs.peekable();
        while jobs.peek().is_some() {
            let mut text = String::from(r#"{"jobs":["#);
            while let Some(job) = jobs.next_if(|_| text.len() < APPLY_BYTES) {
                text += &format!("{job},");
            }
            text.replace_range(text.len() - 1.., "]}");
            self.admin
                .apply(ApplyRequest { file: Some(Json { text }), limit: Some(0), ..ApplyRequest::default() })
                .await?;
        }
        Ok(())
    }

    /// The highest term of any node. It rises with each election.
    pub async fn term(&self) -> Result<u64> {
        self.admin
            .get_cluster(Empty {})
            .await?
            .nodes
            .iter()
            .filter_map(|node| node.term)
            .max()
            .context("no term")
    }

    /// `schedctl`, pointed at this cluster, to be run on its stage.
    pub fn schedctl(arguments: &[&str]) -> Result<Command> {
        let mut command = stage::program("schedctl")?;
        command.args(["--config", "cluster/admin.toml"]).args(arguments);
        Ok(command)
    }

    /// The base URL of the leader, for HTTP.
    pub async fn url(&self) -> Result<String> {
        ensure!(!self.shape.tls, "this workload speaks HTTP without TLS");
        let status = self.admin.get_cluster(Empty {}).await?;
        let leader =
            status.nodes.iter().find(|node| Some(node.id) == status.leader).context("there is no leader")?;
        Ok(format!("http://{}", leader.address))
    }
}

fn configure(path: PathBuf, shape: &Shape, links: &[delay::Link]) -> Result<()> {
    let mut settings: Table = fs::read_to_string(&path)?.parse()?;
    let dial = (1..).zip(links).map(|(id, link)| (id.to_string(), link.address.to_string().into()));
    settings.insert("dial".into(), Table::from_iter(dial).into());
    if let Some(megabytes) = shape.history_mb {
        settings.insert(
            "history".into(),
            Table::from_iter([("max_bytes".into(), (i64::from(megabytes) << 20).into())]).into(),
        );
    }
    Ok(fs::write(path, settings.to_string())?)
}

/// Gives the action by which a job reaches the workers, and starts what it needs.
fn start_action(stage: &mut Stage, shape: &Shape) -> Result<Value> {
    Ok(match shape.action {
        Action::Handler => json!({"handler": "mark"}),
        Action::Command => {
            let role = serde_json::to_string(&Role::Command { record: stage.new_record()? })?;
            json!({"command": [std::env::current_exe()?], "env": {roles::VARIABLE: role}})
        }
        Action::Http => {
            let port = stage::free_ports(1)?[0];
            let receiver = Role::Receiver { port, record: stage.new_record()? };
            stage.spawn("receiver", Side::Worker, &mut receiver.command()?)?;
            json!({"http": {"url": format!("http://127.0.0.1:{port}/")}})
        }
    })
}
