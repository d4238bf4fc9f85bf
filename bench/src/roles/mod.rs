//! The worker side, which this binary plays in processes of their own.

mod executor;
mod worker;

use std::env;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};
pub use worker::{mix, name_of};

use crate::options::Shape;
use crate::{record, stage};

pub const VARIABLE: &str = "BENCH_ROLE";

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// schedd's workers, on the public library.
    Worker { config: PathBuf, record: PathBuf, shape: Shape, numbers: Range<u32> },
    /// What a command job runs.
    Command { record: PathBuf },
    /// What HTTP jobs call.
    Receiver { port: u16, record: PathBuf },
    /// An XXL-JOB executor, for ratch-job.
    Executor { port: u16, admins: Vec<String>, record: PathBuf },
}

impl Role {
    pub fn from_env() -> Result<Option<Role>> {
        Ok(env::var(VARIABLE).ok().map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub fn command(&self) -> Result<Command> {
        let mut command = stage::program("sched-bench")?;
        command.env(VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    pub fn play(self) -> Result<()> {
        match self {
            Role::Command { record } => Ok(worker::start_of(|name| env::var(name).ok())?.append_to(&record)?),
            Role::Worker { config, record, shape, numbers } => {
                serve(record, worker::work(config, shape, numbers))
            }
            Role::Receiver { port, record } => serve(record, worker::receive(port)),
            Role::Executor { port, admins, record } => serve(record, executor::serve(port, admins)),
        }
    }
}

#[tokio::main]
async fn serve(record: PathBuf, work: impl Future<Output = Result<()>>) -> Result<()> {
    record::keep(&record)?;
    work.await
}
