//! The clock guard: whether this node's wall clock may fire jobs.
//!
//! A wrong clock is the one fault that consensus cannot mask: a leader that is a day ahead would fire a day of
//! instants, durably. The guard has two witnesses. The boot clock never steps, so a *leap* shows in the very
//! reading in which it happens. Peers tell a clock that is steady and wrong from one that is right.
//!
//! Every clock is held as its *offset* from this process's boot clock, which stays constant while it runs true.
//!
//! - A clock with which a majority agrees is trusted, even just after a leap.
//! - A clock that was trusted stays so while it keeps its offset, unless a majority disagrees. Peers that are
//!   merely down therefore hold nothing up, and a clock that comes back from a leap is trusted again.
//! - A lone node has nobody to ask. It trusts the clock that it starts with, and after a leap waits for the clock
//!   to return or for an operator.

use std::collections::BTreeMap;

use crate::time::{MonoTime, Now, Span, WallTime};

/// A peer's reading counts for this long.
const SAMPLE_LIFE: Span = Span::from_secs(3);

/// Both clocks, as they read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub wall: WallTime,
    pub mono: MonoTime,
}

/// A peer's wall clock, read at some moment between the question and the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub wall: WallTime,
    pub asked: MonoTime,
    pub answered: MonoTime,
}

impl Reading {
    fn offset(self) -> i64 {
        self.wall.0.saturating_sub_unsigned(self.mono.0)
    }
}

impl Sample {
    fn offset(self) -> i64 {
        self.wall.0.saturating_sub_unsigned(self.asked.0.midpoint(self.answered.0))
    }

    /// The peer's clock less the one that gave this reading, in milliseconds.
    pub fn ahead_of(self, reading: Reading) -> i64 {
        self.offset().saturating_sub(reading.offset())
    }
}

#[derive(Clone, Debug)]
pub struct ClockGuard {
    tolerance: Span,
    /// The other voters, each with its latest sample. `None` until they are known.
    peers: Option<BTreeMap<u64, Option<Sample>>>,
    /// The offset when the clock was last trusted, or else the first.
    accepted: i64,
    was_trusted: bool,
    last: Reading,
    last_leap: MonoTime,
}

impl ClockGuard {
    /// Clocks further apart than `tolerance` disagree, and a larger step is a leap.
    pub fn new(tolerance: Span, first: Reading) -> ClockGuard {
        let accepted = first.offset();
        ClockGuard {
            tolerance,
            peers: None,
            accepted,
            was_trusted: false,
            last: first,
            last_leap: first.mono,
        }
    }

    /// Names the voters other than this node.
    pub fn set_peers(&mut self, ids: impl IntoIterator<Item = u64>) {
        let mut known = self.peers.take().unwrap_or_default();
        self.peers = Some(ids.into_iter().map(|id| (id, known.remove(&id).flatten())).collect());
    }

    /// Takes a peer's reading, unless the answer was too slow to say anything about its clock.
    pub fn hear(&mut self, peer: u64, sample: Sample) {
        let is_prompt = sample.answered.since(sample.asked).as_millis() <= self.tolerance.as_millis() / 2;
        if let Some(latest) = self.peers.as_mut().and_then(|peers| peers.get_mut(&peer)).filter(|_| is_prompt)
        {
            *latest = Some(sample);
        }
    }

    /// An operator vouches for the clock as it reads now.
    pub fn trust(&mut self, reading: Reading) {
        (self.accepted, self.was_trusted) = (reading.offset(), true);
    }

    /// Until it has been, there is no trusted reading to carry forward, and `read` gives a wall time that may be
    /// anything. A planner must not be given that: it would stamp results, and set backoffs and delays, by it.
    pub fn has_been_trusted(&self) -> bool {
        self.was_trusted
    }

    pub fn read(&mut self, reading: Reading) -> Now {
        let offset = reading.offset();
        if !self.is_near(offset, self.last.offset()) {
            self.last_leap = reading.mono;
        }
        self.last = reading;

        let trusted = self.judge(reading);
        if trusted {
            self.trust(reading);
        }
        let wall = WallTime(self.accepted.saturating_add_unsigned(reading.mono.0));
        Now { wall, mono: reading.mono, trusted }
    }

    fn judge(&self, reading: Reading) -> bool {
        let Some(peers) = &self.peers else { return false };
        let is_steady = self.is_near(reading.offset(), self.accepted);
        if peers.is_empty() {
            return is_steady;
        }
        // Only what was asked since the last leap counts. Otherwise two clocks that went wrong in the same way,
        // one after the other, would look like a majority.
        let counts = |sample: &&Sample| {
            sample.asked >= self.last_leap && reading.mono.since(sample.answered) <= SAMPLE_LIFE
        };
        let (mut agree, mut disagree) = (1, 0);
        for sample in peers.values().flatten().filter(counts) {
            *if self.is_near(sample.offset(), reading.offset()) { &mut agree } else { &mut disagree } += 1;
        }
        let majority = peers.len().div_ceil(2) + 1;
        agree >= majority || (self.was_trusted && is_steady && disagree < majority)
    }

