//! The Workers service, spoken to by hand.

use std::time::{Duration, Instant};

use sched_proto::workers_client::WorkersClient;
use sched_proto::{Hello, Offer, Orders, Report, RevokeTokenRequest, Task, TriggerRequest, header};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::harness::{Cluster, DEADLINE, Witness, bearing, until};

struct Stream {
    reports: mpsc::Sender<Report>,
    orders: Streaming<Orders>,
}

fn hello(instance: u64, namespace: &str, lease_ms: u64) -> Report {
    let (name, namespace, app) = (format!("worker-{instance}"), namespace.into(), "default".into());
    Report {
        number: 1,
        hello: Some(Hello { instance, stream: 1, name, namespace, app, lease_ms, ..Hello::default() }),
        offer: Some(Offer { slots: 1000, handlers: [("by-hand".into(), 0)].into(), ..Offer::default() }),
        ..Report::default()
    }
}

impl Stream {
    async fn open(cluster: &Cluster, token: &str, first: Report) -> Result<Stream, Status> {
        let (reports, queue) = mpsc::channel(16);
        reports.send(first).await.unwrap();
        let orders =
            WorkersClient::new(cluster.channel(1)).work(bearing(token, ReceiverStream::new(queue))).await?;
        Ok(Stream { reports, orders: orders.into_inner() })
    }

    async fn join(cluster: &Cluster, instance: u64, lease_ms: u64) -> Stream {
        let first = hello(instance, "default", lease_ms);
        let mut stream = Stream::open(cluster, &cluster.config("worker").token, first).await.unwrap();
        assert_ne!(stream.next().await.unwrap().worker_id, 0);
        stream
    }

    async fn next(&mut self) -> Result<Orders, Status> {
        timeout(DEADLINE, self.orders.message())
            .await
            .unwrap()
            .map(|orders| orders.expect("the stream ended well"))
    }

    async fn tasks(&mut self, count: usize) -> Vec<Task> {
        let mut tasks = Vec::new();
        while tasks.len() < count {
            tasks.extend(self.next().await.unwrap().tasks);
        }
        tasks
    }

    async fn ending(mut self) -> Code {
        loop {
            if let Err(status) = self.next().await {
                return status.code();
            }
        }
    }
}

async fn trigger(cluster: &Cluster, name: &str) {
    cluster.admin().trigger_jobs(TriggerRequest { name: name.into(), ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn a_stream_needs_a_token_that_covers_its_hello_for_as_long_as_it_lasts() {
    let cluster = Cluster::of(1).await;
    let token = cluster.config("worker").token;
    for wrong in ["", "sched_0"] {
        let refused = Stream::open(&cluster, wrong, hello(1, "default", 60_000)).await.err().unwrap();
        assert_eq!(refused.code(), Code::Unauthenticated);
    }
    let ending = async |first| Stream::open(&cluster, &token, first).await.unwrap().ending().await;
    assert_eq!(ending(hello(1, "payroll", 60_000)).await, Code::PermissionDenied);
    assert_eq!(ending(Report::default()).await, Code::InvalidArgument);
    assert_eq!(ending(hello(1, "default", 1)).await, Code::InvalidArgument);

    let sly = Stream::join(&cluster, 2, 60_000).await;
    sly.reports.send(Report { number: 2, ..hello(3, "payroll", 60_000) }).await.unwrap();
    assert_eq!(sly.ending().await, Code::InvalidArgument);

    let revoked = Stream::join(&cluster, 4, 60_000).await;
    cluster.admin().revoke_token(RevokeTokenRequest { name: "worker".into() }).await.unwrap();
    assert_eq!(revoked.ending().await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_follower_keeps_a_worker_that_knows_its_leader_waiting_for_news() {
    let cluster = Cluster::of(3).await;
    let (leader, follower) = (cluster.settled().await, cluster.follower().await);
    let address = cluster.address(leader);
    let mut request = bearing(&cluster.config("worker").token, tokio_stream::empty::<Report>());
    request.metadata_mut().insert(header::ENDPOINTS, address.parse().unwrap());
    request.metadata_mut().insert(header::LEADER, address.parse().unwrap());
    let began = Instant::now();
    let redirect = WorkersClient::new(cluster.channel(follower)).work(request).await.unwrap_err();
    assert_eq!(redirect.metadata().get(header::LEADER).unwrap(), address);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn only_the_shard_of_a_worker_that_vanishes_moves() {
    let cluster = Cluster::of(1).await;
    let (mut staying, mut vanishing) =
        (Stream::join(&cluster, 1, 600_000).await, Stream::join(&cluster, 2, 5_000).await);
    cluster.apply("jobs: [{name: pair, shards: 2, handler: by-hand}]").await;
    trigger(&cluster, "pair").await;
    let (kept, lost) = (staying.tasks(1).await.remove(0), vanishing.tasks(1).await.remove(0));
    drop(vanishing);

    let moved = staying.tasks(1).await.remove(0);
    assert!(moved.fence > lost.fence.max(kept.fence));
    assert_eq!(moved, Task { fence: moved.fence, attempt: 2, ..lost });
}

#[tokio::test]
async fn orders_far_beyond_one_message_arrive_whole() {
    let cluster = Cluster::of(1).await;
    let mut stream = Stream::join(&cluster, 1, 600_000).await;
    let filler = "x".repeat(50_000);
    cluster
        .apply(&format!(
            "jobs: [{{name: wide, shards: 400, handler: by-hand, params: {{filler: {filler}}}}}]"
        ))
        .await;
    trigger(&cluster, "wide").await;
    assert!(stream.tasks(400).await.iter().map(|task| task.shard).eq(0..400));
}

#[tokio::test]
async fn a_worker_that_stops_reading_loses_its_stream_and_holds_up_nobody() {
    let cluster = Cluster::of(1).await;
    let deaf = Stream::join(&cluster, 1, 600_000).await;
    let filler = "x".repeat(50_000);
    cluster
        .apply(&format!(
            "jobs: [{{name: wide, shards: 400, handler: by-hand, params: {{filler: {filler}}}}}]"
        ))
        .await;
    trigger(&cluster, "wide").await;
    let witness = Witness::steady(&cluster).await;

    // Each heartbeat earns an acknowledgement, which has nowhere to go.
    let reports = deaf.reports.clone();
    let heartbeats = tokio::spawn(async move {
        for number in 2..u64::MAX {
            let _ = reports.send(Report { number, ..Report::default() }).await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    });
    until("the worker counts as disconnected", async || {
        let workers = cluster.admin().list_workers(Default::default()).await.unwrap().workers;
        workers.iter().any(|worker| worker.name == "worker-1" && worker.state == "disconnected").then_some(())
    })
    .await;
    heartbeats.abort();
    witness.saw_each_once(200, 2).await;
    assert_eq!(deaf.ending().await, Code::Unavailable);
}
