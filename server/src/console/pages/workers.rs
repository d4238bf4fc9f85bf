//! The live workers, and draining them.

use axum::Extension;
use axum::extract::Query;
use axum::response::Redirect;
use maud::{Html, html};
use sched_proto::{ListWorkersRequest, Worker, WorkerTarget};

use crate::console::draw::icon;
use crate::console::frame::{self, Section};
use crate::console::reader::number;
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

/// The handlers that a row names.
const HANDLERS_SHOWN: usize = 4;

pub async fn list(
    Extension(visit): Extension<Visit>,
    Query(asked): Query<ListWorkersRequest>,
) -> Result<Html> {
    let request = ListWorkersRequest { limit: parts::PAGE_ROWS, ..asked.clone() };
    let (list, namespaces) =
        tokio::try_join!(visit.session.list_workers(request), visit.session.namespaces())?;
    let app = visit.t("App", "应用");
    let controls = html! {
        form.filters role="search" data-filters data-keep {
            (parts::namespace_menu(&visit, &namespaces, &asked.namespace))
            input name="app" value=(asked.app) placeholder=(app) aria-label=(app) size="12";
        }
    };
    let body = html! {
        section.card {
            @if list.workers.is_empty() {
                (parts::empty(icon::CHIP, visit.t("No workers here", "没有在线的执行器"), html! {
                    p { (visit.t("Runs wait until one joins. Start one with ", "运行会一直等待执行器加入。启动方式：")) code { "schedctl worker run" } }
                }))
            } @else {
                .scroll { table {
                    thead { tr {
                        th { (visit.t("Worker", "执行器")) }
                        th { (visit.t("State", "状态")) }
                        th.wide { (visit.t("Slots busy", "槽位占用")) }
                        th.wide { (visit.t("Runs", "可执行")) }
                        th.wide.number { (visit.t("Joined", "加入时间")) }
                        th { span.unseen { (visit.t("Actions", "操作")) } }
                    } }
                    tbody { @for worker in &list.workers { (row(&visit, worker)) } }
                } }
            }
            (parts::pager(&visit, list.next_cursor.as_deref()))
        }
    };
    Ok(frame::section(&visit, Section::Workers, controls, body))
}

fn row(visit: &Visit, worker: &Worker) -> Html {
    let id = worker.id.to_string();
    let (path, label) = match worker.state.as_str() {
        "drained" => ("/console/workers/resume", visit.t("Resume", "恢复")),
        _ => ("/console/workers/drain", visit.t("Drain", "排空")),
    };
    let built_in =
        [("command", worker.commands), ("http", worker.http)].into_iter().filter(|(_, offered)| *offered);
    let handlers = worker.handlers.iter().take(HANDLERS_SHOWN).map(String::as_str);
    html! {
        tr data-key=(id) {
            td {
                a.name href=(links::with(Section::Runs.address(), &[("worker", &worker.name)])) { (worker.name) }
                .sub { (worker.namespace) " / " (worker.app) " " (parts::tags(&worker.labels)) }
            }
            td {
                (parts::badge(visit, &worker.state))
                @if worker.state == "disconnected" { .sub { (visit.say("silent for {}", "已失联 {}", visit.duration(worker.silent_ms))) } }
                @if !worker.drained_jobs.is_empty() { .sub.clip { (visit.say("drained of {}", "不再接收 {}", worker.drained_jobs.join(", "))) } }
            }
            td.wide { .gauge { progress value=(worker.busy) max=(worker.slots.max(1)) {} (number(worker.busy.into())) " / " (number(worker.slots.into())) } }
            td.wide {
                @for action in built_in.map(|(action, _)| action).chain(handlers) { span.tag { (action) } " " }
                @if worker.handlers.len() > HANDLERS_SHOWN { span.faint { "+" (worker.handlers.len() - HANDLERS_SHOWN) } }
            }
            td.wide.number { (visit.relative(worker.joined_at)) }
            td.number { (parts::action(visit, &links::with(path, &[("namespace", &worker.namespace), ("worker", &id)]), "small", label)) }
        }
    }
}

pub async fn drain(
    Extension(visit): Extension<Visit>,
    Query(worker): Query<WorkerTarget>,
) -> Result<Redirect> {
    visit.session.drain_workers(worker).await?;
    visit.back()
}

pub async fn resume(
    Extension(visit): Extension<Visit>,
    Query(worker): Query<WorkerTarget>,
) -> Result<Redirect> {
    visit.session.resume_workers(worker).await?;
    visit.back()
}
