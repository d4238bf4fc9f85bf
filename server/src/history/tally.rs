//! Counts of verdicts and a histogram of lateness. They feed the charts and the metrics, so that neither reads runs.

use prost::Message;
use sched_core::job::JobSpec;
use sched_core::model::{Run, RunState};

use super::row::lateness;

/// The upper bounds of the lateness histogram. They are part of the stored format.
pub const LATENESS_BOUNDS_MS: [u64; 16] =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 60_000, 600_000, 3_600_000];

#[derive(Clone, PartialEq, Message)]
pub struct Tally {
    /// By the number of the `RunState`. A run counts once, as it first ended, and a range once for each instant.
    #[prost(uint64, repeated, tag = "1")]
    verdicts: Vec<u64>,
    /// By the first bound that is not exceeded, and then one for those beyond all bounds.
    #[prost(uint64, repeated, tag = "2")]
    lateness: Vec<u64>,
    #[prost(uint64, tag = "3")]
    pub lateness_sum_ms: u64,
    /// The later ends of runs that were opened again, by the number of the `RunState`.
    #[prost(uint64, repeated, tag = "4")]
    reopened: Vec<u64>,
}

impl Tally {
    pub fn count(&self, state: RunState) -> u64 {
        self.verdicts.get(state as usize).copied().unwrap_or(0)
    }

    pub fn count_reopened(&self, state: RunState) -> u64 {
        self.reopened.get(state as usize).copied().unwrap_or(0)
    }

    /// The scheduled runs in each step of the histogram, the unbounded one last.
    pub fn lateness(&self) -> impl Iterator<Item = u64> {
        (0..=LATENESS_BOUNDS_MS.len()).map(|step| self.lateness.get(step).copied().unwrap_or(0))
    }

    /// The bound within which this share of the scheduled runs started, or the highest if none holds them.
    pub fn lateness_within_ms(&self, share: f64) -> Option<u64> {
        let total: u64 = self.lateness().sum();
        let mut seen = 0;
        let step = self.lateness().position(|count| {
            seen += count;
            seen > 0 && seen as f64 >= total as f64 * share
        })?;
        Some(LATENESS_BOUNDS_MS[step.min(LATENESS_BOUNDS_MS.len() - 1)])
    }

    pub fn note(&mut self, state: RunState, count: u64) {
        let total = slot(&mut self.verdicts, state as usize);
        *total = total.saturating_add(count);
    }

    pub(super) fn note_run(&mut self, spec: &JobSpec, run: &Run) {
        if run.reopened() > 0 {
            *slot(&mut self.reopened, run.state as usize) += 1;
            return;
        }
        self.note(run.state, 1);
        let Some(millis) = lateness(spec, run).map(|lateness| lateness.as_millis()) else { return };
        *slot(&mut self.lateness, LATENESS_BOUNDS_MS.partition_point(|bound| *bound < millis)) += 1;
        self.lateness_sum_ms = self.lateness_sum_ms.saturating_add(millis);
    }

    pub fn add(&mut self, other: &Tally) {
        self.combine(other, u64::saturating_add);
    }

    /// Raises each count to the other's, where that is higher.
    pub fn raise_to(&mut self, other: &Tally) {
        self.combine(other, u64::max);
    }

    fn combine(&mut self, other: &Tally, both: fn(u64, u64) -> u64) {
        for (own, others) in [
            (&mut self.verdicts, &other.verdicts),
            (&mut self.lateness, &other.lateness),
            (&mut self.reopened, &other.reopened),
        ] {
            for (place, count) in others.iter().enumerate() {
                let own = slot(own, place);
                *own = both(*own, *count);
            }
        }
        self.lateness_sum_ms = both(self.lateness_sum_ms, other.lateness_sum_ms);
    }
}

fn slot(counts: &mut Vec<u64>, place: usize) -> &mut u64 {
    if counts.len() <= place {
        counts.resize(place + 1, 0);
    }
    &mut counts[place]
}

/// One namespace's tally for one minute since the Unix epoch.
#[derive(Clone, PartialEq, Message)]
pub struct Minute {
    #[prost(int64, tag = "1")]
    pub minute: i64,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, required, tag = "3")]
    pub tally: Tally,
}

pub fn minute_of(time: sched_core::time::WallTime) -> i64 {
    time.0.div_euclid(60_000)
}
