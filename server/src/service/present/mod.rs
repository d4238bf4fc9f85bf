//! The core's types as the messages that callers see.

mod job;
mod run;
mod trace;

pub use job::{JobState, definition, fires, is_failing, job, visible};
pub use run::{attempts, gap, gap_cause, open_run, run, shards};
use sched_core::model::Reply;
use sched_core::time::{Span, WallTime};
use sched_proto as proto;
pub use trace::trace;

pub fn time(time: WallTime) -> proto::Time {
    proto::Time { unix_ms: time.0 }
}

/// A caller's time, within the years that calendars can name.
pub fn wall(time: proto::Time) -> WallTime {
    time.timestamp().into()
}

pub fn changed(reply: &Reply) -> proto::Changed {
    proto::Changed { changed: reply.changed + reply.deleted, unchanged: reply.unchanged }
}

pub fn opened(reply: &Reply) -> proto::Opened {
    proto::Opened { runs: reply.runs.iter().map(|run| run.0).collect() }
}

/// A count with its noun, which takes an s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A length of time to about three figures.
pub fn roughly(span: Span) -> String {
    let millis = span.as_millis();
    let unit = match millis {
        ..1000 => 1,
        1000..60_000 => return format!("{}s", (millis / 100) as f64 / 10.0),
        60_000..3_600_000 => 1000,
        3_600_000..86_400_000 => 60_000,
        _ => 3_600_000,
    };
    Span::from_millis(millis - millis % unit).to_string()
}
