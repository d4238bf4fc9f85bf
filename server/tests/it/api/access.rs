//! Who may do what.

use std::collections::BTreeSet;

use reqwest::Method;
use sched_proto::Empty;
use serde_json::{Value, json};
use tonic::Code;

use super::{Api, Helper, assert_says, column, items, text};
use crate::harness::{Cluster, until};

/// The callers that hold a valid token: an admin, an admin limited to one namespace, an operator, a viewer, a worker.
const CALLERS: [char; 5] = ['A', 'a', 'o', 'v', 'w'];

/// Each operation with the callers that may use it.
const ALLOWED: &[(&str, &str)] = &[
    ("Apply", "Aaow"),
    ("Export", "Aaov"),
    ("ListJobs", "Aaov"),
    ("GetJob", "Aaov"),
    ("PauseJobs", "Aao"),
    ("ResumeJobs", "Aao"),
    ("DeleteJobs", "Aao"),
    ("TriggerJobs", "Aao"),
    ("BackfillJob", "Aao"),
    ("ListVersions", "Aaov"),
    ("RollbackJob", "Aao"),
    ("ExplainJob", "Aaov"),
    ("ListRuns", "Aaov"),
    ("ExportRunsAsJsonLines", "Aaov"),
    ("ExportRunsAsCsv", "Aaov"),
    ("GetRun", "Aaov"),
    ("ReadLogs", "Aaov"),
    ("CancelRun", "Aao"),
    ("RetryRun", "Aao"),
    ("PublishEvent", "Aao"),
    ("ListWorkers", "Aaov"),
    ("DrainWorkers", "Aao"),
    ("ResumeWorkers", "Aao"),
    ("GetCluster", "Aaov"),
    ("AddNode", "A"),
    ("RemoveNode", "A"),
    ("TransferLeader", "A"),
    ("Backup", "A"),
    ("ResetTime", "A"),
    ("Release", "A"),
    ("GetOverview", "Aaov"),
    ("CreateToken", "Aa"),
    ("ListTokens", "Aa"),
    ("RevokeToken", "Aa"),
    ("GetCaller", "Aaovw"),
    ("ListAudit", "Aao"),
    ("ListCalendars", "Aaov"),
    ("DeleteCalendar", "Aao"),
    ("ListChannels", "Aaov"),
    ("DeleteChannel", "Aao"),
    ("ListAlerts", "Aaov"),
    ("TestAlert", "Aao"),
    ("CreateConsoleLink", "Aaov"),
];

#[derive(Debug, PartialEq)]
enum Door {
    Unauthenticated,
    Forbidden,
    /// The call got past the check, whatever became of it then.
    Open,
}

async fn try_http(api: &Api, token: Option<&str>, method: &str, path: &str) -> Door {
    let path = path.replace("{id}", "99").replace("{name}", "nothing").replace("{worker}", "nobody");
    let request =
        api.client.request(method.to_uppercase().parse().unwrap(), format!("http://{}{path}", api.address));
    let request = token.into_iter().fold(request, |request, token| request.bearer_auth(token));
    match api.send(request, &super::fresh_id()).await.status().as_u16() {
        401 => Door::Unauthenticated,
        403 => Door::Forbidden,
        200 | 400 | 404 | 409 => Door::Open,
        other => panic!("{method} {path} answered {other}"),
    }
}

/// Sends an empty message, which is a valid encoding of every request.
async fn try_grpc(cluster: &Cluster, token: Option<&str>, path: &str) -> Door {
    let answer = async || {
        let mut client = tonic::client::Grpc::new(cluster.channel(1));
        client.ready().await.ok()?;
        let request =
            token.map_or(tonic::Request::new(Empty {}), |token| crate::harness::bearing(token, Empty {}));
        let codec = tonic_prost::ProstCodec::<Empty, Empty>::default();
        let reply = client.server_streaming(request, path.parse().unwrap(), codec).await;
        Some(reply.map_or_else(|status| status.code(), |_| Code::Ok))
            .filter(|code| *code != Code::Unavailable)
    };
    match until("the call is answered", answer).await {
        Code::Unauthenticated => Door::Unauthenticated,
        Code::PermissionDenied => Door::Forbidden,
        Code::Ok | Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition => Door::Open,
        other => panic!("{path} answered {other:?}"),
    }
}

