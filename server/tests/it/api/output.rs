//! What attempts print.

use serde_json::json;

use super::{Api, FLOOD_BYTES, Helper, assert_says, column, text};
use crate::harness::{Cluster, until};

#[tokio::test]
async fn a_follower_of_a_log_gets_each_line_as_it_comes_and_can_resume() {
    let (cluster, api) = Api::alone("jobs: [{name: a, handler: gated}]").await;
    let id = api.trigger("a").await;
    let mut stream = api.stream(&format!("/runs/{id}/logs?follow=true")).await;
    let helper = Helper::new(&cluster);
    let first: serde_json::Value = serde_json::from_slice(&stream.chunk().await.unwrap().unwrap()).unwrap();
    assert_eq!([&first["data"], &first["worker"]], ["before\n", "helper"]);

    helper.open();
    assert_says(&stream.text().await.unwrap(), r#""offset":7,"cut_bytes":0,"data":"after\n""#);
    let rest = api.lines(&format!("/runs/{id}/logs?after={}:3", first["fence"])).await;
    assert_eq!(column(&rest, "data"), json!(["ore\nafter\n"]));
}

#[tokio::test]
async fn a_gigabyte_of_output_keeps_its_head_and_tail_with_the_cut_marked() {
    let (cluster, api) = Api::alone("jobs: [{name: a, handler: flood}]").await;
    let (_helper, id) = (Helper::new(&cluster), api.trigger("a").await);
    assert_eq!(api.ended(id).await["state"], "succeeded");
    let pieces = api.lines(&format!("/runs/{id}/logs")).await;
    let kept: String = pieces.iter().map(|piece| text(&piece["data"])).collect();
    let cut: u64 = pieces.iter().map(|piece| piece["cut_bytes"].as_u64().unwrap()).sum();
    assert_eq!((kept.len() as u64, cut), (1 << 20, FLOOD_BYTES - (1 << 20)));
    assert!(kept.starts_with("       0.") && kept.contains("   16383."));
}

#[tokio::test]
async fn a_failed_runs_log_outlives_its_worker_its_leader_and_a_restart() {
    let mut cluster = Cluster::of(3).await;
    cluster.apply("jobs: [{name: a, shards: 2, handler: flaky}]").await;
    let (leader, follower) = (cluster.settled().await, cluster.follower().await);
    let (api, helper) = (Api::on(&cluster, follower), Helper::new(&cluster));
    let id = api.trigger("a").await;
    assert_eq!(api.ended(id).await["state"], "failed");
    drop(helper);
    let read = async || column(&api.lines(&format!("/runs/{id}/logs?shard=1")).await, "data");

    cluster.kill(leader).await;
    assert_eq!(read().await, json!(["shard 1, attempt 1\n"]));
    for node in cluster.ids().into_iter().filter(|node| *node != leader) {
        cluster.kill(node).await;
    }
    cluster.start_all().await;
    assert_eq!(read().await, json!(["shard 1, attempt 1\n"]));
    for node in cluster.ids() {
        let has_it = |runs: &Vec<sched_proto::Run>| runs.len() == 1 && runs[0].state == "failed";
        until("each node has the run once", async || cluster.runs_on(node).await.filter(has_it)).await;
    }
}
