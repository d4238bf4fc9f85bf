//! An operation as an HTTP request. Any field of the request may come in the JSON body, the query or the path, each
//! laid over the one before.

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use sched_proto::{BackupPiece, LogPiece};

use super::call::{Admission, Message, Operation};
use super::openapi::{Content, Document};

use crate::error::{ApiError, Code};
use crate::service::{Result, Session, Stream};

pub const JSON_LINES: &str = "application/x-ndjson";

pub async fn unary<Q: Message, R: Message>(
    session: Session,
    request: Request,
    admission: Admission,
    call: impl Operation<Q, R>,
) -> Result<Response> {
    session.grant().require(admission.need)?;
    let reply = call(session, read(request, admission.bytes).await?).await?;
    Ok(respond("application/json", off_thread(move || json_line(&reply)).await?.into()))
}

pub async fn streaming<Q: Message, R: Streamed>(
    session: Session,
    request: Request,
    limit: usize,
    call: impl Operation<Q, Stream<R>>,
) -> Result<Response> {
    let items = call(session, read(request, limit).await?).await?;
    Ok(respond(R::CONTENT_TYPE, Body::from_stream(items.map(R::bytes))))
}

/// Replies hold users' text and sometimes secrets, so no browser may take one for a page and no cache keep it.
pub fn respond(content_type: &'static str, body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body).into_response()
}

pub fn json_line(value: &impl serde::Serialize) -> Result<Bytes> {
    let mut line = serde_json::to_vec(value).map_err(anyhow::Error::from)?;
    line.push(b'\n');
    Ok(line.into())
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
}

pub async fn read<Q: Message>(request: Request, limit: usize) -> Result<Q> {
    let (mut parts, body) = request.into_parts();
    let Query(query) = Query::<Q>::try_from_uri(&parts.uri).map_err(|fault| misfit("query", &fault))?;
    let path = Path::<Q>::from_request_parts(&mut parts, &()).await;
    let Path(path) = path.map_err(|fault| misfit("path", &fault))?;
    let body = axum::body::to_bytes(body, limit).await.map_err(|_| {
        ApiError::new(Code::Limit, format!("the body broke off, or is over the limit of {} MiB", limit >> 20))
    })?;
    let content_type = parts.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_yaml = content_type.is_some_and(|content_type| content_type.contains("yaml"));
    let mut message: Q = match body.trim_ascii() {
        [] => Q::default(),
        _ => off_thread(move || parse(&body, is_yaml)).await?,
    };
    let overrides = [query.encode_to_vec(), path.encode_to_vec()].concat();
    message.merge(&overrides[..]).map_err(anyhow::Error::from)?;
    Ok(message)
}

fn misfit(part: &str, fault: &dyn std::error::Error) -> ApiError {
    let cause = fault.source().unwrap_or(fault);
    ApiError::invalid(format!(
        "the {part} does not fit this request: {cause}; /api/v1/openapi.json gives its fields"
    ))
}

/// A YAML body is a job file, and stands for the request's `text`.
fn parse<Q: Message>(body: &[u8], is_yaml: bool) -> Result<Q> {
    let text =
        str::from_utf8(body).map_err(|_| ApiError::invalid("the body is not UTF-8; save it as that"))?;
    let (parsed, remedy) = match is_yaml {
        true => (serde_json::from_value(serde_json::json!({ "text": text })), "only /apply takes YAML"),
        false => (
            serde_json::from_str(text.trim_start_matches('\u{feff}')),
            "send a JSON object, or a job file to /apply as `Content-Type: application/yaml`",
        ),
    };
    parsed
        .map_err(|fault| ApiError::invalid(format!("the body does not fit this request: {fault}; {remedy}")))
}

/// How the items of a stream make an HTTP body.
pub trait Streamed: Sized + Send + 'static {
    const CONTENT_TYPE: &'static str;

    fn content(document: &mut Document) -> Content;

    /// An error here breaks the connection, so that a cut body cannot pass for a whole one.
    fn bytes(item: Result<Self>) -> Result<Bytes>;
}

impl Streamed for LogPiece {
    const CONTENT_TYPE: &'static str = JSON_LINES;

    fn content(document: &mut Document) -> Content {
        Content::of::<LogPiece>(document, Self::CONTENT_TYPE)
    }

    fn bytes(item: Result<LogPiece>) -> Result<Bytes> {
        item.map_or_else(|error| json_line(&error.to_json()), |piece| json_line(&piece))
    }
}

impl Streamed for BackupPiece {
    const CONTENT_TYPE: &'static str = "application/octet-stream";

    fn content(_: &mut Document) -> Content {
        Content::opaque(Self::CONTENT_TYPE)
    }

    fn bytes(item: Result<BackupPiece>) -> Result<Bytes> {
        Ok(item?.data)
    }
}
