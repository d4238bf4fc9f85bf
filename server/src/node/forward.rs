//! Any node accepts any call: this layer brings it to the leader, once for gRPC, HTTP and the console alike.
//!
//! A call waits while there is no leader, so that an election shows as a short delay and not as an error. It is then
//! served here, redirected if the caller said that it can reach the leader, or else proxied. Tokens are checked where
//! the call is served, since a follower may not have heard of a new one yet.
//!
//! Leadership can still move while a call is on its way. The answer then says that nothing was done, and an HTTP
//! request is sent again from here. gRPC clients do that themselves, and go straight to the new leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, Uri, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::client::conn::http2::SendRequest;
use parking_lot::Mutex;
use sched_proto::header::{ENDPOINTS, LEADER, LOCAL};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout_at};

use super::replay::Replay;
use crate::cluster::{Cluster, ClusterError, NodeId, Route};
use crate::console;
use crate::error::{ApiError, Code};
use crate::peers::Link;

/// Several elections' worth.
const HOLD: Duration = Duration::from_secs(3);
/// How soon a leader that could not be dialled is tried again.
const REDIAL: Duration = Duration::from_millis(100);
/// How soon a request that no leader took is sent again.
const RESEND: Duration = Duration::from_millis(20);
/// How long a caller that already knows of this leader is kept waiting for news of another. Without the wait, every
/// worker that doubts a slow leader would have to poll, and together they would keep it slow.
const WATCH: Duration = Duration::from_secs(1);

/// Marks a call that has had its one hop.
const FORWARDED_HEADER: &str = "sched-forwarded";

/// These are about the node that is asked, or must be answered without a leader.
const LOCAL_PATHS: [&str; 6] =
    ["/healthz", "/readyz", "/metrics", "/api/v1/cluster", "/console/nodes", "/sched.v1.Admin/GetCluster"];
const LOCAL_PREFIXES: [&str; 4] =
    ["/console/assets/", "/sched.peer.v1.", "/grpc.health.", "/grpc.reflection."];

#[derive(Clone)]
pub struct Forwarder {
    cluster: Cluster,
    links: Arc<Mutex<BTreeMap<NodeId, Link>>>,
}

enum Way {
    Here,
    Redirect(String),
    Proxy(SendRequest<tonic::body::Body>),
    Refuse(ClusterError),
}

pub async fn forward(State(forwarder): State<Forwarder>, request: Request, next: Next) -> Response {
    if is_local(&request) {
        return next.run(request).await;
    }
    let deadline = Instant::now() + HOLD;
    if is_grpc(&request) || had_hop(&request) || !Replay::can_hold(&request) {
        return forwarder.deliver(request, next, deadline).await;
    }
    let replay = Replay::of(request);
    loop {
        let response = forwarder.deliver(replay.copy(), next.clone(), deadline).await;
        let code = response.headers().get(sched_proto::header::CODE);
        let was_not_taken =
            code.is_some_and(|code| code == Code::NoLeader.as_str() || code == Code::NoQuorum.as_str());
        if !was_not_taken
            || Instant::now() + RESEND >= deadline
            || forwarder.cluster.stopping().is_cancelled()
        {
            return response;
        }
        sleep(RESEND).await;
    }
}

impl Forwarder {
    pub fn new(cluster: Cluster) -> Forwarder {
        Forwarder { cluster, links: Arc::default() }
    }

    async fn deliver(&self, request: Request, next: Next, deadline: Instant) -> Response {
        let (is_grpc, had_hop, stopping) = (is_grpc(&request), had_hop(&request), self.cluster.stopping());
        let listed = if is_grpc { text(&request, ENDPOINTS).to_owned() } else { String::new() };
        let known = text(&request, LEADER).to_owned();
        let outage_page = console::outage_page(&request);
        let refuse = |error: ApiError| match outage_page {
            Some(page) => page(&error),
            None if is_grpc => tonic::Status::from(error).into_http(),
            None => error.into_response(),
        };
        let way = tokio::select! {
            biased;
            way = timeout_at(deadline, self.find_way(&listed, &known, had_hop)) => {
                way.unwrap_or_else(|_| Way::Refuse(self.cluster.why_no_route()))
            }
            () = stopping.cancelled() => Way::Refuse(ClusterError::NoLeader),
        };
        match way {
            Way::Here => next.run(request).await,
            Way::Redirect(address) => {
                let mut response = refuse(ApiError::new(Code::NoLeader, format!("the leader is {address}")));
                response.headers_mut().extend(
                    HeaderValue::try_from(address).map(|to| (header::HeaderName::from_static(LEADER), to)),
                );
                response
            }
            Way::Proxy(leader) => proxy(leader, request).await.unwrap_or_else(refuse),
            Way::Refuse(error) => refuse(error.into()),
        }
    }

    async fn find_way(&self, listed: &str, mut known: &str, had_hop: bool) -> Way {
        loop {
            let route = self.cluster.route(Route::Unknown).await;
            let Route::To(leader) = route else { return Way::Here };
            let address = self.cluster.links().directory().address(leader).unwrap_or_default();
            if had_hop {
                return Way::Refuse(ClusterError::NoLeader);
            } else if !address.is_empty() && listed.split(',').any(|endpoint| endpoint.trim() == address) {
                if address != std::mem::take(&mut known) {
                    return Way::Redirect(address);
                }
                let _ = timeout_at(Instant::now() + WATCH, self.cluster.route(route)).await;
                continue;
            }
            let link = self.link(leader);
            let dial = async {
                let connection = link.connect().await;
                if connection.is_err() {
                    sleep(REDIAL).await;
                }
                connection
            };
            tokio::select! {
                connection = dial => if let Ok(connection) = connection { return Way::Proxy(connection) },
                _ = self.cluster.route(route) => {}
            }
        }
    }

    fn link(&self, node: NodeId) -> Link {
        let new = || Link::new(self.cluster.links().directory().clone(), node, Handle::current());
        self.links.lock().entry(node).or_insert_with(new).clone()
    }
}

fn is_grpc(request: &Request) -> bool {
    text(request, header::CONTENT_TYPE.as_str()).starts_with("application/grpc")
}

fn had_hop(request: &Request) -> bool {
    request.headers().contains_key(FORWARDED_HEADER)
}

fn is_local(request: &Request) -> bool {
    let path = request.uri().path();
    LOCAL_PATHS.contains(&path)
        || LOCAL_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
        || text(request, LOCAL) == "true"
}

async fn proxy(
    mut leader: SendRequest<tonic::body::Body>,
    mut request: Request,
) -> Result<Response, ApiError> {
    // The leader sees the host that the caller named, by which the console tells its own forms from others'.
    let host = request.uri().authority().map_or(text(&request, header::HOST.as_str()), |host| host.as_str());
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder()
        .scheme("http")
        .authority(if host.is_empty() { "schedd" } else { host })
        .path_and_query(path);
    *request.uri_mut() =
        uri.build().map_err(|_| ApiError::invalid("the request's Host header is malformed"))?;
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("true"));
    let is_read = request.method() == Method::GET;
    match leader.try_send_request(request.map(tonic::body::Body::new)).await {
        Ok(response) => Ok(response.map(Body::new)),
        Err(error) if is_read || error.message().is_some() => Err(ClusterError::NoLeader.into()),
        Err(_) => Err(ClusterError::OutcomeUnknown.into()),
    }
}

fn text<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
