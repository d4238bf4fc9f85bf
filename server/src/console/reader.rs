//! The person at the browser: their language, zone and theme, and times and numbers as they would write them.

use std::fmt::Display;

use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Html, html};
use sched_core::job::{Zone, parse_time};
use sched_core::schedule::Language;
use sched_proto::Time;

use super::words;
use crate::error::ApiError;

/// What stands for a value that there is none of.
pub const NONE: &str = "–";

#[derive(Clone)]
pub struct Reader {
    pub language: Language,
    /// `light`, `dark`, or `auto` to follow the system.
    pub theme: &'static str,
    pub zone: TimeZone,
    pub now: Timestamp,
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another program on this host may have set a cookie that is not text.
    let pairs =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('=')).next()
}

impl Reader {
    /// The script keeps the person's choices, and the browser's zone, in cookies.
    pub fn of(headers: &HeaderMap) -> Reader {
        let accepted = headers.get(header::ACCEPT_LANGUAGE).and_then(|value| value.to_str().ok());
        let language = cookie(headers, "schedd_language").or(accepted).unwrap_or_default();
        let theme =
            ["light", "dark"].into_iter().find(|theme| cookie(headers, "schedd_theme") == Some(theme));
        let zone = cookie(headers, "schedd_zone").and_then(|name| TimeZone::get(name).ok());
        Reader {
            language: if language.starts_with("zh") { Language::Chinese } else { Language::English },
            theme: theme.unwrap_or("auto"),
            zone: zone.unwrap_or(TimeZone::UTC),
            now: Timestamp::now(),
        }
    }

    /// The text in the reader's language.
    pub fn t<T>(&self, english: T, chinese: T) -> T {
        match self.language {
            Language::English => english,
            Language::Chinese => chinese,
        }
    }

    /// The text in the reader's language, with a value for its `{}`.
    pub fn say(&self, english: &str, chinese: &str, value: impl Display) -> String {
        self.t(english, chinese).replacen("{}", &value.to_string(), 1)
    }

    /// One of the API's words, such as a state or a cause.
    pub fn word<'a>(&self, word: &'a str) -> &'a str {
        self.t(word, words::chinese(word))
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn format(&self, time: Time, pattern: &str) -> String {
        time.timestamp().to_zoned_datetime(self.zone.clone()).strftime(pattern).to_string()
    }

    /// A time that the reader typed, if they did.
    pub fn parse(&self, text: &str) -> Result<Option<Time>, ApiError> {
        let parse = |text| parse_time(text, &Zone::named(self.zone_name())).map_err(ApiError::invalid);
        let time = Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()?;
        Ok(time.map(|time| time.timestamp().into()))
    }

    /// A date and time, with the year only if it is another.
    pub fn time(&self, time: Option<Time>) -> Html {
        self.moment(time, |time| {
            let pattern = match self.format(time, "%Y") == self.format(self.now.into(), "%Y") {
                true => self.t("%b %-d, %H:%M:%S", "%-m月%-d日 %H:%M:%S"),
                false => self.t("%b %-d %Y, %H:%M:%S", "%Y年%-m月%-d日 %H:%M:%S"),
            };
            self.format(time, pattern)
        })
    }

    /// How long ago, or how far ahead.
    pub fn relative(&self, time: Option<Time>) -> Html {
        self.moment(time, |time| match time.unix_ms.saturating_sub(self.now.as_millisecond()) {
            -999..=999 => self.t("now", "现在").into(),
            ahead @ 0.. => self.say("in {}", "{}后", self.units(ahead.unsigned_abs(), 2)),
            ago => self.say("{} ago", "{}前", self.units(ago.unsigned_abs(), 1)),
        })
    }

    pub fn moment(&self, time: Option<Time>, text: impl Fn(Time) -> String) -> Html {
        html! {
            @match time {
                Some(time) => time datetime=(time) title=(self.format(time, "%F %T%.f %:z")) { (text(time)) },
                None => span.faint { (NONE) },
            }
        }
    }

    pub fn duration(&self, millis: Option<u64>) -> String {
        match millis {
            None => NONE.into(),
            Some(millis @ ..1000) => format!("{millis} ms"),
            Some(millis @ ..60_000) => format!("{} s", (millis / 100) as f64 / 10.0),
            Some(millis) => self.units(millis, 2),
        }
    }

    /// A length of time in its largest units.
    fn units(&self, millis: u64, count: usize) -> String {
        let units = [
            (86_400, u64::MAX, "d", "天"),
            (3600, 24, "h", "小时"),
            (60, 60, "m", "分钟"),
            (1, 60, "s", "秒"),
        ];
        let amounts = units.map(|(seconds, wrap, english, chinese)| {
            (millis / 1000 / seconds % wrap, self.t(english, chinese))
        });
        let largest = amounts.into_iter().skip_while(|(amount, _)| *amount == 0).take(count);
        let parts = largest.filter(|(amount, _)| *amount > 0).map(|(amount, unit)| format!("{amount}{unit}"));
        parts.collect::<Vec<_>>().join(self.t(" ", ""))
    }
}

/// A number with its thousands set apart.
pub fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

pub fn bytes(value: u64) -> String {
    let power = (value.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), value as f64 / (1u64 << (10 * power)) as f64)
}
