//! The cluster as a whole: its nodes, its backup, and its two ways out of trouble with time.

use futures_util::{StreamExt, TryStreamExt};
use sched_core::message::Request;
use sched_core::model::Job;
use sched_core::planner::timetable;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_proto as proto;

use super::{Asked, Result, Session, Stream, present};
use crate::auth::Need;

use crate::error::ApiError;

const RANGES_SHOWN: usize = 1000;
/// The longest DNS name, with a port.
const ADDRESS_BYTES: usize = 260;

impl Session {
    pub async fn get_cluster(&self, _: proto::Empty) -> Result<proto::ClusterStatus> {
        self.grant.require(Need::View)?;
        Ok(self.service.cluster.status().await)
    }

    /// Records a request that the log will not show, before it is carried out: afterwards this node may no longer
    /// lead.
    async fn announce(&self, asked: Asked, summary: String) -> Result<()> {
        self.read(Need::Own).await?;
        self.change(asked, "", summary, Request::Audit).await.map(drop)
    }

    pub async fn add_node(&self, request: proto::AddNodeRequest) -> Result<proto::NewNode> {
        self.grant.require(Need::Own)?;
        if request.address.len() > ADDRESS_BYTES {
            return Err(ApiError::invalid("address: it is too long; write it as HOST:PORT"));
        }
        self.announce(
            self.ask("add node", &request),
            format!("asked to add a node at {:?}", request.address),
        )
        .await?;
        Ok(self.service.cluster.add(&request.address).await?)
    }

    pub async fn remove_node(&self, request: proto::RemoveNodeRequest) -> Result<proto::ClusterStatus> {
        let summary = format!("asked to remove node {}", request.id);
        self.announce(self.ask("remove node", &request), summary).await?;
        self.service.cluster.remove(request.id).await?;
        self.get_cluster(proto::Empty {}).await
    }

    pub async fn transfer_leader(
        &self,
        request: proto::TransferLeaderRequest,
    ) -> Result<proto::ClusterStatus> {
        let to = request.to.map_or("another node".into(), |node| format!("node {node}"));
        self.announce(self.ask("transfer", &request), format!("asked to hand leadership to {to}")).await?;
        let leader = self.service.cluster.transfer_leader(request.to).await?;
        Ok(proto::ClusterStatus { leader: Some(leader), ..self.get_cluster(proto::Empty {}).await? })
    }

    pub async fn backup(&self, request: proto::Empty) -> Result<Stream<proto::BackupPiece>> {
        self.announce(self.ask("backup", &request), "asked for a backup".into()).await?;
        let session = self.clone();
        let pieces = self.service.cluster.backup().await?.map_err(ApiError::from).map(move |data| {
            session.require_valid(&session.service.cluster.state())?;
            Ok(proto::BackupPiece { data: data? })
        });
        Ok(pieces.boxed())
    }

    pub async fn reset_time(&self, request: proto::ResetTimeRequest) -> Result<proto::InstantReport> {
        let state = self.read(Need::Own).await?;
        if !request.dry_run {
            self.service.cluster.trust_clock().await?;
        }
        let now = self.service.cluster.wall_clock();
        let fired_early = move |state: &State, job: &Job| {
            let first = Some(job)
                .filter(|job| job.cursor > now)
                .and_then(|job| timetable(state, &job.spec))?
                .next_after(now)?;
            (first <= job.cursor).then_some((first, job.cursor))
        };
        let report = self.report(state, request.dry_run, fired_early).await?;
        if !request.dry_run {
            self.change(self.ask("reset time", &request), "", "reset the time".into(), Request::ResetTime)
                .await?;
        }
        Ok(report)
    }

    pub async fn release(&self, request: proto::ReleaseRequest) -> Result<proto::InstantReport> {
        let (state, now) = (self.read(Need::Own).await?, self.now());
        let may_have_run = move |state: &State, job: &Job| {
            state.counters().held_since?;
            let due = job.next_due.filter(|due| *due <= now && job.pause().is_none());
            let due =
                due.and_then(|first| Some([first, timetable(state, &job.spec)?.count_through(first, now).1]));
            let open = job.runs.iter().filter_map(|run| state.runs().get(run)).map(|open| open.run.instant);
            let instants = open.chain(due.into_iter().flatten());
            instants.clone().min().zip(instants.max())
        };
        let report = self.report(state, request.dry_run, may_have_run).await?;
        if !request.dry_run {
            let summary = format!(
                "released the cluster{}",
                if request.skip { ", skipping what is overdue" } else { "" }
            );
            self.change(self.ask("release", &request), "", summary, Request::Release { skip: request.skip })
                .await?;
        }
        Ok(report)
    }

    async fn report(
        &self,
        state: State,
        dry_run: bool,
        instants: impl Fn(&State, &Job) -> Option<(WallTime, WallTime)> + Send + 'static,
    ) -> Result<proto::InstantReport> {
        self.compute(move || {
            let mut ranges = state.jobs().values().filter_map(|job| Some((job, instants(&state, job)?)));
            let shown = ranges.by_ref().take(RANGES_SHOWN).map(|(job, (first, last))| proto::InstantRange {
                job: job.spec.name.to_string(),
                namespace: job.spec.namespace.to_string(),
                first: Some(present::time(first)),
                last: Some(present::time(last)),
            });
            let shown: Vec<_> = shown.collect();
            Ok(proto::InstantReport { jobs: (shown.len() + ranges.count()) as u32, ranges: shown, dry_run })
        })
        .await
    }
}
