//! The small pieces that pages are made of.

use maud::{Html, ToHtml, html};
use sched_core::job::{DEFAULT_NAME, JobSpec};
use sched_core::schedule::describe_in;
use sched_proto as proto;

use super::draw::icon::{self, Icon};
use super::reader::{NONE, Reader};
use super::visit::Visit;
use super::{links, words};

/// Rows in a page of any list.
pub const PAGE_ROWS: u32 = 50;
/// Outcomes in a job's strip.
const STRIP_LENGTH: usize = 20;

pub fn badge(reader: &Reader, word: &str) -> Html {
    html! { span.badge.(words::tone(word)) { (reader.word(word)) } }
}

pub fn notice(tone: &str, text: impl ToHtml) -> Html {
    html! { .notice.(tone) role=(if tone == "bad" { "alert" } else { "status" }) { div { (text) } } }
}

/// What a list shows in place of rows.
pub fn empty(icon: Icon, title: &str, more: impl ToHtml) -> Html {
    html! { .empty { span.emblem { (icon) } h3 { (title) } .more { (more) } } }
}

pub fn no_match(reader: &Reader, unfiltered: &str) -> Html {
    let clear = html! { a.button href=(unfiltered) { (reader.t("Clear the filters", "清除筛选")) } };
    empty(icon::SEARCH, reader.t("Nothing matches", "没有匹配的结果"), clear)
}

pub fn card(title: &str, aside: impl ToHtml, body: Html) -> Html {
    html! { section.card { header { h2 { (title) } .aside { (aside) } } (body) } }
}

pub fn fact(name: &str, value: impl ToHtml) -> Html {
    html! { div { dt { (name) } dd { (value) } } }
}

pub fn or_none(text: &str) -> &str {
    if text.is_empty() { NONE } else { text }
}

/// A job's name as a link, after its namespace unless that is the usual one.
pub fn job_link(namespace: &str, name: &str) -> Html {
    html! {
        a.name href=(links::job(namespace, name)) {
            @if namespace != DEFAULT_NAME { span.faint { (namespace) " / " } }
            (name)
        }
    }
}

pub fn run_link(id: u64) -> Html {
    html! { a.mono href=(links::run(id)) { "#" (id) } }
}

/// The word for a job as a whole, in which trouble comes before being active or finished.
pub fn job_state(job: &proto::Job) -> &str {
    if job.failures > 0 && !job.paused { "failing" } else { &job.state }
}

/// A job's latest outcomes, oldest first. Height tells them apart as well as colour.
pub fn strip(reader: &Reader, job: &proto::Job) -> Html {
    let recent = &job.recent[..job.recent.len().min(STRIP_LENGTH)];
    let successes = recent.iter().filter(|state| *state == "succeeded").count();
    let label = reader.say("{} succeeded", "{} 次成功", format_args!("{successes}/{}", recent.len()));
    let runs = links::with("/console/runs", &[("namespace", &job.namespace), ("job", &job.name)]);
    html! {
        a.strip href=(runs) aria-label=(label) title=(label) {
            @for _ in recent.len()..STRIP_LENGTH { i {} }
            @for state in recent.iter().rev() { i.(words::tone(state)) {} }
        }
    }
}

pub fn tags<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> Html {
    html! { @for (key, value) in labels { span.tag { (key) "=" (value) } " " } }
}

/// A button that does something, for those who may.
pub fn action(visit: &Visit, address: &str, class: &str, label: impl ToHtml) -> Html {
    html! {
        @if visit.may_operate() {
            form method="post" action=(address) { (visit.envelope()) button.button.(class) { (label) } }
        }
    }
}

/// A button that asks before it does something.
pub struct Question<'a> {
    pub id: &'a str,
    pub address: &'a str,
    /// `primary` or `danger`.
    pub class: &'a str,
    pub icon: Icon,
    pub verb: &'a str,
    pub title: &'a str,
}