    fn is_near(&self, offset: i64, other: i64) -> bool {
        offset.abs_diff(other) <= self.tolerance.as_millis()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_800_000_000_000;
    const DAY: i64 = 86_400_000;

    /// A reading at `mono` of a clock that is `error` ahead of the truth.
    fn reading(mono: u64, error: i64) -> Reading {
        Reading { wall: WallTime(NOON + mono as i64 + error), mono: MonoTime(mono) }
    }

    fn sample(mono: u64, error: i64) -> Sample {
        Sample { wall: reading(mono, error).wall, asked: MonoTime(mono), answered: MonoTime(mono + 2) }
    }

    fn guard(error: i64, peers: &[u64]) -> ClockGuard {
        let mut guard = ClockGuard::new(Span::from_secs(1), reading(0, error));
        guard.set_peers(peers.iter().copied());
        guard
    }

    fn trusted_among_three() -> ClockGuard {
        let mut guard = guard(0, &[2, 3]);
        guard.hear(2, sample(1, 0));
        assert!(guard.read(reading(5, 0)).trusted);
        guard
    }

    #[test]
    fn a_lone_node_holds_from_the_leap_until_the_clock_returns() {
        let mut guard = guard(0, &[]);
        assert!(guard.read(reading(10, 0)).trusted);
        for (mono, error) in [(20, DAY), (9_000, DAY), (9_010, -600_000)] {
            let carried = Now { wall: reading(mono, 0).wall, mono: MonoTime(mono), trusted: false };
            assert_eq!(guard.read(reading(mono, error)), carried);
        }
        assert!(guard.read(reading(9_020, 0)).trusted);
    }

    #[test]
    fn an_operator_can_vouch_for_a_leap() {
        let mut guard = guard(0, &[]);
        assert!(!guard.read(reading(10, DAY)).trusted);
        guard.trust(reading(20, DAY));
        let now = guard.read(reading(30, DAY));
        assert_eq!((now.wall, now.trusted), (reading(30, DAY).wall, true));
    }

    #[test]
    fn a_clock_is_not_trusted_before_anyone_agrees() {
        assert!(!ClockGuard::new(Span::from_secs(1), reading(0, 0)).read(reading(1, 0)).trusted);
        let mut guard = guard(DAY, &[2, 3]);
        assert!(!guard.read(reading(5, DAY)).trusted);
        guard.hear(2, sample(10, 0));
        guard.hear(9, sample(10, DAY));
        assert!(!guard.read(reading(15, DAY)).trusted);
    }

    #[test]
    fn a_leap_is_caught_before_any_peer_is_asked() {
        assert!(!trusted_among_three().read(reading(6, DAY)).trusted);
    }

    #[test]
    fn silent_peers_and_a_wrong_minority_hold_nothing_up() {
        let mut guard = trusted_among_three();
        assert!(guard.read(reading(60_000, 0)).trusted);
        guard.hear(2, sample(60_001, DAY));
        assert!(guard.read(reading(60_005, 0)).trusted);
    }

    #[test]
    fn a_clock_that_creeps_away_from_the_majority_is_caught() {
        let mut guard = trusted_among_three();
        guard.hear(3, sample(6, 0));
        assert!(guard.read(reading(10, 700)).trusted);
        assert!(!guard.read(reading(20, 1_400)).trusted);
    }

    #[test]
    fn a_leap_that_the_majority_shares_is_trusted() {
        let mut guard = trusted_among_three();
        assert!(!guard.read(reading(10, DAY)).trusted);
        guard.hear(2, sample(11, DAY));
        assert!(guard.read(reading(15, DAY)).trusted);
    }

    #[test]
    fn two_clocks_that_leap_in_turn_are_no_majority() {
        let mut guard = trusted_among_three();
        guard.hear(2, sample(10, DAY));
        assert!(!guard.read(reading(20, DAY)).trusted);
    }

    #[test]
    fn a_slow_answer_says_nothing() {
        let mut guard = guard(0, &[2, 3]);
        guard.hear(2, Sample { answered: MonoTime(900), ..sample(1, 0) });
        assert!(!guard.read(reading(901, 0)).trusted);
    }

    #[test]
    fn a_majority_of_five_is_three_and_of_four_too() {
        for peers in [&[2, 3, 4][..], &[2, 3, 4, 5]] {
            let mut guard = guard(0, peers);
            guard.hear(2, sample(1, 0));
            assert!(!guard.read(reading(5, 0)).trusted);
            guard.hear(3, sample(6, 0));
            assert!(guard.read(reading(10, 0)).trusted);
        }
    }
}
