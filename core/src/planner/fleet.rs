//! What the leader knows about workers beyond `State`: their streams, their heartbeats, and how full they are.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::alarms::{Alarm, Alarms};
use crate::event::ShardRef;
use crate::id::{Fence, JobId, RunId, WorkerId};
use crate::job::{Action, JobSpec};
use crate::message::StreamId;
use crate::model::{OpenRun, Worker};
use crate::time::{MonoTime, Span, WallTime};

/// How long a worker without a stream still counts as live. Every stream is down for a moment when the leader
/// changes, and that must neither move sticky shards nor leave a worker out of a broadcast.
const RECONNECT: Span = Span::from_millis(1500);

/// A hash of a namespace and an app. Two apps that shared one would only share queues: whether a worker may run a
/// shard is always asked of the worker itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AppKey(u64);

impl AppKey {
    pub fn new(namespace: &str, app: &str) -> AppKey {
        AppKey(FxBuildHasher.hash_one((namespace, app)))
    }
}

/// What only the leader knows about a worker.
#[derive(Clone, Copy, Debug)]
pub struct Presence {
    pub worker: WorkerId,
    pub connected: bool,
    pub silent_for: Span,
    /// The attempts that it holds.
    pub busy: u32,
}

/// An attempt that takes up a worker's slot.
pub(super) struct Held {
    pub shard: ShardRef,
    spec: Arc<JobSpec>,
    step: u32,
    sharded: bool,
    deadline: Option<WallTime>,
}

impl Held {
    pub fn new(open: &OpenRun, shard: u32, started_at: WallTime) -> Held {
        Held {
            shard: ShardRef { run: open.run.id, shard },
            spec: open.spec.0.clone(),
            step: open.run.step(),
            sharded: open.run.shards.len() > 1,
            deadline: open.spec.timeout.map(|timeout| started_at + timeout),
        }
    }

