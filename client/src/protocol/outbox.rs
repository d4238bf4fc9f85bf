//! What a worker has to say, from the moment it is known until the cluster has acknowledged it.
//!
//! It is one queue in the order of events, so an attempt's output and checkpoints never arrive after its result,
//! however the queue is cut into reports and however often they are sent again.

use std::collections::VecDeque;

use prost::Message;
use sched_core::time::MonoTime;
use sched_proto::{AttemptResult, Outcome, Output, Report, Update};

/// A report stops growing here, well short of the protocol's limit, so that none takes long to be acknowledged.
const REPORT_BYTES: usize = 1 << 20;
/// Reports that may await their acknowledgement. Beyond this, items gather into one larger report: under load
/// that makes batches without a timer, and an idle worker never waits.
const WINDOW: usize = 3;

/// One thing to say. A ticket asks for a receipt.
pub(super) enum Item {
    Succeeded(u64),
    Output(Box<Output>),
    Update(Box<Update>, Option<u64>),
    Result(Box<AttemptResult>, Option<u64>),
}

impl Item {
    /// Adds the item to a report, and returns at least the bytes that it takes there.
    fn write(&self, report: &mut Report) -> usize {
        10 + match self {
            Item::Succeeded(fence) => {
                report.succeeded.push(*fence);
                0
            }
            Item::Output(output) => report.output.push_mut(Output::clone(output)).encoded_len(),
            Item::Update(update, _) => report.updates.push_mut(Update::clone(update)).encoded_len(),
            Item::Result(result, _) => report.results.push_mut(AttemptResult::clone(result)).encoded_len(),
        }
    }
}

struct Sent {
    number: u64,
    at: MonoTime,
    items: usize,
}

#[derive(Default)]
pub(super) struct Outbox {
    items: VecDeque<Item>,
    /// How many items, from the front, are in the reports of `sent`.
    items_sent: usize,
    sent: VecDeque<Sent>,
    last_number: u64,
}

impl Outbox {
    pub fn push(&mut self, item: Item) {
        self.items.push_back(item);
    }

    /// Starts again for a new stream, on which nothing has been sent.
    pub fn rewind(&mut self) {
        self.sent.clear();
        self.items_sent = 0;
        self.last_number = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.items_sent < self.items.len()
    }

    pub fn has_room(&self) -> bool {
        self.sent.len() < WINDOW
    }

    /// Leaves out lost attempts, which the cluster will call lost whether it hears of them or not.
    pub fn unacknowledged_results(&self) -> usize {
        let matters = |item: &&Item| match item {
            Item::Succeeded(_) => true,
            Item::Result(result, _) => result.outcome() != Outcome::Lost,
            Item::Output(_) | Item::Update(..) => false,
        };
        self.items.iter().filter(matters).count()
    }

    /// When the oldest report that awaits its acknowledgement was sent.
    pub fn oldest_sent_at(&self) -> Option<MonoTime> {
        self.sent.front().map(|sent| sent.at)
    }

    /// The next report, with as many unsent items as fit.
    pub fn cut(&mut self, now: MonoTime) -> Report {
        self.last_number += 1;
        let mut report = Report { number: self.last_number, ..Report::default() };
        let (mut bytes, mut items) = (0, 0);
        for item in self.items.range(self.items_sent..) {
            if bytes >= REPORT_BYTES {
                break;
            }
            bytes += item.write(&mut report);
            items += 1;
        }
        self.items_sent += items;
        self.sent.push_back(Sent { number: report.number, at: now, items });
        report
    }

    /// Forgets the reports up to `number`, handing each ticket in them to `receipt`. Returns when the last of
    /// them was sent.
    pub fn acknowledge(&mut self, number: u64, mut receipt: impl FnMut(u64)) -> Option<MonoTime> {
        let mut sent_at = None;
        while let Some(sent) = self.sent.pop_front_if(|sent| sent.number <= number) {
            sent_at = Some(sent.at);
            self.items_sent -= sent.items;
            for item in self.items.drain(..sent.items) {
                if let Item::Update(_, Some(ticket)) | Item::Result(_, Some(ticket)) = item {
                    receipt(ticket);
                }
            }
        }
        sent_at
    }
}
