//! The service's two public faces, gRPC and HTTP, on one router. Both are made from the table in `operations`, and
//! so is the OpenAPI document: an operation cannot be in one and missing from another.
//!
//! The token is checked before any of a request's body is read, so a stranger cannot make a node buffer or parse.

mod export;
mod grpc;
mod health;
mod http;
mod metrics;
mod openapi;
mod operations;
mod table;

use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::cluster::Cluster;
use crate::error::ApiError;
use crate::history::History;
use crate::service::{Result, Service, Session};
use crate::{alert, auth, console};

/// Every route of the admin service, with the console, health, metrics and the answer to unknown paths. It also
/// starts the task that sends alerts.
pub fn router(cluster: Cluster, history: History) -> Router {
    let service = Service::new(cluster, history);
    tokio::spawn(alert::watch(service.clone()));
    operations::table()
        .into_router()
        .merge(health::routes(service.cluster()))
        .merge(grpc::reflection(&service))
        .merge(console::routes(&service))
        .merge(metrics::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown_path)
        .with_state(service)
}

/// The caller of a gRPC or HTTP request, whose headers have the same names in both.
async fn session(service: &Service, headers: &HeaderMap) -> Result<Session> {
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

async fn unknown_path(request: Request) -> Response {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unimplemented("this node has no such call; it may need a newer schedd")
            .into_http();
    }
    ApiError::not_found("there is nothing at this path; /api/v1/openapi.json lists the API's").into_response()
}

async fn wrong_method(request: Request) -> Response {
    let message =
        format!("this path does not take {}; the Allow header says what it takes", request.method());
    (StatusCode::METHOD_NOT_ALLOWED, ApiError::invalid(message)).into_response()
}
