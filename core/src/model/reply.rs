//! The answer to a call that changes something. It is remembered under the call's key, so that a retry acts once.

use prost::Message;
use sha2::{Digest, Sha256};

use crate::id::RunId;
use crate::time::WallTime;
use crate::wire::{Text, words};

words! {
    /// The kind of a refusal. A refused call changed nothing.
    Code {
        /// The request is wrong in itself, or beside what the cluster holds.
        Invalid = 0 "invalid",
        NotFound = 1 "not_found",
        /// What the request was based on has changed. Read it again.
        Conflict = 2 "conflict",
        /// A stated limit was reached.
        Limit = 3 "limit",
        Forbidden = 4 "forbidden",
    }
}

#[derive(Clone, PartialEq, Message, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[prost(message, required, tag = "1")]
    pub code: Code,
    /// The cause and the remedy.
    #[prost(string, tag = "2")]
    pub message: String,
    /// The name of the job at fault, so that a caller can point at its line in a file.
    #[prost(message, optional, tag = "3")]
    pub job: Option<Text>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Refusal {
        Refusal { code, message: message.into(), job: None }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(message, optional, boxed, tag = "1")]
    pub refusal: Option<Box<Refusal>>,
    /// The runs that it opened.
    #[prost(message, repeated, tag = "2")]
    pub runs: Vec<RunId>,
    #[prost(uint32, tag = "3")]
    pub created: u32,
    /// Things edited, paused, resumed, drained, rescheduled or queued, as the request has it.
    #[prost(uint32, tag = "4")]
    pub changed: u32,
    #[prost(uint32, tag = "5")]
    pub unchanged: u32,
    #[prost(uint32, tag = "6")]
    pub deleted: u32,
}

/// Names one call among all callers' calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct RequestKey {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl RequestKey {
    /// The key of a caller's request id.
    pub fn new(caller: &str, request_id: &str) -> RequestKey {
        RequestKey::of(&["request", caller, request_id])
    }

    pub(crate) fn of(parts: &[&str]) -> RequestKey {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let hash = hash.finalize();
        let word = |start: usize| u64::from_le_bytes(std::array::from_fn(|byte| hash[start + byte]));
        RequestKey { high: word(0), low: word(8) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Remembered {
    #[prost(message, required, tag = "1")]
    pub key: RequestKey,
    /// A hash of what was asked, to notice a request id that is used for something else.
    #[prost(fixed64, tag = "2")]
    pub fingerprint: u64,
    #[prost(message, required, tag = "3")]
    pub reply: Reply,
    #[prost(message, required, tag = "4")]
    pub until: WallTime,
}
