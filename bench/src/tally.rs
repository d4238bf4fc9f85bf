//! Counting a record against what was due.

use std::ops::Range;

use serde::Serialize;

use crate::record::Entry;

/// The lateness that a sustained rate keeps its 99th percentile under.
pub const ON_TIME_US: i32 = 1_000_000;

/// The starts of some units over some whole seconds.
pub struct Tally {
    /// Unix time.
    seconds: Range<i64>,
    units: u32,
    is_due: Box<dyn Fn(u32, i64) -> bool>,
    /// A bit for each second and unit.
    seen: Vec<u64>,
    lateness_us: Vec<i32>,
    by_second: Vec<Second>,
    duplicates: u64,
    unexpected: u64,
    gap_us: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Second {
    pub expected: u64,
    pub on_time: u64,
    pub worst_us: i32,
}

#[derive(Clone, Default, Serialize)]
pub struct Counts {
    pub expected: u64,
    /// Those of the expected that started, each counted once.
    pub ran: u64,
    pub lost: u64,
    /// Starts beyond the first.
    pub duplicates: u64,
    /// Starts for an instant at which nothing was due.
    pub unexpected: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    /// The longest that an instant waited for any start of its job: its lateness, or if it was lost, until the next.
    pub gap_ms: f64,
}

impl Tally {
    pub fn new(seconds: Range<i64>, units: u32, is_due: impl Fn(u32, i64) -> bool + 'static) -> Tally {
        let expected = |second| (0..units).filter(|unit| is_due(*unit, second)).count() as u64;
        let by_second: Vec<_> = seconds
            .clone()
            .map(|second| Second { expected: expected(second), ..Second::default() })
            .collect();
        let seen = vec![0; (by_second.len() * units as usize).div_ceil(64)];
        Tally {
            seconds,
            units,
            is_due: Box::new(is_due),
            seen,
            lateness_us: Vec::new(),
            by_second,
            duplicates: 0,
            unexpected: 0,
            gap_us: 0,
        }
    }

    pub fn seconds(&self) -> Range<i64> {
        self.seconds.clone()
    }

    pub fn by_second(&self) -> &[Second] {
        &self.by_second
    }

    /// Counts a start, if its instant is within the seconds.
    pub fn add(&mut self, entry: Entry) {
        let second = entry.instant_ms.div_euclid(1000);
        if !self.seconds.contains(&second) {
            return;
        }
        if entry.instant_ms % 1000 != 0 || entry.unit >= self.units || !(self.is_due)(entry.unit, second) {
            self.unexpected += 1;
            return;
        }
        let index = (second - self.seconds.start) as usize;
        let (word, bit) = self.place(index, entry.unit);
        if self.seen[word] & bit != 0 {
            self.duplicates += 1;
            return;
        }
        self.seen[word] |= bit;
        self.gap_us = self.gap_us.max(self.waited_us(index, entry.unit) + i64::from(entry.lateness_us));
        self.lateness_us.push(entry.lateness_us);
        let second = &mut self.by_second[index];
        second.on_time += u64::from(entry.lateness_us < ON_TIME_US);
        second.worst_us = second.worst_us.max(entry.lateness_us);
    }

    fn place(&self, index: usize, unit: u32) -> (usize, u64) {
        let bit = index * self.units as usize + unit as usize;
        (bit / 64, 1 << (bit % 64))
    }

    /// For how long before the second at `index` the unit had been due with no start.
    fn waited_us(&self, index: usize, unit: u32) -> i64 {
        let unserved = (0..index).rev().take_while(|earlier| {
            let (word, bit) = self.place(*earlier, unit);
            self.seen[word] & bit == 0
        });
        let first_due =
            unserved.filter(|earlier| (self.is_due)(unit, self.seconds.start + *earlier as i64)).min();
        (index - first_due.unwrap_or(index)) as i64 * 1_000_000
    }

    fn expected(&self) -> u64 {
        self.by_second.iter().map(|second| second.expected).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.lateness_us.len() as u64 == self.expected()
    }

