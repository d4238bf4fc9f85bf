//! A scripted node, which speaks the worker protocol and does what the test tells it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use sched_client::Config;
use sched_client::proto::workers_server::{Workers, WorkersServer};
use sched_client::proto::{AttemptResult, Orders, Outcome, Report, Task};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

#[derive(Clone)]
pub struct Node {
    pub address: String,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
pub struct Script {
    /// The answer to every new call.
    pub refusal: Option<Status>,
    /// Whether the refusal spares a caller that lists no endpoints, as a forwarding follower does.
    pub forwards: bool,
    /// It reads reports and acknowledges none.
    pub silent: bool,
    pub reports: Vec<Report>,
    stream: Option<mpsc::UnboundedSender<Result<Orders, Status>>>,
}

impl Node {
    pub async fn start() -> Node {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Node { address: listener.local_addr().unwrap().to_string(), script: Arc::default() };
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(WorkersServer::new(node.clone()), incoming),
        );
        node
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    pub fn reports(&self) -> MappedMutexGuard<'_, Vec<Report>> {
        MutexGuard::map(self.script(), |script| &mut script.reports)
    }

    pub async fn order(&self, orders: Orders) {
        until("a worker", || self.script().stream.clone()).await.send(Ok(orders)).unwrap();
    }

    pub async fn give(&self, task: Task) {
        self.order(Orders { tasks: vec![task], ..Orders::default() }).await;
    }

    pub async fn cancel(&self, fence: u64) {
        self.order(Orders { cancel: vec![fence], ..Orders::default() }).await;
    }

    /// Ends the stream, and answers every later call the same way.
    pub fn refuse(&self, status: Status) {
        let mut script = self.script();
        script.stream.take().inspect(|stream| _ = stream.send(Err(status.clone())));
        script.refusal = Some(status);
    }

    pub async fn report(&self, what: &str, wanted: impl Fn(&Report) -> bool) -> Report {
        until(what, || self.reports().iter().find(|report| wanted(report)).cloned()).await
    }

    pub async fn result(&self, fence: u64) -> AttemptResult {
        let has = |report: &Report| {
            report.succeeded.contains(&fence) || report.results.iter().any(|one| one.fence == fence)
        };
        let long =
            self.report("a result", has).await.results.into_iter().find(|result| result.fence == fence);
        long.unwrap_or(AttemptResult {
            fence,
            outcome: Outcome::Succeeded.into(),
            ..AttemptResult::default()
        })
    }

    pub fn output(&self, fence: u64) -> String {
        let reports = self.reports();
        let pieces = reports.iter().flat_map(|report| &report.output).filter(|piece| piece.fence == fence);
        String::from_utf8_lossy_owned(pieces.flat_map(|piece| piece.data.to_vec()).collect::<Vec<_>>())
    }

    pub fn checkpoints(&self) -> Vec<String> {
        self.reports()
            .iter()
            .flat_map(|report| &report.updates)
            .filter_map(|update| update.checkpoint.clone())
            .collect()
    }

    fn hear(&self, report: Report, stream: &mpsc::UnboundedSender<Result<Orders, Status>>) {
        let mut script = self.script();
        if !script.silent {
            let worker_id = report.hello.is_some().into();
            _ = stream.send(Ok(Orders { worker_id, acknowledged: report.number, ..Orders::default() }));
        }
        if report.hello.is_some() {
            script.stream = Some(stream.clone());
        }
        script.reports.push(report);
    }
}

#[tonic::async_trait]
impl Workers for Node {
    type WorkStream = BoxStream<'static, Result<Orders, Status>>;

    async fn work(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::WorkStream>, Status> {
        assert_eq!(request.metadata().get("authorization").unwrap(), "Bearer secret");
        let forwarded = self.script().forwards && !request.metadata().contains_key("sched-endpoints");
        if let Some(refusal) = self.script().refusal.clone().filter(|_| !forwarded) {
            return Err(refusal);
        }
        let mut reports = request.into_inner();
        let hello = reports.message().await?.ok_or_else(|| Status::invalid_argument("no hello"))?;
        let (stream, orders) = mpsc::unbounded_channel();
        self.hear(hello, &stream);
        let node = self.clone();
        tokio::spawn(async move {
            while let Ok(Some(report)) = reports.message().await {
                node.hear(report, &stream);
            }
        });
        Ok(Response::new(UnboundedReceiverStream::new(orders).boxed()))
    }
}

pub fn config(addresses: &[&str]) -> Config {
    Config::new(addresses.iter().copied(), "secret")
}

pub fn redirect(address: &str) -> Status {
    let mut status = Status::unavailable("not the leader");
    status.metadata_mut().insert("sched-leader", address.parse().unwrap());
    status
}

/// An address that refuses connections for as long as the socket is kept.
pub fn dead_address() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (socket.local_addr().unwrap().to_string(), socket)
}

pub fn task(fence: u64, handler: &str) -> Task {
    Task {
        fence,
        run_id: 41,
        job: "job".into(),
        shards: 1,
        attempt: 1,
        handler: handler.into(),
        ..Task::default()
    }
}

pub async fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
