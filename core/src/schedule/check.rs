//! Finding schedules that never fire while the lines of their files are still known.

use std::collections::{HashMap, HashSet};

use super::timetable::{Timetable, TimetableKey};
use crate::job::{Fault, FileError, JobError, JobSpec, Loader};
use crate::time::WallTime;

/// Refuses jobs whose schedule can have no instant after `now`.
///
/// A job with `at` or `ends` is meant to run out, and may already have done so in the cluster, so it is refused
/// only if it never had an instant. One whose calendar is not in these files is judged without it.
pub fn check_fires(loaded: &Loader, now: WallTime) -> Result<(), FileError> {
    let calendars =
        loaded.file.calendars.iter().map(|calendar| ((&calendar.namespace, &calendar.name), calendar));
    let calendars: HashMap<_, _> = calendars.collect();
    let mut firing = HashSet::new();
    FileError::check(loaded.file.jobs.iter().filter_map(|job| {
        let key = TimetableKey::of(job).filter(|key| !firing.contains(key))?;
        let calendar = job.calendar.as_ref().and_then(|name| calendars.get(&(&job.namespace, name)).copied());
        let timetable = match (&job.calendar, calendar) {
            (Some(_), None) => Timetable::compile(&JobSpec { calendar: None, ..job.clone() }, None),
            _ => Timetable::compile(job, calendar),
        };
        let since = if job.at.is_some() || job.ends.is_some() { WallTime(-1) } else { now };
        let error = match timetable.map(|timetable| timetable.next_after(since)) {
            Ok(Some(_)) => {
                firing.insert(key);
                return None;
            }
            Ok(None) => never_fires(job),
            Err(error) => error,
        };
        let place = loaded.locate(&job.namespace, &job.name, &error.field)?;
        Some(Fault { place, subject: format!("job `{}`", job.name), error })
    }))
}

fn never_fires(job: &JobSpec) -> JobError {
    let fields = [("cron", job.cron.is_some()), ("every", job.every.is_some()), ("at", job.at.is_some())];
    let field = fields.iter().find(|(_, is_given)| *is_given).map_or("delay", |(field, _)| field);
    let remedy = match (&job.calendar, job.starts.is_some() || job.ends.is_some()) {
        (Some(_), _) => "check it against its calendar, `starts` and `ends`",
        (None, true) => "check it against `starts` and `ends`",
        (None, false) => "no date to come matches its day, month and year",
    };
    JobError::new(field, format!("the schedule never fires; {remedy}"))
}
