//! A run's attempts as bars on one time axis, a row each, by shard or by worker.

use maud::{Html, html};
use sched_proto::{Attempt, Run, Shard, Time};

use super::percent;
use crate::console::reader::{NONE, Reader, number};
use crate::console::{links, parts, words};

/// More rows than these are cut, the uneventful ones first.
const ROWS: usize = 200;

/// An attempt, or a shard that waits for one.
type Row<'a> = (&'a Shard, Option<&'a Attempt>);

struct Timeline<'a> {
    reader: &'a Reader,
    run: &'a Run,
    start_ms: i64,
    end_ms: i64,
}

pub fn draw(reader: &Reader, run: &Run, by_worker: bool) -> Html {
    let mut rows: Vec<Row> = run.shards.iter().flat_map(rows_of).collect();
    let starts = rows.iter().filter_map(|(_, attempt)| attempt.and_then(|attempt| attempt.started_at));
    let start_ms = starts.map(|time| time.unix_ms).min().unwrap_or(reader.now.as_millisecond());
    let end_ms = run.ended_at.unwrap_or(reader.now.into()).unix_ms.max(start_ms + 1);
    let (timeline, total) = (Timeline { reader, run, start_ms, end_ms }, rows.len());
    rows.sort_by_key(|(shard, attempt)| {
        (shard.state != "failed", shard.state == "succeeded", attempt.is_none())
    });
    rows.truncate(ROWS);
    rows.sort_by_key(|(shard, attempt)| {
        let worker = attempt.filter(|_| by_worker).map(|attempt| &attempt.worker);
        (worker, shard.step, shard.shard, attempt.map_or(u32::MAX, |attempt| attempt.attempt))
    });
    let length_ms = (end_ms - start_ms) as u64;
    html! {
        .scroll {
            table.timeline {
                thead { tr {
                    th { (reader.t("Shard", "分片")) }
                    th { (reader.t("Worker", "执行器")) }
                    th { (reader.t("Outcome", "结果")) }
                    th.track { .axis { span { "0" } span.wide { (reader.duration(Some(length_ms / 2))) } span { (reader.duration(Some(length_ms))) } } }
                    th.number.wide { (reader.t("Took", "耗时")) }
                } }
                @for row in &rows { (timeline.row(*row)) }
            }
        }
        @if total > ROWS {
            footer.faint { (reader.say("{} more are left out; `schedctl run get` has them all.", "另有 {} 行未显示，可用 `schedctl run get` 查看。", number((total - ROWS) as u64))) }
        }
    }
}

fn rows_of(shard: &Shard) -> impl Iterator<Item = Row<'_>> {
    let waits = shard.attempts.is_empty() || shard.not_before.is_some();
    shard.attempts.iter().map(Some).chain(waits.then_some(None)).map(move |attempt| (shard, attempt))
}

/// A shard's name, with its step if the run has several.
pub fn shard_name(reader: &Reader, run: &Run, shard: &Shard) -> String {
    let step =
        if run.step > 0 { reader.say("Step {} · ", "步骤 {} · ", shard.step) } else { String::new() };
    step + &reader.say("Shard {}", "分片 {}", shard.shard)
}

impl Timeline<'_> {
    fn row(&self, (shard, attempt): Row) -> Html {
        let reader = self.reader;
        let is_last = attempt.is_some_and(|attempt| attempt.attempt as usize == shard.attempts.len());
        html! {
            tbody { tr {
                td {
                    strong { (shard_name(reader, self.run, shard)) }
                    @if let Some(attempt) = attempt.filter(|attempt| attempt.attempt > 1) {
                        .sub { (reader.say("attempt {}", "第 {} 次", attempt.attempt)) " · " (reader.word(&attempt.cause)) }
                    }
                }
                @if let Some(attempt) = attempt {
                    td { a.plain href=(links::with("/console/runs", &[("worker", &attempt.worker)])) { (attempt.worker) } }
                    td { (parts::badge(reader, &attempt.outcome)) }
                    td.track { (self.bar(attempt)) @if is_last { (progress(shard)) } }
                    td.number.wide { (reader.duration(Some(self.end_of(attempt).saturating_sub(self.offset(attempt.started_at))))) }
                } @else {
                    td.faint { (NONE) }
                    td { (parts::badge(reader, if self.run.ended_at.is_some() { "not started" } else { "waiting" })) }
                    td.track.faint { @if shard.not_before.is_some() { (reader.word("retry")) " " (reader.relative(shard.not_before)) } }
                    td.wide {}
                }
            }
            @if let Some(message) = attempt.map(Attempt::message).filter(|message| !message.is_empty()) {
                tr.remark { td colspan="5" { .message.mono { (message) } } }
            } }
        }
    }

    fn offset(&self, time: Option<Time>) -> u64 {
        time.map_or(self.end_ms, |time| time.unix_ms)
            .clamp(self.start_ms, self.end_ms)
            .abs_diff(self.start_ms)
    }

    fn end_of(&self, attempt: &Attempt) -> u64 {
        self.offset(attempt.ended_at)
    }

    fn bar(&self, attempt: &Attempt) -> Html {
        let share = |offset: u64| offset as f64 / (self.end_ms - self.start_ms) as f64;
        let left = share(self.offset(attempt.started_at)).min(0.99);
        html! {
            svg.bar aria-hidden="true" {
                title { (self.reader.say("fence {}", "隔离令牌 {}", attempt.fence)) }
                rect.lane width="100%" height="100%" rx="4" {}
                rect.(words::tone(&attempt.outcome)) x=(percent(left)) width=(percent((share(self.end_of(attempt)) - left).max(0.01))) height="100%" rx="4" {}
            }
        }
    }
}

fn progress(shard: &Shard) -> Html {
    html! {
        @if let Some(done) = shard.progress_done {
            .sub.gauge {
                @if let Some(total) = shard.progress_total { progress value=(done) max=(total) {} }
                (number(done))
                @if let Some(total) = shard.progress_total { " / " (number(total)) }
            }
        }
    }
}
