//! What happens, in words.

use std::collections::BTreeMap;

use sched_core::job::JobSpec;
use sched_core::message::{Orders, Task};
use sched_core::model::{Cause, Gap, Reason, Reply, Run, Verdict};
use sched_core::planner::wait_of;
use sched_core::state::{JobChange, Record, State};
use sched_core::time::WallTime;

/// The time of day, with the date only if it is not the one on which stories begin.
pub fn time(time: WallTime) -> String {
    time.to_string().trim_start_matches("2027-03-01T").trim_end_matches('Z').to_owned()
}

fn verdict(Verdict { state, reason }: Verdict) -> String {
    if reason == Reason::None { state.to_string() } else { format!("{state} ({reason})") }
}

fn run(spec: &JobSpec, run: &Run) -> String {
    let cause = if run.cause == Cause::Scheduled { String::new() } else { format!(", {}", run.cause) };
    format!("run {} ({} @{}{cause})", run.id, spec.name, time(run.instant))
}

fn gap(spec: &JobSpec, gap: &Gap) -> String {
    let range = if gap.count == 1 { String::new() } else { format!("..{} x{}", time(gap.last), gap.count) };
    let blocker = gap.blocker.map(|run| format!(" behind run {run}")).unwrap_or_default();
    format!("{} @{}{range} {}{blocker}", spec.name, time(gap.first), verdict(gap.verdict))
}

pub fn record(record: &Record) -> Option<String> {
    match record {
        Record::Run { spec, run: ended } => {
            let outcomes = ended.shards.iter().map(|shard| {
                shard.attempts.iter().map(|attempt| attempt.outcome.as_str()).collect::<Vec<_>>().join(", ")
            });
            let plain =
                ended.shards.iter().all(|shard| shard.attempts.len() == 1) && ended.reason == Reason::None;
            let attempts = if plain {
                String::new()
            } else {
                format!(" [{}]", outcomes.collect::<Vec<_>>().join(" | "))
            };
            Some(format!("{} {}{attempts}", run(spec, ended), verdict(ended.verdict())))
        }
        Record::Gap { spec, gap: closed } => Some(gap(spec, closed)),
        Record::Job { spec, by, change: JobChange::Paused, .. } => {
            Some(format!("{} paused by {by}", spec.name))
        }
        _ => None,
    }
}

fn task(task: &Task) -> String {
    let Task { fence, run, spec, shard, shards, .. } = task;
    let params = spec.params_for(task.overrides.as_deref(), *shard, *shards, task.instant);
    let notes = [
        (task.step > 0).then(|| format!("step {}", task.step)),
        (*shards > 1).then(|| format!("shard {shard}/{shards}")),
        (task.attempt > 1).then(|| format!("attempt {}", task.attempt)),
        task.trigger.as_ref().map(|trigger| format!("trigger {trigger}")),
        task.checkpoint.as_ref().map(|checkpoint| format!("from {checkpoint}")),
        (!params.is_empty()).then_some(params),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" {note}")).collect();
    format!("starts #{fence}: run {run} ({} @{}){notes}", spec.name, time(task.instant))
}

pub fn orders(orders: &Orders) -> Vec<String> {
    let refused = orders.refused.iter().map(|fence| format!("is refused the checkpoint of #{fence}"));
    let cancel = orders.cancel.iter().map(|fence| format!("is told to stop #{fence}"));
    let expired = orders.expired.then(|| "has expired, and joins again".to_owned());
    refused.chain(orders.tasks.iter().map(task)).chain(cancel).chain(expired).collect()
}

pub fn reply(reply: &Reply) -> String {
    if let Some(refusal) = &reply.refusal {
        return format!("refused ({}): {refusal}", refusal.code);
    }
    let counts = [
        ("created", reply.created),
        ("changed", reply.changed),
        ("unchanged", reply.unchanged),
        ("deleted", reply.deleted),
    ];
    let counts =
        counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!(" {what} {count}"));
    format!("ok:{}", counts.chain(reply.runs.iter().map(|run| format!(" run {run}"))).collect::<String>())
}

pub fn open(state: &State, now: WallTime) -> Vec<String> {
    let runs = state.runs().values().map(|open| {
        let standing =
            wait_of(state, open, now).map_or_else(|| open.run.state.to_string(), |wait| wait.to_string());
        format!("{} {standing}", run(&open.spec, &open.run))
    });
    runs.chain(state.jobs().values().filter_map(|job| Some(gap(&job.spec, job.gap()?)))).collect()
}

pub fn tally(state: &State, history: &[Record]) -> Vec<String> {
    let ended = history.iter().filter_map(|record| match record {
        Record::Run { spec, run } => Some((spec.name.clone(), run.verdict(), 1)),
        Record::Gap { spec, gap } => Some((spec.name.clone(), gap.verdict, gap.count)),
        _ => None,
    });
    let growing = state
        .jobs()
        .values()
        .filter_map(|job| Some((job.spec.name.clone(), job.gap()?.verdict, job.gap()?.count)));
    let mut tally = BTreeMap::new();
    for (name, verdict, count) in ended.chain(growing) {
        let (instants, rows) = tally.entry((name, verdict)).or_insert((0, 0));
        (*instants, *rows) = (*instants + count, *rows + 1);
    }
    let line =
        |((name, kind), (instants, rows))| format!("{name}: {instants} {} in {rows} rows", verdict(kind));
    tally.into_iter().map(line).collect()
}
