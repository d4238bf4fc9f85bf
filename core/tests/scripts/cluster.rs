//! A planner with a log that commits at once, a replica, a scripted clock and scripted workers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use prost::Message;
use sched_core::event::Batch;
use sched_core::id::{Fence, JobId, WorkerId};
use sched_core::message::{Call, Hello, Input, Orders, Output, Report, Request, StreamId, Ticket};
use sched_core::model::{Offer, RequestKey};
use sched_core::planner::Planner;
use sched_core::state::{Record, SnapshotReader, State};
use sched_core::time::{MonoTime, Now, Span, WallTime};

use crate::show;

pub struct Worker {
    pub hello: Hello,
    pub offer: Offer,
    pub stream: Option<StreamId>,
    /// It neither speaks nor listens.
    pub frozen: bool,
    /// If set, each task succeeds by itself after this long.
    pub takes: Option<Span>,
    pub finishing: Vec<(WallTime, Fence)>,
    pub spoke_at: MonoTime,
}

pub struct Cluster {
    pub now: Now,
    pub state: State,
    /// Fed with the batches' bytes, and restarted from a snapshot at each takeover.
    replica: State,
    pub planner: Planner,
    /// Cuts that wait, while commits are stalled.
    pub stalled: Option<VecDeque<Vec<Arc<Batch>>>>,
    pub workers: BTreeMap<String, Worker>,
    /// Who was given each fence.
    pub fences: BTreeMap<Fence, String>,
    pub history: Vec<Record>,
    pub names: BTreeMap<JobId, String>,
    pub serial: u64,
    pub lines: Vec<String>,
}

impl Cluster {
    pub fn new() -> Cluster {
        let wall = "2027-03-01T09:00:00Z".parse::<jiff::Timestamp>().unwrap().into();
        let now = Now { wall, mono: MonoTime(0), trusted: true };
        let mut cluster = Cluster {
            now,
            state: State::default(),
            replica: State::default(),
            planner: Planner::new(State::default(), now, 0),
            stalled: None,
            workers: BTreeMap::new(),
            fences: BTreeMap::new(),
            history: Vec::new(),
            names: BTreeMap::new(),
            serial: 0,
            lines: Vec::new(),
        };
        cluster.take_over();
        // Stories begin on a leader that has been steady for a while.
        cluster.now.wall = wall - Span::from_secs(5);
        cluster.wait(Span::from_secs(5));
        cluster
    }

    pub fn say(&mut self, line: String) {
        self.lines.push(format!("{} {line}", show::time(self.now.wall)));
    }

    /// A new leader, which starts from a snapshot. Whatever was not committed is gone, and every stream is down.
    pub fn take_over(&mut self) {
        let mut reader = SnapshotReader::default();
        self.state.snapshot().for_each(|item| reader.push(&item).unwrap());
        self.replica = reader.finish();
        self.stalled = None;
        self.commit(&self.state.new_epoch());
        assert_eq!(self.replica, self.state);
        self.planner = Planner::new(self.replica.clone(), self.now, 7);
        self.workers.values_mut().for_each(|worker| worker.stream = None);
    }

    fn commit(&mut self, batch: &Arc<Batch>) {
        let (mut records, mut replica_records) = (Vec::new(), Vec::new());
        assert!(self.state.apply(batch, &mut records));
        assert!(
            self.replica
                .apply(&Arc::new(Batch::from_bytes(&batch.encode_to_vec()).unwrap()), &mut replica_records)
        );
        assert_eq!(records, replica_records);
        for record in records {
            if let Record::Job { job, spec, .. } = &record {
                self.names.insert(*job, spec.name.to_string());
            }
            show::record(&record).into_iter().for_each(|line| self.say(line));
            self.history.push(record);
        }
    }

    /// Ticks, commits and delivers until nothing more happens at this moment.
    pub fn settle(&mut self) {
        while !self.planner.is_congested(self.now) {
            self.planner.tick(self.now);
            let cut = self.planner.cut(self.now);
            let idle = cut.is_none();
            match (&mut self.stalled, cut) {
                (Some(stalled), cut) => stalled.extend(cut),
                (None, Some(batches)) => self.confirm(batches),
                (None, None) => {}
            }
            if !self.speak() && idle && self.planner.next_wake(self.now) > self.now.wall {
                return;
            }
        }
    }

