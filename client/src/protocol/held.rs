//! The attempts whose handlers have not ended, and the capacity that is left beside them.
//!
//! The cluster counts the slots of the attempts that it knows. An attempt that was abandoned, or that belongs to
//! an expired instance, is a *stray*: it still runs but is no longer counted, so it is taken off the offer.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use sched_core::id::Fence;
use sched_core::time::{MonoTime, Span};
use sched_proto::{Offer, Task};

use super::StopReason;

pub(super) struct Entry {
    pub outlives_lease: bool,
    pub stop: Option<StopReason>,
    /// Its result has been given, as abandoned.
    pub abandoned: bool,
    pub stray: bool,
    /// Its handler's position in `Held::limited`.
    limited: Option<usize>,
}

pub(super) struct Held {
    entries: FxHashMap<Fence, Entry>,
    /// Cancelled attempts, in the order in which their grace ends.
    graces: VecDeque<(MonoTime, Fence)>,
    capacity: Offer,
    /// The handlers that have a limit of their own.
    limited: Vec<String>,
}

impl Held {
    pub fn new(capacity: Offer) -> Held {
        let limited = capacity.handlers.iter().filter(|(_, limit)| **limit > 0).map(|(name, _)| name.clone());
        Held { entries: FxHashMap::default(), graces: VecDeque::new(), limited: limited.collect(), capacity }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, fence: Fence) -> Option<&Entry> {
        self.entries.get(&fence)
    }

    pub fn insert(&mut self, task: &Task) {
        let is_handler = |name: &String| {
            *name == task.handler
                || name == "*"
                    && !task.handler.is_empty()
                    && !self.capacity.handlers.contains_key(&task.handler)
        };
        let limited = self.limited.iter().position(is_handler);
        let entry = Entry {
            outlives_lease: task.outlives_lease,
            stop: None,
            abandoned: false,
            stray: false,
            limited,
        };
        self.entries.insert(Fence(task.fence), entry);
    }

    pub fn remove(&mut self, fence: Fence) -> Option<Entry> {
        self.entries.remove(&fence)
    }

    /// Every fence, in order, so that a replay does the same things in the same order.
    pub fn fences(&self) -> Vec<Fence> {
        let mut fences: Vec<Fence> = self.entries.keys().copied().collect();
        fences.sort_unstable();
        fences
    }

    /// Notes a reason to stop, and says whether it is news to the attempt.
    pub fn stop(&mut self, fence: Fence, reason: StopReason, now: MonoTime, grace: Span) -> bool {
        let Some(entry) = self.entries.get_mut(&fence) else { return false };
        if entry.stop >= Some(reason) || reason == StopReason::LeaseLost && entry.outlives_lease {
            return false;
        }
        entry.stop = Some(reason);
        if reason == StopReason::Cancelled {
            self.graces.push_back((now + grace, fence));
        }
        true
    }

    pub fn next_grace_end(&self) -> Option<MonoTime> {
        self.graces.front().map(|(end, _)| *end)
    }

    /// Gives up on one attempt whose grace has ended.
    pub fn abandon_next(&mut self, now: MonoTime) -> Option<Fence> {
        while let Some((_, fence)) = self.graces.pop_front_if(|(end, _)| *end <= now) {
            if let Some(entry) = self.entries.get_mut(&fence) {
                (entry.abandoned, entry.stray) = (true, true);
                return Some(fence);
            }
        }
        None
    }

    pub fn make_all_strays(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.stray = true);
    }

    /// The worker's capacity, less what strays take up.
    pub fn offer(&self) -> Offer {
        let mut offer = self.capacity.clone();
        for stray in self.entries.values().filter(|entry| entry.stray) {
            offer.slots = offer.slots.saturating_sub(1);
            let Some(name) = stray.limited.map(|position| &self.limited[position]) else { continue };
            match offer.handlers.get_mut(name) {
                Some(limit) if *limit > 1 => *limit -= 1,
                // A limit of 0 means none, so a full handler is withdrawn. A catch-all would then get its tasks.
                _ => {
                    offer.handlers.remove(name);
                    offer.handlers.remove("*");
                }
            }
        }
        offer
    }
}
