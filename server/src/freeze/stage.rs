//! A leader without a network or a disk, on a clock of its own, with workers that do as they are told.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::EntryPayload;
use sched_core::event::{Audited, Batch};
use sched_core::id::Fence;
use sched_core::limits::LEASE_MAX;
use sched_core::message::{Call, Hello, Input, Output, Report, Request, StreamId, Task, Ticket};
use sched_core::model::{Offer, Reply, RequestKey};
use sched_core::planner::Planner;
use sched_core::state::{Record, State};
use sched_core::time::{MonoTime, Now, Span, WallTime};

use crate::raft::{Command, Membership, Proposal};

/// Monday, 6 January 2020.
const START: WallTime = WallTime(1_578_268_800_000);

type Payload = EntryPayload<Command, Membership>;

pub struct Stage {
    pub state: State,
    /// Each entry from index 1, with what applying it gave to history.
    pub log: Vec<(Payload, Vec<Record>)>,
    planner: Planner,
    now: Now,
    /// Numbers tickets, streams and reports.
    serial: u64,
    tasks: Vec<(StreamId, Task)>,
    reply: Option<Reply>,
}

impl Stage {
    /// It has no leader until `take_over`.
    pub fn new() -> Stage {
        let now = Now { wall: START, mono: MonoTime(0), trusted: true };
        let (state, planner) = (State::default(), Planner::new(State::default(), now, 1));
        Stage { state, log: Vec::new(), planner, now, serial: 0, tasks: Vec::new(), reply: None }
    }

    pub fn index(&self) -> u64 {
        self.log.len() as u64
    }

    pub fn now(&self) -> WallTime {
        self.now.wall
    }

    pub fn append(&mut self, payload: Payload) {
        self.log.push((payload, Vec::new()));
    }

    pub fn take_over(&mut self) {
        self.commit(self.state.new_epoch());
        self.planner = Planner::new(self.state.clone(), self.now, 1);
        self.tasks.clear();
    }

    /// Moves the clock in one step. To the planner a long step is a stall, in which no lease ends.
    pub fn pass(&mut self, span: Span) {
        (self.now.wall, self.now.mono) = (self.now.wall + span, self.now.mono + span);
        self.settle();
    }

    /// Moves the clock as it moves for a leader that is awake.
    pub fn wait(&mut self, seconds: u64) {
        (0..4 * seconds).for_each(|_| self.pass(Span::from_millis(250)));
    }

    /// Makes a call that must be accepted.
    pub fn call(&mut self, namespace: &str, summary: &str, request: Request) -> Reply {
        let key = Some(RequestKey::new("keeper", &self.serial.to_string()));
        let audit =
            Some(Audited { by: "keeper".into(), namespace: namespace.into(), summary: summary.into() });
        self.step(Call { key, fingerprint: self.serial, by: "keeper".into(), audit, request });
        self.pass(Span::from_millis(7));
        let reply = self.reply.take().unwrap();
        assert_eq!(reply.refusal, None, "{summary}");
        reply
    }

    /// Hands in a call that leaves no trace but its effect, and does not wait for that.
    pub fn slip_in(&mut self, request: Request) {
        self.step(Call { key: None, fingerprint: 0, by: "keeper".into(), audit: None, request });
    }

    /// Commits a call as if it were the first part of a large decision, whose leader fell before the rest.
    pub fn fall_during(&mut self, request: Request) {
        self.slip_in(request);
        for batch in self.planner.cut(self.now).unwrap() {
            let mut part = Batch::clone(&batch);
            part.staged = true;
            self.commit(Arc::new(part));
        }
    }

    /// Starts a worker of the default app that has every handler.
    pub fn join(&mut self, namespace: &str, name: &str) -> StreamId {
        self.serial += 1;
        let hello = Hello {
            instance: self.serial,
            name: name.into(),
            namespace: namespace.into(),
            app: "default".into(),
            labels: BTreeMap::from([("disk".into(), "ssd".into())]),
            lease: LEASE_MAX,
            ..Hello::default()
        };
        let stream = StreamId(self.serial);
        self.report(
            stream,
            Report { hello: Some(hello), offer: Some(Stage::offer(2000)), ..Report::default() },
        );
        stream
    }

    pub fn offer(slots: u32) -> Offer {
        let handlers = BTreeMap::from([(Offer::ANY_HANDLER.into(), 0)]);
        Offer {
            slots,
            handlers,
            commands: true,
            http: true,
            cpu_millis: 2000,
            memory_bytes: 1 << 30,
            draining: false,
        }
    }

    pub fn report(&mut self, stream: StreamId, report: Report) {
        self.serial += 1;
        self.planner
            .step(Input::Report(stream, Box::new(Report { number: self.serial, ..report })), self.now);
        self.pass(Span::from_millis(3));
    }

    /// Takes the attempts at a job that workers have been given, of which there must be some.
    pub fn take_attempts(&mut self, job: &str) -> Vec<(StreamId, Fence)> {
        let taken = self.tasks.extract_if(.., |(_, task)| *task.spec.name == *job);
        let attempts: Vec<_> = taken.map(|(stream, task)| (stream, task.fence)).collect();
        assert!(!attempts.is_empty(), "no worker has an attempt at {job}");
        attempts
    }

    fn step(&mut self, call: Call) {
        self.serial += 1;
        self.planner.step(Input::Call(Ticket(self.serial), Box::new(call)), self.now);
    }

    fn settle(&mut self) {
        loop {
            self.planner.tick(self.now);
            let Some(batches) = self.planner.cut(self.now) else { return };
            batches.into_iter().for_each(|batch| self.commit(batch));
            for output in self.planner.confirm(self.now) {
                match output {
                    Output::Orders(stream, orders) => {
                        self.tasks.extend(orders.tasks.into_iter().map(|task| (stream, task)))
                    }
                    Output::Reply(_, reply) => self.reply = Some(reply),
                    refusal => panic!("{refusal:?}"),
                }
            }
        }
    }

    fn commit(&mut self, batch: Arc<Batch>) {
        let mut records = Vec::new();
        assert!(self.state.apply(&batch, &mut records));
        self.log.push((EntryPayload::Normal(Command::Batch(Proposal::new(batch))), records));
    }
}
