//! `schedctl`, the command line of schedd.
//!
//! There is a module for each noun. A command turns its arguments into calls of the admin service and shows the
//! replies, so it decides nothing that HTTP or the console would decide differently. Results go to standard
//! output, and everything that is only for people goes to standard error.

mod alert;
mod apply;
mod arguments;
mod audit;
mod bridge;
mod calendar;
mod channel;
mod cluster;
mod console;
mod cron;
mod event;
mod exit;
mod export;
mod import;
mod input;
mod job;
mod listing;
mod output;
mod overview;
mod run;
mod secrets;
mod session;
mod token;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::session::Session;

const EXAMPLES: &str = "\
Examples:
  schedctl apply -f jobs.yaml              create or change jobs
  schedctl job trigger backup --wait       run one now and watch its output
  schedctl run list --state failed         what went wrong
  schedctl job why backup --at 2h          what became of the instant two hours ago";

/// Declare, watch and steer the jobs of a schedd cluster.
#[derive(Parser)]
#[command(name = "schedctl", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum Command {
    /// Create and change jobs from job files: all of them, or none
    Apply(apply::Args),
    /// Check job files, with no cluster
    Check(apply::Files),
    /// Print jobs as a job file
    Export(export::Args),
    /// Turn a crontab, XXL-JOB's tables or ElasticJob's settings into a job file, with no cluster
    #[command(subcommand)]
    Import(import::Command),
    /// List, pause, trigger and explain jobs
    #[command(subcommand, alias = "jobs")]
    Job(job::Command),
    /// Search history, read output, cancel and retry
    #[command(subcommand, alias = "runs")]
    Run(run::Command),
    /// Fire the jobs that wait for an event
    #[command(subcommand)]
    Event(event::Command),
    /// Be a worker for commands, or list and drain workers
    #[command(subcommand, alias = "workers")]
    Worker(worker::Command),
    /// Show what is failing and what fires next
    Overview(overview::Args),
    /// Inspect, grow, shrink and back up the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Create, list and revoke tokens
    #[command(subcommand, alias = "tokens")]
    Token(token::Command),
    /// List who changed what
    Audit(audit::Args),
    /// List alerts and test channels
    #[command(subcommand, alias = "alerts")]
    Alert(alert::Command),
    /// List and delete calendars
    #[command(subcommand, alias = "calendars")]
    Calendar(calendar::Command),
    /// List and delete the channels that alerts go to
    #[command(subcommand, alias = "channels")]
    Channel(channel::Command),
    /// Print a link that signs a browser in to the console, once
    Console,
    /// Try cron expressions, with no cluster
    #[command(subcommand)]
    Cron(cron::Command),
    /// Let another scheduler's executors work for this cluster
    #[command(subcommand)]
    Bridge(bridge::Command),
    /// Print the JSON Schema of job files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    sched_client::supervise_if_asked();
    let Cli { command, session } = Cli::parse();
    exit::report(execute(command, &session))
}

#[tokio::main]
async fn execute(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::Apply(args) => apply::run(args, session).await,
        Command::Check(files) => apply::check(&files, session),
        Command::Export(args) => export::run(args, session).await,
        Command::Import(command) => import::run(command, session),
        Command::Job(command) => job::run(command, session).await,
        Command::Run(command) => run::run(command, session).await,
        Command::Event(command) => event::run(command, session).await,
        Command::Worker(command) => worker::run(command, session).await,
        Command::Overview(args) => overview::run(args, session).await,
        Command::Cluster(command) => cluster::run(command, session).await,
        Command::Token(command) => token::run(command, session).await,
        Command::Audit(args) => audit::run(args, session).await,
        Command::Alert(command) => alert::run(command, session).await,
        Command::Calendar(command) => calendar::run(command, session).await,
        Command::Channel(command) => channel::run(command, session).await,
        Command::Console => console::run(session).await,
        Command::Cron(command) => cron::run(command, session),
        Command::Bridge(command) => bridge::run(command, session).await,
        Command::Schema => output::print(sched_core::job::json_schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "schedctl", &mut script);
            output::print(script)
        }
    }
}

#[test]
fn no_two_arguments_clash() {
    Cli::command().debug_assert();
}
