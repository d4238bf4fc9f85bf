//! When jobs fire.
//!
//! A [`Timetable`] is a job's schedule compiled into a function from a time to the next instant. It is built in
//! layers: `walk` finds matches of a cron expression on a wall clock that knows no zone, `zoned` turns them into
//! instants across changes of the clocks, and `timetable` adds fixed rates, the validity window and the calendar.
//! Each layer can also count, so that a long outage is settled without visiting every instant in it.
//!
//! Only the leader computes instants. Replicas are told them, so a fix here cannot make nodes disagree.

mod check;
mod describe;
mod open_days;
mod phrases;
mod tally;
mod timetable;
mod walk;
mod zoned;

pub use check::check_fires;
pub use describe::{describe, describe_in};
pub use phrases::Language;
use sha2::{Digest, Sha256};
pub use timetable::{Timetable, TimetableKey};

use crate::job::JobSpec;
use crate::time::Span;

/// How long after its instants the job starts: less than its `spread`, and the same on any node and release.
pub fn spread_offset(job: &JobSpec) -> Span {
    let Some(spread) = job.spread.filter(|spread| *spread > Span::ZERO) else { return Span::ZERO };
    let digest = Sha256::digest(job.name.as_bytes());
    let hash = digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
    Span::from_millis(hash % spread.as_millis())
}
