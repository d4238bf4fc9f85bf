//! The list of jobs.

use axum::Extension;
use axum::extract::Query;
use maud::{Html, html};
use sched_proto::{Job, ListJobsRequest};

use crate::console::draw::icon;
use crate::console::frame::{self, Section};
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

pub async fn list(Extension(visit): Extension<Visit>, Query(asked): Query<ListJobsRequest>) -> Result<Html> {
    let request = ListJobsRequest { limit: parts::PAGE_ROWS, definitions: true, ..asked.clone() };
    let (list, namespaces) = tokio::join!(visit.session.list_jobs(request), visit.session.namespaces());
    let namespaces = namespaces?;
    let body = html! {
        (filters(&visit, &asked, &namespaces))
        @match list {
            Err(error) => (parts::notice("bad", &error.message)),
            Ok(list) => section.card {
                @if namespaces.is_empty() {
                    (none_yet(&visit))
                } @else if list.jobs.is_empty() {
                    (parts::no_match(&visit, Section::Jobs.address()))
                } @else {
                    (table(&visit, &list.jobs))
                    (parts::pager(&visit, list.next_cursor.as_deref()))
                }
            },
        }
    };
    Ok(frame::section(&visit, Section::Jobs, new_job(&visit), body))
}

fn new_job(visit: &Visit) -> Html {
    html! {
        @if visit.may_operate() {
            a.button.primary href="/console/job/edit" { (icon::PLUS) (visit.t("New job", "新建任务")) }
        }
    }
}

pub fn none_yet(visit: &Visit) -> Html {
    let more = html! {
        p { (visit.t("Make one here, or apply a file with ", "在这里新建，或用任务文件导入：")) code { "schedctl apply -f jobs.yaml" } }
        (new_job(visit))
    };
    parts::empty(icon::CLOCK, visit.t("No jobs yet", "还没有任务"), more)
}

fn filters(visit: &Visit, asked: &ListJobsRequest, namespaces: &[String]) -> Html {
    let search = visit.t("Search names and descriptions", "搜索名称或描述");
    let (app, labels) = (visit.t("App", "应用"), visit.t("Labels: team=data", "标签：team=data"));
    html! {
        form.filters role="search" data-filters data-keep {
            label.search { (icon::SEARCH) input type="search" name="search" value=(asked.search) placeholder=(search) aria-label=(search); }
            (parts::namespace_menu(visit, namespaces, &asked.namespace))
            (parts::state_menu(visit, &["active", "failing", "paused", "finished"], &asked.state))
            input name="app" value=(asked.app) placeholder=(app) aria-label=(app) size="10";
            input name="selector" value=(asked.selector) placeholder=(labels) aria-label=(labels) size="16";
        }
    }
}

fn table(visit: &Visit, jobs: &[Job]) -> Html {
    html! {
        .scroll { table {
            thead { tr {
                th { (visit.t("Job", "任务")) }
                th { (visit.t("State", "状态")) }
                th.wide { (visit.t("Schedule", "调度")) }
                th.wide { (visit.t("App", "应用")) }
                th.wide { (visit.t("Recent outcomes", "最近结果")) }
                th.wide.number { (visit.t("Next fire", "下次触发")) }
                @if visit.may_operate() { th.wide { span.unseen { (visit.t("Actions", "操作")) } } }
            } }
            tbody { @for job in jobs { tr data-key=(job.id) {
                td.lead {
                    (parts::job_link(&job.namespace, &job.name))
                    .sub.clip { (job.description) }
                    .narrow { (parts::strip(visit, job)) }
                }
                td { (parts::badge(visit, parts::job_state(job))) .sub.narrow { (visit.relative(job.next_fire_at)) } }
                td.wide {
                    @let words = parts::schedule_in_words(visit, job);
                    .words.clip title=(words) { (words) }
                    @if words != job.schedule { .sub.mono.clip title=(job.schedule) { (job.schedule) } }
                }
                td.wide { (job.app) }
                td.wide { (parts::strip(visit, job)) }
                td.wide.number { (visit.relative(job.next_fire_at)) }
                @if visit.may_operate() { td.wide.number { (pause_or_resume(visit, job, "small quiet")) } }
            } } }
        } }
    }
}

pub fn pause_or_resume(visit: &Visit, job: &Job, class: &str) -> Html {
    let (suffix, icon, label) = match job.paused {
        true => ("/resume", icon::PLAY, visit.t("Resume", "恢复")),
        false => ("/pause", icon::PAUSE, visit.t("Pause", "暂停")),
    };
    parts::action(visit, &links::of_job(suffix, &job.namespace, &job.name), class, html! { (icon) (label) })
}
