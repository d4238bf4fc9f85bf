//! Jobs as code, their versions, their past instants, and the reason for each.

use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Api, Helper, assert_says, column, items, text};
use crate::harness::{Cluster, until};

#[tokio::test]
async fn a_dry_run_says_what_the_apply_then_does() {
    let before = "jobs:\n- {name: same, handler: ok}\n- {name: old, handler: ok}\n\
                  - {name: moved, cron: '0 9 * * *', handler: ok, retry: {max: 1}}";
    let after = "jobs:\n- {name: same, handler: ok}\n- {name: new, handler: ok}\n\
                 - {name: moved, cron: '0 10 * * *', handler: ok, retry: {max: 2}}";
    let (_cluster, api) = Api::alone(before).await;
    let preview = api.post("/apply?dry_run=true&prune=true", json!({ "text": after })).await;
    let counts =
        |reply: &Value| ["created", "changed", "unchanged", "deleted"].map(|count| reply[count].as_u64());
    assert_eq!(counts(&preview), [Some(1); 4]);
    assert_eq!(column(items(&preview["changes"]), "action"), json!(["create", "edit", "delete"]));
    let edit = &preview["changes"][1];
    let fields = json!([
        {"field": "cron", "before": "0 9 * * *", "after": "0 10 * * *"},
        {"field": "retry.max", "before": 1, "after": 2},
    ]);
    assert_eq!(edit["fields"], fields);
    assert!(
        text(&edit["fires_before"][0]).ends_with("T09:00:00Z")
            && text(&edit["fires_after"][0]).ends_with("T10:00:00Z")
    );
    assert_eq!(column(items(&api.get("/jobs").await["jobs"]), "name"), json!(["moved", "old", "same"]));

    let [first, retried] = api.post_twice("/apply?prune=true", json!({ "text": after })).await;
    assert_eq!((counts(&first), counts(&retried)), ([Some(1); 4], [Some(1); 4]));
    assert_eq!(column(items(&api.get("/jobs").await["jobs"]), "version"), json!([2, 1, 1]));
}

#[tokio::test]
async fn a_bad_file_is_refused_whole_with_the_place_or_the_job_at_fault() {
    let (_cluster, api) = Api::alone("jobs: [{name: a, handler: ok}]").await;
    let bad_cron =
        "jobs:\r\n- {name: fine, handler: ok}\r\n- {name: 坏, cron: '61 * * * *', handler: ok}\r\n";
    assert_says(
        &api.refusal(Method::POST, "/apply", json!({ "text": bad_cron })).await,
        ":3: job `坏`: cron",
    );
    let orphan = json!({"file": {"jobs": [{"name": "fine", "handler": "ok"}, {"name": "孤", "after": "b", "handler": "ok"}]}});
    assert_eq!(api.call(Method::POST, "/apply", orphan).await.1["error"]["job"], "孤");
    let stale = json!({"text": "jobs: [{name: a, handler: other}]", "expect_version": 7});
    assert_says(&api.refusal(Method::POST, "/apply", stale).await, "conflict");
    assert_eq!(column(items(&api.get("/jobs").await["jobs"]), "version"), json!([1]));
}

#[tokio::test]
async fn three_hundred_exported_jobs_apply_to_an_empty_cluster_and_then_change_nothing() {
    let job = |index: u32| match index % 3 {
        0 => format!(
            "- {{name: job-{index}, cron: '0 0 1 1 *', calendar: days, paused: {}, handler: ok}}",
            index == 3
        ),
        _ => format!(
            "- {{name: job-{index}, after: [job-{}], command: 'true', labels: {{tier: '2'}}}}",
            index - 1
        ),
    };
    let jobs: Vec<String> = (0..300).map(job).collect();
    let (_source, from) =
        Api::alone(&format!("calendars: [{{name: days}}]\njobs:\n{}", jobs.join("\n"))).await;
    let file = from.get("/export").await["file"].clone();

    let target = Cluster::of(1).await;
    let to = Api::on(&target, 1);
    assert_eq!(to.post("/apply", json!({ "file": file })).await["created"], 300);
    assert_eq!(to.post("/apply", json!({ "file": file })).await["unchanged"], 300);
    assert_eq!(to.get("/export").await["file"], file);
    assert_eq!(to.get("/jobs/job-3").await["state"], "paused");
    assert_eq!(items(&to.get("/export?selector=tier=2").await["file"]["jobs"]).len(), 200);
}

