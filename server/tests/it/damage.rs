//! A node that cannot vouch for its data stops and says what to do, and the others carry on.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sched_proto::admin_client::AdminClient;
use sched_proto::{ClusterStatus, Empty, GetJobRequest};

use crate::harness::{Cluster, Witness, bearing, complaint, free_address, schedd, until};

#[tokio::test]
async fn a_flipped_bit_in_a_snapshot_or_the_log_stops_that_node_alone() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    cluster.stop(3).await;
    for name in ["snapshot", "log-mark"] {
        let path = cluster.folder(3).join("data").join(name);
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        damaged[whole.len() / 2] ^= 4;
        fs::write(&path, damaged).unwrap();
        let said = complaint(schedd().arg("run").arg(cluster.folder(3)));
        assert!(said.contains("checksum") && said.contains("schedctl cluster remove"), "{said}");
        fs::write(&path, whole).unwrap();
    }
    fs::remove_dir_all(cluster.folder(3).join("data/log")).unwrap();
    assert!(complaint(schedd().arg("run").arg(cluster.folder(3))).contains("lost writes"));
    witness.sees_firing().await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_disk_that_takes_no_more_stops_that_node_until_it_does() {
    let mut cluster = Cluster::of(3).await;
    let witness = Witness::steady(&cluster).await;
    cluster.stop(3).await;
    cluster.set(3, "snapshot_bytes", 1);
    let next_snapshot = cluster.folder(3).join("data/snapshot.writing");
    std::os::unix::fs::symlink("/dev/full", &next_snapshot).unwrap();
    cluster.start(3);
    assert_eq!(cluster.exited(3).await.code(), Some(1));
    assert!(cluster.log(3).contains("No space left") && cluster.log(3).contains("make room"));
    witness.sees_firing().await;

    fs::remove_file(next_snapshot).unwrap();
    cluster.start(3);
    cluster.settled().await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn lost_history_is_fetched_again_and_until_then_no_list_has_a_hole() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    cluster.set_all("snapshot_bytes", 2048);
    cluster.start_all().await;
    let witness = Witness::steady(&cluster).await;
    until("there is some history", async || (witness.starts().len() > 20).then_some(())).await;
    let snapshot = cluster.folder(3).join("data/snapshot");
    let before = fs::read(&snapshot).unwrap();
    until("a snapshot covers it", async || (fs::read(&snapshot).unwrap() != before).then_some(())).await;
    for id in cluster.ids() {
        cluster.kill(id).await;
    }
    fs::remove_dir_all(cluster.folder(3).join("data/history")).unwrap();
    cluster.start(3);
    let code = async || cluster.ask_for_runs(3).await.unwrap_err().metadata().get("sched-code").cloned();
    assert_eq!(until("the node answers", code).await, "history_incomplete");

    [1, 2].into_iter().for_each(|id| cluster.start(id));
    until("the first run is back", async || {
        cluster.runs_on(3).await?.first().filter(|run| run.id == 1).map(drop)
    })
    .await;
}

