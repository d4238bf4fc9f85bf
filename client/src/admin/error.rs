//! How a call can fail. What matters most to a caller is whether it may have changed something.

use sched_proto::header;
use tonic::{Code, Status};

use crate::nodes::reason;

/// A failed call. Only [`OutcomeUnknown`](AdminError::OutcomeUnknown) may have changed anything.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// The cluster said no.
    #[error("{message}")]
    Refused {
        /// A stable word, such as `invalid`, `not_found`, `conflict`, `limit` or `forbidden`.
        code: String,
        /// The cause and the remedy.
        message: String,
        /// The job at fault, when an apply is refused for one.
        job: Option<String>,
    },
    /// No node answered. It holds each address with what happened there.
    #[error("no cluster answers at {0}; start one with `schedd dev` or `schedd run`, or check the endpoints")]
    NoCluster(String),
    /// Some node answered, but no leader with a majority did.
    #[error("no quorum: {0}")]
    NoQuorum(String),
    /// The call was sent and no answer came.
    #[error(
        "outcome unknown: {cause}; the call may have taken effect, so look before repeating it, \
         or repeat it within ten minutes with the request id {request_id}"
    )]
    OutcomeUnknown { cause: String, request_id: String },
}

impl AdminError {
    /// A stable word for scripts: the cluster's own code, `no_cluster`, `no_quorum` or `outcome_unknown`.
    pub fn code(&self) -> &str {
        match self {
            AdminError::Refused { code, .. } => code,
            AdminError::NoCluster(_) => "no_cluster",
            AdminError::NoQuorum(_) => "no_quorum",
            AdminError::OutcomeUnknown { .. } => "outcome_unknown",
        }
    }
}

/// For a status that ends a stream part of the way through.
impl From<Status> for AdminError {
    fn from(status: Status) -> AdminError {
        match Failure::of(&status) {
            Failure::Refused(error) | Failure::NotYet(error) => error,
            Failure::NotDone | Failure::Unknown => AdminError::NoQuorum(status.message().into()),
            Failure::Broken => {
                AdminError::NoCluster(format!("the node that was streaming ({})", reason(&status)))
            }
        }
    }
}

/// What one try says about the call.
pub(super) enum Failure {
    Refused(AdminError),
    /// A refusal that may pass.
    NotYet(AdminError),
    /// The node knows that nothing was done.
    NotDone,
    /// The node does not know whether it was done.
    Unknown,
    /// The connection broke, or something other than a node answered.
    Broken,
}

impl Failure {
    pub fn of(status: &Status) -> Failure {
        let metadata = status.metadata();
        let code = match metadata.get(header::CODE).and_then(|code| code.to_str().ok()) {
            Some("no_leader" | "no_quorum") => return Failure::NotDone,
            Some("outcome_unknown") => return Failure::Unknown,
            Some(code) => code,
            None if metadata.contains_key("sched-leader") => return Failure::NotDone,
            // gRPC itself gives these, before the call reaches the service.
            None if status.code() == Code::Unimplemented => "unimplemented",
            None if status.code() == Code::Unauthenticated => "unauthenticated",
            None if status.code() == Code::OutOfRange => "limit",
            None => return Failure::Broken,
        };
        let job = metadata.get_bin(header::JOB).and_then(|job| job.to_bytes().ok());
        let message = match status.message() {
            "" => format!(
                "the node refused the call as {code}; check that it is a schedd as new as this client"
            ),
            message => message.into(),
        };
        let job = job.map(|job| String::from_utf8_lossy(&job).into());
        let error = AdminError::Refused { code: code.into(), message, job };
        if matches!(code, "busy" | "history_incomplete") {
            Failure::NotYet(error)
        } else {
            Failure::Refused(error)
        }
    }
}
