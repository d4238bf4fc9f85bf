//! The leader's side of the worker protocol: hellos, heartbeats, results, and the end of a lease.

use std::sync::Arc;

use super::Planner;
use super::dispatch::task;
use crate::event::{Event, Printed, Saved, Succeeded, WorkerOffered};
use crate::id::{Fence, WorkerId};
use crate::limits;
use crate::message::{AttemptResult, Hello, Output, OutputPiece, Report, StreamId, Update};
use crate::model::{Code, Offer, Outcome, Refusal, Worker};

/// A worker's name, labels and handler names together. They are replicated, so they have a bound.
const DESCRIPTION_BYTES: usize = 256 << 10;

/// The output that all attempts together may put through the log in one pulse. What exceeds it is dropped, and
/// readers see the cut: printing must never delay firing.
pub(super) struct OutputBudget(usize);

impl Default for OutputBudget {
    fn default() -> OutputBudget {
        OutputBudget(4 << 20)
    }
}

impl Planner {
    pub(super) fn hear(&mut self, stream: StreamId, report: Report) {
        let Report { number, hello, offer, output, updates, succeeded, results, goodbye } = report;
        let greeted = check_offer(offer.as_ref()).and_then(|()| match hello {
            Some(hello) => self.greet(stream, hello, offer.as_ref()),
            None => Ok(()),
        });
        if let Err(refusal) = greeted {
            self.fleet.disconnect(stream, self.now.mono);
            return self.outbox.push(Output::Refused(stream, refusal));
        }
        // A stream that is unknown here has been ended, and whatever it still says will be sent again.
        let Some(worker) = self.fleet.of_stream(stream).map(|seat| seat.worker.clone()) else { return };
        self.fleet.renew(worker.id, self.now.mono);
        self.outbox.orders(stream).acknowledged = number;
        if let Some(offer) = offer.filter(|offer| *offer != worker.offer) {
            self.journal.emit(Event::WorkerOffered(WorkerOffered { worker: worker.id, offer }));
            self.reseat(worker.id);
        }
        output.into_iter().for_each(|piece| self.hear_output(&worker, piece));
        updates.into_iter().for_each(|update| self.hear_update(stream, worker.id, update));
        self.hear_successes(&worker, succeeded);
        for result in results {
            match self.fleet.release(worker.id, result.fence, &mut self.alarms) {
                Some(held) => self.finish(held.shard, result),
                None => self.hear_stray(&worker, result),
            }
        }
        if let Some(highest_fence) = goodbye {
            self.dismiss(worker.id, highest_fence, "its worker shut down");
        }
    }

    pub(super) fn expire_workers(&mut self) {
        for worker in self.fleet.sweep(self.now.mono) {
            if let Some(stream) = self.fleet.stream_of(worker) {
                self.outbox.orders(stream).expired = true;
            }
            self.dismiss(worker, Fence(u64::MAX), "its worker's lease expired");
        }
    }

    /// Brings the fleet up to date with a worker that `State` has just gained or changed.
    pub(super) fn reseat(&mut self, id: WorkerId) {
        if let Some(worker) = self.journal.state().workers().get(&id) {
            self.fleet.seat(worker.clone(), self.now.mono);
        }
    }

    fn greet(&mut self, stream: StreamId, hello: Hello, offer: Option<&Offer>) -> Result<(), Refusal> {
        let offer = offer.ok_or_else(|| invalid("a hello needs an offer beside it"))?;
        if self.fleet.of_stream(stream).is_some() {
            return Err(invalid("only the first report of a stream may have a hello"));
        }
        let (highest_fence, hellos) = (hello.highest_fence, hello.stream);
        let id = match self.fleet.of_instance(hello.instance) {
            Some(seat) if *seat.worker.namespace != hello.namespace || *seat.worker.app != hello.app => {
                return Err(invalid("another app's worker has this instance number; pick a random one"));
            }
            Some(seat) if hellos < seat.hellos => {
                self.outbox.push(Output::Superseded(stream));
                return Ok(());
            }
            Some(seat) if hello.worker.is_none_or(|id| id == seat.worker.id) => {
                seat.stream().into_iter().for_each(|old| self.outbox.push(Output::Superseded(old)));
                seat.worker.id
            }
            None if hello.worker.is_none() => self.enrol(hello, offer)?,
            _ => {
                self.outbox.orders(stream).expired = true;
                return Ok(());
            }
        };
        self.fleet.connect(id, stream, hellos);
        self.outbox.orders(stream).worker = Some(id);
        self.resend(stream, id, highest_fence);
        Ok(())
    }

    fn enrol(&mut self, hello: Hello, offer: &Offer) -> Result<WorkerId, Refusal> {
        check_hello(&hello)?;
        if self.state().workers().len() >= limits::WORKERS {
            let message =
                format!("the cluster has its limit of {} workers; stop some first", limits::WORKERS);
            return Err(Refusal::new(Code::Limit, message));
        }
        let id = self.state().counters().worker.next();
        self.journal.emit(Event::WorkerJoined(Worker {
            id,
            instance: hello.instance,
            name: hello.name.into(),
            namespace: hello.namespace.into(),
            app: hello.app.into(),
            labels: hello.labels,
            lease: hello.lease,
            offer: offer.clone(),
            joined_at: self.now.wall,
            drained: false,
            drained_jobs: Vec::new(),
        }));
        self.reseat(id);
        Ok(id)
    }

