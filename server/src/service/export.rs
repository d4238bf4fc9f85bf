//! Giving jobs back as a job file.

use std::collections::BTreeSet;

use sched_core::job::{JobFile, JobSpec};
use sched_proto as proto;

use super::jobs::jobs_after;
use super::{Result, Session, page, present};
use crate::auth::Need;
use crate::error::{ApiError, Code};

impl Session {
    pub async fn export(&self, request: proto::ExportRequest) -> Result<proto::ExportReply> {
        let state = self.read(Need::View).await?;
        let (scope, grant) = (self.scope(&request.namespace)?, self.grant.clone());
        self.compute(move || {
            let selector = page::selector(&request.selector)?;
            let jobs = || {
                jobs_after(&state, &scope, None)
                    .filter(|job| selector.as_ref().is_none_or(|selector| selector.matches(&job.spec)))
            };
            let used: BTreeSet<&str> = jobs().map(|job| &*job.spec.namespace).collect();
            let wanted =
                |namespace| scope.covers(namespace) && (selector.is_none() || used.contains(namespace));
            let redacted = !grant.may(Need::Operate);
            let calendars = state.calendars().filter(|calendar| wanted(&calendar.namespace));
            let channels = state.channels().filter(|channel| wanted(&channel.namespace));
            let shared = JobFile {
                calendars: calendars.map(|calendar| (**calendar).clone()).collect(),
                channels: channels
                    .map(|one| if redacted { one.redacted() } else { (**one).clone() })
                    .collect(),
                jobs: Vec::new(),
            };
            let jobs = jobs().map(|job| JobSpec {
                paused: job.pause().map(|_| true),
                ..present::visible(&grant, &job.spec).into_owned()
            });
            let text = write(&shared, jobs, proto::ADMIN_MESSAGE_BYTES)?;
            Ok(proto::ExportReply { file: Some(proto::Json { text }), redacted })
        })
        .await
    }
}

/// The JSON of a file without jobs, and these. It is written a job at a time, since all of them as values would take
/// many times the memory of the text, before the limit could be noticed.
fn write(shared: &JobFile, jobs: impl Iterator<Item = JobSpec>, limit: usize) -> Result<String> {
    const END: &str = "]}";
    let mut text = shared.to_value().to_string();
    text.truncate(text.len() - END.len());
    for (index, job) in jobs.enumerate() {
        text.extend((index > 0).then_some(','));
        text += &job.to_value().to_string();
        if text.len() + END.len() >= limit {
            let message = format!(
                "the jobs make more than {} MiB; export them by namespace or by selector",
                limit >> 20
            );
            return Err(ApiError::new(Code::Limit, message));
        }
    }
    Ok(text + END)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_files_own_json_and_stops_at_the_limit() {
        let text =
            "calendars: [{name: c, weekdays: [mon]}]\njobs: [{name: a, handler: h}, {name: b, command: ls}]";
        let file = JobFile::parse(text, "test").unwrap();
        let shared = JobFile { jobs: Vec::new(), ..file.clone() };
        assert_eq!(write(&shared, file.jobs.iter().cloned(), 1 << 20), Ok(file.to_value().to_string()));
        let endless = file.jobs.iter().cloned().cycle();
        assert_eq!(write(&shared, endless, 1 << 20).unwrap_err().code, Code::Limit);
    }
}
