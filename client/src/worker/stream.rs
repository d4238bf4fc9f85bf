//! Finding the node that will serve a worker, and the stream to it.
//!
//! A node answers a stream that ends with no report as it would answer a real one, up to the point of reading the
//! hello: it redirects, or holds the call while it knows no leader, or refuses it as empty. The last means "I would
//! serve you". Asking that way disturbs nothing, so all nodes are asked at once, and a dead or frozen one costs no
//! time. It also lets a worker look for a new leader while it keeps its stream to a slow one. A node that is asked
//! again is told which leader it named, and answers when that changes, so the search is prompt without polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{self, BoxFuture};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use sched_proto::workers_client::WorkersClient;
use sched_proto::{Orders, Report, header};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use crate::nodes::{FORWARD_AFTER, Nodes, Reach, reason};

/// Twice the largest orders.
const ORDERS_BYTES: usize = 16 << 20;
/// A search that lasts this long is no ordinary change of leader, and is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(2);

/// A connection to a node that would serve the worker.
pub(super) struct Route {
    address: String,
    channel: Channel,
    reach: Reach,
}

/// An open stream.
pub(super) struct WorkStream {
    pub address: String,
    reports: mpsc::UnboundedSender<Report>,
    orders: BoxStream<'static, Result<Orders, Status>>,
}

impl WorkStream {
    pub fn open(nodes: &Nodes, route: &Route) -> WorkStream {
        let (reports, queue) = mpsc::unbounded_channel();
        WorkStream {
            address: route.address.clone(),
            reports,
            orders: call(route, nodes.request(UnboundedReceiverStream::new(queue), route.reach)),
        }
    }

    /// A report that cannot be sent is not lost: the stream is ending, and the session sends it on the next.
    pub fn send(&self, report: Report) {
        _ = self.reports.send(report);
    }

    pub async fn receive(&mut self) -> Result<Orders, Status> {
        self.orders.next().await.unwrap_or_else(|| Err(Status::unavailable("the node ended the stream")))
    }
}

/// Whether a status will not pass with a retry.
pub(super) fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::Unauthenticated | Code::PermissionDenied)
}

/// Waits for `delay`, then for a node other than `current` that would serve the worker.
pub(super) fn search(
    nodes: &Arc<Nodes>,
    current: Option<&str>,
    delay: Duration,
) -> BoxFuture<'static, Route> {
    let others = (0..nodes.count()).filter(|&node| Some(nodes.address(node)) != current);
    let probes: Vec<_> = others.map(|node| probe(nodes.clone(), node, current.is_none()).boxed()).collect();
    async move {
        if probes.is_empty() {
            return future::pending().await;
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        future::select_all(probes).await.0
    }
    .boxed()
}

/// Asks one node until it would serve. A worker that is `adrift`, with no stream at all, settles for a forward.
async fn probe(nodes: Arc<Nodes>, node: usize, adrift: bool) -> Route {
    let began = Instant::now();
    let mut connected = None;
    let mut redirect: Option<(usize, Instant)> = None;
    let mut warned = !adrift;
    loop {
        let asked = Instant::now();
        let channel = match connected.take() {
            Some(channel) => Ok(channel),
            None => nodes.connect(node).await,
        };
        let trouble = match channel {
            Err(cause) => cause,
            Ok(channel) => {
                let cut_off = adrift && redirect.is_some_and(|(_, since)| since.elapsed() >= FORWARD_AFTER);
                let route = Route {
                    address: nodes.address(node).into(),
                    channel,
                    reach: if cut_off { Reach::Forwarded } else { Reach::Direct },
                };
                let mut request = nodes.request(stream::empty(), route.reach);
                if let Some(Ok(known)) = redirect.map(|(leader, _)| nodes.address(leader).parse()) {
                    request.metadata_mut().insert(header::LEADER, known);
                }
                let status = match call(&route, request).next().await {
                    Some(Err(status)) if !is_final(&status) => status,
                    _ => return route,
                };
                redirect = nodes.leader_in(&status).map(|leader| {
                    redirect.filter(|(named, _)| *named == leader).unwrap_or((leader, Instant::now()))
                });
                connected = Some(route.channel);
                reason(&status)
            }
        };
        if !warned && began.elapsed() >= WARN_AFTER {
            tracing::warn!(
                node = nodes.address(node),
                cause = trouble,
                "cannot join the cluster; still trying"
            );
            warned = true;
        }
        // Quick through an election, then slower, so that a long outage costs little. Workers lose a leader together,
        // and chance keeps them from coming back together.
        let pause = (began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_secs(1));
        let pause = pause.mul_f32(rand::random_range(0.5..1.0));
        tokio::time::sleep_until((asked + pause).into()).await;
    }
}

fn call(
    route: &Route,
    request: Request<impl Stream<Item = Report> + Send + 'static>,
) -> BoxStream<'static, Result<Orders, Status>> {
    let mut client = WorkersClient::new(route.channel.clone()).max_decoding_message_size(ORDERS_BYTES);
    let response = async move { client.work(request).await.map(tonic::Response::into_inner) };
    stream::once(response).try_flatten().boxed()
}
