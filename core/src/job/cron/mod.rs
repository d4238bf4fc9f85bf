//! Cron expressions in the Unix, Spring and Quartz forms, read into sets of numbers.
//!
//! The number of fields picks the dialect. Five, or an `@` word, is Unix: Sunday is 0 or 7, and two restricted
//! day fields mean *either*. Six or seven begin with seconds, count Sunday as 1, and may restrict only one day
//! field. Spring also writes six but counts Sunday as 0, so a numbered weekday with no `?` to mark it as Quartz
//! could be off by a day, and is refused.

mod days;
mod field;

pub(crate) use days::Days;
pub(crate) use field::members;
use field::{HOUR, MINUTE, MONTH, SECOND, YEAR};

use super::calendar::Weekday;
use super::error::quoted;

pub(crate) const FIRST_YEAR: u32 = 1970;
/// The last year that the `cron` crate walks.
pub(crate) const LAST_YEAR: u32 = 2100;
const EXPRESSION_BYTES: usize = 1024;

/// The fields other than the two for days, as sets with bit `n` for the value `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clock {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u64,
    pub months: u64,
    /// Counted from [`FIRST_YEAR`].
    years: [u64; 3],
}

impl Clock {
    pub fn has_year(&self, year: u32) -> bool {
        let index = year.wrapping_sub(FIRST_YEAR) as usize;
        self.years.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// The years that it is limited to, if it is.
    pub fn limited_years(&self) -> Option<Vec<u32>> {
        (self.years != EVERY_YEAR)
            .then(|| (FIRST_YEAR..=LAST_YEAR).filter(|year| self.has_year(*year)).collect())
    }
}

const EVERY_YEAR: [u64; 3] = [u64::MAX, u64::MAX, (1 << (LAST_YEAR - FIRST_YEAR - 127)) - 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cron {
    pub clock: Clock,
    pub days: Days,
    /// Whether it keeps its pace through a change of the clocks, rather than firing once for each time of day.
    pub follows_elapsed_time: bool,
}

impl Cron {
    pub fn parse(expression: &str) -> Result<Cron, String> {
        if expression.len() > EXPRESSION_BYTES {
            return Err(format!("an expression may have {EXPRESSION_BYTES} bytes at most; use ranges"));
        }
        if let Some(odd) = expression.chars().find(|c| !c.is_ascii_graphic() && !c.is_whitespace()) {
            return Err(format!(
                "{} is not a plain ASCII character; type it again",
                quoted(&odd.to_string())
            ));
        }
        let text = expression.trim().to_ascii_uppercase();
        let text = if text.starts_with('@') { expand_word(expression.trim())? } else { &text };
        let fields: Vec<&str> = text.split_whitespace().collect();
        match *fields.as_slice() {
            [minute, hour, day, month, weekday] => Ok(Cron {
                clock: parse_clock(["0", minute, hour, month, "*"])?,
                days: Days::unix(day, weekday)?,
                follows_elapsed_time: minute.starts_with('*') || hour.starts_with('*'),
            }),
            [_, _, _, _, _, last, ..] if looks_like_command(last) => Err(format!(
                "{} has a command after its five fields; move that to `command`",
                quoted(expression.trim())
            )),
            [second, minute, hour, day, month, weekday, ref year @ ..] if year.len() <= 1 => {
                let clock = parse_clock([second, minute, hour, month, year.first().unwrap_or(&"*")])?;
                if year.is_empty() && day == "*" {
                    refuse_numbered_weekday(&fields)?;
                }
                let paced = |field: &str| field.starts_with(['*', '/']) || field.starts_with("0/");
                let days = Days::quartz(day, weekday)?;
                Ok(Cron { clock, days, follows_elapsed_time: paced(minute) || paced(hour) })
            }
            _ => Err(format!(
                "{} has {} fields; write five (minute hour day month weekday), or six or seven \
                 (second minute hour day month weekday year), such as `30 2 * * MON-FRI`",
                quoted(expression),
                fields.len()
            )),
        }
    }
}

fn looks_like_command(field: &str) -> bool {
    field
        .trim_start_matches(['.', '~'])
        .strip_prefix('/')
        .is_some_and(|path| path.starts_with(char::is_alphabetic))
}

fn expand_word(word: &str) -> Result<&'static str, String> {
    match word.to_ascii_lowercase().as_str() {
        "@yearly" | "@annually" => Ok("0 0 1 1 *"),
        "@monthly" => Ok("0 0 1 * *"),
        "@weekly" => Ok("0 0 * * 0"),
        "@daily" | "@midnight" => Ok("0 0 * * *"),
        "@hourly" => Ok("0 * * * *"),
        "@reboot" => Err("`@reboot` means nothing in a cluster; `delay: 0s` keeps a task running".to_owned()),
        _ => Err(format!(
            "unknown shorthand {}; use @hourly, @daily, @weekly, @monthly or @yearly, or the field `every`",
            quoted(word)
        )),
    }
}

fn parse_clock([second, minute, hour, month, year]: [&str; 5]) -> Result<Clock, String> {
    let (seconds, minutes, hours) = (SECOND.set(second)?, MINUTE.set(minute)?, HOUR.set(hour)?);
    let mut clock = Clock { seconds, minutes, hours, months: MONTH.set(month)?, years: EVERY_YEAR };
    if year != "*" {
        clock.years = [0; 3];
        for part in year.split(',') {
            for index in YEAR.expand(part)?.map(|year| (year - FIRST_YEAR) as usize) {
                clock.years[index / 64] |= 1 << (index % 64);
            }
        }
    }
    Ok(clock)
}

/// Refuses six fields with no `?` whose weekday Spring and Quartz would read differently.
fn refuse_numbered_weekday(fields: &[&str]) -> Result<(), String> {
    let weekday = fields[5];
    let is_numbered = |part: &str| {
        let days = part.split(['#', '/']).next().unwrap_or(part);
        days.contains(|c: char| c.is_ascii_digit()) || part.starts_with("*/")
    };
    if !weekday.split(',').any(is_numbered) {
        return Ok(());
    }
    let (time, month) = (fields[..3].join(" "), fields[4]);
    let name = |days: u32| Weekday::from_sunday(days).name()[..3].to_ascii_uppercase();
    let mut named = String::new();
    for character in weekday.chars() {
        match character.to_digit(8).filter(|_| !named.ends_with(['#', '/'])) {
            Some(days) => named.push_str(&name(days)),
            // Spring's week begins on Monday.
            None if character == '*' => named.push_str("MON-SUN"),
            None => named.push(character),
        }
    }
    Days::unix("*", weekday)?;
    let spring = format!("write `{time} * {month} {named}` for Spring's meaning");
    let quartz = match Days::quartz("?", weekday) {
        Ok(_) => format!(", or `{time} ? {month} {weekday}` for Quartz's"),
        Err(_) => String::new(),
    };
    Err(format!(
        "weekday `{weekday}` is ambiguous, as 1 is Monday in Spring and Sunday in Quartz; {spring}{quartz}"
    ))
}
