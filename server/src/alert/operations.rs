//! The service's operations on alerts.

use sched_core::id::{JobId, RunId};
use sched_core::job::{JobSpec, Target};
use sched_core::planner::find_channel;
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

    pub async fn list_channels(&self, request: proto::ListSharedRequest) -> Result<proto::ChannelList> {
        let state = self.read(Need::View).await?;
        let (page, next_cursor) = self.page_of(state.channels(), &request, |it| (&it.namespace, &it.name))?;
        let channels = page.iter().map(|channel| proto::Channel {
            name: channel.name.to_string(),
            namespace: channel.namespace.to_string(),
            kind: channel.target().map_or("", Target::kind).into(),
            default: channel.default,
            delivery_error: delivery_error_of(&state, &channel.namespace, &channel.name),
        });
        Ok(proto::ChannelList { channels: channels.collect(), next_cursor })
    }

    pub async fn test_alert(&self, request: proto::TestAlertRequest) -> Result<proto::Empty> {
        let named = self.named(&request.namespace, "channel", &request.channel)?;
        let channel = find_channel(&self.read(Need::Operate).await?, &named)?.clone();
        let notice = Notice {
            namespace: named.namespace.to_string(),
            channel: request.channel,
            test: true,
            ..Notice::default()
        };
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
