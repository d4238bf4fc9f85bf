//! Creating and editing a job. The preview is a dry run of the very apply that saving makes.

use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::{Html, html};
use sched_core::job::JobSpec;
use sched_core::schedule::describe_in;
use sched_proto::{ApplyReply, ApplyRequest, GetJobRequest};

use super::draft::Draft;
use crate::auth::Need;
use crate::console::frame::{self, Section};
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

/// Stands in the preview for what has not been typed yet.
const BLANK: &str = "…";

pub async fn show(Extension(visit): Extension<Visit>, Query(asked): Query<GetJobRequest>) -> Result<Html> {
    visit.session.grant().require(Need::Operate)?;
    let (draft, source) = if asked.name.is_empty() {
        let namespace = visit.session.grant().token().namespaces.first().cloned().unwrap_or_default();
        let (trigger, when, action) = ("cron".into(), "0 9 * * MON-FRI".into(), "command".into());
        let timezone = visit.zone_name().into();
        (Draft { namespace, trigger, when, timezone, action, ..Draft::default() }, String::new())
    } else {
        let job = visit.session.get_job(asked).await?;
        (Draft::of(&job), job.source)
    };
    let caution = match source.as_str() {
        "file" => visit.t(
            "This job comes from a file. Applying that file again undoes an edit made here.",
            "此任务来自任务文件，再次应用该文件会覆盖这里的修改。",
        ),
        "worker" => visit.t(
            "A worker declares this job, and may overwrite an edit when it next starts.",
            "此任务由执行器声明，执行器下次启动时可能覆盖这里的修改。",
        ),
        _ => "",
    };
    let notices = html! { @if !caution.is_empty() { (parts::notice("warn", caution)) } };
    Ok(page(&visit, &draft, notices, outlook(&visit, &draft).await))
}

pub async fn preview(Extension(visit): Extension<Visit>, Form(draft): Form<Draft>) -> Html {
    outlook(&visit, &draft).await
}

/// A refused job comes back in its form, so that nothing typed is lost.
pub async fn save(Extension(visit): Extension<Visit>, Form(draft): Form<Draft>) -> Result<Response> {
    visit.session.grant().require(Need::Operate)?;
    Ok(match apply(&visit, &draft, false).await {
        Ok((spec, _)) => Redirect::to(&links::job(&spec.namespace, &spec.name)).into_response(),
        Err(faults) => {
            let notice =
                parts::notice("bad", html! { (visit.t("Not saved: ", "未保存：")) (faults.join("\n")) });
            (StatusCode::BAD_REQUEST, page(&visit, &draft, notice, outlook(&visit, &draft).await))
                .into_response()
        }
    })
}

async fn apply(
    visit: &Visit,
    draft: &Draft,
    dry_run: bool,
) -> std::result::Result<(JobSpec, ApplyReply), Vec<String>> {
    let copy = draft.clone();
    let read = visit.session.compute(move || Ok(copy.read())).await;
    let spec = read.map_err(|error| vec![error.message])??;
    let (text, expect_version) = (draft.text(), Some(draft.version));
    let request =
        ApplyRequest { text, dry_run, expect_version, source: "api".into(), ..ApplyRequest::default() };
    Ok((spec, visit.session.apply(request).await.map_err(|error| vec![error.message])?))
}

/// The schedule in words, the next fires and the changes, or what is wrong.
async fn outlook(visit: &Visit, draft: &Draft) -> Html {
    let mut draft = draft.clone();
    if draft.name.trim().is_empty() {
        draft.name = BLANK.into();
    }
    if draft.what.trim().is_empty() && !draft.action.is_empty() {
        (draft.action, draft.what) = ("command".into(), BLANK.into());
    }
    let (spec, reply) = match apply(visit, &draft, true).await {
        Ok(applied) => applied,
        Err(faults) => return html! { @for fault in faults { (parts::notice("bad", fault)) } },
    };
    let change = reply.changes.first();
    let fires = match change {
        Some(change) => change.fires_after.clone(),
        None => {
            let named = GetJobRequest { namespace: draft.namespace, name: draft.name };
            visit.session.get_job(named).await.unwrap_or_default().next_fires
        }
    };
    html! {
        p.sentence { (describe_in(&spec, visit.language)) }
        @if !fires.is_empty() {
            div { h3.label { (visit.say("Next fires, in {}", "接下来的触发时间（{}）", visit.zone_name())) } (parts::fires(visit, &fires)) }
        }
        @if let Some(change) = change.filter(|change| !change.fields.is_empty()) {
            div { h3.label { (visit.t("Changes", "变更")) } (parts::changes(&change.fields)) }
        }
    }
}

