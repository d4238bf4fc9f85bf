//! Matches of a cron expression on a wall clock with no zone, in seconds since 1970.
//!
//! Times of day are counted out on the expression's bit sets, which takes no memory and a few nanoseconds, so a
//! million distinct expressions cost what one does. The `cron` crate walks to the next month and year that match. It is
//! never shown the day fields, which it misreads or refuses, nor a zone, in which it can go backwards. Its schedules
//! are slow to build, so each thread remembers those it used lately.

use std::cell::RefCell;

use chrono::DateTime;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use rustc_hash::FxHashMap;

use super::tally::Tally;
use crate::job::cron::{Clock, Cron, members};

const DAY: i64 = 86_400;
/// About 5 MB for a thread that meets so many.
const REMEMBERED_WALKERS: usize = 8192;

thread_local! {
    static WALKERS: RefCell<FxHashMap<Clock, cron::Schedule>> = RefCell::default();
}

/// A schedule of the first midnight of each month that the clock has.
fn walker(clock: &Clock) -> cron::Schedule {
    fn list(values: impl Iterator<Item = u32>) -> String {
        values.map(|value| value.to_string()).collect::<Vec<_>>().join(",")
    }
    let years = clock.limited_years().map_or_else(|| "*".to_owned(), |years| list(years.into_iter()));
    let expression = format!("0 0 0 1 {} * {years}", list(members(clock.months)));
    expression.parse().expect("every field is a list of numbers within its range")
}

/// The start of the first month after this second that the clock has.
fn next_month(clock: &Clock, after: i64) -> Option<i64> {
    let mut months = *clock;
    (months.seconds, months.minutes, months.hours) = (0, 0, 0);
    WALKERS.with_borrow_mut(|walkers| {
        if walkers.len() >= REMEMBERED_WALKERS {
            walkers.clear();
        }
        let walker = walkers.entry(months).or_insert_with(|| walker(&months));
        Some(walker.after(&DateTime::from_timestamp(after, 0)?).next()?.timestamp())
    })
}

/// The days of this date's month that match, with bit `n` for day `n`.
fn days_in_month_of(cron: &Cron, date: Date) -> u64 {
    let clock = &cron.clock;
    let has_month = clock.has_year(date.year() as u32) && clock.months >> date.month() & 1 == 1;
    if has_month { cron.days.in_month_of(date) } else { 0 }
}

fn date_of(wall: i64) -> Option<Date> {
    Some(Offset::UTC.to_datetime(Timestamp::from_second(wall).ok()?).date())
}

/// The first match at or after `from`.
pub(super) fn first_from(cron: &Cron, mut from: i64) -> Option<i64> {
    let clock = &cron.clock;
    loop {
        let (midnight, date) = (from.div_euclid(DAY) * DAY, date_of(from)?);
        from = match days_in_month_of(cron, date) >> date.day() {
            0 => next_month(clock, from)?,
            days if days & 1 == 0 => midnight + i64::from(days.trailing_zeros()) * DAY,
            _ => match times_before(clock, from - midnight) {
                passed if passed < times_before(clock, DAY) => {
                    return Some(midnight + nth_time(clock, passed));
                }
                _ => midnight + DAY,
            },
        };
    }
}

/// The matches from `from` up to, but without, `until`. It takes a step for each day.
pub(super) fn tally(cron: &Cron, from: i64, until: i64) -> Tally {
    let clock = &cron.clock;
    let (mut count, mut last) = (0, None);
    for midnight in (from.div_euclid(DAY) * DAY..until).step_by(DAY as usize) {
        let is_chosen = |date: Date| days_in_month_of(cron, date) >> date.day() & 1 == 1;
        let (passed, reached) = (times_before(clock, from - midnight), times_before(clock, until - midnight));
        if reached > passed && date_of(midnight).is_some_and(is_chosen) {
            count += u64::from(reached - passed);
            last = Some((midnight, reached - 1));
        }
    }
    Tally { count, last: last.map_or(0, |(midnight, index)| midnight + nth_time(clock, index)) }
}

/// How many of a day's times come before this second of it.
fn times_before(clock: &Clock, second: i64) -> u32 {
    let second = second.clamp(0, DAY);
    let digits =
        [(clock.hours, second / 3600), (clock.minutes, second / 60 % 60), (clock.seconds, second % 60)];
    let (mut before, mut matches_so_far) = (0, true);
    for (set, digit) in digits {
        let smaller = if matches_so_far { (set & ((1 << digit) - 1)).count_ones() } else { 0 };
        before = before * set.count_ones() + smaller;
        matches_so_far &= set >> digit & 1 == 1;
    }
    before
}

/// The second of the day of one of its times, counted from 0.
fn nth_time(clock: &Clock, mut index: u32) -> i64 {
    let mut second = 0;
    for (set, unit) in [(clock.seconds, 1), (clock.minutes, 60), (clock.hours, 3600)] {
        second += unit * members(set).nth((index % set.count_ones()) as usize).unwrap_or(0);
        index /= set.count_ones();
    }
    second.into()
}
