//! A job's triggers in words.
//!
//! The words come from the parsed expression, not from its text, so they say what will really happen: `*/45`
//! reads "at minute 0 and 45", and a weekday is always named.

use super::phrases::Language;
use crate::job::JobSpec;
use crate::job::cron::{Clock, Cron, Days, members};
use crate::time::WallTime;

/// The most times of day that are listed one by one.
const LISTED_TIMES: u32 = 6;

/// What makes the job fire, in English: `at 09:30, on Monday to Friday (Asia/Shanghai)`.
pub fn describe(job: &JobSpec) -> String {
    describe_in(job, Language::English)
}

/// What makes the job fire.
pub fn describe_in(job: &JobSpec, language: Language) -> String {
    let event = job.on_event.as_ref().map(|event| language.say("on the event {}", "事件 {} 发生时", event));
    let parents = job.after.as_ref().map(|after| {
        let names = language.list(&after.parents.iter().map(|name| name.to_string()).collect::<Vec<_>>());
        match after.any && after.parents.len() > 1 {
            true => language.say("after any of {}", "{} 任一成功后", names),
            false => language.say("after {}", "{} 成功后", names),
        }
    });
    let triggers: Vec<String> = [schedule(job, language), event, parents].into_iter().flatten().collect();
    if triggers.is_empty() {
        return language.pick("only by hand", "仅手动触发").to_owned();
    }
    triggers.join(language.pick("; also ", "；或 "))
}

fn schedule(job: &JobSpec, language: Language) -> Option<String> {
    let zone = job.timezone.rules().unwrap_or(jiff::tz::TimeZone::UTC);
    let local =
        |time: &WallTime| zone.to_datetime(time.timestamp()).strftime("%Y-%m-%d %H:%M:%S").to_string();
    let mut depends_on_zone =
        job.at.is_some() || job.starts.is_some() || job.ends.is_some() || job.calendar.is_some();
    let rhythm = if let Some(expression) = &job.cron {
        let Ok(cron) = Cron::parse(expression) else { return Some(expression.to_string()) };
        let (dates, hours) = (dates(&cron, language), cron.clock.hours);
        depends_on_zone |= !dates.is_empty() || hours.count_ones() < 24;
        in_words(&cron.clock, dates, language)
    } else if let Some(every) = job.every {
        language.say("every {}", "每 {}", every)
    } else if let Some(delay) = job.delay {
        language.say("{} after each run ends", "每次运行结束 {} 后", delay)
    } else {
        language.say("once, at {}", "仅一次，于 {}", local(job.at.as_deref()?))
    };
    let parts = [
        Some(rhythm),
        job.calendar.as_ref().map(|name| language.say("on days of the calendar {}", "限日历 {}", name)),
        job.starts.as_deref().map(|time| language.say("from {}", "自 {} 起", local(time))),
        job.ends.as_deref().map(|time| language.say("through {}", "至 {} 止", local(time))),
    ];
    let zone = if depends_on_zone { language.say(" ({})", "（{}）", &job.timezone) } else { String::new() };
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(language.pick(", ", "，")) + &zone)
}

/// English goes from the smallest unit to the largest, and Chinese the other way.
fn in_words(clock: &Clock, mut dates: Vec<String>, language: Language) -> String {
    let listed = listed_times(clock, language);
    if dates.is_empty() && listed.is_some() {
        dates.push(language.pick("every day", "每天").to_owned());
    }
    let mut parts = listed.map_or_else(|| paced_times(clock, language), |times| vec![times]);
    parts.append(&mut dates);
    if language == Language::Chinese {
        parts.reverse();
    }
    parts.join(language.pick(", ", "，"))
}

fn listed_times(clock: &Clock, language: Language) -> Option<String> {
    if clock.hours.count_ones() * clock.minutes.count_ones() * clock.seconds.count_ones() > LISTED_TIMES {
        return None;
    }
    let mut times = Vec::new();
    for hour in members(clock.hours) {
        for minute in members(clock.minutes) {
            times.extend(members(clock.seconds).map(|second| match clock.seconds {
                1 => format!("{hour:02}:{minute:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}"),
            }));
        }
    }
    Some(language.say("at {}", "{}", language.list(&times)))
}

/// The step of a set that starts at 0 and keeps its pace into the next minute, hour or day.
fn even_step(set: u64, cycle: u32) -> Option<u32> {
    let step = members(set).nth(1)?;
    (cycle.is_multiple_of(step) && members(set).eq((0..cycle).step_by(step as usize))).then_some(step)
}

