//! A calendar in the form that answers quickly whether a day counts.

use jiff::civil::Date;

use crate::job::{Calendar, DateRange};

#[derive(Clone, Debug)]
pub(super) struct OpenDays {
    weekdays: u8,
    holidays: Ranges,
    extra_days: Ranges,
}

impl OpenDays {
    pub fn new(calendar: &Calendar) -> OpenDays {
        OpenDays {
            weekdays: calendar.weekdays.iter().fold(0, |set, weekday| set | 1 << weekday.days_from_sunday()),
            holidays: Ranges::new(&calendar.holidays),
            extra_days: Ranges::new(&calendar.extra_days),
        }
    }

    pub fn contains(&self, date: Date) -> bool {
        let is_usual = self.weekdays >> date.weekday().to_sunday_zero_offset() & 1 == 1;
        (is_usual && !self.holidays.contains(date)) || self.extra_days.contains(date)
    }
}

/// First and last days, in order and without overlap.
#[derive(Clone, Debug)]
struct Ranges(Box<[(Date, Date)]>);

impl Ranges {
    fn new(ranges: &[DateRange]) -> Ranges {
        let mut ranges: Vec<_> = ranges.iter().map(|range| (range.first(), range.last())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        Ranges(ranges.into())
    }

    fn contains(&self, date: Date) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < date)).is_some_and(|(first, _)| *first <= date)
    }
}
