//! Expressions whose instants other schedulers have confirmed, and expressions that must be refused.

use sched_core::job::JobSpec;
use sched_core::schedule::Timetable;
use sched_core::time::WallTime;
use serde::Deserialize;

use crate::time;

#[derive(Deserialize)]
struct Case {
    expr: String,
    zone: String,
    after: WallTime,
    next: Vec<WallTime>,
}

fn check(cases: &str, count: usize) {
    assert_eq!(cases.lines().count(), count);
    for line in cases.lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let job = JobSpec::new("a").cron(case.expr).timezone(&case.zone);
        let timetable = Timetable::compile(&job, None).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(timetable.instants_after(case.after).take(5).collect::<Vec<_>>(), case.next, "{line}");
        for (count, instant) in (1..).zip(&case.next) {
            assert_eq!(timetable.count_through(case.next[0], *instant), (count, *instant), "{line}");
        }
    }
}

#[test]
fn quartz() {
    check(include_str!("cron/quartz.jsonl"), 600);
}

#[test]
fn unix() {
    check(include_str!("cron/unix.jsonl"), 250);
}

#[test]
fn daylight_saving() {
    check(include_str!("cron/dst.jsonl"), 120);
}

#[test]
fn invalid() {
    #[derive(Deserialize)]
    struct Invalid {
        expr: String,
        why: String,
    }
    let cases = include_str!("cron/invalid.jsonl");
    assert_eq!(cases.lines().count(), 60);
    for line in cases.lines() {
        let case: Invalid = serde_json::from_str(line).unwrap();
        let job = JobSpec::new("a").handler("h").cron(case.expr);
        if case.why.starts_with("never fires") {
            assert_eq!(
                Timetable::compile(&job, None).unwrap().next_after(time("2027-01-01")),
                None,
                "{line}"
            );
        } else {
            assert_eq!(job.validate().expect_err(line).field, "cron", "{line}");
        }
    }
}
