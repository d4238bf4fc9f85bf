//! The loop that joins the session to the network, the clock and the handlers.
//!
//! It has a thread to itself, on which no handler ever runs, so nothing that a handler does can delay a heartbeat
//! or the signal that the lease is lost.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustc_hash::FxHashMap;
use sched_core::id::Fence;
use sched_core::time::{MonoTime, Span};
use sched_proto::Orders;
use tokio::sync::mpsc;
use tonic::Status;

use super::error::WorkerError;
use super::runner::Runner;
use super::stream::{self, Route, WorkStream};
use crate::attempt::Attempt;
use crate::attempt::desk::{Instance, Mail, Receipt};
use crate::clock;
use crate::nodes::{Nodes, reason};
use crate::protocol::{Action, Health, Session, StopReason};

/// Output and progress leave at most this often, so that a talkative handler costs the cluster little.
const NEWS_INTERVAL: Span = Span::from_millis(100);
/// Timers stand still during suspend, so the boot clock is read at least this often.
const LONGEST_SLEEP: Span = Span::from_millis(250);
/// A search outlives its cause by this long, so that a leader which is slow by fits does not have every worker making
/// new connections each time.
const SEARCH_LINGERS: Span = Span::from_secs(1);

pub(super) struct Link {
    session: Session,
    nodes: Arc<Nodes>,
    runner: Arc<Runner>,
    instance: Arc<Instance>,
    attempts: FxHashMap<Fence, Attempt>,
    stream: Option<WorkStream>,
    search: Option<BoxFuture<'static, Route>>,
    /// When the stream was last missing or in doubt.
    doubted_at: MonoTime,
    /// How long to wait before the next search. It grows while streams end without having brought any orders.
    backoff: Duration,
    mail: Vec<Mail>,
    receipts: FxHashMap<u64, Receipt>,
    last_ticket: u64,
    /// Attempts with output or progress to send.
    news: Vec<Fence>,
    news_due: MonoTime,
    draining: bool,
    refusal: Option<WorkerError>,
}

impl Link {
    pub fn new(session: Session, nodes: Arc<Nodes>, runner: Arc<Runner>, instance: Arc<Instance>) -> Link {
        Link {
            session,
            nodes,
            runner,
            instance,
            attempts: FxHashMap::default(),
            stream: None,
            search: None,
            doubted_at: MonoTime(0),
            backoff: Duration::ZERO,
            mail: Vec::new(),
            receipts: FxHashMap::default(),
            last_ticket: 0,
            news: Vec::new(),
            news_due: MonoTime(0),
            draining: false,
            refusal: None,
        }
    }

    /// Works until shutdown is over. Each grace that comes from `drains` begins or hastens it.
    pub async fn run(mut self, drains: &mut mpsc::UnboundedReceiver<Span>) -> Result<(), WorkerError> {
        let runner = self.runner.clone();
        loop {
            let now = clock::now();
            self.read_mail(now);
            self.send_news(now);
            self.session.tick(now);
            if !self.act() || self.refusal.is_some() && self.attempts.is_empty() {
                return self.verdict();
            }
            self.tend_stream(now);
            // While the window is full, mail can wait for the acknowledgement, which saves a wake-up for each piece.
            let wants_mail = self.session.can_send() || self.stream.is_none();
            let sleep = tokio::time::sleep(self.next_deadline(now).since(now).into());
            tokio::select! {
                biased;
                Some(grace) = drains.recv() => self.drain(grace),
                received = or_never(self.stream.as_mut().map(WorkStream::receive)) => self.received(received),
                route = or_never(self.search.as_mut()) => self.open(&route),
                () = runner.desk.mail_arrived(), if wants_mail => {}
                () = sleep => {}
            }
        }
    }

    fn next_deadline(&self, now: MonoTime) -> MonoTime {
        let news = (!self.news.is_empty() && self.session.can_send()).then_some(self.news_due);
        [self.session.next_deadline(now), news].into_iter().flatten().fold(now + LONGEST_SLEEP, MonoTime::min)
    }

    fn drain(&mut self, grace: Span) {
        if !self.draining && self.refusal.is_none() {
            tracing::info!(running = self.attempts.len(), %grace, "draining");
        }
        self.draining = true;
        self.session.drain(grace, clock::now());
    }

    fn received(&mut self, received: Result<Orders, Status>) {
        let status = match received {
            Ok(orders) => {
                if orders.worker_id != 0 && orders.worker_id != self.session.worker_id() {
                    tracing::info!(id = orders.worker_id, name = self.instance.worker, "joined the cluster");
                }
                if !orders.nodes.is_empty()
                    && let Some(nodes) = self.nodes.with_members(&orders.nodes)
                {
                    (self.nodes, self.search) = (Arc::new(nodes), None);
                }
                self.backoff = Duration::ZERO;
                let now = clock::now();
                // First, so that a handler which stopped in time is not abandoned for want of reading its mail.
                self.read_mail(now);
                return self.session.orders(orders, now);
            }
            Err(status) => status,
        };
        self.close();
        if stream::is_final(&status) {
            self.refusal = Some(WorkerError::Refused(reason(&status)));
            return self.drain(Span::ZERO);
        }
        if self.backoff >= Duration::from_millis(500) {
            tracing::warn!(cause = reason(&status), "the cluster keeps ending the stream; still trying");
        } else {
            tracing::debug!(cause = reason(&status), "the stream ended");
        }
        self.search = Some(stream::search(&self.nodes, None, self.backoff));
        self.backoff = (self.backoff * 2).clamp(Duration::from_millis(2), Duration::from_secs(1));
    }

