//! A worker process: the library's own session, with a model of its search for the leader and of its handlers.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::IndexedRandom;
use sched_client::protocol::{self, Action, Health, Session, Timing};
use sched_core::id::Fence;
use sched_core::time::{MonoTime, Span};
use sched_proto::{Hello, Offer, Orders, Task};

use super::network::FIRST_SEAT;
use super::node::Life;
use super::{BEGAN, World};
use crate::evidence::{
    CANCEL_GRACE, COMMON, Ending, FaultKind, Handler, Ms, Params, RARE, Receipt, SPECIAL, Worker, Write,
};
use crate::work::Plan;

/// Places for a worker. When one ends, a new process takes its seat.
pub const SEATS: usize = 3;
/// How often a worker without a good stream asks the nodes again.
const SEARCH: Ms = 40;

pub struct Process {
    pub seat: usize,
    pub life: Life,
    pub stopped_reading: bool,
    /// The fault that is to kill it, by its place in the evidence.
    pub doom: Option<usize>,
    pub stream: Option<usize>,
    session: Session,
    running: BTreeMap<Fence, Running>,
    wakes_at: Ms,
}

struct Running {
    /// Its place in the evidence.
    handler: usize,
    plan: Plan,
    outlives_lease: bool,
    pieces_done: u32,
    /// When its piece ends. Absent while it waits for a checkpoint's receipt.
    works_until: Option<Ms>,
    stops_at: Option<Ms>,
    /// The cluster no longer counts it as this worker's.
    stray: bool,
}

impl Process {
    pub fn is_idle(&self) -> bool {
        self.life == Life::Dead || self.running.is_empty() && self.session.unacknowledged_results() == 0
    }

    pub fn is_reading(&self) -> bool {
        self.life == Life::Running && !self.stopped_reading
    }
}

impl World {
    fn mono(&self) -> MonoTime {
        MonoTime((self.now - BEGAN) as u64)
    }

    pub(super) fn start_worker(&mut self, seat: usize) {
        let worker = Worker {
            name: format!("worker-{seat}-{}", self.workers.len()),
            slots: if self.evidence.setup.spare_capacity { 100 } else { self.dice.random_range(2..6) },
            lease: self.dice.random_range(2..=3) * 1000,
            rare_limit: (seat > 0).then_some(2),
            special: seat < 2,
            exited: None,
        };
        let hello = Hello {
            instance: self.dice.random_range(1..u64::MAX),
            name: worker.name.clone(),
            namespace: "default".into(),
            app: "default".into(),
            labels: worker.special.then(|| (SPECIAL.into(), "yes".into())).into_iter().collect(),
            ..Hello::default()
        };
        let handlers =
            worker.rare_limit.map(|limit| (RARE.into(), limit)).into_iter().chain([(COMMON.into(), 0)]);
        let offer = Offer { slots: worker.slots, handlers: handlers.collect(), ..Offer::default() };
        let timing = Timing {
            lease: Span::from_millis(worker.lease as u64),
            cancel_grace: Span::from_millis(CANCEL_GRACE as u64),
        };
        self.evidence.workers.push(worker);
        self.workers.push(Process {
            seat,
            life: Life::Running,
            stopped_reading: false,
            doom: None,
            stream: None,
            session: Session::new(hello, offer, timing),
            running: BTreeMap::new(),
            wakes_at: Ms::MAX,
        });
        self.work(self.workers.len() - 1);
    }

    /// Ends the process, and starts another in its seat a moment later.
    pub(super) fn end_worker(&mut self, index: usize) {
        if std::mem::replace(&mut self.workers[index].life, Life::Dead) != Life::Dead {
            self.evidence.workers[index].exited = Some(self.now);
            self.hang_up(index);
            let (seat, delay) = (self.workers[index].seat, self.dice.random_range(0..1500));
            self.after(delay, move |world| world.start_worker(seat));
        }
    }

    pub(super) fn drain_worker(&mut self, index: usize) {
        let now = self.mono();
        self.workers[index].session.drain(Span::from_millis(500), now);
        self.work(index);
    }

