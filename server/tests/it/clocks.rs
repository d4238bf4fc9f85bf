//! Wrong clocks fire nothing early and repeat nothing. These need the feature `faults`.

use std::fs;

use sched_proto::admin_client::AdminClient;
use sched_proto::{ClusterStatus, Empty, ResetTimeRequest};

use crate::harness::{Cluster, Witness, bearing, until};

const DAY_MS: i64 = 86_400_000;

fn set_clock(cluster: &Cluster, id: u64, offset_ms: i64) {
    let folder = cluster.folder(id);
    fs::write(folder.join("clock.new"), offset_ms.to_string()).unwrap();
    fs::rename(folder.join("clock.new"), folder.join("clock")).unwrap();
}

fn says(status: &ClusterStatus, words: &str) -> bool {
    status.problems.iter().any(|problem| problem.contains(words))
}

#[tokio::test]
async fn a_leader_whose_clock_leaps_ahead_or_back_hands_over() {
    let cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    for offset_ms in [DAY_MS, -600_000] {
        let wrong = cluster.settled().await;
        set_clock(&cluster, wrong, offset_ms);
        let has_moved = |status: &ClusterStatus| {
            status.leader.is_some_and(|id| id != wrong) && says(status, "out of line")
        };
        cluster.status_when("another node leads", has_moved).await;
        witness.sees_firing().await;
        set_clock(&cluster, wrong, 0);
        cluster.status_when("the clock is right again", |status| !says(status, "clock")).await;
    }
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_node_that_starts_with_a_wrong_clock_fires_nothing() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    for id in cluster.ids() {
        cluster.kill(id).await;
    }
    // It campaigns soonest, and so usually wins.
    cluster.set(1, "election_ms", 300);
    set_clock(&cluster, 1, DAY_MS);
    cluster.start_all().await;
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_lone_node_holds_until_its_clock_returns_or_an_operator_vouches_for_it() {
    let cluster = Cluster::of(1).await;
    let witness = Witness::steady(&cluster).await;
    set_clock(&cluster, 1, DAY_MS);
    cluster.status_when("it holds", |status| says(status, "reset-time")).await;
    set_clock(&cluster, 1, 0);
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;

    set_clock(&cluster, 1, 5_000);
    cluster.status_when("it holds", |status| says(status, "reset-time")).await;
    cluster.admin().reset_time(ResetTimeRequest::default()).await.unwrap();
    let is_on_its_time =
        async || witness.starts().iter().any(|start| start.instant_ms > start.at_ms + 2_000).then_some(());
    until("it fires by its own clock", is_on_its_time).await;
}

#[tokio::test]
async fn reset_time_brings_back_a_cluster_whose_clocks_were_all_ahead() {
    let cluster = Cluster::of(3).await;
    let witness = Witness::new(cluster.config("worker"));
    cluster.apply("jobs: [{name: tick, every: 1s, handler: note}]").await;
    witness.sees_firing().await;
    cluster.ids().into_iter().for_each(|id| set_clock(&cluster, id, DAY_MS));
    let early = |instant_ms: i64| instant_ms > jiff::Timestamp::now().as_millisecond() + DAY_MS / 2;
    until("it has fired early", async || {
        witness.starts().iter().any(|start| early(start.instant_ms)).then_some(())
    })
    .await;
    cluster.ids().into_iter().for_each(|id| set_clock(&cluster, id, 0));
    let is_right = async || {
        let report = cluster.admin().reset_time(ResetTimeRequest { dry_run: true }).await.unwrap();
        (report.jobs == 1).then_some(())
    };
    until("the leader reads the right time", is_right).await;

    let report = cluster.admin().reset_time(ResetTimeRequest::default()).await.unwrap();
    assert_eq!(report.ranges[0].job, "tick");
    let now = jiff::Timestamp::now().as_millisecond();
    let is_on_time = |instant_ms| instant_ms > now && !early(instant_ms);
    until("it fires on time", async || {
        witness.starts().iter().any(|start| is_on_time(start.instant_ms)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn clocks_that_all_disagree_at_the_start_are_named_as_the_cause() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    for id in cluster.ids() {
        set_clock(&cluster, id, id as i64 * DAY_MS);
        cluster.start(id);
    }
    for id in cluster.ids() {
        let ask = async || {
            let call = bearing(&cluster.config("admin").token, Empty {});
            let refusal = AdminClient::new(cluster.channel(id)).get_caller(call).await.unwrap_err();
            refusal.message().contains("no majority of the nodes' clocks agree").then_some(())
        };
        until("the refusal names the clocks", ask).await;
    }
    cluster.ids().into_iter().for_each(|id| set_clock(&cluster, id, 0));
    Witness::steady(&cluster).await;
}
