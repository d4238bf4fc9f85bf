//! Links between hosts, and workers' streams over them. As with TCP, a stream keeps its order, holds what a broken
//! link cannot carry until it heals, and loses only an end.

use std::collections::VecDeque;

use rand::RngExt;
use sched_core::message::{Input, StreamId};
use sched_proto::{Orders, Report};
use sched_server::worker_messages;

use super::World;
use crate::evidence::Ms;

/// Hosts are numbered with the nodes first, and then the workers' seats from here.
pub const FIRST_SEAT: usize = 5;
pub const HOSTS: usize = 8;

#[derive(Default)]
pub struct Network {
    /// Whether what one host sends to another is held back.
    pub blocked: [[bool; HOSTS]; HOSTS],
    /// The most that a message is delayed beyond the usual.
    pub delay: Ms,
    pub loses_replies: bool,
    pub streams: Vec<Stream>,
}

/// In each direction, messages with their time of arrival. `None` ends the stream.
pub struct Stream {
    pub process: usize,
    pub node: usize,
    serial: u64,
    reports: VecDeque<(Ms, Option<Report>)>,
    orders: VecDeque<(Ms, Option<Orders>)>,
    /// When each report was sent.
    pub sent: Vec<Ms>,
    /// It carries nothing more.
    pub silent: bool,
}

impl Network {
    pub fn joins(&self, one: usize, other: usize) -> bool {
        !self.blocked[one][other] && !self.blocked[other][one]
    }
}

impl World {
    pub(super) fn latency(&mut self) -> Ms {
        self.dice.random_range(0..=3 + self.network.delay)
    }

    pub(super) fn open_stream(&mut self, process: usize, node: usize, serial: u64) -> usize {
        let (reports, orders, sent) = Default::default();
        self.network.streams.push(Stream { process, node, serial, reports, orders, sent, silent: false });
        self.network.streams.len() - 1
    }

    pub(super) fn send_report(&mut self, id: usize, report: Option<Report>) {
        let at = self.now + self.latency();
        self.network.streams[id].sent.push(self.now);
        self.network.streams[id].reports.push_back((at, report));
        self.at(at, move |world| world.carry(id));
    }

    pub(super) fn send_orders(&mut self, id: StreamId, orders: Option<Orders>) {
        let (id, at) = (id.0 as usize, self.now + self.latency());
        self.network.streams[id].orders.push_back((at, orders));
        self.at(at, move |world| world.carry(id));
    }

    /// The planner is gone. What it had sent may not all arrive.
    pub(super) fn end_streams_of(&mut self, serial: u64) {
        for id in 0..self.network.streams.len() {
            if self.network.streams[id].serial == serial {
                self.reset(id);
            }
        }
    }

    pub(super) fn reset(&mut self, id: usize) {
        let stream = &mut self.network.streams[id];
        stream.reports.truncate(self.dice.random_range(0..=stream.reports.len()));
        stream.orders.truncate(self.dice.random_range(0..=stream.orders.len()));
        self.send_report(id, None);
        self.send_orders(StreamId(id as u64), None);
    }

    /// Delivers what has been held back, as far as it now can be.
    pub(super) fn carry_all(&mut self) {
        (0..self.network.streams.len()).for_each(|id| self.carry(id));
    }

    fn carry(&mut self, id: usize) {
        let Stream { process, node, serial, silent, .. } = self.network.streams[id];
        let (host, now) = (FIRST_SEAT + self.workers[process].seat, self.now);
        if silent {
            return;
        }
        while !self.network.blocked[host][node]
            && let Some((_, report)) = self.network.streams[id].reports.pop_front_if(|(at, _)| *at <= now)
        {
            let Some(reign) = self.nodes[node].reign.as_mut().filter(|reign| reign.serial == serial) else {
                continue;
            };
            reign.inbox.push_back(match report {
                Some(report) => Input::Report(
                    StreamId(id as u64),
                    worker_messages::report(report)
                        .expect("the library gives every result an outcome")
                        .into(),
                ),
                None => Input::Closed(StreamId(id as u64)),
            });
            self.wake(node, 0);
        }
        while !self.network.blocked[node][host]
            && self.workers[process].is_reading()
            && let Some((_, orders)) = self.network.streams[id].orders.pop_front_if(|(at, _)| *at <= now)
        {
            self.receive(process, id, orders);
        }
    }
}
