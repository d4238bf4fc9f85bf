//! One job: how it stands, its workflow, its runs and its versions, and what can be done to it.

use axum::extract::Query;
use axum::response::Redirect;
use axum::{Extension, Form};
use maud::{Html, html};
use sched_proto::{self as proto, GetJobRequest, Job, JobTarget, ListVersionsRequest, RollbackRequest};
use serde::Deserialize;

use super::{jobs, runs};
use crate::console::draw::{graph, icon};
use crate::console::frame::{self, Section};
use crate::console::parts::{Question, fact};
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

const RUNS_SHOWN: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    namespace: String,
    name: String,
    /// The instant to explain, in the reader's zone.
    at: String,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Result<Html> {
    let (session, Asked { namespace, name, at }) = (&visit.session, asked);
    let named = GetJobRequest { namespace: namespace.clone(), name: name.clone() };
    let latest = proto::ListRunsRequest {
        namespace: namespace.clone(),
        job: name.clone(),
        limit: RUNS_SHOWN,
        ..Default::default()
    };
    let why =
        async { session.explain_job(proto::ExplainRequest { namespace, name, at: visit.parse(&at)? }).await };
    let (job, workflow, runs, why) = tokio::join!(
        session.get_job(named.clone()),
        session.get_workflow(named),
        session.list_runs(latest),
        why
    );
    let (job, workflow, runs) = (job?, workflow?, runs?.runs);
    let all_runs = links::with(Section::Runs.address(), &[("namespace", &job.namespace), ("job", &job.name)]);
    let definition = parts::value(job.definition.as_ref());
    let body = html! {
        (heading(&visit, &job, ""))
        (facts(&visit, &job))
        @if workflow.jobs.len() > 1 {
            @let cut = if workflow.is_cut { visit.t("Only the nearest jobs", "仅显示最近的任务") } else { "" };
            (parts::card(visit.t("Workflow", "工作流"), cut, graph::draw(&visit, &workflow)))
        }
        .split {
            .stack {
                (parts::card(visit.t("Latest runs", "最近运行"), html! { a href=(all_runs) { (visit.t("See all", "查看全部")) } },
                    if runs.is_empty() { runs::none_yet(&visit) } else { runs::table(&visit, &runs, false) }))
                (parts::card(visit.t("Definition", "任务定义"), "", html! { pre.code tabindex="0" { (parts::yaml(&definition)) } }))
            }
            .stack {
                (schedule(&visit, &job))
                (explanation(&visit, &job, &at, why.map_or_else(|error| error.message, |why| why.sentence)))
            }
        }
    };
    Ok(frame::page(&visit, Some(Section::Jobs), &job.name, frame::USUAL_REFRESH, body))
}

fn heading(visit: &Visit, job: &Job, current: &str) -> Html {
    let address = |suffix| links::of_job(suffix, &job.namespace, &job.name);
    let trigger = Question {
        id: "trigger",
        address: &address("/trigger"),
        class: "primary",
        icon: icon::PLAY,
        verb: visit.t("Run now", "立即运行"),
        title: &visit.say("Run {} now", "立即运行 {}", &job.name),
    };
    let delete = Question {
        id: "delete",
        address: &address("/delete"),
        class: "danger",
        icon: icon::TRASH,
        verb: visit.t("Delete", "删除"),
        title: &visit.say("Delete {}?", "删除 {}？", &job.name),
    };
    let params = html! {
        label.field {
            span { (visit.t("Params for this run, as a JSON object (optional)", "本次运行的参数，JSON 对象（可选）")) }
            textarea.mono name="params" rows="5" placeholder=r#"{"day": "2027-03-01"}"# spellcheck="false"
                data-json=(visit.t("This is not a JSON object.", "这不是 JSON 对象。")) {}
        }
    };
    html! {
        header.top {
            div {
                .crumbs {
                    a href=(Section::Jobs.address()) { (Section::Jobs.title(visit)) } " / "
                    a href=(links::with(Section::Jobs.address(), &[("namespace", &job.namespace)])) { (job.namespace) }
                }
                .titled { h1 { (job.name) } (parts::badge(visit, parts::job_state(job))) }
                p.faint.message { (job.description) " " (parts::tags(&job.labels)) }
            }
            .controls {
                (delete.ask(visit, visit.t("Its open runs are cancelled. Its history stays.", "未结束的运行会被取消，历史记录会保留。")))
                (jobs::pause_or_resume(visit, job, ""))
                @if visit.may_operate() { a.button href=(address("/edit")) { (icon::PENCIL) (visit.t("Edit", "编辑")) } }
                (trigger.ask(visit, params))
            }
        }
        nav.tabs {
            @for (suffix, label) in [("", visit.t("Summary", "概况")), ("/versions", visit.t("Versions", "版本"))] {
                a href=(address(suffix)) aria-current=[(suffix == current).then_some("page")] { (label) }
            }
        }
    }
}