    pub fn confirm(&mut self, batches: Vec<Arc<Batch>>) {
        batches.iter().for_each(|batch| self.commit(batch));
        for output in self.planner.confirm(self.now) {
            match output {
                Output::Orders(stream, orders) => self.deliver(stream, orders),
                Output::Refused(_, refusal) => self.say(format!("stream refused: {refusal}")),
                Output::Superseded(_) => self.say("a stream is superseded".to_owned()),
                Output::Reply(_, reply) => self.lines.push(show::reply(&reply)),
            }
        }
    }

    fn deliver(&mut self, stream: StreamId, orders: Orders) {
        let listening =
            |(_, worker): &(&String, &mut Worker)| worker.stream == Some(stream) && !worker.frozen;
        let Some((name, worker)) = self.workers.iter_mut().find(listening) else { return };
        worker.hello.worker = orders.worker.or(worker.hello.worker);
        for task in &orders.tasks {
            assert!(task.fence > worker.hello.highest_fence, "a task came twice or out of order");
            worker.hello.highest_fence = task.fence;
            worker.finishing.extend(worker.takes.map(|takes| (self.now.wall + takes, task.fence)));
            self.fences.insert(task.fence, name.clone());
        }
        let name = name.clone();
        if orders.expired {
            self.serial += 1;
            (worker.hello.instance, worker.hello.worker, worker.stream) = (self.serial, None, None);
        }
        show::orders(&orders).into_iter().for_each(|line| self.say(format!("{name} {line}")));
        if orders.expired {
            self.connect(&name);
        }
    }

    /// Sends the heartbeats and results that are due, and says whether there were any.
    fn speak(&mut self) -> bool {
        let (now, mut reports) = (self.now, Vec::new());
        for (name, worker) in
            self.workers.iter_mut().filter(|(_, worker)| worker.stream.is_some() && !worker.frozen)
        {
            let done = worker.finishing.extract_if(.., |(at, _)| *at <= now.wall);
            let succeeded: Vec<Fence> = done.map(|(_, fence)| fence).collect();
            if !succeeded.is_empty() || now.mono.since(worker.spoke_at) >= Span::from_secs(1) {
                reports.push((name.clone(), Report { succeeded, ..Report::default() }));
            }
        }
        let spoke = !reports.is_empty();
        reports.into_iter().for_each(|(name, report)| self.report(&name, report));
        spoke
    }

    pub fn report(&mut self, name: &str, mut report: Report) {
        let worker = self.workers.get_mut(name).expect("no such worker");
        self.serial += 1;
        (worker.spoke_at, report.number) = (self.now.mono, self.serial);
        self.planner.step(Input::Report(worker.stream.expect("no stream"), Box::new(report)), self.now);
    }

    pub fn connect(&mut self, name: &str) {
        let worker = self.workers.get_mut(name).expect("no such worker");
        self.serial += 1;
        (worker.stream, worker.frozen, worker.hello.stream) =
            (Some(StreamId(self.serial)), false, self.serial);
        let report = Report {
            hello: Some(worker.hello.clone()),
            offer: Some(worker.offer.clone()),
            ..Report::default()
        };
        self.report(name, report);
    }

    pub fn worker_id(&self, name: &str) -> WorkerId {
        self.workers[name].hello.worker.expect("not yet welcomed")
    }

    pub fn call(&mut self, id: Option<&str>, request: Request) {
        self.serial += 1;
        let key = RequestKey::new("ops", id.unwrap_or(&self.serial.to_string()));
        let call = Call { key: Some(key), fingerprint: 0, by: "ops".into(), audit: None, request };
        self.planner.step(Input::Call(Ticket(self.serial), Box::new(call)), self.now);
    }

    /// Moves both clocks, with nobody looking.
    pub fn leap(&mut self, span: Span) {
        (self.now.wall, self.now.mono) = (self.now.wall + span, self.now.mono + span);
    }

    pub fn wait(&mut self, span: Span) {
        let end = self.now.wall + span;
        while self.now.wall < end {
            let finishing = self.workers.values().flat_map(|worker| &worker.finishing).map(|(at, _)| *at);
            let wakes = finishing.chain([self.planner.next_wake(self.now)]).filter(|at| *at > self.now.wall);
            let next = wakes.fold(end.min(self.now.wall + Span::from_millis(100)), WallTime::min);
            self.leap(next.since(self.now.wall));
            self.settle();
        }
    }
}
