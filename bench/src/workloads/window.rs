//! The measured seconds of a trial.
//!
//! The benchmark shares the machine with what it measures, so it wakes once a second, late in the second, when
//! the work of the last instant should be over and that of the next has not begun.

use anyhow::Result;

use super::outcome::Outcome;
use crate::options::{Options, Workload};
use crate::stage::{self, Stage, Usage};
use crate::systems::{self, Fires, System};
use crate::tally::Tally;

/// How long before an instant the benchmark looks at the record.
const LOOK_AHEAD_MS: i64 = 100;

pub struct Window {
    pub stage: Stage,
    pub tally: Tally,
    /// The instant that comes next.
    pub second: i64,
    starts: u64,
    at_start: Vec<Usage>,
    at_end: Vec<Usage>,
}

impl Window {
    /// Starts a system with jobs that fire every second, and lets it warm up.
    pub async fn every_second<S: System>(options: &Options, jobs: u32, seconds: u32) -> Result<(S, Window)> {
        let mut stage = Stage::new(options)?;
        let system = S::start(&mut stage, &options.shape).await?;
        system.create(&mut stage, jobs, Fires::EverySecond).await?;
        let first = stage::now_ms() / 1000 + 1 + S::WARM_UP;
        let tally = Tally::new(
            first..first + i64::from(seconds),
            jobs * options.shape.shards,
            systems::is_due(&options.shape),
        );
        Ok((system, Window::open(stage, tally).await))
    }

    /// Waits until just before the tally's first second.
    pub async fn open(stage: Stage, tally: Tally) -> Window {
        let second = tally.seconds().start;
        stage::sleep_until(second * 1000 - LOOK_AHEAD_MS).await;
        let at_start = stage.usage();
        Window { stage, tally, second, starts: 0, at_end: at_start.clone(), at_start }
    }

    /// Lets one instant pass, and counts what has been recorded. Says whether there are more to come.
    pub async fn step(&mut self) -> Result<bool> {
        self.second += 1;
        stage::sleep_until(self.second * 1000 - LOOK_AHEAD_MS).await;
        self.stage.check()?;
        self.starts()?;
        if self.second == self.tally.seconds().end {
            self.measure();
        }
        Ok(self.second < self.tally.seconds().end)
    }

    /// Counts what has been recorded, and gives the number of starts so far, for any instant.
    pub fn starts(&mut self) -> Result<u64> {
        self.stage.record.read(|entry| {
            self.starts += 1;
            self.tally.add(entry);
        })?;
        Ok(self.starts)
    }

    /// Ends the time over which CPU is counted, and takes the memory.
    pub fn measure(&mut self) {
        self.at_end = self.stage.usage();
    }

    /// Lets the remaining instants pass, then waits a second for duplicates and up to `grace` for stragglers.
    pub async fn finish(&mut self, grace: i64) -> Result<()> {
        let end = self.tally.seconds().end;
        while self.second <= end || (!self.tally.is_complete() && self.second < end + grace) {
            self.step().await?;
        }
        if grace > 0 && !self.tally.is_complete() {
            eprint!("some runs never started; the logs end:\n{}", self.stage.last_words());
        }
        Ok(())
    }

    pub fn outcome(&mut self, workload: Workload, options: &Options, jobs: u32) -> Outcome {
        let usage = stage::used_between(&self.at_start, self.at_end.clone());
        Outcome::new(workload, options, jobs, self.tally.counts(), usage)
            .with("seconds", self.tally.by_second().len())
    }
}