#[tokio::test]
async fn every_operation_admits_exactly_its_roles_on_http_and_grpc() {
    let cluster = Cluster::of(1).await;
    let api = Api::on(&cluster, 1);
    let token = async |request| api.with_token(request).await.token;
    let tokens = [
        api.token.clone(),
        token(json!({"role": "admin", "namespaces": ["default"]})).await,
        token(json!({"role": "operator"})).await,
        token(json!({"role": "viewer"})).await,
        cluster.config("worker").token,
    ];
    let expectations = |operation: &str| {
        let (_, allowed) = ALLOWED.iter().find(|(name, _)| *name == operation).expect(operation);
        let door = |caller| if allowed.contains(caller) { Door::Open } else { Door::Forbidden };
        let strangers = [None, Some(""), Some("sched_0123")].map(|token| (token, Door::Unauthenticated));
        let known: Vec<_> =
            tokens.iter().zip(CALLERS).map(|(token, caller)| (Some(&**token), door(caller))).collect();
        strangers.into_iter().chain(known).enumerate()
    };

    let mut routed = BTreeSet::new();
    for (path, methods) in api.get("/openapi.json").await["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let name = text(&operation["operationId"]).trim_end_matches("InBulk");
            routed.insert(name.to_owned());
            for (caller, (token, door)) in expectations(name) {
                assert_eq!(
                    try_http(&api, token, method, path).await,
                    door,
                    "{method} {path}, caller {caller}"
                );
            }
        }
    }
    assert_eq!(routed, ALLOWED.iter().map(|(name, _)| name.to_string()).collect());
    for (name, _) in sched_proto::ADMIN_CALLS {
        for (caller, (token, door)) in expectations(name) {
            let path = format!("/sched.v1.Admin/{name}");
            assert_eq!(try_grpc(&cluster, token, &path).await, door, "{name}, caller {caller}");
        }
    }

    for path in ["/metrics", "/api/v1/openapi.json"] {
        assert_eq!(try_http(&api, None, "get", path).await, Door::Unauthenticated);
    }
    for (caller, door) in [(1, Door::Forbidden), (3, Door::Open), (4, Door::Forbidden)] {
        assert_eq!(try_http(&api, Some(&tokens[caller]), "get", "/metrics").await, door);
    }
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert_eq!(try_grpc(&cluster, None, &path).await, Door::Unauthenticated);
    }
}

