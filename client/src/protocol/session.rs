//! The state machine itself.

use std::collections::BTreeMap;
use std::mem;

use sched_core::id::Fence;
use sched_core::limits;
use sched_core::time::{MonoTime, Span};
use sched_proto::{
    AttemptResult, Goodbye, Hello, Offer, Orders, Outcome, Output, Progress, Report, Task, Update,
};

use super::held::Held;
use super::outbox::{Item, Outbox};
use super::{Action, Ending, Health, StopReason, Timing};

/// A slow acknowledgement is forgotten in this many times the time that it took.
const FADING: u64 = 32;

/// One worker process's dealings with the cluster, across streams and instances.
pub struct Session {
    /// The next hello. It holds the instance, its worker id and its highest fence.
    hello: Hello,
    timing: Timing,
    stream: Option<Stream>,
    lease_until: Option<MonoTime>,
    held: Held,
    outbox: Outbox,
    offer_changed: bool,
    /// Tickets that await a receipt, each with the attempt whose checkpoint it is.
    tickets: BTreeMap<u64, Option<Fence>>,
    phase: Phase,
    actions: Vec<Action>,
}

struct Stream {
    /// None until the hello has gone.
    last_sent_at: Option<MonoTime>,
    last_acknowledged_at: MonoTime,
    /// The longest recent wait for an acknowledgement. It fades with time.
    slowest: Span,
    /// The number of the report that said goodbye.
    goodbye: Option<u64>,
}

/// The steps of shutdown. Each ends when nothing is left to wait for, or at its deadline.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// Handlers finish in their own time.
    Draining(MonoTime),
    /// Handlers have been signalled.
    Stopping(MonoTime),
    /// Handlers are being dropped.
    Halting(MonoTime),
    /// No handler runs and every result is acknowledged.
    Leaving(MonoTime),
    Gone,
}

impl Session {
    /// A session that introduces itself with `hello`, whose `instance` must be random, and offers `capacity`.
    pub fn new(hello: Hello, capacity: Offer, timing: Timing) -> Session {
        Session {
            hello: Hello { lease_ms: timing.lease.as_millis(), ..hello },
            timing,
            stream: None,
            lease_until: None,
            held: Held::new(capacity),
            outbox: Outbox::default(),
            offer_changed: false,
            tickets: BTreeMap::new(),
            phase: Phase::Working,
            actions: Vec::new(),
        }
    }

    /// A stream has opened. No orders of an earlier one may be handed in from now on.
    pub fn connected(&mut self, now: MonoTime) {
        self.outbox.rewind();
        self.hello.stream += 1;
        self.stream = Some(Stream {
            last_sent_at: None,
            last_acknowledged_at: now,
            slowest: Span::ZERO,
            goodbye: None,
        });
    }

    /// The stream has ended, or has been dropped.
    pub fn disconnected(&mut self) {
        self.stream = None;
    }

    /// Orders have arrived on the current stream.
    pub fn orders(&mut self, orders: Orders, now: MonoTime) {
        self.tick(now);
        if orders.worker_id != 0 {
            self.hello.worker_id = orders.worker_id;
        }
        for fence in orders.refused.iter().copied().map(Fence) {
            self.refuse_tickets(|owner| owner == fence);
            self.stop(fence, StopReason::LeaseLost, now);
        }
        self.acknowledged(orders.acknowledged, now);
        let may_start = self.lease_until.is_some() && self.phase == Phase::Working && !orders.expired;
        for task in orders.tasks {
            self.take(task, may_start);
        }
        for fence in orders.cancel {
            self.stop(Fence(fence), StopReason::Cancelled, now);
        }
        if orders.expired {
            self.expire(now);
        }
        self.advance_shutdown(now);
    }

    /// An attempt that was started has ended. A success is reported as one, however late it comes.
    pub fn finish(&mut self, fence: Fence, ending: Ending, now: MonoTime) {
        self.lapse_if_due(now);
        let Some(entry) = self.held.remove(fence) else { return };
        self.offer_changed |= entry.stray;
        if !entry.abandoned {
            self.outbox.push(result(fence, ending, entry.stop, None));
        }
        self.advance_shutdown(now);
    }

