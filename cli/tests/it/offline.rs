//! What needs no cluster, and what is said when there is none.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::harness::{Desk, assert_has, listener};

#[test]
fn cron_next_gives_instants_in_utc_and_stops_with_the_schedule() {
    let desk = Desk::without_cluster();
    let next = |arguments: &str| desk.json(&format!("cron next {arguments}"));
    assert_eq!(
        next("0␣30␣2␣L␣*␣? --timezone Asia/Shanghai --after 2027-01-31 --count 2"),
        json!(["2027-01-30T18:30:00Z", "2027-02-27T18:30:00Z"])
    );
    assert_eq!(
        next("0␣9␣*␣*␣* --timezone -05:00 --after 2027-03-01T14:00:00Z --count 1"),
        json!(["2027-03-02T14:00:00Z"])
    );
    assert_eq!(next("0␣0␣0␣1␣1␣?␣2030 --after 2027-01-01"), json!(["2030-01-01T00:00:00Z"]));
    assert_eq!(next("0␣0␣0␣1␣1␣?␣2030 --after 2031-01-01"), json!([]));
    assert_has(&desk.ok("cron next 0␣9␣*␣*␣1 --after 2027-03-01"), &["Monday", "Mon 2027-03-01 09:00:00Z"]);
    assert!(next("0␣*␣*␣*␣* --after 9:30 --count 1")[0].as_str().unwrap().ends_with("T10:00:00Z"));
    assert_has(&desk.fails(1, "cron next 61␣*␣*␣*␣*"), &["minute", "61"]);
    assert_has(&desk.fails(2, "cron next *␣*␣*␣*␣* --timezone Asia/Shangai"), &["Asia/Shanghai"]);
    assert_has(&desk.fails(1, "cron next *␣*␣*␣*␣* --after 03/04/2027"), &["--after"]);
}

#[test]
fn a_reader_that_leaves_is_no_panic() {
    let desk = Desk::without_cluster();
    let mut command = desk.schedctl("cron next *␣*␣*␣*␣*␣? --count 20000 -o json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]));
}

#[test]
fn files_are_read_as_editors_save_them() {
    let desk = Desk::without_cluster();
    let file = |name: &str| format!("\u{feff}jobs:\r\n\r\n  - name: {name}\r\n    command: echo 备份\r\n");
    desk.write("jobs/a.yaml", file("a"));
    desk.write("jobs/more/B.YML", file("b").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    desk.write("jobs/c.json", r#"{"jobs": [{"name": "c", "handler": "h"}]}"#);
    desk.write("jobs/README.md", "Not a job file.");
    desk.write("jobs/.a.yaml.swp/x.yaml", file("a"));
    assert_eq!(desk.json("check -f jobs")["jobs"], 3);

    desk.write("latin.yaml", b"jobs:\n  - name: caf\xe9\n");
    assert_has(&desk.fails(1, "check -f latin.yaml"), &["latin.yaml:2", "UTF-8"]);
    desk.write("again.yaml", file("a"));
    assert_has(&desk.fails(1, "check -f jobs -f again.yaml"), &["again.yaml:3", "jobs/a.yaml:3"]);
    desk.write("empty/notes.txt", "");
    assert_has(&desk.fails(1, "check -f empty"), &["empty holds no"]);
    assert_has(&desk.fails(1, "check -f absent.yaml"), &["cannot read absent.yaml"]);
    std::fs::File::create(desk.path("huge.yaml")).unwrap().set_len(1 << 30).unwrap();
    assert_has(&desk.fails(1, "check -f huge.yaml"), &["64 MiB"]);
}

#[test]
fn the_schema_and_completions_are_printed() {
    let desk = Desk::without_cluster();
    assert!(desk.json("schema")["$defs"]["Job"]["properties"]["cron"].is_object());
    assert_has(&desk.ok("completions bash"), &["transfer-leader", "--selector"]);
}

#[test]
fn a_missing_cluster_is_named() {
    let desk = Desk::without_cluster();
    assert_has(&desk.fails(1, "job list"), &["schedd dev", "SCHED_CONFIG"]);
    // It accepts connections and says nothing, as a frozen node does.
    let (_frozen, address) = listener();
    assert_has(
        &desk.fails(3, &format!("job list --endpoints {address} --token t")),
        &["no cluster", &address],
    );
}

#[test]
fn an_empty_selector_is_not_every_job() {
    assert_has(&Desk::without_cluster().fails(2, "job delete --yes --selector=␣"), &["at least one label"]);
}

#[test]
fn check_finds_a_cycle_and_allows_parents_that_are_elsewhere() {
    let desk = Desk::without_cluster();
    desk.write("a.yaml", "jobs:\n  - {name: a, handler: h, after: [b, elsewhere]}\n");
    desk.write("b.yaml", "jobs:\n  - {name: b, handler: h, after: [a]}\n");
    desk.ok("check -f a.yaml");
    assert_has(&desk.fails(1, "check -f a.yaml b.yaml"), &[".yaml:2", "there is a cycle"]);
}
