//! Wall time names instants and may step; monotonic time measures leases and never does. They are different
//! types so that one cannot stand in for the other.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch. As text it is RFC 3339 in UTC, with a fraction only if there is one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WallTime(pub i64);

impl WallTime {
    /// The same moment for calendar work, clamped to the years that jiff knows.
    pub fn timestamp(self) -> Timestamp {
        let nearest = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.0).unwrap_or(nearest)
    }

    /// The time that has passed since `earlier`, or zero if that is later.
    pub fn since(self, earlier: WallTime) -> Span {
        Span::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<Timestamp> for WallTime {
    fn from(timestamp: Timestamp) -> Self {
        WallTime(timestamp.as_millisecond())
    }
}

impl Add<Span> for WallTime {
    type Output = WallTime;

    fn add(self, span: Span) -> WallTime {
        WallTime(self.0.saturating_add_unsigned(span.as_millis()))
    }
}

impl Sub<Span> for WallTime {
    type Output = WallTime;

    fn sub(self, span: Span) -> WallTime {
        WallTime(self.0.saturating_sub_unsigned(span.as_millis()))
    }
}

impl fmt::Display for WallTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.timestamp(), formatter)
    }
}

impl fmt::Debug for WallTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Serialize for WallTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for WallTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(WallTime::from)
    }
}

/// Milliseconds on one process's boot clock, which runs through suspend. It is never stored or sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MonoTime(pub u64);

impl MonoTime {
    /// The time that has passed since `earlier`, or zero if that is later.
    pub fn since(self, earlier: MonoTime) -> Span {
        Span::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Span> for MonoTime {
    type Output = MonoTime;

    fn add(self, span: Span) -> MonoTime {
        MonoTime(self.0.saturating_add(span.as_millis()))
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// The wall clock, rounded down. While it is not trusted, the last trusted reading carried forward.
    pub wall: WallTime,
    pub mono: MonoTime,
    /// Whether the clock guard vouches for the wall clock. Nothing fires while it does not.
    pub trusted: bool,
}

/// A length of time in milliseconds. It is held plus one, so that the many `Option<Span>` of a job take no
/// more room than a `Span`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(NonZeroU64);

impl Span {
    pub const ZERO: Span = Span::from_millis(0);

    pub const fn from_millis(millis: u64) -> Span {
        Span(NonZeroU64::MIN.saturating_add(millis))
    }

    pub const fn from_secs(seconds: u64) -> Span {
        Span::from_millis(seconds.saturating_mul(1000))
    }

    pub const fn as_millis(self) -> u64 {
        self.0.get() - 1
    }
}

impl Default for Span {
    fn default() -> Span {
        Span::ZERO
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Duration {
        Duration::from_millis(span.as_millis())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Span {
        Span::from_millis(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.as_millis();
        if rest == 0 {
            return formatter.write_str("0s");
        }
        for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= millis {
                write!(formatter, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
