//! The audit trail: who changed what, and when.

use std::ops::ControlFlow;

use sched_core::time::{Span, WallTime};
use sched_proto as proto;

use super::{Result, Session, page, present};
use crate::auth::Need;
use crate::history::{AuditLine, Place};

impl Session {
    pub async fn list_audit(&self, request: proto::ListAuditRequest) -> Result<proto::AuditList> {
        self.read(Need::Operate).await?;
        let scope = self.scope(&request.namespace)?;
        self.query(move |view| {
            let end =
                request.until.map_or(WallTime(i64::MAX), |until| present::wall(until) + Span::from_millis(1));
            let end = Place { at: end, ..Place::default() };
            let resumed = page::resume(&request.cursor)?.map(|(at, index, position)| Place {
                at: WallTime(at),
                index,
                position,
            });
            let (size, since) =
                (page::size(request.limit, page::USUAL_SIZE), request.since.map(present::wall));
            let mut lines = Vec::new();
            view.audit(resumed.map_or(end, |resumed| resumed.min(end)), |line| {
                if lines.len() > size || Some(line.place.at) < since {
                    return ControlFlow::Break(());
                }
                if scope.covers(&line.line.namespace)
                    && (request.by.is_empty() || *line.line.by == *request.by)
                {
                    lines.push(line);
                }
                ControlFlow::Continue(())
            })?;
            let (lines, next_cursor) = page::cut(lines.into_iter(), size, |line| line.place.key())?;
            let entry = |AuditLine { place, line }| proto::AuditEntry {
                at: Some(present::time(place.at)),
                by: line.by.to_string(),
                namespace: Some(line.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
                summary: line.summary,
            };
            Ok(proto::AuditList { entries: lines.into_iter().map(entry).collect(), next_cursor })
        })
        .await
    }
}