    pub fn set_alarm(&self, fence: Fence, alarms: &mut Alarms) {
        if let Some(deadline) = self.deadline {
            alarms.set(deadline, Alarm::Timeout(self.shard, fence));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up(StreamId),
    Down {
        since: MonoTime,
    },
    /// Down for too long to be waited for.
    Absent,
}

/// What a worker's attempts take up, apart from slots.
#[derive(Default)]
struct Load {
    /// Only for handlers that have a limit of their own.
    handlers: FxHashMap<String, i64>,
    /// Only for runs with several shards.
    runs: FxHashMap<RunId, i64>,
    cpu_millis: i128,
    memory_bytes: i128,
}

impl Load {
    fn count(&mut self, worker: &Worker, held: &Held, change: i64) {
        let action = held.spec.action(held.step);
        if let Action::Handler(name) = action
            && worker.offer.limit(action) != Some(u32::MAX)
        {
            match self.handlers.get_mut(name) {
                Some(count) => *count += change,
                None => drop(self.handlers.insert(name.to_owned(), change)),
            }
        }
        if held.sharded {
            let count = self.runs.entry(held.shard.run).or_default();
            *count += change;
            if *count == 0 {
                self.runs.remove(&held.shard.run);
            }
        }
        if let Some(resources) = &held.spec.resources {
            self.cpu_millis += i128::from(resources.cpu_millis) * i128::from(change);
            self.memory_bytes += i128::from(resources.memory_bytes) * i128::from(change);
        }
    }
}

/// A worker's place in the order of most free slots first. Among equals, the one that has waited longest is first.
type Rank = (Reverse<usize>, Fence, WorkerId);

pub(super) struct Seat {
    pub worker: Arc<Worker>,
    pub attempts: FxHashMap<Fence, Held>,
    /// The highest `Hello::stream` heard.
    pub hellos: u64,
    app: AppKey,
    link: Link,
    heard_at: MonoTime,
    load: Load,
    last_fence: Fence,
    /// Where it stands in its app's `by_room`, if it is there.
    rank: Option<Rank>,
}

impl Seat {
    pub fn stream(&self) -> Option<StreamId> {
        if let Link::Up(stream) = self.link { Some(stream) } else { None }
    }

    /// Whether routes count this worker in for the run's current step, with room or without.
    pub fn is_candidate(&self, open: &OpenRun) -> bool {
        self.link != Link::Absent
            && self.worker.takes(open.run.job)
            && self.worker.suits(&open.spec, open.run.step())
    }

    /// Whether it can start a shard of the run's current step now, given that it suits it.
    pub fn has_room(&self, open: &OpenRun) -> bool {
        let (offer, action) = (&self.worker.offer, open.spec.action(open.run.step()));
        let under_limit = match action {
            Action::Handler(name) if !self.load.handlers.is_empty() => self
                .load
                .handlers
                .get(name)
                .is_none_or(|count| Some(*count) < offer.limit(action).map(i64::from)),
            _ => true,
        };
        self.rank.is_some()
            && under_limit
            && open.spec.resources.as_ref().is_none_or(|needed| {
                self.load.cpu_millis + i128::from(needed.cpu_millis) <= offer.cpu_millis.into()
                    && self.load.memory_bytes + i128::from(needed.memory_bytes) <= offer.memory_bytes.into()
            })
    }

    /// How many shards of this run it holds, if the run has several.
    pub fn shards_of(&self, run: RunId) -> i64 {
        self.load.runs.get(&run).copied().unwrap_or(0)
    }

    fn rerank(&mut self, apps: &mut FxHashMap<AppKey, App>) {
        let free = (self.worker.offer.slots as usize).saturating_sub(self.attempts.len());
        let available = free > 0 && self.stream().is_some() && !self.worker.offer.draining;
        let rank = available.then_some((Reverse(free), self.last_fence, self.worker.id));
        let Some(app) = apps.get_mut(&self.app) else { return };
        if let Some(old) = std::mem::replace(&mut self.rank, rank) {
            app.by_room.remove(&old);
        }
        app.by_room.extend(rank);
    }
}

/// The workers of one app.
#[derive(Default)]
struct App {
    by_name: BTreeSet<(Arc<str>, WorkerId)>,
    /// Those that are connected and have a free slot.
    by_room: BTreeSet<Rank>,
}

/// What has changed for an app's waiting shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    /// A slot came free.
    Room,
    /// A worker came, went or changed, so routes may choose differently.
    Membership,
}

#[derive(Default)]
pub(super) struct Fleet {
    seats: FxHashMap<WorkerId, Seat>,
    instances: FxHashMap<u64, WorkerId>,
    streams: FxHashMap<StreamId, WorkerId>,
    apps: FxHashMap<AppKey, App>,
    /// Jobs that some worker is or was drained of.
    drained_jobs: FxHashSet<JobId>,
    news: FxHashMap<AppKey, News>,
}

impl Fleet {
    /// Adds a worker, with a full lease and no stream, or takes in a change to one.
    pub fn seat(&mut self, worker: Arc<Worker>, now: MonoTime) {
        let app = AppKey::new(&worker.namespace, &worker.app);
        self.instances.insert(worker.instance, worker.id);
        self.drained_jobs.extend(&worker.drained_jobs);
        self.apps.entry(app).or_default().by_name.insert((worker.name.0.clone(), worker.id));
        let seat = self.seats.entry(worker.id).or_insert_with(|| Seat {
            worker: worker.clone(),
            attempts: FxHashMap::default(),
            hellos: 0,
            app,
            link: Link::Down { since: now },
            heard_at: now,
            load: Load::default(),
            last_fence: Fence::default(),
            rank: None,
        });
        (seat.worker, seat.load) = (worker, Load::default());
        seat.attempts.values().for_each(|held| seat.load.count(&seat.worker, held, 1));
        seat.rerank(&mut self.apps);
        self.news.insert(app, News::Membership);
    }

    /// Removes a worker for good, and gives the attempts that it held in order of fence.
    pub fn unseat(&mut self, id: WorkerId, alarms: &mut Alarms) -> Vec<(Fence, ShardRef)> {
        let mut fences: Vec<Fence> =
            self.seats.get(&id).iter().flat_map(|seat| seat.attempts.keys()).copied().collect();
        fences.sort_unstable();
        let release = |fence| Some((fence, self.release(id, fence, alarms)?.shard));
        let attempts = fences.into_iter().filter_map(release).collect();
        self.relink(id, Link::Absent);
        let Some(seat) = self.seats.remove(&id) else { return attempts };
        self.instances.remove(&seat.worker.instance);
        if let Some(app) = self.apps.get_mut(&seat.app) {
            app.by_name.remove(&(seat.worker.name.0.clone(), id));
            if app.by_name.is_empty() {
                self.apps.remove(&seat.app);
            }
        }
        self.news.insert(seat.app, News::Membership);
        attempts
    }

    pub fn get(&self, id: WorkerId) -> Option<&Seat> {
        self.seats.get(&id)
    }

    pub fn of_instance(&self, instance: u64) -> Option<&Seat> {
        self.seats.get(self.instances.get(&instance)?)
    }

    pub fn of_stream(&self, stream: StreamId) -> Option<&Seat> {
        self.seats.get(self.streams.get(&stream)?)
    }

    pub fn stream_of(&self, id: WorkerId) -> Option<StreamId> {
        self.seats.get(&id)?.stream()
    }