    pub(super) fn receive(&mut self, index: usize, stream: usize, orders: Option<Orders>) {
        let (now, process) = (self.mono(), &mut self.workers[index]);
        match orders {
            _ if process.stream != Some(stream) => return,
            None => self.hang_up(index),
            Some(orders) => {
                if let Some(sent) =
                    self.network.streams[stream].sent.get((orders.acknowledged as usize).wrapping_sub(1))
                {
                    let held = process.running.values().filter(|running| !running.stray);
                    held.for_each(|running| self.evidence.handlers[running.handler].renewed = Some(*sent));
                }
                process.session.orders(orders, now);
            }
        }
        self.work(index);
    }

    fn hang_up(&mut self, index: usize) {
        self.workers[index].session.disconnected();
        if let Some(stream) = self.workers[index].stream.take() {
            self.send_report(stream, None);
        }
    }

    /// Does all that is due. After a freeze, handlers wake before the session learns that its lease is gone.
    pub(super) fn work(&mut self, index: usize) {
        let now = self.mono();
        if self.workers[index].life != Life::Running {
            return;
        }
        let is_due = |running: &Running| running.next_moment().is_some_and(|at| at <= self.now);
        let running = self.workers[index].running.iter();
        let due: Vec<Fence> =
            running.filter(|(_, running)| is_due(running)).map(|(fence, _)| *fence).collect();
        due.into_iter().for_each(|fence| self.advance(index, fence));
        self.workers[index].session.tick(now);
        while let actions = self.workers[index].session.actions()
            && !actions.is_empty()
        {
            actions.into_iter().for_each(|action| self.act(index, action));
        }
        if self.workers[index].life == Life::Running {
            self.tend_stream(index);
            self.sleep(index);
        }
    }

    fn sleep(&mut self, index: usize) {
        let (now, process) = (self.mono(), &mut self.workers[index]);
        let searching = process.stream.is_none() || process.session.health(now) != Health::Answering;
        let deadline = process.session.next_deadline(now).map(|at| BEGAN + at.0 as Ms);
        let moments = process.running.values().filter_map(Running::next_moment).chain(deadline);
        let at = moments.fold(self.now + if searching { SEARCH } else { 1000 }, Ms::min);
        if at < process.wakes_at {
            process.wakes_at = at;
            self.at(at, move |world| {
                if world.workers[index].wakes_at == at {
                    world.workers[index].wakes_at = Ms::MAX;
                    world.work(index);
                }
            });
        }
    }

    fn tend_stream(&mut self, index: usize) {
        let now = self.mono();
        if self.workers[index].session.health(now) == Health::Silent {
            self.hang_up(index);
        }
        let process = &self.workers[index];
        if process.stream.is_none() || process.session.health(now) == Health::Doubtful {
            let (current, host) =
                (process.stream.map(|id| self.network.streams[id].node), FIRST_SEAT + process.seat);
            let answers = |node: &usize| {
                Some(*node) != current && self.nodes[*node].is_running() && self.network.joins(host, *node)
            };
            let serving = (0..self.nodes.len())
                .filter(answers)
                .filter_map(|node| Some((node, self.nodes[node].serving()?)));
            if let Some(&(node, serial)) = serving.collect::<Vec<_>>().choose(&mut self.dice) {
                self.hang_up(index);
                self.workers[index].stream = Some(self.open_stream(index, node, serial));
                self.workers[index].session.connected(now);
            }
        }
        while let Some(stream) = self.workers[index].stream
            && let Some(report) = self.workers[index].session.next_report(now)
        {
            let has_result = !report.succeeded.is_empty();
            self.send_report(stream, Some(report));
            if has_result {
                self.meet_doom(index, FaultKind::DieAfterResult);
            }
        }
    }

    fn act(&mut self, index: usize, action: Action) {
        let process = &mut self.workers[index];
        match action {
            _ if process.life == Life::Dead => {}
            Action::Start(task) => self.start_handler(index, task),
            Action::Stop(fence, _) => self.signal(index, fence),
            Action::Abandoned(fence) => {
                process.running.get_mut(&fence).into_iter().for_each(|running| running.stray = true)
            }
            Action::Receipt { ticket, saved } => {
                let Some(running) = process.running.get_mut(&Fence(ticket >> 8)) else { return };
                running.works_until = Some(self.now + running.plan.piece);
                if saved {
                    self.evidence.handlers[running.handler].saved = running.pieces_done;
                } else if !running.outlives_lease {
                    self.signal(index, Fence(ticket >> 8));
                }
            }
            Action::Expired => {
                process.running.values_mut().for_each(|running| running.stray = true);
                self.hang_up(index);
            }
            Action::Halt => {
                process.running.values_mut().for_each(|running| running.stops_at = Some(self.now))
            }
            Action::Exit => self.end_worker(index),
        }
    }

