//! The clock on which leases are counted.

use rustix::time::{ClockId, clock_gettime};
use sched_core::time::MonoTime;

/// The time since boot. Unlike `Instant` it runs through suspend, and every process on a machine reads the same.
pub(crate) fn now() -> MonoTime {
    let time = clock_gettime(ClockId::Boottime);
    MonoTime(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}
