//! A failed call, as every interface reports it: a stable code, and a message with the cause and the remedy.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use sched_core::model::{self, Refusal};
use tonic::metadata::MetadataValue;

/// The kind of a failure. Only `OutcomeUnknown` may have changed anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Invalid,
    NotFound,
    Conflict,
    Limit,
    Unauthenticated,
    Forbidden,
    NoLeader,
    NoQuorum,
    Busy,
    HistoryIncomplete,
    OutcomeUnknown,
    Internal,
}

impl Code {
    /// The word that callers see and may rely on.
    pub fn as_str(self) -> &'static str {
        self.forms().0
    }

    pub fn http_status(self) -> StatusCode {
        self.forms().2
    }

    fn forms(self) -> (&'static str, tonic::Code, StatusCode) {
        use tonic::Code as Grpc;
        match self {
            Code::Invalid => ("invalid", Grpc::InvalidArgument, StatusCode::BAD_REQUEST),
            Code::NotFound => ("not_found", Grpc::NotFound, StatusCode::NOT_FOUND),
            Code::Conflict => ("conflict", Grpc::FailedPrecondition, StatusCode::CONFLICT),
            Code::Limit => ("limit", Grpc::ResourceExhausted, StatusCode::UNPROCESSABLE_ENTITY),
            Code::Unauthenticated => ("unauthenticated", Grpc::Unauthenticated, StatusCode::UNAUTHORIZED),
            Code::Forbidden => ("forbidden", Grpc::PermissionDenied, StatusCode::FORBIDDEN),
            Code::NoLeader => ("no_leader", Grpc::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Code::NoQuorum => ("no_quorum", Grpc::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Code::Busy => ("busy", Grpc::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Code::HistoryIncomplete => {
                ("history_incomplete", Grpc::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
            }
            Code::OutcomeUnknown => ("outcome_unknown", Grpc::Unavailable, StatusCode::GATEWAY_TIMEOUT),
            Code::Internal => ("internal", Grpc::Internal, StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// The job at fault.
    pub job: Option<String>,
}

impl ApiError {
    /// gRPC carries the message in a header, and a message may quote what the caller sent.
    const MESSAGE_BYTES: usize = 2 << 10;

    pub fn new(code: Code, message: impl Into<String>) -> ApiError {
        let mut message = message.into();
        if message.len() > ApiError::MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(ApiError::MESSAGE_BYTES));
            message.push('…');
        }
        ApiError { code, message, job: None }
    }

    pub fn invalid(message: impl Into<String>) -> ApiError {
        ApiError::new(Code::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> ApiError {
        ApiError::new(Code::NotFound, message)
    }

    pub fn forbidden(message: impl Into<String>) -> ApiError {
        ApiError::new(Code::Forbidden, message)
    }

    /// The body of the HTTP answer.
    pub fn to_json(&self) -> serde_json::Value {
        let (code, message, job) = (self.code.as_str().into(), self.message.clone(), self.job.clone());
        serde_json::json!({ "error": sched_proto::Error { code, message, job } })
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> ApiError {
        let code = match refusal.code {
            model::Code::Invalid => Code::Invalid,
            model::Code::NotFound => Code::NotFound,
            model::Code::Conflict => Code::Conflict,
            model::Code::Limit => Code::Limit,
            model::Code::Forbidden => Code::Forbidden,
        };
        ApiError { job: refusal.job.map(|job| job.to_string()), ..ApiError::new(code, refusal.message) }
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> ApiError {
        tracing::error!("a call failed: {error:#}");
        ApiError::new(Code::Internal, format!("this node failed to answer: {error:#}; see its log"))
    }
}

impl From<ApiError> for tonic::Status {
    fn from(error: ApiError) -> tonic::Status {
        let (word, code, _) = error.code.forms();
        let mut status = tonic::Status::new(code, error.message);
        status.metadata_mut().insert(sched_proto::header::CODE, MetadataValue::from_static(word));
        if let Some(job) = error.job.filter(|job| job.len() <= ApiError::MESSAGE_BYTES) {
            status
                .metadata_mut()
                .insert_bin(sched_proto::header::JOB, MetadataValue::from_bytes(job.as_bytes()));
        }
        status
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = [(sched_proto::header::CODE, self.code.as_str())];
        let challenge =
            (self.code == Code::Unauthenticated).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.code.http_status(), code, challenge, axum::Json(self.to_json())).into_response()
    }
}