#[tokio::test]
async fn a_token_limited_to_a_namespace_sees_and_touches_nothing_of_another() {
    let jobs = "jobs: [{name: mine, namespace: team, handler: ok}, {name: theirs, handler: gated}]";
    let (cluster, admin) = Api::alone(jobs).await;
    let (_helper, theirs) = (Helper::new(&cluster), admin.trigger("theirs").await);
    until("it runs", async || {
        (admin.get(&format!("/runs/{theirs}")).await["state"] == "running").then_some(())
    })
    .await;
    let api = admin.with_token(json!({"role": "admin", "name": "team-admin", "namespaces": ["team"]})).await;

    let mine = api.trigger("mine").await;
    assert_eq!(column(items(&api.get("/jobs").await["jobs"]), "name"), json!(["mine"]));
    assert_eq!(column(items(&api.get("/export").await["file"]["jobs"]), "name"), json!(["mine"]));
    assert_eq!(column(items(&api.get("/runs").await["runs"]), "id"), json!([mine]));
    assert_eq!(api.get("/workers").await["workers"], json!([]));
    assert_eq!(column(items(&api.get("/tokens").await["tokens"]), "name"), json!(["team-admin"]));
    let overview = api.get("/overview").await;
    assert_eq!(
        [&overview["jobs"], &overview["runs_running"], &overview["namespaces"]],
        [&json!(1), &json!(0), &json!(["team"])]
    );
    let audit = column(items(&api.get("/audit").await["entries"]), "summary");
    assert_eq!(audit, json!(["triggered job mine", "created admin token team-admin"]));

    for (method, path) in [
        (Method::GET, format!("/runs/{theirs}")),
        (Method::GET, format!("/runs/{theirs}/logs")),
        (Method::POST, format!("/runs/{theirs}/cancel")),
        (Method::POST, format!("/runs/{theirs}/retry")),
        (Method::POST, "/workers/helper/drain".into()),
        (Method::DELETE, "/tokens/worker".into()),
    ] {
        assert_says(&api.refusal(method, &path, Value::Null).await, "not_found");
    }
    for (method, path, body) in [
        (Method::GET, "/jobs?namespace=default", Value::Null),
        (Method::GET, "/runs?namespace=default&job=theirs", Value::Null),
        (Method::POST, "/jobs/theirs/pause?namespace=default", Value::Null),
        (Method::POST, "/apply", json!({"text": "jobs: [{name: new, command: 'true'}]"})),
        (Method::POST, "/apply", json!({"text": "calendars: [{name: days}]"})),
        (Method::POST, "/tokens", json!({"role": "viewer", "namespaces": ["default"]})),
    ] {
        assert_says(&api.refusal(method, path, body).await, "is limited to namespace team");
    }
    assert_eq!(api.post("/tokens", json!({"role": "viewer"})).await["namespaces"], json!(["team"]));
}

#[tokio::test]
async fn a_workers_token_declares_only_the_handler_jobs_of_its_apps() {
    let jobs = "jobs: [{name: shell, app: files, command: 'true'}, {name: other, app: mail, handler: send}]";
    let (_cluster, admin) = Api::alone(jobs).await;
    let worker = admin.with_token(json!({"role": "worker", "apps": ["files"]})).await;
    assert_eq!(worker.apply("jobs: [{name: copy, app: files, handler: copy}]").await["created"], 1);
    assert_eq!(admin.get("/jobs/copy").await["source"], "worker");
    for text in [
        "jobs: [{name: new, app: files, command: 'true'}]",
        "jobs: [{name: new, app: files, steps: [{handler: a}, {command: 'true'}]}]",
        "jobs: [{name: new, app: mail, handler: send}]",
        "jobs: [{name: new, app: files, namespace: elsewhere, handler: copy}]",
        "jobs: [{name: shell, app: files, handler: copy}]",
        "jobs: [{name: other, app: files, handler: copy}]",
        "calendars: [{name: days}]",
    ] {
        for dry_run in [true, false] {
            let refusal =
                worker.refusal(Method::POST, "/apply", json!({"text": text, "dry_run": dry_run})).await;
            assert_says(&refusal, "forbidden");
        }
    }
    let prune = json!({"text": "jobs: [{name: copy, app: files, handler: copy}]", "prune": true});
    assert_says(&worker.refusal(Method::POST, "/apply", prune).await, "forbidden");
    assert_eq!(items(&admin.get("/jobs").await["jobs"]).len(), 3);
}

#[tokio::test]
async fn a_viewer_never_sees_variables_headers_or_channel_secrets() {
    let file = |round: u32| {
        format!(
            "channels: [{{name: chat, slack: {{url: 'https://chat.example/s3cret{round}'}}}}]\n\
             jobs:\n- {{name: a, command: 'true', env: {{KEY: s3cret{round}}}}}\n\
             - {{name: b, http: {{url: 'https://example.com/', headers: {{Authorization: s3cret{round}}}}}}}"
        )
    };
    let (_cluster, admin) = Api::alone(&file(1)).await;
    admin.apply(&file(2)).await;
    let viewer = admin.with_token(json!({"role": "viewer"})).await;
    for path in
        ["/jobs?definitions=true", "/jobs/a", "/jobs/b", "/jobs/a/versions", "/jobs/b/versions", "/export"]
    {
        assert_says(&admin.get(path).await.to_string(), "s3cret");
        assert!(!viewer.get(path).await.to_string().contains("s3cret"), "{path}");
    }
    assert!(!admin.get("/audit").await.to_string().contains("s3cret"));
    assert_eq!(viewer.get("/export").await["redacted"], true);
}

