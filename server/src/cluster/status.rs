//! How the cluster is doing, in figures and in words. Any node can say, with or without a leader.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use sched_proto::peer::{NodeReport, node_report};

use super::digests::outvoted;
use super::handover::CAUGHT_UP;
use super::member::{Cluster, FEATURE_LEVEL_KEY, number_in};
use super::survey::{Answer, PROBE_WAIT, Survey};
use crate::raft::NodeId;

/// Less free space than this is worth a warning.
const LOW_DISK_BYTES: u64 = 512 << 20;

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub cluster_id: String,
    pub leader: Option<NodeId>,
    pub nodes: Vec<NodeStatus>,
    /// What every member supports, and the cluster may use.
    pub feature_level: u32,
    /// What is wrong, each with its remedy. Empty when all is well.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: NodeId,
    pub address: String,
    pub role: Role,
    /// `None` when it did not answer.
    pub details: Option<NodeDetails>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Candidate,
    Learner,
    Unreachable,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Leader => "leader",
            Role::Follower => "follower",
            Role::Candidate => "candidate",
            Role::Learner => "learner",
            Role::Unreachable => "unreachable",
        }
    }
}

#[derive(Clone, Debug)]
pub struct NodeDetails {
    pub version: String,
    pub feature_level: u32,
    pub term: u64,
    pub applied_index: u64,
    /// Log entries by which it is behind the most advanced node.
    pub lag: u64,
    /// Its wall clock less that of the node that was asked.
    pub clock_offset_ms: i64,
    pub disk_used_bytes: u64,
    pub disk_free_bytes: u64,
    /// The latest digest of its state in hex, and the log index at which it was taken. Empty and 0 before the first.
    pub digest: String,
    pub digest_index: u64,
    /// Since the process started.
    pub snapshots_installed: u64,
}

/// This node alone. Counts are since the process started.
#[derive(Clone, Debug)]
pub struct Figures {
    pub term: u64,
    pub leader: Option<NodeId>,
    pub is_leader: bool,
    pub last_log_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    /// Bytes of log not yet purged.
    pub log_bytes: u64,
    pub leader_changes: u64,
    pub snapshots_built: u64,
    pub snapshots_installed: u64,
    /// Batches that this node proposed and saw applied, and the time that they took in all.
    pub commits: u64,
    pub commit_seconds: f64,
    pub worker_streams: u64,
    pub clock_trusted: bool,
}

impl Cluster {
    pub fn figures(&self) -> Figures {
        let (metrics, commits) = (self.0.raft.metrics().borrow_watched().clone(), self.0.leader.commits());
        Figures {
            term: metrics.current_term,
            leader: self.0.standing.borrow().leader,
            is_leader: self.is_leader(),
            last_log_index: metrics.last_log_index.unwrap_or(0),
            applied_index: self.0.machine.index(),
            snapshot_index: metrics.snapshot.index().unwrap_or(0),
            log_bytes: self.0.log.bytes_from(0),
            leader_changes: self.0.leader_changes.load(Ordering::Relaxed),
            snapshots_built: self.0.machine.snapshots_built(),
            snapshots_installed: self.0.machine.snapshots_installed(),
            commits: commits.count,
            commit_seconds: commits.time.as_secs_f64(),
            worker_streams: Arc::strong_count(&self.0.worker_streams) as u64 - 1,
            clock_trusted: self.now().trusted,
        }
    }

    /// Asks every member, and waits a second at most.
    pub async fn status(&self) -> ClusterStatus {
        let survey = self.survey(PROBE_WAIT).await;
        let leaders = survey.reports().filter(|(_, report)| report.role() == node_report::Role::Leader);
        let leader = leaders.max_by_key(|(_, report)| report.term).map(|(id, _)| id);
        let mut problems: Vec<_> = cluster_problems(&survey, leader).collect();
        problems.extend(self.state().counters().held_since.map(|since| {
            format!(
                "firing is held, since the cluster was restored as of {since}: run `schedctl cluster release`"
            )
        }));
        let mut nodes = Vec::new();
        for (&id, answer) in &survey.answers {
            let known = self.0.links.directory().address(id).unwrap_or_default();
            let address = survey.report(id).map_or(known, |report| report.address.clone());
            let troubles = match answer {
                Ok(answer) => node_problems(answer, &survey, self.0.config.clock_tolerance_ms),
                Err(why) => vec![silence(id, why, &survey)],
            };
            problems.extend(troubles.into_iter().map(|trouble| format!("node {id} ({address}) {trouble}")));
            let details = answer.as_ref().ok().map(|answer| details(answer, &survey));
            nodes.push(NodeStatus {
                id,
                address,
                role: survey.report(id).map_or(Role::Unreachable, role),
                details,
            });
        }
        let feature_level = number_in(&self.state(), FEATURE_LEVEL_KEY) as u32;
        ClusterStatus { cluster_id: self.0.config.cluster.clone(), leader, nodes, feature_level, problems }
    }
}

