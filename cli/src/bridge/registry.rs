//! The registered executors, each with its worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use sched_client::{Config, Worker};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::callbacks::Callbacks;
use super::dispatch::{Dispatcher, JobIds};
use super::executor::{self, Executor};

/// Each has a thread and a stream. More are refused.
const EXECUTORS: usize = 1_000;
const BEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Settings {
    pub config: Config,
    pub token: String,
    pub slots: u32,
    pub lease: Duration,
    pub executor_timeout: Duration,
    pub drain_grace: Duration,
}

pub(super) struct Registry {
    pub settings: Settings,
    pub caller: reqwest::Client,
    pub callbacks: Arc<Callbacks>,
    job_ids: Arc<JobIds>,
    /// By app and address. Sending renews a registration, and dropping the sender ends it.
    registered: Mutex<HashMap<(String, String), watch::Sender<()>>>,
    last_number: AtomicU64,
    workers: TaskTracker,
}

impl Registry {
    pub fn new(settings: Settings) -> Result<Registry> {
        Ok(Registry {
            caller: executor::caller(&settings.token)?,
            settings,
            callbacks: Arc::default(),
            job_ids: Arc::default(),
            registered: Mutex::default(),
            last_number: 0.into(),
            workers: TaskTracker::new(),
        })
    }

    pub fn register(self: &Arc<Self>, executor: Executor) -> Result<(), String> {
        let (key, mut registered) =
            ((executor.app.clone(), executor.address.clone()), self.registered.lock());
        if registered.get(&key).is_some_and(|renewal| renewal.send(()).is_ok()) {
            return Ok(());
        }
        registered.retain(|_, renewal| !renewal.is_closed());
        if self.workers.is_closed() {
            return Err("the bridge is shutting down".into());
        }
        if registered.len() >= EXECUTORS {
            return Err(format!(
                "the bridge has its limit of {EXECUTORS} executors: run another for the rest"
            ));
        }
        let (renewal, renewals) = watch::channel(());
        registered.insert(key, renewal);
        self.workers.spawn(self.clone().serve(executor, renewals));
        Ok(())
    }

    pub fn remove(&self, executor: &Executor) {
        self.registered.lock().remove(&(executor.app.clone(), executor.address.clone()));
    }

    /// Ends every registration, and waits for the workers.
    pub async fn drain(&self) {
        self.workers.close();
        self.registered.lock().clear();
        self.workers.wait().await;
    }

    /// Runs an executor's worker from when it first answers until its registration ends.
    async fn serve(self: Arc<Self>, executor: Executor, mut renewals: watch::Receiver<()>) {
        let Settings { config, slots, lease, executor_timeout, drain_grace, .. } = &self.settings;
        let unreachable = CancellationToken::new();
        let mut ended = Box::pin(unreachable.clone().run_until_cancelled_owned({
            let patience = *executor_timeout;
            async move { while let Ok(Ok(())) = timeout(patience, renewals.changed()).await {} }
        }));
        tokio::select! {
            _ = &mut ended => return,
            () = until_it_answers(&executor) => {}
        }
        let (app, address) = (executor.app.clone(), executor.address.clone());
        let worker = Worker::new(config.clone()).app(&app).name(&address).label("bridge", "xxl-job");
        let (number, reporter) = (self.last_number.fetch_add(1, Ordering::Relaxed), worker.reporter());
        self.callbacks.join(&app, number, reporter.clone());
        let (callbacks, job_ids, patience) =
            (self.callbacks.clone(), self.job_ids.clone(), *executor_timeout);
        let dispatcher =
            Arc::new(Dispatcher { executor, callbacks, job_ids, reporter, patience, unreachable });
        let worker = worker.slots(*slots).lease(*lease).drain_grace(*drain_grace);
        let worker = worker.handler("*", move |attempt| dispatcher.clone().dispatch(attempt));
        match worker.run_until(async move { _ = ended.await }).await {
            Ok(()) => tracing::info!(app, address, "an executor has left"),
            Err(error) => tracing::error!(app, address, %error, "an executor's worker has stopped"),
        }
        self.callbacks.leave(&app, number);
    }
}

/// An executor may register before it listens, or under an address that only it can reach.
async fn until_it_answers(executor: &Executor) {
    for tries in 1_u64.. {
        match executor.beat().await {
            Ok(()) => return,
            Err(error) if tries == 5 => {
                tracing::warn!(
                    executor.address,
                    ?error,
                    "an executor has registered but gets no work until it answers"
                );
            }
            Err(_) => {}
        }
        sleep(BEAT_INTERVAL).await;
    }
}
