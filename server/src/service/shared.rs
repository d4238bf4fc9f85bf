//! What the jobs of a namespace share: calendars and channels. Applying a file creates and edits them.

use std::sync::Arc;

use sched_core::event::Named;
use sched_core::message::Request;
use sched_proto as proto;

use super::{Asked, Result, Session, jobs, page, present};
use crate::auth::Need;

impl Session {
    pub async fn list_calendars(&self, request: proto::ListSharedRequest) -> Result<proto::CalendarList> {
        let state = self.read(Need::View).await?;
        let (page, next_cursor) =
            self.page_of(state.calendars(), &request, |it| (&it.namespace, &it.name))?;
        let calendars = page.iter().map(|calendar| proto::Calendar {
            name: calendar.name.to_string(),
            namespace: calendar.namespace.to_string(),
            weekdays: calendar.weekdays.iter().map(|day| day.name().into()).collect(),
            holidays: calendar.holidays.len() as u32,
            extra_days: calendar.extra_days.len() as u32,
        });
        Ok(proto::CalendarList { calendars: calendars.collect(), next_cursor })
    }

    pub async fn delete_calendar(&self, request: proto::DeleteCalendarRequest) -> Result<proto::Changed> {
        let named = self.named(&request.namespace, "calendar", &request.calendar)?;
        self.delete_shared(self.ask("delete calendar", &request), "calendar", named, Request::DeleteCalendar)
            .await
    }

    pub async fn delete_channel(&self, request: proto::DeleteChannelRequest) -> Result<proto::Changed> {
        let named = self.named(&request.namespace, "channel", &request.channel)?;
        self.delete_shared(self.ask("delete channel", &request), "channel", named, Request::DeleteChannel)
            .await
    }

    async fn delete_shared(
        &self,
        asked: Asked,
        noun: &str,
        named: Named,
        delete: fn(Named) -> Request,
    ) -> Result<proto::Changed> {
        let (namespace, summary) = (named.namespace.clone(), format!("deleted {noun} {}", named.name));
        Ok(present::changed(&self.change(asked, &namespace, summary, delete(named)).await?))
    }

    /// The calendar or channel that a request is to act on, if the caller may do that.
    pub fn named(&self, namespace: &str, field: &str, name: &str) -> Result<Named> {
        self.grant.require(Need::Operate)?;
        Ok(Named {
            namespace: sched_core::wire::Text(self.namespace(namespace)?),
            name: jobs::name(field, name)?,
        })
    }

    /// A page of calendars or channels, which come in order of namespace and name.
    pub fn page_of<'a, T>(
        &self,
        all: impl Iterator<Item = &'a Arc<T>>,
        request: &proto::ListSharedRequest,
        key: impl Fn(&'a T) -> (&'a str, &'a str),
    ) -> Result<(Vec<&'a T>, Option<String>)> {
        let scope = self.scope(&request.namespace)?;
        let (namespace, name): (String, String) = page::resume(&request.cursor)?.unwrap_or_default();
        let rest = all.map(Arc::as_ref).filter(|it| scope.covers(key(it).0) && key(it) > (&namespace, &name));
        page::cut(rest, page::size(request.limit, page::USUAL_SIZE), |it| key(it))
    }
}
