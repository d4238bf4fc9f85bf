//! All policy. The planner runs on the leader alone, and is synchronous and pure: inputs and the time go in, events
//! and outputs come out.
//!
//! It applies each event at once to a working copy of `State`, so it keeps deciding while earlier batches
//! replicate. Its outputs wait until the batch that they rest on has applied. Everything else in it is an index
//! that a new leader rebuilds from `State`, so on losing leadership it is simply dropped.
//!
//! The way of one fire: `timers` says that a job is due; `fire` gives the instant its verdict, by `misfire` and
//! `overlap`; `runs` admits the run; `dispatch` leases its shards to the workers that `route` picks; `reports`
//! hears the results; `attempts` retries or fails over; `runs` ends the run; `workflow` calls its children.

mod alarms;
mod apply;
mod attempts;
mod calls;
mod dispatch;
mod explain;
mod fire;
mod fleet;
mod graph;
mod journal;
mod misfire;
mod outbox;
mod overlap;
mod params;
mod queues;
mod recovery;
mod reports;
mod retry;
mod review;
mod route;
mod runs;
mod shared;
mod timers;
mod timetables;
mod triggers;
mod workflow;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use explain::{Wait, find_channel, find_job, wait_of};
pub use fleet::Presence;
pub use graph::check_cycles;
pub use review::{Change, review};
pub use timetables::timetable;

use crate::event::{Batch, ShardRef};
use crate::id::{Fence, JobId, RunId};
use crate::message::{Input, Output};
use crate::state::State;
use crate::time::{MonoTime, Now, Span, WallTime};

/// The longest that the planner asks to sleep, and how often it looks for expired leases.
const PULSE: Span = Span::from_millis(100);
/// A pause or a commit that takes longer than this is a stall: what the planner knows of its workers is stale.
const STALL: Span = Span::from_millis(500);
/// Cuts that may be replicating at once. Beyond it, waiting makes the next batch larger, which is cheaper.
const UNCONFIRMED_CUTS: usize = 4;
/// Shards fired, alarms rung or tasks leased in one tick, so that results and calls get through in between.
const SLICE: usize = 2048;
/// A message to a worker and its answer cost as much as ten runs, so with many workers a slice grows to give each
/// this many tasks, up to `SLICE_MAX`.
const TASKS_A_MESSAGE: usize = 32;
const SLICE_MAX: usize = 16 * SLICE;
/// About as many results as the planner hears in a millisecond.
const RESULTS_A_MILLISECOND: usize = 1024;

pub struct Planner {
    journal: journal::Journal,
    outbox: outbox::Outbox,
    /// The latest reading handed in.
    now: Now,
    /// When the planner took over, or last came out of a stall.
    steady_since: MonoTime,
    next_pulse: MonoTime,

    timers: timers::Timers,
    timetables: timetables::Timetables,
    /// Jobs whose overdue instant waits on results that the cluster itself delayed, and since when.
    deferred: FxHashMap<JobId, WallTime>,
    alarms: alarms::Alarms,
    links: workflow::Links,

    /// Open runs whose turn has come.
    admitted: FxHashSet<RunId>,
    /// Runs whose shards have changed since they were last looked at.
    touched: Vec<RunId>,
    /// Lost attempts whose result would still count.
    lost: FxHashMap<Fence, ShardRef>,
    queues: queues::Queues,
    fleet: fleet::Fleet,
    router: route::Router,
    output_budget: reports::OutputBudget,
}

impl Planner {
    /// Takes over. `state` is the applied state just after this leader's `State::new_epoch` batch was accepted.
    pub fn new(state: State, now: Now, seed: u64) -> Planner {
        let mut planner = Planner {
            journal: journal::Journal::new(state.clone(), now.wall),
            outbox: Default::default(),
            now,
            steady_since: now.mono,
            next_pulse: now.mono + PULSE,
            timers: Default::default(),
            timetables: Default::default(),
            deferred: Default::default(),
            alarms: Default::default(),
            links: Default::default(),
            admitted: Default::default(),
            touched: Vec::new(),
            lost: Default::default(),
            queues: Default::default(),
            fleet: Default::default(),
            router: route::Router::new(seed),
            output_budget: Default::default(),
        };
        for worker in state.workers().values() {
            planner.fleet.seat(worker.clone(), now.mono);
        }
        for job in state.jobs().values() {
            planner.timers.arm(job);
            planner.links.add(&state, job);
            planner.watch_joins(job);
        }
        planner.recover_runs(&state);
        planner
    }

