//! The list of runs, with the ranges of instants that had none.

use axum::Extension;
use axum::extract::Query;
use maud::{Html, html};
use sched_core::model::RunState;
use sched_proto::{ListRunsRequest, Run, RunList};
use serde::Deserialize;

use crate::console::draw::icon;
use crate::console::frame::{self, Section};
use crate::console::parts;
use crate::console::reader::{Reader, number};
use crate::console::visit::{Result, Visit};
use crate::error::ApiError;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Asked {
    namespace: String,
    job: String,
    state: String,
    worker: String,
    /// In the reader's zone.
    since: String,
    until: String,
    cursor: String,
}

pub async fn list(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Result<Html> {
    let (list, namespaces) = tokio::join!(find(&visit, asked.clone()), visit.session.namespaces());
    let body = html! {
        (filters(&visit, &asked, &namespaces?))
        @match list {
            Err(error) => (parts::notice("bad", &error.message)),
            Ok(list) => section.card {
                @if !list.runs.is_empty() {
                    (table(&visit, &list.runs, true))
                } @else if asked == Asked::default() {
                    (none_yet(&visit))
                } @else {
                    (parts::no_match(&visit, Section::Runs.address()))
                }
                (parts::pager(&visit, list.next_cursor.as_deref()))
            },
        }
    };
    Ok(frame::section(&visit, Section::Runs, html! {}, body))
}

async fn find(visit: &Visit, asked: Asked) -> std::result::Result<RunList, ApiError> {
    let Asked { namespace, job, state, worker, since, until, cursor } = asked;
    let (since, until, limit) = (visit.parse(&since)?, visit.parse(&until)?, parts::PAGE_ROWS);
    let request =
        ListRunsRequest { namespace, job, state, worker, since, until, attempts: false, limit, cursor };
    visit.session.list_runs(request).await
}

fn filters(visit: &Visit, asked: &Asked, namespaces: &[String]) -> Html {
    let (job, worker) = (visit.t("A job's whole name", "任务全名"), visit.t("Worker", "执行器"));
    let states: Vec<&str> = RunState::ALL.iter().map(|state| state.as_str()).collect();
    html! {
        form.filters role="search" data-filters data-keep {
            label.search { (icon::SEARCH) input type="search" name="job" value=(asked.job) placeholder=(job) aria-label=(job); }
            (parts::namespace_menu(visit, namespaces, &asked.namespace))
            (parts::state_menu(visit, &states, &asked.state))
            input name="worker" value=(asked.worker) placeholder=(worker) aria-label=(worker) size="8";
            label.inline { (visit.t("From", "从")) input type="datetime-local" name="since" value=(asked.since); }
            label.inline { (visit.t("to", "到")) input type="datetime-local" name="until" value=(asked.until); }
        }
    }
}

pub fn none_yet(reader: &Reader) -> Html {
    let more = reader.t(
        "Every instant leaves a run here, or the reason why it had none.",
        "每个计划时间都会留下一次运行，或未运行的原因。",
    );
    parts::empty(icon::RUNS, reader.t("No runs yet", "还没有运行记录"), more)
}

/// Runs of many jobs have room for more columns than those on one job's page.
pub fn table(reader: &Reader, runs: &[Run], of_many_jobs: bool) -> Html {
    html! {
        .scroll { table {
            thead { tr {
                th { (reader.t("Run", "运行")) }
                th { (reader.t("State", "状态")) }
                th.wide { (reader.t("Instant", "计划时间")) }
                @if of_many_jobs { th.wide { (reader.t("Workers", "执行器")) } }
                th.wide.number { (reader.t("Late by", "延迟")) }
                th.wide.number { (reader.t("Took", "耗时")) }
            } }
            tbody { @for run in runs { tr data-key=(run.id) {
                td {
                    (parts::run_link(run.id))
                    @if of_many_jobs { " " (parts::job_link(&run.namespace, &run.job)) }
                    .sub.narrow { (reader.time(run.scheduled_at)) }
                }
                td {
                    (parts::badge(reader, &run.state))
                    @if run.count > 1 { span.faint { " ×" (number(run.count)) } }
                    @if let Some(why) = run.message.as_deref().or(run.reason.as_deref().map(|reason| reader.word(reason))) {
                        .sub.clip title=(why) { (why) }
                    }
                }
                td.wide {
                    (reader.time(run.scheduled_at))
                    @if run.cause != "scheduled" { " " span.tag { (reader.word(&run.cause)) } }
                }
                @if of_many_jobs { td.wide { .clip { (parts::or_none(&run.workers.join(", "))) } } }
                td.wide.number { (reader.duration(run.lateness_ms)) }
                td.wide.number { (reader.duration(run.duration_ms)) }
            } } }
        } }
    }
}
