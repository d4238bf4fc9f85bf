//! What an operator asked, and was told.

use serde::{Deserialize, Serialize};

use super::{Definition, Ms};

/// One request id, from its first try to its last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub job: String,
    pub operation: Operation,
    pub began: Ms,
    pub ended: Ms,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Creates or edits the job, if it is at the expected version (0: absent).
    Put {
        definition: Box<Definition>,
        expect_version: Option<u32>,
    },
    Pause,
    Resume,
    Delete,
    Get,
    /// The call's id goes into the run's params.
    Trigger,
    /// Publishes the event that has the job's name, with the call's id as payload.
    Publish,
    Cancel {
        run: u64,
    },
    Retry {
        run: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// It may take effect at any later time, or never.
    Unknown,
    /// It changed nothing, for the reason that this code gives.
    Refused(String),
    NotFound,
    Created,
    Changed,
    Unchanged,
    Job {
        version: u32,
        paused: bool,
        tag: u64,
    },
    Opened(Vec<u64>),
}

impl Answer {
    /// The answer of a call that was refused with this code.
    pub fn refused(code: &str) -> Answer {
        if code == "not_found" { Answer::NotFound } else { Answer::Refused(code.into()) }
    }

    /// The answer of a call that counts what it did.
    pub fn counted(created: u32, changed: u32) -> Answer {
        match (created, changed) {
            (0, 0) => Answer::Unchanged,
            (0, _) => Answer::Changed,
            _ => Answer::Created,
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Answer::Refused(_) | Answer::NotFound)
    }
}
