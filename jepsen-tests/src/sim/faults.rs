//! Faults in the model. Up to one of each family is in force at a time.

use clap::ValueEnum;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::network::{FIRST_SEAT, HOSTS};
use super::node::Life;
use super::worker::SEATS;
use super::{CLOCK_TOLERANCE, FAULTS_END, World};
use crate::evidence::FaultKind::{self, *};
use crate::evidence::{Family, Fault, Ms};

/// These are about Raft's own storage and membership, which the model takes for granted.
const REAL_ONLY: [FaultKind; 6] = [PowerCut, FlippedBit, FailingDisk, FullDisk, WipedNode, Membership];
const YEAR: Ms = 365 * 86_400_000;

impl World {
    pub(super) fn inject(&mut self) {
        let is_free = |kind: &&FaultKind| {
            let clashes = |fault: &Fault| fault.until >= self.now && fault.kind.family() == kind.family();
            !REAL_ONLY.contains(kind) && !self.evidence.faults.iter().any(clashes)
        };
        let kinds: Vec<&FaultKind> = FaultKind::value_variants().iter().filter(is_free).collect();
        if let Some(&&kind) = kinds.choose(&mut self.dice) {
            self.begin_fault(kind);
        }
        let next = self.now + self.dice.random_range(50..4000);
        if next < FAULTS_END {
            self.at(next, World::inject);
        }
    }

    fn begin_fault(&mut self, kind: FaultKind) {
        let length = match kind {
            QuickRestart => self.dice.random_range(1..100),
            Reset | HalfOpen | TransferLeader => 0,
            LongQuorumLoss => self.dice.random_range(5000..9000),
            _ => self.dice.random_range(200..5000),
        };
        let proof = Some("the model applied it".into());
        let mut fault = Fault { until: self.now + length, proof, ..Fault::new(kind, self.now) };
        // The leader first, and the others in any order.
        let mut nodes: Vec<usize> = (0..self.nodes.len()).collect();
        nodes.swap(0, self.log.leader);
        nodes[1..].shuffle(&mut self.dice);
        match kind.family() {
            Family::Network => self.break_network(&mut fault, &nodes),
            Family::Clock => self.set_clock(&mut fault, &nodes),
            Family::Worker => self.harm_worker(&mut fault),
            _ => self.harm_nodes(&fault, &nodes),
        }
        self.evidence.faults.push(fault);
    }

    fn harm_nodes(&mut self, fault: &Fault, nodes: &[usize]) {
        let (leader, minority) = (nodes[0], nodes.len() / 2);
        let victims = match fault.kind {
            TransferLeader if self.has_quorum(leader) => return self.elect_other_than(Some(leader)),
            TransferLeader => return,
            SlowDisk => {
                let (delay, index) = (self.dice.random_range(20..1500), self.evidence.faults.len());
                self.nodes[leader].disk_delay = delay;
                // A commit that began just before the disk healed is slow all the same.
                self.at(fault.until + delay, move |world| world.evidence.faults[index].until = world.now);
                return self.at(fault.until, move |world| world.nodes[leader].disk_delay = 0);
            }
            KillMinority => &nodes[nodes.len() - minority..],
            KillMajority => &nodes[self.dice.random_range(0..=minority)..][..=minority],
            KillAll => nodes,
            SnapshotThenLead => &nodes[1..2],
            _ => &nodes[..1],
        };
        for &node in victims {
            match fault.kind {
                FreezeLeader if self.nodes[node].is_running() => self.nodes[node].life = Life::Frozen,
                _ => self.kill(node),
            }
            let lead = if fault.kind == SnapshotThenLead { 200 } else { 0 };
            self.at(fault.until - lead, move |world| world.revive(node));
            if lead > 0 {
                self.at(fault.until, move |world| {
                    if world.has_quorum(node) {
                        world.elect(node);
                    }
                });
            }
        }
    }

