//! A trial's processes, from their start to the reading of their last word.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use parking_lot::MutexGuard;
use rustix::process::Signal;
use sched_client::{Admin, Config};
use sched_proto::{ListRunsRequest, ListWorkersRequest};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use super::binaries::Binaries;
use super::cluster::{CLOCK_TOLERANCE, Cluster};
use super::fleet::{Fleet, SEATS};
use super::process::{now, within};
use super::proxy::{Host, Network};
use super::recorder::Recorder;
use super::rows;
use super::watch::Watch;
use crate::evidence::{Evidence, Fault, FaultKind, History, Ms, Operation, Setup};

/// The time in which the cluster must do what is due, once no fault is in force.
pub const RECOVERY: Ms = 6000;
/// How long the harness waits for anything that must happen.
pub const PATIENCE: Ms = 90_000;

pub struct Options {
    pub seed: u64,
    pub nodes: usize,
    /// Gives each node a disk of its own, which needs root.
    pub disks: bool,
    pub lease: Ms,
    pub drain_grace: Ms,
    pub binaries: Binaries,
    /// The folder for the processes' logs.
    pub logs: PathBuf,
}

pub struct Rig {
    tasks: JoinSet<()>,
    pub(super) watch: Arc<Watch>,
    pub(super) admin: Admin,
    scratch: TempDir,
}

