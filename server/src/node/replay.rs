//! A request that can be sent again. Its body is read only as far as one of its copies asks, so a caller whose token
//! is refused still makes the node hold nothing.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, Fuse};
use tokio::sync::Mutex;

/// Enough for any request but a large job file.
const BODY_BYTES: u64 = 1 << 20;

pub struct Replay {
    parts: Parts,
    body: Arc<Mutex<Recording>>,
}

struct Recording {
    pieces: Vec<Result<Bytes, Arc<axum::Error>>>,
    rest: Fuse<BodyDataStream>,
}

impl Replay {
    /// Whether the request says that its body is small enough to keep.
    pub fn can_hold(request: &Request) -> bool {
        request.body().size_hint().upper().is_some_and(|bytes| bytes <= BODY_BYTES)
    }

    pub fn of(request: Request) -> Replay {
        let (parts, body) = request.into_parts();
        let recording = Recording { pieces: Vec::new(), rest: body.into_data_stream().fuse() };
        Replay { parts, body: Arc::new(Mutex::new(recording)) }
    }

    pub fn copy(&self) -> Request {
        let pieces = stream::unfold((self.body.clone(), 0), async |(body, index)| {
            let mut recording = body.lock().await;
            if index == recording.pieces.len() {
                let piece = recording.rest.next().await?;
                recording.pieces.push(piece.map_err(Arc::new));
            }
            let piece = recording.pieces[index].clone();
            drop(recording);
            Some((piece, (body, index + 1)))
        });
        Request::from_parts(self.parts.clone(), Body::from_stream(pieces.fuse()))
    }
}
