//! Bad job files are refused with the line, the field, the cause and the remedy.

use sched_core::job::JobFile;
use sched_core::limits;

fn refusal(text: &str) -> String {
    JobFile::parse(text, "jobs.yaml").map(drop).expect_err(text).to_string()
}

#[test]
fn a_bad_field_is_named_with_its_line() {
    let cases = [
        ("shard_parms: [a]", "unknown field `shard_parms`; did you mean `shard_params`?"),
        ("retry: {maks: 1}", "retry: unknown field `maks`"),
        ("retry: 3", "retry: expected a map such as `{max: 3, backoff: 10s}`, found `3`"),
        ("retry: {backoff: 2h}", "retry.backoff: it is longer than `max_backoff`"),
        ("retry: {max: 1001}", "retry.max: give a number from 0 to 1000"),
        ("overlap: skipp", "overlap: unknown value `skipp`; did you mean `skip`?"),
        ("overlap: never", "overlap: unknown value `never`; use one of: queue, skip, replace, allow"),
        (
            "timezone: Asia/Shangai",
            "timezone: unknown time zone `Asia/Shangai`; did you mean `Asia/Shanghai`?",
        ),
        ("timezone: new york", "did you mean `America/New_York`?"),
        ("cron: 0 61 * * * ?", "cron: in the minute field, `61` is not a number from 0 to 59"),
        ("cron: '*/90 * * * *'", "use the job's `every` field"),
        ("cron: 0 0 1 5C * ?", "`calendar` field"),
        (
            "cron: 0 0 9 * * 1-5",
            "write `0 0 9 * * MON-FRI` for Spring's meaning, or `0 0 9 ? * 1-5` for Quartz's",
        ),
        ("cron: */5 * * * *", "put the cron expression in quotes"),
        ("cron: @daily", "put the cron expression in quotes"),
        ("every: 30", "every: `30` is not a length of time with its unit"),
        ("every: 99ms", "every: it must be at least 100ms"),
        ("at: 03/04/2027", "write 2027-04-03 or 2027-03-04"),
        ("at: 2027-02-30", "at: `2027-02-30` is not a date"),
        ("at: 2101-01-01", "at: it must lie in the years 1970 to 2100"),
        (
            "at: 2027-11-07 01:30\n    timezone: America/New_York",
            "comes twice in America/New_York; add -04 or -05",
        ),
        ("at: 2027-03-14 02:30\n    timezone: America/New_York", "the clocks of America/New_York skip"),
        ("every: 1m\n    cron: '@daily'", "every: `cron` and `every` are both schedules"),
        ("ends: 2027-01-01\n    starts: 2028-01-01", "ends: it is before `starts`"),
        ("calendar: work", "calendar: it limits only a schedule"),
        ("command: ls", "command: `handler` and `command` are both actions"),
        ("env: {A: b}", "env: it applies only to `command` and `script`"),
        ("after: [a]", "after: a job that follows itself is a cycle"),
        ("shards: 10001", "shards: give a number from 1 to 10000"),
        ("shard_params: [a, b]", "shard_params: there is no shard 1: `shards` is 1"),
        ("shard_params: 0=a,0=b", "shard 0 is given twice"),
        ("params: [1]", "params: give a map"),
        ("params: {id: 123456789012345678901}", "too many digits to stay exact"),
        ("misfire: if_time", "misfire: `if_time` needs a `timeout`"),
        ("on_timeout: pause", "on_timeout: the job has no `timeout`"),
        ("max_runs: 3\n    overlap: skip", "max_runs: `overlap: skip` keeps one run open"),
        ("resources: {memory: 512}", "resources.memory: `512` is not an amount of memory"),
        ("app: a/b", "app: a name cannot contain `/`"),
        ("app: \"a\\e[2J\"", "app: a name cannot contain control characters"),
        ("labels: {a: }", "labels.a: expected a string, found no value"),
        ("handler: twice", "`handler` is given twice"),
        ("description: !important", "needs quotes"),
    ];
    for (field, expected) in cases {
        let message = refusal(&format!("jobs:\n  - name: a\n    handler: h\n    {field}\n"));
        assert!(message.starts_with("jobs.yaml:4: ") && message.contains(expected), "{field}: {message}");
    }
}

