//! Which worker a shard goes to. `balanced`, `first` and `last` take one that has room now; every other route names
//! a worker whatever its load, and the shard waits for it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::fleet::{AppKey, Fleet, Seat};
use crate::id::{JobId, WorkerId};
use crate::job::Route;
use crate::model::OpenRun;

/// What routes remember. None of it is replicated: a new leader only starts the rotations afresh.
pub(super) struct Router {
    random: u64,
    turns: FxHashMap<JobId, usize>,
    /// For each worker, how many shards `least_used` has given it.
    uses: FxHashMap<WorkerId, u64>,
    /// For each worker, the value of `choices` when `least_recent` last chose it.
    recency: FxHashMap<WorkerId, u64>,
    choices: u64,
}

impl Router {
    pub fn new(seed: u64) -> Router {
        Router {
            random: seed,
            turns: Default::default(),
            uses: Default::default(),
            recency: Default::default(),
            choices: 0,
        }
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.turns.remove(&job);
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.uses.remove(&worker);
        self.recency.remove(&worker);
    }

    /// `candidates` are in order of name, and there is at least one. `None` means that all are full.
    pub fn choose(
        &mut self,
        fleet: &Fleet,
        app: AppKey,
        candidates: &[WorkerId],
        open: &OpenRun,
        shard: u32,
    ) -> Option<WorkerId> {
        let (count, name) = (candidates.len(), &*open.spec.name);
        let has_room = |id: &&WorkerId| fleet.get(**id).is_some_and(|seat| seat.has_room(open));
        // ElasticJob lays shards out over its instances in descending order.
        let descending = |place: usize| count - 1 - place;
        let average = || average_place(shard as usize, open.run.shards.len(), count);
        let index = match open.spec.route {
            Route::Balanced => return balanced(fleet.by_room(app), open),
            Route::First => return candidates.iter().find(has_room).copied(),
            Route::Last => return candidates.iter().rfind(has_room).copied(),
            Route::Sticky => return sticky(candidates.iter().filter_map(|id| fleet.get(*id)), name, shard),
            Route::LeastUsed => return self.least_used(candidates),
            Route::LeastRecent => return self.least_recent(candidates),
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
                self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
                (mix(self.random) % count as u64) as usize
            }
        };
        candidates.get(index).copied()
    }

    fn least_used(&mut self, candidates: &[WorkerId]) -> Option<WorkerId> {
        // A newcomer starts level with the least used, or it would get everything until it had caught up.
        let level = candidates.iter().filter_map(|id| self.uses.get(id)).min().copied().unwrap_or(0);
        let chosen = *candidates.iter().min_by_key(|id| *self.uses.entry(**id).or_insert(level))?;
        *self.uses.entry(chosen).or_default() += 1;
        Some(chosen)
    }

    fn least_recent(&mut self, candidates: &[WorkerId]) -> Option<WorkerId> {
        let chosen = *candidates.iter().min_by_key(|id| self.recency.get(id))?;
        self.choices += 1;
        self.recency.insert(chosen, self.choices);
        Some(chosen)
    }
}

/// The worker with the fewest shards of this run, and among those the one with the most free slots.
fn balanced<'a>(by_room: impl Iterator<Item = &'a Seat>, open: &OpenRun) -> Option<WorkerId> {
    let mut best: Option<(i64, WorkerId)> = None;
    for seat in by_room {
        let shards = seat.shards_of(open.run.id);
        if best.is_none_or(|(fewest, _)| shards < fewest) && seat.is_candidate(open) && seat.has_room(open) {
            if shards == 0 {
                return Some(seat.worker.id);
            }
            best = Some((shards, seat.worker.id));
        }
    }
    best.map(|(_, worker)| worker)
}

/// Rendezvous hashing on names: a shard moves only when its worker goes or a better one comes, and returns to a
/// worker that restarts.
fn sticky<'a>(seats: impl Iterator<Item = &'a Seat>, job: &str, shard: u32) -> Option<WorkerId> {
    let shard = mix(FxBuildHasher.hash_one((job, shard)));
    let weight = |seat: &&Seat| mix(shard ^ FxBuildHasher.hash_one(&*seat.worker.name));
    seats.max_by_key(weight).map(|seat| seat.worker.id)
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

/// The finaliser of SplitMix64.
fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
