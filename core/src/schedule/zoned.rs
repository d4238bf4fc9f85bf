//! Cron in a time zone, in seconds since the Unix epoch.
//!
//! Time is cut into stretches with one offset each, inside which wall time and real time move together. A
//! schedule that follows elapsed time fires whenever the wall clock matches, so never in a skipped hour and in
//! both passes of a repeated one. Any other fires once for each wall time: at the end of a skipped hour, and in
//! the first pass of a repeated one.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::tally::Tally;
use super::walk;
use crate::job::cron::Cron;

/// What remains of a stretch from some second on.
struct Stretch {
    offset: i64,
    /// The first wall time still to be served. Just after a skipped hour, that is the start of that hour.
    first_wall: i64,
    /// The first second of the next stretch.
    end: i64,
}

impl Stretch {
    fn from(cron: &Cron, zone: &TimeZone, second: i64) -> Option<Stretch> {
        let offset_at =
            |second: i64| Some(i64::from(zone.to_offset(Timestamp::from_second(second).ok()?).seconds()));
        let offset = offset_at(second)?;
        let next_change = zone.following(Timestamp::from_second(second).ok()?).next();
        let end = next_change.map_or(i64::MAX, |change| change.timestamp().as_second());
        let mut first_wall = second + offset;
        if !cron.follows_elapsed_time
            && let Some(change) = zone.preceding(Timestamp::from_second(second + 1).ok()?).next()
        {
            let start = change.timestamp().as_second();
            let served_until = start + offset_at(start - 1)?;
            first_wall = if second == start { served_until } else { first_wall.max(served_until) };
        }
        Some(Stretch { offset, first_wall, end })
    }
}

/// The first instant at or after `from`.
pub(super) fn first_from(cron: &Cron, zone: &TimeZone, mut from: i64) -> Option<i64> {
    loop {
        let stretch = Stretch::from(cron, zone, from)?;
        let found = walk::first_from(cron, stretch.first_wall).map(|wall| from.max(wall - stretch.offset));
        match found {
            Some(instant) if instant < stretch.end => return Some(instant),
            // With no match ahead, only clocks that are soon set back can bring one round again.
            None if stretch.end - from > 86_400 => return None,
            _ => from = stretch.end,
        }
    }
}

/// The instants from `from` up to, but without, `until`.
pub(super) fn tally(cron: &Cron, zone: &TimeZone, mut from: i64, until: i64) -> Tally {
    let mut total = Tally::default();
    while from < until
        && let Some(Stretch { offset, first_wall, end }) = Stretch::from(cron, zone, from)
    {
        // All the matches in a skipped hour, and one at its end, make a single instant.
        let second_wall = from + offset + 1;
        let at_first = walk::tally(cron, first_wall, second_wall).count.min(1);
        total.extend(Tally { count: at_first, last: from });
        let rest = walk::tally(cron, first_wall.max(second_wall), end.min(until) + offset);
        total.extend(Tally { last: rest.last - offset, ..rest });
        from = end;
    }
    total
}