#[test]
fn a_bad_file_is_explained() {
    let cases = [
        (" \n", "jobs.yaml:1: the file is empty"),
        ("- name: a", "jobs.yaml:1: expected `jobs:`"),
        ("job: []", "jobs.yaml:1: unknown field `job`; did you mean `jobs`?"),
        ("jobs:\n  name: a", "jobs.yaml:1: expected a list; begin each job with `- `"),
        ("jobs:\n  - handler: h", "jobs.yaml:2: job: `name` is missing"),
        ("jobs:\n  - name: a", "jobs.yaml:2: job `a`: the job has no action"),
        (
            "jobs:\n  - name: a\n    steps:\n      - handler: h\n      - command: ''",
            "jobs.yaml:5: job `a`: steps.1.command: it is empty",
        ),
        (
            "defaults:\n  timeot: 1s\njobs: []",
            "jobs.yaml:2: defaults: unknown field `timeot`; did you mean `timeout`?",
        ),
        (
            "calendars:\n  - {name: c, weekdays: [1]}",
            "jobs.yaml:2: calendar `c`: weekdays.0: `1` is not a weekday",
        ),
        (
            "channels:\n  - name: c\n    slack:\n      url: ftp://x",
            "jobs.yaml:4: channel `c`: slack.url: give a URL",
        ),
    ];
    for (text, expected) in cases {
        assert!(refusal(text).starts_with(expected), "{text}: {}", refusal(text));
    }
}

#[test]
fn several_faults_are_reported_at_once_and_a_bad_default_once() {
    let jobs: String = (0..50).map(|index| format!("  - {{name: j{index}, handler: h}}\n")).collect();
    assert_eq!(refusal(&format!("jobs:\n{}", jobs.replace("handler", "handle"))).lines().count(), 10);
    assert_eq!(refusal(&format!("defaults: {{cron: x}}\njobs:\n{jobs}")).lines().count(), 1);
}

#[test]
fn what_is_too_large_is_refused() {
    let with = |field: &str, bytes| {
        format!("jobs: [{{name: a, handler: h, {}}}]", field.replace('X', &"x".repeat(bytes)))
    };
    assert!(refusal(&with("params: {a: X}", limits::VALUE_BYTES)).contains("the limit is 64 KiB"));
    assert!(refusal(&with("description: X", limits::DEFINITION_BYTES)).contains("the limit is 256 KiB"));
    assert!(refusal(&" ".repeat(limits::JOB_FILE_BYTES + 1)).contains("64 MiB at most"));
    assert!(refusal(&"- ".repeat(100)).contains("nested more than 64 deep"));

    let doubling = (0..40).map(|level| format!("x-{}: &a{0} [*a{level}, *a{level}]\n", level + 1));
    assert!(
        refusal(&("x-0: &a0 text\n".to_owned() + &doubling.collect::<String>())).contains("once its aliases")
    );
}

#[test]
fn what_would_mislead_or_could_never_run_is_refused() {
    let long = "x".repeat(128 << 10);
    let parse = |fields: &str| JobFile::parse(&format!("jobs: [{{name: a, {fields}}}]"), "jobs.yaml");
    for (fields, words) in [
        ("handler: h, every: 1M", "every: `1M` could be minutes or months"),
        ("handler: h, timezone: CST", "use a name such as"),
        ("every: 1m", "job `a`: the job has no action"),
        ("command: x, env: {B: '${env:A} ${env:'}", "env: a `${env:` has no closing brace"),
        ("http: {url: 'http://h/${env:A'}", "http.url: a `${env:` has no closing brace"),
        ("command: x, env: {SCHED_JOB: c}", "the worker sets `SCHED_JOB` itself"),
        (&format!("command: {long}"), "command: Linux hands"),
        (&format!("command: [x, {long}]"), "command: Linux hands"),
        (&format!("command: x, env: {{A: {}}}", &long[2..]), "env: Linux hands"),
    ] {
        let refusal = parse(fields).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    parse(&format!("command: {}, env: {{SCHED_CONFIG: c, B: '$${{env:'}}", &long[1..])).unwrap();
}
