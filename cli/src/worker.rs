//! `schedctl worker`: being one, and steering the others.

use std::time::Duration;

use anyhow::Result;
use sched_client::CommandWorker;
use sched_client::proto::{Changed, ListWorkersRequest, Worker, WorkerTarget};
use sched_core::job::{DEFAULT_NAME, parse_cpu, parse_memory};

use crate::arguments::{duration, pair};
use crate::listing::{Row, Watch};
use crate::output::{self, Cell, Table, text};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run command, script and http jobs, until SIGTERM or Ctrl-C
    Run(Run),
    /// List the workers that hold a lease
    #[command(alias = "ls")]
    List {
        /// Only those of this app
        #[arg(long)]
        app: Option<String>,
        #[command(flatten)]
        watch: Watch,
    },
    /// Give a worker no new work
    Drain(Target),
    /// Undo a drain
    Resume(Target),
}

#[derive(clap::Args)]
pub struct Run {
    /// The app whose jobs it runs
    #[arg(long, default_value = DEFAULT_NAME)]
    app: String,
    /// By default, the host's name and the process id
    #[arg(long)]
    name: Option<String>,
    /// How many attempts it runs at once
    #[arg(long, default_value_t = 32)]
    slots: u32,
    /// How long it may be silent before its shards move
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    lease: Duration,
    /// A label for jobs' `requires` to match. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// The cores that jobs' `resources` may reserve; by default, the machine's
    #[arg(long, value_name = "CORES", value_parser = parse_cpu)]
    cpu: Option<u64>,
    /// The memory that jobs' `resources` may reserve; by default, the machine's
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// A variable that jobs may read with ${env:NAME}. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    expose_env: Vec<String>,
    /// A Unix user as whom commands may run; the first is for jobs that name none. May be repeated
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// How long running attempts may go on after SIGTERM, before they are handed back
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = duration)]
    drain_grace: Duration,
}

#[derive(clap::Args)]
pub struct Target {
    /// A worker's id, or a name, which stands for every worker that has it
    worker: String,
    /// Only for this job
    #[arg(long)]
    job: Option<String>,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let request = |target: Target| {
        anyhow::Ok(WorkerTarget {
            namespace: session.namespace()?,
            worker: target.worker,
            job: target.job.unwrap_or_default(),
        })
    };
    match command {
        Command::Run(args) => work(args, session).await,
        Command::List { app, watch } => {
            let (namespace, app) = (session.namespace()?, app.unwrap_or_default());
            let fetch = async |cursor, limit| {
                let request =
                    ListWorkersRequest { namespace: namespace.clone(), app: app.clone(), cursor, limit };
                let page = session.admin()?.list_workers(request).await?;
                Ok((page.workers, page.next_cursor))
            };
            watch.list(session.output, None, fetch).await
        }
        Command::Drain(target) => {
            let reply = session.changer()?.drain_workers(request(target)?).await?;
            session.show(&reply, |reply| describe(reply, "Drained", "drained"))
        }
        Command::Resume(target) => {
            let reply = session.changer()?.resume_workers(request(target)?).await?;
            session.show(&reply, |reply| describe(reply, "Resumed", "active"))
        }
    }
}

async fn work(args: Run, session: &Session) -> Result<()> {
    output::start_logging();
    let commands = CommandWorker::default().expose_env(args.expose_env).users(args.user);
    let mut worker = commands
        .worker(session.config()?)
        .app(args.app)
        .slots(args.slots)
        .lease(args.lease)
        .drain_grace(args.drain_grace);
    worker = args.label.into_iter().fold(worker, |worker, (key, value)| worker.label(key, value));
    worker = args.name.into_iter().fold(worker, sched_client::Worker::name);
    worker = args.cpu.into_iter().fold(worker, sched_client::Worker::cpu_millis);
    worker = args.memory.into_iter().fold(worker, sched_client::Worker::memory_bytes);
    Ok(worker.run().await?)
}

fn describe(reply: &Changed, done: &str, already: &str) -> String {
    match reply.unchanged {
        0 => format!("{done} {}.", text::count(reply.changed, "worker")),
        same => format!("{done} {}; {same} already {already}.", text::count(reply.changed, "worker")),
    }
}

impl Row for Worker {
    const NONE: &str = "No worker found. Start one with `schedctl worker run`.";
    const FIELDS: &str =
        "id namespace name app state slots busy joined_at lease_ms silent_ms handlers labels";

    fn table(workers: &[Worker]) -> Table {
        let namespace = text::namespace_column(workers.iter().map(|worker| &worker.namespace));
        let row = |worker: &Worker| {
            let Worker { id, name, app, state, busy, slots, labels, drained_jobs, handlers, .. } = worker;
            let actions = [(worker.commands, "(commands)"), (worker.http, "(http)")];
            let actions = actions.into_iter().filter_map(|(runs, action)| runs.then_some(action));
            [
                id.into(),
                namespace(&worker.namespace).into(),
                name.into(),
                app.into(),
                Cell::state(state),
                format!("{busy}/{slots}").into(),
                Cell::maybe(worker.joined_at.map(text::relative)),
                text::labels(labels).into(),
                drained_jobs.join(",").into(),
                handlers.iter().map(String::as_str).chain(actions).collect::<Vec<_>>().join(" ").into(),
            ]
        };
        let header =
            ["ID", "NAMESPACE", "NAME", "APP", "STATE", "BUSY", "JOINED", "LABELS", "DRAINED OF", "HANDLERS"];
        Table::of(header, workers.iter().map(row))
    }
}
