//! Jobs as code.

use std::fs::File;

use serde_json::json;

use crate::harness::{Desk, assert_has, column};

const NIGHTLY: &str =
    "jobs:\n  - name: nightly\n    cron: 0 30 2 * * ?\n    timezone: Asia/Shanghai\n    command: x\n";

#[test]
fn a_fault_is_pointed_at_and_nothing_is_applied() {
    let desk = Desk::with_cluster(1, "");
    let faults: [(&str, &[&str]); 7] = [
        ("cron: 0 0 25 * * ?", &["cron", "hour", "25"]),
        ("cron: 0 0 0 1 1 ? 2020", &["never fires"]),
        ("timezone: Europe/Pariss", &["timezone", "Europe/Paris`"]),
        ("shard_parms: [a]", &["shard_parms", "shard_params"]),
        ("shard_params: 0=a,4=b", &["shard_params", "4"]),
        // Only the cluster can know these.
        ("after: [absent]", &["after", "absent"]),
        ("after: [bad]", &["after", "bad"]),
    ];
    for (line, parts) in faults {
        desk.write("jobs.yaml", format!("{NIGHTLY}  - name: bad\n    command: x\n    {line}\n"));
        let message = desk.fails(1, "apply -f jobs.yaml");
        assert_has(&message, &["jobs.yaml:8"]);
        assert_has(&message, parts);
    }
    assert_eq!(desk.json("job list"), json!([]));
}

#[test]
fn an_edit_is_previewed_versioned_and_undone() {
    let desk = Desk::with_cluster(1, NIGHTLY);
    let cron = || desk.json("job get nightly")["definition"]["cron"].clone();
    desk.write("jobs.yaml", NIGHTLY.replace("30 2", "0 3"));
    let preview = desk.ok("apply -f jobs.yaml --dry-run");
    assert_has(
        &preview,
        &[r#"cron: "0 30 2 * * ?" -> "0 0 3 * * ?""#, "02:30:00+08:00", "03:00:00+08:00", "dry run"],
    );
    assert_has(&desk.fails(1, "apply -f jobs.yaml --expect-version 7"), &["version"]);
    assert_eq!(cron(), "0 30 2 * * ?");

    let from_stdin = desk
        .schedctl("apply -f - --expect-version 1")
        .stdin(File::open(desk.path("jobs.yaml")).unwrap())
        .output();
    assert!(from_stdin.unwrap().status.success());
    assert_eq!(cron(), "0 0 3 * * ?");
    desk.ok("job rollback nightly");
    assert_eq!(cron(), "0 30 2 * * ?");
    assert_eq!(column(&desk.json("job versions nightly"), "version"), json!([3, 2, 1]));
}

#[test]
fn pruning_stays_within_the_files_namespaces() {
    let desk = Desk::with_cluster(1, NIGHTLY);
    desk.ok("apply -f jobs.yaml --namespace ops");
    desk.write("jobs.yaml", NIGHTLY.replace("nightly", "other"));
    assert_has(
        &desk.ok("apply -f jobs.yaml --prune"),
        &["+ job other", "- job nightly", "1 created, 1 deleted"],
    );
    let jobs = desk.json("job list");
    assert_eq!(
        [column(&jobs, "namespace"), column(&jobs, "name")],
        [json!(["default", "ops"]), json!(["other", "nightly"])]
    );
    assert_eq!(column(&desk.json("job list -n ops"), "name"), json!(["nightly"]));
}

#[test]
fn an_export_makes_the_same_jobs_in_another_cluster() {
    let jobs = r#"
calendars:
  - {name: work, weekdays: [mon, fri], holidays: [2030-01-01]}
jobs:
  - {name: 备份, cron: "0 0 9 ? * 6#3", timezone: "+08:00", calendar: work, handler: h, shards: 3, shard_params: "0=yes,2=1.0"}
  - {name: "007", namespace: ops, every: 90m, paused: true, command: "printf '%s\\n' \"a: b\" # c\nexit", env: {A: "null", B: "\e[0m"}}
  - {name: child, after: {any: [备份]}, http: {url: "http://127.0.0.1:1/${env:KEY}", method: POST}, params: {n: 1, s: "1", l: [true, ~]}}
  - {name: once, at: 2099-01-01T00:00:00.5Z, retry: {max: 2}, timeout: 1h30m, steps: [{handler: a}, {command: [b, c d]}]}
"#;
    let (first, second) = (Desk::with_cluster(1, jobs), Desk::with_cluster(1, ""));
    second.write("export.yaml", first.ok("export"));
    assert_eq!(second.json("apply -f export.yaml")["created"], 4);
    assert_eq!(second.json("export"), first.json("export"));
    second.write("export.json", first.ok("export -o json"));
    second.write("original.yaml", jobs);
    for file in ["export.json", "original.yaml"] {
        let reply = second.json(&format!("apply -f {file} --prune"));
        assert_eq!((&reply["unchanged"], &reply["changes"]), (&json!(4), &json!([])), "{file}");
    }
}

#[test]
fn a_list_is_whole_however_many_pages_it_takes() {
    let jobs: String = (0..10_001).map(|job| format!("  - {{name: j{job}, handler: h}}\n")).collect();
    let desk = Desk::with_cluster(1, "");
    desk.write("jobs.yaml", format!("jobs:\n{jobs}"));
    assert_has(&desk.ok("apply -f jobs.yaml"), &["... and 9901 more", "10001 created"]);
    let names = column(&desk.json("job list"), "name");
    assert_eq!(names.as_array().unwrap().iter().collect::<std::collections::HashSet<_>>().len(), 10_001);
}
