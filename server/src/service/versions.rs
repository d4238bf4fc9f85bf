//! A job's earlier definitions, and going back to one.

use sched_core::job::{JobFile, JobSpec};
use sched_core::message::Apply;
use sched_core::model::Job;
use sched_core::planner::find_job;
use sched_proto as proto;

use super::apply::{Prepared, applied};
use super::{Result, Session, diff, present};
use crate::auth::Need;
use crate::error::ApiError;
use crate::history::{Change, ChangeKind, View};

impl Session {
    pub async fn list_versions(&self, request: proto::ListVersionsRequest) -> Result<proto::VersionList> {
        let state = self.read(Need::View).await?;
        let (namespace, grant) = (self.namespace(&request.namespace)?, self.grant.clone());
        self.query(move |view| {
            let (mut versions, mut previous) = (Vec::new(), None);
            for change in definitions(view, find_job(&state, &namespace, &request.name)?)? {
                let spec = present::visible(&grant, &change.spec()?).into_owned();
                versions.push(proto::Version {
                    version: change.version,
                    at: Some(present::time(change.place.at)),
                    by: change.by.to_string(),
                    source: change.source.as_str().into(),
                    definition: Some(proto::Json::of(&spec.to_value())),
                    fields: previous.map(|previous| diff::fields(&previous, &spec)).unwrap_or_default(),
                });
                previous = Some(spec);
            }
            versions.reverse();
            Ok(proto::VersionList { versions })
        })
        .await
    }

    pub async fn rollback_job(&self, request: proto::RollbackRequest) -> Result<proto::ApplyReply> {
        let state = self.read(Need::Operate).await?;
        let (namespace, asked) = (self.namespace(&request.namespace)?, self.ask("rollback", &request));
        if !request.dry_run
            && let Some(reply) = asked.remembered(&state)?
        {
            return Ok(applied(&reply, Vec::new()));
        }
        let seen = state.clone();
        let prepared = self.query(move |view| {
            let job = find_job(&seen, &namespace, &request.name)?;
            let version = match request.version {
                None if job.version == 1 => {
                    return Err(ApiError::invalid(format!("job {:?} has only one version", request.name)));
                }
                version => version.unwrap_or(job.version - 1),
            };
            let spec = spec_of(view, job, version)?;
            spec.validate().map_err(|error| ApiError {
                job: Some(spec.name.to_string()),
                ..ApiError::invalid(format!("job {:?}: {error}", spec.name))
            })?;
            let apply = Apply {
                file: JobFile { jobs: vec![spec], ..JobFile::default() },
                source: job.source,
                // "The version before" means nothing once someone else has edited the job.
                expect_version: Some(job.version),
                ..Apply::default()
            };
            let title = format!("rolled back to version {version}");
            Ok(Prepared { asked, apply, dry_run: request.dry_run, described: 1, title })
        });
        self.submit(state, prepared.await?).await
    }
}

/// The changes that gave the job its versions, oldest first.
fn definitions(view: &View, job: &Job) -> Result<Vec<Change>> {
    let mut changes = view.changes(job.id)?;
    changes.retain(|change| change.kind() == ChangeKind::Defined && change.version <= job.version);
    changes.sort_by_key(|change| change.version);
    Ok(changes)
}

/// The job's definition at one version.
pub fn spec_of(view: &View, job: &Job, version: u32) -> Result<JobSpec> {
    if version == job.version {
        return Ok(JobSpec::clone(&job.spec));
    }
    let definitions = definitions(view, job)?;
    let Some(change) = definitions.iter().rfind(|change| change.version == version) else {
        let oldest = definitions.first().map_or(job.version, |change| change.version);
        return Err(ApiError::not_found(format!(
            "job {:?} has no version {version}; history has its versions {oldest} to {}",
            job.spec.name, job.version
        )));
    };
    Ok(change.spec()?)
}
