//! Runs: listing, following, cancelling and retrying them, and the workers that make them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Api, Helper, assert_says, column, items, text};
use crate::harness::until;

#[tokio::test]
async fn a_list_has_every_id_once_while_runs_open_and_end() {
    let jobs = "jobs:\n- {name: quick, every: 100ms, handler: ok, overlap: allow}\n\
                - {name: sharded, every: 100ms, shards: 3, handler: flaky}\n- {name: stuck, every: 100ms, handler: gated}";
    let (cluster, api) = Api::alone(jobs).await;
    let _helper = Helper::new(&cluster);
    let runs = until("there are runs of every kind", async || {
        let runs = api.all("/runs?limit=7", "runs").await;
        assert_eq!(column(&runs, "id"), (1..=runs.len()).rev().collect::<Value>());
        let has = |state| runs.iter().any(|run| run["state"] == state);
        (runs.len() > 80 && ["succeeded", "failed", "running", "waiting", "skipped"].into_iter().all(has))
            .then_some(runs)
    })
    .await;

    let range = runs.iter().find(|run| run["job"] == "stuck" && run["state"] == "skipped").unwrap();
    assert_eq!(api.get(&format!("/runs/{}", range["id"])).await["reason"], "overlap");
    for job in ["quick", "sharded", "stuck"] {
        api.post(&format!("/jobs/{job}/pause"), Value::Null).await;
    }
    let open = async || api.all("/runs?state=waiting,running", "runs").await;
    until("only the stuck runs are open", async || (open().await.len() == 2).then_some(())).await;
    let runs = api.all("/runs?limit=1000", "runs").await;
    let moment = &runs.iter().rfind(|run| run["state"] == "failed").unwrap()["scheduled_at"];
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let holds_moment = |run: &Value| {
        let last = run.get("last_scheduled_at").unwrap_or(&run["scheduled_at"]);
        (time(&run["scheduled_at"])..=time(last)).contains(&time(moment))
    };
    type Admits<'a> = &'a dyn Fn(&Value) -> bool;
    let filters: [(String, Admits); 4] = [
        ("job=stuck".into(), &|run| run["job"] == "stuck"),
        ("state=failed,SKIPPED".into(), &|run| run["state"] == "failed" || run["state"] == "skipped"),
        ("worker=helper".into(), &|run| run["workers"] == json!(["helper"])),
        (format!("since={0}&until={0}", text(moment)), &holds_moment),
    ];
    for (query, admits) in filters {
        let listed = column(&api.all(&format!("/runs?limit=5&{query}"), "runs").await, "id");
        assert_eq!(listed, column(runs.iter().filter(|run| admits(run)), "id"), "{query}");
    }
    assert_eq!(items(&api.get("/runs").await["runs"]).len(), 50);
    assert_eq!(api.lines("/runs.jsonl").await, runs);
    assert_says(
        &api.refusal(Method::GET, "/runs?state=faild", Value::Null).await,
        r#"did you mean "failed""#,
    );
}

#[tokio::test]
async fn a_retry_repeats_only_the_failed_shard_under_its_old_definition_and_replaces_the_record() {
    let (cluster, api) = Api::alone("jobs: [{name: backup, shards: 3, handler: flaky}]").await;
    let (helper, id) = (Helper::new(&cluster), api.trigger("backup").await);
    let failed = api.ended(id).await;
    assert_eq!(
        [&failed["state"], &failed["reason"], &failed["message"]],
        ["failed", "error", "=the disk is full"]
    );
    let csv = api.stream("/runs.csv").await.text().await.unwrap();
    assert!(csv.starts_with("id,namespace,job,") && csv.ends_with(",helper,'=the disk is full\n"), "{csv}");

    api.apply("jobs: [{name: backup, handler: another}]").await;
    helper.open();
    let [first, retried] = api.post_twice(&format!("/runs/{id}/retry"), Value::Null).await;
    assert_eq!((&first["runs"], &retried["runs"]), (&json!([id]), &json!([id])));
    let run = api.ended(id).await;
    let outcomes: Value =
        items(&run["shards"]).iter().map(|shard| column(items(&shard["attempts"]), "outcome")).collect();
    assert_eq!(outcomes, json!([["succeeded"], ["failed", "succeeded"], ["succeeded"]]));
    let trace = column(items(&run["trace"]), "message");
    assert_eq!(
        [&trace[0], &trace[7], &trace[9]],
        ["triggered by admin", "shard 1, attempt 2 started on helper (manual)", "succeeded"]
    );
    assert_eq!(api.get("/runs?state=failed").await["runs"], json!([]));
    assert_eq!(api.get("/runs?attempts=true").await["runs"][0]["shards"], run["shards"]);
    let logs = api.lines(&format!("/runs/{id}/logs?shard=1")).await;
    assert_eq!(column(&logs, "data"), json!(["shard 1, attempt 1\n", "shard 1, attempt 2\n"]));
    assert_says(&api.refusal(Method::POST, &format!("/runs/{id}/retry"), Value::Null).await, "it succeeded");

    api.call(Method::DELETE, "/jobs/backup", Value::Null).await;
    assert_eq!(column(items(&api.get("/runs?job=backup").await["runs"]), "job"), json!(["backup"]));
}

