//! The two day fields, which together pick days out of any month.

use jiff::civil::Date;

use super::field::{DAY, Field, QUARTZ_WEEKDAY, UNIX_WEEKDAY, members, number};
use crate::job::error::quoted;

/// Sets with bit `n` for the value `n`. Weekdays count from Sunday as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Days {
    /// `15`
    pub dates: u32,
    /// `L` and `L-3`, as days before the last.
    pub before_last: u32,
    /// `15W`
    pub near_dates: u32,
    /// `LW` and `L-3W`
    pub near_before_last: u32,
    /// `FRI`
    pub weekdays: u8,
    /// `FRIL`
    pub last_weekdays: u8,
    /// `FRI#1` to `FRI#5`
    pub nth_weekdays: [u8; 5],
    /// Whether one of the two fields is enough for a day to count. Otherwise it needs both.
    pub either: bool,
}

fn is_open(field: &str) -> bool {
    field == "*" || field == "?"
}

impl Days {
    pub const EVERY_DATE: u32 = u32::MAX - 1;
    pub const EVERY_WEEKDAY: u8 = 0x7f;

    pub(super) fn unix(day: &str, weekday: &str) -> Result<Days, String> {
        let either = !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?']);
        Ok(Days { either, ..Days::parse(day, weekday, &UNIX_WEEKDAY)? })
    }

    pub(super) fn quartz(day: &str, weekday: &str) -> Result<Days, String> {
        let days = Days::parse(day, weekday, &QUARTZ_WEEKDAY)?;
        if is_open(day) || is_open(weekday) {
            return Ok(days);
        }
        Err("with six or seven fields, only one of day of month and weekday may be given; put `?` in the other"
            .to_owned())
    }

    fn parse(day: &str, weekday: &str, numbering: &Field) -> Result<Days, String> {
        let mut days = Days::default();
        for part in if is_open(day) { "*" } else { day }.split(',') {
            days.add_date(part)?;
        }
        for part in if is_open(weekday) { "*" } else { weekday }.split(',') {
            days.add_weekday(part, numbering)?;
        }
        Ok(days)
    }

    fn add_date(&mut self, part: &str) -> Result<(), String> {
        let (day, is_near) = part.strip_suffix('W').map_or((part, false), |day| (day, true));
        if let Some(offset) = day.strip_prefix('L') {
            let before = if offset.is_empty() { Some(0) } else { offset.strip_prefix('-').and_then(number) };
            let refusal = || DAY.refuse(format_args!("{} is not `L`, or `L-1` to `L-30`", quoted(day)));
            let bit = 1 << before.filter(|before| *before <= 30).ok_or_else(refusal)?;
            *(if is_near { &mut self.near_before_last } else { &mut self.before_last }) |= bit;
        } else if is_near {
            self.near_dates |=
                1 << DAY.value(day).map_err(|cause| cause + "; `W` follows one day, as in `15W`")?;
        } else {
            self.dates |= DAY.set(part)? as u32;
        }
        Ok(())
    }

    fn add_weekday(&mut self, part: &str, field: &Field) -> Result<(), String> {
        let bit = |value: u32| 1_u8 << ((value - field.min) % 7);
        if let Some((weekday, nth)) = part.split_once('#') {
            let refusal = || field.refuse("`#` needs a number from 1 to 5 after it, as in `FRI#3`");
            let nth = number(nth).filter(|nth| (1..=5).contains(nth)).ok_or_else(refusal)?;
            self.nth_weekdays[nth as usize - 1] |= bit(field.value(weekday)?);
        } else if part == "L" {
            // Alone it is the last day of the week, which is Saturday.
            self.weekdays |= 1 << 6;
        } else if let Some(weekday) = part.strip_suffix('L') {
            self.last_weekdays |= bit(field.value(weekday)?);
        } else {
            self.weekdays |= field.expand(part)?.fold(0, |set, value| set | bit(value));
        }
        Ok(())
    }

    /// The chosen days in the month of `date`, with bit `n` for day `n`.
    pub fn in_month_of(&self, date: Date) -> u64 {
        let length = date.days_in_month() as u32;
        let first_weekday = date.first_of_month().weekday().to_sunday_zero_offset() as u32;
        let nearest_workday = |day: u32| match (first_weekday + day - 1) % 7 {
            6 if day == 1 => 3,
            6 => day - 1,
            0 if day == length => day - 2,
            0 => day + 1,
            _ => day,
        };
        let from_end = |set: u32| members(set.into()).filter(|back| *back < length).map(|back| length - back);
        let near = members(self.near_dates.into())
            .filter(|day| *day <= length)
            .chain(from_end(self.near_before_last));
        let special = from_end(self.before_last).chain(near.map(nearest_workday));
        let by_date = special.fold(u64::from(self.dates), |set, day| set | 1 << day);

        // The days among the first seven that fall on these weekdays.
        let first_week = |set: u8| ((u64::from(set) * 0x81) >> first_weekday & 0x7f) << 1;
        let every_week = |set: u8| (0..5).fold(0, |days, week| days | first_week(set) << (7 * week));
        let nth = (0..5).fold(0, |days, week| days | first_week(self.nth_weekdays[week]) << (7 * week));
        let by_weekday =
            every_week(self.weekdays) | nth | every_week(self.last_weekdays) & 0x7f << (length - 6);

        let chosen = if self.either { by_date | by_weekday } else { by_date & by_weekday };
        chosen & ((2 << length) - 2)
    }
}
