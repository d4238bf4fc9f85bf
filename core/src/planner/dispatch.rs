//! Leases waiting shards to workers that have room: by priority, then by age, and a slice for each app at a time, so
//! that one app's backlog never delays another's.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::Planner;
use super::alarms::Alarm;
use super::fleet::{AppKey, Held, News, Seat};
use super::queues::{Lane, LaneKey, Lanes, enqueue, leasable};
use crate::event::{Event, Leased, Pinned, ShardRef};
use crate::id::{Fence, RunId, WorkerId};
use crate::limits;
use crate::message::Task;
use crate::model::OpenRun;
use crate::wire::Column;

/// What one slice of one app has decided. `State` hears of it only at the end, as one event.
#[derive(Default)]
struct Slice {
    leased: Leased,
    /// The same shard can be queued twice, and `State` does not yet say that it is taken.
    taken: FxHashSet<ShardRef>,
    pinned: Vec<Pinned>,
    /// Shards pinned to a worker that is gone.
    stranded: Vec<ShardRef>,
}

/// What became of the first shard of a lane.
enum Front {
    /// It has left the lane. If it began another lane, this is that lane.
    Gone(Option<LaneKey>),
    /// It cannot start now, so nothing behind it can.
    Blocked,
}

/// Lanes in the order in which their first shards are served.
type Order = BinaryHeap<(i32, Reverse<RunId>, LaneKey)>;

fn line_up(order: &mut Order, lanes: &Lanes, key: LaneKey) {
    let lane = lanes.get(&key);
    order.extend(lane.and_then(|lane| Some((lane.priority, Reverse(lane.shards.front()?.run), key))));
}

impl Planner {
    pub(super) fn dispatch(&mut self) {
        let news: Vec<(AppKey, News)> = self.fleet.take_news().collect();
        for (app, news) in news {
            if news == News::Membership {
                self.reroute(app);
            }
            self.queues.stir(app);
        }
        for app in self.queues.take_stirred() {
            self.dispatch_app(app);
        }
    }

    /// Takes back what routes had chosen, since the workers to choose among have changed.
    fn reroute(&mut self, app: AppKey) {
        self.router.forget_pools(app);
        let mut lanes = self.queues.take(app);
        let routed = lanes.values_mut().filter(|lane| lane.worker.is_some());
        let mut shards: Vec<ShardRef> = routed.flat_map(|lane| lane.shards.drain(..)).collect();
        self.queues.put_back(app, lanes);
        shards.sort_unstable();
        shards.into_iter().for_each(|shard| self.queue_shard(shard));
    }

    /// Sorts all the app's waiting shards into lanes again, after a drain has changed what they need.
    pub(super) fn requeue(&mut self, app: AppKey) {
        self.router.forget_pools(app);
        let mut shards: Vec<ShardRef> =
            self.queues.take(app).into_values().flat_map(|lane| lane.shards).collect();
        shards.sort_unstable();
        shards.into_iter().for_each(|shard| self.queue_shard(shard));
    }

    fn dispatch_app(&mut self, app: AppKey) {
        let (mut lanes, mut order, mut slice) = (self.queues.take(app), Order::new(), Slice::default());
        lanes.values_mut().for_each(|lane| lane.tidy(self.journal.state()));
        lanes.keys().for_each(|key| line_up(&mut order, &lanes, *key));
        self.router.begin_slice();
        let mut budget = self.slice();
        while budget > 0
            && let Some((.., key)) = order.pop()
        {
            if let Front::Gone(begun) = self.serve(app, &mut lanes, key, &mut slice) {
                budget -= 1;
                [Some(key), begun].into_iter().flatten().for_each(|key| line_up(&mut order, &lanes, key));
            }
        }
        self.queues.put_back(app, lanes);
        if !order.is_empty() {
            self.queues.stir(app);
        }
        if !slice.leased.runs.is_empty() {
            self.journal.emit(Event::Leased(slice.leased));
        }
        for pinned in slice.pinned {
            let run = pinned.run;
            self.journal.emit(Event::Pinned(pinned));
            self.queue_ready(run);
        }
        slice.stranded.into_iter().for_each(|shard| self.lose_shard(shard));
    }

