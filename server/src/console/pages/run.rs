//! One run: its attempts on a timeline, its output as it comes, and its story.

use std::collections::HashMap;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::StreamExt;
use maud::{Html, html};
use sched_proto::{GetRunRequest, LogPiece, ReadLogsRequest, Run, RunTarget};
use serde::Deserialize;
use serde_json::json;

use crate::console::draw::{icon, timeline};
use crate::console::frame::{self, Section};
use crate::console::parts::{Question, fact};
use crate::console::reader::{Reader, bytes};
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts, words};

/// The latest entries of a trace that are shown.
const TRACE_ROWS: usize = 200;
/// Shards that the output's menu offers.
const SHARDS_OFFERED: u32 = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    by: String,
}

pub async fn show(
    Extension(visit): Extension<Visit>,
    Path(id): Path<u64>,
    Query(asked): Query<Asked>,
) -> Result<Html> {
    let run = visit.session.get_run(GetRunRequest { id, wait_ms: 0 }).await?;
    let orders = [("", visit.t("By shard", "按分片")), ("worker", visit.t("By worker", "按执行器"))];
    let body = html! {
        (heading(&visit, &run))
        @if let Some(message) = run.message.as_ref().filter(|_| run.state != "succeeded") {
            (parts::notice(words::tone(&run.state), message))
        }
        (facts(&visit, &run))
        @if !run.shards.is_empty() {
            (parts::card(visit.t("Timeline", "时间线"), parts::switch(&visit, "by", &asked.by, &orders),
                timeline::draw(&visit, &run, asked.by == "worker")))
            (output(&visit, &run))
        }
        @if let Some(params) = &run.params {
            (parts::card(visit.t("Params", "参数"), "", html! { pre.code tabindex="0" { (params.text) } }))
        }
        @if !run.trace.is_empty() { (trace(&visit, &run)) }
    };
    let refresh = if run.ended_at.is_none() { Some(1) } else { frame::USUAL_REFRESH };
    Ok(frame::page(&visit, Some(Section::Runs), &format!("{} #{id}", run.job), refresh, body))
}

fn heading(visit: &Visit, run: &Run) -> Html {
    let address = links::run(run.id);
    let cancel = Question {
        id: "cancel",
        address: &format!("{address}/cancel"),
        class: "danger",
        icon: icon::STOP,
        verb: visit.t("Cancel run", "取消运行"),
        title: &visit.say("Cancel run #{}?", "取消运行 #{}？", run.id),
    };
    html! {
        header.top {
            div {
                .crumbs { a href=(Section::Jobs.address()) { (Section::Jobs.title(visit)) } " / " (parts::job_link(&run.namespace, &run.job)) }
                .titled {
                    h1 { (visit.say("Run #{}", "运行 #{}", run.id)) }
                    (parts::badge(visit, &run.state))
                    span.faint { (visit.word(run.reason())) }
                }
            }
            .controls {
                @match run.state.as_str() {
                    "waiting" | "running" => (cancel.ask(visit, visit.t("Its workers are told to stop. It ends once they have.", "执行器会收到停止通知，全部停止后运行结束。"))),
                    "failed" | "cancelled" => (parts::action(visit, &format!("{address}/retry"), "primary",
                        html! { (icon::RETRY) (visit.t("Retry failed shards", "重试失败的分片")) })),
                    _ => {},
                }
            }
        }
    }
}

fn facts(reader: &Reader, run: &Run) -> Html {
    let cause = html! {
        (reader.word(&run.cause))
        @if let Some(by) = &run.by { span.faint { " · " (by) } }
        @if let Some(parent) = run.parent { " " (parts::run_link(parent)) }
    };
    let progress = html! {
        .gauge { progress.good value=(run.shards_succeeded) max=(run.shard_count.max(1)) {} (run.shards_succeeded) " / " (run.shard_count) }
    };
    html! {
        dl.card.facts {
            (fact(reader.t("Instant", "计划时间"), reader.time(run.scheduled_at)))
            @if run.last_scheduled_at.is_some() {
                (fact(reader.t("Through", "截至"), reader.time(run.last_scheduled_at)))
                (fact(reader.t("Instants", "次数"), run.count))
                @if let Some(blocker) = run.blocked_by { (fact(reader.t("Blocked by", "被阻塞于"), parts::run_link(blocker))) }
            } @else {
                (fact(reader.t("Cause", "触发原因"), cause))
                (fact(reader.t("Late by", "延迟"), reader.duration(run.lateness_ms)))
                (fact(reader.t("Took", "耗时"), reader.duration(run.duration_ms)))
                (fact(reader.t("Shards succeeded", "成功的分片"), progress))
                (fact(reader.t("Job version", "任务版本"), html! { a href=(links::of_job("/versions", &run.namespace, &run.job)) { (run.version) } }))
            }
        }
    }
}

