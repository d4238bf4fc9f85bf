//! Alerts from real clusters to receivers on loopback. `interop-tests/` has the mail server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sched_client::Worker;
use sched_proto::{
    Alert, DeleteChannelRequest, GetRunRequest, ListAlertsRequest, ListRunsRequest, TestAlertRequest,
    TriggerRequest,
};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Cluster, Witness, schedd, until};

#[derive(Clone)]
struct Received {
    uri: Uri,
    headers: HeaderMap,
    body: String,
}

/// Takes every post. It never answers at `/hangs`, and answers 503 at `/flaky` until it is mended.
#[derive(Clone, Default)]
struct Receiver {
    origin: String,
    posts: Arc<Mutex<Vec<Received>>>,
    is_mended: Arc<AtomicBool>,
}

impl Receiver {
    async fn start() -> Receiver {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver =
            Receiver { origin: format!("http://{}", listener.local_addr().unwrap()), ..Receiver::default() };
        let take = async |State(receiver): State<Receiver>, uri: Uri, headers, body| {
            if uri.path() == "/flaky" && !receiver.is_mended.load(Ordering::SeqCst) {
                return (StatusCode::SERVICE_UNAVAILABLE, "");
            }
            receiver.posts.lock().push(Received { uri: uri.clone(), headers, body });
            if uri.path() == "/hangs" {
                std::future::pending::<()>().await;
            }
            (StatusCode::OK, r#"{"errcode": 0, "code": 0}"#)
        };
        let router = axum::Router::new().fallback(take).with_state(receiver.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        receiver
    }

    /// A job file with a default webhook at each of these paths.
    fn file(&self, paths: &[&str], jobs: &str) -> String {
        let channel =
            |path| format!("{{name: {path}, default: true, webhook: {{url: '{}/{path}'}}}}", self.origin);
        format!("channels: [{}]\njobs: {jobs}", paths.iter().map(channel).collect::<Vec<_>>().join(", "))
    }

    fn at(&self, path: &str) -> Vec<Received> {
        self.posts.lock().iter().filter(|post| post.uri.path()[1..] == *path).cloned().collect()
    }

    /// What a webhook has heard of a job, in order: each alert's kind, or `recovered`.
    fn heard(&self, path: &str, job: &str) -> Vec<(String, Alert)> {
        let mut heard = Vec::new();
        for notice in self.at(path).iter().map(|post| serde_json::from_str::<Value>(&post.body).unwrap()) {
            for status in ["firing", "recovered"] {
                let alerts: Vec<Alert> = serde_json::from_value(notice[status].clone()).unwrap();
                let word =
                    |alert: &Alert| if status == "firing" { alert.kind.clone() } else { status.into() };
                heard.extend(
                    alerts.into_iter().filter(|alert| alert.job == job).map(|alert| (word(&alert), alert)),
                );
            }
        }
        heard
    }

    fn words(&self, path: &str, job: &str) -> Vec<String> {
        self.heard(path, job).into_iter().map(|(word, _)| word).collect()
    }

    async fn hears(&self, path: &str, job: &str, word: &str) -> Alert {
        let find = async || self.heard(path, job).into_iter().find(|(own, _)| own == word);
        until(&format!("{path} hears that {job}: {word}"), find).await.1
    }
}

/// Its handler `work` fails unless its params say `ok`, and `hang` never ends by itself.
fn worker(cluster: &Cluster, lease: Duration) -> AbortOnDropHandle<()> {
    let worker = Worker::new(cluster.config("worker"))
        .lease(lease)
        .handler(
            "work",
            async |attempt| {
                if attempt.params_json().contains("ok") { Ok(()) } else { Err("disk full".into()) }
            },
        )
        .handler("hang", async |attempt| Ok(attempt.until_cancelled(std::future::pending::<()>()).await?));
    AbortOnDropHandle::new(tokio::spawn(async { worker.run_until(std::future::pending()).await.unwrap() }))
}

const LONG_LEASE: Duration = Duration::from_secs(120);

async fn trigger(cluster: &Cluster, job: &str, params: &str) -> u64 {
    let params = Some(sched_proto::Json { text: params.into() });
    cluster
        .admin()
        .trigger_jobs(TriggerRequest { name: job.into(), params, ..Default::default() })
        .await
        .unwrap()
        .runs[0]
}

async fn run(cluster: &Cluster, job: &str, succeeds: bool) {
    let id = trigger(cluster, job, if succeeds { r#"{"ok": 1}"# } else { "{}" }).await;
    let state = cluster.admin().get_run(GetRunRequest { id, wait_ms: 60_000 }).await.unwrap().state;
    assert_eq!(state, if succeeds { "succeeded" } else { "failed" });
}

async fn firing(cluster: &Cluster) -> Vec<Alert> {
    cluster.admin().list_alerts(ListAlertsRequest::default()).await.unwrap().alerts
}

#[tokio::test]
async fn a_hundred_failures_are_one_alert_and_one_recovery_while_another_receiver_hangs() {
    let (cluster, receiver) = (Cluster::of(1).await, Receiver::start().await);
    let (_worker, witness) = (worker(&cluster, LONG_LEASE), Witness::steady(&cluster).await);
    cluster
        .apply(&receiver.file(&["hangs", "ops"], "[{name: a, handler: work}, {name: b, handler: work}]"))
        .await;
    for _ in 0..100 {
        run(&cluster, "a", false).await;
    }
    assert!(receiver.hears("ops", "a", "failed").await.message.contains("failed: disk full"));
    receiver.hears("hangs", "a", "failed").await;
    witness.sees_firing().await;
    assert_eq!(
        firing(&cluster).await.iter().map(|alert| (&*alert.job, alert.count)).collect::<Vec<_>>(),
        [("a", 100)]
    );

    run(&cluster, "a", true).await;
    assert_eq!(receiver.hears("ops", "a", "recovered").await.count, 100);
    run(&cluster, "b", false).await;
    receiver.hears("ops", "b", "failed").await;
    assert_eq!(receiver.words("ops", "a"), ["failed", "recovered"]);
    let error = until("the hang is reported", async || firing(&cluster).await.remove(0).delivery_error).await;
    assert_eq!(error, "hangs: the receiver did not answer within 10 s");
    witness.saw_each_once(200, 2).await;
}

#[tokio::test]
async fn a_new_leader_sends_what_is_owed_and_repeats_nothing() {
    let (mut cluster, receiver) = (Cluster::of(3).await, Receiver::start().await);
    let _worker = worker(&cluster, LONG_LEASE);
    cluster
        .apply(&receiver.file(&["flaky", "ops"], "[{name: a, handler: work}, {name: b, handler: work}]"))
        .await;
    run(&cluster, "a", false).await;
    receiver.hears("ops", "a", "failed").await;
    // A channel's next message leaves only once its last has been recorded.
    run(&cluster, "b", false).await;
    receiver.hears("ops", "b", "failed").await;
    let before = receiver.words("ops", "a").len();

    let leader = cluster.settled().await;
    cluster.kill(leader).await;
    receiver.is_mended.store(true, Ordering::SeqCst);
    receiver.hears("flaky", "a", "failed").await;
    run(&cluster, "a", true).await;
    for path in ["flaky", "ops"] {
        receiver.hears(path, "a", "recovered").await;
    }
    assert_eq!(receiver.words("ops", "a")[before..], ["recovered"]);
}

#[tokio::test]
async fn an_instant_that_an_outage_made_a_job_miss_is_told_although_the_next_succeeds() {
    let (mut cluster, receiver) = (Cluster::of(3).await, Receiver::start().await);
    let witness = Witness::new(cluster.config("worker"));
    let job = "[{name: a, every: 1s, handler: note, misfire: skip, misfire_after: 3s}]";
    cluster.apply(&receiver.file(&["ops"], job)).await;
    witness.sees_firing().await;
    for id in [1, 2] {
        cluster.kill(id).await;
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    [1, 2].into_iter().for_each(|id| cluster.start(id));

    let id = receiver.hears("ops", "a", "missed").await.run.unwrap();
    let missed = cluster.admin().get_run(GetRunRequest { id, wait_ms: 0 }).await.unwrap();
    assert_eq!((&*missed.state, missed.reason()), ("missed", "misfire"));
    receiver.hears("ops", "a", "recovered").await;
}

#[tokio::test]
async fn a_hung_run_a_timeout_and_a_lost_worker_each_have_their_alert() {
    let (cluster, receiver) = (Cluster::of(1).await, Receiver::start().await);
    let worker = worker(&cluster, Duration::from_secs(10));
    let jobs = "[{name: hung, every: 1s, handler: hang, overlap: skip, failover: false, alert: {no_success_for: 4s}},
                 {name: slow, handler: hang, timeout: 1s}]";
    cluster.apply(&receiver.file(&["ops"], jobs)).await;
    trigger(&cluster, "slow", "{}").await;
    receiver.hears("ops", "slow", "timed out").await;

    let alert = receiver.hears("ops", "hung", "no success").await;
    let skips = ListRunsRequest { job: "hung".into(), state: "skipped".into(), ..Default::default() };
    let skipped = cluster.admin().list_runs(skips).await.unwrap().runs.remove(0);
    assert_eq!(
        alert.message,
        format!("no run has succeeded yet; run {} is still open", skipped.blocked_by())
    );

    drop(worker);
    assert_eq!(receiver.hears("ops", "hung", "lost").await.run, skipped.blocked_by);
}

#[tokio::test]
async fn a_job_without_a_worker_alerts_once_and_recovers_when_one_joins() {
    let (cluster, receiver) = (Cluster::of(1).await, Receiver::start().await);
    cluster.apply(&receiver.file(&["ops"], "[{name: a, every: 1s, handler: note}]")).await;
    assert!(receiver.hears("ops", "a", "no worker").await.message.starts_with("no worker of app default"));
    let _witness = Witness::new(cluster.config("worker"));
    receiver.hears("ops", "a", "recovered").await;
    assert_eq!(receiver.words("ops", "a"), ["no worker", "recovered"]);
    assert_eq!(firing(&cluster).await, []);
}

#[tokio::test]
async fn a_test_message_reaches_each_kind_of_receiver_or_says_why_not() {
    let (cluster, receiver) = (Cluster::of(1).await, Receiver::start().await);
    let channels = "
channels:
  - {name: webhook, webhook: {url: 'ORIGIN/webhook', secret: key, headers: {Authorization: Bearer abc}}}
  - {name: slack, slack: {url: 'ORIGIN/slack'}}
  - {name: dingtalk, dingtalk: {url: 'ORIGIN/dingtalk?access_token=abc', secret: SECx}}
  - {name: wecom, wecom: {url: 'ORIGIN/wecom?key=abc'}}
  - {name: feishu, feishu: {url: 'ORIGIN/feishu', secret: key}}
  - {name: flaky, slack: {url: 'ORIGIN/flaky'}}
  - {name: closed, slack: {url: 'http://CLOSED/hidden-token'}}
jobs: []";
    cluster
        .apply(
            &channels.replace("ORIGIN", &receiver.origin).replace("CLOSED", &crate::harness::free_address()),
        )
        .await;
    let test = async |name: &str| {
        cluster.admin().test_alert(TestAlertRequest { channel: name.into(), ..Default::default() }).await
    };
    let texts = [
        ("webhook", "/text"),
        ("slack", "/text"),
        ("dingtalk", "/text/content"),
        ("wecom", "/text/content"),
        ("feishu", "/content/text"),
    ];
    for (name, pointer) in texts {
        test(name).await.unwrap();
        let post = receiver.at(name).remove(0);
        assert!(post.headers["content-type"].to_str().unwrap().starts_with("application/json"));
        let body: Value = serde_json::from_str(&post.body).unwrap();
        assert_eq!(body.pointer(pointer).unwrap(), &format!("[schedd] a test of channel {name}"));
    }
    let query = receiver.at("dingtalk")[0].uri.query().unwrap().to_owned();
    assert!(query.starts_with("access_token=abc&timestamp=") && query.ends_with("%3D"), "{query}");
    let Received { headers, body, .. } = receiver.at("webhook").remove(0);
    let signed = format!("{}.{body}", headers["sched-timestamp"].to_str().unwrap());
    let signature = Hmac::<sha2::Sha256>::new_from_slice(b"key").unwrap().chain_update(signed).finalize();
    assert_eq!(headers["sched-signature"], format!("sha256={}", hex::encode(signature.into_bytes())));
    assert_eq!(headers["authorization"], "Bearer abc");

    for (name, cause) in [("flaky", "answered 503"), ("closed", "refused"), ("slak", "did you mean `slack`")]
    {
        let error = test(name).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hidden-token"), "{error}");
    }
}

#[tokio::test]
async fn a_nodes_own_loopback_gets_no_alerts_unless_its_config_allows_them() {
    let receiver = Receiver::start().await;
    let mut cluster = Cluster::found(["init"], 1, &[]);
    cluster.set(1, "alerts_to_loopback", false);
    cluster.start_all().await;
    let port = receiver.origin.rsplit_once(':').unwrap().1;
    for destination in [
        format!("webhook: {{url: 'http://127.0.0.1:{port}/a'}}"),
        format!("slack: {{url: 'http://localhost:{port}/a'}}"),
        format!("email: {{smtp: 'smtp://127.0.0.1:{port}', from: a@example.com, to: [b@example.com]}}"),
    ] {
        cluster.apply(&format!("channels: [{{name: inside, {destination}}}]\njobs: []")).await;
        let test = TestAlertRequest { channel: "inside".into(), ..Default::default() };
        let refusal = cluster.admin().test_alert(test).await.unwrap_err().to_string();
        assert!(refusal.contains("alerts_to_loopback = true"), "{refusal}");
    }
    assert!(receiver.posts.lock().is_empty());

    // Founding a cluster opens no connection.
    let founded = cluster.dir.path().join("beyond");
    assert!(
        schedd()
            .arg("init")
            .arg(&founded)
            .args(["--node", "sched-1:7400"])
            .output()
            .unwrap()
            .status
            .success()
    );
    let config = std::fs::read_to_string(founded.join("node1/node.toml")).unwrap();
    assert!(config.contains("alerts_to_loopback = false"));
}

#[tokio::test]
async fn the_last_channel_is_deleted_with_its_error_and_its_alerts_still_end() {
    let (cluster, receiver) = (Cluster::of(1).await, Receiver::start().await);
    let (_worker, admin) = (worker(&cluster, LONG_LEASE), cluster.admin());
    cluster.apply(&receiver.file(&["flaky"], "[{name: a, handler: work}]")).await;
    let error =
        async || admin.list_channels(Default::default()).await.unwrap().channels.remove(0).delivery_error;
    run(&cluster, "a", false).await;
    until("the delivery has failed", error).await;

    admin
        .delete_channel(DeleteChannelRequest { channel: "flaky".into(), ..Default::default() })
        .await
        .unwrap();
    run(&cluster, "a", true).await;
    until("the alert has ended", async || firing(&cluster).await.is_empty().then_some(())).await;
    cluster.apply(&receiver.file(&["flaky"], "[]")).await;
    assert_eq!(error().await, None);
}
