//! The worker: how one is described, and the parts that run it.
//!
//! `link` drives the protocol on a thread of its own, `stream` finds the leader, and `runner` starts handlers.

mod error;
mod link;
mod runner;
mod start;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sched_core::id::Fence;
use sched_core::job::{DEFAULT_NAME, JobSpec};
use sched_core::time::Span;
use sched_proto::{ApplyRequest, Hello, Json, Offer};
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;

pub use self::error::WorkerError;
use self::runner::{Body, Handlers};
use crate::attempt::Attempt;
use crate::attempt::desk::{Desk, Mail};
use crate::config::Config;
use crate::dataflow::{Batches, Dataflow};
use crate::handler::{HandlerResult, ending_of};
use crate::protocol::{Ending, Timing};

/// A process that runs the attempts of one app's jobs. Describe it, then [`run`](Worker::run) it.
///
/// The [crate's page](crate) has an example.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    config: Config,
    hello: Hello,
    offer: Offer,
    timing: Timing,
    drain_grace: Span,
    handlers: Handlers,
    jobs: Vec<(Declare, JobSpec)>,
    desk: Arc<Desk>,
    /// The first thing that was wrong with the description, kept for `run` to report.
    mistake: Option<String>,
}

/// What a worker's declaration does to a job that the cluster already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Declare {
    /// Leaves it as it is, so that an operator's edits outlast a restart.
    IfAbsent,
    /// Replaces its definition, so that the code has the last word.
    Overwrite,
}

/// Reports on attempts that an earlier process began. See [`Worker::reporter`].
#[derive(Clone)]
pub struct Reporter(Arc<Desk>);

impl Worker {
    /// A worker of the app `default`, named after its host and process, with 256 slots, a lease of 15 s, and the
    /// machine's CPUs and memory on offer.
    pub fn new(config: Config) -> Worker {
        let name = format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        let machine = rustix::system::sysinfo();
        let offer = Offer {
            slots: 256,
            cpu_millis: std::thread::available_parallelism().map_or(1, usize::from) as u64 * 1000,
            memory_bytes: machine.totalram as u64 * u64::from(machine.mem_unit),
            ..Offer::default()
        };
        Worker {
            config,
            hello: Hello { name, app: DEFAULT_NAME.into(), ..Hello::default() },
            offer,
            timing: Timing::default(),
            drain_grace: Span::from_secs(25),
            handlers: Handlers::default(),
            jobs: Vec::new(),
            desk: Arc::default(),
            mistake: None,
        }
    }

    /// The app whose jobs it runs.
    pub fn app(mut self, app: impl Into<String>) -> Worker {
        self.hello.app = app.into();
        self
    }

    /// Its name, for people and for the routes that order workers. It need not be unique.
    pub fn name(mut self, name: impl Into<String>) -> Worker {
        self.hello.name = name.into();
        self
    }

