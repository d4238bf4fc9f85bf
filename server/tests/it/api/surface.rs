//! What surrounds the operations: errors, the OpenAPI document, reflection, health and metrics.

use std::collections::BTreeSet;

use futures_util::stream;
use reqwest::Method;
use serde_json::{Value, json};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use super::{Api, Helper, assert_says, items, text};
use crate::harness::{Cluster, bearing, until};

#[tokio::test]
async fn a_malformed_request_gets_a_code_and_a_remedy() {
    let (_cluster, api) = Api::alone("jobs: [{name: backup, handler: ok}]").await;
    for (method, path, body, expected) in [
        (Method::GET, "/jobs/bakup", Value::Null, "did you mean `backup`?"),
        (Method::GET, "/nothing", Value::Null, "not_found"),
        (Method::PUT, "/jobs", Value::Null, "does not take PUT"),
        (Method::GET, "/jobs?limt=1", Value::Null, "unknown field `limt`"),
        (Method::GET, "/runs/last", Value::Null, "invalid"),
        (Method::GET, "/runs/18446744073709551615", Value::Null, "not_found"),
        (Method::GET, "/runs?since=2027-03-01", Value::Null, "write it like 2027-03-01T09:00:00Z"),
        (Method::GET, "/runs/1/logs?after=x", Value::Null, "pairs of fence and offset"),
        (Method::POST, "/jobs/backup/trigger", json!({"param": {}}), "unknown field `param`"),
        (Method::POST, "/jobs/backup/backfill", Value::Null, "needs both `from` and `to`"),
        (Method::POST, "/apply", json!({"jobs": []}), "Content-Type: application/yaml"),
    ] {
        assert_says(&api.refusal(method, path, body).await, expected);
    }
    for moment in ["-009999-01-03T00:00:00Z", "9999-12-30T00:00:00Z"] {
        assert!(api.get(&format!("/jobs/backup/why?at={moment}")).await["sentence"].is_string());
    }
    assert_eq!(items(&api.get("/overview?minutes=4294967295").await["periods"]).len(), 60);
    assert_eq!(api.call_as(&"x".repeat(201), Method::POST, "/jobs/backup/pause", Value::Null).await.0, 400);

    let file = "\u{feff}jobs:\r\n  - name: saved-on-windows\r\n    handler: ok\r\n";
    let request = api.request(Method::POST, "/apply").header("content-type", "application/yaml").body(file);
    assert_eq!(api.send(request, "yaml").await.json::<Value>().await.unwrap()["created"], 1);
}

#[tokio::test]
async fn the_openapi_document_is_whole_and_grpc_describes_itself() {
    let cluster = Cluster::of(1).await;
    let api = Api::on(&cluster, 1);
    let document = api.get("/openapi.json").await;
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let target = reference.split('"').next().unwrap();
        assert!(document.pointer(target).is_some(), "{target} is not defined");
    }
    assert_says(text(&document["paths"]["/api/v1/runs"]["get"]["summary"]), "newest");
    assert_eq!(document["components"]["schemas"]["Run"]["properties"]["scheduled_at"]["format"], "date-time");

    let serving = async || {
        let reply = HealthClient::new(cluster.channel(1)).check(HealthCheckRequest::default()).await.unwrap();
        (reply.into_inner().status() == ServingStatus::Serving).then_some(())
    };
    until("the node serves", serving).await;
    let ask = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut client = ServerReflectionClient::new(cluster.channel(1));
    let reply = client.server_reflection_info(bearing(&api.token, stream::iter([ask]))).await.unwrap();
    let services = format!("{:?}", reply.into_inner().message().await.unwrap());
    assert!(
        services.contains("sched.v1.Admin")
            && services.contains("sched.v1.Workers")
            && !services.contains("peer")
    );
}

#[tokio::test]
async fn metrics_and_the_overview_count_what_happened_and_the_docs_name_only_real_metrics() {
    let jobs = "jobs:\n- {name: good, cron: '0 9 * * *', paused: true, handler: ok}\n\
                - {name: bad, shards: 2, handler: flaky}\n- {name: waits, handler: none}";
    let (cluster, api) = Api::alone(jobs).await;
    let _helper = Helper::new(&cluster);
    api.trigger("waits").await;
    for job in ["good", "good", "bad"] {
        api.ended(api.trigger(job).await).await;
    }

    api.apply("jobs: [{name: skips, every: 100ms, handler: none}]").await;
    until("a range has begun", async || api.all("/runs?state=skipped", "runs").await.pop()).await;

    let request = api.client.get(format!("http://{}/metrics", api.address)).bearer_auth(&api.token);
    let metrics = request.send().await.unwrap().text().await.unwrap();
    for line in [
        r#"schedd_runs_total{state="succeeded"} 2"#,
        r#"schedd_runs_total{state="failed"} 1"#,
        r#"schedd_open_runs{state="waiting"} 3"#,
        r#"schedd_jobs{state="paused"} 1"#,
        r#"schedd_workers{state="active"} 1"#,
        r#"schedd_lateness_seconds_bucket{le="+Inf"} 0"#,
        "schedd_jobs_failing 1.0",
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in\n{metrics}");
    }
    assert!(!metrics.contains(r#"{state="skipped"} 0"#), "a range counts while it still grows");
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        let stem = |word: &str| {
            ["_total", "_bucket", "_sum", "_count", "_info"]
                .iter()
                .fold(word, |word, end| word.trim_end_matches(end))
                .to_owned()
        };
        words.filter(|word| word.starts_with("schedd_")).map(stem).collect()
    };
    assert_eq!(names(include_str!("../../../../docs/metrics.md")), names(&metrics));
    assert!(names(include_str!("../../../../docs/alert-rules.yaml")).is_subset(&names(&metrics)));

    let overview = api.get("/overview").await;
    let total = |state: &str| {
        items(&overview["periods"]).iter().map(|period| period[state].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!((total("succeeded"), total("failed")), (2, 1));
    assert!(total("skipped") > 0);
    assert_eq!([&overview["failing"][0]["name"], &overview["runs_waiting"]], [&json!("bad"), &json!(3)]);
}
