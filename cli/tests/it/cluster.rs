//! Nodes, tokens and the ways to name a cluster.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use sched_client::Config;
use serde_json::json;

use crate::harness::{Desk, assert_has, column, listener, until};

#[test]
fn with_no_quorum_it_says_so() {
    let desk = Desk::without_cluster();
    let (own, [(_second, second), (_third, third)]) = (listener().1, [listener(), listener()]);
    let init = desk.schedd(&format!("init c --node {own} --node {second} --node {third}")).output();
    assert!(init.unwrap().status.success());
    let _node = desk.start("node.log", desk.schedd("run c/node1"));
    let status = until("the node answers", || {
        Some(desk.run(&format!("cluster status --config c/admin.toml --endpoints {own}")))
            .filter(|status| !status.stdout.is_empty())
    });
    assert_eq!(status.code, Some(3));
    assert_has(&status.stdout, &[&second, "unreachable"]);
    assert_has(
        &desk.fails(3, &format!("job pause any --config c/admin.toml --endpoints {own}")),
        &["no quorum"],
    );
}

#[test]
fn a_node_is_added_leads_and_is_removed() {
    let desk = Desk::with_cluster(1, "");
    let address = listener().1;
    desk.write("taken/file", "");
    assert_has(&desk.fails(1, &format!("cluster add {address} taken")), &["not empty"]);
    assert_eq!(desk.json(&format!("cluster add {address} new"))["id"], 2);
    assert_eq!(desk.path("new/node.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut command = desk.schedd("run new --until-stdin-closes");
    command.stdin(Stdio::piped());
    let mut node = desk.start("node.log", command);
    until("it votes", || (desk.json("cluster status")["nodes"][1]["role"] == "follower").then_some(()));
    assert_eq!(desk.json("cluster transfer-leader 2")["leader"], 2);
    assert_eq!(desk.json("cluster transfer-leader")["leader"], 1);
    desk.ok("cluster remove 2");
    assert_eq!(node.exit_code(), Some(0));
    assert_eq!(column(&desk.json("cluster status")["nodes"], "id"), json!([1]));
}

#[test]
fn a_backup_founds_a_cluster_that_waits_to_be_released() {
    let desk = Desk::with_cluster(1, "jobs: [{name: tick, every: 1s, handler: h}]");
    desk.ok("cluster backup saved");
    assert_has(&desk.fails(1, "cluster backup saved"), &["already exists"]);
    assert_has(&desk.ok("cluster reset-time --dry-run"), &["No instant fired early"]);
    assert!(
        desk.schedd(&format!("restore saved c --node {}", listener().1)).output().unwrap().status.success()
    );
    let _node = desk.start("node.log", desk.schedd("run c/node1"));
    until("an instant is held", || {
        desk.run("cluster release --dry-run --config c/admin.toml").stdout.find("tick")
    });
    assert!(desk.json("cluster status --config c/admin.toml")["held_since"].is_string());
    desk.ok("cluster release --skip --config c/admin.toml");
    assert!(desk.json("cluster status --config c/admin.toml")["held_since"].is_null());
}

#[test]
fn a_token_works_by_flag_or_variable_until_it_is_revoked() {
    let desk = Desk::with_cluster(1, "jobs: [{name: job, command: x, env: {KEY: s3cret}}]");
    let endpoint = Config::load(desk.path("schedd/dev/admin.toml")).unwrap().endpoints.remove(0);
    let token = desk.ok("token create --role viewer --name eve --expires 1h");
    let as_eve = |command: &str| format!("{command} --endpoints {endpoint} --token {token}");
    assert_eq!(desk.json(&as_eve("token whoami"))["role"], "viewer");
    assert_has(&desk.fails(1, &as_eve("job pause job")), &["viewer"]);
    let export = desk.run(&as_eve("export"));
    assert!(
        export.stdout.contains("KEY")
            && !export.stdout.contains("s3cret")
            && export.stderr.contains("masked")
    );
    assert!(!desk.ok("token list -o json").contains(token.trim()));

    let by_variable =
        |command: &str| desk.schedctl(command).env("SCHED_TOKEN", "wrong").output().unwrap().status.success();
    assert!(!by_variable("job list") && by_variable(&as_eve("job list")));
    desk.ok("token revoke eve");
    assert_has(&desk.fails(1, &as_eve("job list")), &["revoked"]);
    assert!(desk.ok("console").starts_with(&format!("http://{endpoint}/console/")));
}

#[test]
fn a_test_alert_reaches_its_channel() {
    let (receiver, address) = listener();
    let desk = Desk::with_cluster(
        1,
        &format!("channels: [{{name: ops, webhook: {{url: 'http://{address}/hook'}}}}]\njobs: []"),
    );
    let mut sending = desk.start("alert.log", desk.schedctl("alert test ops"));
    receiver.set_nonblocking(true).unwrap();
    let (mut connection, _) = until("the alert arrives", || receiver.accept().ok());
    let mut start = [0; 10];
    connection.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"POST /hook");
    connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    assert_eq!(sending.exit_code(), Some(0), "{}", desk.read("alert.log"));
    assert_eq!(desk.json("alert list"), json!([]));
}

#[test]
fn calendars_and_channels_are_listed_and_deleted_once_unused() {
    let desk = Desk::with_cluster(
        1,
        "calendars: [{name: bank, weekdays: [mon], holidays: [2027-03-01]}]\n\
         channels: [{name: ops, default: true, slack: {url: 'https://example.com/secret'}}]\n\
         jobs: [{name: settle, cron: '0 9 * * *', calendar: bank, handler: h, alert: {to: [ops]}}]",
    );
    assert_eq!(
        desk.json("calendar list"),
        json!([{"name": "bank", "namespace": "default", "weekdays": ["Monday"], "holidays": 1, "extra_days": 0}])
    );
    assert_eq!(
        desk.json("channel list"),
        json!([{"name": "ops", "namespace": "default", "kind": "slack", "default": true}])
    );
    assert_eq!(desk.json("channel list -n other"), json!([]));
    for (noun, name) in [("calendar", "bank"), ("channel", "ops")] {
        assert_has(&desk.ok(&format!("{noun} list")), &[name]);
        assert_has(&desk.fails(1, &format!("{noun} delete {name}")), &["job `settle` uses"]);
    }
    desk.ok("job delete settle");
    for (noun, name) in [("calendar", "bank"), ("channel", "ops")] {
        desk.ok(&format!("{noun} delete {name}"));
        assert_eq!(desk.json(&format!("{noun} list")), json!([]));
        assert_has(&desk.ok("audit"), &[&format!("deleted {noun} {name}")]);
    }
}
