//! A run's story in order. It is read from the run's own record, so it costs nothing to keep.

use sched_core::model::{Cause, Reason, Run};
use sched_core::time::WallTime;
use sched_proto::TraceEntry;

use super::run::{Placed, attempts};
use super::time;

pub fn trace(run: &Run) -> Vec<TraceEntry> {
    let entry = |at: WallTime, event: &str, message: String, fence| TraceEntry {
        at: Some(time(at)),
        event: event.into(),
        message,
        fence,
    };
    let mut placed: Vec<Placed> = attempts(run).collect();
    placed.sort_by_key(|placed| placed.attempt.fence);
    let mut trace = vec![entry(run.opened_at, "opened", opening(run), None)];
    for Placed { step, shard, number, attempt } in placed {
        let step = if run.step() > 0 { format!("step {step}, ") } else { String::new() };
        let (which, fence) = (format!("{step}shard {shard}, attempt {number}"), Some(attempt.fence.0));
        let started = format!("{which} started on {} ({})", attempt.worker_name, attempt.cause);
        trace.push(entry(attempt.started_at, "started", started, fence));
        if let Some(at) = attempt.ended_at {
            let said = attempt.message.as_ref().filter(|message| !message.is_empty());
            let said = said.map(|message| format!(": {message}")).unwrap_or_default();
            trace.push(entry(
                at,
                attempt.outcome.as_str(),
                format!("{which} {}{said}", attempt.outcome),
                fence,
            ));
        }
    }
    trace.sort_by_key(|entry| entry.at.map(|at| at.unix_ms));
    if let Some(at) = run.ended_at {
        let reason = if run.reason == Reason::None { String::new() } else { format!(" ({})", run.reason) };
        trace.push(entry(at, "ended", format!("{}{reason}", run.state), None));
    }
    trace
}

fn opening(run: &Run) -> String {
    let details = run.details.as_deref();
    let by =
        details.and_then(|details| details.by.as_ref()).map(|by| format!(" by {by}")).unwrap_or_default();
    match (run.cause, details.and_then(|details| details.parent)) {
        (Cause::Manual, _) => format!("triggered{by}"),
        (Cause::Event, _) => format!("fired by an event that was published{by}"),
        (Cause::Parent, Some(parent)) => format!("fired for {} after run {parent} succeeded", run.instant),
        (Cause::Backfill, _) => format!("backfilled for {}{by}", run.instant),
        (Cause::Misfire, _) => format!("fired late for {}, as a misfire", run.instant),
        _ => format!("fired for {}", run.instant),
    }
}
