//! Nodes die, freeze and restart, and every instant still runs once.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use sched_client::Admin;
use sched_proto::{ApplyRequest, JobTarget, ListJobsRequest, ListRunsRequest, TransferLeaderRequest};

use crate::harness::{Cluster, Witness, http, until};

#[tokio::test]
async fn killing_the_leader_again_and_again_and_then_every_node_loses_and_doubles_nothing() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::new(cluster.config("worker"));
    let job = |number| format!("{{name: job-{number}, cron: '* * * * * ?', shards: 4, handler: note}}");
    cluster.apply(&format!("jobs: [{}]", (0..10).map(job).collect::<Vec<_>>().join(", "))).await;
    witness.sees_firing().await;

    for _ in 0..5 {
        let leader = cluster.settled().await;
        cluster.kill(leader).await;
        witness.sees_firing().await;
        cluster.start(leader);
    }
    cluster.ids().into_iter().for_each(|id| cluster.signal(id, Signal::KILL));
    for id in cluster.ids() {
        cluster.exited(id).await;
    }
    cluster.start_all().await;
    witness.sees_firing().await;
    witness.saw_each_once(1000, 4).await;
}

#[tokio::test]
async fn a_leader_that_comes_back_does_not_depose_its_successor() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    // So long that no election comes of a busy machine. Node 3 wins the first, and any tie after it.
    cluster.set_all("election_ms", 60_000);
    cluster.set(3, "election_ms", 1500);
    cluster.start_all().await;
    cluster.kill(3).await;
    let before = cluster.status_when("a successor leads", |status| status.leader.is_some()).await;
    cluster.start(3);
    cluster.settled().await;
    cluster.apply(Witness::STEADY).await;
    let after = cluster.status_when("it has a leader", |status| status.leader.is_some()).await;
    assert_eq!((after.leader, after.nodes[0].term), (before.leader, before.nodes[0].term));
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_does_no_harm_when_it_wakes() {
    let cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    let frozen = cluster.settled().await;
    cluster.signal(frozen, Signal::STOP);
    cluster.status_when("another node leads", |status| status.leader.is_some_and(|id| id != frozen)).await;
    witness.sees_firing().await;
    cluster.signal(frozen, Signal::CONT);
    cluster.settled().await;
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_hands_over() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    for id in cluster.ids() {
        let lead =
            async || cluster.admin().transfer_leader(TransferLeaderRequest { to: Some(id) }).await.ok();
        assert_eq!(until("the node is fit to lead", lead).await.leader, Some(id));
        cluster.stop(id).await;
        let log = cluster.log(id);
        assert!(log.rsplit_once("stopping").unwrap().1.contains("handing over to node"), "{log}");
        cluster.start(id);
        cluster.settled().await;
    }
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn without_a_quorum_calls_are_refused_and_status_says_why() {
    let mut cluster = Cluster::of(3).await;
    let survivor = cluster.settled().await;
    for id in cluster.ids().into_iter().filter(|&id| id != survivor) {
        cluster.kill(id).await;
    }
    let status = cluster.status_when("the survivor gives up leading", |status| status.leader.is_none()).await;
    assert!(status.problems[0].contains("no quorum"), "{:?}", status.problems);
    let impatient = Admin::new(&cluster.config("admin")).unwrap();
    let refused = impatient.apply(ApplyRequest { text: Witness::STEADY.into(), ..Default::default() }).await;
    assert_eq!(refused.unwrap_err().code(), "no_quorum");

    cluster.start(survivor % 3 + 1);
    assert_eq!(cluster.admin().list_jobs(ListJobsRequest::default()).await.unwrap().jobs, []);
}

#[tokio::test]
async fn a_node_far_behind_catches_up_by_snapshot_fetches_its_history_and_can_lead() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    cluster.set_all("snapshot_bytes", 2048);
    cluster.set_all("digest_ms", 200);
    cluster.start_all().await;
    let witness = Witness::steady(&cluster).await;
    let behind = cluster.follower().await;
    cluster.kill(behind).await;
    let seen = witness.starts().len();
    until("the log has moved on", async || (witness.starts().len() > seen + 40).then_some(())).await;
    cluster.start(behind);
    let has_installed = |node: &sched_proto::Node| node.id == behind && node.snapshots_installed > Some(0);
    cluster.status_when("it has installed a snapshot", |status| status.nodes.iter().any(has_installed)).await;

    let lead =
        async || cluster.admin().transfer_leader(TransferLeaderRequest { to: Some(behind) }).await.ok();
    until("it leads", lead).await;
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;

    cluster.admin().pause_jobs(JobTarget { name: "steady".into(), ..Default::default() }).await.unwrap();
    until("its history is the others', and has every run", async || {
        let (own, other) = (cluster.runs_on(behind).await?, cluster.runs_on(behind % 3 + 1).await?);
        (own == other && 2 * own.len() == witness.starts().len()).then_some(())
    })
    .await;
    let is_level = |status: &sched_proto::ClusterStatus| {
        status
            .nodes
            .iter()
            .all(|node| node.digest.is_some() && node.digest_index == status.nodes[0].applied_index)
    };
    let nodes = cluster.status_when("all have a digest at the last index", is_level).await.nodes;
    assert!(nodes.iter().all(|node| node.digest == nodes[0].digest));
}

#[tokio::test]
async fn a_worker_that_knows_only_a_follower_works_through_it_across_a_failover() {
    let mut cluster = Cluster::of(3).await;
    let endpoints = vec![cluster.address(cluster.follower().await).to_owned()];
    let witness = Witness::new(cluster.config("worker").with_endpoints(&endpoints));
    cluster.apply(Witness::STEADY).await;
    witness.sees_firing().await;
    let other = |id: &u64| cluster.address(*id) != endpoints[0];
    let victim = [cluster.settled().await].into_iter().chain(cluster.ids()).find(other).unwrap();
    cluster.kill(victim).await;
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn http_calls_ride_through_hand_overs_and_act_once() {
    let cluster = Cluster::of(3).await;
    cluster.apply("jobs: [{name: a, handler: none, overlap: allow, max_runs: 1000}]").await;
    let (client, token) = (http(None), cluster.config("admin").token);
    let call = async |node: u64| {
        let url = format!("http://{}/api/v1/jobs/a/trigger", cluster.address(node));
        for _ in 0..100 {
            let request =
                client.post(&url).bearer_auth(&token).header("idempotency-key", rand::random::<u64>());
            let request = request.json(&serde_json::json!({"params": {"node": node}}));
            until("the call has an outcome", async || {
                let began = Instant::now();
                let status = request.try_clone().unwrap().send().await.unwrap().status().as_u16();
                // Only a machine too busy to hand over within the three seconds of waiting may turn a call away.
                let has_waited = began.elapsed() > Duration::from_millis(2900);
                assert!(status == 200 || status == 504 || (status == 503 && has_waited), "{status}");
                (status == 200).then_some(())
            })
            .await;
        }
    };
    let hand_over = async {
        loop {
            let _ = cluster.admin().transfer_leader(TransferLeaderRequest { to: None }).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = futures_util::future::join_all([1, 2, 3, 1, 2, 3].map(&call)) => {}
        () = hand_over => {}
    }
    let runs =
        cluster.admin().list_runs(ListRunsRequest { limit: 1000, ..Default::default() }).await.unwrap().runs;
    assert_eq!(runs.iter().filter(|run| run.params.is_some()).count(), 600);
}