    pub fn connect(&mut self, id: WorkerId, stream: StreamId, hellos: u64) {
        self.relink(id, Link::Up(stream));
        if let Some(seat) = self.seats.get_mut(&id) {
            seat.hellos = hellos;
        }
    }

    pub fn disconnect(&mut self, stream: StreamId, now: MonoTime) {
        if let Some(id) = self.streams.get(&stream) {
            self.relink(*id, Link::Down { since: now });
        }
    }

    fn relink(&mut self, id: WorkerId, link: Link) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        if let Some(old) = seat.stream() {
            self.streams.remove(&old);
        }
        let news =
            if link == Link::Absent || seat.link == Link::Absent { News::Membership } else { News::Room };
        self.news.entry(seat.app).and_modify(|known| *known = news.max(*known)).or_insert(news);
        seat.link = link;
        self.streams.extend(seat.stream().map(|stream| (stream, id)));
        seat.rerank(&mut self.apps);
    }

    pub fn renew(&mut self, id: WorkerId, now: MonoTime) {
        if let Some(seat) = self.seats.get_mut(&id) {
            seat.heard_at = now;
        }
    }

    pub fn renew_all(&mut self, now: MonoTime) {
        self.seats.values_mut().for_each(|seat| seat.heard_at = now);
    }

    /// Stops waiting for streams that have been down too long, and gives the workers whose lease has run out.
    pub fn sweep(&mut self, now: MonoTime) -> Vec<WorkerId> {
        let overdue =
            |seat: &&Seat| matches!(seat.link, Link::Down { since } if now.since(since) > RECONNECT);
        let absent: Vec<WorkerId> = self.seats.values().filter(overdue).map(|seat| seat.worker.id).collect();
        absent.into_iter().for_each(|id| self.relink(id, Link::Absent));
        let expired = self.seats.values().filter(|seat| now.since(seat.heard_at) > seat.worker.lease);
        expired.map(|seat| seat.worker.id).collect()
    }

    pub fn hold(&mut self, id: WorkerId, fence: Fence, held: Held) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        seat.load.count(&seat.worker, &held, 1);
        seat.attempts.insert(fence, held);
        seat.last_fence = seat.last_fence.max(fence);
        seat.rerank(&mut self.apps);
    }

    /// Frees the slot of an attempt, if this worker holds it.
    pub fn release(&mut self, id: WorkerId, fence: Fence, alarms: &mut Alarms) -> Option<Held> {
        let seat = self.seats.get_mut(&id)?;
        let held = seat.attempts.remove(&fence)?;
        seat.load.count(&seat.worker, &held, -1);
        seat.rerank(&mut self.apps);
        self.news.entry(seat.app).or_insert(News::Room);
        if let Some(deadline) = held.deadline {
            alarms.clear(deadline, Alarm::Timeout(held.shard, fence));
        }
        Some(held)
    }

    /// The worker of the same app that holds this attempt.
    pub fn holder(&self, peer: &Worker, fence: Fence) -> Option<WorkerId> {
        let same_app = |seat: &&Seat| seat.worker.namespace == peer.namespace && seat.worker.app == peer.app;
        let mut seats = self.by_name(AppKey::new(&peer.namespace, &peer.app));
        seats.find(|seat| seat.attempts.contains_key(&fence)).filter(same_app).map(|seat| seat.worker.id)
    }

    pub fn by_name(&self, app: AppKey) -> impl Iterator<Item = &Seat> {
        self.apps.get(&app).into_iter().flat_map(|app| &app.by_name).filter_map(|(_, id)| self.seats.get(id))
    }

    /// The app's workers that routes count in for the run, by name.
    pub fn candidates(&self, app: AppKey, open: &OpenRun) -> impl Iterator<Item = WorkerId> {
        self.by_name(app).filter(|seat| seat.is_candidate(open)).map(|seat| seat.worker.id)
    }

    /// The app's workers that have a free slot, those with the most first.
    pub fn by_room(&self, app: AppKey) -> impl Iterator<Item = &Seat> {
        self.apps.get(&app).into_iter().flat_map(|app| &app.by_room).filter_map(|(.., id)| self.seats.get(id))
    }

    pub fn has_drained(&self, job: JobId) -> bool {
        !self.drained_jobs.is_empty() && self.drained_jobs.contains(&job)
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn take_news(&mut self) -> impl Iterator<Item = (AppKey, News)> {
        self.news.drain()
    }

    pub fn presence(&self, now: MonoTime) -> Vec<Presence> {
        let presence = |seat: &Seat| Presence {
            worker: seat.worker.id,
            connected: seat.stream().is_some(),
            silent_for: now.since(seat.heard_at),
            busy: seat.attempts.len() as u32,
        };
        self.seats.values().map(presence).collect()
    }
}
