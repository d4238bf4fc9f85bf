//! The way into one epoch's thread. Workers' reports and callers' requests queue here, within a bound; word of
//! finished cuts goes past them, since it is what lets the queue move again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sched_core::message::{Call, Orders, Report, StreamId};
use sched_core::model::{Refusal, Reply};
use sched_core::planner::Presence;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// Senders wait while this much is queued.
const QUEUED_BYTES: usize = 16 << 20;
/// What the smallest message counts for.
const MESSAGE_BYTES: usize = 1 << 10;
/// A worker with this many orders unread has stopped reading, and loses its stream.
const UNREAD_ORDERS: usize = 1024;

/// The reply, or `None` if the planner never saw the call. If it is dropped, the outcome is unknown.
pub type Answer = oneshot::Sender<Option<Reply>>;

pub enum Message {
    Opened(StreamId, mpsc::Sender<Delivery>),
    Report(StreamId, Box<Report>),
    Closed(StreamId),
    Call(Box<Call>, Answer),
    Presence(oneshot::Sender<Vec<Presence>>),
}

/// What a worker's stream is given. When these end, the epoch has, or the worker has fallen too far behind.
pub enum Delivery {
    Orders(Orders),
    Refused(Refusal),
    Superseded,
}

/// One stream's deliveries. Orders that have piled up come as one: a message costs as much as ten runs, so a node that
/// fell behind and then sent them singly would stay behind.
pub struct Deliveries {
    queue: mpsc::Receiver<Delivery>,
    /// It was found behind some orders, which go first.
    ending: Option<Delivery>,
}

impl Deliveries {
    pub async fn next(&mut self) -> Option<Delivery> {
        let mut first = match self.ending.take() {
            Some(ending) => ending,
            None => self.queue.recv().await?,
        };
        if let Delivery::Orders(orders) = &mut first {
            for _ in 0..self.queue.len() {
                match self.queue.try_recv() {
                    Ok(Delivery::Orders(later)) => orders.absorb(later),
                    other => {
                        self.ending = other.ok();
                        break;
                    }
                }
            }
        }
        Some(first)
    }
}

/// One batch of a cut, or its quorum check, has finished.
pub struct Finished {
    pub cut: u64,
    pub accepted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Open,
    /// Nothing more is decided, and what was decided is seen through.
    Retiring,
    Closed,
}

/// The epoch is over, and took nothing.
#[derive(Debug)]
pub struct Ended;

/// The right to queue one message.
pub struct Room(#[expect(dead_code, reason = "dropping it frees the room")] OwnedSemaphorePermit);

pub struct Mailbox {
    queues: Mutex<Queues>,
    changed: Condvar,
    room: Arc<Semaphore>,
    last_stream: AtomicU64,
}

#[derive(Default)]
struct Queues {
    messages: VecDeque<(Message, Option<Room>)>,
    finished: Vec<Finished>,
    phase: Phase,
}

/// One worker's stream, as the planner knows it. Dropping it tells the planner that the stream is down.
pub struct Stream {
    mailbox: Arc<Mailbox>,
    id: StreamId,
}

impl Mailbox {
    pub fn new() -> Arc<Mailbox> {
        let room = Arc::new(Semaphore::new(QUEUED_BYTES));
        Arc::new(Mailbox { queues: Mutex::default(), changed: Condvar::new(), room, last_stream: 0.into() })
    }

    pub async fn room(&self, bytes: usize) -> Result<Room, Ended> {
        let permits = bytes.clamp(MESSAGE_BYTES, QUEUED_BYTES) as u32;
        self.room.clone().acquire_many_owned(permits).await.map(Room).map_err(|_| Ended)
    }

    pub fn post(&self, message: Message, room: Option<Room>) -> Result<(), Ended> {
        self.change(|queues| {
            (queues.phase == Phase::Open).then(|| queues.messages.push_back((message, room))).ok_or(Ended)
        })
    }

    pub fn open_stream(self: Arc<Self>) -> Result<(Stream, Deliveries), Ended> {
        let id = StreamId(self.last_stream.fetch_add(1, Ordering::Relaxed) + 1);
        let (sender, queue) = mpsc::channel(UNREAD_ORDERS);
        self.post(Message::Opened(id, sender), None)?;
        Ok((Stream { mailbox: self, id }, Deliveries { queue, ending: None }))
    }

    pub fn finish(&self, finished: Finished) {
        self.change(|queues| queues.finished.push(finished));
    }

    /// Stops taking messages, and turns back those that the planner has not seen.
    pub fn enter(&self, phase: Phase) {
        self.room.close();
        let unseen = self.change(|queues| {
            queues.phase = queues.phase.max(phase);
            std::mem::take(&mut queues.messages)
        });
        for (message, _) in unseen {
            if let Message::Call(_, answer) = message {
                let _ = answer.send(None);
            }
        }
    }

    pub fn take_finished(&self) -> (Vec<Finished>, Phase) {
        let mut queues = self.queues.lock();
        (std::mem::take(&mut queues.finished), queues.phase)
    }

    pub fn take_message(&self) -> Option<Message> {
        self.queues.lock().messages.pop_front().map(|(message, _room)| message)
    }

    /// Blocks until there is something to take, or the phase is no longer `seen`. Unlike tokio's timers, the
    /// timeout is not rounded up to a millisecond.
    pub fn wait(&self, timeout: Duration, seen: Phase, for_messages: bool) {
        let is_quiet = |queues: &mut Queues| {
            queues.finished.is_empty()
                && queues.phase == seen
                && (queues.messages.is_empty() || !for_messages)
        };
        self.changed.wait_while_for(&mut self.queues.lock(), is_quiet, timeout);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let result = change(&mut self.queues.lock());
        self.changed.notify_one();
        result
    }
}

impl Stream {
    /// Waits for room, so that a worker which reports faster than the planner decides is slowed down.
    pub async fn report(&self, report: Report, bytes: usize) -> Result<(), Ended> {
        let room = self.mailbox.room(bytes).await?;
        self.mailbox.post(Message::Report(self.id, Box::new(report)), Some(room))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.mailbox.post(Message::Closed(self.id), None);
    }
}

#[cfg(test)]
mod tests {
    use sched_core::id::{Fence, WorkerId};

    use super::*;

    #[tokio::test]
    async fn orders_that_pile_up_come_as_one_and_before_the_streams_end() {
        let (sender, queue) = mpsc::channel(8);
        let mut deliveries = Deliveries { queue, ending: None };
        for delivery in [
            Delivery::Orders(Orders { worker: Some(WorkerId(4)), acknowledged: 1, ..Orders::default() }),
            Delivery::Orders(Orders { acknowledged: 2, cancel: vec![Fence(7)], ..Orders::default() }),
            Delivery::Orders(Orders { refused: vec![Fence(5)], cancel: vec![Fence(8)], ..Orders::default() }),
            Delivery::Superseded,
        ] {
            assert!(sender.try_send(delivery).is_ok());
        }
        drop(sender);

        let Some(Delivery::Orders(orders)) = deliveries.next().await else { panic!("no orders came") };
        assert_eq!((orders.worker, orders.acknowledged), (Some(WorkerId(4)), 2));
        assert_eq!((orders.refused, orders.cancel), (vec![Fence(5)], vec![Fence(7), Fence(8)]));
        assert!(matches!(deliveries.next().await, Some(Delivery::Superseded)));
        assert!(deliveries.next().await.is_none());
    }
}
