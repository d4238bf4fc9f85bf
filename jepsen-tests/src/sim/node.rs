//! A node: its replica, its guarded clock, and the loop that drives a planner while it believes that it leads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use sched_core::clock::{ClockGuard, Reading, Sample};
use sched_core::event::Batch;
use sched_core::id::RunId;
use sched_core::message::{Input, Output};
use sched_core::planner::Planner;
use sched_core::state::{Record, State};
use sched_core::time::{MonoTime, Now, Span, WallTime};
use sched_server::worker_messages;

use super::{BEGAN, CLOCK_TOLERANCE, World, convert};
use crate::evidence::{Ms, Run};

/// How long a leader whose clock is in doubt waits before it hands over.
const HANDOVER: Ms = 400;

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    Running,
    Frozen,
    Dead,
}

pub struct Node {
    pub life: Life,
    pub state: State,
    pub applied: usize,
    /// These two are on its disk, each with the log index that it reaches.
    pub snapshot: (usize, Arc<[Vec<u8>]>),
    pub history: (usize, BTreeMap<RunId, Record>),
    pub clock_offset: Ms,
    /// What each commit takes beyond the network.
    pub disk_delay: Ms,
    pub reign: Option<Reign>,
    /// Batches that it has proposed and that are not committed. They may outlive it.
    pub proposed: VecDeque<Arc<Batch>>,
    guard: ClockGuard,
    booted: Ms,
    wakes_at: Ms,
}

pub struct Reign {
    term: u64,
    /// Differs for each planner, and ties streams to it.
    pub serial: u64,
    /// Absent until its epoch is open.
    planner: Option<Planner>,
    pub inbox: VecDeque<Input>,
    waits: VecDeque<(Ms, Wait)>,
    trusted_at: Ms,
}

/// What a leader needs a quorum for.
pub enum Wait {
    Epoch,
    Cut { batches: usize },
    Read { call: usize },
}

impl Node {
    pub fn new(index: usize, count: usize) -> Node {
        let booted = BEGAN - 1_000_000 * (index as Ms + 1);
        let reading = Reading { wall: WallTime(BEGAN), mono: MonoTime((BEGAN - booted) as u64) };
        Node {
            life: Life::Running,
            state: State::default(),
            applied: 0,
            snapshot: Default::default(),
            history: Default::default(),
            clock_offset: 0,
            disk_delay: 0,
            reign: None,
            proposed: VecDeque::new(),
            guard: guard(index, count, reading),
            booted,
            wakes_at: Ms::MAX,
        }
    }

    pub fn is_running(&self) -> bool {
        self.life == Life::Running
    }

    /// The serial number of its planner, if it has one.
    pub fn serving(&self) -> Option<u64> {
        self.reign.as_ref().filter(|reign| reign.planner.is_some()).map(|reign| reign.serial)
    }

    /// What a list of runs would show: so many of the newest in history, and all that are open.
    pub fn runs(&self, newest: usize) -> Vec<Run> {
        let ended = self.history.1.values().rev().take(newest).filter_map(convert::record);
        let open = self.state.runs().values().map(|open| convert::run(&open.spec, &open.run));
        let growing = self.state.jobs().values().filter_map(|job| Some(convert::gap(&job.spec, job.gap()?)));
        let by_id: BTreeMap<u64, Run> = ended.chain(open).chain(growing).map(|run| (run.id, run)).collect();
        by_id.into_values().collect()
    }

    fn reading(&self, now: Ms) -> Reading {
        Reading { wall: WallTime(now + self.clock_offset), mono: MonoTime((now - self.booted) as u64) }
    }

    fn now(&mut self, now: Ms) -> Now {
        self.guard.read(self.reading(now))
    }
}

fn guard(index: usize, count: usize, reading: Reading) -> ClockGuard {
    let mut guard = ClockGuard::new(Span::from_millis(CLOCK_TOLERANCE as u64), reading);
    guard.set_peers((0..count as u64).filter(|peer| *peer != index as u64));
    guard
}

impl World {
    pub(super) fn kill(&mut self, index: usize) {
        self.abdicate(index);
        self.nodes[index].life = Life::Dead;
    }

    /// Starts a dead node from its disk, or thaws a frozen one.
    pub(super) fn revive(&mut self, index: usize) {
        if std::mem::replace(&mut self.nodes[index].life, Life::Running) == Life::Dead {
            self.nodes[index].guard = guard(index, self.nodes.len(), self.nodes[index].reading(self.now));
            self.load_snapshot(index);
        }
        self.wake(index, 0);
    }

    pub(super) fn probe_clocks(&mut self, index: usize) {
        let asked = self.nodes[index].now(self.now).mono;
        for peer in 0..self.nodes.len() {
            if self.are_in_touch(index, peer) {
                let wall = self.nodes[peer].reading(self.now).wall;
                self.nodes[index].guard.hear(peer as u64, Sample { wall, asked, answered: asked });
            }
        }
    }

