//! `schedd dev`: a whole cluster on this machine, with a worker, for trying things out.
//!
//! The nodes are real processes, so that one can be killed to see what happens. Nothing here is special: it is
//! `schedd init`, `schedd run`, `schedctl apply` and `schedctl worker run` in one command.

mod nodes;
mod show;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use sched_client::{Admin, CommandWorker, Config};
use sched_core::job::{Action, DEFAULT_NAME, JobFile, Loader};
use sched_core::limits::JOB_FILE_BYTES;
use sched_core::schedule::check_fires;
use sched_proto::{ApplyRequest, Json};
use tokio_util::sync::CancellationToken;

use crate::folder::{DataFolder, MAX_NODES, NodeConfig};
use crate::{clock, setup};
use nodes::Node;
use show::say;

const DEFAULT_PORT: u16 = 7400;
/// How long the cluster may take to come up.
const START_WAIT: Duration = Duration::from_secs(60);
/// How long running jobs may go on after Ctrl-C.
const DRAIN_GRACE: Duration = Duration::from_secs(3);
const NO_JOBS_YET: &str = "\
There are no jobs yet. Start again with --sample, or make one from another terminal:
  echo 'jobs: [{name: hello, every: 5s, command: echo hello}]' | schedctl apply -f -";

#[derive(clap::Args)]
pub struct Options {
    /// How many nodes to run [default: 1, or as many as DIR has]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_NODES as i64))]
    nodes: Option<u16>,
    /// Where the cluster is kept from one start to the next. schedctl finds the default unaided
    #[arg(long, default_value_os_t = Config::dev_dir())]
    dir: PathBuf,
    /// The first node's port, which the others' follow [default: 7400, or as in DIR]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: Option<u16>,
    /// Apply a few sharded jobs that fire every few seconds
    #[arg(long)]
    sample: bool,
    /// Job files to apply
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn run(options: Options, stop: impl Future<Output = ()>) -> Result<()> {
    let file = load(&options)?;
    let config = found(&options)?;
    let mut nodes = Vec::new();
    for folder in (1..=config.endpoints.len()).map(|id| options.dir.join(format!("node{id}"))) {
        let node = NodeConfig::load(&folder)?;
        // These would stop the node too, but this way they are said before anything has started.
        DataFolder::open(&folder, &node)?;
        std::net::TcpListener::bind(node.listen()).with_context(|| {
            format!("cannot listen on {} (stop what is there, or give --port and a new --dir)", node.listen())
        })?;
        nodes.push(Node::new(folder, node));
    }

    // The workers stop first, while there is a cluster to take their last results.
    let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
    let nodes = async {
        let supervised = nodes.iter().map(|node| node.supervise(&stopping));
        try_join_all(supervised).await
    };
    let work = async {
        let _stop_nodes = stopping.clone().drop_guard();
        let admin = Admin::new(&config)?.with_patience(START_WAIT);
        let Some(started) = draining.run_until_cancelled(start(&admin, &config, &file, &options.dir)).await
        else {
            return Ok(());
        };
        started?;
        tokio::select! {
            result = work(&config, &file, &draining) => result,
            () = show::follow(&admin) => Ok(()),
        }
    };
    let signal = async {
        stopping.run_until_cancelled(stop).await;
        draining.cancel();
        Ok(())
    };
    let (_, worked, ()) = tokio::try_join!(nodes, async { Ok(work.await) }, signal)?;
    worked?;
    say(format_args!("Stopped. The cluster is kept in {}.", options.dir.display()));
    Ok(())
}

fn load(options: &Options) -> Result<JobFile> {
    let mut loader = Loader::default();
    if options.sample {
        loader.add(include_str!("sample.yaml"), "the sample")?;
    }
    for path in &options.files {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(JOB_FILE_BYTES as u64 + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read the job file {}", path.display()))?;
        loader.add(&text, &path.display().to_string())?;
    }
    check_fires(&loader, clock::reading().wall)?;
    Ok(loader.file)
}

/// Founds the cluster, unless the folder has one, and gives its admin config.
fn found(options: &Options) -> Result<Config> {
    let path = options.dir.join("admin.toml");
    let address = |offset: u16| format!("127.0.0.1:{}", options.port.unwrap_or(DEFAULT_PORT) + offset);
    if !path.exists() {
        let nodes: Vec<_> = (0..options.nodes.unwrap_or(1)).map(address).collect();
        for address in &nodes {
            std::net::TcpListener::bind(address).with_context(|| {
                format!("cannot listen on {address} (stop what is there, or give another --port)")
            })?;
        }
        setup::init(&setup::Plan { dir: options.dir.clone(), nodes, tls: false, ca: None })?;
    }
    let config = Config::load(path)?;
    let (count, first) = (config.endpoints.len(), &config.endpoints[0]);
    ensure!(
        options.nodes.is_none_or(|nodes| usize::from(nodes) == count)
            && (options.port.is_none() || *first == address(0)),
        "{} holds a cluster of {count} from {first}: leave out --nodes and --port to go on with it, delete the folder \
         to start afresh, or give another --dir",
        options.dir.display()
    );
    Ok(config)
}

async fn start(admin: &Admin, config: &Config, file: &JobFile, dir: &Path) -> Result<()> {
    let text = file.to_compact_json();
    if file.jobs.is_empty() && file.calendars.is_empty() && file.channels.is_empty() {
        if admin.get_overview(Default::default()).await?.jobs == 0 {
            say(NO_JOBS_YET);
        }
    } else {
        let applied =
            admin.apply(ApplyRequest { file: Some(Json { text }), ..ApplyRequest::default() }).await?;
        say(format_args!(
            "Applied: {} created, {} changed, {} unchanged.",
            applied.created, applied.changed, applied.unchanged
        ));
    }
    if dir != Config::dev_dir() {
        say(format_args!(
            "For schedctl and workers: export SCHED_CONFIG={}",
            std::path::absolute(dir.join("admin.toml"))?.display()
        ));
    }
    let link = admin.create_console_link(Default::default()).await?;
    say(format_args!("Console (the link signs you in, once): http://{}{}", config.endpoints[0], link.path));
    say(
        "Ready. Try `schedctl job list` or `schedctl console`, or kill a node and watch. Ctrl-C stops everything.",
    );
    Ok(())
}

/// Runs a worker for the default app, and one for each other app that has commands in the files.
async fn work(config: &Config, file: &JobFile, draining: &CancellationToken) -> Result<()> {
    let has_command =
        |job: &&sched_core::job::JobSpec| job.actions().any(|action| !matches!(action, Action::Handler(_)));
    let apps = file.jobs.iter().filter(has_command).map(|job| (&*job.namespace, &*job.app));
    let workers = apps.chain([(DEFAULT_NAME, DEFAULT_NAME)]).collect::<BTreeSet<_>>().into_iter().map(
        |(namespace, app)| {
            let config = config.clone().with_namespace(namespace);
            let worker =
                CommandWorker::default().worker(config).app(app).name("dev").drain_grace(DRAIN_GRACE);
            worker.run_until(draining.clone().cancelled_owned())
        },
    );
    if let Err(error) = try_join_all(workers).await {
        bail!("the worker has stopped: {error}");
    }
    Ok(())
}
