//! Why a worker stops with an error. Trouble that can pass, such as a lost connection, is never one.

use std::io;

use crate::admin::AdminError;
use crate::config::ConfigError;

/// Why [`Worker::run`](super::Worker::run) failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The worker's own settings do not hold together.
    #[error("{0}")]
    Settings(String),
    #[error("the worker's jobs were not declared: {0}")]
    Declare(AdminError),
    /// The cluster will not have this worker: its token or what it asked for is at fault.
    #[error("the cluster refused this worker: {0}")]
    Refused(String),
    /// Shutdown ran out of time.
    #[error(
        "shutdown left {running} handlers running and {unreported} results unconfirmed; \
         the cluster will treat those attempts as lost when the lease ends"
    )]
    Unfinished { running: usize, unreported: usize },
    #[error("the worker could not start: {0}")]
    Start(#[from] io::Error),
}