fn role(report: &NodeReport) -> Role {
    match report.role() {
        node_report::Role::Leader => Role::Leader,
        node_report::Role::Follower => Role::Follower,
        node_report::Role::Candidate => Role::Candidate,
        node_report::Role::Learner => Role::Learner,
    }
}

fn details(answer: &Answer, survey: &Survey) -> NodeDetails {
    let (report, digest) = (&answer.report, answer.report.digests.last());
    NodeDetails {
        version: report.version.clone(),
        feature_level: report.feature_level,
        term: report.term,
        applied_index: report.applied_index,
        lag: survey.lag(report),
        clock_offset_ms: answer.clock_offset_ms,
        disk_used_bytes: report.disk_used_bytes,
        disk_free_bytes: report.disk_free_bytes,
        digest: digest.map(|digest| hex::encode(&digest.hash)).unwrap_or_default(),
        digest_index: digest.map_or(0, |digest| digest.index),
        snapshots_installed: report.snapshots_installed,
    }
}

fn cluster_problems(survey: &Survey, leader: Option<NodeId>) -> impl Iterator<Item = String> {
    let voters = survey.membership.voter_ids().count();
    let answering = survey.membership.voter_ids().filter(|&id| survey.report(id).is_some()).count();
    let leaderless = if voters == 0 {
        "this node has not heard from the cluster yet: check that the leader can reach its address".into()
    } else if answering < survey.majority() {
        format!(
            "there is no quorum, so nothing fires: {answering} of {voters} voters can be reached, and {} are needed. \
             Start the others, or if they are lost for good, run `schedd restore` on a backup",
            survey.majority()
        )
    } else {
        "there is no leader, so nothing fires: an election takes a second, so if this lasts, read the nodes' logs".into()
    };
    let is_mixed = survey.reports().any(|(_, report)| report.version != env!("CARGO_PKG_VERSION"));
    let mixed = is_mixed.then(|| "the nodes run different versions: finish the upgrade".into());
    leader.is_none().then_some(leaderless).into_iter().chain(mixed)
}

fn silence(id: NodeId, why: &str, survey: &Survey) -> String {
    let is_new =
        !survey.is_voter(id) && survey.membership.get_node(&id).is_some_and(|node| node.incarnation == 0);
    let start =
        if is_new { "start it from the folder that `schedctl cluster add` wrote" } else { "start it" };
    format!("does not answer ({why}): {start}, or run `schedctl cluster remove {id}`")
}

fn node_problems(answer: &Answer, survey: &Survey, clock_tolerance_ms: u64) -> Vec<String> {
    let (report, mut problems) = (&answer.report, Vec::new());
    let lag = survey.lag(report);
    if report.role() == node_report::Role::Learner {
        problems.push("is catching up, and will then vote".into());
    } else if lag > CAUGHT_UP {
        problems.push(format!("is {lag} log entries behind: if that lasts, check its disk and network"));
    }
    let is_near =
        |other: &&Answer| other.clock_offset_ms.abs_diff(answer.clock_offset_ms) <= clock_tolerance_ms;
    let (answers, near) =
        (survey.reports().count(), survey.answers.values().flatten().filter(is_near).count());
    if 2 * near <= answers {
        problems.push(
            "has a clock that is out of line with the others': set it right, and keep it so with NTP".into(),
        );
    } else if !report.clock_trusted
        && answers >= survey.majority()
        && report.role() != node_report::Role::Learner
    {
        problems.push(
            "does not trust its clock, and fires nothing: if the clock has leapt, set it back, or if it is right \
             now, run `schedctl cluster reset-time`"
                .into(),
        );
    }
    if report.disk_free_bytes < LOW_DISK_BYTES {
        let free = report.disk_free_bytes >> 20;
        problems.push(format!("has {free} MiB of disk left, and will stop when it is full: make room"));
    }
    if !report.history_gaps.is_empty() {
        problems.push("is still fetching history from its peers".into());
    }
    if let Some(index) = outvoted(report, survey.reports().map(|(_, other)| other), 1) {
        problems.push(format!("differs from another node in its state at log index {index}: take a backup, and keep its folder for study"));
    }
    problems
}
