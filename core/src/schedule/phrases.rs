//! The words for schedules, in each language. `{}` marks where a value goes.

use crate::job::{Weekday, month_name};

/// A language in which schedules can be described.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    English,
    Chinese,
}

impl Language {
    pub(super) fn pick<T>(self, english: T, chinese: T) -> T {
        match self {
            Language::English => english,
            Language::Chinese => chinese,
        }
    }

    pub(super) fn say(self, english: &str, chinese: &str, value: impl std::fmt::Display) -> String {
        self.pick(english, chinese).replacen("{}", &value.to_string(), 1)
    }

    pub(super) fn weekday(self, days_from_sunday: u32) -> String {
        let chinese = ["周日", "周一", "周二", "周三", "周四", "周五", "周六"][days_from_sunday as usize % 7];
        self.pick(Weekday::from_sunday(days_from_sunday).name(), chinese).to_owned()
    }

    pub(super) fn month(self, month: u32) -> String {
        self.pick(month_name(month).to_owned(), format!("{month}月"))
    }

    /// `a, b and c`
    pub(super) fn list(self, items: &[String]) -> String {
        match (self, items) {
            (Language::English, [most @ .., last]) if !most.is_empty() => {
                format!("{} and {last}", most.join(", "))
            }
            _ => items.join("、"),
        }
    }

    /// Rising values as a list, with three or more in a row as a range.
    pub(super) fn ranges(self, values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> String {
        let values: Vec<u32> = values.collect();
        let mut items = Vec::new();
        for run in values.chunk_by(|a, b| a + 1 == *b) {
            match run {
                [first, _, .., last] => items.push([name(*first), name(*last)].join(self.pick(" to ", "至"))),
                _ => items.extend(run.iter().map(|value| name(*value))),
            }
        }
        self.list(&items)
    }
}
