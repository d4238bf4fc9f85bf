//! The Workers service. Each stream has one task, which turns reports into the planner's inputs and its outputs into
//! orders, so that the planner's thread never touches a message.

pub mod convert;

use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use prost::Message;
use sched_proto as proto;
use sched_proto::workers_server::{Workers, WorkersServer};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::auth::{self, Grant};
use crate::cluster::{Cluster, ClusterError};
use crate::error::{ApiError, Code};
use crate::leader::{self, Deliveries, Delivery};

const HELLO_WAIT: Duration = Duration::from_secs(10);
/// A revoked token's streams end within this.
const TOKEN_CHECK_EVERY: Duration = Duration::from_secs(1);
/// Less than a heartbeat, so that the answer to the next one tells a worker of a new node.
const NODES_CHECK_EVERY: Duration = Duration::from_millis(250);

type Outgoing = mpsc::Sender<proto::Orders>;

pub fn service(cluster: Cluster) -> WorkersServer<Service> {
    WorkersServer::new(Service(cluster))
}

pub struct Service(Cluster);

#[tonic::async_trait]
impl Workers for Service {
    type WorkStream = BoxStream<'static, Result<proto::Orders, Status>>;

    async fn work(
        &self,
        request: Request<Streaming<proto::Report>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        let (cluster, (metadata, _, incoming)) = (self.0.clone(), request.into_parts());
        if auth::authenticate_worker(&cluster.state(), &metadata, cluster.now().wall).is_err() {
            // A refusal is final for the worker, so it must not come from a leader that has been deposed.
            auth::authenticate_worker(
                &cluster.read().await.map_err(unavailable)?,
                &metadata,
                cluster.now().wall,
            )?;
        }
        let (outgoing, orders) = mpsc::channel(1);
        let served = tokio::spawn(async move {
            tokio::select! {
                result = serve(&cluster, &metadata, incoming, &outgoing) => result,
                () = outgoing.closed() => Ok(()),
            }
        });
        let ending = stream::once(served)
            .filter_map(|served| future::ready(served.ok().and_then(Result::err).map(Err)));
        Ok(Response::new(ReceiverStream::new(orders).map(Ok).chain(ending).boxed()))
    }
}

async fn serve(
    cluster: &Cluster,
    metadata: &MetadataMap,
    mut incoming: Streaming<proto::Report>,
    outgoing: &Outgoing,
) -> Result<(), Status> {
    let no_hello = || Status::invalid_argument("the first report of a stream must have a hello");
    let first = timeout(HELLO_WAIT, incoming.message()).await;
    let first = first.map_err(|_| Status::unavailable("no hello came in time"))??.ok_or_else(no_hello)?;
    let hello = first.hello.as_ref().ok_or_else(no_hello)?;
    let grant =
        auth::authorize_worker(&cluster.state(), metadata, &hello.namespace, &hello.app, cluster.now().wall)?;

    let mut stream = cluster.open_stream().map_err(unavailable)?;
    tokio::select! {
        result = read_reports(first, incoming, &stream.reports) => result,
        result = write_orders(cluster, &mut stream.deliveries, outgoing) => result,
        status = revocation(cluster, &grant) => Err(status),
    }
}

async fn read_reports(
    mut report: proto::Report,
    mut incoming: Streaming<proto::Report>,
    stream: &leader::Stream,
) -> Result<(), Status> {
    loop {
        let bytes = report.encoded_len();
        if stream.report(convert::report(report)?, bytes).await.is_err() {
            // The epoch is ending. Its last orders are still to be written, and then the stream ends.
            return future::pending().await;
        }
        let Some(next) = incoming.message().await? else { return Ok(()) };
        // Only the first hello was checked against the token.
        if next.hello.is_some() {
            return Err(Status::invalid_argument("only the first report of a stream may have a hello"));
        }
        report = next;
    }
}

async fn write_orders(
    cluster: &Cluster,
    deliveries: &mut Deliveries,
    outgoing: &Outgoing,
) -> Result<(), Status> {
    let (mut told, mut look_at) = (Vec::new(), Instant::now());
    loop {
        let orders = match deliveries.next().await.ok_or_else(|| unavailable(ClusterError::NoLeader))? {
            Delivery::Orders(orders) => orders,
            Delivery::Refused(refusal) => return Err(ApiError::invalid(refusal.message).into()),
            Delivery::Superseded => return Err(Status::aborted("the same worker has opened another stream")),
        };
        for mut message in convert::orders(&orders) {
            if look_at <= Instant::now() {
                look_at = Instant::now() + NODES_CHECK_EVERY;
                let nodes = cluster.addresses();
                if nodes != std::mem::replace(&mut told, nodes.clone()) {
                    message.nodes = nodes;
                }
            }
            if outgoing.send(message).await.is_err() {
                return Ok(());
            }
        }
        if orders.expired {
            return Ok(());
        }
    }
}

async fn revocation(cluster: &Cluster, grant: &Grant) -> Status {
    while grant.is_valid(&cluster.state(), cluster.now().wall) {
        sleep(TOKEN_CHECK_EVERY).await;
    }
    ApiError::new(Code::Unauthenticated, "the worker's token was revoked or has expired; give it a new one")
        .into()
}

fn unavailable(error: ClusterError) -> Status {
    ApiError::from(error).into()
}