    /// Whether so many of the instants before `second` were late or lost that the rate cannot pass any more.
    pub fn is_hopeless(&self, second: i64) -> bool {
        let past = self.by_second.iter().take((second - self.seconds.start).max(0) as usize);
        past.map(|second| second.expected - second.on_time).sum::<u64>() > self.expected() / 50
    }

    pub fn counts(&mut self) -> Counts {
        // A job that never started again has waited at least until the end.
        let at_end = (0..self.units).map(|unit| self.waited_us(self.by_second.len(), unit));
        let gap_us = at_end.fold(self.gap_us, i64::max);
        Counts {
            duplicates: self.duplicates,
            unexpected: self.unexpected,
            gap_ms: gap_us as f64 / 1000.0,
            ..Counts::of(self.expected(), &mut self.lateness_us)
        }
    }
}

impl Counts {
    /// From the lateness of each first start.
    pub fn of(expected: u64, lateness_us: &mut [i32]) -> Counts {
        let ran = lateness_us.len() as u64;
        let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| percentile_ms(lateness_us, percent));
        Counts {
            expected,
            ran,
            lost: expected.saturating_sub(ran),
            p50_ms,
            p99_ms,
            max_ms,
            gap_ms: max_ms,
            ..Counts::default()
        }
    }

    /// Adds another trial's counts, and keeps the worse of each lateness.
    pub fn absorb(&mut self, other: &Counts) {
        self.expected += other.expected;
        self.ran += other.ran;
        self.lost += other.lost;
        self.duplicates += other.duplicates;
        self.unexpected += other.unexpected;
        self.p50_ms = self.p50_ms.max(other.p50_ms);
        self.p99_ms = self.p99_ms.max(other.p99_ms);
        self.max_ms = self.max_ms.max(other.max_ms);
        self.gap_ms = self.gap_ms.max(other.gap_ms);
    }
}

/// By nearest rank. With no values it is NaN, which is `null` in JSON and is under no limit.
pub fn percentile_ms(values_us: &mut [i32], percent: usize) -> f64 {
    match (values_us.len() * percent).div_ceil(100) {
        0 => f64::NAN,
        rank => f64::from(*values_us.select_nth_unstable(rank - 1).1) / 1000.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_does_not_hide_a_loss() {
        let mut tally = Tally::new(10..12, 2, |unit, second| unit == 0 || second == 10);
        let starts =
            [(9, 0, 1), (10, 0, 1000), (10, 0, 9000), (11, 0, 3000), (11, 1, 1), (10, 2, 1), (12, 0, 1)];
        for (second, unit, lateness_us) in starts {
            tally.add(Entry { instant_ms: second * 1000, unit, lateness_us });
        }
        let Counts { expected, ran, lost, duplicates, unexpected, p50_ms, max_ms, .. } = tally.counts();
        assert_eq!([expected, ran, lost, duplicates, unexpected], [3, 2, 1, 1, 2]);
        assert_eq!([p50_ms, max_ms], [1.0, 3.0]);
        assert!(!tally.is_complete() && tally.is_hopeless(11) && !tally.is_hopeless(10));
    }

    #[test]
    fn losing_instants_is_no_way_to_be_punctual() {
        let mut tally = Tally::new(10..15, 1, |_, _| true);
        [10, 14]
            .into_iter()
            .for_each(|second| tally.add(Entry { instant_ms: second * 1000, unit: 0, lateness_us: 5000 }));
        assert_eq!((tally.counts().max_ms, tally.counts().gap_ms), (5.0, 3005.0));
        assert_eq!(Tally::new(10..15, 1, |_, _| true).counts().gap_ms, 5000.0);
    }

    #[test]
    fn the_99th_percentile_lets_one_in_a_hundred_pass() {
        let mut values: Vec<i32> = (1..=200).rev().map(|ms| ms * 1000).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile_ms(&mut values, percent)), [100.0, 198.0, 200.0]);
        assert!(percentile_ms(&mut [], 99).is_nan());
    }
}