    /// Reports on an attempt by its fence alone, which another process may have held.
    pub fn report_foreign(&mut self, fence: Fence, ending: Ending, ticket: u64) {
        self.tickets.insert(ticket, None);
        self.outbox.push(result(fence, ending, None, Some(ticket)));
    }

    /// Saves a checkpoint. The receipt comes when the cluster has answered, or when the lease is lost.
    pub fn checkpoint(&mut self, fence: Fence, checkpoint: String, ticket: u64, now: MonoTime) {
        self.lapse_if_due(now);
        let Some(entry) = self.held.get(fence).filter(|entry| !entry.stray) else {
            return self.actions.push(Action::Receipt { ticket, saved: false });
        };
        if self.lease_until.is_some() || entry.outlives_lease {
            self.tickets.insert(ticket, Some(fence));
        } else {
            // It is still sent, as it may spare a successor some work, but the handler must not wait for it.
            self.actions.push(Action::Receipt { ticket, saved: false });
        }
        let update = Update { fence: fence.0, checkpoint: Some(checkpoint), progress: None };
        self.outbox.push(Item::Update(Box::new(update), Some(ticket)));
    }

    pub fn progress(&mut self, fence: Fence, progress: Progress) {
        if self.held.get(fence).is_some_and(|entry| !entry.stray) {
            let update = Update { fence: fence.0, checkpoint: None, progress: Some(progress) };
            self.outbox.push(Item::Update(Box::new(update), None));
        }
    }

    pub fn output(&mut self, output: Output) {
        if self.held.get(Fence(output.fence)).is_some_and(|entry| !entry.abandoned) {
            self.outbox.push(Item::Output(Box::new(output)));
        }
    }

    /// Begins shutdown, or hastens it: handlers are signalled after `grace`.
    pub fn drain(&mut self, grace: Span, now: MonoTime) {
        match self.phase {
            Phase::Working => (self.phase, self.offer_changed) = (Phase::Draining(now + grace), true),
            Phase::Draining(until) => self.phase = Phase::Draining(until.min(now + grace)),
            _ => {}
        }
        self.tick(now);
    }

    /// Time has passed.
    pub fn tick(&mut self, now: MonoTime) {
        self.lapse_if_due(now);
        while let Some(fence) = self.held.abandon_next(now) {
            let outcome = Outcome::Abandoned.into();
            let message = format!("the handler did not stop within {}", self.timing.cancel_grace);
            let result = AttemptResult { fence: fence.0, outcome, message, returned: String::new() };
            self.outbox.push(Item::Result(Box::new(result), None));
            self.offer_changed = true;
            self.actions.push(Action::Abandoned(fence));
        }
        self.advance_shutdown(now);
    }

    /// What there is to do since the last call.
    pub fn actions(&mut self) -> Vec<Action> {
        mem::take(&mut self.actions)
    }

    /// The report to send now, if any.
    pub fn next_report(&mut self, now: MonoTime) -> Option<Report> {
        let stream = self.stream.as_mut()?;
        let first = stream.last_sent_at.is_none();
        let heartbeat = stream.last_sent_at.is_none_or(|at| now >= at + self.timing.heartbeat());
        let leaving = matches!(self.phase, Phase::Leaving(_));
        let news = self.offer_changed || self.outbox.has_unsent();
        if stream.goodbye.is_some() || !(heartbeat || leaving || news && self.outbox.has_room()) {
            return None;
        }
        stream.last_sent_at = Some(now);
        let mut report = self.outbox.cut(now);
        report.hello = first.then(|| self.hello.clone());
        if mem::take(&mut self.offer_changed) || first {
            report.offer = Some(Offer { draining: self.phase != Phase::Working, ..self.held.offer() });
        }
        if leaving && !self.outbox.has_unsent() {
            report.goodbye = Some(Goodbye { highest_fence: self.hello.highest_fence });
            stream.goodbye = Some(report.number);
        }
        Some(report)
    }

