//! Steering jobs and workers.

use serde_json::json;

use crate::harness::{Desk, assert_has, column, until};

const JOBS: &str = r#"
defaults: {command: 'echo "$SCHED_SCHEDULED_AT $SCHED_PARAMS"'}
jobs:
  - {name: yearly, cron: 0 0 9 1 1 ?, timezone: Asia/Tokyo, labels: {team: data}, params: {kept: true}}
  - {name: upload, on_event: arrived, labels: {team: data}}
  - {name: other, labels: {team: web}}
"#;

#[test]
fn jobs_are_chosen_by_name_or_by_label() {
    let desk = Desk::with_cluster(1, JOBS);
    let names = |filter: &str| column(&desk.json(&format!("job list {filter}")), "name");
    assert_has(&desk.ok("job pause yearly"), &["Paused yearly"]);
    assert_eq!(desk.json("job pause -l team=data"), json!({"changed": 1, "unchanged": 1}));
    assert_eq!(names("--state paused"), json!(["upload", "yearly"]));
    assert_has(&desk.ok("job get yearly"), &["by admin", "cron: 0 0 9 1 1 ?"]);
    assert_eq!(desk.ok("job resume upload -o csv"), "changed,unchanged\n1,0\n");
    assert_has(&desk.fails(1, "job resume yaerly"), &["did you mean `yearly`"]);

    for verb in ["pause", "trigger --wait", "delete", "delete --yes"] {
        assert_has(&desk.fails(1, &format!("job {verb} -l team=none")), &["has those labels"]);
    }
    assert_has(&desk.fails(1, "job delete -l team=data"), &["upload, yearly", "--yes"]);
    desk.ok("job delete other");
    assert_eq!(names(""), json!(["upload", "yearly"]));
    desk.ok("job delete -l team=data --yes");
    assert_eq!(names(""), json!([]));
    assert_has(&desk.ok("audit --by admin --since 1h"), &["paused", "deleted"]);
}

#[test]
fn triggers_and_events_carry_params_and_act_once() {
    let desk = Desk::with_cluster(1, JOBS);
    let printed =
        desk.ok(r#"job trigger yearly --wait --params {"a":[1]} -p n=3 -p version=1.10 -p word=x=y"#);
    let params: serde_json::Value = serde_json::from_str(printed.split_once(' ').unwrap().1).unwrap();
    assert_eq!(params, json!({"kept": true, "a": [1], "n": 3, "version": "1.10", "word": "x=y"}));
    assert_has(&desk.fails(1, "job trigger yearly --params [1]"), &["JSON object"]);

    assert_eq!(
        desk.json("job trigger other --request-id r1"),
        desk.json("job trigger other --request-id r1")
    );
    for _ in 0..2 {
        assert_has(&desk.ok("event publish arrived --key k -p file=a.csv --wait"), &[r#"{"file":"a.csv"}"#]);
    }
    assert_eq!(column(&desk.json("run list"), "job"), json!(["upload", "other", "yearly"]));
}

#[test]
fn past_instants_are_named_in_the_jobs_zone() {
    let desk = Desk::with_cluster(1, JOBS);
    let preview = desk.json("job backfill yearly --from 2020-01-01␣09:00 --to 2021-01-01 --dry-run");
    assert_eq!(preview["instants"], json!(["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"]));
    assert_eq!(desk.json("run list"), json!([]));
    assert_has(&desk.ok("job backfill yearly --from 2020-01-01 --to 2021-01-01"), &["Queued 2 instants"]);
    until("both have run", || desk.json("run list --state succeeded").get(1).map(drop));
    assert_eq!(desk.json("job why yearly --at 2021-01-01␣09:00")["verdict"], "succeeded");
    assert_eq!(
        column(&desk.json("run list --until 2020-06-01"), "scheduled_at"),
        json!(["2020-01-01T00:00:00Z"])
    );
}

#[test]
fn a_worker_runs_its_apps_commands_until_it_is_drained() {
    let job = r#"jobs: [{name: secret, app: vault, requires: {zone: a}, env: {KEY: "${env:KEY}"}, command: echo $KEY on $SCHED_WORKER}]"#;
    let desk = Desk::with_cluster(1, job);
    let said = desk.ok("token create --role worker --app vault --save vault.toml");
    assert!(said.contains("vault.toml") && !said.contains("sched_"), "{said}");
    let mut command =
        desk.schedctl("worker run --app vault --name w1 --slots 2 --label zone=a --expose-env KEY");
    command.env("SCHED_CONFIG", "vault.toml").env("KEY", "s3cret");
    let _worker = desk.start("worker.log", command);
    assert_eq!(desk.ok("job trigger secret --wait"), "s3cret on w1\n");
    assert_has(&desk.ok("worker list --app vault"), &["w1", "/2", "zone=a"]);

    desk.ok("worker drain w1");
    let mut waiting = desk.start("wait.log", desk.schedctl("job trigger secret --wait"));
    desk.until_file_has("wait.log", "of secret: waiting");
    desk.ok("worker resume w1");
    assert_eq!(waiting.exit_code(), Some(0));
}