#[tokio::test]
async fn triggers_and_events_act_once_and_a_run_can_be_cancelled() {
    let (cluster, api) =
        Api::alone("jobs: [{name: a, on_event: upload, handler: gated, overlap: allow}]").await;
    let _helper = Helper::new(&cluster);
    let [first, retried] = api.post_twice("/jobs/a/trigger", json!({"params": {"day": 1}})).await;
    assert_eq!(first, retried);
    let event = json!({"key": "file-7", "payload": {"file": 7}});
    assert_eq!(api.post("/events/upload", event.clone()).await, api.post("/events/upload", event).await);
    assert_eq!(column(items(&api.get("/runs").await["runs"]), "params"), json!([{"file": 7}, {"day": 1}]));
    assert_says(&api.refusal(Method::POST, "/jobs/a/trigger", json!({"params": [1]})).await, "a JSON object");
    let large = json!({"params": {"text": "x".repeat(70_000)}});
    assert_says(&api.refusal(Method::POST, "/jobs/a/trigger", large).await, "limit");

    let (id, cancel) = (first["runs"][0].as_u64().unwrap(), format!("/runs/{}/cancel", first["runs"][0]));
    assert_eq!(api.call_as("once", Method::POST, &cancel, Value::Null).await.1["changed"], 1);
    assert_eq!(api.ended(id).await["state"], "cancelled");
    assert_eq!(api.call_as("once", Method::POST, &cancel, Value::Null).await.1["changed"], 1);
    assert_says(&api.refusal(Method::POST, &cancel, Value::Null).await, "its state is cancelled");
    assert_eq!(api.call_as("once", Method::POST, "/jobs/a/pause", Value::Null).await.0, 409);
}

#[tokio::test]
async fn the_result_of_a_triggered_run_reaches_its_caller_though_history_keeps_none() {
    let (cluster, api) = Api::alone("jobs: [{name: a, handler: flaky, history: none}]").await;
    let (_helper, id) = (Helper::new(&cluster), api.trigger("a").await);
    assert_eq!(api.lines(&format!("/runs/{id}/logs?follow=true")).await[0]["data"], "shard 0, attempt 1\n");
    assert_eq!(api.ended(id).await["state"], "succeeded");
    assert_eq!(api.get("/runs").await["runs"], json!([]));
}

#[tokio::test]
async fn a_drained_worker_gets_nothing_until_it_is_resumed() {
    let (cluster, api) = Api::alone("jobs: [{name: a, handler: ok}, {name: b, handler: ok}]").await;
    let _helper = Helper::new(&cluster);
    let worker = until("the worker has joined", async || api.all("/workers?", "workers").await.pop()).await;
    assert_says(
        &api.refusal(Method::POST, "/workers/helpr/drain", Value::Null).await,
        r#"did you mean "helper""#,
    );
    api.post("/workers/helper/drain", json!({"job": "a"})).await;
    assert_eq!(api.get("/workers").await["workers"][0]["drained_jobs"], json!(["a"]));
    let held = api.trigger("a").await;
    assert_eq!(api.ended(api.trigger("b").await).await["state"], "succeeded");
    assert_eq!(api.get(&format!("/runs/{held}")).await["state"], "waiting");

    api.post(&format!("/workers/{}/resume", worker["id"]), Value::Null).await;
    assert_eq!(api.ended(held).await["state"], "succeeded");
}
