//! Faults of the links, and of one node's clock.

use std::sync::atomic::Ordering;

use anyhow::Result;
use rand::RngExt;

use super::Strike;
use crate::evidence::FaultKind::*;
use crate::evidence::Ms;
use crate::real::cluster::CLOCK_TOLERANCE;
use crate::real::process::{sleep, within};
use crate::real::proxy::{Host, Rules};

const CLIENTS: [Host; 3] = [Host::Redirected, Host::Forwarded, Host::Operator];
const DAY: Ms = 86_400_000;
/// How long it takes nodes and workers to give up a connection that has gone silent.
const KEEPALIVE: Ms = 5000;

impl Strike<'_> {
    pub(super) async fn break_network(&mut self) -> Option<String> {
        let nodes: Vec<Host> = self.nodes.iter().copied().map(Host::Node).collect();
        let (half, clients) = (nodes.len() / 2, self.dice.random_range(1..CLIENTS.len()));
        let (near, far) = CLIENTS.split_at(clients);
        let mut change = Rules::default();
        match self.fault.kind {
            IsolateLeader => {
                part(&mut change, &[&nodes[..1], near].concat(), &[&nodes[1..], far].concat());
                self.length += 2500;
            }
            Halves => {
                part(&mut change, &[&nodes[half + 1..], far].concat(), &[&nodes[..=half], near].concat())
            }
            Bridge => part(&mut change, &nodes[..half], &nodes[half + 1..]),
            OneWayLoss if self.dice.random_bool(0.5) => block(&mut change, &nodes[1..], &nodes[..1]),
            OneWayLoss => block(&mut change, near, &nodes),
            LostReplies => block(&mut change, &nodes, far),
            LongQuorumLoss => {
                (0..nodes.len()).for_each(|index| part(&mut change, &nodes[..index], &nodes[index..]));
                self.length += 9000;
            }
            Delay => change.delay = self.dice.random_range(10..200),
            Reset => (change.resets, self.length) = (1, 100),
            _ => (change.silences, self.length) = (1, KEEPALIVE),
        }
        self.impose(change).await
    }

    /// Adds to the network's rules for the fault's length.
    pub(super) async fn impose(&self, change: Rules) -> Option<String> {
        let shared = self.rig.cluster().network.shared.clone();
        let before = shared.interferences.load(Ordering::Relaxed);
        shared.rules.send_modify(|rules| {
            rules.blocked.extend(&change.blocked);
            rules.delay += change.delay;
            (rules.resets, rules.silences) = (rules.resets + change.resets, rules.silences + change.silences);
        });
        sleep(self.length).await;
        let count = shared.interferences.load(Ordering::Relaxed) - before;
        shared.rules.send_modify(|rules| {
            rules.blocked.retain(|link| !change.blocked.contains(link));
            rules.delay -= change.delay;
        });
        (count > 0).then(|| format!("the proxies held up or cut {count} pieces and connections"))
    }

    pub(super) async fn set_clock(&mut self) -> Result<Option<String>> {
        let offset = match self.fault.kind {
            Skew => {
                self.dice.random_range(CLOCK_TOLERANCE / 2..CLOCK_TOLERANCE)
                    * if self.dice.random() { 1 } else { -1 }
            }
            StepBack => -self.dice.random_range(3 * CLOCK_TOLERANCE..600_000),
            _ => self.dice.random_range(DAY..2000 * DAY),
        };
        let place = self.nodes[usize::from(self.dice.random_bool(0.25))];
        self.fault.clock_offset = offset;
        self.rig.cluster().set_clock(place, offset)?;
        sleep(self.length).await;
        let seen = async || {
            let peers = self.rig.watch.status(place).await?.nodes;
            peers
                .iter()
                .filter_map(|peer| peer.clock_offset_ms)
                .find(|ahead| (ahead + offset).abs() < CLOCK_TOLERANCE / 4)
        };
        let proof = within(2000, seen)
            .await
            .map(|ahead| format!("the node found a peer's clock {ahead} ms ahead of its own"));
        self.rig.cluster().set_clock(place, 0)?;
        Ok(proof)
    }
}

pub(super) fn block(rules: &mut Rules, senders: &[Host], receivers: &[Host]) {
    rules
        .blocked
        .extend(senders.iter().flat_map(|sender| receivers.iter().map(|receiver| (*sender, *receiver))));
}

fn part(rules: &mut Rules, one: &[Host], other: &[Host]) {
    block(rules, one, other);
    block(rules, other, one);
}
