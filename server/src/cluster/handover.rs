//! Passing leadership on, which takes milliseconds where an election takes a timeout.

use std::time::Duration;

use sched_core::model::{Code, Refusal};
use sched_proto::peer::NodeReport;
use tokio::time::timeout;

use super::error::ClusterError;
use super::member::{Cluster, Route};
use super::survey::{PROBE_WAIT, Survey};
use crate::raft::NodeId;

/// A node within this many log entries of the leader catches up at once.
pub const CAUGHT_UP: u64 = 500;
const TAKEOVER_WAIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Hands over to the node given, or else to the fittest, and says who leads then.
    pub async fn transfer_leader(&self, to: Option<NodeId>) -> Result<NodeId, ClusterError> {
        let _changing = self.0.changing.lock().await;
        if !self.0.raft.is_leader() {
            return Err(ClusterError::NoLeader);
        }
        if to == Some(self.id()) {
            return Ok(self.id());
        }
        let survey = self.survey(PROBE_WAIT).await;
        let refuse =
            |why: String| Refusal::new(Code::Conflict, format!("{why}; see `schedctl cluster status`"));
        let target = match to {
            Some(id) if !survey.answers.contains_key(&id) => return Err(no_such_node(id, &survey).into()),
            Some(id) => self
                .fitness(id, &survey)
                .map(|_| id)
                .map_err(|why| refuse(format!("node {id} cannot lead: {why}"))),
            None => self.successor(&survey).ok_or_else(|| refuse("no other node is fit to lead".into())),
        }?;

        tracing::info!("handing over to node {target}");
        let _pause = self.0.leader.pause().await;
        self.0.raft.trigger().transfer_leader(target).await.map_err(|_| ClusterError::NoLeader)?;
        match timeout(TAKEOVER_WAIT, self.route(Route::Here)).await {
            Ok(Route::To(leader)) => Ok(leader),
            _ => Err(ClusterError::OutcomeUnknown),
        }
    }

    pub(super) fn successor(&self, survey: &Survey) -> Option<NodeId> {
        let others = survey.answers.keys().filter(|&&id| id != self.id());
        let rank = |report: &NodeReport| (report.history_gaps.is_empty(), report.applied_index);
        others.filter_map(|&id| Some((rank(self.fitness(id, survey).ok()?), id))).max().map(|(_, id)| id)
    }

    fn fitness<'a>(&self, id: NodeId, survey: &'a Survey) -> Result<&'a NodeReport, &'static str> {
        match survey.report(id) {
            None => Err("it does not answer"),
            Some(_) if !survey.is_voter(id) => Err("it is not a voter yet"),
            Some(report) if report.stopping => Err("it is shutting down"),
            Some(report) if report.rolled_back => Err("it has lost part of its log"),
            Some(report) if !report.clock_trusted => Err("its clock is not trusted"),
            Some(report) if survey.lag(report) > CAUGHT_UP => Err("it is still catching up"),
            Some(report) => Ok(report),
        }
    }
}

pub fn no_such_node(id: NodeId, survey: &Survey) -> Refusal {
    let ids: Vec<_> = survey.answers.keys().map(NodeId::to_string).collect();
    Refusal::new(Code::NotFound, format!("there is no node {id}; the nodes are {}", ids.join(", ")))
}