fn facts(visit: &Visit, job: &Job) -> Html {
    let workers =
        links::with(Section::Workers.address(), &[("namespace", &job.namespace), ("app", &job.app)]);
    html! {
        dl.card.facts {
            (fact(visit.t("Recent outcomes", "最近结果"), parts::strip(visit, job)))
            (fact(visit.t("Last success", "上次成功"), visit.relative(job.last_success_at)))
            @if job.paused {
                (fact(visit.t("Paused by", "暂停者"), html! { (job.paused_by()) " · " (visit.relative(job.paused_at)) }))
            } @else {
                (fact(visit.t("Next fire", "下次触发"), visit.relative(job.next_fire_at)))
            }
            (fact(visit.t("Open runs", "未结束的运行"), job.open_runs))
            (fact(visit.t("App", "应用"), html! { a href=(workers) { (job.app) } }))
            (fact(visit.t("Version", "版本"), html! { (job.version) span.faint { " · " (visit.word(&job.source)) } }))
        }
    }
}

fn schedule(visit: &Visit, job: &Job) -> Html {
    let words = parts::schedule_in_words(visit, job);
    let body = html! { .pad { p.sentence { (words) } (parts::fires(visit, &job.next_fires)) } };
    parts::card(visit.t("Schedule", "调度"), "", body)
}

fn explanation(visit: &Visit, job: &Job, at: &str, sentence: String) -> Html {
    let form = html! {
        form.filters data-keep action="/console/job#why" {
            input type="hidden" name="namespace" value=(job.namespace);
            input type="hidden" name="name" value=(job.name);
            input.search type="datetime-local" step="1" name="at" value=(at) aria-label=(visit.t("Instant", "计划时间"));
            button.button { (visit.t("Explain", "查询")) }
        }
    };
    let body = html! { .pad.stack #why { p.message lang="en" { (sentence) } (form) } };
    parts::card(visit.t("What became of an instant", "某个计划时间的结果"), "", body)
}

pub async fn versions(
    Extension(visit): Extension<Visit>,
    Query(asked): Query<ListVersionsRequest>,
) -> Result<Html> {
    let named = GetJobRequest { namespace: asked.namespace.clone(), name: asked.name.clone() };
    let (job, list) = tokio::try_join!(visit.session.get_job(named), visit.session.list_versions(asked))?;
    let rollback = links::of_job("/rollback", &job.namespace, &job.name);
    let body = html! {
        (heading(&visit, &job, "/versions"))
        @for version in list.versions.iter().take(parts::PAGE_ROWS as usize) {
            @let aside = html! {
                span { (version.by) " · " (visit.word(&version.source)) " · " (visit.time(version.at)) }
                @if version.version == job.version {
                    span.badge.busy { (visit.t("current", "当前")) }
                } @else {
                    (parts::action(&visit, &links::changed(&rollback, "version", &version.version.to_string()), "small",
                        html! { (icon::RETRY) (visit.t("Roll back to this", "回滚到此版本")) }))
                }
            };
            (parts::card(&visit.say("Version {}", "版本 {}", version.version), aside, html! {
                .pad.stack {
                    (parts::changes(&version.fields))
                    details open[version.fields.is_empty()] {
                        summary { (visit.t("Whole definition", "完整定义")) }
                        pre.code { (parts::yaml(&parts::value(version.definition.as_ref()))) }
                    }
                }
            }))
        }
    };
    Ok(frame::page(&visit, Some(Section::Jobs), &job.name, None, body))
}

pub async fn pause(Extension(visit): Extension<Visit>, Query(job): Query<JobTarget>) -> Result<Redirect> {
    visit.session.pause_jobs(job).await?;
    visit.back()
}

pub async fn resume(Extension(visit): Extension<Visit>, Query(job): Query<JobTarget>) -> Result<Redirect> {
    visit.session.resume_jobs(job).await?;
    visit.back()
}

pub async fn delete(Extension(visit): Extension<Visit>, Query(job): Query<JobTarget>) -> Result<Redirect> {
    visit.session.delete_jobs(job).await?;
    Ok(Redirect::to(Section::Jobs.address()))
}

pub async fn rollback(
    Extension(visit): Extension<Visit>,
    Query(asked): Query<RollbackRequest>,
) -> Result<Redirect> {
    visit.session.rollback_job(asked).await?;
    visit.back()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Trigger {
    params: String,
}

pub async fn trigger(
    Extension(visit): Extension<Visit>,
    Query(job): Query<proto::TriggerRequest>,
    Form(Trigger { params }): Form<Trigger>,
) -> Result<Redirect> {
    let params = (!params.trim().is_empty()).then_some(proto::Json { text: params });
    let opened = visit.session.trigger_jobs(proto::TriggerRequest { params, ..job }).await?;
    opened.runs.first().map_or_else(|| visit.back(), |run| Ok(Redirect::to(&links::run(*run))))
}
