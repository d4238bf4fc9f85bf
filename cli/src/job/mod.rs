//! `schedctl job`: its arguments. `view` reads jobs and `steer` changes them.

mod steer;
mod view;

use anyhow::Result;
use sched_client::proto::{GetJobRequest, Job};

use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs
    #[command(alias = "ls")]
    List(view::List),
    /// Show a job, its next instants and its definition
    Get { name: String },
    /// Stop jobs from firing; their open runs go on
    Pause(steer::Target),
    /// Let paused jobs fire again, from now
    Resume(steer::Target),
    /// Run jobs now, paused or not
    Trigger(steer::Trigger),
    /// Run a job for its past instants, in order
    Backfill(steer::Backfill),
    /// List a job's definitions, with who changed what
    Versions { name: String },
    /// Restore an earlier definition
    Rollback(steer::Rollback),
    /// Delete jobs and cancel their open runs; their history stays
    Delete(steer::Delete),
    /// Say what became of one of a job's instants
    Why(view::Why),
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::List(args) => view::list(args, session).await,
        Command::Get { name } => session.show(&get(&name, session).await?, view::details),
        Command::Pause(target) => steer::pause(target, session).await,
        Command::Resume(target) => steer::resume(target, session).await,
        Command::Trigger(args) => steer::trigger(args, session).await,
        Command::Backfill(args) => steer::backfill(&get(&args.name, session).await?, args, session).await,
        Command::Versions { name } => view::versions(name, session).await,
        Command::Rollback(args) => steer::rollback(args, session).await,
        Command::Delete(args) => steer::delete(args, session).await,
        Command::Why(args) => view::why(&get(&args.name, session).await?, args, session).await,
    }
}

async fn get(name: &str, session: &Session) -> Result<Job> {
    Ok(session.admin()?.get_job(GetJobRequest { namespace: session.namespace()?, name: name.into() }).await?)
}
