//! Named sets of days, shared by the jobs of a namespace. A calendar only removes instants from a schedule.

use std::sync::Arc;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::error::{JobError, ensure, quoted};
use super::forms::{Forms, deserialize_forms, schema};
use super::moment::{abbreviates, parse_date};
use super::spec::default_name;
use super::validate::{check_name, check_size};

/// The days on which a job may fire: `weekdays`, less `holidays`, plus `extra_days`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a calendar: a map with `name`")]
pub struct Calendar {
    /// Unique in the namespace.
    pub name: Arc<str>,
    #[serde(default = "default_name")]
    pub namespace: Arc<str>,
    /// All seven, unless given.
    #[serde(default = "every_weekday")]
    pub weekdays: Vec<Weekday>,
    /// Days that are left out.
    #[serde(default)]
    pub holidays: Vec<DateRange>,
    /// Days that count whatever their weekday, even within a holiday.
    #[serde(default)]
    pub extra_days: Vec<DateRange>,
}

fn every_weekday() -> Vec<Weekday> {
    (1..=7).map(Weekday::from_sunday).collect()
}

impl Default for Calendar {
    fn default() -> Calendar {
        Calendar::new("")
    }
}

impl Calendar {
    /// A calendar of every day.
    pub fn new(name: impl Into<Arc<str>>) -> Calendar {
        let (holidays, extra_days) = (Vec::new(), Vec::new());
        Calendar {
            name: name.into(),
            namespace: default_name(),
            weekdays: every_weekday(),
            holidays,
            extra_days,
        }
    }

    pub fn validate(&self) -> Result<(), JobError> {
        check_name("name", &self.name)?;
        check_name("namespace", &self.namespace)?;
        let has_days = !self.weekdays.is_empty() || !self.extra_days.is_empty();
        ensure(has_days, "weekdays", "the calendar has no day at all; give `weekdays` or `extra_days`")?;
        check_size(self)
    }
}

/// A day of the week, written by name because numbers start on different days in different places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weekday(u8);

impl Weekday {
    const NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

    /// The weekday this many days after a Sunday.
    pub fn from_sunday(days: u32) -> Weekday {
        Weekday((days % 7) as u8)
    }

    pub fn days_from_sunday(self) -> u32 {
        self.0.into()
    }

    pub fn name(self) -> &'static str {
        Weekday::NAMES[usize::from(self.0)]
    }
}

impl Forms for Weekday {
    const EXPECTED: &'static str = "a weekday: mon, tue, wed, thu, fri, sat or sun";

    fn from_text(text: &str) -> Result<Weekday, String> {
        let days = Weekday::NAMES.iter().position(|name| abbreviates(text, name));
        days.map(|days| Weekday(days as u8))
            .ok_or_else(|| format!("{} is not {}", quoted(text), Self::EXPECTED))
    }
}

impl Serialize for Weekday {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name()[..3].to_ascii_lowercase())
    }
}

/// One day, or the days from `first` through `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DateRange {
    first: Date,
    last: Date,
}

impl DateRange {
    pub fn first(self) -> Date {
        self.first
    }

    pub fn last(self) -> Date {
        self.last
    }
}

impl Forms for DateRange {
    const EXPECTED: &'static str = "a date, or a range such as 2027-10-01..2027-10-07";

    fn from_text(text: &str) -> Result<DateRange, String> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let range = DateRange { first: parse_date(first)?, last: parse_date(last)? };
        if range.first <= range.last { Ok(range) } else { Err(format!("{} runs backwards", quoted(text))) }
    }
}

impl Serialize for DateRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.first == self.last {
            serializer.collect_str(&self.first)
        } else {
            serializer.collect_str(&format_args!("{}..{}", self.first, self.last))
        }
    }
}

deserialize_forms!(Weekday, DateRange);
schema!(Weekday, {"type": "string", "examples": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]});
schema!(DateRange, {"type": "string", "examples": ["2027-01-01", "2027-10-01..2027-10-07"]});
