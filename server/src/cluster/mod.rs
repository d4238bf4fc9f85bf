//! The cluster as one node sees it: the only thing that the service layer knows of Raft, the leader and the peers.
//!
//! `member` holds what a running node is made of. The other modules are what it does by itself (`standing`, `survey`,
//! `upkeep`, `refill`, `rollback`) and what an operator can ask of it (`membership`, `handover`, `status`, `backup`).

mod backup;
mod calls;
mod digests;
mod error;
mod figures;
mod handover;
mod member;
mod membership;
mod refill;
mod rollback;
mod settings;
mod standing;
mod start;
mod status;
mod survey;
mod upkeep;

pub use error::ClusterError;
pub use figures::Figures;
pub use member::{Cluster, Route};
pub use settings::{check_feature_level, founding_settings};

pub use crate::raft::NodeId;
