//! Who changed what.

use axum::Extension;
use axum::extract::Query;
use maud::{Html, html};
use sched_proto::ListAuditRequest;

use crate::console::draw::icon;
use crate::console::frame::{self, Section};
use crate::console::parts;
use crate::console::visit::{Result, Visit};

pub async fn list(Extension(visit): Extension<Visit>, Query(asked): Query<ListAuditRequest>) -> Result<Html> {
    let list = visit.session.list_audit(ListAuditRequest { limit: parts::PAGE_ROWS, ..asked }).await?;
    let body = html! {
        section.card {
            @if list.entries.is_empty() {
                (parts::empty(icon::PAPER, visit.t("No changes yet", "还没有变更"),
                    visit.t("Each change is recorded here with the token that made it.", "每次变更及其操作者都会记录在这里。")))
            } @else {
                .scroll { table {
                    thead { tr {
                        th { (visit.t("Change", "变更")) }
                        th.wide { (visit.t("Namespace", "命名空间")) }
                        th { (visit.t("By", "操作者")) }
                        th.wide.number { (visit.t("When", "时间")) }
                    } }
                    tbody { @for entry in &list.entries { tr {
                        td.lead { .message lang="en" { (entry.summary) } .sub.narrow { (visit.time(entry.at)) } }
                        td.wide { (parts::or_none(entry.namespace())) }
                        td { (entry.by) }
                        td.wide.number { (visit.time(entry.at)) }
                    } } }
                } }
            }
            (parts::pager(&visit, list.next_cursor.as_deref()))
        }
    };
    Ok(frame::section(&visit, Section::Audit, html! {}, body))
}
