//! Compiled schedules, shared by all jobs that have the same one. Each remembers its last answer, so a hundred
//! thousand jobs due at one instant cost one walk of the calendar.

use rustc_hash::FxHashMap;

use crate::job::JobSpec;
use crate::schedule::{Timetable, TimetableKey};
use crate::state::State;
use crate::time::{Span, WallTime};

/// Schedules beyond this many are compiled each time. Jobs fire in turn, so evicting others for them would only
/// make every one a miss.
const CACHED: usize = 100_000;
/// After this many such misses all are dropped, since some may be of jobs that are gone.
const MISSES: usize = 100 * CACHED;

/// The job's timetable, with its calendar. `None` for a job with no schedule, or with one that this version cannot
/// compile.
pub fn timetable(state: &State, spec: &JobSpec) -> Option<Timetable> {
    TimetableKey::of(spec)?;
    let calendar = spec.calendar.as_ref().and_then(|name| state.calendar(&spec.namespace, name));
    Timetable::compile(spec, calendar.map(|calendar| &**calendar)).ok()
}

/// The instants of a job in a stretch of time.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub count: u64,
    pub last: WallTime,
}

#[derive(Default)]
pub(super) struct Timetables {
    places: FxHashMap<TimetableKey, usize>,
    compiled: Vec<Compiled>,
    /// Neighbours usually share a schedule, and comparing is cheaper than hashing.
    latest: Option<(TimetableKey, usize)>,
    misses: usize,
}

struct Compiled {
    timetable: Option<Timetable>,
    next_after: Option<(WallTime, Option<WallTime>)>,
    /// Two, because a misfire asks for the overdue instants with and without the newest.
    stretches: [Option<(WallTime, WallTime, Stretch)>; 2],
}

impl Timetables {
    pub fn next_after(&mut self, state: &State, spec: &JobSpec, after: WallTime) -> Option<WallTime> {
        let compiled = self.get(state, spec)?;
        if compiled.next_after.is_none_or(|(asked, _)| asked != after) {
            compiled.next_after = Some((after, compiled.timetable.as_ref()?.next_after(after)));
        }
        compiled.next_after?.1
    }

    /// The first instant at or after `from`.
    pub fn next_from(&mut self, state: &State, spec: &JobSpec, from: WallTime) -> Option<WallTime> {
        self.next_after(state, spec, from - Span::from_millis(1))
    }

    /// The instants from `first`, which is one, through `through`.
    pub fn stretch(&mut self, state: &State, spec: &JobSpec, first: WallTime, through: WallTime) -> Stretch {
        let Some(Compiled { timetable: Some(timetable), stretches, .. }) = self.get(state, spec) else {
            return Stretch { count: 1, last: first };
        };
        if let Some((.., stretch)) =
            stretches.iter().flatten().find(|known| (known.0, known.1) == (first, through))
        {
            return *stretch;
        }
        let (count, last) = timetable.count_through(first, through.max(first));
        *stretches = [Some((first, through, Stretch { count, last })), stretches[0]];
        Stretch { count, last }
    }

    fn get(&mut self, state: &State, spec: &JobSpec) -> Option<&mut Compiled> {
        if !self.latest.as_ref().is_some_and(|(key, _)| key.matches(spec)) {
            let key = TimetableKey::of(spec)?;
            let place = self.places.get(&key).copied().unwrap_or_else(|| self.compile(state, spec, &key));
            self.latest = Some((key, place));
        }
        self.compiled.get_mut(self.latest.as_ref()?.1)
    }

    /// Gives its place. Once the cache is full, that is the one after the last, which each newcomer takes in turn.
    fn compile(&mut self, state: &State, spec: &JobSpec, key: &TimetableKey) -> usize {
        if self.misses >= MISSES {
            *self = Timetables::default();
        }
        let place = self.places.len();
        if place < CACHED {
            self.places.insert(key.clone(), place);
        } else {
            self.misses += 1;
        }
        self.compiled.truncate(place);
        self.compiled.push(Compiled {
            timetable: timetable(state, spec),
            next_after: None,
            stretches: [None; 2],
        });
        place
    }
}
