//! The alerts that are firing, and the channels that they go to.

use axum::Extension;
use axum::extract::Query;
use axum::response::Redirect;
use maud::{Html, html};
use sched_proto::{Alert, Channel, ListAlertsRequest, ListSharedRequest, TestAlertRequest};
use serde::Deserialize;

use crate::console::draw::icon;
use crate::console::frame::{self, Section};
use crate::console::reader::{Reader, number};
use crate::console::visit::{Result, Visit};
use crate::console::{links, parts};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    cursor: String,
    /// Given after a test message has been delivered.
    tested: bool,
}

pub async fn list(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Result<Html> {
    let request =
        ListAlertsRequest { namespace: String::new(), limit: parts::PAGE_ROWS, cursor: asked.cursor };
    let (list, channels) = tokio::try_join!(
        visit.session.list_alerts(request),
        visit.session.list_channels(ListSharedRequest::default())
    )?;
    let channels = channels.channels;
    let body = html! {
        @if asked.tested { (parts::notice("good", visit.t("The test message was delivered.", "测试消息已送达。"))) }
        section.card {
            @if channels.is_empty() {
                (parts::empty(icon::BELL, visit.t("No channel is set up", "还没有告警渠道"), html! {
                    p { (visit.t("To hear of failures by webhook, email or chat, add one to a job file.", "在任务文件中添加渠道，即可通过 Webhook、邮件或群机器人接收告警。")) }
                    pre.code { "channels:\n  - name: on-call\n    default: true\n    webhook: {url: https://example.com/alerts}" }
                }))
            } @else if list.alerts.is_empty() {
                .good { (parts::empty(icon::CHECK, visit.t("No alerts are firing", "当前没有告警"), "")) }
            } @else {
                (table(&visit, &list.alerts))
            }
            (parts::pager(&visit, list.next_cursor.as_deref()))
        }
        @if !channels.is_empty() {
            (parts::card(visit.t("Channels", "告警渠道"), "", html! { ul.rows { @for channel in &channels { (channel_row(&visit, channel)) } } }))
        }
    };
    Ok(frame::section(&visit, Section::Alerts, html! {}, body))
}

fn table(reader: &Reader, alerts: &[Alert]) -> Html {
    html! {
        .scroll { table {
            thead { tr {
                th { (reader.t("Job", "任务")) }
                th { (reader.t("Alert", "告警")) }
                th.wide { (reader.t("Run", "运行")) }
                th.wide { (reader.t("Channels", "渠道")) }
                th.wide.number { (reader.t("Since", "开始于")) }
            } }
            tbody { @for alert in alerts { tr {
                td.lead { (parts::job_link(&alert.namespace, &alert.job)) .sub.message lang="en" { (alert.message) } }
                td { (parts::badge(reader, &alert.kind)) @if alert.count > 1 { span.faint { " ×" (number(alert.count)) } } }
                td.wide { @if let Some(run) = alert.run { (parts::run_link(run)) } }
                td.wide {
                    (alert.channels.join(", "))
                    @if alert.delivery_error.is_some() { .sub.fault { (reader.t("not delivered", "未送达")) } }
                }
                td.wide.number { (reader.relative(alert.since)) }
            } } }
        } }
    }
}

fn channel_row(visit: &Visit, channel: &Channel) -> Html {
    let test =
        links::with("/console/alerts/test", &[("namespace", &channel.namespace), ("channel", &channel.name)]);
    html! {
        li {
            div {
                strong { (channel.name) } " " span.tag { (channel.kind) }
                .sub { (channel.namespace) @if channel.default { " · " (visit.t("for jobs that name no channel", "默认渠道")) } }
                @if let Some(error) = &channel.delivery_error { .sub.fault.message { (error) } }
            }
            (parts::action(visit, &test, "small", visit.t("Send a test", "发送测试")))
        }
    }
}

pub async fn test(
    Extension(visit): Extension<Visit>,
    Query(channel): Query<TestAlertRequest>,
) -> Result<Redirect> {
    visit.session.test_alert(channel).await?;
    Ok(Redirect::to(&links::with(Section::Alerts.address(), &[("tested", "true")])))
}