impl Rig {
    /// Starts the nodes and three workers, and waits until they have all joined.
    pub async fn start(options: Options) -> Result<Rig> {
        let Options { seed, nodes, disks, lease, drain_grace, binaries, logs } = options;
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: files.maximum, ..files },
        )?;
        std::fs::create_dir_all(&logs)?;
        let scratch = tempfile::Builder::new().prefix("schedd-trial-").tempdir()?;
        let mut cluster = Cluster::found(&binaries.schedd, nodes, disks, scratch.path(), &logs)?;
        let (admin, socket) = (operator_of(&mut cluster)?, scratch.path().join("sink"));
        let listener = UnixListener::bind(&socket)?;
        let (seats, program) = (Default::default(), binaries.harness);
        let fleet = Fleet { seats, trap: None, caught: None, program, socket, logs, lease, drain_grace };
        let setup = Setup {
            seed,
            began: now(),
            clock_tolerance: CLOCK_TOLERANCE,
            recovery: RECOVERY,
            spare_capacity: true,
            ..Setup::default()
        };
        let watch = Watch::new(cluster, Recorder::new(Evidence { setup, ..Evidence::default() }, fleet));
        let mut rig = Rig { tasks: JoinSet::new(), watch: watch.clone(), admin, scratch };
        rig.tasks.spawn(watch.recorder.clone().listen(listener));
        rig.tasks.spawn(watch.clone().keep_timing_self());
        rig.tasks.spawn(watch.clone().keep_timing_disk(rig.scratch.path().join("sync")));
        for place in 0..=nodes {
            rig.tasks.spawn(watch.clone().keep_polling(place));
            rig.tasks.spawn(watch.clone().keep_timing_node(place));
        }
        rig.start_all().await?;
        Ok(rig)
    }

    /// What has been seen so far.
    pub fn evidence(&self) -> MutexGuard<'_, Evidence> {
        self.watch.recorder.evidence.lock()
    }

    pub(super) fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.watch.cluster.lock()
    }

    pub(super) fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.watch.recorder.fleet.lock()
    }

    /// Waits until the evidence shows something, and gives it.
    pub async fn wait_for<T>(&self, what: &str, find: impl Fn(&Evidence) -> Option<T>) -> Result<T> {
        within(PATIENCE, async || find(&self.evidence()))
            .await
            .with_context(|| format!("waited in vain for {what}"))
    }

    async fn start_all(&self) -> Result<()> {
        let members = self.cluster().members();
        members.into_iter().try_for_each(|place| self.cluster().start(place))?;
        (0..SEATS.len()).try_for_each(|seat| self.start_worker(seat))?;
        let joined = async || {
            let listed = self.admin.list_workers(ListWorkersRequest::default()).await.ok()?.workers;
            let fleet = self.fleet();
            fleet
                .seats
                .iter()
                .flatten()
                .all(|seat| listed.iter().any(|worker| worker.name == seat.name))
                .then_some(())
        };
        within(PATIENCE, joined)
            .await
            .with_context(|| format!("the workers did not join: {:?}", self.evidence().crashes))
    }

    pub(super) fn start_worker(&self, seat: usize) -> Result<()> {
        let endpoints = self.cluster().endpoints(SEATS[seat])?;
        let number = self.evidence().workers.len();
        let token = self.cluster().worker_token.clone();
        let worker = self.fleet().start(seat, number, endpoints, &token)?;
        self.evidence().workers.push(worker);
        Ok(())
    }

    /// Sends the worker SIGKILL or SIGTERM, and once it has ended starts another. Says whether it exited with 0.
    pub async fn end_worker(&self, name: &str, signal: Signal) -> Result<bool> {
        let fault = Fault { worker: Some(name.into()), ..Fault::new(FaultKind::StopWorker, now()) };
        let is_clean = self.replace_worker(name, signal).await?;
        self.evidence().faults.push(Fault { until: now(), ..fault });
        Ok(is_clean)
    }

    pub(super) async fn replace_worker(&self, name: &str, signal: Signal) -> Result<bool> {
        let index = self.fleet().seat_of(name).context("the worker is not running")?;
        if let Some(seat) = &mut self.fleet().seats[index] {
            seat.may_stop = seat.process.signal(signal);
        }
        let status =
            within(PATIENCE, async || self.fleet().seats[index].as_mut()?.process.exit_status()).await;
        self.watch.recorder.end_worker(index);
        self.start_worker(index)?;
        Ok(status.context("the worker did not exit")?.success())
    }

    /// Kills every process, and starts the nodes from the same folders at new addresses. Gives the addresses that
    /// the cluster lists once it has learnt of them all.
    pub async fn relocate(&mut self) -> Result<Vec<String>> {
        let fault = Fault::new(FaultKind::KillAll, now());
        (0..SEATS.len()).for_each(|seat| self.watch.recorder.end_worker(seat));
        self.cluster().places.iter_mut().for_each(|place| place.process = None);
        self.cluster().network = Network::new();
        let admin = operator_of(&mut self.cluster())?;
        let new = self.cluster().endpoints(Host::Redirected)?;
        self.admin = admin;
        self.start_all().await?;
        self.evidence().faults.push(Fault { until: now(), ..fault });
        let listed = async || {
            let listed: Vec<String> =
                self.watch.status(0).await?.nodes.into_iter().map(|node| node.address).collect();
            listed.iter().all(|address| new.contains(address)).then_some(listed)
        };
        within(PATIENCE, listed).await.context("the cluster did not learn its new addresses")
    }

    /// Pauses every job, lets what is open finish, and takes each node's history.
    pub async fn finish(self) -> Result<Evidence> {
        let members = self.cluster().members();
        members.iter().try_for_each(|place| self.cluster().start(*place))?;
        let jobs: BTreeSet<String> = self.evidence().calls.iter().map(|call| call.job.clone()).collect();
        stream::iter(jobs)
            .for_each_concurrent(64, async |job| drop(self.call(&job, Operation::Pause).await))
            .await;
        // Pausing a job under `misfire: all` opens its whole backlog. Nothing is stuck while handlers still start.
        let is_stuck = || self.evidence().handlers.last().is_none_or(|last| last.started + PATIENCE < now());
        within(20 * PATIENCE, async || (self.is_at_rest().await || is_stuck()).then_some(())).await;
        // A follower may be a moment behind, or still filling a gap from its peers.
        let mut histories = Vec::new();
        let agreed = async || {
            histories = join_all(members.iter().map(|place| self.history(*place))).await;
            let is_final = |history: &History| history.runs.is_some() && history.runs == histories[0].runs;
            histories.iter().all(is_final).then_some(())
        };
        within(PATIENCE / 3, agreed).await;
        let workers =
            self.admin.list_workers(ListWorkersRequest::default()).await.unwrap_or_default().workers;
        self.watch.note_crashes();
        let mut evidence = self.evidence().clone();
        (evidence.histories, evidence.setup.ended) = (histories, now());
        evidence.busy_slots = workers.iter().map(|worker| worker.busy).sum();
        Ok(evidence)
    }

    async fn is_at_rest(&self) -> bool {
        let is_quiet = {
            let evidence = self.evidence();
            let is_gone = |name: &String| {
                evidence.workers.iter().any(|worker| worker.name == *name && worker.exited.is_some())
            };
            evidence.handlers.iter().all(|handler| {
                handler.ended.map_or_else(|| is_gone(&handler.worker), |(at, _)| at + 500 < now())
            })
        };
        let open = ListRunsRequest { state: "waiting,running".into(), ..ListRunsRequest::default() };
        is_quiet
            && self
                .admin
                .list_runs(open)
                .await
                .is_ok_and(|open| open.runs.is_empty() && open.next_cursor.is_none())
    }

    async fn history(&self, place: usize) -> History {
        let node = self.cluster().places[place].id.unwrap_or_default();
        let config = self.cluster().direct(place);
        let runs =
            tokio::time::timeout(Duration::from_millis(PATIENCE as u64), rows::local_history(&config)).await;
        History { node, runs: runs.ok().and_then(Result::ok) }
    }
}

/// Tasks may hold on to the cluster for a moment longer, and its folder must not be removed from under it.
impl Drop for Rig {
    fn drop(&mut self) {
        self.fleet().seats = Default::default();
        self.cluster().places.iter_mut().for_each(|place| (place.disk, place.process) = (None, None));
    }
}

fn operator_of(cluster: &mut Cluster) -> Result<Admin> {
    let config = Config::new(cluster.endpoints(Host::Operator)?, &cluster.admin_token);
    Ok(Admin::new(&config)?.with_patience(Duration::from_secs(1)))
}
