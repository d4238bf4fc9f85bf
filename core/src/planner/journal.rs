//! The working copy of `State`, and the events applied to it that have not been cut yet.

use std::sync::Arc;

use prost::Message;

use crate::event::{Batch, Entry, Event};
use crate::state::{Record, State};
use crate::time::WallTime;

/// A cut larger than this is split into staged batches, so that no entry holds up the log for long.
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Journal {
    state: State,
    time: WallTime,
    sequence: u64,
    entries: Vec<Entry>,
    /// History is derived from the applied state, so what the working copy yields is thrown away.
    discarded: Vec<Record>,
}

impl Journal {
    pub fn new(state: State, time: WallTime) -> Journal {
        Journal {
            sequence: state.counters().sequence,
            state,
            time,
            entries: Vec::new(),
            discarded: Vec::new(),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn set_time(&mut self, time: WallTime) {
        self.time = time;
    }

    /// How many events wait to be cut.
    pub fn pending(&self) -> usize {
        self.entries.len()
    }

    /// The only way in which the planner changes state.
    pub fn emit(&mut self, event: Event) {
        if self.state.counters().time != self.time {
            self.record(Event::Time(self.time));
        }
        self.record(event);
    }

    fn record(&mut self, event: Event) {
        self.state.apply_event(&event, &mut self.discarded);
        self.discarded.clear();
        self.entries.push(Entry { event: Some(event) });
    }

    pub fn cut(&mut self) -> Vec<Arc<Batch>> {
        let mut parts: Vec<Vec<Entry>> = Vec::new();
        let mut bytes = 0;
        for entry in self.entries.drain(..) {
            let size = entry.encoded_len();
            bytes += size;
            match parts.last_mut() {
                Some(part) if bytes <= BATCH_BYTES => part.push(entry),
                _ => {
                    parts.push(vec![entry]);
                    bytes = size;
                }
            }
        }
        let (epoch, last) = (self.state.counters().epoch, self.sequence + parts.len() as u64);
        let batch = |entries| {
            self.sequence += 1;
            Arc::new(Batch { epoch, sequence: self.sequence, staged: self.sequence < last, entries })
        };
        parts.into_iter().map(batch).collect()
    }
}
