//! Job files as people write and save them.

use sched_core::job::{JobFile, Loader, Overlap, Zone, parse_end_time, parse_time};
use sched_core::schedule::check_fires;
use sched_core::time::Span;

use crate::{EVERYTHING, file, job, time};

#[test]
fn an_export_reads_back_the_same_and_has_no_defaults() {
    let everything = file(EVERYTHING);
    assert_eq!(file(&everything.to_yaml()), everything);
    assert_eq!(file(&everything.to_json()), everything);
    let plain =
        JobFile { jobs: vec![job("overlap: allow, retry: {max: 2}, shards: 1")], ..JobFile::default() };
    assert_eq!(
        plain.to_yaml(),
        "jobs:\n  - name: a\n    handler: h\n    overlap: allow\n    retry:\n      max: 2\n"
    );
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = file(EVERYTHING);
    let json = clean.to_json();
    for text in [
        format!("\u{feff}{EVERYTHING}"),
        EVERYTHING.replace('\n', "\r\n"),
        EVERYTHING.replace("\n  - ", "\n\n  # a note\n  - "),
        format!("---\n{}\n...\n---\n", EVERYTHING.trim_end()),
        format!("\u{feff}{}", json.replace('\n', "\r\n")),
        json.replace("\n  ", "\n\t"),
        clean.to_value().to_string(),
    ] {
        assert_eq!(file(&text), clean);
    }
    assert_eq!(job(r#"description: "\ud83d\ude00\/""#).description.unwrap().as_str(), "😀/");
}

#[test]
fn json_may_hold_bare_what_yaml_may_not() {
    let text = "a\u{7f}\u{85}\u{9b}\u{ffff}\\b";
    let json = serde_json::json!({"jobs": [{"name": "a", "handler": "h", "description": text}]});
    let read = file(&json.to_string());
    assert_eq!(read.jobs[0].description.as_deref().unwrap(), text);
    assert!(!read.to_json().contains('\u{9b}'));
    assert_eq!(file(&read.to_yaml()), read);
}

#[test]
fn spellings_with_one_meaning_are_read() {
    let loose = "Overlap: SKIP, route: Round-Robin, shardParams: [a], failover: No, TimeZone: asia/shanghai, \
                 priority: '3', timeout: 90 Seconds, resources: {cpu: 1500m, memory: 1g}, description: ";
    let strict = "overlap: skip, route: round_robin, shard_params: 0=a, failover: false, timezone: Asia/Shanghai, \
                  priority: 3, timeout: 1m30s, resources: {cpu: 1.5, memory: 1024MiB}";
    assert_eq!(job(loose), job(strict));
    assert_eq!(job("timezone: GMT+8"), job("timezone: '+08:00'"));
}

#[test]
fn values_keep_their_text_except_in_params() {
    let jobs = file(EVERYTHING).jobs;
    assert_eq!((jobs[0].labels.get("version"), jobs[1].env.get("PORT")), (Some("1.10"), Some("8080")));
    let typed = r#"{"day":"${triggerTime}","limit":10,"ratio":0.30000000000000004,"tags":["a",null,true],"id":"007"}"#;
    assert_eq!(jobs[0].params.as_ref().unwrap().as_json(), typed);
}

#[test]
fn times_are_read_in_the_jobs_zone() {
    let zone: Zone = "Asia/Shanghai".parse().unwrap();
    for text in [
        "2027-03-25 21:05",
        "2027-03-25t21:05:00",
        "2027/3/25 9:05 PM",
        "25.03.2027 21:05",
        "3/25/2027 21:05:00.000",
        "March 25, 2027 21:05",
        "25-Mar-2027 21:05",
        "2027年3月25日 21:05",
        "2027-03-25T13:05:00Z",
        "2027-03-25 13:05 UTC",
        "2027-03-25 08:05:00 -0500",
    ] {
        assert_eq!(parse_time(text, &zone), Ok(time("2027-03-25T13:05:00Z")), "{text}");
    }
    assert_eq!(parse_time("20270325", &zone), Ok(time("2027-03-24T16:00:00Z")));
    assert_eq!(parse_end_time("2027-03-25", &zone), Ok(time("2027-03-25T15:59:59.999Z")));
}

#[test]
fn defaults_fill_in_and_give_way() {
    let jobs = file(
        "jobs:
           - {name: plain}
           - {name: own, every: 1m, handler: h, labels: {b: 2, c: null}, retry: {max: 5}, timeout: null}
           - {name: child, cron: null, after: plain, overlap: allow}
         \ndefaults:
           {cron: '@daily', starts: 2027-01-01, command: run, env: {A: 1}, labels: {a: 1, b: 1, c: 1},
            retry: {max: 1, backoff: 1m}, timeout: 1h, overlap: skip}",
    )
    .jobs;
    let [plain, own, child] = &jobs[..] else { panic!("{jobs:?}") };
    assert!(plain.cron.is_some() && plain.command.is_some() && plain.env.get("A") == Some("1"));
    assert!(own.cron.is_none() && own.command.is_none() && own.env.is_empty() && own.timeout.is_none());
    assert_eq!(own.labels.iter().collect::<Vec<_>>(), [("a", "1"), ("b", "2")]);
    assert_eq!(own.retry.as_ref().map(|retry| (retry.max, retry.backoff)), Some((5, Span::from_secs(60))));
    assert_eq!((own.starts.is_some(), child.starts.is_some()), (true, false));
    assert_eq!((own.overlap, child.overlap), (Overlap::Skip, Overlap::Allow));
}

#[test]
fn anchors_and_several_documents_work() {
    let text = "x-base: &base {handler: h, priority: 1}\ndefaults: {app: x}\njobs: [{<<: *base, name: a, priority: 2}]\n\
                ---\njobs: {a: {handler: h, namespace: other}}";
    assert_eq!(file(text).jobs, [job("priority: 2, app: x"), job("namespace: other")]);
}

#[test]
fn jobs_are_traced_to_their_files_and_named_once_among_them() {
    let mut loader = Loader::default();
    loader.add("jobs:\n  - name: a\n    handler: h\n    after: b\n", "one.yaml").unwrap();
    let place = |field| loader.locate("default", "a", field).unwrap().to_string();
    assert_eq!([place("after"), place("")], ["one.yaml:4", "one.yaml:2"]);
    let error = loader.add("\njobs: [{name: a, handler: h}]", "two.yaml").unwrap_err();
    assert_eq!(
        error.to_string(),
        "two.yaml:2: job `a`: name: it is already defined at one.yaml:2; rename or remove one"
    );
}

#[test]
fn only_schedules_that_cannot_have_run_out_are_refused_for_never_firing() {
    let text = "calendars: [{name: mondays, weekdays: mon}]\ndefaults: {handler: h}\njobs:
  - {name: done, at: 2020-01-01}
  - {name: over, every: 1h, ends: 2020-01-01}
  - {name: elsewhere, every: 1h, calendar: stored}
  - name: february
    cron: 0 0 30 2 *
  - {name: past, cron: '0 0 0 * * ? 2012'}
  - {name: closed, cron: 0 0 * * tue, calendar: mondays}";
    let mut loader = Loader::default();
    loader.add(text, "jobs.yaml").unwrap();
    let faults = check_fires(&loader, time("2027-01-01")).unwrap_err().faults;
    assert_eq!(faults.iter().map(|fault| fault.place.line).collect::<Vec<_>>(), [8, 9, 10]);
    assert!(faults[0].to_string().starts_with("jobs.yaml:8: job `february`: cron: the schedule never fires"));
}

#[test]
fn a_hundred_thousand_jobs_fit_one_file() {
    let jobs = (0..100_000).map(|index| format!("  - name: job-{index}\n    every: 1s\n"));
    let text = "defaults: {handler: h}\njobs:\n".to_owned() + &jobs.collect::<String>();
    assert_eq!(JobFile::parse(&text, "big.yaml").unwrap().jobs.len(), 100_000);
}
