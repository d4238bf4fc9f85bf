use sched_core::job::{JobSpec, Misfire, Overlap, Route, Shards};
use sched_core::time::{Span, WallTime};
use serde_json::{Value, json};

use super::{Imported, fires, import, on_windows, printed, refusal, sample};

fn xxl(options: &str, jobs: &str, groups: &str) -> Imported {
    import(&format!("xxl-job --timezone Asia/Shanghai {options}"), &[("jobs", jobs), ("groups", groups)])
}

fn from_tables(options: &str) -> Imported {
    xxl(options, &sample("xxl_job_info.tsv"), &sample("xxl_job_group.tsv"))
}

/// Running jobs with the handler `h`, each with some columns changed.
fn from_rows(changes: Value) -> Imported {
    let rows = (1..).zip(changes.as_array().unwrap()).map(|(id, changes)| {
        let mut row = json!({
            "id": id, "jobGroup": 2, "scheduleType": "CRON", "scheduleConf": "0 0 8 * * ?", "triggerStatus": 1,
            "executorHandler": "h", "executorRouteStrategy": "FIRST", "glueType": "BEAN"
        });
        row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        row
    });
    xxl("", &rows.collect::<Value>().to_string(), &sample("xxl_job_group.tsv"))
}

fn params(job: &JobSpec) -> Value {
    serde_json::from_str(&job.params_for(None, 0, 1, WallTime(0))).unwrap()
}

fn parents(job: &JobSpec) -> Vec<&str> {
    job.after
        .iter()
        .inspect(|after| assert!(after.any))
        .flat_map(|after| &after.parents)
        .map(|name| &**name)
        .collect()
}

/// The table as a spreadsheet saves it, with its cells changed by `edit`.
fn saved(table: &str, delimiter: u8, edit: impl Fn(&str) -> String) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    table.lines().for_each(|line| writer.write_record(line.split('\t').map(&edit)).unwrap());
    on_windows(&String::from_utf8(writer.into_inner().unwrap()).unwrap())
}

