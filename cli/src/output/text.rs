//! Values as people read them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sched_client::proto::Time;
use sched_core::job::{DEFAULT_NAME, Zone};
use sched_core::time::Span;

/// Someone's text on one line, with whatever a terminal would act on spelt out.
pub fn line(text: &str) -> String {
    replace_controls(text, &[], |control| control.escape_default().to_string())
}

/// As [`line`], but line ends and tabs stay.
pub fn lines(text: &str) -> String {
    replace_controls(&text.replace("\r\n", "\n"), &['\n', '\t'], |control| {
        control.escape_default().to_string()
    })
}

/// Replaces control characters, and those that reorder the text around them.
pub(super) fn replace_controls(text: &str, kept: &[char], spell: impl Fn(char) -> String) -> String {
    let mut harmless = String::with_capacity(text.len());
    for character in text.chars() {
        let acts =
            character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if acts && !kept.contains(&character) {
            harmless.push_str(&spell(character));
        } else {
            harmless.push(character);
        }
    }
    harmless
}

/// The start of a text's first line, for a table.
pub fn brief(text: &str) -> String {
    const CHARACTERS: usize = 100;
    let start: String = text.lines().next().unwrap_or_default().chars().take(CHARACTERS).collect();
    if start.len() < text.trim_end().len() { start + "..." } else { start }
}

/// A name, with its namespace unless that is the default one.
pub fn qualified(namespace: &str, name: &str) -> String {
    line(&if namespace.is_empty() || namespace == DEFAULT_NAME {
        name.into()
    } else {
        format!("{namespace}/{name}")
    })
}

/// A namespace for a column that is left out when all rows are in the default one.
pub fn namespace_column<'a>(mut namespaces: impl Iterator<Item = &'a String>) -> impl Fn(&str) -> &str {
    let shown = namespaces.any(|namespace| namespace != DEFAULT_NAME);
    move |namespace| if shown { namespace } else { "" }
}

pub fn count(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn labels(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// A moment to the second, in UTC.
pub fn second(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}

/// A moment on the clocks of a job's zone.
pub fn in_zone(time: Time, zone: &str) -> String {
    let zoned = time.timestamp().to_zoned_datetime(Zone::named(zone).rules().unwrap_or(TimeZone::UTC));
    let offset = if zoned.offset().is_zero() { "Z".into() } else { zoned.strftime("%:z").to_string() };
    format!("{}{offset}", zoned.strftime("%a %Y-%m-%d %H:%M:%S%.f"))
}

/// A length of time, in no more detail than its size deserves.
pub fn span(millis: u64) -> String {
    let step = match millis {
        0..1_000 => return format!("{millis}ms"),
        1_000..10_000 => return format!("{}s", (millis / 100) as f64 / 10.0),
        10_000..3_600_000 => 1_000,
        3_600_000..86_400_000 => 60_000,
        _ => 3_600_000,
    };
    Span::from_millis(millis - millis % step).to_string()
}

/// `in 5m` or `2h ago`.
pub fn relative(time: Time) -> String {
    let ahead_ms = time.unix_ms.saturating_sub(Timestamp::now().as_millisecond());
    let distance = span(ahead_ms.unsigned_abs().div_ceil(1000).max(1) * 1000);
    if ahead_ms > 0 { format!("in {distance}") } else { format!("{distance} ago") }
}

pub fn with_relative(time: Time) -> String {
    format!("{} ({})", second(time), relative(time))
}

pub fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_survives() {
        assert_eq!(line("a\u{1b}[2J\u{9b}\r\n\u{202e}备份"), r"a\u{1b}[2J\u{9b}\r\n\u{202e}备份");
        assert_eq!(lines("a\tb\r\nc\rd\u{7}"), "a\tb\nc\\rd\\u{7}");
    }

    #[test]
    fn a_longer_span_has_less_detail() {
        let spans = [7, 1_000, 2_345, 61_500, 3_725_000, 90_500_000].map(span);
        assert_eq!(spans, ["7ms", "1s", "2.3s", "1m1s", "1h2m", "1d1h"]);
    }
}
