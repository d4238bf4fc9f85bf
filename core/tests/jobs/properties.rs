//! Seeded properties: no input panics, exports read back, and counting agrees with walking and with brute force.

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use sched_core::job::{JobFile, JobSpec, Selector, Zone, parse_memory, parse_time};
use sched_core::schedule::{Timetable, describe};
use sched_core::time::{Span, WallTime};
use serde_json::json;

use crate::{EVERYTHING, file, time};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// One of the texts, with a few short pieces replaced.
fn mutated(texts: Vec<&'static str>, pieces: &'static str) -> impl Strategy<Value = String> {
    (select(texts), prop::collection::vec((any::<Index>(), 0..3_usize, pieces), 1..4)).prop_map(
        |(text, edits)| {
            let mut characters: Vec<char> = text.chars().collect();
            for (index, removed, piece) in edits {
                let start = index.index(characters.len() + 1);
                characters.splice(start..(start + removed).min(characters.len()), piece.chars());
            }
            characters.into_iter().collect()
        },
    )
}

fn expressions() -> Vec<&'static str> {
    vec![
        "*/5 22-2 1,15 jan-mar 5-7",
        "0 0/7 1-3 L-3W * ? 2027-2031/2",
        "1,2 * * ? * 6#3",
        "0 30 2 ? * FRIL",
        "0 0 9 * * 1-5",
    ]
}

/// Zones that change their clocks by an hour, by half an hour, at midnight, and by a whole day, each just before it does.
fn changes() -> impl Strategy<Value = (&'static str, WallTime)> {
    let changes = vec![
        ("America/New_York", "2027-03-13"),
        ("America/New_York", "2027-11-06"),
        ("Australia/Lord_Howe", "2027-04-02"),
        ("Australia/Lord_Howe", "2027-10-01"),
        ("America/Havana", "2027-03-13"),
        ("America/Havana", "2027-11-06"),
        ("America/Santiago", "2027-04-03"),
        ("Pacific/Apia", "2011-12-29"),
    ];
    select(changes).prop_map(|(zone, day)| (zone, time(day)))
}

