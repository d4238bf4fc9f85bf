//! Shards that wait for a worker. Each app has its own lanes, and a lane holds shards that need the same thing, so
//! when its first cannot start none can, and no shard waits behind one that needs something else.
//!
//! An entry is only a hint: it is checked against `State` when it comes to the front.

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::alarms::{Alarm, Alarms};
use super::fleet::{AppKey, Fleet};
use crate::event::ShardRef;
use crate::id::WorkerId;
use crate::job::Action;
use crate::model::{OpenRun, ShardState};
use crate::state::State;
use crate::time::WallTime;

/// A hash of what a lane's shards need. Two needs that shared one would only wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneKey(u64);

#[derive(Default)]
pub(super) struct Lane {
    pub priority: i32,
    /// The worker that a route has chosen for these shards, or that they are pinned to.
    pub worker: Option<WorkerId>,
    pub shards: VecDeque<ShardRef>,
    /// How many shards were left when stale ones were last cleared out.
    tidied_len: usize,
}

pub(super) type Lanes = FxHashMap<LaneKey, Lane>;

#[derive(Default)]
pub(super) struct Queues {
    apps: FxHashMap<AppKey, Lanes>,
    /// Apps in which something may be able to start.
    stirred: BTreeSet<AppKey>,
}

/// The run, if this shard of it can be leased now. Under `shards: all`, shard 0 stands for a run with none yet.
pub(super) fn leasable(state: &State, at: ShardRef, now: WallTime) -> Option<&OpenRun> {
    let open = state.runs().get(&at.run).filter(|open| open.run.stopping().is_none())?;
    let ready = match open.run.shards.get(at.shard as usize) {
        Some(shard) => shard.state == ShardState::Ready && shard.not_before().is_none_or(|at| at <= now),
        None => open.run.shards.is_empty(),
    };
    ready.then_some(open)
}

impl Lane {
    /// Clears out stale entries once they could be half the lane, so that an app with no worker does not grow.
    pub fn tidy(&mut self, state: &State) {
        if self.shards.len() > 2 * self.tidied_len + 4096 {
            self.shards.retain(|at| leasable(state, *at, WallTime(i64::MAX)).is_some());
            self.tidied_len = self.shards.len();
        }
    }
}

/// Puts a shard into the lane for what it needs, and gives the lane's key if the lane is new.
pub(super) fn enqueue(
    lanes: &mut Lanes,
    open: &OpenRun,
    shard: u32,
    worker: Option<WorkerId>,
    fleet: &Fleet,
) -> Option<LaneKey> {
    let spec = &open.spec;
    let action = match spec.action(open.run.step()) {
        Action::Handler(name) => (0, name),
        Action::Command(..) | Action::Script(..) => (1, ""),
        Action::Http(..) => (2, ""),
    };
    let resources = spec.resources.as_ref().map(|resources| (resources.cpu_millis, resources.memory_bytes));
    let drained = fleet.has_drained(open.run.job).then_some(open.run.job);
    let need =
        (action, &spec.requires, resources, spec.priority, spec.route as u8, open.run.shards.is_empty());
    let key = LaneKey(FxBuildHasher.hash_one((need, drained, worker)));
    let lane =
        lanes.entry(key).or_insert_with(|| Lane { priority: spec.priority, worker, ..Lane::default() });
    let at = ShardRef { run: open.run.id, shard };
    // A retry or a failover is older than what has queued up since.
    if lane.shards.front().is_some_and(|front| at.run < front.run) {
        lane.shards.push_front(at);
    } else {
        lane.shards.push_back(at);
    }
    (lane.shards.len() == 1).then_some(key)
}

impl Queues {
    /// Queues a shard, or sets an alarm for the end of its backoff.
    pub fn push(&mut self, open: &OpenRun, index: u32, now: WallTime, fleet: &Fleet, alarms: &mut Alarms) {
        let shard = open.run.shards.get(index as usize);
        if let Some(at) = shard.and_then(|shard| shard.not_before()).filter(|at| *at > now) {
            return alarms.set(at, Alarm::Backoff(ShardRef { run: open.run.id, shard: index }));
        }
        let app = AppKey::new(&open.spec.namespace, &open.spec.app);
        enqueue(
            self.apps.entry(app).or_default(),
            open,
            index,
            shard.and_then(|shard| shard.pinned()),
            fleet,
        );
        self.stirred.insert(app);
    }

    pub fn push_ready(&mut self, open: &OpenRun, now: WallTime, fleet: &Fleet, alarms: &mut Alarms) {
        for index in 0..open.run.shards.len().max(1) {
            if open.run.shards.get(index).is_none_or(|shard| shard.state == ShardState::Ready) {
                self.push(open, index as u32, now, fleet, alarms);
            }
        }
    }

    pub fn has_work(&self) -> bool {
        !self.stirred.is_empty()
    }

    pub fn stir(&mut self, app: AppKey) {
        if self.apps.contains_key(&app) {
            self.stirred.insert(app);
        }
    }

    pub fn take_stirred(&mut self) -> BTreeSet<AppKey> {
        std::mem::take(&mut self.stirred)
    }

    pub fn take(&mut self, app: AppKey) -> Lanes {
        self.apps.remove(&app).unwrap_or_default()
    }

    /// Returns what `take` gave. Nothing may have been pushed for the app in between.
    pub fn put_back(&mut self, app: AppKey, mut lanes: Lanes) {
        lanes.retain(|_, lane| !lane.shards.is_empty());
        if !lanes.is_empty() {
            self.apps.insert(app, lanes);
        }
    }
}
