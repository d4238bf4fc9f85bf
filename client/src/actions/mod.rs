//! The jobs that name no handler: commands, scripts and HTTP calls.
//!
//! Their tasks carry the job's definition. A library worker runs none of them unless it opts in, because whoever can
//! apply such a job can then run anything on the worker's machine.

#[cfg(feature = "command")]
pub(crate) mod command;
#[cfg(feature = "http")]
mod http;
mod variables;
mod web;

use std::sync::Arc;

use futures_util::FutureExt;
use sched_core::job::{Action, JobSpec};

use self::variables::Variables;
use crate::attempt::Attempt;
use crate::config::Config;
use crate::protocol::Ending;
use crate::worker::Worker;

/// The settings of a worker that runs `command` and `script` actions (with the feature `command`) and `http`
/// actions (with the feature `http`). This is what `schedctl worker run` and `schedd dev` start.
///
/// A program that runs commands must call `supervise_if_asked` first in `main`.
#[derive(Clone, Debug, Default)]
pub struct CommandWorker {
    expose_env: Vec<String>,
    users: Vec<String>,
}

struct Executor {
    settings: CommandWorker,
    web: web::Web,
    #[cfg(feature = "command")]
    downloads: command::Downloads,
}

impl CommandWorker {
    /// Adds variables of the worker's that jobs may read with `${env:NAME}`.
    #[must_use]
    pub fn expose_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> CommandWorker {
        self.expose_env.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds Unix users as whom commands may run, the first being for jobs that name none. With no user, those run as
    /// the worker's own, and a job may name any.
    #[must_use]
    pub fn users(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> CommandWorker {
        self.users.extend(names.into_iter().map(Into::into));
        self
    }

    /// A worker with 32 slots. It can be given handlers as well.
    pub fn worker(self, config: Config) -> Worker {
        let mistake = self.mistake();
        let executor = Arc::new(Executor {
            settings: self,
            web: web::Web::default(),
            #[cfg(feature = "command")]
            downloads: command::Downloads::default(),
        });
        let body = Box::new(move |attempt| {
            let executor = executor.clone();
            async move { executor.run(&attempt).await.unwrap_or_else(Ending::Failed) }.boxed()
        });
        Worker::new(config).slots(32).actions(body, mistake)
    }

    fn mistake(&self) -> Option<String> {
        #[cfg(feature = "command")]
        if let Some(mistake) = command::mistake(&self.users) {
            return Some(mistake);
        }
        let reserved = self.expose_env.iter().find(|name| name.starts_with("SCHED_"))?;
        Some(format!(
            "{reserved} cannot be exposed: `SCHED_` variables are kept for credentials and for the attempt"
        ))
    }
}

impl Executor {
    /// An error is the reason why the attempt failed.
    async fn run(&self, attempt: &Attempt) -> Result<Ending, String> {
        let job: JobSpec = serde_json::from_str(&attempt.task().definition)
            .map_err(|error| format!("this worker cannot read the job, and may need an upgrade: {error}"))?;
        let variables = Variables::new(attempt, &self.settings.expose_env);
        match job.action(attempt.step()) {
            #[cfg(feature = "command")]
            Action::Command(_) | Action::Script(_) => command::run(self, attempt, &job, &variables).await,
            #[cfg(feature = "http")]
            Action::Http(call) => {
                let call = http::call(&self.web, attempt, call, &variables);
                attempt.until_cancelled(call).await.unwrap_or(Ok(Ending::Interrupted))
            }
            action => Err(format!("this worker does not run `{}` actions", action.kind())),
        }
    }
}