    /// Adds a label for jobs' `requires` to match.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Worker {
        self.hello.labels.insert(key.into(), value.into());
        self
    }

    /// How many attempts it holds at once.
    pub fn slots(mut self, slots: u32) -> Worker {
        self.offer.slots = slots;
        self
    }

    /// The CPU, in thousandths of a core, that jobs' `resources` may reserve.
    pub fn cpu_millis(mut self, millis: u64) -> Worker {
        self.offer.cpu_millis = millis;
        self
    }

    /// The memory that jobs' `resources` may reserve.
    pub fn memory_bytes(mut self, bytes: u64) -> Worker {
        self.offer.memory_bytes = bytes;
        self
    }

    /// How long it may be silent before its shards move, from 2 s to 1 h. Handlers are signalled after four fifths
    /// of it, so it also bounds the outage that running attempts survive.
    pub fn lease(mut self, lease: Duration) -> Worker {
        self.timing.lease = lease.into();
        self
    }

    /// How long running attempts may go on once shutdown begins, before they are handed back. 25 s by default.
    pub fn drain_grace(mut self, grace: Duration) -> Worker {
        self.drain_grace = grace.into();
        self
    }

    /// How long a signalled handler may take to stop, before it is abandoned. 10 s by default.
    pub fn cancel_grace(mut self, grace: Duration) -> Worker {
        self.timing.cancel_grace = grace.into();
        self
    }

    /// Adds an async handler, which runs on the runtime that runs the worker. The name `*` catches every job that
    /// no other handler takes.
    pub fn handler<F, T>(self, name: &str, handler: impl Fn(Attempt) -> F + Send + Sync + 'static) -> Worker
    where
        F: Future<Output = HandlerResult<T>> + Send + 'static,
        T: Serialize + 'static,
    {
        self.add(name, Body::Async(Box::new(move |attempt| handler(attempt).map(ending_of).boxed())))
    }

    /// Adds a handler that may block. Each of its attempts has a thread.
    pub fn blocking<T: Serialize>(
        self,
        name: &str,
        handler: impl Fn(Attempt) -> HandlerResult<T> + Send + Sync + 'static,
    ) -> Worker {
        self.add(name, Body::Blocking(Arc::new(move |attempt| ending_of(handler(attempt)))))
    }

    /// Adds a handler that fetches and processes batches.
    pub fn dataflow(self, name: &str, batches: Batches, flow: impl Dataflow) -> Worker {
        let flow = Arc::new(flow);
        self.handler(name, move |attempt| {
            let flow = flow.clone();
            async move { batches.run(&*flow, &attempt).await }
        })
    }

    /// Holds one handler to this many attempts at once, within the worker's slots.
    pub fn limit(mut self, handler: &str, attempts: u32) -> Worker {
        if attempts == 0 {
            self.mistake.get_or_insert(format!("the limit of {handler:?} is 0: make it 1 or more"));
        }
        self.offer.handlers.insert(handler.into(), attempts);
        self
    }

    /// Adds a hook that runs just before every handler. If it panics, the attempt fails.
    pub fn before(mut self, hook: impl Fn(&Attempt) + Send + Sync + 'static) -> Worker {
        self.handlers.before.push(Box::new(hook));
        self
    }

    /// Adds a hook that runs just after every handler, however that ended, and before the result is sent.
    pub fn after(mut self, hook: impl Fn(&Attempt, &Ending) + Send + Sync + 'static) -> Worker {
        self.handlers.after.push(Box::new(hook));
        self
    }

    /// Declares a job when the worker starts. Unless it names others, it is in the worker's namespace and app.
    ///
    /// ```
    /// # use sched_client::{Config, Declare, JobSpec, Worker};
    /// # let worker = Worker::new(Config::default());
    /// let job = JobSpec::new("file-backup").cron("0 3 * * *").handler("backup").shards(4);
    /// let worker = worker.declare(Declare::IfAbsent, job);
    /// ```
    pub fn declare(mut self, mode: Declare, job: JobSpec) -> Worker {
        self.jobs.push((mode, job));
        self
    }

    /// A way to give the result of an attempt by its fence alone, for work that outlives the process that began it.
    pub fn reporter(&self) -> Reporter {
        Reporter(self.desk.clone())
    }

    fn add(mut self, name: &str, body: Body) -> Worker {
        self.offer.handlers.entry(name.into()).or_insert(0);
        if self.handlers.named.insert(name.into(), body).is_some() || name.is_empty() {
            self.mistake.get_or_insert(format!("the handler name {name:?} is empty or used twice"));
        }
        self
    }

    /// Makes it run the actions that this build has.
    #[cfg(any(feature = "command", feature = "http"))]
    pub(crate) fn actions(mut self, body: runner::AsyncBody, mistake: Option<String>) -> Worker {
        (self.offer.commands, self.offer.http) = (cfg!(feature = "command"), cfg!(feature = "http"));
        self.handlers.actions = Some(Body::Async(body));
        self.mistake = self.mistake.or(mistake);
        self
    }

    fn declarations(&self) -> Vec<ApplyRequest> {
        let at_home = |(_, job): &(Declare, JobSpec)| {
            let or_own = |name: &str, own: &str| String::from(if name == DEFAULT_NAME { own } else { name });
            let namespace = or_own(&job.namespace, self.config.namespace());
            job.clone().namespace(namespace).app(or_own(&job.app, &self.hello.app))
        };
        let request = |mode| {
            let jobs: Vec<_> = self.jobs.iter().filter(|(own, _)| *own == mode).map(at_home).collect();
            (!jobs.is_empty()).then(|| ApplyRequest {
                file: Some(Json { text: json!({"jobs": jobs}).to_string() }),
                if_absent: mode == Declare::IfAbsent,
                source: "worker".into(),
                ..ApplyRequest::default()
            })
        };
        [Declare::IfAbsent, Declare::Overwrite].into_iter().filter_map(request).collect()
    }
}

impl Reporter {
    /// Gives a result. The future, which need not be awaited, says whether the cluster received it before the
    /// worker stopped.
    ///
    /// It counts if the attempt belongs to this worker's app and is still open, or was lost within the last ten
    /// minutes and has no successor. Otherwise the cluster ignores it.
    pub fn report(&self, fence: u64, ending: Ending) -> impl Future<Output = bool> + use<> {
        let (receipt, received) = oneshot::channel();
        self.0.post(Mail::Foreign(Fence(fence), ending, receipt));
        received.map(|received| received == Ok(true))
    }
}
