//! The node's one source of time: the system's clocks, seen through the clock guard.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use sched_core::clock::{ClockGuard, Reading, Sample};
use sched_core::time::{MonoTime, Now, Span, WallTime};

/// The clock that never steps and runs through suspend.
#[cfg(target_os = "linux")]
const BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const BOOT: ClockId = ClockId::Monotonic;

#[derive(Clone)]
pub struct Clock(Arc<Mutex<ClockGuard>>);

impl Clock {
    pub fn new(tolerance: Span) -> Clock {
        Clock(Arc::new(Mutex::new(ClockGuard::new(tolerance, reading()))))
    }

    pub fn now(&self) -> Now {
        // Reading under the lock keeps the guard's readings in order.
        let mut guard = self.0.lock();
        guard.read(reading())
    }

    /// How long it is until the millisecond `wall` begins.
    pub fn until(&self, wall: WallTime) -> Duration {
        let mut guard = self.0.lock();
        let (reading, fraction) = precise_reading();
        Duration::from(wall.since(guard.read(reading).wall)).saturating_sub(fraction)
    }

    pub fn has_been_trusted(&self) -> bool {
        self.0.lock().has_been_trusted()
    }

    pub fn set_peers(&self, ids: impl IntoIterator<Item = u64>) {
        self.0.lock().set_peers(ids);
    }

    pub fn hear(&self, peer: u64, sample: Sample) {
        self.0.lock().hear(peer, sample);
    }

    pub fn trust(&self) {
        self.0.lock().trust(reading());
    }
}

/// Both clocks, unguarded.
pub fn reading() -> Reading {
    precise_reading().0
}

/// Both clocks, and how far the wall clock is into its millisecond.
fn precise_reading() -> (Reading, Duration) {
    loop {
        let mono = boot_time();
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // A thread that was set aside between the two readings would see a leap that never happened.
        if boot_time().since(mono) > Span::from_millis(1) {
            continue;
        }
        let millis = wall.as_millis() as i64;
        #[cfg(feature = "faults")]
        let millis = millis.saturating_add(fault::offset_millis(mono));
        let fraction = Duration::from_nanos((wall.subsec_nanos() % 1_000_000).into());
        return (Reading { wall: WallTime(millis), mono }, fraction);
    }
}

fn boot_time() -> MonoTime {
    let time = clock_gettime(BOOT);
    MonoTime(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}

/// Lets a test set one process's wall clock wrong, through the file that `SCHED_FAULT_CLOCK_FILE` names.
#[cfg(feature = "faults")]
mod fault {
    use super::{MonoTime, Mutex, Span};

    const REREAD_AFTER: Span = Span::from_millis(5);

    pub fn offset_millis(now: MonoTime) -> i64 {
        static LATEST: Mutex<(MonoTime, i64)> = Mutex::new((MonoTime(0), 0));
        let mut latest = LATEST.lock();
        if now.since(latest.0) >= REREAD_AFTER {
            let text = std::env::var_os("SCHED_FAULT_CLOCK_FILE")
                .and_then(|path| std::fs::read_to_string(path).ok());
            *latest = (now, text.and_then(|text| text.trim().parse().ok()).unwrap_or(0));
        }
        latest.1
    }
}
