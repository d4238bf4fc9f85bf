//! The jobs of a trial, and what an operator does to them, drawn from its seed.
//!
//! There is always a sharded job with default policies that is left alone, a workflow of two parents and a child,
//! and a few jobs in which every policy is drawn afresh at each edit.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sched_core::job::{Misfire, OnTimeout, Overlap, Route};

use crate::Dice;
use crate::evidence::{Definition, Ms, Operation, Run, Schedule, State, Work};

const STEADY: &str = "steady";
const PARENTS: [&str; 2] = ["left", "right"];
const CHILD: &str = "child";

const ROUTES: [Route; 11] = [
    Route::Balanced,
    Route::Average,
    Route::Odevity,
    Route::Rotate,
    Route::RoundRobin,
    Route::Random,
    Route::Sticky,
    Route::First,
    Route::Last,
    Route::LeastUsed,
    Route::LeastRecent,
];

pub struct Workload {
    dice: Dice,
    /// The latest definition of each job that was asked for.
    jobs: Vec<Definition>,
    tags: u64,
}

impl Workload {
    pub fn new(seed: u64, free_jobs: usize, now: Ms) -> Workload {
        let mut workload = Workload { dice: Dice::seed_from_u64(!seed), jobs: Vec::new(), tags: 1 };
        let steady = Definition::new(
            STEADY,
            Schedule::Cron(1),
            Work { tag: 1, length: 600, checkpoints: 2, ..Work::default() },
        );
        workload.jobs.push(Definition { shards: Some(3), ..steady });
        for name in PARENTS {
            let job = workload.draw(name, now);
            workload.jobs.push(Definition { schedule: Schedule::Every(2000), ..job });
        }
        let (parents, any_parent) = workload.pick(&[(1, false), (2, false), (2, true)]);
        let parents = PARENTS[..parents].iter().map(|name| name.to_string()).collect();
        let child = Definition { parents, any_parent, ..workload.draw(CHILD, now) };
        workload.jobs.push(child);
        for number in 0..free_jobs {
            let job = workload.draw(&format!("free-{number}"), now);
            workload.jobs.push(job);
        }
        workload
    }

    /// One job with long attempts, and no operator. With nothing to commit for seconds on end, only the quorum
    /// check stands between a deposed leader and its workers' leases.
    pub fn quiet(seed: u64) -> Workload {
        let job =
            Definition::new(STEADY, Schedule::Cron(10), Work { tag: 1, length: 9000, ..Work::default() });
        let jobs = vec![Definition { shards: Some(3), ..job }];
        Workload { dice: Dice::seed_from_u64(seed), jobs, tags: 1 }
    }

    pub fn is_quiet(&self) -> bool {
        self.jobs.len() == 1
    }

    /// Parents come before their child.
    pub fn jobs(&self) -> &[Definition] {
        &self.jobs
    }

    /// When the operator next acts. Half the time that is within a moment of a due instant.
    pub fn next_time(&mut self, now: Ms) -> Ms {
        match self.dice.random_bool(0.5) {
            true => (now + 1010) / 1000 * 1000 + self.dice.random_range(-8..=3),
            false => now + self.dice.random_range(1..=300),
        }
    }

    /// What the operator does next, and to which job, having looked at these recent runs.
    pub fn next(&mut self, now: Ms, recent: &[Run]) -> (String, Operation) {
        let roll = self.dice.random_range(0..100);
        let runs = recent.iter().filter(|run| run.range.is_none() && run.job != STEADY);
        let fit: Vec<&Run> = match roll {
            0..6 => runs.filter(|run| run.ended.is_none()).collect(),
            6..16 => runs.filter(|run| matches!(run.state, State::Failed | State::Cancelled)).collect(),
            _ => Vec::new(),
        };
        if let Some(Run { id, job, ended, .. }) = fit.choose(&mut self.dice) {
            let operation =
                if ended.is_none() { Operation::Cancel { run: *id } } else { Operation::Retry { run: *id } };
            return (job.clone(), operation);
        }
        let index = self.dice.random_range(1..self.jobs.len());
        let is_free = index > PARENTS.len() + 1;
        let operation = match roll {
            16..34 => self.edit(index, is_free, now),
            34..42 => Operation::Pause,
            42..60 => Operation::Resume,
            60..64 if is_free => Operation::Delete,
            64..72 => Operation::Trigger,
            72..76 => Operation::Publish,
            _ => Operation::Get,
        };
        (self.jobs[index].name.clone(), operation)
    }