    /// Its state may lag, in which case its new epoch is ignored and it begins another.
    pub(super) fn begin_epoch(&mut self, index: usize) {
        self.abdicate(index);
        let (node, term, serial) = (&mut self.nodes[index], self.log.term, self.events);
        let (inbox, waits) = Default::default();
        node.reign = Some(Reign { term, serial, planner: None, inbox, waits, trusted_at: self.now });
        node.proposed.push_back(node.state.new_epoch());
        self.await_quorum(index, Wait::Epoch);
    }

    pub(super) fn abdicate(&mut self, index: usize) {
        if let Some(reign) = self.nodes[index].reign.take() {
            self.end_streams_of(reign.serial);
        }
    }

    pub(super) fn await_quorum(&mut self, index: usize, wait: Wait) {
        let delay = self.latency()
            + self.latency()
            + if matches!(wait, Wait::Read { .. }) { 0 } else { self.nodes[index].disk_delay };
        if let Some(reign) = &mut self.nodes[index].reign {
            reign.waits.push_back((self.now + delay, wait));
        }
        self.wake(index, delay);
    }

    pub(super) fn wake(&mut self, index: usize, delay: Ms) {
        let (node, at) = (&mut self.nodes[index], self.now + delay);
        if at < node.wakes_at {
            node.wakes_at = at;
            self.at(at, move |world| {
                if world.nodes[index].wakes_at == at {
                    world.nodes[index].wakes_at = Ms::MAX;
                    world.lead(index);
                }
            });
        }
    }

    pub(super) fn busy_slots(&mut self, index: usize) -> u32 {
        let now = self.nodes[index].now(self.now);
        let planner = self.nodes[index].reign.as_ref().and_then(|reign| reign.planner.as_ref());
        planner.iter().flat_map(|planner| planner.presence(now)).map(|presence| presence.busy).sum()
    }

    fn lead(&mut self, index: usize) {
        if !self.nodes[index].is_running() {
            return;
        }
        while let Some(wait) = self.next_granted(index) {
            self.proceed(index, wait);
        }
        let (node, now) = (&mut self.nodes[index], self.now);
        let reading = node.now(now);
        let Some(reign) = &mut node.reign else { return };
        let mut sleep = reign.waits.front().map_or(100, |(due, _)| if *due > now { due - now } else { 50 });
        let mut cut = None;
        if let Some(planner) = reign.planner.as_mut().filter(|planner| !planner.is_congested(reading)) {
            reign.inbox.drain(..).for_each(|input| planner.step(input, reading));
            planner.tick(reading);
            cut = planner.cut(reading);
            sleep = sleep.min(planner.next_wake(reading).0 - reading.wall.0);
        }
        if reading.trusted {
            reign.trusted_at = now;
        }
        let hands_over = now - reign.trusted_at > HANDOVER && reign.term == self.log.term;
        if let Some(batches) = cut {
            let wait = Wait::Cut { batches: batches.len() };
            node.proposed.extend(batches);
            self.await_quorum(index, wait);
        }
        if hands_over && self.has_quorum(index) {
            self.elect_other_than(Some(index));
        }
        self.wake(index, sleep.max(1));
    }

    fn next_granted(&mut self, index: usize) -> Option<Wait> {
        let (has_quorum, now, term) = (self.has_quorum(index), self.now, self.log.term);
        let node = &mut self.nodes[index];
        let may_lead = has_quorum && node.guard.has_been_trusted();
        let reign = node.reign.as_mut().filter(|reign| reign.term == term && may_lead)?;
        reign.waits.pop_front_if(|(due, _)| *due <= now).map(|(_, wait)| wait)
    }

    fn proceed(&mut self, index: usize, wait: Wait) {
        let count = match wait {
            Wait::Read { call } => return self.read(index, call),
            Wait::Epoch => 1,
            Wait::Cut { batches } => batches,
        };
        // Raft may refuse one proposal and commit those that follow it.
        let refused = count > 0 && self.is_faulty() && self.dice.random_ratio(1, 1000);
        let proposed = &mut self.nodes[index].proposed;
        let taken = if refused { proposed.len() } else { count };
        proposed.drain(..taken).skip(refused.into()).for_each(|batch| self.log.commit(&batch));
        if !self.catch_up(index) || refused {
            self.nodes[index].proposed.clear();
            return self.begin_epoch(index);
        }
        let (node, seed) = (&mut self.nodes[index], self.dice.random());
        let now = node.now(self.now);
        let Some(reign) = &mut node.reign else { return };
        let Some(planner) = &mut reign.planner else {
            return reign.planner = Some(Planner::new(node.state.clone(), now, seed));
        };
        for output in planner.confirm(now) {
            match output {
                Output::Orders(stream, orders) => {
                    worker_messages::orders(&orders).for_each(|part| self.send_orders(stream, Some(part)))
                }
                Output::Superseded(stream) => self.send_orders(stream, None),
                Output::Refused(_, refusal) => panic!("a worker of the library was refused: {refusal}"),
                Output::Reply(ticket, reply) => self.reply(ticket.0 as usize, reply),
            }
        }
    }

    /// Whether some fault is in force.
    fn is_faulty(&self) -> bool {
        self.evidence.faults.iter().any(|fault| fault.until > self.now)
    }
}
