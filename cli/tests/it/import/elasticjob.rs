use sched_core::job::{JobSpec, Method, Misfire, Overlap, Route, Shards};
use sched_core::time::Span;
use serde_json::{Value, json};

use super::{Imported, fires, import, on_windows, printed, refusal, resolved, sample};

fn elasticjob(name: &str, text: &str) -> Imported {
    import("elasticjob --timezone UTC", &[(name, text)])
}

/// The sample, with its script replaced by one that prints its arguments.
fn from_sample(name: &str) -> Imported {
    let text = sample(name).replace("/opt/shop/bin/trim-spool", "printf %s|");
    let imported = elasticjob(name, &text);
    assert_eq!(elasticjob(name, &on_windows(&text)).file, imported.file);
    assert!(imported.file.jobs.iter().all(|job| job.misfire == Misfire::Skip));
    imported
}

fn policies(job: &JobSpec) -> (Shards, Route, Overlap, bool) {
    (job.shards, job.route, job.overlap, job.failover)
}

fn header_context(job: &JobSpec, shard: u32) -> Value {
    let header = resolved(job.http.as_ref().unwrap().headers.get("shardingContext").unwrap(), job, shard);
    assert!(header.is_ascii());
    serde_json::from_str(&header).unwrap()
}

#[test]
fn spring_yaml() {
    let imported = from_sample("application.yml");
    let [sync, trim, warm] = &imported.file.jobs[..] else { panic!("{}", imported.text) };
    assert_eq!(
        (&*sync.app, sync.handler.as_deref(), sync.timezone.name()),
        ("shop-jobs", Some("orderSync"), "+08:00")
    );
    assert_eq!(fires(sync), "03-01 00:00:30, 03-01 00:01:00, 03-01 00:01:30");
    assert_eq!(policies(sync), (Shards::Count(4), Route::Rotate, Overlap::Queue, true));
    assert_eq!([0, 1, 2, 3].map(|shard| sync.shard_param(shard)), ["north", "south", "east", "西区"]);

    assert_eq!(fires(trim), "03-01 03:15:00, 03-02 03:15:00, 03-03 03:15:00");
    assert_eq!(policies(trim), (Shards::Count(2), Route::Average, Overlap::Skip, false));
    let context = r#"{"jobName":"spool-trim","taskId":"spool-trim@-@1@-@READY@-@schedd@-@41","shardingTotalCount":2,"jobParameter":"","shardingItem":1}"#;
    assert_eq!(printed(trim, 1), format!("--label|\"old files\"|{context}|"));

    let http = warm.http.as_ref().unwrap();
    assert_eq!(
        (warm.has_schedule(), warm.paused, warm.timeout),
        (false, Some(true), Some(Span::from_secs(23)))
    );
    assert_eq!((http.method, &*http.url), (Method::Post, "https://shop.example.com/internal/warm"));
    assert_eq!(
        (http.body.as_deref(), http.headers.get("Content-Type")),
        (Some(r#"{"full":true}"#), Some("application/json"))
    );
    assert_eq!(header_context(warm, 0)["jobParameter"], "tier=gold");

    assert!(
        ["SECx", "invented"]
            .iter()
            .all(|secret| !imported.text.contains(secret) && !imported.report.contains(secret))
    );
    imported.assert_reports(&["auditListener", "DingTalk", "repeats until empty", "0 exact, 3 changed"]);
}

#[test]
fn spring_properties() {
    let imported = from_sample("application.properties");
    let [count, ping] = &imported.file.jobs[..] else { panic!("{}", imported.text) };
    assert_eq!(fires(count), "03-31 01:00:00, 04-30 01:00:00, 05-31 01:00:00");
    assert_eq!([0, 1, 2].map(|shard| count.shard_param(shard)), ["dry", "cold", "易碎"]);
    assert_eq!(policies(count), (Shards::Count(3), Route::Average, Overlap::Skip, false));
    assert_eq!(count.labels.get("mailto"), Some("ops@example.com,depot@example.com"));
    assert!(!imported.text.contains("PASSWORD"));

    let http = ping.http.as_ref().unwrap();
    assert_eq!(fires(ping), "03-01 00:02:00, 03-01 00:04:00, 03-01 00:06:00");
    assert_eq!(
        (http.method, &*http.url, &http.body),
        (Method::Get, "https://depot.example.com/ping?dock=4", &None)
    );
    assert_eq!(header_context(ping, 0).get("shardingParameter"), None);
}

#[test]
fn nodes_of_zookeeper() {
    let dataflow = from_sample("elasticjob-2.1.5-dataflow.json").file.jobs.remove(0);
    assert_eq!(policies(&dataflow), (Shards::Count(3), Route::Rotate, Overlap::Queue, true));
    assert_eq!(dataflow.params.as_ref().unwrap().as_json(), r#"{"job_parameter":"batch=200"}"#);
    assert_eq!(
        (fires(&dataflow).as_str(), dataflow.shard_param(2)),
        ("03-01 00:05:00, 03-01 00:10:00, 03-01 00:15:00", "west")
    );

    let script = from_sample("elasticjob-2.1.5-script.json");
    let context = r#"{"jobName":"spoolTrim","taskId":"spoolTrim@-@2@-@READY@-@schedd@-@41","shardingTotalCount":3,"jobParameter":"batch\u003d200","shardingItem":2,"shardingParameter":"west"}"#;
    assert_eq!(printed(script.job("spoolTrim"), 2), format!("--days|7|{context}|"));
    script.assert_reports(&["1 exact"]);

    let newer = from_sample("elasticjob-3-config.yaml").file.jobs.remove(0);
    assert_eq!(policies(&newer), (Shards::Count(2), Route::Odevity, Overlap::Queue, true));
    assert_eq!(fires(&newer), "03-01 00:10:00, 03-01 00:20:00, 03-01 00:30:00");
    assert!(printed(&newer, 1).ends_with(r#""shardingItem":1,"shardingParameter":"south"}|"#));
}

#[test]
fn awkward_text_reaches_scripts_and_headers_as_text() {
    let awkward = "\"$(id)` '\\ 西 ${env:HOME}";
    let node = |props: Value| {
        let items = format!("0=old,0={awkward},7=none,");
        let node = json!({"jobName": "a", "shardingTotalCount": 2, "jobParameter": awkward, "shardingItemParameters": items, "props": props});
        elasticjob("config", &node.to_string()).file.jobs.remove(0)
    };
    let script = node(json!({"script.command.line": "printf %s $HOME;*"}));
    let context = |shard| {
        serde_json::from_str::<Value>(printed(&script, shard).strip_prefix("$HOME;*").unwrap()).unwrap()
    };
    let http = node(json!({"http.uri": "http://example.com", "http.method": "POST"}));
    for first in [context(0), header_context(&http, 0)] {
        assert_eq!([&first["jobParameter"], &first["shardingParameter"]], [awkward; 2]);
    }
    assert_eq!(context(1).get("shardingParameter"), None);
}

#[test]
fn placeholders_profiles_and_unknown_settings_are_accounted_for() {
    let text = "hours: 3\nelasticjob:\n  jobs:
    a: {shardingTotalCount: 1, cron: '0 ${minute:5} ${hours} * * ?', failover: true, props: {mine: 1}}
    b: {shardingTotalCount: 1, cron: '${CRON}'}
    c: {shardingTotalCount: 2, shardingItemParameters: '0=a,,1=b'}
    d: {cron: '0 0 3 * * ?'}
    e: {shardingTotalCount: 1, jobParameter: '${db.password:hunter2}'}
    f: {shardingTotalCount: 1, jobParameter: '${elasticjob.jobs.f.jobParameter}'}
---\nspring.config.activate.on-profile: prod\nelasticjob.jobs.a.cron: '0 0 4 * * ?'";
    let imported = elasticjob("application.yml", text);
    assert_eq!(fires(imported.job("a")), "03-01 03:05:00, 03-02 03:05:00, 03-03 03:05:00");
    assert!(!imported.job("a").failover && !imported.report.contains("hunter2"));
    imported.assert_reports(&[
        "left out: props.mine",
        "`${CRON}` is not set",
        "a in the profile prod",
        "1 changed, 6 unsupported",
    ]);
    assert!(refusal("elasticjob", &[("other.yml", "server: {port: 1}")]).contains("is it the right file?"));

    let tagged =
        "jobName: a\nshardingTotalCount: 1\njobExtraConfigurations:\n- !!org.example.Tracing {type: RDB}";
    assert_eq!(elasticjob("config", tagged).file.jobs.len(), 1);
}