    fn edit(&mut self, index: usize, is_free: bool, now: Ms) -> Operation {
        let old = self.jobs[index].clone();
        let mut job =
            Definition { parents: old.parents, any_parent: old.any_parent, ..self.draw(&old.name, now) };
        if !is_free || self.dice.random_bool(0.4) {
            job.schedule = old.schedule;
        }
        self.jobs[index] = job.clone();
        let expect_version = self.dice.random_bool(0.2).then(|| self.dice.random_range(0..4));
        Operation::Put { definition: job.into(), expect_version }
    }

    fn draw(&mut self, name: &str, now: Ms) -> Definition {
        self.tags += 1;
        let work = Work {
            tag: self.tags,
            length: self.pick(&[0, 20, 200, 200, 900, 2500]),
            checkpoints: self.pick(&[0, 0, 1, 3]),
            failures: self.pick(&[0, 0, 15, 50]),
            hangs: self.pick(&[0, 0, 0, 15]),
            deaf: self.pick(&[0, 0, 0, 50]),
        };
        let schedule = match self.dice.random_range(0..12) {
            0 => Schedule::Manual,
            1 => Schedule::At(now + self.dice.random_range(1000..8000)),
            2 | 3 => Schedule::Delay(self.pick(&[0, 300, 1500])),
            4..7 => Schedule::Cron(self.pick(&[1, 2, 5])),
            _ => Schedule::Every(self.pick(&[250, 500, 1000, 1000, 3000])),
        };
        let overlap =
            self.pick(&[Overlap::Queue, Overlap::Queue, Overlap::Skip, Overlap::Replace, Overlap::Allow]);
        let timeout = self.pick(&[None, None, Some(600), Some(3000)]);
        let shards = self.pick(&[Some(1), Some(1), Some(1), Some(2), Some(4), None]);
        let misfires = [Misfire::Once, Misfire::Skip, Misfire::All, Misfire::IfTime];
        let on_timeouts = [OnTimeout::Retry, OnTimeout::Retry, OnTimeout::Fail, OnTimeout::Pause];
        Definition {
            spread: self.pick(&[0, 0, 0, 0, 700]),
            steps: self.pick(&[1, 1, 1, 2, 3]),
            shards,
            route: if shards.is_some() && self.dice.random_bool(0.6) {
                self.pick(&ROUTES)
            } else {
                Route::Balanced
            },
            rare: self.dice.random_bool(0.1),
            special: self.dice.random_bool(0.15),
            priority: self.pick(&[0, 0, 5]),
            overlap,
            max_runs: if matches!(overlap, Overlap::Queue | Overlap::Allow) {
                self.pick(&[1, 2, 2, 4])
            } else {
                1
            },
            misfire: self.pick(&misfires[..if timeout.is_some() { 4 } else { 3 }]),
            misfire_after: self.pick(&[800, 2000, 10_000]),
            start_within: self.pick(&[None, None, None, Some(1500)]),
            retries: self.pick(&[0, 0, 1, 3]),
            backoff: self.pick(&[0, 100, 400]),
            max_backoff: 1000,
            timeout,
            on_timeout: if timeout.is_some() { self.pick(&on_timeouts) } else { OnTimeout::Retry },
            failover: self.dice.random_bool(0.75),
            outlives_lease: self.dice.random_bool(0.1),
            ..Definition::new(name, schedule, work)
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.random_range(0..choices.len())]
    }
}
