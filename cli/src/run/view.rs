//! Runs as people read them.

use std::collections::HashSet;

use sched_client::proto::{Attempt, Run, Shard};

use crate::listing::Row;
use crate::output::{Cell, Table, Tone, text};

/// Beyond this many shards, those that succeeded at the first try are only counted.
const SHARDS_SHOWN: usize = 50;

impl Row for Run {
    const NONE: &str = "No runs.";
    const FIELDS: &str = "id namespace job scheduled_at last_scheduled_at count state reason cause started_at \
                          ended_at lateness_ms duration_ms shard_count shards_succeeded workers message";

    fn table(runs: &[Run]) -> Table {
        let namespace = text::namespace_column(runs.iter().map(|run| &run.namespace));
        let any_sharded = runs.iter().any(|run| run.shard_count > 1);
        let row = |run: &Run| {
            let Run { id, job, cause, scheduled_at, lateness_ms, duration_ms, .. } = run;
            [
                id.into(),
                namespace(&run.namespace).into(),
                job.into(),
                Cell::maybe(*scheduled_at),
                Cell::toned(verdict(run), Tone::of(&run.state)),
                cause.into(),
                Cell::maybe(
                    (any_sharded && run.shard_count > 0)
                        .then(|| format!("{}/{}", run.shards_succeeded, run.shard_count)),
                ),
                Cell::maybe(lateness_ms.map(text::span)),
                Cell::maybe(duration_ms.map(text::span)),
                [range(run), Some(text::brief(run.message()))]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(": ")
                    .into(),
            ]
        };
        let header =
            ["ID", "NAMESPACE", "JOB", "INSTANT", "STATE", "CAUSE", "SHARDS", "LATE", "TOOK", "MESSAGE"];
        Table::of(header, runs.iter().map(row))
    }
}

/// The state, with its reason where that adds something.
pub fn verdict(run: &Run) -> String {
    match run.reason() {
        "" | "error" | "requested" => run.state.clone(),
        reason => format!("{} ({reason})", run.state),
    }
}

fn range(run: &Run) -> Option<String> {
    run.last_scheduled_at
        .filter(|_| run.count > 1)
        .map(|last| format!("{} instants through {last}", run.count))
}

pub fn details(run: &Run) -> String {
    let with_span = |time: Option<_>, span: Option<u64>, word: &str| {
        let span = span.map(|span| format!(" ({} {word})", text::span(span))).unwrap_or_default();
        Cell::maybe(time.map(|time| format!("{time}{span}")))
    };
    let by = run.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default();
    let facts = Table::facts([
        ("Run", Cell::toned(run.id, Tone::Strong)),
        ("Job", format!("{} (version {})", text::qualified(&run.namespace, &run.job), run.version).into()),
        ("State", Cell::toned(verdict(run), Tone::of(&run.state))),
        ("Message", text::brief(run.message()).into()),
        ("Instant", Cell::maybe(run.scheduled_at.map(|time| format!("{time} ({})", text::relative(time))))),
        ("Range", Cell::maybe(range(run))),
        ("Cause", format!("{}{by}", run.cause).into()),
        ("Parent run", Cell::maybe(run.parent)),
        ("Blocked by run", Cell::maybe(run.blocked_by)),
        ("Params", Cell::maybe(run.params.as_ref().map(|params| &params.text))),
        ("Started", with_span(run.started_at, run.lateness_ms, "late")),
        ("Ended", with_span(run.ended_at, run.duration_ms, "later")),
        (
            "Shards",
            Cell::maybe(
                (run.shard_count > 1)
                    .then(|| format!("{} of {} succeeded", run.shards_succeeded, run.shard_count)),
            ),
        ),
    ]);
    let is_notable =
        |shard: &&Shard| shard.attempts.len() > 1 || matches!(&*shard.state, "failed" | "running");
    let few = run.shards.len() <= SHARDS_SHOWN;
    let shards: Vec<_> = run.shards.iter().filter(|shard| few || is_notable(shard)).collect();
    let fences: HashSet<_> =
        shards.iter().flat_map(|shard| &shard.attempts).map(|attempt| attempt.fence).collect();
    let trace = run.trace.iter().filter(|entry| entry.fence.is_none_or(|fence| fences.contains(&fence))).map(
        |entry| {
            let at = entry.at.map(|at| format!("{:.3}", at.timestamp()));
            [Cell::maybe(at), Cell::state(&entry.event), (&entry.message).into()]
        },
    );
    let heading = if few {
        "Attempts"
    } else {
        "Attempts of the shards that are running, failed or were retried (-o json has all)"
    };
    format!(
        "{facts}{}{}",
        attempts(&shards).section(heading),
        Table::of(["AT", "EVENT", "DETAIL"], trace).section("Trace")
    )
}

fn attempts(shards: &[&Shard]) -> Table {
    let has_steps = shards.iter().any(|shard| shard.step > 0);
    let row = |shard: &Shard, attempt: Option<&Attempt>, is_last: bool| {
        let took =
            attempt.and_then(|attempt| attempt.ended_at?.unix_ms.checked_sub(attempt.started_at?.unix_ms));
        let progress = shard.progress_done.filter(|_| is_last).map(|done| match shard.progress_total {
            Some(total) => format!("{done}/{total}"),
            None => done.to_string(),
        });
        let failure = attempt.and_then(|attempt| attempt.message.clone());
        let remarks = [
            shard.not_before.map(|time| format!("next try {}", text::relative(time))),
            shard.returned.as_ref().map(|json| format!("returned {}", json.text)),
            shard.checkpoint.as_ref().map(|checkpoint| format!("checkpoint {checkpoint}")),
        ];
        let remarks = failure.into_iter().chain(remarks.into_iter().flatten().filter(|_| is_last));
        [
            Cell::maybe(has_steps.then_some(shard.step)),
            shard.shard.into(),
            Cell::maybe(attempt.map(|attempt| attempt.attempt)),
            Cell::state(attempt.map_or(&shard.state, |attempt| &attempt.outcome)),
            Cell::maybe(attempt.map(|attempt| &attempt.worker)),
            Cell::maybe(attempt.map(|attempt| &attempt.cause)),
            Cell::maybe(attempt.map(|attempt| attempt.fence)),
            Cell::maybe(took.map(|took| text::span(took.max(0).unsigned_abs()))),
            Cell::maybe(progress),
            remarks.map(|remark| text::brief(&remark)).collect::<Vec<_>>().join("; ").into(),
        ]
    };
    let rows = shards.iter().flat_map(|shard| {
        let count = shard.attempts.len().max(1);
        (0..count).map(move |index| row(shard, shard.attempts.get(index), index + 1 == count))
    });
    Table::of(
        ["STEP", "SHARD", "ATTEMPT", "OUTCOME", "WORKER", "CAUSE", "FENCE", "TOOK", "PROGRESS", "MESSAGE"],
        rows,
    )
}