    fn break_network(&mut self, fault: &mut Fault, nodes: &[usize]) {
        let (leader, half) = (nodes[0], nodes.len() / 2);
        let seats = FIRST_SEAT..FIRST_SEAT + SEATS;
        let some_seats: Vec<usize> = seats.clone().filter(|_| self.dice.random_bool(0.5)).collect();
        let rest = |side: &[usize]| (0..HOSTS).filter(|host| !side.contains(host)).collect::<Vec<_>>();
        match fault.kind {
            IsolateLeader | Halves => {
                let side = [
                    if fault.kind == Halves { &nodes[nodes.len() - half..] } else { &nodes[..1] },
                    &some_seats,
                ]
                .concat();
                self.part(&side, &rest(&side));
            }
            Bridge => self.part(&nodes[..half], &nodes[half + 1..]),
            LongQuorumLoss => {
                nodes.iter().enumerate().for_each(|(index, node)| self.part(&[*node], &nodes[..index]))
            }
            OneWayLoss if self.dice.random_bool(0.5) => self.block(&rest(&[leader]), &[leader]),
            OneWayLoss => self.block(&some_seats, nodes),
            LostReplies => {
                self.network.loses_replies = true;
                self.block(nodes, &some_seats);
            }
            Delay => self.network.delay = self.dice.random_range(20..600),
            _ => {
                for stream in self.workers.iter().filter_map(|process| process.stream).collect::<Vec<_>>() {
                    self.network.streams[stream].silent |= fault.kind == HalfOpen;
                    self.reset(stream);
                }
            }
        }
        self.at(fault.until, |world| {
            (world.network.blocked, world.network.delay, world.network.loses_replies) = Default::default();
            world.carry_all();
        });
        // What was sent before it healed is still on its way, and a silent stream has yet to be given up.
        fault.until += if fault.kind == HalfOpen { 1500 } else { 3 * self.network.delay };
    }

    fn block(&mut self, senders: &[usize], receivers: &[usize]) {
        for &sender in senders {
            receivers.iter().for_each(|&receiver| self.network.blocked[sender][receiver] = true);
        }
    }

    fn part(&mut self, one: &[usize], other: &[usize]) {
        self.block(one, other);
        self.block(other, one);
    }

    fn set_clock(&mut self, fault: &mut Fault, nodes: &[usize]) {
        let node = nodes[self.dice.random_range(0..2)];
        fault.clock_offset = match fault.kind {
            Skew => self.dice.random_range(-CLOCK_TOLERANCE..=CLOCK_TOLERANCE),
            StepBack => -self.dice.random_range(3 * CLOCK_TOLERANCE..600_000),
            _ => self.dice.random_range(YEAR / 365..5 * YEAR),
        };
        self.nodes[node].clock_offset = fault.clock_offset;
        self.at(fault.until, move |world| world.nodes[node].clock_offset = 0);
    }

    fn harm_worker(&mut self, fault: &mut Fault) {
        let alive: Vec<usize> =
            (0..self.workers.len()).filter(|index| self.workers[*index].life == Life::Running).collect();
        let Some(&index) = alive.choose(&mut self.dice) else { return fault.proof = None };
        fault.worker = Some(self.evidence.workers[index].name.clone());
        match fault.kind {
            FreezeWorker => self.workers[index].life = Life::Frozen,
            StopReading => self.workers[index].stopped_reading = true,
            StopWorker => self.drain_worker(index),
            _ => (self.workers[index].doom, fault.proof) = (Some(self.evidence.faults.len()), None),
        }
        let is_fatal = self.workers[index].doom.is_some();
        self.at(fault.until, move |world| {
            let process = &mut world.workers[index];
            process.stopped_reading = false;
            if is_fatal {
                world.end_worker(index);
            } else if process.life == Life::Frozen {
                process.life = Life::Running;
                world.work(index);
            }
            world.carry_all();
        });
    }
}
