//! A job's instants: its rhythm, cut to its window and its calendar. Times here are in milliseconds.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::open_days::OpenDays;
use super::tally::Tally;
use super::zoned;
use crate::job::cron::Cron;
use crate::job::{Calendar, JobError, JobSpec, Zone};
use crate::limits;
use crate::time::{Span, WallTime};

/// Everything that decides a job's instants, so that jobs with equal keys can share one [`Timetable`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimetableKey {
    cron: Option<Arc<str>>,
    every: Option<Span>,
    zone: Zone,
    /// `at`, `starts` and `ends`.
    times: [Option<Box<WallTime>>; 3],
    /// The calendar's namespace and name.
    calendar: Option<Box<(Arc<str>, Arc<str>)>>,
}

impl TimetableKey {
    /// None for a job with no schedule.
    pub fn of(job: &JobSpec) -> Option<TimetableKey> {
        job.has_schedule().then(|| TimetableKey {
            cron: job.cron.clone(),
            every: job.every,
            zone: job.timezone.clone(),
            times: [job.at.clone(), job.starts.clone(), job.ends.clone()],
            calendar: job.calendar.clone().map(|name| Box::new((job.namespace.clone(), name))),
        })
    }

    /// Whether this is the job's key, without building that.
    pub fn matches(&self, job: &JobSpec) -> bool {
        let calendar = self.calendar.as_deref().map(|(namespace, name)| (namespace, name));
        job.has_schedule()
            && (&self.cron, self.every, &self.zone) == (&job.cron, job.every, &job.timezone)
            && self.times.each_ref() == [&job.at, &job.starts, &job.ends]
            && calendar == job.calendar.as_ref().map(|name| (&job.namespace, name))
    }
}

#[derive(Clone, Debug)]
enum Rhythm {
    Cron(Cron),
    /// `origin` and every multiple of `period` from it.
    Steady {
        origin: i64,
        period: i64,
    },
}

/// A compiled schedule.
#[derive(Clone, Debug)]
pub struct Timetable {
    rhythm: Rhythm,
    zone: TimeZone,
    earliest: i64,
    latest: i64,
    open_days: Option<Box<OpenDays>>,
}

fn divide_up(dividend: i64, divisor: i64) -> i64 {
    -(-dividend).div_euclid(divisor)
}

impl Timetable {
    /// `calendar` is the one that the job names, if it names one.
    pub fn compile(job: &JobSpec, calendar: Option<&Calendar>) -> Result<Timetable, JobError> {
        let starts = job.starts.as_deref().map_or(0, |starts| starts.0.clamp(0, limits::LAST_INSTANT.0 + 1));
        let ends = job.ends.as_deref().map_or(limits::LAST_INSTANT, |ends| limits::LAST_INSTANT.min(*ends)).0;
        let (earliest, latest) =
            job.at.as_deref().map_or((starts, ends), |at| (starts.max(at.0), ends.min(at.0)));
        let rhythm = match (&job.cron, job.every) {
            (Some(cron), _) => Rhythm::Cron(Cron::parse(cron).map_err(|cause| JobError::new("cron", cause))?),
            (None, Some(every)) => {
                let period = every.clamp(limits::EVERY_MIN, limits::SPAN_MAX).as_millis() as i64;
                Rhythm::Steady { origin: starts, period }
            }
            // A `delay` job may fire at any moment, and an `at` job's window is one moment long.
            _ if job.has_schedule() => Rhythm::Steady { origin: 0, period: 1 },
            _ => {
                return Err(JobError::new(
                    "",
                    "the job has no schedule; add `cron`, `every`, `delay` or `at`",
                ));
            }
        };
        let open_days = match (&job.calendar, calendar) {
            (None, _) => None,
            (Some(_), Some(calendar)) => Some(Box::new(OpenDays::new(calendar))),
            (Some(name), None) => {
                let cause = format!("there is no calendar `{name}`; define it under `calendars`");
                return Err(JobError::new("calendar", cause));
            }
        };
        let zone = job.timezone.rules().map_err(|cause| JobError::new("timezone", cause))?;
        Ok(Timetable { rhythm, zone, earliest, latest, open_days })
    }

    /// The first instant that is strictly later than `time`.
    pub fn next_after(&self, time: WallTime) -> Option<WallTime> {
        let mut from = time.0.saturating_add(1).max(self.earliest);
        while from <= self.latest {
            let instant = self.first_from(from).filter(|instant| *instant <= self.latest)?;
            if self.is_open(instant) {
                return Some(WallTime(instant));
            }
            from = self.next_day(instant);
        }
        None
    }

    /// The instants that are strictly later than `time`, in order.
    pub fn instants_after(&self, time: WallTime) -> impl Iterator<Item = WallTime> {
        std::iter::successors(self.next_after(time), |instant| self.next_after(*instant))
    }

    /// How many instants lie in `first..=through`, and the last of them. `first` must be one.
    pub fn count_through(&self, first: WallTime, through: WallTime) -> (u64, WallTime) {
        let mut total = Tally { count: 1, last: first.0 };
        let mut from = first.0.saturating_add(1).max(self.earliest);
        let until = through.0.min(self.latest) + 1;
        while from < until {
            let end = if self.open_days.is_some() { self.next_day(from).min(until) } else { until };
            if self.is_open(from) {
                total.extend(self.tally(from, end));
            }
            from = end;
        }
        (total.count, WallTime(total.last))
    }

    fn first_from(&self, from: i64) -> Option<i64> {
        match &self.rhythm {
            Rhythm::Cron(cron) => Some(zoned::first_from(cron, &self.zone, divide_up(from, 1000))? * 1000),
            Rhythm::Steady { origin, period } => Some(origin + divide_up(from - origin, *period) * period),
        }
    }

    fn tally(&self, from: i64, until: i64) -> Tally {
        match &self.rhythm {
            Rhythm::Cron(cron) => {
                let seconds = zoned::tally(cron, &self.zone, divide_up(from, 1000), divide_up(until, 1000));
                Tally { last: seconds.last * 1000, ..seconds }
            }
            Rhythm::Steady { origin, period } => {
                let (passed, reached) =
                    (divide_up(from - origin, *period), divide_up(until - origin, *period));
                Tally { count: (reached - passed) as u64, last: origin + (reached - 1) * period }
            }
        }
    }

    fn is_open(&self, time: i64) -> bool {
        let date = || self.zone.to_datetime(WallTime(time).timestamp()).date();
        self.open_days.as_ref().is_none_or(|days| days.contains(date()))
    }

    /// The start of the following day in the job's zone. It is later than `time` even where clocks go back.
    fn next_day(&self, time: i64) -> i64 {
        let date = self.zone.to_datetime(WallTime(time).timestamp()).date();
        let Ok(tomorrow) = date.tomorrow() else { return i64::MAX };
        let midnight = self.zone.to_ambiguous_timestamp(tomorrow.into());
        let passes = [midnight.compatible(), midnight.later()].into_iter().flatten();
        passes.map(|start| start.as_millisecond()).find(|start| *start > time).unwrap_or(i64::MAX)
    }
}
