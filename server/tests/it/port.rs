//! The one port: forwarding, TLS, and who may call the peer service.

use std::fs;

use sched_proto::admin_client::AdminClient;
use sched_proto::peer::ProbeRequest;
use sched_proto::peer::peers_client::PeersClient;
use sched_proto::{Empty, ListJobsRequest};
use tonic::Code;

use crate::harness::{Cluster, Witness, bearing, http, until};

#[tokio::test]
async fn a_follower_redirects_a_caller_that_can_reach_the_leader_and_proxies_any_other() {
    let cluster = Cluster::of(3).await;
    cluster.apply(Witness::STEADY).await;
    let token = cluster.config("admin").token;
    let list = async |id, endpoints: &str| {
        let mut request = bearing(&token, ListJobsRequest::default());
        request.metadata_mut().insert("sched-endpoints", endpoints.parse().unwrap());
        AdminClient::new(cluster.channel(id)).list_jobs(request).await
    };
    until("a call is redirected to the leader", async || {
        let (leader, follower) = (cluster.settled().await, cluster.follower().await);
        let status = list(follower, &cluster.config("admin").endpoints.join(",")).await.err()?;
        (status.code() == Code::Unavailable
            && status.metadata().get("sched-leader")? == cluster.address(leader))
        .then_some(())
    })
    .await;
    for id in cluster.ids() {
        let jobs = until("the call is answered", async || list(id, cluster.address(id)).await.ok()).await;
        assert_eq!(jobs.into_inner().jobs[0].name, "steady");
    }
}

#[tokio::test]
async fn tls_serves_http_1_on_every_node_and_nothing_in_clear() {
    let mut cluster = Cluster::found(["init"], 3, &["--tls"]);
    cluster.start_all().await;
    cluster.apply(Witness::STEADY).await;
    let config = cluster.config("admin");
    let client = http(config.ca.as_deref());
    for address in &config.endpoints {
        let get = || client.get(format!("https://{address}/api/v1/jobs")).bearer_auth(&config.token).send();
        let response =
            until("the call is answered", async || get().await.unwrap().error_for_status().ok()).await;
        assert!(response.text().await.unwrap().contains("steady"));
        assert!(client.get(format!("http://{address}/healthz")).send().await.is_err());
    }
    let stranger = http(Cluster::found(["init"], 1, &["--tls"]).config("admin").ca.as_deref());
    assert!(stranger.get(format!("https://{}/healthz", cluster.address(1))).send().await.is_err());
}

#[tokio::test]
async fn nodes_can_use_the_users_own_certificates() {
    let issued = Cluster::found(["init"], 2, &["--tls"]);
    let mut cluster =
        Cluster::found(["init"], 2, &["--ca", issued.folder(1).join("ca.pem").to_str().unwrap()]);
    cluster.start(1);
    assert_eq!(cluster.exited(1).await.code(), Some(1));
    assert!(cluster.log(1).contains("cert.pem and key.pem"));
    for (id, name) in [(1, "cert.pem"), (1, "key.pem"), (2, "cert.pem"), (2, "key.pem")] {
        fs::copy(issued.folder(id).join(name), cluster.folder(id).join(name)).unwrap();
    }
    cluster.start_all().await;
}

#[tokio::test]
async fn without_a_leader_a_node_is_healthy_not_ready_and_says_no_quorum() {
    let mut cluster = Cluster::found(["init"], 3, &[]);
    cluster.start(1);
    let (client, token) = (http(None), cluster.config("admin").token);
    let get =
        |path: &str| client.get(format!("http://{}{path}", cluster.address(1))).bearer_auth(&token).send();
    assert_eq!(until("it listens", async || get("/healthz").await.ok()).await.status(), 200);
    assert_eq!(get("/readyz").await.unwrap().status(), 503);
    assert_eq!(get("/api/v1/cluster").await.unwrap().status(), 200);
    let refused = get("/api/v1/jobs").await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.headers()["sched-code"].to_str().unwrap()),
        (503, "no_quorum")
    );
}

#[tokio::test]
async fn the_peer_service_takes_only_the_clusters_secret_and_that_opens_nothing_else() {
    let cluster = Cluster::of(1).await;
    let node: toml::Table = fs::read_to_string(cluster.folder(1).join("node.toml")).unwrap().parse().unwrap();
    let (secret, id) = (node["secret"].as_str().unwrap(), node["cluster"].as_str().unwrap());
    let probe = async |token: &str, cluster_id: &str, node: &str| {
        let mut request = bearing(token, ProbeRequest::default());
        request.metadata_mut().insert("sched-cluster", cluster_id.parse().unwrap());
        request.metadata_mut().insert("sched-node", node.parse().unwrap());
        PeersClient::new(cluster.channel(1))
            .probe(request)
            .await
            .map_or_else(|status| status.code(), |_| Code::Ok)
    };
    assert_eq!(probe(secret, id, "1").await, Code::Ok);
    assert_eq!(probe(secret, id, "2").await, Code::Unavailable);
    assert_eq!(probe(secret, "another", "1").await, Code::Unauthenticated);
    for token in ["", &cluster.config("worker").token, &cluster.config("admin").token] {
        assert_eq!(probe(token, id, "1").await, Code::Unauthenticated);
    }
    let anonymous = PeersClient::new(cluster.channel(1)).probe(ProbeRequest::default()).await;
    assert_eq!(anonymous.unwrap_err().code(), Code::Unauthenticated);
    let as_token = AdminClient::new(cluster.channel(1)).get_caller(bearing(secret, Empty {})).await;
    assert_eq!(as_token.unwrap_err().code(), Code::Unauthenticated);
}