    /// The next moment at which something is due without any input.
    pub fn next_deadline(&self, now: MonoTime) -> Option<MonoTime> {
        let heartbeat = self
            .stream
            .as_ref()
            .filter(|stream| stream.goodbye.is_none())
            .map(|stream| stream.last_sent_at.map_or(now, |at| at + self.timing.heartbeat()));
        let health = self.stalled_since().and_then(|since| {
            [since + self.doubt(), since + self.timing.silence()].into_iter().find(|&at| at > now)
        });
        let phase = match self.phase {
            Phase::Draining(at) | Phase::Stopping(at) | Phase::Halting(at) | Phase::Leaving(at) => Some(at),
            Phase::Working | Phase::Gone => None,
        };
        [heartbeat, health, phase, self.lease_until, self.held.next_grace_end()].into_iter().flatten().min()
    }

    pub fn health(&self, now: MonoTime) -> Health {
        match self.stalled_since() {
            Some(since) if now >= since + self.timing.silence() => Health::Silent,
            Some(since) if now >= since + self.doubt() => Health::Doubtful,
            _ => Health::Answering,
        }
    }

    /// Until when attempts may start and run. None while there is no lease.
    pub fn lease_until(&self) -> Option<MonoTime> {
        self.lease_until
    }

    /// Whether something handed in now would be sent at once.
    pub fn can_send(&self) -> bool {
        self.stream.is_some() && self.outbox.has_room()
    }

    /// The id that the cluster gave this instance, or 0.
    pub fn worker_id(&self) -> u64 {
        self.hello.worker_id
    }

    pub fn unacknowledged_results(&self) -> usize {
        self.outbox.unacknowledged_results()
    }

    fn stalled_since(&self) -> Option<MonoTime> {
        Some(self.outbox.oldest_sent_at()?.max(self.stream.as_ref()?.last_acknowledged_at))
    }

    fn doubt(&self) -> Span {
        self.timing.doubt(self.stream.as_ref().map_or(Span::ZERO, |stream| stream.slowest))
    }

    fn acknowledged(&mut self, number: u64, now: MonoTime) {
        let waited = now.since(self.stalled_since().unwrap_or(now));
        let Some(stream) = &mut self.stream else { return };
        let receipt = |ticket| {
            if self.tickets.remove(&ticket).is_some() {
                self.actions.push(Action::Receipt { ticket, saved: true });
            }
        };
        let Some(sent_at) = self.outbox.acknowledge(number, receipt) else { return };
        let faded = now.since(stream.last_acknowledged_at).as_millis() / FADING;
        stream.slowest = waited.max(Span::from_millis(stream.slowest.as_millis().saturating_sub(faded)));
        stream.last_acknowledged_at = now;
        self.lease_until = Some(sent_at + self.timing.usable_lease()).filter(|&until| until > now);
        if stream.goodbye.is_some_and(|goodbye| goodbye <= number) {
            self.exit();
        }
    }

    fn take(&mut self, task: Task, may_start: bool) {
        // While leaving, the fence stays where the goodbye has it, and the cluster requeues whatever lies above.
        if task.fence <= self.hello.highest_fence || matches!(self.phase, Phase::Leaving(_) | Phase::Gone) {
            return;
        }
        self.hello.highest_fence = task.fence;
        if may_start {
            self.held.insert(&task);
            self.actions.push(Action::Start(task));
        } else {
            self.outbox.push(result(Fence(task.fence), Ending::NotStarted, None, None));
        }
    }

    fn stop(&mut self, fence: Fence, reason: StopReason, now: MonoTime) {
        if self.held.stop(fence, reason, now, self.timing.cancel_grace) {
            self.actions.push(Action::Stop(fence, reason));
        }
    }

    fn stop_all(&mut self, reason: StopReason, now: MonoTime) {
        for fence in self.held.fences() {
            self.stop(fence, reason, now);
        }
    }

