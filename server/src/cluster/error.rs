//! Why a call on the cluster failed, and above all whether it may have taken effect.

use sched_core::model::Refusal;

use crate::error::{ApiError, Code};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    /// Nothing was done.
    #[error("no node leads at the moment, so nothing was done; try again")]
    NoLeader,
    /// Nothing was done.
    #[error(
        "the cluster has no quorum, so nothing was done; bring a majority of its nodes up and in touch \
         (`schedctl cluster status` shows which are missing)"
    )]
    NoQuorum,
    /// Nothing was done.
    #[error("the cluster is too busy to take the call, so nothing was done; try again")]
    Busy,
    /// The leader has never had a clock that it could trust. Nothing was done.
    #[error(
        "no majority of the nodes' clocks agree, so nothing was done; set them right (`schedctl cluster status` \
         shows how far apart they are)"
    )]
    ClocksDisagree,
    /// Nothing was done.
    #[error("this node is still fetching part of its history from its peers; try again shortly")]
    HistoryIncomplete,
    /// The call was proposed, and may yet commit.
    #[error(
        "outcome unknown: the leader changed or lost its quorum during the call; repeat it with the same request id"
    )]
    OutcomeUnknown,
    /// A change to the cluster itself that would be wrong or unsafe. Nothing was done.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// This node could not read its own data, or make a certificate. Nothing was done.
    #[error("{0}")]
    Failed(String),
}

impl From<ClusterError> for ApiError {
    fn from(error: ClusterError) -> ApiError {
        let code = match error {
            ClusterError::Refused(refusal) => return refusal.into(),
            ClusterError::HistoryIncomplete => Code::HistoryIncomplete,
            ClusterError::NoLeader | ClusterError::ClocksDisagree => Code::NoLeader,
            ClusterError::NoQuorum => Code::NoQuorum,
            ClusterError::Busy => Code::Busy,
            ClusterError::OutcomeUnknown => Code::OutcomeUnknown,
            ClusterError::Failed(_) => Code::Internal,
        };
        ApiError::new(code, error.to_string())
    }
}