fn page(visit: &Visit, draft: &Draft, notices: Html, outlook: Html) -> Html {
    let (title, back) = match draft.version {
        0 => (visit.t("New job", "新建任务").to_owned(), Section::Jobs.address().to_owned()),
        _ => (visit.say("Edit {}", "编辑 {}", &draft.name), links::job(&draft.namespace, &draft.name)),
    };
    let body = html! {
        header.top { div { .crumbs { a href=(Section::Jobs.address()) { (Section::Jobs.title(visit)) } } h1 { (title) } } }
        (notices)
        form.split #editor method="post" action="/console/job/edit" autocomplete="off" spellcheck="false" {
            (visit.envelope())
            input type="hidden" name="version" value=(draft.version);
            .stack { (identity(visit, draft)) (timing(visit, draft)) (work(visit, draft)) }
            .stack.sticky {
                (parts::card(visit.t("Preview", "预览"), "", html! { .pad.stack #preview aria-live="polite" { (outlook) } }))
                .controls {
                    a.button href=(back) { (visit.t("Discard", "放弃")) }
                    button.button.primary { (visit.t("Save", "保存")) }
                }
            }
        }
    };
    frame::page(visit, Some(Section::Jobs), &title, None, body)
}

fn field(label: &str, name: &str, value: &str, placeholder: &str) -> Html {
    html! { label.field { span { (label) } input name=(name) value=(value) placeholder=(placeholder); } }
}

/// A choice of field, each with its label and the example that the script shows in the box for its value.
fn kinds(label: &str, name: &str, value_box: &str, chosen: &str, options: &[(&str, &str, &str)]) -> Html {
    html! {
        label.field {
            span { (label) }
            select name=(name) data-describes=(value_box) {
                @for (value, text, example) in options {
                    option value=(value) data-example=(example) selected[*value == chosen] { (text) }
                }
            }
        }
    }
}

fn identity(visit: &Visit, draft: &Draft) -> Html {
    let exists = draft.version > 0;
    let body = html! {
        .pad.fields {
            label.field {
                span { (visit.t("Name", "名称")) }
                input name="name" value=(draft.name) required readonly[exists] autofocus[!exists];
            }
            label.field {
                span { (visit.t("Namespace", "命名空间")) }
                input name="namespace" value=(draft.namespace) placeholder="default" readonly[exists];
            }
            (field(visit.t("App", "应用"), "app", &draft.app, "default"))
            .whole { (field(visit.t("Description", "描述"), "description", &draft.description, "")) }
        }
    };
    parts::card(visit.t("Job", "任务"), "", body)
}

fn timing(visit: &Visit, draft: &Draft) -> Html {
    let triggers = [
        ("cron", visit.t("On a cron schedule", "Cron 表达式"), "0 9 * * MON-FRI"),
        ("every", visit.t("At a fixed rate", "固定频率"), "30s"),
        ("delay", visit.t("After each run ends", "固定延迟"), "5m"),
        ("at", visit.t("Once", "仅一次"), "2030-03-01 09:00"),
        ("after", visit.t("After another job", "上游任务成功后"), "file-backup"),
        ("on_event", visit.t("On an event", "事件触发"), "order-paid"),
        ("", visit.t("By hand, or as in the YAML", "手动，或见 YAML"), ""),
    ];
    let body = html! {
        .pad.fields {
            (kinds(visit.t("Fires", "触发方式"), "trigger", "when", &draft.trigger, &triggers))
            label.field { span { (visit.t("When", "触发条件")) } input.mono name="when" value=(draft.when); }
            label.field {
                span { (visit.t("Time zone", "时区")) }
                input name="timezone" value=(draft.timezone) placeholder="UTC" list="zones";
                datalist #zones {}
            }
        }
    };
    parts::card(visit.t("Schedule", "调度"), "", body)
}

fn work(visit: &Visit, draft: &Draft) -> Html {
    let actions = [
        ("command", visit.t("A shell command", "Shell 命令"), r#"./report.sh "$SCHED_SCHEDULED_AT""#),
        ("handler", visit.t("A worker's handler", "执行器中的处理函数"), "backup"),
        ("http", visit.t("An HTTP GET", "HTTP GET 请求"), "https://example.com/refresh"),
        ("", visit.t("As in the YAML", "见 YAML"), ""),
    ];
    // A browser drops the first line break of a text area, so each gets one to drop.
    let body = html! {
        .pad.fields {
            (kinds(visit.t("Runs", "执行方式"), "action", "what", &draft.action, &actions))
            (field(visit.t("Shards", "分片数"), "shards", &draft.shards, "1"))
            (field(visit.t("Timeout", "超时"), "timeout", &draft.timeout, visit.t("none, or such as 10m", "不限，或如 10m")))
            label.field.whole {
                span { (visit.t("What to run", "执行内容")) }
                textarea.mono name="what" rows="3" { "\n" (draft.what) }
            }
            label.field.whole {
                span { (visit.t("Any other fields of a job file, as YAML", "任务文件的其他字段（YAML）")) }
                textarea.mono name="more" rows="7" placeholder="retry: {max: 3}\noverlap: skip\nlabels: {team: data}" { "\n" (draft.more) }
            }
        }
    };
    parts::card(visit.t("Action", "执行"), "", body)
}