    fn open(&mut self, route: &Route) {
        self.search = None;
        self.stream = Some(WorkStream::open(&self.nodes, route));
        self.session.connected(clock::now());
    }

    fn close(&mut self) {
        (self.stream, self.search) = (None, None);
        self.session.disconnected();
    }

    /// Sends what is due, and keeps a search going while the stream is missing or in doubt.
    fn tend_stream(&mut self, now: MonoTime) {
        if self.session.health(now) == Health::Silent {
            self.close();
        }
        if let Some(stream) = &self.stream {
            while let Some(report) = self.session.next_report(now) {
                stream.send(report);
            }
        }
        let current = self.stream.as_ref().map(|stream| stream.address.as_str());
        let in_doubt = current.is_none() || self.session.health(now) != Health::Answering;
        if in_doubt && self.refusal.is_none() {
            self.doubted_at = now;
            self.search.get_or_insert_with(|| stream::search(&self.nodes, current, Duration::ZERO));
        } else if self.refusal.is_some() || now.since(self.doubted_at) > SEARCH_LINGERS {
            self.search = None;
        }
    }

    fn read_mail(&mut self, now: MonoTime) {
        let mut mail = std::mem::take(&mut self.mail);
        self.runner.desk.collect(&mut mail);
        for piece in mail.drain(..) {
            match piece {
                Mail::Finished(fence, ending) => {
                    if let Some(attempt) = self.attempts.remove(&fence) {
                        tell_news(&mut self.session, &attempt, true);
                    }
                    self.session.finish(fence, ending, now);
                }
                Mail::News(fence) => self.news.push(fence),
                Mail::Checkpoint(fence, checkpoint, receipt) => {
                    let ticket = self.ticket(receipt);
                    self.session.checkpoint(fence, checkpoint, ticket, now);
                }
                Mail::Foreign(fence, ending, receipt) => {
                    if let Some(attempt) = self.attempts.get(&fence) {
                        tell_news(&mut self.session, attempt, true);
                    }
                    let ticket = self.ticket(receipt);
                    self.session.report_foreign(fence, ending, ticket);
                }
            }
        }
        self.mail = mail;
    }

    fn ticket(&mut self, receipt: Receipt) -> u64 {
        self.last_ticket += 1;
        self.receipts.insert(self.last_ticket, receipt);
        self.last_ticket
    }

    fn send_news(&mut self, now: MonoTime) {
        if self.news.is_empty() || now < self.news_due || !self.session.can_send() {
            return;
        }
        self.news_due = now + NEWS_INTERVAL;
        for attempt in self.news.drain(..).filter_map(|fence| self.attempts.get(&fence)) {
            tell_news(&mut self.session, attempt, false);
        }
    }

    /// Does what the session asks, and says whether to go on.
    fn act(&mut self) -> bool {
        let (mut batch, mut lost, mut go_on) = (Vec::new(), 0, true);
        for action in self.session.actions() {
            match action {
                Action::Start(task) => {
                    let attempt = Attempt::new(task, self.instance.clone());
                    self.attempts.insert(Fence(attempt.fence()), attempt.clone());
                    batch.push(attempt);
                }
                Action::Stop(fence, reason) => {
                    lost += usize::from(reason == StopReason::LeaseLost);
                    self.attempts.get(&fence).inspect(|attempt| attempt.stop(reason));
                }
                Action::Abandoned(fence) => {
                    let attempt = self.attempts.get(&fence);
                    tracing::warn!(
                        ?attempt,
                        "abandoned a handler that ignores its cancel; it keeps its slot"
                    );
                }
                Action::Receipt { ticket, saved } => {
                    _ = self.receipts.remove(&ticket).map(|to| to.send(saved))
                }
                Action::Expired => self.begin_instance(),
                Action::Halt => self.runner.halt.cancel(),
                Action::Exit => go_on = false,
            }
        }
        if lost > 0 {
            tracing::warn!(attempts = lost, "the lease is lost; stopping handlers");
        }
        // After the stops, so that no attempt sees a renewed lease without the signal that the old one lapsed.
        self.instance.set_lease_until(self.session.lease_until().unwrap_or_default());
        self.instance.draining.store(self.draining, Ordering::Relaxed);
        if !batch.is_empty() {
            self.runner.start(batch);
        }
        go_on
    }

    fn begin_instance(&mut self) {
        if !self.draining {
            tracing::warn!("the cluster has expired this worker; joining again");
        }
        self.close();
        let old = &self.instance;
        old.set_lease_until(MonoTime(0));
        self.instance = Instance::new(&old.worker, &old.namespace, old.timing, old.desk.clone());
    }

    fn verdict(&mut self) -> Result<(), WorkerError> {
        let (running, unreported) = (self.attempts.len(), self.session.unacknowledged_results());
        match self.refusal.take() {
            Some(refusal) => Err(refusal),
            None if running + unreported > 0 => Err(WorkerError::Unfinished { running, unreported }),
            None => Ok(()),
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

fn tell_news(session: &mut Session, attempt: &Attempt, last: bool) {
    let Some((output, progress)) = attempt.take_news(last) else { return };
    output.into_iter().flatten().for_each(|piece| session.output(piece));
    if let Some(progress) = progress {
        session.progress(Fence(attempt.fence()), progress);
    }
}
