//! Finding the highest rate that a system sustains. Each trial is on a new cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::common::sustained;
use super::outcome::Outcome;
use crate::options::Options;
use crate::systems::System;

/// The search ends when the lowest failure is within this factor of the highest pass.
const RESOLUTION: f64 = 1.07;
const STEP: f64 = 1.25;
/// Side by side, a system that has passed once begins no trial after this long. All have the same time.
const SIDE_BY_SIDE_TIME: Duration = Duration::from_secs(90);

pub async fn highest<S: System>(options: &Options) -> Result<Outcome> {
    let (began, mut search, mut best) = (Instant::now(), Search::from(options.scaled(S::GUESS)), None);
    while let Some(jobs) = search.next {
        let trial = sustained::<S>(options, jobs, true).await;
        let passed = trial.as_ref().is_ok_and(|outcome| outcome.failures.is_empty());
        let verdict = match &trial {
            Ok(outcome) if passed => format!("passes, with p99 {} ms", outcome.counts.p99_ms),
            Ok(outcome) => outcome.failures.join("; "),
            Err(error) => format!("{error:#}"),
        };
        eprintln!("{} with {jobs} jobs: {verdict}", options.system);
        search.learn(jobs, passed);
        best = trial.ok().filter(|_| passed).or(best);
        if options.workload.is_none() && best.is_some() && began.elapsed() > SIDE_BY_SIDE_TIME {
            break;
        }
    }
    Ok(best.context("no number of jobs passed")?.with("failed_at", search.failed))
}

/// Strides away from the guess, further each time, until a pass and a failure enclose the answer; then bisects.
struct Search {
    next: Option<u32>,
    passed: Option<u32>,
    failed: Option<u32>,
    stride: f64,
}

impl Search {
    fn from(guess: u32) -> Search {
        Search { next: Some(guess), passed: None, failed: None, stride: STEP }
    }

    fn learn(&mut self, jobs: u32, passed: bool) {
        *if passed { &mut self.passed } else { &mut self.failed } = Some(jobs);
        let next = match (self.passed.map(f64::from), self.failed.map(f64::from)) {
            (Some(low), Some(high)) => (high > low * RESOLUTION).then(|| (low * high).sqrt()),
            (Some(low), None) => Some((low * self.stride).max(low + 1.0)),
            (None, high) => high.map(|high| high / self.stride),
        };
        self.stride = (self.stride * STEP).min(4.0);
        let is_new =
            |next: &u32| *next > self.passed.unwrap_or(0) && self.failed.is_none_or(|high| *next < high);
        self.next = next.map(|next| round_down(next as u32)).filter(is_new);
    }
}

/// To three figures.
fn round_down(jobs: u32) -> u32 {
    let unit = 10_u32.pow(jobs.max(1).ilog10().saturating_sub(2));
    jobs / unit * unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_close_below_any_capacity() {
        for capacity in [0, 1, 7, 590, 61_000, 100_000, 730_000] {
            let (mut search, mut trials) = (Search::from(100_000), 0);
            while let Some(jobs) = search.next {
                search.learn(jobs, jobs <= capacity);
                trials += 1;
                assert!(trials < 20, "the search for {capacity} does not end");
            }
            let found = search.passed.unwrap_or(0);
            assert!(
                found <= capacity && f64::from(found + 1) * RESOLUTION > f64::from(capacity),
                "{found} for {capacity}"
            );
        }
    }
}
