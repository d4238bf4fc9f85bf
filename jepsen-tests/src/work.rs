//! What a handler does, real or simulated, and the sink that takes its effect.
//!
//! A handler claims its key at the sink, works in pieces with a checkpoint after each but the last, and then
//! either fails or offers its one effect.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng};

use crate::Dice;
use crate::evidence::{Ms, Receipt, Work};

/// How long an attempt that hangs takes, which is longer than any lease or timeout of a trial.
const HANG: Ms = 5000;

/// The course of one attempt.
#[derive(Clone, Copy)]
pub struct Plan {
    pub pieces: u32,
    pub piece: Ms,
    pub fails: bool,
    pub ignores_cancel: bool,
}

impl Plan {
    pub fn new(work: Work, fence: u64) -> Plan {
        let mut dice = Dice::seed_from_u64(work.tag << 32 ^ fence);
        let length = if dice.random_ratio(work.hangs, 100) {
            HANG
        } else {
            dice.random_range(work.length / 2..=work.length)
        };
        let pieces = work.checkpoints + 1;
        Plan {
            pieces,
            piece: length / Ms::from(pieces),
            fails: dice.random_ratio(work.failures, 100),
            ignores_cancel: dice.random_ratio(work.deaf, 100),
        }
    }
}

/// A store that enforces fences and idempotency keys, as one that users protect would.
#[derive(Default)]
pub struct Sink(HashMap<String, Slot>);

#[derive(Default)]
struct Slot {
    highest_fence: u64,
    applied: bool,
}

impl Sink {
    pub fn claim(&mut self, key: &str, fence: u64) {
        let slot = self.0.entry(key.into()).or_default();
        slot.highest_fence = slot.highest_fence.max(fence);
    }

    pub fn write(&mut self, key: &str, fence: u64) -> Receipt {
        let slot = self.0.entry(key.into()).or_default();
        if fence < slot.highest_fence {
            Receipt::Stale
        } else if std::mem::replace(&mut slot.applied, true) {
            Receipt::Duplicate
        } else {
            Receipt::Applied
        }
    }
}
