//! How jobs are arranged: their namespaces, and the workflow that `after` links a job into.

use std::collections::{HashMap, HashSet};

use sched_core::job::After;
use sched_core::model::Job;
use sched_core::planner::find_job;
use sched_proto as proto;

use super::{Result, Session, present};
use crate::auth::Need;

/// A larger workflow is cut to the jobs nearest the one asked about.
const WORKFLOW_JOBS: usize = 60;

pub struct Workflow {
    /// Each job with its parents, the one asked about first.
    pub jobs: Vec<(proto::Job, Option<After>)>,
    pub is_cut: bool,
}

impl Session {
    /// The namespaces that have a job, and that the caller may see.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        let state = self.read(Need::View).await?;
        let visible = state.names().keys().filter(|namespace| self.grant.covers(namespace));
        Ok(visible.map(|namespace| namespace.to_string()).collect())
    }

    pub async fn get_workflow(&self, request: proto::GetJobRequest) -> Result<Workflow> {
        let (state, namespace) = (self.read(Need::View).await?, self.namespace(&request.namespace)?);
        self.compute(move || {
            let mut children: HashMap<&str, Vec<&Job>> = HashMap::new();
            for child in state.dependents().filter(|job| job.spec.namespace == namespace) {
                parents(child).for_each(|parent| children.entry(parent).or_default().push(child));
            }
            let first = find_job(&state, &namespace, &request.name)?;
            let (mut jobs, mut seen, mut visited) = (vec![first], HashSet::from([first.id]), 0);
            while let Some(job) = jobs.get(visited).copied().filter(|_| jobs.len() <= WORKFLOW_JOBS) {
                let above = parents(job).filter_map(|name| state.job_named(&namespace, name));
                let below = children.get(&*job.spec.name).into_iter().flatten().copied();
                jobs.extend(above.chain(below).filter(|job| seen.insert(job.id)).take(WORKFLOW_JOBS));
                visited += 1;
            }
            let describe = |job: &&Job| (present::job(job), job.spec.after.as_deref().cloned());
            let is_cut = jobs.len() > WORKFLOW_JOBS;
            Ok(Workflow { jobs: jobs.iter().take(WORKFLOW_JOBS).map(describe).collect(), is_cut })
        })
        .await
    }
}

fn parents(job: &Job) -> impl Iterator<Item = &str> {
    job.spec.after.iter().flat_map(|after| &after.parents).map(|name| &**name)
}
