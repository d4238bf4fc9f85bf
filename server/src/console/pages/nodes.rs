//! The nodes, as the one that answers sees them. This page needs no quorum.

use axum::Extension;
use maud::{Html, html};
use sched_proto::{ClusterStatus, Empty, Node};

use crate::console::frame::{self, Section};
use crate::console::parts::{self, fact};
use crate::console::reader::{NONE, Reader, bytes, number};
use crate::console::visit::{Result, Visit};

pub async fn list(Extension(visit): Extension<Visit>) -> Result<Html> {
    let cluster = visit.session.get_cluster(Empty {}).await?;
    let seen_from = html! { span.faint { (visit.say("As node {} sees them", "来自节点 {} 的视角", cluster.answered_by)) } };
    let body = html! {
        (problems(&cluster))
        @if cluster.problems.is_empty() { (parts::notice("good", visit.t("The cluster is healthy.", "集群运行正常。"))) }
        .nodes { @for node in &cluster.nodes { (card(&visit, node)) } }
        p.faint { (visit.t("Cluster ", "集群 ")) code { (cluster.cluster_id) } }
    };
    Ok(frame::section(&visit, Section::Nodes, seen_from, body))
}

pub fn problems(cluster: &ClusterStatus) -> Html {
    let tone = if cluster.leader.is_some() { "warn" } else { "bad" };
    html! { @for problem in &cluster.problems { (parts::notice(tone, problem)) } }
}

fn card(reader: &Reader, node: &Node) -> Html {
    let known = |text: Option<String>| text.unwrap_or_else(|| NONE.into());
    let body = html! {
        dl.pad.listing {
            (fact(reader.t("Address", "地址"), html! { span.mono { (node.address) } }))
            (fact(reader.t("Version", "版本"), known(node.version.clone())))
            (fact(reader.t("Feature level", "特性级别"), known(node.feature_level.map(|level| level.to_string()))))
            (fact(reader.t("Term", "任期"), known(node.term.map(number))))
            (fact(reader.t("Entries applied", "已应用的日志"), known(node.applied_index.map(number))))
            (fact(reader.t("Entries behind", "落后的日志"), known(node.lag.map(number))))
            (fact(reader.t("Clock offset", "时钟偏差"), known(node.clock_offset_ms.map(|offset| format!("{offset:+} ms")))))
            (fact(reader.t("Disk used", "磁盘占用"), known(node.disk_used_bytes.map(bytes))))
            (fact(reader.t("Disk free", "磁盘剩余"), known(node.disk_free_bytes.map(bytes))))
        }
    };
    parts::card(&reader.say("Node {}", "节点 {}", node.id), parts::badge(reader, &node.role), body)
}