impl Question<'_> {
    pub fn ask(&self, visit: &Visit, body: impl ToHtml) -> Html {
        html! {
            @if visit.may_operate() {
                button.button.(self.class) type="button" data-opens=(self.id) { (self.icon) (self.verb) }
                dialog id=(self.id) aria-label=(self.title) data-keep {
                    form.stack method="post" action=(self.address) {
                        (visit.envelope())
                        h2 { (self.title) }
                        div { (body) }
                        .controls {
                            button.button type="button" data-closes { (visit.t("Close", "关闭")) }
                            button.button.solid.(self.class) { (self.verb) }
                        }
                    }
                }
            }
        }
    }
}

/// A menu of values, each with its label.
pub fn menu<'a>(
    name: &str,
    label: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Html {
    html! {
        select name=(name) aria-label=(label) {
            @for (value, text) in options { option value=(value) selected[value == chosen] { (text) } }
        }
    }
}

/// The choice of a namespace, where there is one to make.
pub fn namespace_menu(reader: &Reader, namespaces: &[String], chosen: &str) -> Html {
    let all = [("", reader.t("All namespaces", "全部命名空间"))];
    let options = all.into_iter().chain(namespaces.iter().map(|name| (&**name, &**name)));
    html! {
        @if namespaces.len() > 1 || !chosen.is_empty() {
            (menu("namespace", reader.t("Namespace", "命名空间"), chosen, options))
        }
    }
}

pub fn state_menu(reader: &Reader, states: &[&str], chosen: &str) -> Html {
    let options = states.iter().map(|state| (*state, reader.word(state)));
    menu(
        "state",
        reader.t("State", "状态"),
        chosen,
        [("", reader.t("Any state", "全部状态"))].into_iter().chain(options),
    )
}

/// Links between the values of one parameter of this page.
pub fn switch(visit: &Visit, name: &str, chosen: &str, options: &[(&str, &str)]) -> Html {
    html! {
        .switch {
            @for (value, text) in options {
                a href=(links::changed(&visit.address, name, value)) aria-current=[(*value == chosen).then_some("true")] { (text) }
            }
        }
    }
}

pub fn pager(visit: &Visit, next_cursor: Option<&str>) -> Html {
    let first = links::changed(&visit.address, "cursor", "");
    let is_later = visit.address.contains("cursor=");
    html! {
        @if is_later || next_cursor.is_some() {
            footer.controls {
                @if is_later { a.button href=(first) { (visit.t("First page", "第一页")) } }
                @if let Some(cursor) = next_cursor {
                    a.button rel="next" href=(links::changed(&first, "cursor", cursor)) { (visit.t("Next page", "下一页")) }
                }
            }
        }
    }
}

/// The fields in which two definitions differ.
pub fn changes(fields: &[proto::FieldChange]) -> Html {
    html! {
        dl.changes {
            @for change in fields {
                dt { (change.field) }
                dd {
                    @if let Some(before) = &change.before { del { (before.text) } " " }
                    @if let Some(after) = &change.after { ins { (after.text) } }
                }
            }
        }
    }
}

/// What fires a job that came with its definition.
pub fn schedule_in_words(reader: &Reader, job: &proto::Job) -> String {
    let spec = job.definition.as_ref().and_then(|json| serde_json::from_str::<JobSpec>(&json.text).ok());
    spec.map_or_else(|| job.schedule.clone(), |spec| describe_in(&spec, reader.language))
}

/// A job's coming instants.
pub fn fires(reader: &Reader, times: &[proto::Time]) -> Html {
    const WEEKDAYS: [&str; 7] = ["周日", "周一", "周二", "周三", "周四", "周五", "周六"];
    let weekday = |time| {
        let chinese = reader.format(time, "%w").parse().map_or("", |day: usize| WEEKDAYS[day]);
        reader.t(reader.format(time, "%a"), chinese.into())
    };
    html! {
        ol.fires {
            @for time in times {
                li { span.faint { (weekday(*time)) } (reader.time(Some(*time))) span.faint { (reader.relative(Some(*time))) } }
            }
        }
    }
}

/// A definition, or part of one, as in a job file.
pub fn yaml(definition: &serde_json::Value) -> String {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: false };
    serde_saphyr::to_string_with_options(definition, options).unwrap_or_default()
}

pub fn value(json: Option<&proto::Json>) -> serde_json::Value {
    json.and_then(|json| serde_json::from_str(&json.text).ok()).unwrap_or_default()
}
