//! Growing, shrinking, replacing and moving nodes while jobs fire.

use std::fs;

use sched_proto::{AddNodeRequest, RemoveNodeRequest, TransferLeaderRequest};

use crate::harness::{Cluster, Witness, free_address, free_ports, until};

#[tokio::test]
async fn grows_from_one_to_five_and_shrinks_to_another_one() {
    let mut cluster = Cluster::found(["init"], 1, &["--tls"]);
    cluster.start_all().await;
    let spare: Vec<_> = (0..4).map(|_| free_address()).collect();
    // It is given the first node alone, and must learn of the others before that one goes.
    let witness = Witness::new(cluster.config("worker"));
    cluster.apply(Witness::STEADY).await;
    witness.sees_firing().await;

    for pair in spare.chunks(2) {
        for address in pair {
            let id = cluster.add(address.clone()).await;
            cluster.start(id);
        }
        cluster.settled().await;
        witness.sees_firing().await;
    }
    assert_eq!(cluster.ids(), [1, 2, 3, 4, 5]);
    for leader_goes in [true, false, true, true] {
        let id = if leader_goes { cluster.settled().await } else { cluster.follower().await };
        cluster.remove(id).await;
        witness.sees_firing().await;
    }
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn changes_that_would_lose_the_quorum_or_make_no_sense_are_refused() {
    let mut cluster = Cluster::of(3).await;
    let dead = cluster.follower().await;
    cluster.kill(dead).await;
    let admin = cluster.admin();
    let remove = async |id| admin.remove_node(RemoveNodeRequest { id }).await.unwrap_err().to_string();
    assert!(remove(dead % 3 + 1).await.contains(&format!("no quorum; first start or remove node {dead}")));
    assert!(remove(9).await.contains("there is no node 9"));
    let transfer = admin.transfer_leader(TransferLeaderRequest { to: Some(dead) }).await;
    assert!(transfer.unwrap_err().to_string().contains("does not answer"));
    let add = async |address: &str| admin.add_node(AddNodeRequest { address: address.into() }).await;
    for (address, why) in
        [(cluster.address(dead), "cluster remove"), ("nowhere", "HOST:PORT"), ("127.0.0.1:0", "HOST:PORT")]
    {
        let refusal = add(address).await.unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }

    // A node that is added and never started costs no quorum, and its folder can be asked for again.
    let address = free_address();
    assert_eq!((add(&address).await.unwrap().id, add(&address).await.unwrap().id), (4, 4));
    cluster.apply(Witness::STEADY).await;
    cluster.remove(4).await;
    assert_eq!(add(&address).await.unwrap().id, 5);
}

#[tokio::test]
async fn a_wiped_node_is_kept_out_until_it_is_added_under_a_new_id() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    let pristine = ["format", "snapshot"]
        .map(|name| (name, fs::read(cluster.folder(2).join("data").join(name)).unwrap()));
    cluster.start_all().await;
    let witness = Witness::steady(&cluster).await;
    let knows_it =
        async || cluster.ids().iter().any(|&id| cluster.log(id).contains("recorded node 2 at")).then_some(());
    until("the cluster has recorded the node's data", knows_it).await;
    cluster.kill(2).await;
    let data = cluster.folder(2).join("data");
    fs::remove_dir_all(&data).unwrap();
    cluster.start(2);
    assert_eq!(cluster.exited(2).await.code(), Some(1));
    assert!(cluster.log(2).contains("must not come back under its old id"));

    // As a deployment tool would, from its copy of what `schedd init` wrote.
    fs::create_dir(&data).unwrap();
    pristine.iter().for_each(|(name, bytes)| fs::write(data.join(name), bytes).unwrap());
    cluster.start(2);
    assert_eq!(cluster.exited(2).await.code(), Some(1));
    assert!(cluster.log(2).contains("data that it no longer has"));

    let address = cluster.address(2).to_owned();
    cluster.remove(2).await;
    assert_eq!(cluster.add(address).await, 4);
    cluster.start(4);
    cluster.settled().await;
    until("the new node has the first run", async || {
        cluster.runs_on(4).await?.first().filter(|run| run.id == 1).map(drop)
    })
    .await;
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_node_that_comes_back_at_another_address_is_found_there() {
    let mut cluster = Cluster::of(3).await;
    cluster.stop(3).await;
    let address = format!("localhost:{}", free_ports(1));
    cluster.set(3, "address", address.clone());
    cluster.start(3);
    cluster.settled().await;
    let recorded = format!("recorded node 3 at {address}");
    until("the move is in the log", async || {
        (1..=3).any(|id| cluster.log(id).contains(&recorded)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn all_nodes_come_back_with_their_names_at_other_addresses() {
    let mut cluster = Cluster::found(["init"], 3, &["--tls"]);
    cluster.start_all().await;
    cluster.apply(Witness::STEADY).await;
    // `dial` stands in for DNS: the nodes keep the addresses by which they are known, and those lead elsewhere.
    let moved: toml::Table = (1..=3).map(|id| (id.to_string(), free_address().into())).collect();
    for id in cluster.ids() {
        cluster.kill(id).await;
        cluster.set(id, "listen", moved[&id.to_string()].clone());
        cluster.set(id, "dial", moved.clone());
    }
    cluster.ids().into_iter().for_each(|id| cluster.start(id));
    let endpoints = moved.values().map(|address| address.as_str().unwrap());
    Witness::new(cluster.config("worker").with_endpoints(endpoints)).sees_firing().await;
}