    fn signal(&mut self, index: usize, fence: Fence) {
        let Some(running) = self.workers[index].running.get_mut(&fence) else { return };
        self.evidence.handlers[running.handler].cancelled.get_or_insert(self.now);
        if !running.plan.ignores_cancel {
            running.stops_at.get_or_insert(self.now + self.dice.random_range(0..100));
        }
    }

    fn start_handler(&mut self, index: usize, task: Task) {
        if self.meet_doom(index, FaultKind::DieBeforeStart) {
            return;
        }
        let Task { fence, job, scheduled_at_ms: instant, trigger, step, shard, .. } = task;
        let (work, key) =
            (Params::parse(&task.params).work, format!("{job}/{instant}/{trigger}/{step}/{shard}"));
        let (plan, pieces_done) =
            (Plan::new(work, fence), task.checkpoint.and_then(|text| text.parse().ok()).unwrap_or(0));
        self.sink.claim(&key, fence);
        let running = Running {
            handler: self.evidence.handlers.len(),
            plan,
            outlives_lease: task.outlives_lease,
            pieces_done,
            works_until: Some(self.now + plan.piece),
            stops_at: None,
            stray: false,
        };
        self.workers[index].running.insert(Fence(fence), running);
        self.evidence.handlers.push(Handler {
            worker: self.evidence.workers[index].name.clone(),
            job,
            tag: work.tag,
            run: task.run_id,
            instant,
            step,
            shard,
            attempt: task.attempt,
            fence,
            key,
            ignores_cancel: plan.ignores_cancel,
            started: self.now,
            resumed_from: pieces_done,
            ..Handler::default()
        });
    }

    /// Takes a handler whose piece has ended, or whose time to stop has come, on to what follows.
    fn advance(&mut self, index: usize, fence: Fence) {
        let (now, process) = (self.mono(), &mut self.workers[index]);
        let Some(running) = process.running.get_mut(&fence).filter(|_| process.life != Life::Dead) else {
            return;
        };
        let handler = running.handler;
        running.pieces_done += 1;
        let (ending, reported) = if running.stops_at.is_some_and(|at| at <= self.now) {
            (Ending::Interrupted, protocol::Ending::Interrupted)
        } else if running.pieces_done < running.plan.pieces {
            running.works_until = None;
            let ticket = fence.0 << 8 | u64::from(running.pieces_done);
            return process.session.checkpoint(fence, running.pieces_done.to_string(), ticket, now);
        } else if running.plan.fails || self.write(handler) == Receipt::Stale {
            (Ending::Failed, protocol::Ending::Failed("it failed".into()))
        } else if self.meet_doom(index, FaultKind::DieAfterEffect) {
            return;
        } else {
            (
                Ending::Succeeded,
                protocol::Ending::Succeeded(
                    if fence.0.is_multiple_of(4) { r#"{"seen":1}"# } else { "" }.into(),
                ),
            )
        };
        self.evidence.handlers[handler].ended = Some((self.now, ending));
        self.workers[index].running.remove(&fence);
        self.workers[index].session.finish(fence, reported, now);
    }

    fn write(&mut self, handler: usize) -> Receipt {
        let Handler { key, fence, .. } = &self.evidence.handlers[handler];
        let receipt = self.sink.write(key, *fence);
        self.evidence.writes.push(Write { at: self.now, key: key.clone(), fence: *fence, receipt });
        receipt
    }

    /// Kills the process if it is doomed to die at this point, and says whether it did.
    fn meet_doom(&mut self, index: usize, point: FaultKind) -> bool {
        let fault = self.workers[index].doom.map(|fault| &mut self.evidence.faults[fault]);
        let Some(fault) = fault.filter(|fault| fault.kind == point) else { return false };
        fault.proof = Some("it died at that point".into());
        self.end_worker(index);
        true
    }
}

impl Running {
    fn next_moment(&self) -> Option<Ms> {
        self.works_until.into_iter().chain(self.stops_at).min()
    }
}
