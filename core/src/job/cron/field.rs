//! One field of an expression: lists of values, ranges and steps.

use super::{FIRST_YEAR, LAST_YEAR};
use crate::job::calendar::Weekday;
use crate::job::error::quoted;
use crate::job::moment::{abbreviates, month_name};

/// The numbers whose bits are set, in rising order.
pub(crate) fn members(set: u64) -> impl Iterator<Item = u32> + Clone {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(u64::trailing_zeros)
}

pub(super) struct Field {
    name: &'static str,
    pub min: u32,
    max: u32,
    /// How many values pass before they repeat.
    cycle: u32,
    /// The name of the value that is this many after `min`.
    word: Option<fn(u32) -> &'static str>,
}

const fn numeric(name: &'static str, min: u32, max: u32) -> Field {
    Field { name, min, max, cycle: max - min + 1, word: None }
}

fn weekday_name(days: u32) -> &'static str {
    Weekday::from_sunday(days).name()
}

pub(super) const SECOND: Field = numeric("second", 0, 59);
pub(super) const MINUTE: Field = numeric("minute", 0, 59);
pub(super) const HOUR: Field = numeric("hour", 0, 23);
pub(super) const DAY: Field = numeric("day of month", 1, 31);
pub(super) const MONTH: Field =
    Field { word: Some(|index| month_name(index + 1)), ..numeric("month", 1, 12) };
pub(super) const YEAR: Field = numeric("year", FIRST_YEAR, LAST_YEAR);
pub(super) const QUARTZ_WEEKDAY: Field = Field { word: Some(weekday_name), ..numeric("weekday", 1, 7) };
pub(super) const UNIX_WEEKDAY: Field = Field { min: 0, ..QUARTZ_WEEKDAY };

pub(super) fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl Field {
    pub fn refuse(&self, cause: impl std::fmt::Display) -> String {
        format!("in the {} field, {cause}", self.name)
    }

    /// One number or name.
    pub fn value(&self, text: &str) -> Result<u32, String> {
        let named =
            || self.word.and_then(|word| (0..self.cycle).find(|index| abbreviates(text, word(*index))));
        let value = number(text).or_else(|| named().map(|index| index + self.min));
        value.filter(|value| (self.min..=self.max).contains(value)).ok_or_else(|| {
            let is_calendar =
                text.strip_suffix('C').is_some_and(|day| day.is_empty() || number(day).is_some());
            if is_calendar {
                return self.refuse("`C` is not supported; name a calendar in the job's `calendar` field");
            }
            let shown = if text.is_empty() { "a missing value".to_owned() } else { quoted(text) };
            let example = self.word.map(|word| format!(" or a name such as {}", word(1)[..3].to_uppercase()));
            let names = example.unwrap_or_default();
            self.refuse(format_args!("{shown} is not a number from {} to {}{names}", self.min, self.max))
        })
    }

    fn step(&self, text: &str) -> Result<u32, String> {
        match number(text) {
            Some(step) if step > self.cycle => Err(self.refuse(format_args!(
                "a step of {step} is longer than the field's {} values, and would start again each time round; \
                 use the job's `every` field for a fixed rate",
                self.cycle
            ))),
            Some(step @ 1..) => Ok(step),
            _ => Err(self.refuse(format_args!("`/` needs a step from 1 to {} after it", self.cycle))),
        }
    }

    /// The values of one item of a list: `*`, `5`, `5-9`, `22-2`, each with or without a step, or `/5`.
    pub fn expand(&self, part: &str) -> Result<impl Iterator<Item = u32> + use<>, String> {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if range == "*" || (range.is_empty() && step.is_some()) => (self.min, self.max),
            None if step.is_some() => (self.value(range)?, self.max),
            None => self.value(range).map(|value| (value, value))?,
        };
        let step = step.map_or(Ok(1), |step| self.step(step))?;
        if last < first && self.min == FIRST_YEAR {
            return Err(self.refuse(format_args!("{} runs backwards", quoted(range))));
        }
        let (min, cycle) = (self.min, self.cycle);
        let last = if last < first { last + cycle } else { last };
        Ok((first..=last).step_by(step as usize).map(move |value| (value - min) % cycle + min))
    }

    /// A whole list, as a set with bit `n` for the value `n`.
    pub fn set(&self, text: &str) -> Result<u64, String> {
        text.split(',')
            .try_fold(0, |set, part| Ok(self.expand(part)?.fold(set, |set, value| set | 1 << value)))
    }
}
