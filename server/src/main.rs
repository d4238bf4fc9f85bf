//! `schedd`, the node.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use sched_core::planner::timetable;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_server::{dev, node, setup};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A distributed job scheduler that needs no database beside it.
///
/// SCHED_LOG sets what is logged, as in SCHED_LOG=debug.
#[derive(Parser)]
#[command(name = "schedd", version)]
enum Command {
    /// Run a local cluster and a worker, and apply job files
    Dev(dev::Options),
    /// Write the folders of a new cluster's nodes, and admin.toml and worker.toml for its clients
    Init(setup::Plan),
    /// Run one node: gRPC, HTTP and the console on its one port
    Run {
        /// The node's folder, such as DIR/node1
        folder: PathBuf,
        /// Also stop when standard input closes, so that the node cannot outlive the program that started it
        #[arg(long)]
        until_stdin_closes: bool,
    },
    /// Found a new cluster from a backup, with firing held
    Restore {
        /// A file from `schedctl cluster backup`
        backup: PathBuf,
        #[command(flatten)]
        plan: setup::Plan,
    },
}

fn main() -> ExitCode {
    sched_client::supervise_if_asked();
    // Freed pages go back to the system at once. Work comes in bursts, and keeping them between bursts would spare
    // a node some time in page faults, and cost it over half as much memory again.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    match execute(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "schedd stops: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Dev(options) => {
            log("warn");
            block_on(async { dev::run(options, stop_signal(false)?).await })
        }
        Command::Init(plan) => {
            setup::init(&plan)?;
            print_next_steps(&plan)
        }
        Command::Run { folder, until_stdin_closes } => {
            // openraft and sled log a peer that is down many times a second. The node says it once.
            log("info,openraft=off,sled=off");
            block_on(async { node::run(&folder, stop_signal(until_stdin_closes)?).await })
        }
        Command::Restore { backup, plan } => {
            let state = setup::restore(&backup, &plan)?;
            print_what_may_have_run(&state)?;
            print_next_steps(&plan)?;
            let advice = "Firing is held. Make sure that the old cluster is stopped, give the workers the new \
                          worker.toml, then run\n  schedctl cluster release";
            Ok(writeln!(std::io::stdout(), "{advice}")?)
        }
    }
}

fn log(default: &str) {
    let filter = EnvFilter::try_from_env("SCHED_LOG").unwrap_or_else(|_| default.into());
    let subscriber =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    subscriber.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // Each worker is a connection, and the usual soft limit on open files is a thousand.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    );
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn stop_signal(on_stdin_closing: bool) -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        let (mut stdin, mut sink) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = tokio::io::copy(&mut stdin, &mut sink), if on_stdin_closing => {}
        }
    })
}

fn print_next_steps(plan: &setup::Plan) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if !plan.is_local() {
        writeln!(out, "Move each node's folder to its machine.")?;
    }
    if plan.ca.is_some() {
        writeln!(out, "Put each node's cert.pem and key.pem in its folder.")?;
    }
    writeln!(out, "Start each node:")?;
    for (id, address) in (1..).zip(&plan.nodes) {
        writeln!(out, "  schedd run {}    # {address}", plan.dir.join(format!("node{id}")).display())?;
    }
    if plan.has_tls() && plan.ca.is_none() {
        writeln!(
            out,
            "For curl, Prometheus and browsers to trust:\n  {}",
            plan.dir.join("ca.pem").display()
        )?;
    }
    writeln!(out, "For schedctl:\n  export SCHED_CONFIG={}", plan.dir.join("admin.toml").display())?;
    Ok(writeln!(out, "For workers:\n  export SCHED_CONFIG={}", plan.dir.join("worker.toml").display())?)
}

/// The old cluster went on after the backup, and the new one cannot know how far.
fn print_what_may_have_run(state: &State) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    let now = WallTime::from(jiff::Timestamp::now());
    writeln!(
        out,
        "Restored {} jobs as they were at {}.",
        state.jobs().len(),
        state.counters().held_since.unwrap_or(now)
    )?;
    let open = state
        .runs()
        .values()
        .map(|open| (&open.spec, format!("{} (run {} was open)", open.run.instant, open.run.id)));
    let due = state.jobs().values().filter(|job| job.pause().is_none()).filter_map(|job| {
        let first = job.next_due.filter(|due| *due <= now)?;
        let (count, last) = timetable(state, &job.spec)?.count_through(first, now);
        Some((
            &job.spec,
            if count == 1 { first.to_string() } else { format!("{first} to {last} ({count} instants)") },
        ))
    });
    let mut instants = open.chain(due).peekable();
    if instants.peek().is_some() {
        writeln!(out, "These instants may already have run on the old cluster:")?;
    }
    instants.try_for_each(|(spec, when)| writeln!(out, "  {}/{}  {when}", spec.namespace, spec.name))?;
    Ok(out.flush()?)
}
