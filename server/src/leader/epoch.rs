//! One planner, from its epoch's first batch until anything goes wrong.
//!
//! The loop feeds the planner, cuts what it decided and proposes it, without waiting for earlier cuts. Outputs leave
//! when their cut is confirmed, strictly in order. There is no recovery here: one refused or ignored batch ends the
//! epoch, and with it every stream and every call that still waits.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use sched_core::event::Batch;
use sched_core::message::{Input, Output, StreamId, Ticket};
use sched_core::planner::Planner;
use sched_core::state::State;
use tokio::sync::mpsc;

use super::mailbox::{Answer, Delivery, Finished, Mailbox, Message, Phase};
use super::proposer::Proposer;

/// How often a congested planner is asked again even though nothing has finished.
const CONGESTED_WAIT: Duration = Duration::from_millis(100);

pub struct Epoch {
    planner: Planner,
    number: u64,
    proposer: Proposer,
    mailbox: Arc<Mailbox>,
    streams: FxHashMap<StreamId, mpsc::Sender<Delivery>>,
    answers: FxHashMap<Ticket, Answer>,
    last_ticket: u64,
    cuts: VecDeque<Cut>,
    /// The number of the first of `cuts`.
    confirmed: u64,
}

struct Cut {
    unfinished: usize,
    batches: u64,
    proposed: Instant,
}

impl Epoch {
    /// `state` is the applied state just after the epoch's first batch.
    pub fn new(state: State, proposer: Proposer, mailbox: Arc<Mailbox>) -> Epoch {
        Epoch {
            number: state.counters().epoch,
            planner: Planner::new(state, proposer.clock.now(), rand::random()),
            proposer,
            mailbox,
            streams: FxHashMap::default(),
            answers: FxHashMap::default(),
            last_ticket: 0,
            cuts: VecDeque::new(),
            confirmed: 0,
        }
    }

    pub fn run(&mut self) {
        while self.turn().is_continue() {}
        self.streams.clear();
        self.answers.clear();
    }

    fn turn(&mut self) -> ControlFlow<()> {
        let (finished, phase) = self.mailbox.take_finished();
        finished.into_iter().try_for_each(|finished| self.finish(finished))?;
        if phase == Phase::Closed || (phase == Phase::Retiring && self.cuts.is_empty()) {
            return ControlFlow::Break(());
        }
        let clock = self.proposer.clock.clone();
        if phase == Phase::Retiring || self.planner.is_congested(clock.now()) {
            self.mailbox.wait(CONGESTED_WAIT, phase, false);
            return ControlFlow::Continue(());
        }

        let (began, intake) = (Instant::now(), Duration::from(self.planner.intake()));
        while began.elapsed() < intake
            && let Some(message) = self.mailbox.take_message()
        {
            self.take(message);
        }
        self.planner.tick(clock.now());
        if let Some(batches) = self.planner.cut(clock.now()) {
            self.propose(batches);
        }
        self.mailbox.wait(clock.until(self.planner.next_wake(clock.now())), phase, true);
        ControlFlow::Continue(())
    }

    fn take(&mut self, message: Message) {
        let now = self.proposer.clock.now();
        match message {
            Message::Opened(stream, deliveries) => drop(self.streams.insert(stream, deliveries)),
            Message::Report(stream, report) => {
                if self.streams.contains_key(&stream) {
                    self.planner.step(Input::Report(stream, report), now);
                }
            }
            Message::Closed(stream) => {
                self.streams.remove(&stream);
                self.planner.step(Input::Closed(stream), now);
            }
            Message::Call(call, answer) => {
                self.last_ticket += 1;
                self.answers.insert(Ticket(self.last_ticket), answer);
                self.planner.step(Input::Call(Ticket(self.last_ticket), call), now);
            }
            Message::Presence(answer) => drop(answer.send(self.planner.presence(now))),
        }
    }

    fn propose(&mut self, batches: Vec<Arc<Batch>>) {
        let cut = self.confirmed + self.cuts.len() as u64;
        let count = batches.len();
        self.cuts.push_back(Cut {
            unfinished: count.max(1),
            batches: count as u64,
            proposed: Instant::now(),
        });
        let report = || {
            let mailbox = self.mailbox.clone();
            move |accepted| mailbox.finish(Finished { cut, accepted })
        };
        if batches.is_empty() {
            self.proposer.check_quorum(self.number, report());
        }
        batches.into_iter().for_each(|batch| self.proposer.propose(batch, report()));
    }

    fn finish(&mut self, finished: Finished) -> ControlFlow<()> {
        if !finished.accepted {
            return ControlFlow::Break(());
        }
        self.cuts[(finished.cut - self.confirmed) as usize].unfinished -= 1;
        while let Some(cut) = self.cuts.pop_front_if(|cut| cut.unfinished == 0) {
            self.confirmed += 1;
            self.proposer.count_commits(cut.batches, cut.proposed.elapsed());
            for output in self.planner.confirm(self.proposer.clock.now()) {
                self.release(output);
            }
        }
        ControlFlow::Continue(())
    }

    fn release(&mut self, output: Output) {
        let (stream, delivery) = match output {
            Output::Orders(stream, orders) => (stream, Delivery::Orders(orders)),
            Output::Refused(stream, refusal) => (stream, Delivery::Refused(refusal)),
            Output::Superseded(stream) => (stream, Delivery::Superseded),
            Output::Reply(ticket, reply) => {
                self.answers.remove(&ticket).map(|answer| answer.send(Some(reply)));
                return;
            }
        };
        // Orders must arrive with none missing, so a stream that cannot take one gets no more.
        if self.streams.get(&stream).is_some_and(|deliveries| deliveries.try_send(delivery).is_err()) {
            self.take(Message::Closed(stream));
        }
    }
}
