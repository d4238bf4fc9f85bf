//! Rates, windows, calendars and descriptions.

use sched_core::job::JobSpec;
use sched_core::schedule::{Language, Timetable, TimetableKey, describe, describe_in, spread_offset};
use sched_core::time::Span;

use crate::{file, job, time};

fn next(fields: &str, after: &str, count: usize) -> Vec<String> {
    let timetable = Timetable::compile(&job(fields), None).unwrap();
    timetable.instants_after(time(after)).take(count).map(|instant| instant.to_string()).collect()
}

#[test]
fn a_rate_counts_from_starts_or_else_the_epoch() {
    assert_eq!(next("every: 7s", "1970-01-01 00:01", 2), ["1970-01-01T00:01:03Z", "1970-01-01T00:01:10Z"]);
    let window = "every: 12h, starts: 2027-03-01 09:00, ends: 2027-03-02T09:00:00Z";
    assert_eq!(
        next(window, "2027-01-01", 9),
        ["2027-03-01T09:00:00Z", "2027-03-01T21:00:00Z", "2027-03-02T09:00:00Z"]
    );
}

#[test]
fn at_fires_once_and_delay_at_any_moment_of_its_window() {
    assert_eq!(next("at: 2027-03-01 09:00, timezone: +08:00", "2027-01-01", 3), ["2027-03-01T01:00:00Z"]);
    assert_eq!(
        next("delay: 1h, starts: 2027-03-01", "2027-01-01", 2),
        ["2027-03-01T00:00:00Z", "2027-03-01T00:00:00.001Z"]
    );
    assert!(next("delay: 1h, ends: 2026-12-31", "2027-01-01", 1).is_empty());
}

#[test]
fn new_york_changes_its_clocks() {
    let zoned = |cron: &str| format!("cron: '{cron}', timezone: America/New_York");
    assert_eq!(next(&zoned("30 2 * * *"), "2027-03-14", 2), ["2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"]);
    assert_eq!(next(&zoned("30 1 * * *"), "2027-11-07", 2), ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"]);
    let quarters = Timetable::compile(&job(&zoned("*/15 * * * *")), None).unwrap();
    assert_eq!(quarters.count_through(time("2027-03-14 00:00-05"), time("2027-03-14 23:59-04")).0, 92);
    assert_eq!(quarters.count_through(time("2027-11-07 00:00-04"), time("2027-11-07 23:59-05")).0, 100);
}

#[test]
fn ten_years_of_seconds_are_counted_without_visiting_them() {
    let timetable = Timetable::compile(&job("cron: '* * * * * ?', timezone: Europe/Berlin"), None).unwrap();
    let (first, last) = (time("2027-01-01"), time("2037-01-01"));
    assert_eq!(timetable.count_through(first, last + Span::from_millis(999)), (3653 * 86_400 + 1, last));
}

#[test]
fn a_calendar_removes_a_friday_and_adds_a_saturday_in_the_jobs_zone() {
    let file = file(
        "calendars: {work: {weekdays: [Mon, tue, WED, thu, friday], holidays: 2027/3/5, extra_days: [6 Mar 2027]}}\n\
         jobs: [{name: a, handler: h, cron: '0 1 * * *', timezone: Asia/Shanghai, calendar: work}]",
    );
    let timetable = Timetable::compile(&file.jobs[0], file.calendars.first()).unwrap();
    let instants: Vec<_> = timetable.instants_after(time("2027-03-03")).take(3).collect();
    assert_eq!(instants, ["2027-03-04 01:00+08", "2027-03-06 01:00+08", "2027-03-08 01:00+08"].map(time));
    assert_eq!(Timetable::compile(&file.jobs[0], None).unwrap_err().field, "calendar");
}

#[test]
fn keys_are_equal_only_for_equal_schedules() {
    let jobs = [
        "every: 1m",
        "every: 2m",
        "delay: 1m",
        "at: 2030-01-01",
        "every: 1m, starts: 2030-01-01",
        "every: 1m, ends: 2030-01-01",
        "every: 1m, calendar: c",
        "every: 1m, calendar: c, namespace: other",
        "cron: '0 1 * * *'",
        "cron: '0 1 * * *', timezone: Asia/Tokyo",
    ]
    .map(job);
    for (index, one) in jobs.iter().enumerate() {
        let key = TimetableKey::of(one).unwrap();
        assert!(key.matches(&one.clone().shards(3)) && !key.matches(&job("")));
        for (other_index, other) in jobs.iter().enumerate() {
            assert_eq!(key.matches(other), index == other_index);
            assert_eq!(Some(&key) == TimetableKey::of(other).as_ref(), index == other_index);
        }
    }
    assert_eq!(TimetableKey::of(&job("on_event: e")), None);
}

#[test]
fn spread_comes_from_the_sha256_of_the_name() {
    // The SHA-256 of "abc" begins with these eight bytes.
    let expected = 0xba78_16bf_8f01_cfea_u64 % 300_000;
    assert_eq!(spread_offset(&JobSpec::new("abc").spread(Span::from_secs(300))).as_millis(), expected);
    assert_eq!(spread_offset(&job("spread: 0s")), Span::ZERO);
}

#[test]
fn schedules_read_as_words() {
    let cases = [
        ("* * * * * ?", "every second", "每秒"),
        ("0 0/1 * * * ?", "every minute", "每分钟"),
        ("*/5 * * * *", "every 5 minutes", "每 5 分钟"),
        ("*/45 * * * *", "at minute 0 and 45, every hour", "每小时，第 0、45 分"),
        ("@hourly", "every hour", "每小时"),
        ("0 */2 * * *", "every 2 hours (UTC)", "每 2 小时（UTC）"),
        ("30 2 * * *", "at 02:30, every day (UTC)", "每天，02:30（UTC）"),
        ("0 30 9 ? * 2-6", "at 09:30, on Monday to Friday (UTC)", "每周一至周五，09:30（UTC）"),
        ("0 9 * * 6,0", "at 09:00, on Saturday and Sunday (UTC)", "每周六、周日，09:00（UTC）"),
        ("*/10 9-17 * * *", "every 10 minutes, during hour 9 to 17 (UTC)", "9至17 点，每 10 分钟（UTC）"),
        (
            "0 0 1,15 * 5",
            "at 00:00, on day 1 and 15 of the month and on Friday (UTC)",
            "每月1、15日以及每周五，00:00（UTC）",
        ),
        (
            "5 0 9 ? 1 6#3 2030",
            "at 09:00:05, on the third Friday of the month, in January, in 2030 (UTC)",
            "2030年，1月，每月第三个周五，09:00:05（UTC）",
        ),
        ("0 0 1 L * ?", "at 01:00, on the last day of the month (UTC)", "每月最后一天，01:00（UTC）"),
    ];
    for (cron, english, chinese) in cases {
        let job = JobSpec::new("a").cron(cron);
        assert_eq!(
            (describe(&job).as_str(), describe_in(&job, Language::Chinese).as_str()),
            (english, chinese)
        );
    }
    assert_eq!(describe(&job("")), "only by hand");
    assert_eq!(describe(&job("every: 90s, after: {any: [b, c]}")), "every 1m30s; also after any of b and c");
    assert_eq!(
        describe(&job("at: 2030-01-01T00:00Z, timezone: +8")),
        "once, at 2030-01-01 08:00:00 (+08:00)"
    );
}
