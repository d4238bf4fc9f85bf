//! Which worker a shard goes to. `balanced`, `first` and `last` take one that has room now; every other route names
//! a worker whatever its load, and the shard waits for it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::fleet::{AppKey, Fleet, Seat};
use super::queues::LaneKey;
use crate::hash::{STEP, mix};
use crate::id::{JobId, RunId, WorkerId};
use crate::job::Route;
use crate::model::OpenRun;

/// Each worker's points on the ring of `sticky`, and the places at which a shard looks for the nearest. Together they
/// keep a worker's share within about a twentieth of the mean.
const RING_POINTS: u64 = 16;
const RING_PROBES: u64 = 16;
/// The pools are all dropped once this many workers have been put in them.
const POOLED_WORKERS: usize = 1 << 18;

/// What routes remember. None of it is replicated: a new leader only starts the rotations afresh.
#[derive(Default)]
pub(super) struct Router {
    random: u64,
    turns: FxHashMap<JobId, usize>,
    /// For each worker, how many shards `least_used` has given it.
    uses: FxHashMap<WorkerId, u64>,
    /// For each worker, the value of `choices` when `least_recent` last chose it.
    recency: FxHashMap<WorkerId, u64>,
    choices: u64,
    pools: FxHashMap<AppKey, FxHashMap<LaneKey, Pool>>,
    pooled: usize,
    slice: u64,
}

/// The workers that could run one lane's shards, arranged so that its route need not look at each for every shard.
#[derive(Default)]
struct Pool {
    by_name: Vec<WorkerId>,
    /// For `sticky`. Of two workers with one name, the newer comes first.
    ring: Vec<(u64, Reverse<WorkerId>)>,
    /// For `least_used` and `least_recent`: places in `by_name`, under counts that may have risen since.
    least: BinaryHeap<Reverse<(u64, usize)>>,

    /// What follows holds for this slice alone, within which no slot comes free.
    slice: u64,
    /// For `first` and `last`: how many workers at that end are full.
    full: usize,
    /// For `balanced`: the workers that are next to get a shard of `round_of`.
    round: VecDeque<WorkerId>,
    round_of: RunId,
}

impl Router {
    pub fn new(seed: u64) -> Router {
        Router { random: seed, ..Router::default() }
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.turns.remove(&job);
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.uses.remove(&worker);
        self.recency.remove(&worker);
    }

    /// The app's workers have changed, or what they take.
    pub fn forget_pools(&mut self, app: AppKey) {
        self.pools.remove(&app);
    }

    pub fn begin_slice(&mut self) {
        self.slice += 1;
        if self.pooled > POOLED_WORKERS {
            (self.pools, self.pooled) = Default::default();
        }
    }

    /// `None` means that no worker suits the run, or that all are full and the route waits for any.
    pub fn choose(
        &mut self,
        fleet: &Fleet,
        app: AppKey,
        lane: LaneKey,
        open: &OpenRun,
        shard: u32,
    ) -> Option<WorkerId> {
        let pool = self.pools.entry(app).or_default().entry(lane).or_insert_with(|| {
            let by_name: Vec<WorkerId> = fleet.candidates(app, open).collect();
            self.pooled += by_name.len() + size_of::<Pool>() / size_of::<WorkerId>();
            Pool { by_name, ..Pool::default() }
        });
        let (count, name) = (pool.by_name.len(), &*open.spec.name);
        if count == 0 {
            return None;
        }
        if pool.slice != self.slice {
            (pool.slice, pool.full) = (self.slice, 0);
            pool.round.clear();
        }
        let has_room = |id: WorkerId| fleet.get(id).is_some_and(|seat| seat.has_room(open));
        // ElasticJob lays shards out over its instances in descending order.
        let descending = |place: usize| count - 1 - place;
        let average = || average_place(shard as usize, open.run.shards.len(), count);
        let place = match open.spec.route {
            Route::Balanced => return pool.balanced(fleet.by_room(app), open, has_room),
            Route::First => return pool.first_with_room(|place| place, has_room),
            Route::Last => return pool.first_with_room(descending, has_room),
            Route::Sticky => return pool.sticky(fleet, name, shard),
            Route::LeastUsed => {
                if pool.least.is_empty() {
                    // A newcomer starts level with the least used, or it would get everything until it caught up.
                    let level = pool.by_name.iter().filter_map(|id| self.uses.get(id)).min().copied();
                    pool.by_name.iter().for_each(|id| _ = self.uses.entry(*id).or_insert(level.unwrap_or(0)));
                }
                let chosen = pool.least(&self.uses)?;
                *self.uses.entry(chosen).or_default() += 1;
                return Some(chosen);
            }
            Route::LeastRecent => {
                let chosen = pool.least(&self.recency)?;
                self.choices += 1;
                self.recency.insert(chosen, self.choices);
                return Some(chosen);
            }
            Route::Average => descending(average()),
            Route::Odevity if java_hash(name) % 2 == 0 => average(),
            Route::Odevity => descending(average()),
            Route::Rotate => descending((average() + java_hash(name).unsigned_abs() as usize) % count),
            Route::RoundRobin => {
                // Starting from the job's id keeps jobs that fire together from all beginning on one worker.
                let turn = self.turns.entry(open.run.job).or_insert(open.run.job.0 as usize);
                *turn += 1;
                *turn % count
            }
            Route::Random => {
                self.random = self.random.wrapping_add(STEP);
                (mix(self.random) % count as u64) as usize
            }
        };
        pool.by_name.get(place).copied()
    }
}

