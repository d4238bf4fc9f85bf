//! Dates and times as people write them.
//!
//! Any spelling with one meaning is read. `03/04/2027` has two, and so has a time that the zone's clocks skip or
//! repeat; those are refused with the way to say which is meant.

use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, Offset};

use super::error::quoted;
use super::zone::{Zone, parse_offset};
use crate::time::WallTime;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// The English name of a month, counted from 1.
pub(crate) fn month_name(month: u32) -> &'static str {
    MONTHS[(month as usize + 11) % 12]
}

/// Whether `word` is `name` or at least its first three letters, in any case.
pub(super) fn abbreviates(word: &str, name: &str) -> bool {
    word.len() >= 3 && name.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word))
}

/// Reads a moment. Without an offset it is in `zone`, and a date alone means the start of that day.
pub fn parse_time(text: &str, zone: &Zone) -> Result<WallTime, String> {
    parse_moment(text, zone, false)
}

/// Reads the last moment of a range: as [`parse_time`], but a date alone means the end of that day.
pub fn parse_end_time(text: &str, zone: &Zone) -> Result<WallTime, String> {
    parse_moment(text, zone, true)
}

fn parse_moment(text: &str, zone: &Zone, day_end: bool) -> Result<WallTime, String> {
    let text = text.trim();
    let refusal =
        || format!("{} is not a time; write it as 2027-03-01 09:00 or 2027-03-01T09:00:00Z", quoted(text));
    let Some(colon) = text.find(':') else {
        let date = parse_date(text)?;
        let day = if day_end { date.tomorrow().map_err(|_| refusal())? } else { date };
        let start = zone.rules()?.to_ambiguous_timestamp(day.into()).compatible().map_err(|_| refusal())?;
        return Ok(WallTime(start.as_millisecond() - i64::from(day_end)));
    };
    let (date, clock) = text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let date = date.trim_suffix(['T', 't']);
    if date.is_empty() {
        return Err(refusal());
    }
    let (time, offset) = parse_clock(clock).ok_or_else(refusal)?;
    let wall = parse_date(date)?.to_datetime(time);
    let offset = match offset {
        Some(offset) => offset,
        None => match zone.rules()?.to_ambiguous_timestamp(wall).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { .. } => {
                return Err(format!("the clocks of {zone} skip {}; choose another time", quoted(text)));
            }
            AmbiguousOffset::Fold { before, after } => {
                let text = quoted(text);
                return Err(format!(
                    "{text} is ambiguous: it comes twice in {zone}; add {before} or {after}"
                ));
            }
        },
    };
    offset.to_timestamp(wall).map(WallTime::from).map_err(|_| refusal())
}

/// Reads `9:00`, `09:00:00.5` or `9:00 PM`, and an offset if one follows.
fn parse_clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let (digits, rest) =
        text.split_at(text.find(|c| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(text.len()));
    let pad = if digits.find(':') == Some(1) { "0" } else { "" };
    let mut time: Time = format!("{pad}{digits}").parse().ok()?;
    let rest = rest.trim().to_ascii_lowercase();
    let mut rest = rest.as_str();
    for (half, hours) in [("am", 0), ("pm", 12)] {
        if let Some(after) = rest.strip_prefix(half).filter(|_| (1..=12).contains(&time.hour())) {
            time = time.with().hour(time.hour() % 12 + hours).build().ok()?;
            rest = after.trim_start();
        }
    }
    Some((time, if rest.is_empty() { None } else { Some(parse_offset(rest)?) }))
}

/// Reads `2027-03-01`, `2027/3/1`, `20270301`, `2027年3月1日`, `1 Mar 2027`, `March 1, 2027` or `25.03.2027`.
pub(super) fn parse_date(text: &str) -> Result<Date, String> {
    let text = text.trim();
    let refusal = || format!("{} is not a date; write it as 2027-03-01", quoted(text));
    let separator = |c: char| c.is_whitespace() || "-/.,年月日".contains(c);
    let mut parts: Vec<&str> = text.split(separator).filter(|part| !part.is_empty()).take(4).collect();
    if text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        parts = vec![&text[..4], &text[4..6], &text[6..]];
    }
    let &[first, second, third] = parts.as_slice() else { return Err(refusal()) };
    let named =
        |word: &str| MONTHS.iter().position(|name| abbreviates(word, name)).map(|index| index as i8 + 1);
    let number = |word: &str| word.parse::<i8>().ok();
    let (year, month, day) = match (named(first), named(second), number(first), number(second)) {
        (None, ..) if first.len() == 4 => (first, named(second).or(number(second)), number(third)),
        _ if third.len() != 4 => return Err(refusal()),
        (month @ Some(_), _, _, day) | (_, month @ Some(_), day, _) => (third, month, day),
        (_, _, Some(a @ 1..=12), Some(b @ 1..=12)) if a != b => {
            return Err(format!(
                "{} is ambiguous, as day and month could be either way round; \
                 write {third}-{b:02}-{a:02} or {third}-{a:02}-{b:02}",
                quoted(text)
            ));
        }
        (_, _, a, b) => (third, a.min(b), a.max(b)),
    };
    let date = || Date::new(year.parse().ok()?, month?, day?).ok();
    date().ok_or_else(refusal)
}
