//! How the cluster is doing, in figures and in words. Any node can say, with or without a leader.

use sched_proto::peer::node_report::Role;
use sched_proto::{ClusterStatus, Node, Time};

use super::digests::outvoted;
use super::handover::CAUGHT_UP;
use super::member::Cluster;
use super::settings::feature_level;
use super::survey::{Answer, PROBE_WAIT, Survey};
use crate::raft::NodeId;

/// Less free space than this is worth a warning.
const LOW_DISK_BYTES: u64 = 512 << 20;

impl Cluster {
    /// Asks every member, and waits a second at most.
    pub async fn status(&self) -> ClusterStatus {
        let survey = self.survey(PROBE_WAIT).await;
        let leaders = survey.reports().filter(|(_, report)| report.role() == Role::Leader);
        let leader = leaders.max_by_key(|(_, report)| report.term).map(|(id, _)| id);
        let mut problems: Vec<_> = cluster_problems(&survey, leader).collect();
        let state = self.state();
        let held_since = state.counters().held_since;
        problems.extend(held_since.map(|since| {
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
            let silent = || Node { role: "unreachable".into(), ..Node::default() };
            let node = answer.as_ref().map_or_else(|_| silent(), |answer| describe(answer, &survey));
            nodes.push(Node { id, address, ..node });
        }
        ClusterStatus {
            leader,
            nodes,
            problems,
            cluster_id: self.0.config.cluster.clone(),
            feature_level: feature_level(&state),
            answered_by: self.id(),
            held_since: held_since.map(|since| Time { unix_ms: since.0 }),
        }
    }
}

/// A node without its id and its address.
fn describe(answer: &Answer, survey: &Survey) -> Node {
    let (report, digest) = (&answer.report, answer.report.digests.last());
    let role = match report.role() {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Candidate => "candidate",
        Role::Learner => "learner",
    };
    Node {
        role: role.into(),
        version: Some(report.version.clone()),
        feature_level: Some(report.feature_level),
        term: Some(report.term),
        applied_index: Some(report.applied_index),
        lag: Some(survey.lag(report)),
        clock_offset_ms: Some(answer.clock_offset_ms),
        disk_used_bytes: Some(report.disk_used_bytes),
        disk_free_bytes: Some(report.disk_free_bytes),
        digest: digest.map(|digest| hex::encode(&digest.hash)),
        digest_index: digest.map(|digest| digest.index),
        snapshots_installed: Some(report.snapshots_installed),
        ..Node::default()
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
    if report.role() == Role::Learner {
        problems.push("is catching up, and will then vote".into());
    } else if report.rolled_back {
        problems.push(
            "has older data than its peers remember, and does not vote until a leader has brought it up to date: if \
             there is none, start the other nodes, or run `schedd restore` on a backup".into());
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
    } else if !report.clock_trusted && answers >= survey.majority() && report.role() != Role::Learner {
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
