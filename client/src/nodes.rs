//! Connections to a cluster's nodes, shared by the admin client and the worker.
//!
//! A call lists the configured endpoints, so that a node redirects to the leader when the caller can reach it
//! and forwards otherwise. A redirect is followed only to one of them: the token goes nowhere else. A worker adds the
//! nodes that its own cluster names, so that it outlives the ones that it was configured with.

use std::error::Error;
use std::time::Duration;

use sched_proto::header;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::config::{Config, ConfigError, host_of};

/// How long connecting may take. Longer than TCP's first retransmission, so that one lost packet is no failure.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A frozen node keeps its connections open, so only an unanswered ping shows that a call will never end.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that names the same leader for this long, longer than an election takes, knows a leader that is alive
/// and that the caller cannot reach.
pub(crate) const FORWARD_AFTER: Duration = Duration::from_secs(1);
/// Room for the largest orders, so that a batch is never held up by flow control.
const WINDOW_BYTES: u32 = 8 << 20;

/// How a call that arrives at a follower should get to the leader.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// By a redirect, if the leader is among the endpoints.
    Direct,
    /// By way of the follower, for when the caller has failed to reach the leader itself.
    Forwarded,
}

/// The configured nodes, known by their position in the list.
pub(crate) struct Nodes {
    /// As it was given, with none of the nodes learned since.
    config: Config,
    addresses: Vec<String>,
    endpoints: Vec<Endpoint>,
    authorization: MetadataValue<Ascii>,
    listed: MetadataValue<Ascii>,
}

impl Nodes {
    pub fn new(config: &Config) -> Result<Nodes, ConfigError> {
        config.check()?;
        let mut authorization: MetadataValue<Ascii> =
            format!("Bearer {}", config.token).parse().map_err(|_| ConfigError::Token)?;
        authorization.set_sensitive(true);
        let listed = config.endpoints.join(",");
        Ok(Nodes {
            config: config.clone(),
            addresses: config.endpoints.clone(),
            endpoints: config.endpoints.iter().map(|one| endpoint(one, config)).collect::<Result<_, _>>()?,
            authorization,
            listed: listed.parse().map_err(|_| ConfigError::Endpoint(listed))?,
        })
    }

    /// The configured nodes and the other `members`, or `None` if nothing changes. A caller that was given no
    /// member's own address goes through a proxy or a tunnel, and to it the members' addresses may mean other hosts.
    pub fn with_members(&self, members: &[String]) -> Option<Nodes> {
        let configured = &self.config.endpoints;
        let is_direct =
            self.count() > configured.len() || members.iter().any(|member| configured.contains(member));
        let others = members.iter().filter(|member| !configured.contains(member));
        let all = self.config.clone().with_endpoints(configured.iter().chain(others).cloned());
        let nodes = (is_direct && all.endpoints != self.addresses).then(|| Nodes::new(&all))?.ok()?;
        Some(Nodes { config: self.config.clone(), ..nodes })
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    pub fn address(&self, node: usize) -> &str {
        &self.addresses[node]
    }

    /// Opens a new connection. If this fails, the node has certainly received no call.
    pub async fn connect(&self, node: usize) -> Result<Channel, String> {
        // The limit is set here and not on the endpoint, where it would leave out the TLS handshake.
        match tokio::time::timeout(CONNECT_TIMEOUT, self.endpoints[node].connect()).await {
            Ok(connected) => connected.map_err(|error| root_cause(&error)),
            Err(_) => Err("no answer".into()),
        }
    }

    pub fn request<T>(&self, message: T, reach: Reach) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        if reach == Reach::Direct {
            request.metadata_mut().insert(header::ENDPOINTS, self.listed.clone());
        }
        request
    }

    /// The node to which a status redirects.
    pub fn leader_in(&self, status: &Status) -> Option<usize> {
        let leader = status.metadata().get(header::LEADER)?.to_str().ok()?;
        self.addresses.iter().position(|address| address == leader)
    }
}

fn endpoint(address: &str, config: &Config) -> Result<Endpoint, ConfigError> {
    let malformed = || ConfigError::Endpoint(address.into());
    let scheme = if config.ca.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
        .map_err(|_| malformed())?
        .tcp_nodelay(true)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);
    let Some(ca) = &config.ca else { return Ok(endpoint) };
    let host = host_of(address).ok_or_else(malformed)?;
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name(host);
    endpoint.tls_config(tls).map_err(|_| ConfigError::Ca)
}

/// The innermost cause. The layers above it say only "transport error".
pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Why a call failed, whether the node said so or the connection broke.
pub(crate) fn reason(status: &Status) -> String {
    status.source().map_or_else(|| status.message().into(), root_cause)
}
