//! The service's operations on alerts.

use sched_core::id::{JobId, RunId};
use sched_core::job::{JobSpec, Target, nearest};
use sched_proto as proto;

use super::incident::{Incident, Status};
use super::notice::{Notice, describe};
use super::send::send;
use super::sweep::delivery_error_of;
use crate::auth::Need;
use crate::error::{ApiError, Code};
use crate::history::{Finished, History};
use crate::service::{Result, Session, page, present};

/// The alerts of a page that quote their failure, since each quotation reads history.
const QUOTED: usize = 100;

/// A channel without its secrets.
pub struct ChannelStatus {
    pub namespace: String,
    pub name: String,
    pub kind: &'static str,
    pub is_default: bool,
    pub delivery_error: Option<String>,
}

impl Session {
    pub async fn list_alerts(&self, request: proto::ListAlertsRequest) -> Result<proto::AlertList> {
        let (state, scope) = (self.read(Need::View).await?, self.scope(&request.namespace)?);
        let (history, now) = (self.service().history().clone(), self.now());
        self.compute(move || {
            let first = page::resume(&request.cursor)?.map_or(0, |last: u64| last.saturating_add(1));
            let firing = Incident::from_job(&state, JobId(first))
                .filter(|(_, incident)| incident.ended_at.is_none() && scope.covers(&incident.namespace));
            let (firing, next_cursor) =
                page::cut(firing, page::size(request.limit, page::USUAL_SIZE), |(job, _)| job.0)?;
            let failure_text = failure_texts(&history);
            let alerts = firing.iter().enumerate().map(|(index, (job, incident))| {
                let error = |channel: &String| {
                    delivery_error_of(&state, &incident.namespace, channel)
                        .map(|error| format!("{channel}: {error}"))
                };
                let failure_text = |run| if index < QUOTED { failure_text(run) } else { None };
                let alert = describe(&state, *job, incident, Status::Firing, now, &failure_text);
                proto::Alert { delivery_error: incident.untold.iter().find_map(error), ..alert }
            });
            Ok(proto::AlertList { alerts: alerts.collect(), next_cursor })
        })
        .await
    }

    pub async fn list_channels(&self) -> Result<Vec<ChannelStatus>> {
        let state = self.read(Need::View).await?;
        let visible = state.channels().filter(|channel| self.grant().covers(&channel.namespace));
        let statuses = visible.take(page::USUAL_SIZE).map(|channel| ChannelStatus {
            namespace: channel.namespace.to_string(),
            name: channel.name.to_string(),
            kind: channel.target().map_or("", Target::kind),
            is_default: channel.default,
            delivery_error: delivery_error_of(&state, &channel.namespace, &channel.name),
        });
        Ok(statuses.collect())
    }

    pub async fn test_alert(&self, request: proto::TestAlertRequest) -> Result<proto::Empty> {
        let (state, namespace) = (self.read(Need::Operate).await?, self.namespace(&request.namespace)?);
        let name = request.channel;
        let Some(channel) = state.channel(&namespace, &name.as_str().into()).cloned() else {
            let names = state
                .channels()
                .filter(|channel| channel.namespace == namespace)
                .map(|channel| &*channel.name);
            let remedy = nearest(&name, names)
                .map_or("declare it under `channels:` in a job file".into(), |near| {
                    format!("did you mean {near:?}?")
                });
            return Err(ApiError::not_found(format!(
                "there is no channel {name:?} in namespace {namespace}; {remedy}"
            )));
        };
        drop(state);
        let notice =
            Notice { namespace: namespace.to_string(), channel: name, test: true, ..Notice::default() };
        send(self.service().cluster(), &channel, &notice).await.map(|()| proto::Empty {}).map_err(|error| {
            let message =
                format!("channel {:?} did not take the message: {error}; check its settings", channel.name);
            ApiError::new(Code::Conflict, message)
        })
    }
}

/// Looks up what failed runs said. It reads the disk, and an alert goes out without the text if that fails.
pub(super) fn failure_texts(history: &History) -> impl Fn(RunId) -> Option<String> + use<> {
    let view = history.view().ok();
    move |id| match view.as_ref()?.run(id).ok()??.finished {
        Finished::Run(run) => present::run(&run, &JobSpec::default()).message,
        Finished::Gap(_) => None,
    }
}
