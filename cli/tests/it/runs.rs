//! History and output.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Desk, assert_has, column, until};

#[test]
fn a_failed_run_shows_its_attempts_and_is_retried() {
    let job = "jobs: [{name: load, shards: 2, command: 'echo try $SCHED_ATTEMPT; [ $SCHED_SHARD$SCHED_ATTEMPT != 11 ]'}]";
    let desk = Desk::with_cluster(1, job);
    let failed = desk.run("job trigger load --wait -o json");
    let run: Value = serde_json::from_str(&failed.stdout).unwrap();
    assert_eq!((failed.code, &run["state"]), (Some(1), &json!("failed")));
    assert_has(&failed.stderr, &["[shard 0] try 1\n", "[shard 1] try 1\n", "exit status 1"]);

    let id = &run["id"];
    assert_has(
        &desk.ok(&format!("run get {id}")),
        &["1 of 2 succeeded", "Attempts", "exit status 1", "Trace"],
    );
    assert_has(&desk.ok("overview"), &["1 failing"]);
    assert_eq!(desk.ok(&format!("run retry {id} --wait")), "[shard 1, attempt 2] try 2\n");
    assert_eq!(desk.ok(&format!("run logs {id} --shard 1")), "try 1\n[attempt 2] try 2\n");
}

#[test]
fn a_wait_ends_with_a_cancelled_run() {
    let desk = Desk::with_cluster(1, "jobs: [{name: long, command: echo begun; sleep 600}]");
    let _watch = desk.start("watch.log", desk.schedctl("run list --watch -o jsonl"));
    let mut waiting = desk.start("wait.log", desk.schedctl("job trigger long --wait"));
    desk.until_file_has("wait.log", "begun\n");
    desk.until_file_has("watch.log", r#""state":"running""#);
    desk.ok(&format!("run cancel {}", desk.json("run list")[0]["id"]));
    assert_eq!(waiting.exit_code(), Some(1));
    assert_has(&desk.read("wait.log"), &["of long cancelled"]);
    desk.until_file_has("watch.log", r#""state":"cancelled""#);
}

#[test]
fn followed_output_outlasts_the_leader_with_no_line_lost_or_repeated() {
    let desk = Desk::with_cluster(3, "");
    let go = desk.path("go");
    let command = format!("echo one; until [ -e {} ]; do sleep 0.1; done; echo two", go.display());
    desk.write("jobs.json", json!({"jobs": [{"name": "long", "command": command}]}).to_string());
    desk.ok("apply -f jobs.json");
    let id = desk.json("job trigger long")["runs"][0].clone();
    let mut following = desk.start("follow.log", desk.schedctl(&format!("run logs -f {id}")));
    desk.until_file_has("follow.log", "one\n");

    let leader = format!("node {} ", desk.json("cluster status")["leader"]);
    let log = desk.read("dev.log");
    let line = log.lines().find(|line| line.starts_with(&leader) && line.contains(" pid ")).unwrap();
    let pid = line.split_whitespace().skip_while(|word| *word != "pid").nth(1).unwrap();
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    desk.write("go", "");
    assert_eq!(following.exit_code(), Some(0));
    assert_eq!(desk.read("follow.log"), "one\ntwo\n");
}

#[test]
fn only_the_default_run_list_is_cut() {
    let jobs: String =
        (0..60).map(|job| format!("  - {{name: j{job}, handler: h, app: absent, on_event: go}}\n")).collect();
    let desk = Desk::with_cluster(1, &format!("jobs:\n{jobs}"));
    let mut ids = desk.json("event publish go")["runs"].as_array().unwrap().clone();
    ids.sort_by_key(|id| std::cmp::Reverse(id.as_u64()));
    assert_eq!(column(&desk.json("run list"), "id"), json!(ids[..50]));
    assert_eq!(column(&desk.json("run list --limit 55"), "id"), json!(ids[..55]));
    assert_has(&desk.run("run list").stderr, &["--limit"]);
    let lines = desk.ok("run list --all -o jsonl");
    let lines: Value = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(column(&lines, "id"), json!(ids));
    assert_eq!(
        csv::Reader::from_reader(desk.ok("run list --all -o csv").as_bytes()).records().flatten().count(),
        60
    );
    assert_eq!(desk.json("run list --state failed,succeeded"), json!([]));
}

#[test]
fn users_text_acts_on_no_terminal_or_spreadsheet() {
    let job = r#"jobs: [{name: "=1+1", description: "\e]0;title\a\u009b2J\uffff", command: "printf '\\033[2Jgone\\rover\\n' >&2; exit 1"}]"#;
    let desk = Desk::with_cluster(1, job);
    let waited = desk.run("job trigger =1+1 --wait");
    let id =
        until("it has failed", || desk.json("run list --state failed").get(0).map(|run| run["id"].clone()));
    let mut outputs = vec![waited.stdout, waited.stderr];
    for command in [
        "job get =1+1",
        "job list",
        "export",
        "run list",
        &format!("run get {id}"),
        &format!("run logs {id}"),
    ] {
        outputs.extend(["table", "json", "csv"].map(|format| desk.ok(&format!("{command} -o {format}"))));
    }
    for output in outputs {
        assert!(!output.is_empty() && !output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
    }
    assert_has(&desk.ok("run list -o csv"), &[",'=1+1,"]);
    assert_eq!(desk.ok(&format!("run logs {id} --raw")), "\x1b[2Jgone\rover\n");
}

#[test]
fn a_lone_shard_is_counted_beside_runs_that_have_more() {
    let desk =
        Desk::with_cluster(1, "jobs: [{name: one, command: echo}, {name: two, shards: 2, command: echo}]");
    desk.ok("job trigger one --wait");
    assert!(!desk.ok("run list").contains("SHARDS"));
    desk.ok("job trigger two --wait");
    assert_has(&desk.ok("run list"), &[" 1/1 ", " 2/2 "]);
}
