//! Old and new nodes together. These need the feature `faults`, by which a build can pass for a later version.

use std::fs;
use std::process::Command;

use sched_proto::ClusterStatus;

use crate::harness::{Cluster, Witness, complaint, free_address, schedd};

fn newer_schedd() -> Command {
    let mut command = schedd();
    command.env("SCHED_FAULT_NEXT_LEVEL", "1");
    command
}

async fn restart(cluster: &mut Cluster, id: u64, version: Command) {
    cluster.stop(id).await;
    cluster.start_as(id, version);
    cluster.settled().await;
}

/// The cluster's level and each node's, counted from this version's own.
fn levels(status: &ClusterStatus, own: u32) -> (u32, Vec<u32>) {
    let nodes = status.nodes.iter().filter_map(|node| node.feature_level);
    (status.feature_level - own, nodes.map(|level| level - own).collect())
}

#[tokio::test]
async fn the_level_rises_only_with_the_last_node_and_then_keeps_older_versions_out() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    let own = cluster.status_when("it answers", |_| true).await.feature_level;

    restart(&mut cluster, 1, newer_schedd()).await;
    restart(&mut cluster, 2, newer_schedd()).await;
    cluster.status_when("two nodes are newer", |status| levels(status, own) == (0, vec![1, 1, 0])).await;
    // A node that is down may still be old. The leader surveys twice a second, so it has several chances to err.
    cluster.stop(3).await;
    for _ in 0..10 {
        witness.sees_firing().await;
    }
    cluster.start(3);
    cluster.settled().await;
    restart(&mut cluster, 2, schedd()).await;
    cluster.status_when("one has gone back", |status| levels(status, own) == (0, vec![1, 0, 0])).await;

    restart(&mut cluster, 2, newer_schedd()).await;
    restart(&mut cluster, 3, newer_schedd()).await;
    cluster.status_when("the level has risen", |status| levels(status, own) == (1, vec![1, 1, 1])).await;
    witness.saw_each_once(200, 2).await;

    let refusal = format!("uses feature level {}, which needs a newer schedd", own + 1);
    cluster.stop(3).await;
    let added = cluster.add(free_address()).await;
    for id in [3, added] {
        cluster.start(id);
        assert_eq!(cluster.exited(id).await.code(), Some(1));
        assert!(cluster.log(id).contains(&refusal));
    }
    let (file, dir) = (cluster.dir.path().join("backup"), cluster.dir.path().join("restored"));
    fs::write(&file, cluster.backup().await).unwrap();
    let said = complaint(schedd().arg("restore").arg(&file).arg(&dir).args(["--node", &free_address()]));
    assert!(said.contains(&refusal) && !dir.exists(), "{said}");
}
