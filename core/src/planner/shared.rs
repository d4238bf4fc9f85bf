//! Deleting what the jobs of a namespace share: calendars and channels. One stays for as long as a job names it, since
//! without it that job would stop firing, or fail unheard.

use super::Planner;
use super::explain::{find_calendar, find_channel};
use crate::event::{Event, Named};
use crate::job::JobSpec;
use crate::model::{Code, Refusal, Reply};

impl Planner {
    pub(super) fn delete_calendar(&mut self, named: Named) -> Result<Reply, Refusal> {
        find_calendar(self.state(), &named)?;
        self.check_unused(&named, "calendar", |spec| spec.calendar.as_ref() == Some(&named.name.0))?;
        self.journal.emit(Event::CalendarDeleted(named));
        Ok(Reply { deleted: 1, ..Reply::default() })
    }

    pub(super) fn delete_channel(&mut self, named: Named) -> Result<Reply, Refusal> {
        find_channel(self.state(), &named)?;
        self.check_unused(&named, "alert.to", |spec| {
            spec.alert.iter().flat_map(|alert| alert.to.iter().flatten()).any(|to| **to == *named.name)
        })?;
        self.journal.emit(Event::ChannelDeleted(named));
        Ok(Reply { deleted: 1, ..Reply::default() })
    }

    fn check_unused(
        &self,
        named: &Named,
        field: &str,
        uses: impl Fn(&JobSpec) -> bool,
    ) -> Result<(), Refusal> {
        let Some(job) = self.state().jobs_in(&named.namespace).find(|job| uses(&job.spec)) else {
            return Ok(());
        };
        let message = format!(
            "job `{}` uses `{}`; delete the job or change its `{field}` first",
            job.spec.name, named.name
        );
        Err(Refusal::new(Code::Conflict, message))
    }
}
