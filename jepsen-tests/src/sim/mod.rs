//! A seeded simulation: real planners, states, clock guards and worker sessions, over a model of the log, the
//! network and the clocks in which all of those fail.
//!
//! One thread runs an agenda of events in simulated time, and all chance comes from the seed, so a seed replays
//! exactly. Raft is not simulated message by message. `log` keeps only what the layers above may rely on: one
//! committed order, and a leader that may be deposed without knowing it.

mod calls;
mod convert;
mod faults;
mod log;
mod network;
mod node;
mod worker;

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};

use crate::Dice;
use crate::evidence::{Coverage, Evidence, History, Ms, Setup};
use crate::work::Sink;
use crate::workload::Workload;

/// The first of January 2027.
const BEGAN: Ms = 1_798_761_600_000;
const FAULTS_END: Ms = BEGAN + 20_000;
/// Long enough for a lease to expire and for the cluster to show that it fires again.
const PAUSES_AT: Ms = FAULTS_END + 13_000;
/// A backlog may take long to work off. What is open once no handler has started for this long is stuck.
const STUCK_AFTER: Ms = 60_000;
/// And so is a cluster that never runs out of work, though every job is paused.
const GIVES_UP_AT: Ms = PAUSES_AT + 3_600_000;
const CLOCK_TOLERANCE: Ms = 500;

type Event = Box<dyn FnOnce(&mut World)>;

struct World {
    now: Ms,
    dice: Dice,
    agenda: BTreeMap<(Ms, u64), Event>,
    events: u64,
    evidence: Evidence,
    log: log::Log,
    nodes: Vec<node::Node>,
    network: network::Network,
    workers: Vec<worker::Process>,
    workload: Workload,
    sink: Sink,
}

/// Runs one seed.
pub fn simulate(seed: u64) -> Evidence {
    let mut dice = Dice::seed_from_u64(seed);
    let nodes = if dice.random_bool(0.7) { 3 } else { 5 };
    // One seed in twenty has no fault, and so must miss nothing.
    let calm = seed.is_multiple_of(20);
    let quiet = seed % 10 == 5;
    let setup = Setup {
        seed,
        began: BEGAN,
        ended: BEGAN,
        clock_tolerance: CLOCK_TOLERANCE,
        recovery: 4000,
        spare_capacity: dice.random_bool(0.7),
        least: Coverage { runs: if quiet { 2 } else { 10 }, faults: u64::from(!calm), ..Coverage::default() },
    };
    let mut world = World {
        now: BEGAN,
        workload: if quiet {
            Workload::quiet(seed)
        } else {
            Workload::new(seed, dice.random_range(1..=3), BEGAN)
        },
        dice,
        agenda: BTreeMap::new(),
        events: 0,
        evidence: Evidence { setup, ..Evidence::default() },
        log: log::Log::default(),
        nodes: (0..nodes).map(|index| node::Node::new(index, nodes)).collect(),
        network: network::Network::default(),
        workers: Vec::new(),
        sink: Sink::default(),
    };
    world.beat(0);
    (0..worker::SEATS).for_each(|seat| world.start_worker(seat));
    world.after(1000, World::begin_operating);
    if !calm {
        world.after(2500, World::inject);
    }
    world.run();
    world.conclude()
}

impl World {
    fn at(&mut self, at: Ms, event: impl FnOnce(&mut World) + 'static) {
        self.events += 1;
        self.agenda.insert((at.max(self.now), self.events), Box::new(event));
    }

    fn after(&mut self, delay: Ms, event: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + delay, event);
    }

    fn run(&mut self) {
        while self.now < GIVES_UP_AT
            && !(self.now > PAUSES_AT + 2000 && (self.is_at_rest() || self.is_stuck()))
        {
            let Some(((at, _), event)) = self.agenda.pop_first() else { return };
            self.now = at;
            event(self);
        }
    }

    fn is_at_rest(&self) -> bool {
        let is_idle = |node: &node::Node| node.applied == self.log.len() && node.state.runs().is_empty();
        self.nodes.iter().all(is_idle) && self.workers.iter().all(worker::Process::is_idle)
    }

    fn is_stuck(&self) -> bool {
        self.evidence
            .handlers
            .last()
            .is_none_or(|handler| handler.started.max(PAUSES_AT) + STUCK_AFTER < self.now)
    }

    fn conclude(mut self) -> Evidence {
        self.evidence.setup.ended = self.now;
        for index in 0..self.nodes.len() {
            self.catch_up(index);
            self.note_digest(index);
            let runs = Some(self.nodes[index].runs(usize::MAX));
            self.evidence.histories.push(History { node: index as u64 + 1, runs });
        }
        self.evidence.busy_slots = (0..self.nodes.len()).map(|index| self.busy_slots(index)).sum();
        self.evidence
    }
}
