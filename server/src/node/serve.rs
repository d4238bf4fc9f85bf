//! The node's one port: gRPC over HTTP/2 and everything else over either version, with or without TLS.
//!
//! A connection that proves to be another node's moves to Raft's thread. Thousands of workers that look for the leader
//! together keep the other threads' queues long, and a heartbeat that waited in them would cause the next election.

use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::metadata::MetadataMap;
use tower::ServiceExt;

use super::peer_service;
use crate::cluster::Cluster;

/// How long a new connection may take to say what it wants.
const GREETING_WAIT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
const FRAME_BYTES: u32 = 256 << 10;
/// A follower passes on all its callers over one connection, and every worker may be among them.
const STREAMS: u32 = 2 * sched_core::limits::WORKERS as u32;
/// Calls that were given up before this node got to them. More end the connection, with all its other calls.
const ABANDONED_STREAMS: usize = 4096;
/// How long calls under way may go on once the node is stopping.
const GRACE: Duration = Duration::from_secs(1);

/// Serves until the node stops, and a little longer for the calls under way.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, cluster: Cluster) {
    let (connections, stopping) = (TaskTracker::new(), cluster.stopping());
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, _)) => drop(connections.spawn(greet(tcp, tls.clone(), router.clone(), cluster.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    let _ = timeout(GRACE, connections.wait()).await;
}

async fn greet(tcp: TcpStream, tls: Option<TlsAcceptor>, router: Router, cluster: Cluster) {
    if tcp.set_nodelay(true).is_err() || timeout(GREETING_WAIT, tcp.readable()).await.is_err() {
        return;
    }
    let Some(tls) = tls else { return converse(tcp, router, cluster).await };
    match timeout(GREETING_WAIT, tls.accept(tcp)).await {
        Ok(Ok(stream)) => converse(stream, router, cluster).await,
        Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
        Err(_) => {}
    }
}

async fn converse<T>(stream: T, router: Router, cluster: Cluster)
where
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (is_peer, raft, stopping) =
        (CancellationToken::new(), cluster.links().runtime().clone(), cluster.stopping());
    let mut builder = Builder::new(Calls { is_peer: is_peer.clone(), raft: raft.clone() });
    builder.http1().timer(TokioTimer::new()).header_read_timeout(GREETING_WAIT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_pending_accept_reset_streams(ABANDONED_STREAMS)
        .max_concurrent_streams(STREAMS);
    let found = is_peer.clone();
    // The check is made before the call is given to `Calls`, so the first one, which may last, is on Raft's thread too.
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        if !found.is_cancelled() && is_from_peer(&cluster, &request) {
            found.cancel();
        }
        router.clone().oneshot(request)
    });
    let mut served = Box::pin(async move {
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    });
    if is_peer.run_until_cancelled(&mut served).await.is_none() {
        let _ = raft.spawn(served).await;
    }
}

fn is_from_peer(cluster: &Cluster, request: &Request<Incoming>) -> bool {
    let identity = cluster.links().directory().identity();
    request.uri().path().starts_with(peer_service::PATH)
        && identity.admit(&MetadataMap::from_headers(request.headers().clone())).is_ok()
}

/// Runs the calls of one connection.
#[derive(Clone)]
struct Calls {
    is_peer: CancellationToken,
    raft: Handle,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        if self.is_peer.is_cancelled() {
            self.raft.spawn(call)
        } else {
            tokio::spawn(call)
        };
    }
}