fn paced_times(clock: &Clock, language: Language) -> Vec<String> {
    let units = [
        (clock.seconds, 60, "second", ("秒", "秒")),
        (clock.minutes, 60, "minute", ("分钟", "分")),
        (clock.hours, 24, "hour", ("小时", "点")),
    ];
    let mut parts = Vec::new();
    // "Every 5 seconds" needs no "every minute" after it, while "at second 5" does.
    let mut repeats = false;
    for (set, cycle, unit, (length, point)) in units {
        let step = even_step(set, cycle);
        match step {
            None if set == 1 && parts.is_empty() && cycle == 60 => continue,
            Some(1) if repeats => continue,
            Some(1) => parts.push(language.pick(format!("every {unit}"), format!("每{length}"))),
            Some(step) => {
                parts.push(language.pick(format!("every {step} {unit}s"), format!("每 {step} {length}")))
            }
            None => {
                let values = language.ranges(members(set), |value| value.to_string());
                let within = if repeats { "during" } else { "at" };
                let nth = if cycle == 60 { "第 " } else { "" };
                parts.push(
                    language.pick(format!("{within} {unit} {values}"), format!("{nth}{values} {point}")),
                );
            }
        }
        repeats = step.is_some();
    }
    parts
}

/// The days, months and years, leaving out those that are not restricted.
fn dates(cron: &Cron, language: Language) -> Vec<String> {
    let days = match (by_date(&cron.days, language), by_weekday(&cron.days, language)) {
        (Some(dates), Some(weekdays)) if cron.days.either => {
            Some([dates, weekdays].join(language.pick(" and on ", "以及")))
        }
        (Some(dates), Some(weekdays)) => Some([dates, weekdays].join(language.pick(" if it is ", "且为"))),
        _ if cron.days.either => None,
        (dates, weekdays) => dates.or(weekdays),
    };
    let months = (cron.clock.months.count_ones() < 12)
        .then(|| language.ranges(members(cron.clock.months), |month| language.month(month)));
    let years =
        cron.clock.limited_years().map(|years| language.ranges(years.into_iter(), |year| year.to_string()));
    let parts = [
        days.map(|days| language.say("on {}", "{}", days)),
        months.map(|months| language.say("in {}", "{}", months)),
        years.map(|years| language.say("in {}", "{}年", years)),
    ];
    parts.into_iter().flatten().collect()
}

fn by_date(days: &Days, language: Language) -> Option<String> {
    if days.dates == Days::EVERY_DATE {
        return None;
    }
    let date = |dates: String| language.say("day {}", "{}日", dates);
    let from_end = |back: u32| match back {
        0 => language.pick("the last day", "最后一天").to_owned(),
        1 => language.pick("the day before the last", "倒数第2天").to_owned(),
        _ => language.pick(format!("the day {back} days before the last"), format!("倒数第{}天", back + 1)),
    };
    let nearest = |day: String| language.say("the weekday nearest {}", "离{}最近的工作日", day);
    let mut items = Vec::new();
    if days.dates != 0 {
        items.push(date(language.ranges(members(days.dates.into()), |day| day.to_string())));
    }
    items.extend(members(days.before_last.into()).map(from_end));
    items.extend(members(days.near_dates.into()).map(|day| nearest(date(day.to_string()))));
    items.extend(members(days.near_before_last.into()).map(|back| nearest(from_end(back))));
    Some(language.say("{} of the month", "每月{}", language.list(&items)))
}

fn by_weekday(days: &Days, language: Language) -> Option<String> {
    if days.weekdays == Days::EVERY_WEEKDAY {
        return None;
    }
    let mut items = Vec::new();
    if days.weekdays != 0 {
        // Sunday goes last, so that a weekend reads "Saturday and Sunday".
        let from_monday = members((u64::from(days.weekdays) * 0x81) & 0xfe);
        items.push(language.say("{}", "每{}", language.ranges(from_monday, |day| language.weekday(day))));
    }
    let english = ["first", "second", "third", "fourth", "fifth", "last"];
    let chinese = ["第一", "第二", "第三", "第四", "第五", "最后一"];
    for (index, set) in days.nth_weekdays.into_iter().chain([days.last_weekdays]).enumerate() {
        items.extend(members(set.into()).map(|day| language.weekday(day)).map(|day| {
            language.pick(
                format!("the {} {day} of the month", english[index]),
                format!("每月{}个{day}", chinese[index]),
            )
        }));
    }
    Some(language.list(&items))
}
