//! The front page: whether all is well, and if not, where to look.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::Query;
use maud::{Html, ToHtml, html};
use sched_proto::{ClusterStatus, Empty, ListRunsRequest, Overview, OverviewRequest, Run};
use serde::Deserialize;

use super::{jobs, nodes};
use crate::console::draw::{chart, icon};
use crate::console::frame::{self, Section};
use crate::console::reader::number;
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

/// A run that has waited this long needs attention.
const LONG_WAIT_MS: i64 = 10_000;
/// The waiting runs, and the coming jobs, that are shown.
const ROWS: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    namespace: String,
    minutes: Option<u32>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Result<Html> {
    let (namespace, minutes) = (&asked.namespace, asked.minutes.unwrap_or(60));
    let request = OverviewRequest { namespace: namespace.clone(), minutes };
    let (session, state) = (&visit.session, "waiting".into());
    let waiting = ListRunsRequest { namespace: namespace.clone(), state, ..ListRunsRequest::default() };
    let (overview, cluster, waiting) = tokio::try_join!(
        session.get_overview(request),
        session.get_cluster(Empty {}),
        session.list_runs(waiting)
    )?;
    let spans = [
        ("15", visit.t("15m", "15 分钟")),
        ("60", visit.t("1h", "1 小时")),
        ("1440", visit.t("24h", "24 小时")),
        ("10080", visit.t("7d", "7 天")),
    ];
    let controls = html! {
        form data-filters data-keep {
            input type="hidden" name="minutes" value=(minutes);
            (parts::namespace_menu(&visit, &overview.namespaces, namespace))
        }
        (parts::switch(&visit, "minutes", &minutes.to_string(), &spans))
    };
    let body = html! {
        (nodes::problems(&cluster))
        (tiles(&visit, &overview, &cluster, namespace))
        @if overview.jobs == 0 {
            section.card { (jobs::none_yet(&visit)) }
        } @else {
            .pair { (chart::outcomes(&visit, &overview.periods)) (chart::lateness(&visit, &overview.periods)) }
            .pair { (attention(&visit, &overview, &waiting.runs, namespace)) (upcoming(&visit, &overview)) }
        }
    };
    Ok(frame::section(&visit, Section::Overview, controls, body))
}

fn tile(address: &str, tone: &str, label: &str, value: impl ToHtml, note: String) -> Html {
    html! { a.card.tile.(tone) href=(address) { span.label { (label) } strong { (value) } span.sub { (note) } } }
}

fn tiles(visit: &Visit, overview: &Overview, cluster: &ClusterStatus, namespace: &str) -> Html {
    let list = |section: Section, state| {
        links::with(section.address(), &[("namespace", namespace), ("state", state)])
    };
    let up = cluster.nodes.iter().filter(|node| node.role != "unreachable").count();
    let (tone, health) = match cluster.problems.is_empty() {
        true => ("good", visit.t("Healthy", "健康")),
        false => ("warn", visit.t("Degraded", "需要关注")),
    };
    let nodes = visit.say("{} nodes up", "{} 个节点在线", format_args!("{up}/{}", cluster.nodes.len()));
    let paused = visit.say("{} paused", "{} 个已暂停", number(overview.jobs_paused));
    let failed = number(overview.periods.iter().map(|period| period.failed).sum());
    let failed = visit.say("failed runs: {}", "{} 次运行失败", failed);
    let waiting = visit.say("{} waiting", "{} 个等待中", number(overview.runs_waiting));
    let slots = format!("{}/{}", number(overview.slots_busy), number(overview.slots));
    let slots = visit.say("{} slots busy", "槽位占用 {}", slots);
    let alarm = |is_on: bool| if is_on { "bad" } else { "" };
    let unmanned = overview.workers == 0 && overview.jobs > 0;
    html! {
        .tiles {
            (tile(Section::Nodes.address(), tone, visit.t("Cluster", "集群"), health, nodes))
            (tile(&list(Section::Jobs, ""), "", Section::Jobs.title(visit), number(overview.jobs), paused))
            (tile(&list(Section::Jobs, "failing"), alarm(overview.jobs_failing > 0), visit.t("Failing jobs", "异常任务"), number(overview.jobs_failing), failed))
            (tile(&list(Section::Runs, "running"), "", visit.t("Running", "运行中"), number(overview.runs_running), waiting))
            (tile(&list(Section::Workers, ""), alarm(unmanned), Section::Workers.title(visit), number(overview.workers), slots))
        }
    }
}

/// The jobs that are failing, and those whose runs have been kept waiting.
fn attention(visit: &Visit, overview: &Overview, waiting: &[Run], namespace: &str) -> Html {
    let before = visit.now.as_millisecond() - LONG_WAIT_MS;
    let long = waiting.iter().filter(|run| run.opened_at.is_some_and(|opened| opened.unix_ms < before));
    // The list has the newest first, so each job is left with its oldest run.
    let stuck: BTreeMap<u64, &Run> = long.map(|run| (run.job_id, run)).collect();
    let all = links::with(Section::Jobs.address(), &[("namespace", namespace), ("state", "failing")]);
    let body = html! {
        @if overview.failing.is_empty() && stuck.is_empty() {
            .good { (parts::empty(icon::CHECK, visit.t("Nothing is failing", "一切正常"),
                visit.t("A job shows here from a failure or a miss until its next success.", "任务失败或错过后会显示在这里，直到再次成功。"))) }
        }
        ul.rows {
            @for job in &overview.failing {
                li {
                    div {
                        (parts::job_link(&job.namespace, &job.name))
                        .sub {
                            (visit.say("{} in a row", "连续 {} 次", number(job.failures))) " · "
                            @if job.last_success_at.is_some() {
                                (visit.t("last success ", "上次成功于 ")) (visit.relative(job.last_success_at))
                            } @else { (visit.t("no success yet", "从未成功")) }
                        }
                    }
                    (parts::strip(visit, job))
                }
            }
            @for run in stuck.values().take(ROWS) {
                li {
                    div { (parts::job_link(&run.namespace, &run.job)) .sub { (run.message()) " · " (visit.relative(run.opened_at)) } }
                    a href=(links::run(run.id)) { (parts::badge(visit, &run.state)) }
                }
            }
        }
    };
    let aside = html! { @if !overview.failing.is_empty() { a href=(all) { (visit.t("All failing jobs", "全部异常任务")) } } };
    parts::card(visit.t("Needs attention", "需要关注"), aside, body)
}

fn upcoming(visit: &Visit, overview: &Overview) -> Html {
    let body = html! {
        @if overview.upcoming.is_empty() {
            (parts::empty(icon::CLOCK, visit.t("Nothing is scheduled", "没有待触发的任务"),
                visit.t("No active job has an instant ahead.", "启用中的任务都没有后续的计划时间。")))
        }
        ul.rows {
            @for job in overview.upcoming.iter().take(ROWS) {
                li {
                    div { (parts::job_link(&job.namespace, &job.name)) .sub.mono.clip { (job.schedule) } }
                    .number { (visit.relative(job.next_fire_at)) .sub { (visit.time(job.next_fire_at)) } }
                }
            }
        }
    };
    parts::card(visit.t("Firing next", "即将触发"), "", body)
}
