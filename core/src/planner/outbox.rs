//! Outputs, held until the cut that they belong to is confirmed. This is what keeps a deposed leader from starting
//! a task, renewing a lease or answering a call.

use std::collections::{BTreeMap, VecDeque};

use crate::message::{Orders, Output, StreamId};
use crate::time::MonoTime;

#[derive(Default)]
pub(super) struct Outbox {
    orders: BTreeMap<StreamId, Orders>,
    others: Vec<Output>,
    sealed: VecDeque<(MonoTime, Vec<Output>)>,
}

impl Outbox {
    /// The orders that this stream gets with the next cut.
    pub fn orders(&mut self, stream: StreamId) -> &mut Orders {
        self.orders.entry(stream).or_default()
    }

    pub fn push(&mut self, output: Output) {
        self.others.push(output);
    }

    pub fn is_empty(&self) -> bool {
        self.orders.is_empty() && self.others.is_empty()
    }

    pub fn seal(&mut self, now: MonoTime) {
        let orders = std::mem::take(&mut self.orders).into_iter();
        let outputs =
            orders.map(|(stream, orders)| Output::Orders(stream, orders)).chain(self.others.drain(..));
        self.sealed.push_back((now, outputs.collect()));
    }

    pub fn unconfirmed(&self) -> usize {
        self.sealed.len()
    }

    /// When the oldest unconfirmed cut was made.
    pub fn oldest(&self) -> Option<MonoTime> {
        self.sealed.front().map(|(cut_at, _)| *cut_at)
    }

    pub fn release(&mut self) -> Vec<Output> {
        self.sealed.pop_front().map(|(_, outputs)| outputs).unwrap_or_default()
    }
}
