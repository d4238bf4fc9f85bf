//! The service's two public faces, gRPC and HTTP, on one router. Both are made from the table in `operations`, and
//! so is the OpenAPI document: an operation cannot be in one and missing from another.
//!
//! The token is checked before any of a request's body is read, so a stranger cannot make a node buffer or parse.

mod call;
mod export;
mod grpc;
mod health;
mod http;
mod metrics;
mod openapi;
mod operations;
mod table;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::console;
use crate::error::ApiError;
use crate::service::Service;

/// Every route of the admin service, with the console, health, metrics and the answer to unknown paths.
pub fn router(service: Service) -> Router {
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
