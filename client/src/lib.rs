//! The worker library and admin client of schedd, a distributed job scheduler. Workers run on Linux.
//!
//! A **job** fires at a scheduled **instant**, making a **run**. A run has **shards**, and each try at a shard is an
//! [`Attempt`] on a [`Worker`] of the job's **app**.
//!
//! # A first worker
//!
//! Beside this crate, a program needs `tokio` with the features `macros` and `rt-multi-thread`.
//!
//! ```no_run
//! use sched_client::{Attempt, Config, Declare, HandlerResult, JobSpec, Worker};
//!
//! async fn backup(attempt: Attempt) -> HandlerResult {
//!     attempt.log(format!("backing up {} files", attempt.shard_param()));
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let job = JobSpec::new("file-backup").cron("*/10 * * * * ?").handler("backup");
//!     let worker = Worker::new(Config::from_env()?)
//!         .app("files")
//!         .handler("backup", backup)
//!         .declare(Declare::IfAbsent, job.shards(2).shard_params(["text", "image"]));
//!     Ok(worker.run().await?)
//! }
//! ```
//!
//! Start `schedd dev`, and then the program, which finds it unaided. `schedctl run list` shows the runs, and
//! `schedctl run logs ID` what one printed. For any other cluster, name its `worker.toml` in `SCHED_CONFIG`. Start
//! more copies and the shards spread over them; on SIGTERM a copy finishes or hands back its work, and exits.
//!
//! # What a handler must know
//!
//! - **It may run twice.** When a worker dies, its shards run again elsewhere. Guard an effect with
//!   [`Attempt::idempotency_key`] or [`Attempt::fence`], and resume long work from [`Attempt::checkpoint`].
//! - **It must stop when asked**, since its shard may be about to move: call [`Attempt::check`] between pieces of
//!   work, or wrap the work in [`Attempt::until_cancelled`].
//! - An error or a panic fails that attempt alone, and the job's `retry` decides what follows.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Run code that blocks | [`Worker::blocking`] |
//! | Fetch and process batches | [`Dataflow`] |
//! | Describe a job in code | [`JobSpec`] and [`job`] |
//! | Test a handler with no cluster | [`testing`] |
//! | Do whatever `schedctl` can | [`Admin`] |
//! | Run commands, scripts and HTTP calls | `CommandWorker`, with the features `command` and `http` |
//!
//! The library logs through `tracing`, so it is silent until the program installs a subscriber. Later releases add
//! fields to the structs of [`job`] and [`proto`]: end a literal with `..Default::default()`.

#[cfg(any(feature = "command", feature = "http"))]
mod actions;
mod admin;
mod attempt;
mod clock;
mod config;
mod dataflow;
mod handler;
mod nodes;
#[doc(hidden)]
pub mod protocol;
pub mod testing;
mod worker;

#[cfg(any(feature = "command", feature = "http"))]
pub use actions::CommandWorker;
#[cfg(feature = "command")]
pub use actions::command::supervise_if_asked;
pub use admin::{Admin, AdminError};
pub use attempt::{Attempt, CheckpointError, Declined, Interrupted, ParamsError};
pub use config::{Config, ConfigError, ConfigSources};
pub use dataflow::{Batches, Dataflow};
pub use handler::{HandlerError, HandlerResult};
pub use jiff::Timestamp;
pub use protocol::{Ending, StopReason};
#[doc(inline)]
pub use sched_core::job::JobSpec;
pub use sched_proto as proto;
pub use worker::{Declare, Reporter, Worker, WorkerError};

/// The types of a [`JobSpec`]'s fields, which are those of a job file.
///
/// ```
/// use std::time::Duration;
///
/// use sched_client::JobSpec;
/// use sched_client::job::{Overlap, Retry};
///
/// let retry = Retry { max: 3, backoff: Duration::from_secs(10).into(), ..Retry::default() };
/// let job = JobSpec::new("settle").cron("0 18 * * *").timezone("Asia/Shanghai").handler("settle");
/// assert!(job.label("team", "books").overlap(Overlap::Allow).max_runs(3).retry(retry).validate().is_ok());
/// ```
pub mod job {
    #[doc(inline)]
    pub use sched_core::job::{
        After, Alert, Command, Fetch, Http, JobError, Keep, Method, Misfire, OnLeaseLoss, OnTimeout, Overlap,
        Params, Resources, Retry, Route, Script, ShardParams, Shards, Step, TextMap, Zone,
    };
    #[doc(inline)]
    pub use sched_core::time::{Span, WallTime};
}

/// A `main` that returns an error prints it with `Debug`, so that gives the message and not the structure.
macro_rules! debug_as_display {
    ($($error:ty),+) => {$(
        impl std::fmt::Debug for $error {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, formatter)
            }
        }
    )+};
}

debug_as_display!(AdminError, ConfigError, WorkerError);

#[cfg(doctest)]
#[doc = include_str!("../../docs/workers.md")]
struct WorkersPage;