#[tokio::test]
async fn lists_page_in_order_across_namespaces_and_filters_narrow_them() {
    let jobs = "jobs:\n- {name: b, handler: ok, labels: {team: data}}\n- {name: a, handler: ok, app: files}\n\
                - {name: 备份, handler: ok, description: Nightly COPY, labels: {team: data}}\n\
                - {name: a, namespace: zoo, handler: ok}\n- {name: z, namespace: ark, handler: ok}";
    let (_cluster, api) = Api::alone(jobs).await;
    let names = async |query: &str| column(&api.all(&format!("/jobs?limit=2&{query}"), "jobs").await, "name");
    assert_eq!(names("").await, json!(["z", "a", "b", "备份", "a"]));
    assert_eq!(names("namespace=zoo").await, json!(["a"]));
    assert_eq!(names("search=copy").await, json!(["备份"]));
    assert_eq!(names("app=files").await, json!(["a"]));

    let [paused, retried] = api.post_twice("/bulk/pause", json!({"selector": "team=data"})).await;
    assert_eq!((&paused["changed"], &retried["changed"]), (&json!(2), &json!(2)));
    assert_eq!(api.post("/jobs/备份/resume", Value::Null).await["changed"], 1);
    assert_eq!(names("state=Paused").await, json!(["b"]));
    assert_says(
        &api.refusal(Method::POST, "/bulk/delete", json!({"selector": " "})).await,
        "no job is named",
    );
    assert_says(&api.refusal(Method::GET, "/jobs?cursor=zz", Value::Null).await, "the cursor is not one");
}

#[tokio::test]
async fn a_retried_rollback_goes_back_once_and_the_trail_says_who_did_what() {
    let (_cluster, admin) = Api::alone("jobs: [{name: a, handler: first}]").await;
    assert_says(&admin.refusal(Method::POST, "/jobs/a/rollback", Value::Null).await, "only one version");
    let deploy = admin.with_token(json!({"role": "operator", "name": "deploy"})).await;
    deploy.apply("jobs: [{name: a, handler: second}]").await;
    deploy.apply("jobs: [{name: a, handler: second}]").await;
    admin.post_twice("/jobs/a/rollback", Value::Null).await;

    let versions = admin.get("/jobs/a/versions").await["versions"].clone();
    assert_eq!(column(items(&versions), "by"), json!(["admin", "deploy", "admin"]));
    assert_eq!(versions[0]["fields"], json!([{"field": "handler", "before": "second", "after": "first"}]));
    assert_says(
        &admin.refusal(Method::POST, "/jobs/a/rollback?version=9", Value::Null).await,
        "versions 1 to 3",
    );
    let trail = json!([
        "rolled back to version 1: edit job a",
        "applied: edit job a",
        "created operator token deploy",
        "applied: create job a",
    ]);
    assert_eq!(column(&admin.all("/audit?limit=3", "entries").await, "summary"), trail);
    assert_eq!(column(&admin.all("/audit?by=deploy", "entries").await, "summary"), json!([trail[1]]));
}

#[tokio::test]
async fn a_backfill_leaves_out_what_ran_and_what_history_cannot_vouch_for() {
    let jobs = "jobs:\n- {name: daily, cron: '0 9 * * *', paused: true, handler: ok}\n\
                - {name: unkept, cron: '0 9 * * *', paused: true, handler: ok, history: none}";
    let (cluster, api) = Api::alone(jobs).await;
    let _helper = Helper::new(&cluster);
    let days =
        |last: u32| json!({"from": "2020-01-01T00:00:00Z", "to": format!("2020-01-0{last}T09:00:00Z")});
    let succeeded = async |count: usize| {
        let runs =
            async || Some(api.all("/runs?state=succeeded", "runs").await).filter(|runs| runs.len() >= count);
        column(&until("the backfill has run", runs).await, "scheduled_at")
    };
    let [first, retried] = api.post_twice("/jobs/daily/backfill", days(2)).await;
    assert_eq!((&first["queued"], &retried["queued"]), (&json!(2), &json!(2)));
    succeeded(2).await;

    let reply = api.post("/jobs/daily/backfill", days(3)).await;
    assert_eq!((&reply["already_ran"], &reply["instants"]), (&json!(2), &json!(["2020-01-03T09:00:00Z"])));
    assert_eq!(
        succeeded(3).await,
        json!(["2020-01-03T09:00:00Z", "2020-01-02T09:00:00Z", "2020-01-01T09:00:00Z"])
    );
    assert_eq!(api.post("/jobs/daily/backfill?force=true&dry_run=true", days(3)).await["queued"], 3);
    assert_eq!(api.post("/jobs/unkept/backfill", days(3)).await["unknown"], 3);

    // The same name, made again, has the same idempotency keys.
    api.call(Method::DELETE, "/jobs/daily", Value::Null).await;
    api.apply("jobs: [{name: daily, cron: '0 9 * * *', paused: true, handler: ok}, {name: often, every: 1s, handler: ok}]").await;
    assert_eq!(api.post("/jobs/daily/backfill?dry_run=true", days(3)).await["already_ran"], 3);
    assert_says(
        &api.refusal(Method::POST, "/jobs/often/backfill", days(3)).await,
        "more than 100000 instants",
    );
}

