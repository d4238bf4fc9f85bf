//! The worker library and admin client of schedd.
//!
//! A [`Worker`] connects to a cluster and runs the jobs that name its handlers:
//!
//! ```no_run
//! use sched_client::{Config, Worker};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let worker = Worker::new(Config::from_env()?).app("files").handler("backup", |attempt| async move {
//!         attempt.log(format!("backing up {} files", attempt.shard_param()));
//!         Ok(())
//!     });
//!     Ok(worker.run().await?)
//! }
//! ```
//!
//! An [`Attempt`] is what a handler knows and can say, and [`testing`] makes one with no cluster. [`Admin`] does
//! whatever `schedctl` can. The features `command` and `http` add a worker for the jobs that name no handler.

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
pub use protocol::{Ending, StopReason};
pub use sched_core::job::{self, JobSpec};
pub use sched_proto as proto;
pub use worker::{Declare, Reporter, Worker, WorkerError};