#[tokio::test]
async fn a_node_put_back_to_an_older_disk_does_not_help_to_elect_a_leader_that_lacks_what_it_acknowledged() {
    let mut cluster = Cluster::of(3).await;
    cluster.stop(2).await;
    let (data, image) = (cluster.folder(2).join("data"), cluster.dir.path().join("image"));
    assert!(Command::new("cp").arg("-R").arg(&data).arg(&image).status().unwrap().success());
    cluster.start(2);
    cluster.settled().await;

    // Nodes 1 and 2 alone acknowledge a job. Node 3 then comes back able to dial node 2, and be dialled by neither.
    cluster.stop(3).await;
    cluster.apply("jobs: [{name: precious, handler: note}]").await;
    for index in 0..5 {
        cluster.apply(&format!("jobs: [{{name: later-{index}, handler: note}}]")).await;
    }
    cluster.kill(1).await;
    cluster.set(2, "dial", toml::Table::from_iter([("3".to_owned(), free_address().into())]));
    cluster.stop(2).await;
    cluster.start(2);
    cluster.start(3);
    let status_on = async |cluster: &Cluster, id| {
        let call = bearing(&cluster.config("admin").token, Empty {});
        AdminClient::new(cluster.channel(id)).get_cluster(call).await.ok().map(tonic::Response::into_inner)
    };
    let has_heard = |status: &ClusterStatus| status.nodes[1].applied_index.is_some();
    until("node 3 has heard from node 2", async || status_on(&cluster, 3).await.filter(has_heard)).await;

    cluster.kill(2).await;
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&image, &data).unwrap();
    cluster.set(2, "dial", toml::Table::new());
    cluster.start(2);
    let says_so = |status: &ClusterStatus| status.problems.iter().any(|it| it.contains("older data"));
    until("status says so", async || status_on(&cluster, 3).await.filter(says_so)).await;
    // Each try waits three seconds for a leader, which is time for several elections.
    for _ in 0..2 {
        let call = bearing(&cluster.config("admin").token, Empty {});
        let refusal = AdminClient::new(cluster.channel(3)).get_caller(call).await.unwrap_err();
        assert_eq!(refusal.metadata().get("sched-code").unwrap(), "no_quorum");
    }

    cluster.start(1);
    until("node 2 has caught up", async || cluster.log(2).contains("votes again").then_some(())).await;
    cluster.kill(1).await;
    cluster.admin().get_job(GetJobRequest { name: "precious".into(), ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn a_node_whose_state_differs_from_the_majoritys_stops() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    // The same members with other tokens: a sound snapshot of a state that the other nodes never had.
    let twin = cluster.dir.path().join("twin");
    let nodes = (1..=3).flat_map(|id| ["--node", cluster.address(id)]);
    assert!(schedd().arg("init").arg(&twin).args(nodes).output().unwrap().status.success());
    fs::copy(twin.join("node3/data/snapshot"), cluster.folder(3).join("data/snapshot")).unwrap();
    cluster.set_all("digest_ms", 200);
    cluster.ids().into_iter().for_each(|id| cluster.start(id));
    assert_eq!(cluster.exited(3).await.code(), Some(1));
    assert!(cluster.log(3).contains("is not the majority's"));
    cluster.apply(Witness::STEADY).await;
}

#[tokio::test]
async fn a_folder_is_refused_when_it_is_in_use_anothers_or_of_another_format() {
    let mut cluster = Cluster::found(["init"], 2, &[]);
    cluster.start_all().await;
    let run = |cluster: &Cluster| complaint(schedd().arg("run").arg(cluster.folder(2)));
    assert!(run(&cluster).contains("another schedd is running"));
    cluster.stop(2).await;

    let format = cluster.folder(2).join("data/format");
    fs::copy(cluster.folder(1).join("data/format"), &format).unwrap();
    assert!(run(&cluster).contains("holds the data of \"node 1"));
    fs::write(&format, "schedd data 2\nnode 2\n").unwrap();
    assert!(run(&cluster).contains("is in the format \"schedd data 2\""));
    cluster.set(2, "electon_ms", 5);
    assert!(run(&cluster).contains("unknown field `electon_ms`"));
}

#[test]
fn init_keeps_secrets_private_and_never_overwrites_a_cluster() {
    let cluster = Cluster::found(["init"], 1, &["--tls"]);
    for name in ["admin.toml", "worker.toml", "node1/node.toml", "node1/key.pem", "node1/ca-key.pem"] {
        assert_eq!(cluster.dir.path().join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let before = cluster.config("admin");
    let said = complaint(schedd().arg("init").arg(cluster.dir.path()).args(["--node", &free_address()]));
    assert!(said.contains("exists"), "{said}");
    assert_eq!(cluster.config("admin"), before);
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let cluster = Cluster::found(["init"], 1, &[]);
    let path = cluster.folder(1).join("node.toml");
    fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")))
        .unwrap();
    // Its standard input is closed from the start, so it comes up and stops.
    let output = schedd().args(["run", "--until-stdin-closes"]).arg(cluster.folder(1)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