fn list(values: &[i8]) -> String {
    values.iter().map(i8::to_string).collect::<Vec<_>>().join(",")
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn no_expression_panics(expression in prop_oneof![mutated(expressions(), "[-0-9*/,?LW# é]{0,2}"), "\\PC{0,30}"], after: i64) {
        let job = JobSpec::new("a").cron(expression).timezone("Europe/Berlin");
        prop_assert!(!describe(&job).is_empty() || job.validate().is_err());
        if let Ok(timetable) = Timetable::compile(&job, None) {
            for after in [after, after % 5_000_000_000_000].map(WallTime) {
                prop_assert!(timetable.next_after(after).is_none_or(|instant| instant > after));
            }
        }
    }

    #[test]
    fn no_small_value_panics(
        text in mutated(vec!["2027-03-01T09:00:00.5+08:00", "1 Mar 9999 9:00 pm", "1h30.5m", "GMT+0800", "a!=b,c", "5GiB"], "[-0-9:.+ Tz年é]{0,9}"),
    ) {
        let _ = (parse_time(&text, &Zone::named("Asia/Tokyo")), parse_memory(&text), text.parse::<Selector>());
        if let Ok(span) = text.parse::<Span>() {
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
        if let Ok(zone) = text.parse::<Zone>() {
            prop_assert!(zone.rules().is_ok());
        }
    }

    #[test]
    fn no_bytes_panic(bytes in prop::collection::vec(any::<u8>(), 0..200), signs in "[-a:&*<!|>#,{}\\[\\]\"' \n\t]{0,40}") {
        for text in [String::from_utf8_lossy(&bytes).into_owned(), format!("jobs: {signs}"), signs] {
            if let Err(error) = JobFile::parse(&text, "f") {
                prop_assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'));
            }
        }
    }

    #[test]
    fn any_text_survives_an_export(
        text in prop_oneof!["[-a1.e:#~'\"\\\\ \t\r\n\u{85}\u{2028}\u{feff}]{0,8}", "(?s).{0,12}", "null|True|no|<<|---|1e3|0x1"],
        number in prop::num::f64::NORMAL | prop::num::f64::ZERO,
    ) {
        let job = JobSpec::new("a").handler("h").description(&*text).params(json!({&*text: [&text, number]}));
        let original = JobFile { jobs: vec![job], ..JobFile::default() };
        prop_assert_eq!(&file(&original.to_yaml()), &original, "{}", original.to_yaml());
        prop_assert_eq!(&file(&original.to_json()), &original);
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn a_damaged_file_is_refused_or_reads_back(text in mutated(vec![EVERYTHING], "[-a0-9:,*&{}\\[\\]\" \né]{0,2}")) {
        if let Ok(read) = JobFile::parse(&text, "f") {
            prop_assert_eq!(&file(&read.to_yaml()), &read);
            prop_assert_eq!(serde_json::from_str::<JobFile>(&serde_json::to_string(&read).unwrap()).unwrap(), read);
        }
    }

    #[test]
    fn instants_match_a_clock_watched_minute_by_minute(
        (zone, start) in changes(),
        minutes in prop::collection::vec(select(vec![0, 15, 30, 59]), 1..3),
        hours in prop::collection::vec(select(vec![0, 1, 2, 3, 23]), 1..4),
        paced: bool,
    ) {
        // `*/60` is minute 0, and makes the schedule follow elapsed time.
        let expression = format!("{}{} {} * * *", if paced { "*/60," } else { "" }, list(&minutes), list(&hours));
        let timetable = Timetable::compile(&JobSpec::new("a").cron(expression).timezone(zone), None).unwrap();
        let rules = Zone::named(zone).rules().unwrap();
        let wall = |minute: i64| minute + i64::from(rules.to_offset(WallTime(minute * 60_000).timestamp()).seconds()) / 60;
        let matches = |wall: i64| {
            let clock = TimeZone::UTC.to_datetime(WallTime(wall * 60_000).timestamp());
            hours.contains(&clock.hour()) && (minutes.contains(&clock.minute()) || paced && clock.minute() == 0)
        };
        let first = start.0 / 60_000;
        let (mut expected, mut latest_wall) = (Vec::new(), wall(first));
        for minute in first + 1..first + 3 * 1440 {
            if if paced { matches(wall(minute)) } else { (latest_wall + 1..=wall(minute)).any(matches) } {
                expected.push(WallTime(minute * 60_000));
            }
            latest_wall = latest_wall.max(wall(minute));
        }
        prop_assert_eq!(&timetable.instants_after(start).take(expected.len()).collect::<Vec<_>>(), &expected);
    }

    #[test]
    fn counting_agrees_with_walking(
        (zone, start) in changes(),
        schedule in select(vec!["cron: '*/20 * * * *'", "cron: '0,30 0-3,23 * * *'", "cron: '7,9 59 1,2 ? * SAT-MON'", "every: 47m", "every: 25h"]),
        calendar in select(vec!["", "calendar: c"]),
        (skipped, millis) in (0..150_usize, 0..400_000_000_u64),
    ) {
        let file = file(&format!(
            "calendars: [{{name: c, weekdays: [sun, mon, fri]}}]\n\
             jobs: [{{name: a, handler: h, timezone: {zone}, {schedule}, {calendar}}}]"
        ));
        let timetable = Timetable::compile(&file.jobs[0], file.calendars.first()).unwrap();
        let first = timetable.instants_after(start).take_while(|instant| *instant < start + Span::from_secs(200_000));
        let first = first.take(skipped + 1).last().or(timetable.next_after(start)).unwrap();
        let through = first + Span::from_millis(millis);
        let later: Vec<_> = timetable.instants_after(first).take_while(|instant| *instant <= through).collect();
        prop_assert_eq!(timetable.count_through(first, through), (later.len() as u64 + 1, *later.last().unwrap_or(&first)));
    }
}
