//! Every operation, once. gRPC, HTTP and the console each turn their caller into a `Session` and call its methods,
//! which check the role and the namespace themselves, so that no interface can forget to.
//!
//! A read passes a quorum barrier, takes a cheap copy of `State` and then works off the async threads. A change is
//! checked here for all that is too slow for the planner, and decided there. Requests and replies are the messages
//! of `admin.proto`; `present` makes them from the core's types.

mod apply;
mod audit;
mod backfill;
mod cluster;
mod diff;
mod explain;
mod export;
mod jobs;
mod ledger;
mod logs;
mod overview;
pub(crate) mod page;
pub(crate) mod present;
mod runs;
mod shared;
mod sign_in;
mod tokens;
mod versions;
mod workers;
mod workflow;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use prost::Message;
use sched_core::event::Audited;
use sched_core::job::DEFAULT_NAME;
use sched_core::message::{Call, Request};
use sched_core::model::{Reply, RequestKey};
use sched_core::state::State;
use sched_core::time::WallTime;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore};

pub use self::present::is_failing;
pub use self::sign_in::SIGN_IN_PATH;
pub use self::workflow::Workflow;
use crate::auth::{Grant, Need};
use crate::cluster::{Cluster, ClusterError};
use crate::error::{ApiError, Code};
use crate::history::{History, View};

pub type Result<T> = std::result::Result<T, ApiError>;
pub type Stream<T> = BoxStream<'static, Result<T>>;

/// Queries that compute at once. The rest wait, so that a flood of them leaves the planner its share of the cores.
const QUERIES_AT_ONCE: usize = 4;
/// How long a query waits for a gap in history to be filled.
const REFILL_PATIENCE: Duration = Duration::from_secs(3);
const REQUEST_ID_BYTES: usize = 200;

#[derive(Clone)]
pub struct Service {
    cluster: Cluster,
    queries: Arc<Semaphore>,
    large_apply: Arc<Mutex<()>>,
}

impl Service {
    pub fn new(cluster: Cluster) -> Service {
        Service { cluster, queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)), large_apply: Arc::default() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn history(&self) -> &History {
        self.cluster.history()
    }

    /// Checks a token's secret.
    pub async fn authenticate(&self, secret: &str) -> Result<Session> {
        let check = |state: &State| Grant::for_secret(state, secret, self.cluster.now().wall);
        let state = self.cluster.state();
        let grant = match check(&state) {
            Ok(grant) => grant,
            // A node that has only just started or been elected may not have applied the token yet.
            Err(_) if self.cluster.is_leader() => check(&self.cluster.read().await?)?,
            Err(_) if state.settings().is_empty() => return Err(ClusterError::NoQuorum.into()),
            Err(refusal) => return Err(refusal),
        };
        Ok(Session { secret: Some(secret.into()), ..self.session(grant) })
    }

    /// A session for a caller who has proved in some other way to hold this grant.
    pub fn session(&self, grant: Grant) -> Session {
        Session { service: self.clone(), grant, secret: None, request_id: None, local: false }
    }
}

/// One caller's access to the service.
#[derive(Clone)]
pub struct Session {
    service: Service,
    grant: Grant,
    secret: Option<Arc<str>>,
    request_id: Option<Arc<str>>,
    local: bool,
}

/// Names a request that changes something, so that a retry of it acts once.
#[derive(Clone, Copy)]
struct Asked {
    key: Option<RequestKey>,
    fingerprint: u64,
}

impl Session {
    /// A session for one change, which a retry under the same id does not repeat.
    pub fn with_request_id(self, request_id: &str) -> Result<Session> {
        if request_id.is_empty() || request_id.len() > REQUEST_ID_BYTES {
            return Err(ApiError::invalid(format!(
                "an Idempotency-Key has 1 to {REQUEST_ID_BYTES} visible ASCII characters; use a UUID"
            )));
        }
        Ok(Session { request_id: Some(request_id.into()), ..self })
    }

