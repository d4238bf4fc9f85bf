//! Growing and shrinking. A node is added as a learner, which costs no quorum, and the leader makes it a voter once
//! it has caught up. Ids are never reused, so nothing that an old node promised can be held against a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::errors::{ClientWriteError, RaftError};
use sched_core::model::{Code, Refusal};
use sched_proto::NewNode;
use tokio::time::timeout;

use super::error::ClusterError;
use super::handover::{CAUGHT_UP, no_such_node};
use super::member::Cluster;
use super::settings::{LAST_NODE_KEY, feature_level, number_in};
use super::survey::{PROBE_WAIT, Survey};
use crate::folder::{self, MAX_NODES, NodeConfig};
use crate::raft::{Member, NodeId};

const CHANGE_WAIT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Adds a node, and gives the folder to start it from. Until it has started, asking again gives that again.
    pub async fn add(&self, address: &str) -> Result<NewNode, ClusterError> {
        let invalid = |error: anyhow::Error| Refusal::new(Code::Invalid, error.to_string());
        let config = self.0.config.for_node(self.id(), address).map_err(invalid)?;
        let _changing = self.0.changing.lock().await;
        let state = self.read().await?;
        let members = self.view().membership_config;
        let id = match members.nodes().find(|(_, member)| member.address.eq_ignore_ascii_case(address)) {
            Some((&id, member))
                if member.incarnation == 0 && members.voter_ids().all(|voter| voter != id) =>
            {
                id
            }
            Some((id, _)) => {
                let message = format!(
                    "node {id} is at {address}; to replace it, run `schedctl cluster remove {id}` first"
                );
                return Err(Refusal::new(Code::Conflict, message).into());
            }
            None if members.nodes().count() >= MAX_NODES => {
                let message = format!("a cluster has at most {MAX_NODES} nodes; remove one first");
                return Err(Refusal::new(Code::Limit, message).into());
            }
            None => {
                let id = number_in(&state, LAST_NODE_KEY) + 1;
                self.set_number(&state, LAST_NODE_KEY, id).await?;
                id
            }
        };
        let member = Member { address: address.into(), incarnation: 0 };
        let joined = self.change(ChangeMembers::AddNodes(BTreeMap::from([(id, member)]))).await?;
        tracing::info!("added node {id} at {address}");
        let files =
            folder::node_files(&NodeConfig { id, joined: Some(joined), ..config }, self.0.authority.as_ref());
        let files = files.map_err(|error| ClusterError::Failed(format!("{error:#}")))?;
        Ok(NewNode { id, files: files.into_iter().collect() })
    }

    /// Removes a node, running or not. Removing it again does nothing.
    pub async fn remove(&self, node: NodeId) -> Result<(), ClusterError> {
        let _changing = self.0.changing.lock().await;
        let (state, survey) = (self.read().await?, self.survey(PROBE_WAIT).await);
        if survey.membership.get_node(&node).is_none() {
            let was_member = (1..=number_in(&state, LAST_NODE_KEY)).contains(&node);
            return if was_member { Ok(()) } else { Err(no_such_node(node, &survey).into()) };
        }
        let gone = BTreeSet::from([node]);
        if survey.is_voter(node) {
            check_quorum_without(node, &survey)?;
            self.change(ChangeMembers::RemoveVoters(gone)).await?;
        } else {
            self.change(ChangeMembers::RemoveNodes(gone)).await?;
        }
        tracing::info!("removed node {node}");
        Ok(())
    }

    /// Takes the membership one step towards what the nodes report.
    pub(super) async fn tend_membership(&self, survey: &Survey) -> Result<(), ClusterError> {
        let _changing = self.0.changing.lock().await;
        if *self.view().membership_config.membership() != survey.membership {
            return Ok(());
        }
        let as_reported = survey.reports().map(|(id, report)| {
            (id, Member { address: report.address.clone(), incarnation: report.incarnation })
        });
        let news: BTreeMap<_, _> = as_reported
            .filter(|(id, member)| survey.membership.get_node(id).is_some_and(|old| old != member))
            .collect();
        let level = feature_level(&self.state());
        let is_ready = |&id: &NodeId| {
            survey.report(id).is_some_and(|report| {
                report.members.contains(&id)
                    && survey.lag(report) <= CAUGHT_UP
                    && report.feature_level >= level
            })
        };
        let change = if survey.membership.get_joint_config().len() > 1 {
            // The last leader fell between the two steps of a change. Changing nothing takes the second.
            ChangeMembers::AddVoterIds(BTreeSet::new())
        } else if !news.is_empty() {
            self.change(ChangeMembers::SetNodes(news.clone())).await?;
            news.iter().for_each(|(id, member)| tracing::info!("recorded node {id} at {}", member.address));
            return Ok(());
        } else if let Some(learner) = survey.membership.non_write_voter_ids().find(is_ready) {
            tracing::info!("node {learner} has caught up, and becomes a voter");
            ChangeMembers::AddVoterIds(BTreeSet::from([learner]))
        } else {
            return Ok(());
        };
        self.change(change).await.map(drop)
    }

    /// Gives the log index of the new membership.
    async fn change(&self, change: ChangeMembers<NodeId, Member>) -> Result<u64, ClusterError> {
        // A change has two steps, and must take the second even if its caller has gone.
        let raft = self.0.raft.clone();
        let change = tokio::spawn(async move { raft.change_membership(change, false).await });
        match timeout(CHANGE_WAIT, change).await {
            Ok(Ok(Ok(written))) => Ok(written.log_id.index),
            Ok(Ok(Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(_))))) => {
                Err(ClusterError::Busy)
            }
            _ => Err(ClusterError::OutcomeUnknown),
        }
    }
}

fn check_quorum_without(node: NodeId, survey: &Survey) -> Result<(), Refusal> {
    let remaining: Vec<_> = survey.membership.voter_ids().filter(|&id| id != node).collect();
    let is_down = |id: &&NodeId| survey.report(**id).is_none_or(|report| report.stopping);
    let down: Vec<_> = remaining.iter().filter(is_down).map(NodeId::to_string).collect();
    let message = if remaining.is_empty() {
        format!("node {node} is the only voter; add another node first")
    } else if 2 * down.len() >= remaining.len() {
        format!(
            "without node {node} the cluster would have no quorum; first start or remove node {}",
            down.join(" and ")
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::Conflict, message))
}
