//! The operator's calls, through the admin client, each recorded from its first try to its last.

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sched_client::{Admin, AdminError};
use sched_proto::{
    ApplyRequest, Changed, GetJobRequest, JobTarget, Json, ListRunsRequest, Opened, PublishRequest,
    RunTarget, TriggerRequest,
};
use serde_json::{Value, json};

use super::process::{now, sleep, within};
use super::rig::{PATIENCE, Rig};
use super::rows;
use crate::evidence::{Answer, Call, Definition, Ms, Operation, Params, Run};
use crate::workload::Workload;

/// Calls on one job that are left unknown, rather than tried until there is an answer. Each doubles the checker's
/// search.
const UNKNOWN_CALLS: usize = 4;
/// Calls that may be open at once, for the same reason.
const OPEN_CALLS: usize = 6;

impl Rig {
    /// Creates the jobs with one apply.
    pub async fn put(&self, jobs: &[Definition]) -> Result<()> {
        let (began, admin) = (now(), self.admin.with_request_id(format!("put-{}", jobs[0].work.tag)));
        let is_answer = |reply: &Result<_, _>| matches!(reply, Ok(_) | Err(AdminError::Refused { .. }));
        let reply =
            within(PATIENCE, async || Some(admin.apply(apply(jobs, None)).await).filter(is_answer)).await;
        let created = reply.context("the cluster did not answer")??.created;
        ensure!(created as usize == jobs.len(), "only {created} of the jobs were created");
        let calls = &mut self.evidence().calls;
        for job in jobs {
            let operation = Operation::Put { definition: job.clone().into(), expect_version: None };
            let (id, job) = (calls.len() as u64, job.name.clone());
            calls.push(Call { id, job, operation, began, ended: now(), answer: Answer::Created });
        }
        Ok(())
    }

    /// Makes a call, trying until there is an answer.
    pub async fn call(&self, job: &str, operation: Operation) -> Answer {
        self.call_within(PATIENCE, job.into(), operation).await
    }

    async fn call_within(&self, patience: Ms, job: String, operation: Operation) -> Answer {
        let call = {
            let (calls, began) = (&mut self.evidence().calls, now());
            let call =
                Call { id: calls.len() as u64, job, operation, began, ended: began, answer: Answer::Unknown };
            calls.push_mut(call).clone()
        };
        let (admin, mut unanswered) =
            (self.admin.with_request_id(format!("call-{}", call.id)), Answer::refused("no_quorum"));
        let try_once = async || match perform(&admin, &call).await {
            Ok(answer) => Some(answer),
            Err(AdminError::Refused { code, .. }) if unanswered != Answer::Unknown || !is_passing(&code) => {
                Some(Answer::refused(&code))
            }
            Err(AdminError::OutcomeUnknown { .. }) => {
                unanswered = Answer::Unknown;
                None
            }
            Err(_) => None,
        };
        let answer = within(patience, try_once).await.unwrap_or(unanswered);
        let recorded = &mut self.evidence().calls[call.id as usize];
        (recorded.ended, recorded.answer) = (now(), answer.clone());
        answer
    }

    /// Makes the workload's calls, several at once, until the given time.
    pub(super) async fn operate(&self, workload: &mut Workload, until: Ms) {
        let (mut open, mut next) = (FuturesUnordered::new(), now());
        let (mut look, mut recent) = (Box::pin(self.look()), Vec::new());
        while now() < until || !open.is_empty() {
            tokio::select! {
                Some(_) = open.next() => {}
                runs = &mut look => (look, recent) = (Box::pin(self.look()), runs),
                () = sleep(next - now()), if open.len() < OPEN_CALLS && now() < until => {
                    let (job, operation) = workload.next(now(), &recent);
                    let is_unknown = |call: &&Call| call.job == job && call.answer == Answer::Unknown;
                    let gives_up = self.evidence().calls.iter().filter(is_unknown).count() < UNKNOWN_CALLS;
                    open.push(self.call_within(if gives_up { 0 } else { PATIENCE }, job, operation));
                    next = workload.next_time(now());
                }
            }
        }
    }

    /// The newest runs, as the cluster shows them a moment from now.
    async fn look(&self) -> Vec<Run> {
        sleep(700).await;
        let listed =
            self.admin.list_runs(ListRunsRequest { attempts: true, limit: 20, ..Default::default() }).await;
        let runs: Vec<Run> = listed.unwrap_or_default().runs.into_iter().map(rows::run).collect();
        self.evidence().sightings.extend(runs.clone());
        runs
    }
}

/// Whether a refusal is about the node's condition, and so says nothing of an earlier try.
fn is_passing(code: &str) -> bool {
    matches!(code, "busy" | "history_incomplete")
}

fn apply(jobs: &[Definition], expect_version: Option<u32>) -> ApplyRequest {
    let jobs: Vec<Value> = jobs.iter().map(Definition::to_json).collect();
    ApplyRequest {
        file: Some(Json { text: json!({"jobs": jobs}).to_string() }),
        expect_version,
        ..Default::default()
    }
}

async fn perform(admin: &Admin, call: &Call) -> Result<Answer, AdminError> {
    let (name, params) = (call.job.clone(), Some(Json { text: Params::of_call(call.id) }));
    let target = JobTarget { name: name.clone(), ..JobTarget::default() };
    let (changed, opened) =
        (|reply: Changed| Answer::counted(0, reply.changed), |reply: Opened| Answer::Opened(reply.runs));
    Ok(match &call.operation {
        Operation::Put { definition, expect_version } => {
            let reply = admin.apply(apply(std::slice::from_ref(definition), *expect_version)).await?;
            Answer::counted(reply.created, reply.changed)
        }
        Operation::Pause => changed(admin.pause_jobs(target).await?),
        Operation::Resume => changed(admin.resume_jobs(target).await?),
        Operation::Delete => changed(admin.delete_jobs(target).await?),
        Operation::Get => {
            let job = admin.get_job(GetJobRequest { name, ..GetJobRequest::default() }).await?;
            let definition: Value =
                serde_json::from_str(&job.definition.unwrap_or_default().text).unwrap_or_default();
            let tag = Params::parse(&definition["params"].to_string()).work.tag;
            Answer::Job { version: job.version, paused: job.paused, tag }
        }
        Operation::Trigger => {
            opened(admin.trigger_jobs(TriggerRequest { name, params, ..Default::default() }).await?)
        }
        Operation::Publish => {
            opened(admin.publish_event(PublishRequest { name, payload: params, ..Default::default() }).await?)
        }
        Operation::Cancel { run } => changed(admin.cancel_run(RunTarget { id: *run }).await?),
        Operation::Retry { run } => opened(admin.retry_run(RunTarget { id: *run }).await?),
    })
}
