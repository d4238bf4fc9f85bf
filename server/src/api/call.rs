//! What a call is made of, over gRPC and HTTP alike: its caller, its messages and its operation.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::routing::MethodFilter;
use sched_proto::ADMIN_MESSAGE_BYTES;

use crate::auth::{self, Need};
use crate::error::ApiError;
use crate::service::{Result, Service, Session};

/// What is asked of a request before its body is read.
#[derive(Clone, Copy)]
pub struct Admission {
    pub need: Need,
    pub bytes: usize,
}

impl Admission {
    pub const USUAL: Admission = Admission { need: Need::Token, bytes: 1 << 20 };
    /// Only a token that may apply a job file can make a node hold one.
    pub const JOB_FILE: Admission = Admission { need: Need::Work, bytes: ADMIN_MESSAGE_BYTES };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Get,
    Post,
    Delete,
}

impl Verb {
    pub fn filter(self) -> MethodFilter {
        match self {
            Verb::Get => MethodFilter::GET,
            Verb::Post => MethodFilter::POST,
            Verb::Delete => MethodFilter::DELETE,
        }
    }
}

/// A message of `admin.proto`.
pub trait Message:
    prost::Message + Default + serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema + 'static
{
}

impl<T> Message for T where
    T: prost::Message
        + Default
        + serde::Serialize
        + serde::de::DeserializeOwned
        + schemars::JsonSchema
        + 'static
{
}

/// One operation: from a caller and a request to a reply.
pub trait Operation<Q, R>: Fn(Session, Q) -> Self::Reply + Copy + Send + Sync + 'static {
    type Reply: Future<Output = Result<R>> + Send;
}

impl<Q, R, T, F> Operation<Q, R> for T
where
    T: Fn(Session, Q) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Result<R>> + Send,
{
    type Reply = F;
}

/// The caller of a gRPC or HTTP request, whose headers have the same names in both.
pub async fn session(service: &Service, headers: &HeaderMap) -> Result<Session> {
    let secret = auth::bearer(headers.get(header::AUTHORIZATION).map(|value| value.as_bytes()))?;
    let mut session = service.authenticate(secret).await?;
    if let Some(request_id) = headers.get(sched_proto::header::REQUEST_ID) {
        session = session.with_request_id(request_id.to_str().unwrap_or_default())?;
    }
    let is_local = headers.get(sched_proto::header::LOCAL).is_some_and(|value| value == "true");
    Ok(if is_local { session.local() } else { session })
}

impl FromRequestParts<Service> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Session> {
        session(service, &parts.headers).await
    }
}
