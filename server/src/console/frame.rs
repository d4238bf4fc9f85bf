//! What surrounds a page: the document, the navigation and the reader's choices.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Html, html};

use super::draw::icon::{self, Icon};
use super::reader::Reader;
use super::visit::Visit;
use super::{assets, links, parts};
use crate::error::{ApiError, Code};

/// Seconds between looks at a page that changes by itself.
pub const USUAL_REFRESH: Option<u32> = Some(4);

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Jobs,
    Runs,
    Workers,
    Nodes,
    Alerts,
    Audit,
}

impl Section {
    const ALL: [Section; 7] = {
        use Section::*;
        [Overview, Jobs, Runs, Workers, Nodes, Alerts, Audit]
    };

    pub fn title(self, reader: &Reader) -> &'static str {
        let (_, _, english, chinese) = self.entry();
        reader.t(english, chinese)
    }

    pub fn address(self) -> &'static str {
        self.entry().0
    }

    fn entry(self) -> (&'static str, Icon, &'static str, &'static str) {
        match self {
            Section::Overview => (links::HOME, icon::OVERVIEW, "Overview", "概览"),
            Section::Jobs => ("/console/jobs", icon::CLOCK, "Jobs", "任务"),
            Section::Runs => ("/console/runs", icon::RUNS, "Runs", "运行记录"),
            Section::Workers => ("/console/workers", icon::CHIP, "Workers", "执行器"),
            Section::Nodes => ("/console/nodes", icon::NODES, "Nodes", "节点"),
            Section::Alerts => ("/console/alerts", icon::BELL, "Alerts", "告警"),
            Section::Audit => ("/console/audit", icon::PAPER, "Audit", "审计"),
        }
    }
}

/// A section's own page, under its name, with its controls beside that.
pub fn section(visit: &Visit, section: Section, controls: Html, body: Html) -> Html {
    let title = section.title(visit);
    let body = html! { header.top { h1 { (title) } .controls { (controls) } } (body) };
    page(visit, Some(section), title, USUAL_REFRESH, body)
}

/// A page of a signed-in browser, which the script fetches again every `refresh` seconds.
pub fn page(visit: &Visit, section: Option<Section>, title: &str, refresh: Option<u32>, body: Html) -> Html {
    let token = visit.session.grant().token();
    let sections = Section::ALL.into_iter().filter(|one| *one != Section::Audit || visit.may_operate());
    let body = html! {
        a.skip href="#main" { (visit.t("Skip to the content", "跳到正文")) }
        aside.side {
            a.brand href=(links::HOME) { (brand()) }
            nav aria-label=(visit.t("Sections", "导航")) {
                @for one in sections {
                    a href=(one.address()) aria-current=[(Some(one) == section).then_some("page")] {
                        (one.entry().1) span { (one.title(visit)) }
                    }
                }
            }
            footer {
                .who {
                    strong.clip { (token.name) }
                    span.clip.faint #zone { (visit.word(&token.role)) " · " (visit.zone_name()) }
                }
                .choices {
                    (choices(visit))
                    form method="post" action="/console/sign-out" {
                        (visit.envelope())
                        @let label = visit.t("Sign out", "退出登录");
                        button.button.quiet title=(label) aria-label=(label) { (icon::LEAVE) }
                    }
                }
            }
        }
        main #main tabindex="-1" data-refresh=[refresh] { (body) }
        p #stale role="status" hidden {
            (visit.t("This page is out of date: the cluster does not answer. ", "集群没有响应，页面内容可能已过时。"))
            a href=(Section::Nodes.address()) { (visit.t("See the nodes", "查看节点")) }
        }
    };
    document(visit, title, "app", body)
}

/// A page that needs no sign-in.
pub fn bare(reader: &Reader, title: &str, body: Html) -> Html {
    let body = html! { main.card.stack { .brand { (brand()) } (body) } .choices { (choices(reader)) } };
    document(reader, title, "bare", body)
}

fn document(reader: &Reader, title: &str, class: &str, body: Html) -> Html {
    html! {
        (DOCTYPE)
        html lang=(reader.t("en", "zh-Hans")) data-theme=(reader.theme) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · schedd" }
                link rel="icon" href=(assets::address("icon.svg"));
                link rel="stylesheet" href=(assets::address("console.css"));
                script type="module" src=(assets::address("console.js")) {}
            }
            body class=(class) { (body) }
        }
    }
}

fn brand() -> Html {
    html! { img src=(assets::address("icon.svg")) alt="" width="26" height="26"; "schedd" }
}

fn choices(reader: &Reader) -> Html {
    let (other, theme) = (reader.t("zh", "en"), reader.t("Light or dark", "切换深浅色"));
    html! {
        button.button.quiet type="button" data-language=(other) lang=(other) { (reader.t("中文", "English")) }
        button.button.quiet type="button" data-theme-switch title=(theme) aria-label=(theme) { (icon::CONTRAST) }
    }
}

fn headline(reader: &Reader, error: &ApiError) -> &'static str {
    match error.code {
        Code::NotFound => reader.t("Not found", "未找到"),
        Code::Forbidden | Code::Unauthenticated => reader.t("Not allowed", "没有权限"),
        Code::Invalid | Code::Conflict | Code::Limit => reader.t("That was refused", "请求被拒绝"),
        Code::OutcomeUnknown => reader.t("It may or may not have happened", "结果未知"),
        _ => reader.t("The cluster cannot answer now", "集群暂时无法响应"),
    }
}

pub fn refusal(visit: &Visit, error: &ApiError, was_action: bool) -> Response {
    let title = headline(visit, error);
    let (back, label) = match was_action {
        true => (visit.address.as_str(), visit.t("Go back", "返回")),
        false => (links::HOME, visit.t("Go to the overview", "返回概览")),
    };
    let more = html! { p.message role="alert" { (error.message) } a.button href=(back) { (label) } };
    let body = html! { section.card { (parts::empty(icon::WARNING, title, more)) } };
    (error.code.http_status(), page(visit, None, title, None, body)).into_response()
}

pub fn bare_refusal(reader: &Reader, error: &ApiError) -> Response {
    let title = headline(reader, error);
    let body = html! {
        h1 { (title) }
        (parts::notice("bad", &error.message))
        a.button href=(Section::Nodes.address()) { (reader.t("See the nodes", "查看节点")) }
    };
    (error.code.http_status(), bare(reader, title, body)).into_response()
}
