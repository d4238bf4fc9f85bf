//! One HTTP/2 connection to another node, made again whenever it is needed, and the credentials that it carries.
//!
//! A peer proves itself with the cluster's secret, and with TLS the node that is called proves itself first, by its
//! certificate. Each call also names the node that it is meant for, because addresses get reused: a vote or an
//! acknowledgement must never be taken from another node, or from the same one after it has lost its data.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::{HeaderValue, Request, Response, Uri, header};
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use crate::folder::host_of;
use crate::raft::{Member, Membership, NodeId};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Without keepalive a frozen follower would hold its stream open, and the log could not be purged.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(2);
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Far more than one stream's, so that proxied callers who stop reading cannot stall the rest.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 256 << 10;

const CLUSTER_HEADER: &str = "sched-cluster";
const NODE_HEADER: &str = "sched-node";
const INCARNATION_HEADER: &str = "sched-incarnation";

/// Who this node is.
#[derive(Clone)]
pub struct Identity {
    pub cluster: String,
    pub id: NodeId,
    pub incarnation: u64,
    pub secret: String,
}

/// Why a call is not taken as a peer's.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("only the nodes of this cluster may call the peer service")]
    Stranger,
    #[error("node {0} is at this address")]
    OtherNode(NodeId),
    #[error("this node has run before with data that it no longer has")]
    Forgotten,
}

impl Identity {
    pub fn admit(&self, metadata: &MetadataMap) -> Result<(), Refusal> {
        let text = |name| metadata.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let secret = text("authorization").strip_prefix("Bearer ").unwrap_or_default();
        // Comparing hashes gives away nothing about the secret by its timing.
        if Sha256::digest(secret) != Sha256::digest(&self.secret) || text(CLUSTER_HEADER) != self.cluster {
            return Err(Refusal::Stranger);
        }
        if text(NODE_HEADER).parse() != Ok(self.id) {
            return Err(Refusal::OtherNode(self.id));
        }
        match text(INCARNATION_HEADER).parse::<u64>() {
            Ok(expected) if expected != 0 && expected != self.incarnation => Err(Refusal::Forgotten),
            _ => Ok(()),
        }
    }
}

/// Where the other nodes are.
pub struct Directory {
    identity: Identity,
    tls: Option<TlsConnector>,
    /// An operator's choice of where to dial a node, by its id.
    dial: BTreeMap<NodeId, String>,
    members: Mutex<BTreeMap<NodeId, Member>>,
    /// Where nodes have said that they are. The membership follows once the leader has heard it too.
    announced: Mutex<BTreeMap<NodeId, String>>,
}

impl Directory {
    pub fn new(identity: Identity, tls: Option<TlsConnector>, dial: BTreeMap<NodeId, String>) -> Directory {
        Directory { identity, tls, dial, members: Mutex::default(), announced: Mutex::default() }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn learn(&self, membership: &Membership) {
        membership.nodes().for_each(|(&id, member)| self.learn_member(id, member));
    }

    pub fn learn_member(&self, id: NodeId, member: &Member) {
        self.members.lock().insert(id, member.clone());
    }

    pub fn announce(&self, id: NodeId, address: String) {
        self.announced.lock().insert(id, address);
    }

    /// The address by which clients know the node.
    pub fn address(&self, id: NodeId) -> Option<String> {
        let announced = self.announced.lock().get(&id).cloned();
        announced.or_else(|| self.members.lock().get(&id).map(|member| member.address.clone()))
    }

    async fn dial(&self, id: NodeId, address: &str, tasks: Tasks) -> io::Result<SendRequest<Body>> {
        let tcp = TcpStream::connect(self.dial.get(&id).map_or(address, String::as_str)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return handshake(tcp, tasks).await };
        let host = host_of(address).map_err(io::Error::other)?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        handshake(tls.connect(name, tcp).await?, tasks).await
    }
}

async fn handshake<T>(stream: T, tasks: Tasks) -> io::Result<SendRequest<Body>>
where
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (sender, connection) = http2::Builder::new(tasks.clone())
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    hyper::rt::Executor::execute(&tasks, connection);
    Ok(sender)
}

/// Runs one connection's tasks, until that connection is dropped.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

struct Connection {
    address: String,
    sender: SendRequest<Body>,
    _tasks: DropGuard,
}

/// Dropping the last clone cuts the connection, with all its streams.
#[derive(Clone)]
pub struct Link {
    directory: Arc<Directory>,
    node: NodeId,
    /// The runtime that drives the connection, whoever uses it.
    runtime: Handle,
    connection: Arc<tokio::sync::Mutex<Option<Connection>>>,
}

impl Link {
    pub fn new(directory: Arc<Directory>, node: NodeId, runtime: Handle) -> Link {
        Link { directory, node, runtime, connection: Arc::default() }
    }

    /// The connection, for requests that are passed on as they came.
    pub async fn connect(&self) -> io::Result<SendRequest<Body>> {
        // The wait for the lock is within the timeout, so that callers cannot pile up behind a silent node.
        tokio::time::timeout(CONNECT_TIMEOUT, self.connect_in_turn()).await?
    }

    async fn connect_in_turn(&self) -> io::Result<SendRequest<Body>> {
        let address =
            self.directory.address(self.node).ok_or_else(|| io::Error::other("its address is not known"))?;
        let mut connection = self.connection.lock().await;
        if let Some(open) =
            connection.as_ref().filter(|open| open.address == address && !open.sender.is_closed())
        {
            return Ok(open.sender.clone());
        }
        let (directory, node, target) = (self.directory.clone(), self.node, address.clone());
        let cancel = CancellationToken::new();
        let (tasks, guard) = (Tasks(cancel.clone()), cancel.clone().drop_guard());
        let dial =
            cancel.run_until_cancelled_owned(async move { directory.dial(node, &target, tasks).await });
        let sender = self.runtime.spawn(dial).await?.ok_or(io::ErrorKind::Interrupted)??;
        *connection = Some(Connection { address, sender: sender.clone(), _tasks: guard });
        Ok(sender)
    }

    async fn call_as_peer(self, mut request: Request<Body>) -> io::Result<Response<Incoming>> {
        let Identity { cluster, secret, .. } = &self.directory.identity;
        let incarnation =
            self.directory.members.lock().get(&self.node).map_or(0, |member| member.incarnation);
        let value = |text: &str| HeaderValue::from_str(text).map_err(io::Error::other);
        let headers = request.headers_mut();
        headers.insert(header::AUTHORIZATION, value(&format!("Bearer {secret}"))?);
        headers.insert(CLUSTER_HEADER, value(cluster)?);
        headers.insert(NODE_HEADER, self.node.into());
        headers.insert(INCARNATION_HEADER, incarnation.into());
        let uri = Uri::builder().scheme("http").authority("peer").path_and_query(request.uri().path());
        *request.uri_mut() = uri.build().map_err(io::Error::other)?;
        self.connect().await?.send_request(request).await.map_err(io::Error::other)
    }
}

/// What a generated gRPC client needs.
impl tower::Service<Request<Body>> for Link {
    type Response = Response<Incoming>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().call_as_peer(request))
    }
}