    /// Repeats what the previous stream may not have delivered. A task is sent again rather than requeued, because
    /// only the worker can be sure that it never had it.
    fn resend(&mut self, stream: StreamId, id: WorkerId, highest_fence: Fence) {
        let Some(seat) = self.fleet.get(id) else { return };
        let mut attempts: Vec<_> = seat.attempts.iter().map(|(fence, held)| (*fence, held.shard)).collect();
        attempts.sort_unstable();
        let orders = self.outbox.orders(stream);
        for (fence, at) in attempts {
            let Some(open) = self.journal.state().runs().get(&at.run) else { continue };
            if fence > highest_fence {
                orders.tasks.push(task(open, at.shard, fence));
            }
            let attempt = open.run.shards.get(at.shard as usize).and_then(|shard| shard.leased());
            if open.run.stopping().is_some() || attempt.is_some_and(|attempt| attempt.timed_out) {
                orders.cancel.push(fence);
            }
        }
    }

    /// Ends a worker's lease for good. Attempts above `highest_fence` never reached it; the others are lost.
    fn dismiss(&mut self, id: WorkerId, highest_fence: Fence, why: &str) {
        let attempts = self.fleet.unseat(id, &mut self.alarms);
        self.router.forget_worker(id);
        self.journal.emit(Event::WorkerLeft(id));
        for (fence, shard) in attempts {
            let outcome = if fence > highest_fence { Outcome::NotStarted } else { Outcome::Lost };
            self.finish(
                shard,
                AttemptResult { fence, outcome, message: why.to_owned(), returned: String::new() },
            );
        }
    }

    fn hear_successes(&mut self, worker: &Arc<Worker>, fences: Vec<Fence>) {
        let mut event = Succeeded::default();
        for fence in fences {
            match self.fleet.release(worker.id, fence, &mut self.alarms) {
                Some(held) => {
                    event.runs.push(held.shard.run);
                    event.shards.push(held.shard.shard);
                }
                None => self.hear_stray(
                    worker,
                    AttemptResult { fence, outcome: Outcome::Succeeded, ..Default::default() },
                ),
            }
        }
        if !event.runs.is_empty() {
            self.touched.extend_from_slice(&event.runs);
            self.journal.emit(Event::Succeeded(event));
        }
    }

    fn hear_update(&mut self, stream: StreamId, worker: WorkerId, update: Update) {
        let Update { fence, checkpoint, progress } = update;
        let fits = checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.len() <= limits::VALUE_BYTES);
        match self.fleet.get(worker).and_then(|seat| seat.attempts.get(&fence)).filter(|_| fits) {
            Some(held) => {
                let saved = Saved { shard: held.shard, checkpoint: checkpoint.map(Into::into), progress };
                self.journal.emit(Event::Saved(saved));
            }
            None if checkpoint.is_some() => self.outbox.orders(stream).refused.push(fence),
            None => {}
        }
    }

    fn hear_output(&mut self, from: &Worker, OutputPiece { fence, offset, data }: OutputPiece) {
        let held_by = |worker| Some(self.fleet.get(worker)?.attempts.get(&fence)?.shard.run);
        let state = self.state();
        let lost = || {
            let run = self.lost.get(&fence)?.run;
            let spec = &state.runs().get(&run).or_else(|| state.revivable().get(&run))?.spec;
            (*spec.namespace == *from.namespace && *spec.app == *from.app).then_some(run)
        };
        let run = held_by(from.id).or_else(|| held_by(self.fleet.holder(from, fence)?)).or_else(lost);
        if let Some(run) = run.filter(|_| data.len() <= self.output_budget.0.min(limits::OUTPUT_BYTES)) {
            self.output_budget.0 -= data.len();
            self.journal.emit(Event::Printed(Printed { run, fence, offset, data }));
        }
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::Invalid, message)
}

fn check_hello(hello: &Hello) -> Result<(), Refusal> {
    let names = [&hello.name, &hello.namespace, &hello.app];
    if hello.instance == 0 {
        return Err(invalid("a worker's instance must be a random number other than 0"));
    }
    if names
        .iter()
        .any(|name| name.is_empty() || name.len() > limits::NAME_BYTES || name.contains(char::is_control))
    {
        return Err(invalid(
            "a worker's name, namespace and app must each be 1 to 255 bytes, with no control character",
        ));
    }
    if !(limits::LEASE_MIN..=limits::LEASE_MAX).contains(&hello.lease) {
        let (lease, least, most) = (hello.lease, limits::LEASE_MIN, limits::LEASE_MAX);
        return Err(invalid(format!("a lease of {lease} is out of range: choose from {least} to {most}")));
    }
    check_size("labels", hello.labels.iter().map(|(key, value)| key.len() + value.len()).sum())
}

fn check_offer(offer: Option<&Offer>) -> Result<(), Refusal> {
    let Some(offer) = offer else { return Ok(()) };
    if offer.slots > limits::SLOTS {
        return Err(invalid(format!(
            "{} slots are over the limit of {} a worker",
            offer.slots,
            limits::SLOTS
        )));
    }
    check_size("handler names", offer.handlers.keys().map(String::len).sum())
}

fn check_size(what: &str, bytes: usize) -> Result<(), Refusal> {
    if bytes > DESCRIPTION_BYTES {
        return Err(invalid(format!(
            "the worker's {what} are {bytes} bytes, over the limit of {DESCRIPTION_BYTES}"
        )));
    }
    Ok(())
}