    /// The working copy, which is ahead of the applied state. Nothing read here may leave the leader.
    fn state(&self) -> &State {
        self.journal.state()
    }

    /// Takes one input.
    pub fn step(&mut self, input: Input, now: Now) {
        self.observe(now);
        match input {
            Input::Report(stream, report) => self.hear(stream, *report),
            Input::Closed(stream) => self.fleet.disconnect(stream, now.mono),
            Input::Call(ticket, call) => self.answer(ticket, *call),
        }
        self.advance_runs();
    }

    /// Does one slice of what has come due, and leases what can be leased.
    pub fn tick(&mut self, now: Now) {
        self.observe(now);
        if now.mono >= self.next_pulse {
            self.next_pulse = now.mono + PULSE;
            self.expire_workers();
            self.forget_replies();
            self.output_budget = Default::default();
            self.timers.tidy(self.journal.state());
        }
        if self.may_start() {
            self.fire_due();
            self.ring_alarms();
        }
        self.advance_runs();
        // A deadline that has passed must be heard before the run that it forbids is started.
        if self.may_start() && self.alarms.next().is_none_or(|at| at > now.wall) {
            self.dispatch();
            self.advance_runs();
        }
    }

    /// Everything decided since the last cut, as batches to propose in order. No batch at all means that there are
    /// only outputs, which need a quorum check that begins after this call.
    pub fn cut(&mut self, now: Now) -> Option<Vec<Arc<Batch>>> {
        let batches = self.journal.cut();
        if batches.is_empty() && self.outbox.is_empty() {
            return None;
        }
        self.outbox.seal(now.mono);
        Some(batches)
    }

    /// The oldest unconfirmed cut has applied, or passed its quorum check: its outputs may leave now. If it
    /// failed instead, drop the planner and begin a new epoch.
    pub fn confirm(&mut self, now: Now) -> Vec<Output> {
        if self.is_stalled(now) {
            self.recover(now.mono);
        }
        self.outbox.release()
    }

    /// While this holds, call only `confirm`. Deciding on would mistake the cluster's delay for the jobs' own.
    pub fn is_congested(&self, now: Now) -> bool {
        self.outbox.unconfirmed() >= UNCONFIRMED_CUTS || self.is_stalled(now)
    }

    /// The time by which to tick again.
    pub fn next_wake(&self, now: Now) -> WallTime {
        let pulse = now.wall + self.next_pulse.since(now.mono);
        if !self.may_start() {
            return pulse;
        }
        let at_once = (self.queues.has_work() || self.fleet.has_news()).then_some(now.wall);
        [self.timers.next(), self.alarms.next(), at_once].into_iter().flatten().fold(pulse, WallTime::min)
    }

    /// How long to go on taking inputs that are waiting, before the next tick. It is enough for a slice's results: with
    /// fewer, each tick would refill a slot or two on every worker, and a backlog would be served in tiny messages,
    /// too slowly ever to clear.
    pub fn intake(&self) -> Span {
        Span::from_millis((self.slice() / RESULTS_A_MILLISECOND) as u64)
    }

    /// What only the leader knows about each worker.
    pub fn presence(&self, now: Now) -> Vec<Presence> {
        self.fleet.presence(now.mono)
    }

    fn slice(&self) -> usize {
        (TASKS_A_MESSAGE * self.state().workers().len()).clamp(SLICE, SLICE_MAX)
    }

    fn may_start(&self) -> bool {
        self.now.trusted && self.state().counters().held_since.is_none()
    }

    fn is_stalled(&self, now: Now) -> bool {
        self.outbox.oldest().is_some_and(|cut_at| now.mono.since(cut_at) > STALL)
    }

    fn observe(&mut self, now: Now) {
        if now.mono.since(self.now.mono) > STALL || now.trusted != self.now.trusted {
            self.recover(now.mono);
        }
        self.now = now;
        self.journal.set_time(now.wall);
    }

    /// Heartbeats and results may be waiting unread, so nobody is to be blamed for the silence.
    fn recover(&mut self, now: MonoTime) {
        self.steady_since = now;
        self.fleet.renew_all(now);
    }
}
