//! What the harness keeps an eye on throughout: who leads, digests, snapshot installs, processes that end by
//! themselves, and the times when the machine itself is slow.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sched_client::Admin;
use sched_proto::{ClusterStatus, Empty};

use super::cluster::Cluster;
use super::process::{Process, next_stall, now, sleep, within};
use super::recorder::Recorder;
use crate::evidence::{Crash, Digest, Fault, FaultKind, Leader, Ms};

/// A sync that takes longer than this is the machine's doing.
const SLOW_SYNC: Ms = 200;

pub struct Watch {
    pub cluster: Mutex<Cluster>,
    pub recorder: Arc<Recorder>,
    /// By place and process.
    installs: Mutex<HashMap<(usize, u64), u64>>,
}

impl Watch {
    pub fn new(cluster: Cluster, recorder: Arc<Recorder>) -> Arc<Watch> {
        Arc::new(Watch { cluster: cluster.into(), recorder, installs: Mutex::default() })
    }

    /// Asks one node how the cluster stands, past every proxy, and notes what it says of itself.
    pub async fn status(&self, place: usize) -> Option<ClusterStatus> {
        let (config, starts) = {
            let cluster = self.cluster.lock();
            cluster.places[place].process.as_ref()?;
            (cluster.direct(place), cluster.places[place].starts)
        };
        let admin = Admin::new(&config).ok()?.with_patience(Duration::ZERO);
        let status =
            tokio::time::timeout(Duration::from_secs(2), admin.get_cluster(Empty {})).await.ok()?.ok()?;
        let own = status.nodes.iter().find(|node| node.id == status.answered_by)?;
        let (mut evidence, mut installs) = (self.recorder.evidence.lock(), self.installs.lock());
        installs
            .entry((place, starts))
            .and_modify(|count| *count = own.snapshots_installed().max(*count))
            .or_insert(own.snapshots_installed());
        evidence.snapshot_installs = installs.values().sum();
        if own.role == "leader" && evidence.leaders.last().is_none_or(|last| last.term < own.term()) {
            evidence.leaders.push(Leader { at: now(), node: own.id, term: own.term() });
        }
        let digest = Digest { index: own.digest_index(), node: own.id, digest: own.digest().into() };
        if digest.index > 0 && evidence.digests.iter().rfind(|last| last.node == own.id) != Some(&digest) {
            evidence.digests.push(digest);
        }
        drop((evidence, installs));
        Some(status)
    }

    /// The place of the node that leads, once one does.
    pub async fn leader(&self, patience: Ms) -> Option<usize> {
        let ask = async || {
            let members = self.cluster.lock().members();
            let statuses = join_all(members.iter().map(|place| self.status(*place))).await;
            let leads = |status: &Option<ClusterStatus>| {
                status.as_ref().is_some_and(|status| status.leader == Some(status.answered_by))
            };
            statuses.iter().position(leads).map(|index| members[index])
        };
        within(patience, ask).await
    }

    pub async fn keep_polling(self: Arc<Self>, place: usize) {
        loop {
            self.status(place).await;
            self.note_crashes();
            sleep(700).await;
        }
    }

    pub fn note_crashes(&self) {
        let crash = |name: String, process: &mut Process| {
            let status = process.exit_status()?;
            Some(Crash {
                at: now(),
                process: name,
                last_words: format!("{} ({status})", process.last_words()),
            })
        };
        let mut crashes = Vec::new();
        for place in self.cluster.lock().places.iter_mut().filter(|place| !place.may_stop) {
            let name = format!("node {}", place.id.unwrap_or_default());
            if let Some(crash) = place.process.as_mut().and_then(|process| crash(name, process)) {
                crashes.push(crash);
                place.process = None;
            }
        }
        for seat in self.recorder.fleet.lock().seats.iter_mut().flatten().filter(|seat| !seat.may_stop) {
            if let Some(crash) = crash(seat.name.clone(), &mut seat.process) {
                crashes.push(crash);
                seat.may_stop = true;
            }
        }
        self.recorder.evidence.lock().crashes.extend(crashes);
    }

    /// Notes when the harness, and with it every proxy, is kept waiting.
    pub async fn keep_timing_self(self: Arc<Self>) {
        loop {
            let (from, until) = next_stall().await;
            self.note(FaultKind::Stall, from, until);
        }
    }

    /// Notes when the disk under the nodes is slow to sync.
    pub async fn keep_timing_disk(self: Arc<Self>, path: PathBuf) {
        let Ok(file) = File::create(path).map(Arc::new) else { return };
        loop {
            let (file, from) = (file.clone(), now());
            sleep(100).await;
            let _ =
                tokio::task::spawn_blocking(move || file.write_all_at(&[0], 0).and(file.sync_all())).await;
            if now() - from > 100 + SLOW_SYNC {
                self.note(FaultKind::Overload, from, now());
            }
        }
    }

    /// Notes when a node's threads, taken together, wait for a processor all of the time. A light task such as the
    /// harness's own timer is still served promptly then, so it cannot tell.
    pub async fn keep_timing_node(self: Arc<Self>, place: usize) {
        let waited = || self.cluster.lock().places[place].process.as_ref().map(Process::time_waited);
        let (mut from, mut before) = (now(), waited());
        loop {
            sleep(500).await;
            let (until, after) = (now(), waited());
            if after.is_some_and(|after| after - before.unwrap_or(0) > until - from) {
                self.note(FaultKind::Overload, from, until);
            }
            (from, before) = (until, after);
        }
    }

    fn note(&self, kind: FaultKind, from: Ms, until: Ms) {
        let faults = &mut self.recorder.evidence.lock().faults;
        match faults.iter_mut().rfind(|fault| fault.kind == kind && fault.worker.is_none()) {
            Some(last) if last.overlaps(from, until) => {
                (last.from, last.until) = (last.from.min(from), until)
            }
            _ => faults.push(Fault { until, ..Fault::new(kind, from) }),
        }
    }
}