#[tokio::test]
async fn a_retried_creation_gives_the_same_secret_and_no_file_holds_it() {
    let mut cluster = Cluster::of(1).await;
    let api = Api::on(&cluster, 1);
    let [first, second] = api.post_twice("/tokens", json!({"role": "viewer"})).await;
    assert_eq!(first, second);
    assert_eq!(items(&api.get("/tokens").await["tokens"]).len(), 3);
    assert_says(
        &api.refusal(Method::POST, "/tokens", json!({"role": "viewer", "name": "admin"})).await,
        "conflict",
    );
    assert_says(
        &api.refusal(Method::POST, "/tokens", json!({"role": "veiwer"})).await,
        r#"did you mean "viewer""#,
    );

    cluster.stop(1).await;
    let (mut folders, mut everything) = (vec![cluster.folder(1)], cluster.log(1).into_bytes());
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { folders.push(path) } else { everything.extend(std::fs::read(path).unwrap()) }
        }
    }
    let everything = String::from_utf8_lossy(&everything);
    assert!(everything.contains(text(&first["name"])) && !everything.contains(text(&first["token"])));
}

#[tokio::test]
async fn revoking_or_outliving_a_token_ends_its_calls_and_its_streams() {
    let (_cluster, admin) = Api::alone("jobs: [{name: waits, handler: none}]").await;
    let logs = format!("/runs/{}/logs?follow=true", admin.trigger("waits").await);
    let revoked = admin.with_token(json!({"role": "viewer", "name": "night-shift"})).await;
    let stream = revoked.stream(&logs).await;
    admin.call(Method::DELETE, "/tokens/night-shift", Value::Null).await;
    assert_says(&stream.text().await.unwrap(), "revoked");
    assert_says(&revoked.refusal(Method::GET, "/jobs", Value::Null).await, "unauthenticated");

    // On a slow machine the token may expire before the stream opens, which must say the same.
    let brief = admin.with_token(json!({"role": "viewer", "expires_in_ms": 3000})).await;
    let stream = brief.send(brief.request(Method::GET, &logs), "any").await;
    assert_says(&stream.text().await.unwrap(), "the token expired at");
    assert_says(&brief.refusal(Method::GET, "/jobs", Value::Null).await, "the token expired at");

    assert_says(&admin.refusal(Method::DELETE, "/tokens/admin", Value::Null).await, "the last admin token");
    let successor = admin.with_token(json!({"role": "admin"})).await;
    assert_eq!(successor.call(Method::DELETE, "/tokens/admin", Value::Null).await.0, 200);
    assert_says(&admin.refusal(Method::GET, "/jobs", Value::Null).await, "unauthenticated");
}

#[tokio::test]
async fn no_token_outlasts_the_one_that_made_it() {
    let cluster = Cluster::of(1).await;
    let guest = Api::on(&cluster, 1).with_token(json!({"role": "admin", "expires_in_ms": 3_600_000})).await;
    let end = async |api: &Api| {
        api.get("/caller").await["expires_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert_eq!(end(&guest.with_token(json!({"role": "admin"})).await).await, end(&guest).await);
    assert!(
        end(&guest.with_token(json!({"role": "viewer", "expires_in_ms": 600_000})).await).await
            < end(&guest).await
    );
    let longer = json!({"role": "viewer", "expires_in_ms": 7_200_000});
    assert_says(&guest.refusal(Method::POST, "/tokens", longer).await, "outlasts");
}