    fn refuse_tickets(&mut self, refuses: impl Fn(Fence) -> bool) {
        let refused = self.tickets.extract_if(.., |_, owner| owner.is_some_and(&refuses));
        self.actions.extend(refused.map(|(ticket, _)| Action::Receipt { ticket, saved: false }));
    }

    fn lapse_if_due(&mut self, now: MonoTime) {
        if self.lease_until.take_if(|until| *until <= now).is_none() {
            return;
        }
        self.stop_all(StopReason::LeaseLost, now);
        let mut patient = self.held.fences();
        patient.retain(|&fence| self.held.get(fence).is_some_and(|entry| entry.outlives_lease));
        self.refuse_tickets(|owner| patient.binary_search(&owner).is_err());
    }

    fn expire(&mut self, now: MonoTime) {
        self.stop_all(StopReason::LeaseLost, now);
        self.refuse_tickets(|_| true);
        self.held.make_all_strays();
        (self.stream, self.lease_until) = (None, None);
        // An xorshift step: as random as the first instance was, and never 0.
        let mut instance = self.hello.instance;
        instance ^= instance << 13;
        instance ^= instance >> 7;
        instance ^= instance << 17;
        (self.hello.instance, self.hello.worker_id, self.hello.highest_fence) = (instance, 0, 0);
        self.actions.push(Action::Expired);
    }

    fn advance_shutdown(&mut self, now: MonoTime) {
        if matches!(self.phase, Phase::Working | Phase::Gone) {
            return;
        }
        // With no cluster to hear it, only a result is worth waiting for.
        let said = || self.outbox.is_empty() || self.stream.is_none() && self.unacknowledged_results() == 0;
        let settled = self.held.len() == 0 && said();
        let unknown_to_cluster = self.hello.worker_id == 0 && self.stream.is_none();
        match self.phase {
            _ if settled && unknown_to_cluster && self.outbox.is_empty() => self.exit(),
            Phase::Draining(_) | Phase::Stopping(_) | Phase::Halting(_) if settled => {
                self.phase = Phase::Leaving(now + self.timing.farewell());
            }
            Phase::Draining(until) if now >= until => {
                self.stop_all(StopReason::Shutdown, now);
                self.phase = Phase::Stopping(now + self.timing.cancel_grace);
            }
            Phase::Stopping(until) if now >= until => {
                self.actions.push(Action::Halt);
                self.phase = Phase::Halting(now + self.timing.farewell());
            }
            // A handler that still runs rules out a goodbye: its shard must wait for the lease to end.
            Phase::Halting(until) | Phase::Leaving(until) if now >= until => self.exit(),
            _ => {}
        }
    }

    fn exit(&mut self) {
        if mem::replace(&mut self.phase, Phase::Gone) != Phase::Gone {
            self.stream = None;
            self.actions.push(Action::Exit);
        }
    }
}

/// The result to report. After a signal to stop, a failure is taken to be the signal's doing.
fn result(fence: Fence, ending: Ending, stop: Option<StopReason>, ticket: Option<u64>) -> Item {
    let (mut message, mut returned) = (String::new(), String::new());
    let outcome = match (ending, stop) {
        (Ending::Succeeded(json), _) if json.is_empty() && ticket.is_none() => {
            return Item::Succeeded(fence.0);
        }
        (Ending::Succeeded(json), _) => {
            returned = json;
            Outcome::Succeeded
        }
        (Ending::NotStarted, _) => Outcome::NotStarted,
        (_, Some(StopReason::Cancelled)) => Outcome::Cancelled,
        (Ending::Interrupted, _) | (Ending::Failed(_), Some(_)) => Outcome::Lost,
        (Ending::Failed(text), None) => {
            message = text[..text.floor_char_boundary(limits::MESSAGE_BYTES)].into();
            Outcome::Failed
        }
    };
    Item::Result(
        Box::new(AttemptResult { fence: fence.0, outcome: outcome.into(), message, returned }),
        ticket,
    )
}