/// The script fills this from `logs`, and follows again when the run's last fence changes.
fn output(reader: &Reader, run: &Run) -> Html {
    let last_fence = run.shards.iter().flat_map(|shard| &shard.attempts).map(|attempt| attempt.fence).max();
    let title = reader.t("Output", "输出");
    html! {
        section.card #output data-source={ (links::run(run.id)) "/logs" } data-fence=[last_fence] {
            header {
                h2 { (title) }
                @if run.shard_count > 1 {
                    select #log-shard aria-label=(reader.t("Shard", "分片")) data-keep {
                        option value="" { (reader.t("All shards", "全部分片")) }
                        @for shard in 0..run.shard_count.min(SHARDS_OFFERED) {
                            option value=(shard) { (reader.say("Shard {}", "分片 {}", shard)) }
                        }
                    }
                }
            }
            pre.log #log role="log" aria-label=(title) tabindex="0" data-keep data-empty=(reader.t("Nothing has been printed.", "没有输出。")) {}
        }
    }
}

fn trace(reader: &Reader, run: &Run) -> Html {
    let attempts = run
        .shards
        .iter()
        .flat_map(|shard| shard.attempts.iter().map(move |attempt| (attempt.fence, (shard, attempt))));
    let attempts: HashMap<_, _> = attempts.collect();
    let body = html! {
        ol.trace {
            @for entry in &run.trace[run.trace.len().saturating_sub(TRACE_ROWS)..] {
                li.(words::tone(if entry.event == "ended" { &run.state } else { &entry.event })) {
                    (reader.moment(entry.at, |at| reader.format(at, "%H:%M:%S%.3f")))
                    strong { (reader.word(&entry.event)) }
                    span.message {
                        @match (entry.fence.and_then(|fence| attempts.get(&fence)), entry.event.as_str()) {
                            (Some((shard, attempt)), _) => {
                                (timeline::shard_name(reader, run, shard)) " · "
                                (reader.say("attempt {}", "第 {} 次", attempt.attempt)) " · " (attempt.worker)
                            },
                            (None, "ended") => (reader.word(&run.state)),
                            (None, _) => (reader.word(&run.cause)),
                        }
                    }
                }
            }
        }
    };
    parts::card(reader.t("Trace", "过程"), "", body)
}

/// The output as JSON lines, until the run ends. A stream that the service broke off ends with an `error` line.
pub async fn logs(
    Extension(visit): Extension<Visit>,
    Path(id): Path<u64>,
    Query(asked): Query<ReadLogsRequest>,
) -> Result<Response> {
    let pieces = visit.session.read_logs(ReadLogsRequest { id, follow: true, ..asked }).await?;
    let lines = pieces.map(move |piece| {
        let line = piece.map_or_else(|error| error.to_json(), |piece| log_line(&visit, &piece));
        Ok::<_, !>(format!("{line}\n"))
    });
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], Body::from_stream(lines)).into_response())
}

fn log_line(reader: &Reader, piece: &LogPiece) -> serde_json::Value {
    let step = (piece.step > 0).then(|| reader.say("step {}", "步骤 {}", piece.step));
    let (shard, attempt) =
        (reader.say("shard {}", "分片 {}", piece.shard), reader.say("attempt {}", "第 {} 次", piece.attempt));
    let heading: Vec<String> = step.into_iter().chain([shard, attempt, piece.worker.clone()]).collect();
    json!({
        "fence": piece.fence,
        "end": piece.offset.saturating_add(piece.data.len() as u64),
        "heading": heading.join(" · "),
        "cut": (piece.cut_bytes > 0).then(|| reader.say("{} left out", "省略了 {}", bytes(piece.cut_bytes))),
        "text": String::from_utf8_lossy(&piece.data),
    })
}

pub async fn cancel(Extension(visit): Extension<Visit>, Path(id): Path<u64>) -> Result<Redirect> {
    visit.session.cancel_run(RunTarget { id }).await?;
    visit.back()
}

pub async fn retry(Extension(visit): Extension<Visit>, Path(id): Path<u64>) -> Result<Redirect> {
    visit.session.retry_run(RunTarget { id }).await?;
    visit.back()
}
