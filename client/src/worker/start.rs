//! Running a worker: its thread, its signals, and the jobs that it declares first.

use std::sync::Arc;
use std::time::Duration;

use sched_core::limits::{LEASE_MAX, LEASE_MIN, SLOTS};
use sched_core::time::Span;
use sched_proto::{ApplyRequest, Hello};
use tokio::runtime::{self, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::runner::Runner;
use super::{Worker, WorkerError};
use crate::admin::{Admin, AdminError};
use crate::attempt::desk::Instance;
use crate::nodes::Nodes;
use crate::protocol::Session;

/// Threads in the blocking pool beyond those of handlers, for looking up the nodes' names.
const SPARE_THREADS: usize = 16;

/// Asks for shutdown without any grace when the future of `run` is dropped.
struct DrainOnDrop(mpsc::UnboundedSender<Span>);

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        _ = self.0.send(Span::ZERO);
    }
}

impl Worker {
    /// Works until SIGTERM or SIGINT, then drains. A second signal hands unfinished work back at once.
    ///
    /// It waits for a cluster that is not up yet, and outlasts any outage.
    pub async fn run(self) -> Result<(), WorkerError> {
        self.serve(true, std::future::pending()).await
    }

    /// Works until `shutdown` completes, then drains. It leaves signals alone, for a program that has its own plans
    /// for them.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), WorkerError> {
        self.serve(false, shutdown).await
    }

    async fn serve(self, signals: bool, shutdown: impl Future<Output = ()>) -> Result<(), WorkerError> {
        let (drains, drain_requests) = mpsc::unbounded_channel();
        let (verdict, mut ended) = oneshot::channel();
        let (grace, caller) = (self.drain_grace, Handle::current());
        let signalled = signals.then(|| drains.clone());
        let drains = DrainOnDrop(drains);
        std::thread::Builder::new().name("sched-worker".into()).spawn(move || {
            _ = verdict.send(self.occupy_thread(caller, drain_requests, signalled));
        })?;
        let ended = tokio::select! {
            ended = &mut ended => ended,
            () = shutdown => {
                _ = drains.0.send(grace);
                ended.await
            }
        };
        ended.expect("the worker's thread panicked")
    }

    fn occupy_thread(
        self,
        caller: Handle,
        drains: mpsc::UnboundedReceiver<Span>,
        signalled: Option<mpsc::UnboundedSender<Span>>,
    ) -> Result<(), WorkerError> {
        let runtime = runtime::Builder::new_current_thread()
            .max_blocking_threads(self.offer.slots as usize + SPARE_THREADS)
            .thread_name("sched-handler")
            .enable_all()
            .build()?;
        let desk = self.desk.clone();
        let verdict = runtime.block_on(async {
            if let Some(signalled) = signalled {
                drain_on_signals(self.drain_grace, signalled)?;
            }
            self.work(caller, drains).await
        });
        desk.close();
        runtime.shutdown_background();
        verdict
    }

    async fn work(
        self,
        caller: Handle,
        mut drains: mpsc::UnboundedReceiver<Span>,
    ) -> Result<(), WorkerError> {
        self.check().map_err(WorkerError::Settings)?;
        let nodes = Arc::new(Nodes::new(&self.config)?);
        let (admin, declarations) = (Admin::new(&self.config)?, self.declarations());
        tokio::select! {
            declared = declare(&admin, declarations) => declared.map_err(WorkerError::Declare)?,
            _ = drains.recv() => return Ok(()),
        }
        let Worker { config, hello, offer, timing, handlers, desk, .. } = self;
        let instance = Instance::new(&hello.name, config.namespace(), timing, Some(desk.clone()));
        let hello = Hello {
            instance: rand::random_range(1..=u64::MAX),
            namespace: config.namespace().into(),
            ..hello
        };
        let runner = Runner {
            handlers,
            desk,
            runtime: caller,
            pool: Handle::current(),
            halt: CancellationToken::new(),
        };
        Link::new(Session::new(hello, offer, timing), nodes, Arc::new(runner), instance)
            .run(&mut drains)
            .await
    }

    fn check(&self) -> Result<(), String> {
        let (lease, slots) = (self.timing.lease, self.offer.slots);
        if !(LEASE_MIN..=LEASE_MAX).contains(&lease) {
            return Err(format!(
                "a lease of {lease} is out of range: choose from {LEASE_MIN} to {LEASE_MAX}"
            ));
        }
        if !(1..=SLOTS).contains(&slots) {
            return Err(format!("{slots} slots is out of range: choose from 1 to {SLOTS}"));
        }
        if self.handlers.named.is_empty() && self.handlers.actions.is_none() {
            return Err("the worker has nothing to run: give it a handler".into());
        }
        if let Some(name) = self.offer.handlers.keys().find(|name| !self.handlers.named.contains_key(*name)) {
            return Err(format!("a limit is set for {name:?}, but no handler has that name"));
        }
        self.mistake.clone().map_or(Ok(()), Err)
    }
}

fn drain_on_signals(grace: Span, drains: mpsc::UnboundedSender<Span>) -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        for grace in [grace, Span::ZERO] {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            _ = drains.send(grace);
        }
    });
    Ok(())
}

/// Applies each declaration, for as long as it takes the cluster to answer. Applying twice changes nothing.
async fn declare(admin: &Admin, declarations: Vec<ApplyRequest>) -> Result<(), AdminError> {
    let mut warned = false;
    for request in declarations {
        while let Err(error) = admin.apply(request.clone()).await {
            if matches!(error, AdminError::Refused { .. }) {
                return Err(error);
            }
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(%error, "cannot declare the worker's jobs yet; still trying");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}
