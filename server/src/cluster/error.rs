//! Why a call on the cluster failed, and above all whether it may have taken effect.

use sched_core::model::Refusal;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    /// Nothing was done.
    #[error("this node does not lead at the moment, so nothing was done; try again")]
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