#[tokio::test]
async fn why_gives_each_instant_its_verdict_in_a_sentence() {
    let jobs = "calendars: [{name: workdays, weekdays: [mon, tue, wed, thu, fri]}]\njobs:\n\
                - {name: tick, every: 1s, handler: ok, misfire: all, overlap: allow}\n\
                - {name: orphan, every: 1s, app: ghost, handler: ok}\n\
                - {name: office, cron: '0 9 * * *', calendar: workdays, handler: ok}";
    let (cluster, api) = Api::alone(jobs).await;
    let _helper = Helper::new(&cluster);
    let why = async |job: &str, at: &str| {
        let reply = api.get(&format!("/jobs/{job}/why{}{at}", if at.is_empty() { "" } else { "?at=" })).await;
        format!("{}: {}", text(&reply["verdict"]), text(&reply["sentence"]))
    };
    let first = async |query: &str| {
        until(query, async || api.all(&format!("/runs?{query}"), "runs").await.pop()).await
    };

    let run = first("job=tick&state=succeeded").await;
    let said = why("tick", text(&run["scheduled_at"])).await;
    assert_says(&said, &format!("as run {}, which succeeded on helper", run["id"]));
    let (range, waiting) = (first("job=orphan&state=skipped").await, first("job=orphan&state=waiting").await);
    assert_says(
        &why("orphan", text(&waiting["scheduled_at"])).await,
        "is waiting for a worker of app ghost.",
    );
    let said = why("orphan", text(&range["scheduled_at"])).await;
    assert_says(
        &said,
        &format!("because run {} was still open; it is waiting for a worker of app ghost.", waiting["id"]),
    );

    assert_says(&why("office", "2020-01-01T09:00:00Z").await, "not_scheduled: office did not exist");
    assert_says(&why("office", "2099-01-03T09:00:00Z").await, "not_a_calendar_day");
    assert_says(&why("office", "2099-01-05T08:00:00Z").await, "the next after it is 2099-01-05T09:00:00Z");
    assert_says(&why("office", "2099-01-05T09:00:00Z").await, "not_yet: office will fire");

    api.with_token(json!({"role": "operator", "name": "on-call"}))
        .await
        .post("/jobs/tick/pause", Value::Null)
        .await;
    assert_says(&why("tick", "").await, "on-call paused it");
    let during = Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap();
    until("the instant has passed", async || {
        (Timestamp::now() > during + SignedDuration::from_millis(5)).then_some(())
    })
    .await;
    api.post("/jobs/tick/resume", Value::Null).await;
    assert_says(&why("tick", &during.to_string()).await, "paused: tick has no run");

    api.call(Method::DELETE, "/jobs/tick", Value::Null).await;
    assert_says(&why("tick", "").await, "admin deleted it");
    assert_says(&why("tick", text(&run["scheduled_at"])).await, "succeeded on helper");
}

#[tokio::test]
async fn why_names_an_outage() {
    let (mut cluster, api) = Api::alone(
        "jobs: [{name: tick, every: 1s, handler: ok, overlap: allow, misfire: skip, misfire_after: 1s}]",
    )
    .await;
    cluster.kill(1).await;
    let during = Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    cluster.start_all().await;
    let decided = async || {
        Some(api.get(&format!("/jobs/tick/why?at={during}")).await).filter(|why| why["verdict"] != "not_yet")
    };
    let why = until("the instant is decided", decided).await;
    assert_eq!(why["verdict"], "missed", "{why}");
    assert_says(text(&why["sentence"]), "the cluster was out of service");
    assert_says(text(&why["sentence"]), "s late, and the job has `misfire: skip`.");
}

#[tokio::test]
async fn why_names_the_parent_that_a_child_waits_for() {
    let jobs = "jobs: [{name: good, on_event: go, handler: ok}, {name: bad, on_event: go, shards: 2, handler: flaky}, \
                {name: both, after: [good, bad], handler: ok}, {name: only, after: [bad], handler: ok}]";
    let (cluster, api) = Api::alone(jobs).await;
    let _helper = Helper::new(&cluster);
    for run in items(&api.post("/events/go", Value::Null).await["runs"]) {
        api.ended(run.as_u64().unwrap()).await;
    }
    let failed = api.get("/runs?job=bad").await["runs"][0].clone();
    let at = text(&failed["scheduled_at"]);
    for path in
        ["/jobs/both/why".into(), format!("/jobs/both/why?at={at}"), format!("/jobs/only/why?at={at}")]
    {
        let why = api.get(&path).await;
        assert_eq!(why["verdict"], "waits_for_parents");
        assert_says(
            text(&why["sentence"]),
            &format!("needs a success of bad (run {}: failed).", failed["id"]),
        );
    }
}

#[tokio::test]
async fn a_job_of_another_namespace_is_pointed_to_only_for_those_who_may_see_it() {
    let (_cluster, api) = Api::alone("jobs: [{name: a, namespace: shop, handler: ok}]").await;
    for (method, path) in [(Method::GET, "/jobs/a"), (Method::POST, "/jobs/a/trigger")] {
        assert_says(&api.refusal(method, path, Value::Null).await, "namespace `shop` has one");
    }
    let outsider = api.with_token(json!({"role": "viewer", "namespaces": ["one", "two"]})).await;
    assert_says(&outsider.refusal(Method::GET, "/jobs/a", Value::Null).await, "say which one");
    assert!(!outsider.refusal(Method::GET, "/jobs/a?namespace=one", Value::Null).await.contains("shop"));
}