    fn serve(&mut self, app: AppKey, lanes: &mut Lanes, key: LaneKey, slice: &mut Slice) -> Front {
        let Some(Lane { worker: chosen, shards, .. }) = lanes.get_mut(&key) else {
            return Front::Blocked;
        };
        let Some(at) = shards.front().copied() else { return Front::Blocked };
        let state = self.journal.state();
        let current = |_: &&OpenRun| self.admitted.contains(&at.run) && !slice.taken.contains(&at);
        let Some(open) = leasable(state, at, self.now.wall).filter(current) else {
            shards.pop_front();
            // The clock may have stepped back into a backoff that had ended when the shard was queued.
            let shard = state.runs().get(&at.run).and_then(|open| open.run.shards.get(at.shard as usize));
            if let Some(end) = shard.and_then(|shard| shard.not_before()).filter(|end| *end > self.now.wall) {
                self.alarms.set(end, Alarm::Backoff(at));
            }
            return Front::Gone(None);
        };
        let worker = match *chosen {
            Some(worker) => worker,
            None if open.run.shards.is_empty() => {
                let workers =
                    Column(self.fleet.candidates(app, open).take(limits::SHARDS as usize).collect());
                if workers.is_empty() {
                    return Front::Blocked;
                }
                slice.pinned.push(Pinned { run: at.run, workers });
                slice.taken.insert(at);
                shards.pop_front();
                return Front::Gone(None);
            }
            None => match self.router.choose(&self.fleet, app, key, open, at.shard) {
                Some(worker) => worker,
                None => return Front::Blocked,
            },
        };
        let seat = self.fleet.get(worker);
        let fits = |seat: &&Seat| seat.has_room(open) && seat.worker.suits(&open.spec, open.run.step());
        let Some(stream) = seat.filter(fits).and_then(Seat::stream) else {
            if chosen.is_some() && seat.is_some() {
                return Front::Blocked;
            }
            shards.pop_front();
            if seat.is_some() {
                return Front::Gone(enqueue(lanes, open, at.shard, Some(worker), &self.fleet));
            }
            slice.stranded.push(at);
            slice.taken.insert(at);
            return Front::Gone(None);
        };
        shards.pop_front();
        let fence = slice.lease(at, worker, state.counters().fence);
        let held = Held::new(open, at.shard, self.now.wall);
        held.set_alarm(fence, &mut self.alarms);
        self.fleet.hold(worker, fence, held);
        self.outbox.orders(stream).tasks.push(task(open, at.shard, fence));
        Front::Gone(None)
    }
}

impl Slice {
    /// Adds a lease, and gives the fence that applying it will draw after `last`.
    fn lease(&mut self, at: ShardRef, worker: WorkerId, last: Fence) -> Fence {
        self.taken.insert(at);
        self.leased.runs.push(at.run);
        self.leased.shards.push(at.shard);
        self.leased.workers.push(worker);
        Fence(last.0 + self.leased.runs.len() as u64)
    }
}

/// The task for the attempt that has this fence, whether or not `State` holds that attempt yet.
pub(super) fn task(OpenRun { spec, run }: &OpenRun, index: u32, fence: Fence) -> Task {
    let shard = run.shards.get(index as usize);
    let earlier =
        shard.map_or(0, |shard| shard.attempts.iter().filter(|attempt| attempt.fence < fence).count());
    Task {
        fence,
        run: run.id,
        spec: spec.0.clone(),
        instant: run.instant,
        trigger: run.key_trigger(),
        step: run.step(),
        shard: index,
        shards: run.shards.len() as u32,
        attempt: earlier as u32 + 1,
        overrides: run.params().cloned(),
        checkpoint: shard.and_then(|shard| shard.checkpoint()).cloned(),
    }
}
