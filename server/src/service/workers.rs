//! Listing workers, and draining them.

use std::collections::HashMap;

use sched_core::id::WorkerId;
use sched_core::job::nearest;
use sched_core::message::Request;
use sched_core::model::Worker;
use sched_core::planner::Presence;
use sched_core::state::State;
use sched_proto as proto;

use super::present::{self, counted};
use super::{Result, Session, jobs, page};
use crate::auth::Need;
use crate::error::ApiError;

impl Session {
    pub async fn list_workers(&self, request: proto::ListWorkersRequest) -> Result<proto::WorkerList> {
        let state = self.read(Need::View).await?;
        let (scope, presence) = (self.scope(&request.namespace)?, self.presence().await?);
        self.compute(move || {
            let after = page::resume(&request.cursor)?.map_or(0, |last: u64| last.saturating_add(1));
            let workers =
                state.workers().range(WorkerId(after)..).map(|(_, worker)| worker).filter(|worker| {
                    scope.covers(&worker.namespace) && (request.app.is_empty() || *worker.app == *request.app)
                });
            let workers = workers.map(|worker| describe(&state, worker, presence.get(&worker.id)));
            let (workers, next_cursor) =
                page::cut(workers, page::size(request.limit, page::USUAL_SIZE), |one| one.id)?;
            Ok(proto::WorkerList { workers, next_cursor })
        })
        .await
    }

    /// What only the leader knows about each worker.
    pub(super) async fn presence(&self) -> Result<HashMap<WorkerId, Presence>> {
        let known = if self.local { Vec::new() } else { self.service.cluster.presence().await? };
        Ok(known.into_iter().map(|presence| (presence.worker, presence)).collect())
    }

    pub async fn drain_workers(&self, request: proto::WorkerTarget) -> Result<proto::Changed> {
        self.set_drained("drained", request, true).await
    }

    pub async fn resume_workers(&self, request: proto::WorkerTarget) -> Result<proto::Changed> {
        self.set_drained("resumed", request, false).await
    }

    async fn set_drained(
        &self,
        verb: &str,
        request: proto::WorkerTarget,
        drained: bool,
    ) -> Result<proto::Changed> {
        let state = self.read(Need::Operate).await?;
        let (scope, asked) =
            (self.scope(&request.namespace)?, self.ask(&format!("{verb} workers"), &request));
        if let Some(reply) = asked.remembered(&state)? {
            return Ok(present::changed(&reply));
        }
        let visible = || state.workers().values().filter(|worker| scope.covers(&worker.namespace));
        let by_id = visible().find(|worker| request.worker.parse() == Ok(worker.id.0));
        let by_name: Vec<_> = visible().filter(|worker| *worker.name == *request.worker).collect();
        // A worker that calls itself 7 is meant before the one whose id is 7.
        let workers = if by_name.is_empty() { Vec::from_iter(by_id) } else { by_name };
        let Some(first) = workers.first() else {
            let near = nearest(&request.worker, visible().map(|worker| &*worker.name));
            let remedy = near
                .map_or("`schedctl worker list` shows them".into(), |near| format!("did you mean {near:?}?"));
            return Err(ApiError::not_found(format!(
                "no worker has the name or id {:?}; {remedy}",
                request.worker
            )));
        };
        let job =
            Some(&request.job).filter(|job| !job.is_empty()).map(|job| jobs::name("job", job)).transpose()?;
        let of_job = job.as_ref().map(|job| format!(" for job {job}")).unwrap_or_default();
        let summary =
            format!("{verb} {} named {}{of_job}", counted(workers.len() as u64, "worker"), first.name);
        let namespace = if workers.iter().all(|worker| worker.namespace == first.namespace) {
            &*first.namespace
        } else {
            ""
        };
        let drain =
            Request::Drain { workers: workers.iter().map(|worker| worker.id).collect(), job, drained };
        Ok(present::changed(&self.change(asked, namespace, summary, drain).await?))
    }
}

fn describe(state: &State, worker: &Worker, presence: Option<&Presence>) -> proto::Worker {
    let offer = &worker.offer;
    let condition = match presence {
        Some(Presence { connected: false, .. }) => "disconnected",
        _ if offer.draining => "stopping",
        _ if worker.drained => "drained",
        _ => "active",
    };
    let drained_jobs = worker.drained_jobs.iter().filter_map(|job| state.jobs().get(job));
    proto::Worker {
        id: worker.id.0,
        name: worker.name.to_string(),
        namespace: worker.namespace.to_string(),
        app: worker.app.to_string(),
        state: condition.into(),
        slots: offer.slots,
        busy: presence.map_or(0, |presence| presence.busy),
        handlers: offer.handlers.keys().cloned().collect(),
        commands: offer.commands,
        http: offer.http,
        labels: worker.labels.clone(),
        lease_ms: worker.lease.as_millis(),
        silent_ms: presence.map(|presence| presence.silent_for.as_millis()),
        joined_at: Some(present::time(worker.joined_at)),
        drained_jobs: drained_jobs.map(|job| job.spec.name.to_string()).collect(),
        cpu_millis: offer.cpu_millis,
        memory_bytes: offer.memory_bytes,
    }
}