    /// A session whose reads come from this node's own copy, which may be behind.
    pub fn local(self) -> Session {
        Session { local: true, ..self }
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    pub fn now(&self) -> WallTime {
        self.service.cluster.now().wall
    }

    /// Checks the caller's role, and gives a state that has everything acknowledged before the call.
    pub async fn read(&self, need: Need) -> Result<State> {
        self.grant.require(need)?;
        let state =
            if self.local { self.service.cluster.state() } else { self.service.cluster.read().await? };
        self.require_valid(&state)?;
        Ok(state)
    }

    fn require_valid(&self, state: &State) -> Result<()> {
        if self.grant.is_valid(state, self.now()) {
            return Ok(());
        }
        Grant::for_id(state, self.grant.id(), self.now()).map(drop)
    }

    /// The namespace that a request about one thing means, if the caller may use it.
    pub fn namespace(&self, asked: &str) -> Result<Arc<str>> {
        let namespace = match (asked, &self.grant.token().namespaces[..]) {
            ("", [only]) => only,
            ("", several) if !self.grant.covers(DEFAULT_NAME) => {
                let message =
                    format!("the token has the namespaces {}; say which one is meant", several.join(", "));
                return Err(ApiError::invalid(message));
            }
            ("", _) => DEFAULT_NAME,
            _ => asked,
        };
        self.grant.require_namespace(namespace)?;
        Ok(namespace.into())
    }

    /// The namespaces that a list covers.
    pub fn scope(&self, asked: &str) -> Result<Scope> {
        Ok(Scope(match asked {
            "" => self.grant.token().namespaces.iter().map(|namespace| namespace.as_str().into()).collect(),
            _ => vec![self.namespace(asked)?],
        }))
    }

    /// Runs slow work off the async threads.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.service.queries.clone().acquire_owned().await.map_err(anyhow::Error::from)?;
        let work = move || {
            let _permit = permit;
            work()
        };
        tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
    }

    /// Runs work on history, which is at least as new as any state taken before. It refuses to answer from a
    /// history with a gap, where a missing run would read as one that never happened.
    async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let history = self.service.history().clone();
        let deadline = tokio::time::Instant::now() + REFILL_PATIENCE;
        while !history.gaps().is_empty() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.compute(move || {
            let view = history.view()?;
            if !view.is_complete() {
                return Err(ClusterError::HistoryIncomplete.into());
            }
            work(&view)
        })
        .await
    }

    fn ask(&self, operation: &str, request: &impl Message) -> Asked {
        let hash =
            Sha256::new().chain_update(operation).chain_update([0]).chain_update(request.encode_to_vec());
        Asked {
            key: self.request_id.as_ref().map(|request_id| RequestKey::new(self.grant.id(), request_id)),
            fingerprint: hash.finalize().iter().take(8).fold(0, |word, byte| word << 8 | u64::from(*byte)),
        }
    }

    /// Has the planner decide a request, and the audit trail record `summary` if that changes anything.
    async fn change(
        &self,
        asked: Asked,
        namespace: &str,
        summary: String,
        request: Request,
    ) -> Result<Reply> {
        let by = sched_core::wire::Text::from(self.grant.token().name.as_str());
        let audit = Some(Audited { by: by.clone(), namespace: namespace.into(), summary });
        let call = Call { key: asked.key, fingerprint: asked.fingerprint, by, audit, request };
        accepted(self.service.cluster.call(call).await?)
    }
}

impl Asked {
    /// The first reply, if this is a retry. An operation that looks something up before it calls must ask first,
    /// since its own first try has changed what it would find.
    fn remembered(self, state: &State) -> Result<Option<Reply>> {
        let Some(remembered) = self.key.and_then(|key| state.remembered(key)) else { return Ok(None) };
        if remembered.fingerprint != self.fingerprint {
            let message = "this Idempotency-Key was used for a different request; give each request its own";
            return Err(ApiError::new(Code::Conflict, message));
        }
        accepted(remembered.reply.clone()).map(Some)
    }
}

fn accepted(mut reply: Reply) -> Result<Reply> {
    reply.refusal.take().map_or(Ok(reply), |refusal| Err((*refusal).into()))
}

/// The namespaces that a list covers. None means all.
#[derive(Clone)]
pub struct Scope(Vec<Arc<str>>);

impl Scope {
    pub fn covers(&self, namespace: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|own| **own == *namespace)
    }
}
