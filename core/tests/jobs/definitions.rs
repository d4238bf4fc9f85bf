//! The stored form of a job, and what is derived from a job.

use sched_core::job::{Action, Command, JobFile, JobSpec, Selector, diff, json_schema};
use sched_core::time::Span;
use serde_json::json;

use crate::{EVERYTHING, file, job, time};

#[test]
fn decoded_jobs_share_the_texts_that_they_repeat() {
    let stored = serde_json::to_vec(&job("cron: '@daily', timezone: Asia/Tokyo")).unwrap();
    let [one, other]: [JobSpec; 2] = [(); 2].map(|()| serde_json::from_slice(&stored).unwrap());
    let texts =
        |job: &JobSpec| [&*job.app, job.cron.as_deref().unwrap(), job.timezone.name()].map(str::as_ptr);
    assert_eq!(texts(&one), texts(&other));
}

#[test]
fn the_stored_form_spells_out_every_default() {
    let expected = json!({
        "name": "a", "namespace": "default", "app": "default", "timezone": "UTC", "handler": "h", "shards": 1,
        "route": "balanced", "priority": 0, "overlap": "queue", "misfire": "once", "misfire_after": "10s",
        "retry": {"max": 1, "backoff": "1s", "max_backoff": "1h", "until_next_fire": false},
        "on_timeout": "retry", "failover": true, "on_lease_loss": "cancel", "history": "all", "max_runs": 2
    });
    assert_eq!(
        serde_json::to_string(&JobSpec::new("a").handler("h").retries(1)).unwrap(),
        expected.to_string()
    );
}

#[test]
fn the_stored_form_decodes_exactly_and_without_validation() {
    let mut everything = file(EVERYTHING);
    everything.jobs.push(JobSpec::new("later").cron("a later dialect").timezone("Mars/Olympus"));
    assert_eq!(
        serde_json::from_slice::<JobFile>(&serde_json::to_vec(&everything).unwrap()).unwrap(),
        everything
    );
}

#[test]
fn the_builder_says_what_a_file_says() {
    let built = JobSpec::new("a").cron("0 3 * * *").handler("h").shards(2).shard_params(["x", "y"]);
    let built = built.params(json!({"n": 1})).timeout(Span::from_secs(60)).label("k", "v").after_any(["b"]);
    let fields = "cron: 0 3 * * *, shards: 2, shard_params: {1: y, 0: x}, params: {n: 1}, timeout: 1m, \
                  labels: {k: v}, after: {any: b}";
    assert_eq!(built, job(fields));
}

#[test]
fn steps_and_shards_are_looked_up_without_panics() {
    let jobs = file(EVERYTHING).jobs;
    assert_eq!((jobs[0].step_count(), jobs[0].action(0)), (1, Action::Handler("close")));
    assert_eq!(jobs[1].action(1), Action::Command(&Command::Args(vec!["sleep".into(), "1.0".into()])));
    assert_eq!((jobs[1].step_count(), jobs[1].action(4)), (4, Action::Handler("")));
    assert_eq!([0, 1, 3, 9].map(|shard| jobs[0].shard_param(shard)), ["north", "", "south", ""]);
    let policies = ["", "overlap: skip", "overlap: replace", "overlap: allow", "max_runs: 9"];
    assert_eq!(policies.map(|fields| job(fields).open_runs_max()), [2, 1, 1, 100, 9]);
}

#[test]
fn params_are_merged_by_key_and_filled_in() {
    let params = |job: &JobSpec, overrides| job.params_for(overrides, 1, 4, time("2027-03-01 09:00"));
    let templated =
        job("params: {a: '${sharding}/${shardingCount} ${triggerTime}', b: {c: '$${sharding} ${x} $${y}'}}");
    assert_eq!(
        params(&templated, None),
        r#"{"a":"1/4 2027-03-01T09:00:00Z","b":{"c":"${sharding} ${x} $${y}"}}"#
    );
    assert_eq!(params(&templated, Some(r#"{"b": {"d": 1.50}, "a": null}"#)), r#"{"a":null,"b":{"d": 1.50}}"#);
    assert_eq!(params(&job(""), Some(r#"{"a":1}"#)), r#"{"a":1}"#);
    assert_eq!(params(&job(""), None), "");
}

#[test]
fn viewers_see_no_secret_and_cannot_apply_what_they_see() {
    let mut seen = file(EVERYTHING);
    assert!(seen.to_yaml().contains("s3cret"));
    seen.jobs = seen.jobs.iter().map(JobSpec::redacted).collect();
    seen.channels = seen.channels.iter().map(|channel| channel.redacted()).collect();
    assert!(!seen.to_yaml().contains("s3cret"), "{}", seen.to_yaml());
    assert!(seen.jobs[1].validate().unwrap_err().cause.contains("hidden from a viewer"));
    assert!(seen.channels.iter().all(|channel| channel.validate().is_err()));
}

#[test]
fn a_diff_names_each_changed_field() {
    let changes = diff(
        &job("every: 1m, retry: {max: 1}, params: {n: 1}"),
        &job("retry: {max: 2}, params: {n: '1'}, priority: 5"),
    );
    let changes = serde_json::to_value(changes).unwrap();
    let expected = serde_json::json!([
        {"field": "every", "old": "1m", "new": null},
        {"field": "params.n", "old": 1, "new": "1"},
        {"field": "priority", "old": 0, "new": 5},
        {"field": "retry.max", "old": 1, "new": 2},
    ]);
    assert_eq!(changes, expected);
    assert_eq!(diff(&job(""), &job("overlap: queue, max_runs: 2")), []);
}

#[test]
fn selectors_match_labels() {
    let labelled = job("labels: {team: data, tier: prod}");
    let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labelled);
    assert!(["team=data", "team == data, tier", "tier!=test", "!old", "old!=x"].into_iter().all(matches));
    assert!(!["team=web", "team=data,old", "tier!=prod", "!team", "old="].into_iter().any(matches));
    assert!(["", " ", "a,", "=b", "!"].iter().all(|text| text.parse::<Selector>().is_err()));
    assert_eq!("a = b, !c,d!=e".parse::<Selector>().unwrap().to_string(), "a=b,!c,d!=e");
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/job.schema.json");
    if std::env::var_os("UPDATE_GOLDENFILES").is_some() {
        std::fs::write(path, json_schema()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == json_schema(),
        "run this test with UPDATE_GOLDENFILES=1"
    );
}

#[test]
fn the_reference_page_covers_every_field_and_its_examples_are_valid() {
    let page = include_str!("../../../docs/jobs.md");
    let schema: serde_json::Value = serde_json::from_str(&json_schema()).unwrap();
    for field in schema["$defs"]["Job"]["properties"].as_object().unwrap().keys() {
        assert!(page.contains(&format!("`{field}`")), "docs/jobs.md lacks `{field}`");
    }
    let examples = page.split("```yaml\n").skip(1).map(|rest| file(rest.split("```").next().unwrap()));
    assert!(examples.count() >= 4);
}