impl Pool {
    /// The worker with the fewest shards of this run, and among those the one with the most free slots.
    fn balanced<'a>(
        &mut self,
        by_room: impl Iterator<Item = &'a Seat>,
        open: &OpenRun,
        has_room: impl Fn(WorkerId) -> bool,
    ) -> Option<WorkerId> {
        if std::mem::replace(&mut self.round_of, open.run.id) == open.run.id
            && let Some(next) = self.round.pop_front().filter(|next| has_room(*next))
        {
            return Some(next);
        }
        self.round.clear();
        let mut fewest = i64::MAX;
        for seat in by_room {
            let shards = seat.shards_of(open.run.id);
            if shards <= fewest && seat.is_candidate(open) && seat.has_room(open) {
                if std::mem::replace(&mut fewest, shards) > shards {
                    self.round.clear();
                }
                self.round.push_back(seat.worker.id);
                if fewest == 0 && self.round.len() >= open.run.shards.len() {
                    break;
                }
            }
        }
        self.round.pop_front()
    }

    fn first_with_room(
        &mut self,
        order: impl Fn(usize) -> usize,
        has_room: impl Fn(WorkerId) -> bool,
    ) -> Option<WorkerId> {
        let mut rest = (self.full..self.by_name.len()).map(|turn| (turn, self.by_name[order(turn)]));
        let (full, worker) = rest.find(|(_, id)| has_room(*id))?;
        self.full = full;
        Some(worker)
    }

    /// Consistent hashing on names: a shard moves only when its worker goes or a nearer one comes, and returns to a
    /// worker that restarts.
    fn sticky(&mut self, fleet: &Fleet, job: &str, shard: u32) -> Option<WorkerId> {
        let hashes = |key: u64, count: u64| (0..count).map(move |index| mix(mix(key) ^ index));
        if self.ring.is_empty() {
            for Seat { worker, .. } in self.by_name.iter().filter_map(|id| fleet.get(*id)) {
                let points = hashes(FxBuildHasher.hash_one(&*worker.name), RING_POINTS);
                self.ring.extend(points.map(|point| (point, Reverse(worker.id))));
            }
            self.ring.sort_unstable();
        }
        let nearest = |probe: u64| {
            let next = self.ring.get(self.ring.partition_point(|(point, _)| *point < probe));
            next.or(self.ring.first()).map(|(point, Reverse(worker))| (point.wrapping_sub(probe), *worker))
        };
        let probes = hashes(FxBuildHasher.hash_one((job, shard)), RING_PROBES);
        probes.filter_map(nearest).min().map(|(_, worker)| worker)
    }

    /// The first by name of the workers with the lowest count. Counts only rise, so only the top need be current.
    fn least(&mut self, counts: &FxHashMap<WorkerId, u64>) -> Option<WorkerId> {
        if self.least.is_empty() {
            self.least = (0..self.by_name.len()).map(|place| Reverse((0, place))).collect();
        }
        loop {
            let mut top = self.least.peek_mut()?;
            let Reverse((known, place)) = *top;
            let count = counts.get(&self.by_name[place]).copied().unwrap_or(0);
            if count <= known {
                return Some(self.by_name[place]);
            }
            *top = Reverse((count, place));
        }
    }
}

/// Equal blocks of consecutive shards, and then the leftovers one each from the front.
fn average_place(shard: usize, shards: usize, workers: usize) -> usize {
    let block = shards / workers;
    if shard < block * workers { shard / block } else { shard - block * workers }
}

/// Java's `String.hashCode`, on which ElasticJob's layouts depend.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::Worker;
    use crate::time::MonoTime;

    /// The worker of each of a job's 10,000 shards.
    fn sticky_layout(workers: u64) -> Vec<WorkerId> {
        let (mut fleet, by_name) = (Fleet::default(), (1..=workers).map(WorkerId).collect::<Vec<_>>());
        for id in &by_name {
            let worker = Worker { id: *id, name: format!("host-{id}").into(), ..Worker::default() };
            fleet.seat(Arc::new(worker), MonoTime(0));
        }
        let mut pool = Pool { by_name, ..Pool::default() };
        (0..10_000).map(|shard| pool.sticky(&fleet, "cache", shard).unwrap()).collect()
    }

    #[test]
    fn sticky_shares_are_even_and_shards_move_only_to_a_newcomer() {
        for workers in [2, 3, 5, 10] {
            let (before, after) = (sticky_layout(workers - 1), sticky_layout(workers));
            assert!(before.iter().zip(&after).all(|(old, new)| old == new || *new == WorkerId(workers)));
            for id in (1..=workers).map(WorkerId) {
                let share = after.iter().filter(|worker| **worker == id).count() as u64 * workers;
                assert!((8_000..12_000).contains(&share), "worker {id} of {workers} has {share} of 10,000");
            }
        }
    }
}