#[test]
fn the_tables_keep_their_meaning() {
    let imported = from_tables("");
    let [close, mail, sweep, archive, audit] = &imported.file.jobs[..] else { panic!("{}", imported.text) };
    assert_eq!(
        (&*close.name, &*close.app, close.handler.as_deref()),
        ("ledgerClose-11", "ledger-worker", Some("ledgerClose"))
    );
    assert_eq!(fires(close), "03-01 18:30:00, 03-02 18:30:00, 03-03 18:30:00");
    assert_eq!(params(close), json!({"executor_param": r#"{"region":"north","dryRun":false}"#}));
    assert_eq!((close.route, close.overlap, close.misfire), (Route::First, Overlap::Queue, Misfire::Once));
    assert_eq!(
        (close.timeout, close.retry.as_ref().map(|retry| retry.max)),
        (Some(Span::from_secs(1800)), Some(2))
    );

    assert_eq!((parents(mail), mail.paused, mail.has_schedule()), (vec!["ledgerClose-11"], None, false));
    assert_eq!(
        (mail.route, mail.description.as_deref().unwrap().as_str()),
        (Route::RoundRobin, "发送对账单")
    );

    assert_eq!(
        (&*sweep.app, sweep.every, sweep.shards),
        ("parcel-worker", Some(Span::from_secs(45)), Shards::All)
    );
    assert_eq!((sweep.overlap, sweep.misfire, sweep.timeout), (Overlap::Skip, Misfire::Skip, None));
    assert_eq!(params(sweep)["executor_param"], "batch=200\nspool=D:\\new\\tmp");

    assert_eq!(fires(archive), "03-31 15:00:00, 04-30 15:00:00, 05-31 15:00:00");
    assert_eq!(
        (parents(archive), archive.route, archive.overlap),
        (vec!["ledgerClose-11"], Route::Sticky, Overlap::Replace)
    );
    let source = "#!/bin/bash\nif [ -n \"$1\" ]; then\n\tprintf '%s %s/%s\\n' \"$1\" \"$2\" \"$3\"\nfi\n";
    assert_eq!(
        params(archive),
        json!({"executor_param": "labels", "glue_type": "GLUE_SHELL", "glue_source": source})
    );

    assert_eq!(fires(audit), "03-19 01:00:00, 04-16 01:00:00, 05-21 01:00:00");
    assert_eq!((audit.paused, audit.route), (Some(true), Route::LeastRecent));
    assert!(imported.file.jobs.iter().all(|job| !job.failover));
    imported.assert_reports(&["its child 99 is not among", "1 exact, 4 changed, 0 unsupported"]);
}

#[test]
fn a_glue_script_gets_its_three_arguments() {
    assert_eq!(printed(from_tables("--glue-scripts").job("glue_shell-14"), 1), "labels 1/3\n");
}

#[test]
fn every_form_of_the_tables_gives_the_same_jobs() {
    let (table, groups, clean) =
        (sample("xxl_job_info.tsv"), sample("xxl_job_group.tsv"), from_tables("").file);
    let unescaped = |cell: &str| {
        cell.replace(r"\\", "\u{1}").replace(r"\n", "\n").replace(r"\t", "\t").replace('\u{1}', r"\")
    };
    let reversed: Vec<_> =
        table.lines().map(|line| line.rsplit('\t').collect::<Vec<_>>().join("\t")).collect();
    for jobs in [
        sample("xxl-joblist-2.4.json"),
        on_windows(&sample("xxl-joblist-2.4.json")),
        on_windows(&table),
        format!("Jobs in March\n\n{}\n\n", reversed.join("\n").replace("job_desc", "NAME")),
        saved(&table, b'\t', str::to_owned),
        saved(&table, b',', str::to_owned),
        saved(&table, b';', |cell| cell.replace("1800", "1.800")),
        saved(&table, b',', unescaped),
        saved(&table, b'\t', unescaped),
    ] {
        assert_eq!(xxl("", &jobs, &saved(&groups, b',', str::to_owned)).file, clean, "{jobs}");
    }
    let newer = xxl("", &sample("xxl-joblist-3.4.json"), &sample("xxl-grouplist-2.4.json"));
    assert_eq!(newer.job("parcelSweep-13"), &clean.jobs[2]);
    assert_eq!(newer.job("statementMail-12").paused, Some(true));
}

#[test]
fn version_2_2_and_odd_schedules() {
    let imported = from_rows(json!([
        {"scheduleType": null, "scheduleConf": null, "jobCron": "0 0 8 1 * ?"},
        {"scheduleConf": "0 0 8 1 JAN/3 ?", "executorParam": "${sharding} $${triggerTime}"},
        {"scheduleType": "FIX_DELAY"},
        {"jobGroup": 9},
        {"executorParam": "user=me&password=hunter2"},
    ]));
    assert_eq!(fires(imported.job("h-1")), "04-01 00:00:00, 05-01 00:00:00, 06-01 00:00:00");
    assert_eq!(fires(imported.job("h-2")), "01-01 00:00:00, 01-01 00:00:00, 01-01 00:00:00");
    assert_eq!(params(imported.job("h-2"))["executor_param"], "${sharding} $${triggerTime}");
    imported.assert_reports(&[
        "Quartz ignores a step",
        "`FIX_DELAY`",
        "group `9`",
        "a password",
        "3 unsupported",
    ]);
}

#[test]
fn children_follow_their_parents_without_cycles() {
    let imported = from_rows(json!([
        {"childJobId": "2, 3,1", "executorRouteStrategy": "SHARDING_BROADCAST"},
        {"childJobId": "3", "triggerStatus": 0},
        {"childJobId": "1,4"},
        {"childJobId": "2", "executorRouteStrategy": "MINE"},
    ]));
    let all_parents: Vec<_> = imported.file.jobs.iter().map(parents).collect();
    assert_eq!(all_parents, [vec![], vec!["h-1"], vec!["h-1", "h-2"]]);
    let stopped = imported.job("h-2");
    assert_eq!((stopped.paused, stopped.has_schedule()), (None, false));
    imported.assert_reports(&[
        "(`cron: 0 0 8 * * ?`) is left out",
        "no longer follows h-3",
        "when all shards of h-1",
        "its child 4 is not among",
        "its parent 4 is unsupported",
    ]);
}

#[test]
fn what_is_missing_or_ambiguous_is_said() {
    let (table, groups) = (sample("xxl_job_info.tsv"), sample("xxl_job_group.tsv"));
    let refused = |jobs: &str| refusal("xxl-job", &[("jobs", jobs), ("groups", &groups)]);
    assert!(refusal("xxl-job", &[("jobs", &table)]).contains("add the file of xxl_job_group"));
    assert!(refused(&table.replace("child_jobid", "other")).contains("lacks the column childjobid"));
    assert!(refused(&table[..table.len() - 30]).contains("jobs:6: the row has"));
    assert!(refused(r#"{"code": 401, "msg": "sign in"}"#).contains("no list of rows"));

    let without_source = saved(&table.lines().take(4).collect::<Vec<_>>().join("\n"), b',', str::to_owned);
    assert!(refused(&without_source).contains("row with id 13 are ambiguous"));
    let literal = xxl("--backslashes literal", &without_source, &groups);
    assert_eq!(params(literal.job("parcelSweep"))["executor_param"], r"batch=200\nspool=D:\\new\\tmp");

    let one_page = sample("xxl-joblist-3.4.json").replace("\"total\": 2", "\"total\": 30");
    xxl("", &one_page, &groups).assert_reports(&["The admin has 30 jobs, and these files only 2"]);
}
