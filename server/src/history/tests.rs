//! History against a plain list of what it was given.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sched_core::event::{Audited, Printed};
use sched_core::id::{Fence, JobId, RunId, WorkerId};
use sched_core::job::{JobSpec, Keep};
use sched_core::model::{
    Attempt, Gap, Outcome, Reason, Run, RunDetails, RunState, Shard, ShardState, Source, Verdict,
};
use sched_core::state::{JobChange, Record};
use sched_core::time::{Span, WallTime};
use tempfile::TempDir;

use super::{Filter, Finished, History, Place, Retention, block, codec, retention};

const START: WallTime = WallTime(1_800_000_000_000);
const DAY: Span = Span::from_secs(24 * 3600);

fn open(retention: Retention) -> (TempDir, History) {
    let dir = TempDir::new().unwrap();
    let history = History::open(dir.path(), retention).unwrap();
    (dir, history)
}

fn spec(job: u64) -> Arc<JobSpec> {
    let namespace = if job.is_multiple_of(3) { "third" } else { "default" };
    Arc::new(JobSpec { namespace: namespace.into(), ..JobSpec::new(format!("job-{job}")) })
}

fn success(id: u64, job: u64, instant: WallTime, shards: u64) -> Run {
    let ended_at = Some(instant + Span::from_millis(9));
    let shard = |shard: u64| {
        let attempt = Attempt {
            fence: Fence(id * 100 + shard),
            worker: WorkerId((id + shard) % 7),
            worker_name: format!("worker-{}", (id + shard) % 7).into(),
            started_at: instant + Span::from_millis(3),
            ended_at,
            outcome: Outcome::Succeeded,
            ..Attempt::default()
        };
        Shard { state: ShardState::Succeeded, attempts: vec![attempt], details: None }
    };
    let (id, job, state, shards) =
        (RunId(id), JobId(job), RunState::Succeeded, (0..shards).map(shard).collect());
    Run { id, job, version: 1, instant, opened_at: instant, state, ended_at, shards, ..Run::default() }
}

fn failure(mut run: Run, message: &str) -> Run {
    (run.state, run.reason) = (RunState::Failed, Reason::Error);
    let attempt = &mut run.shards[0].attempts[0];
    (attempt.outcome, attempt.message) = (Outcome::Failed, Some(message.into()));
    run
}

fn retried(run: &Run) -> Run {
    let details = RunDetails { reopened: run.reopened() + 1, ..RunDetails::default() };
    Run { details: Some(Box::new(details)), ..success(run.id.0, run.job.0, run.instant, 1) }
}

fn record(finished: &Finished) -> Record {
    match finished.clone() {
        Finished::Run(run) => Record::Run { spec: spec(run.job.0), run },
        Finished::Gap(gap) => Record::Gap { spec: spec(gap.job.0), gap },
    }
}

fn ended(run: Run) -> Record {
    record(&Finished::Run(run))
}

fn printed(run: u64, at: WallTime, offset: u64, data: impl Into<bytes::Bytes>) -> Record {
    Record::Output {
        at,
        output: Printed { run: RunId(run), fence: Fence(run * 100), offset, data: data.into() },
    }
}

fn list(history: &History, filter: &Filter) -> Vec<Finished> {
    let mut all = Vec::new();
    let keep = |found: super::Found| {
        all.push(found.finished);
        ControlFlow::Continue(())
    };
    history.view().unwrap().runs(filter, RunId(u64::MAX), keep).unwrap();
    all
}

fn of_job(job: u64) -> Filter {
    Filter { jobs: vec![JobId(job)], ..Filter::default() }
}

fn output_bytes(history: &History, run: u64) -> usize {
    let pieces = history.view().unwrap().output(RunId(run), Fence(run * 100), 0).unwrap();
    pieces.iter().map(|piece| piece.output.data.len()).sum()
}

fn sweep(history: &History, retention: &Retention, now: WallTime) {
    history.flush().unwrap();
    retention::sweep(&history.shared.store, retention, now, &|| false).unwrap();
}

/// Log entries in which runs of every shape end out of order, and some failures are retried much later.
fn story(seed: u64) -> Vec<Vec<Finished>> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut entries: Vec<Vec<Finished>> = vec![Vec::new(); 60];
    for id in 1..7000 {
        let (job, instant) = (random.random_range(1..40), START + Span::from_secs(id / 10));
        let entry = if random.random_bool(0.02) { random.random_range(0..50) } else { id as usize / 140 };
        let finished = match random.random_range(0..100) {
            0..80 => Finished::Run(success(id, job, instant, random.random_range(1..4))),
            80..81 => Finished::Run(success(id, job, instant, 90)),
            81..95 => {
                let failed = failure(success(id, job, instant, 2), &"no".repeat(random.random_range(0..700)));
                if random.random_bool(0.3) {
                    entries[random.random_range(entry + 1..60)].push(Finished::Run(retried(&failed)));
                }
                Finished::Run(failed)
            }
            _ => {
                let (first, last) = (instant, instant + Span::from_secs(30));
                let verdict = Verdict::new(RunState::Skipped, Reason::Overlap);
                let (id, job) = (RunId(id), JobId(job));
                Finished::Gap(Gap { id, job, first, last, count: 31, verdict, at: last, ..Gap::default() })
            }
        };
        entries[entry].push(finished);
    }
    entries
}

fn assert_holds(history: &History, entries: &[Vec<Finished>]) {
    let id = |finished: &Finished| match finished {
        Finished::Run(run) => run.id,
        Finished::Gap(gap) => gap.id,
    };
    let current: BTreeMap<RunId, &Finished> = entries.iter().flatten().map(|one| (id(one), one)).collect();
    let check = |filter: Filter, wanted: &dyn Fn(&Finished) -> bool| {
        let expected: Vec<&Finished> = current.values().rev().copied().filter(|one| wanted(one)).collect();
        assert!(!expected.is_empty(), "{filter:?} tests nothing");
        assert!(list(history, &filter).iter().eq(expected), "{filter:?}");
    };
    let run =
        |wanted: fn(&Run) -> bool| move |one: &Finished| matches!(one, Finished::Run(run) if wanted(run));
    let job = |one: &Finished| match one {
        Finished::Run(run) => run.job.0,
        Finished::Gap(gap) => gap.job.0,
    };
    let all = Filter::default;
    check(all(), &|_| true);
    check(of_job(5), &|one| job(one) == 5);
    check(Filter { namespaces: vec!["third".into()], ..all() }, &|one| job(one) % 3 == 0);
    check(Filter { states: vec![RunState::Failed], ..all() }, &run(|run| run.state == RunState::Failed));
    check(
        Filter { worker: Some("worker-2".into()), ..all() },
        &run(|run| run.shards.iter().any(|shard| shard.attempts[0].worker == WorkerId(2))),
    );
    let moment = START + Span::from_secs(100);
    check(Filter { since: Some(moment), until: Some(moment), ..all() }, &|one| match one {
        Finished::Run(run) => run.instant == moment,
        Finished::Gap(gap) => (gap.first..=gap.last).contains(&moment),
    });
    let view = history.view().unwrap();
    for (id, finished) in current.iter().step_by(211) {
        assert_eq!(view.run(*id).unwrap().map(|found| found.finished).as_ref(), Some(*finished));
    }
    assert_eq!(view.run(RunId(900_000)).unwrap(), None);
}

fn play(history: &History, entries: &[Vec<Finished>], indexes: std::ops::Range<usize>) {
    for index in indexes {
        history.append(index as u64 + 1, entries[index].iter().map(record).collect());
        if index % 4 == 1 {
            history.flush().unwrap();
        }
    }
}

#[test]
fn queries_agree_with_what_was_appended_whether_or_not_it_is_written() {
    for seed in 0..3 {
        let (entries, (_dir, history)) = (story(seed), open(Retention::default()));
        play(&history, &entries, 0..32);
        assert_holds(&history, &entries[..32]);
        play(&history, &entries, 32..60);
        assert_holds(&history, &entries);
    }
}

#[test]
fn replaying_the_log_after_a_crash_doubles_nothing() {
    let (entries, (dir, history)) = (story(7), open(Retention::default()));
    play(&history, &entries, 0..32);
    drop(history);

    let history = History::open(dir.path(), Retention::default()).unwrap();
    assert!((30..=32).contains(&history.shared.store.meta().index));
    play(&history, &entries, 0..60);
    assert_holds(&history, &entries);
    let mut skipped = 0;
    history.view().unwrap().tallies(START, |_, _, tally| skipped += tally.count(RunState::Skipped)).unwrap();
    assert_eq!(
        skipped,
        31 * entries.iter().flatten().filter(|one| matches!(one, Finished::Gap(_))).count() as u64
    );
}

#[test]
fn a_gap_stays_known_until_the_last_chunk_from_a_peer_fills_it() {
    let entries = story(11);
    let ((_peer_dir, peer), (dir, history)) = (open(Retention::default()), open(Retention::default()));
    play(&peer, &entries, 0..60);
    play(&history, &entries, 0..10);
    history.skip_to(40).unwrap();
    play(&history, &entries, 40..60);
    history.close().unwrap();
    drop(history);

    let history = History::open(dir.path(), Retention::default()).unwrap();
    assert_eq!(history.gaps().pop(), Some(11..41));
    assert!(
        history.export(0..20).is_err() && history.export(41..62).is_err() && history.export(41..61).is_ok()
    );
    for round in 0..2 {
        for chunk in peer.export(11..41).unwrap() {
            assert_eq!(history.view().unwrap().is_complete(), round > 0);
            history.import(&chunk.unwrap()).unwrap();
        }
        assert!(history.gaps().is_empty());
        assert_holds(&history, &entries);
    }
}

#[test]
fn an_export_carries_output_versions_deletions_and_the_audit_trail() {
    let ((_from_dir, from), (_to_dir, to)) = (open(Retention::default()), open(Retention::default()));
    let change =
        |change| Record::Job { at: START, job: JobId(1), spec: spec(1), by: "deploy".into(), change };
    let line = |summary: &str| Record::Audit {
        at: START,
        line: Audited { summary: summary.into(), ..Default::default() },
    };
    from.append(1, vec![change(JobChange::Defined { version: 1, source: Source::File }), line("first")]);
    from.append(
        2,
        vec![printed(1, START, 0, "one "), printed(1, START, 4, "two"), printed(1, START, 4, "two")],
    );
    from.append(3, vec![ended(success(1, 1, START, 1)), change(JobChange::Deleted), line("second")]);
    from.export(0..4).unwrap().for_each(|chunk| to.import(&chunk.unwrap()).unwrap());
    to.append(
        1,
        vec![Record::Audit {
            at: START + DAY,
            line: Audited { summary: "third".into(), ..Default::default() },
        }],
    );

    let view = to.view().unwrap();
    assert_eq!(output_bytes(&to, 1), 7);
    assert_eq!(view.changes(JobId(1)).unwrap()[0].spec().unwrap(), *spec(1));
    assert_eq!(&*view.deletion(JobId(1)).unwrap().unwrap().name, "job-1");
    assert_eq!(view.deleted_named("default", "job-1").unwrap(), [JobId(1)]);
    let mut summaries = Vec::new();
    let keep = |line: super::AuditLine| {
        summaries.push(line.line.summary);
        ControlFlow::Continue(())
    };
    view.audit(Place { at: WallTime(i64::MAX), ..Place::default() }, keep).unwrap();
    assert_eq!(summaries, ["third", "second", "first"]);
}

#[test]
fn the_history_field_of_a_job_decides_what_is_kept() {
    let (_dir, history) = open(Retention::default());
    let under = |history: Keep, run: Run| Record::Run {
        spec: Arc::new(JobSpec { history, ..JobSpec::new("a") }),
        run,
    };
    let (failed, retry) = (failure(success(2, 1, START, 1), "no"), failure(success(3, 1, START, 1), "no"));
    let triggered = Run { cause: sched_core::model::Cause::Manual, ..success(5, 2, START, 1) };
    history.append(1, vec![printed(1, START, 0, "gone"), printed(2, START, 0, "stays")]);
    let runs = [success(1, 1, START, 1), failed.clone(), retry.clone(), retried(&retry)];
    history.append(2, runs.map(|run| under(Keep::Failures, run)).into());
    history.append(
        3,
        vec![under(Keep::None, failure(success(4, 2, START, 1), "no")), under(Keep::None, triggered)],
    );
    assert_eq!(list(&history, &Filter::default()), [Finished::Run(retried(&retry)), Finished::Run(failed)]);
    assert!(
        history.view().unwrap().run(RunId(5)).unwrap().is_some(),
        "whoever waits on a trigger gets its result"
    );
    let totals = history.totals();
    assert_eq!((totals.count(RunState::Succeeded), totals.count(RunState::Failed)), (2, 3));
    assert_eq!(totals.count_reopened(RunState::Succeeded), 1);

    history.append(4, vec![under(Keep::None, success(6, 2, START + DAY, 1))]);
    history.flush().unwrap();
    assert_eq!(history.view().unwrap().run(RunId(5)).unwrap(), None);
    assert_eq!((output_bytes(&history, 1), output_bytes(&history, 2)), (0, 5));
}

#[test]
fn old_runs_go_but_each_job_keeps_its_last_and_a_deleted_job_is_forgotten() {
    let retention = Retention { last_runs: 3, ..Retention::default() };
    let (_dir, history) = open(retention.clone());
    let job = |id: u64| if id < 3 { id } else { 9 };
    let deletion =
        Record::Job { at: START, job: JobId(2), spec: spec(2), by: "x".into(), change: JobChange::Deleted };
    history.append(1, (1..3000).map(|id| ended(success(id, job(id), START, 1))).chain([deletion]).collect());
    history.append(2, vec![printed(1, START, 0, "monthly"), printed(50, START, 0, "busy")]);
    sweep(&history, &retention, START + DAY);
    assert_eq!(list(&history, &Filter::default()).len(), 2999);
    assert_eq!(history.view().unwrap().forgotten_through(), None);

    sweep(&history, &retention, START + Span::from_secs(8 * 24 * 3600));
    let counts = [1, 2, 9].map(|job| list(&history, &of_job(job)).len());
    assert_eq!(counts, [1, 0, 3]);
    assert_eq!((output_bytes(&history, 1), output_bytes(&history, 50)), (7, 0));
    let view = history.view().unwrap();
    assert_eq!(view.deletion(JobId(2)).unwrap(), None);
    assert_eq!(view.forgotten_through(), Some(START));
    assert!(
        view.has_forgotten_nothing_of(JobId(1)).unwrap() && !view.has_forgotten_nothing_of(JobId(9)).unwrap()
    );
}

#[test]
fn runs_that_follow_a_long_silence_are_kept_for_their_full_age() {
    let retention = Retention { last_runs: 3, ..Retention::default() };
    let (_dir, history) = open(retention.clone());
    let day = |days: u64| START + Span::from_secs(days * 24 * 3600);
    history.append(1, vec![ended(success(1, 1, START, 1))]);
    sweep(&history, &retention, day(8));
    history.append(
        2,
        [printed(2, day(2), 0, "old")]
            .into_iter()
            .chain((2..52).map(|id| ended(success(id, 2, day(8), 1))))
            .collect(),
    );
    sweep(&history, &retention, day(10));
    assert_eq!((list(&history, &of_job(2)).len(), output_bytes(&history, 2)), (50, 0));
}

#[test]
fn a_million_runs_and_a_flood_of_output_level_off_and_spare_a_monthly_job() {
    let retention = Retention { max_bytes: 512 << 10, max_output_bytes: 1 << 20, ..Retention::default() };
    let (dir, history) = open(retention.clone());
    let monthly = failure(success(1, 1, START, 1), "disk full");
    history.append(1, vec![printed(1, START, 0, "the monthly log"), ended(monthly.clone())]);
    let specs: Vec<_> = (0..1002).map(spec).collect();
    let (mut random, mut sizes) = (StdRng::seed_from_u64(1), Vec::new());
    for second in 1..=1000 {
        let now = START + Span::from_secs(second);
        let run = |job: u64| Record::Run {
            spec: specs[job as usize].clone(),
            run: success(second * 1000 + job, job, now, 1),
        };
        let noise: Vec<u8> = (0..2000).flat_map(|_| random.random::<u64>().to_le_bytes()).collect();
        history.append(
            second + 1,
            (2..1002).map(run).chain([printed(second * 1000 + 2, now, 0, noise)]).collect(),
        );
        if second % 20 == 0 {
            sweep(&history, &retention, now);
            sizes.push(std::fs::metadata(dir.path().join("history.redb")).unwrap().len());
        }
    }
    assert!(sizes.iter().all(|size| *size < 10 << 20), "16 MB of output alone went in: {sizes:?}");
    assert_eq!(list(&history, &of_job(1)), [Finished::Run(monthly)]);
    assert_eq!(output_bytes(&history, 1), "the monthly log".len());
    assert!((20..500).contains(&list(&history, &of_job(2)).len()));
    assert_eq!((output_bytes(&history, 1002), output_bytes(&history, 1_000_002)), (0, 16_000));
}

#[test]
fn a_worker_that_sends_all_its_output_has_the_head_and_the_tail_kept() {
    const PIECE: u64 = 64 << 10;
    let (_dir, history) = open(Retention::default());
    for index in 0..200 {
        history.append(index + 1, vec![printed(1, START, index * PIECE, vec![b'x'; PIECE as usize])]);
        if index % 10 == 9 {
            history.flush().unwrap();
        }
    }
    let pieces = history.view().unwrap().output(RunId(1), Fence(100), 0).unwrap();
    assert!(pieces.iter().map(|piece| piece.output.offset / PIECE).eq((0..8).chain(192..200)));
}

#[tokio::test]
async fn a_flipped_bit_is_reported_and_never_served() {
    let (dir, history) = open(Retention::default());
    history.append(1, vec![printed(1, START, 0, "a marker to find")]);
    history.close().unwrap();
    drop(history);
    let path = dir.path().join("history.redb");
    let mut file = std::fs::read(&path).unwrap();
    let marker = file.windows(8).position(|window| window == b"a marker").unwrap();
    file[marker] ^= 1;
    std::fs::write(&path, file).unwrap();

    let history = History::open(dir.path(), Retention::default()).unwrap();
    assert!(history.view().unwrap().output(RunId(1), Fence(100), 0).is_err());
    assert!(history.failed().await.contains("checksum"));
}

proptest! {
    #[test]
    fn no_damage_to_a_block_panics_its_reader(edits in prop::collection::vec((any::<usize>(), any::<u8>()), 1..6)) {
        let runs = [success(1, 1, START, 2), failure(success(2, 2, START, 1), "no")];
        let rows = runs.map(|run| super::row::Row::of_run(run, "default".into()));
        let mut bytes = prost::Message::encode_to_vec(&block::Block::of(&rows.each_ref()));
        for (place, byte) in edits {
            let place = place % bytes.len();
            bytes[place] = byte;
        }
        prop_assert!(codec::unpack::<block::Block>(&bytes).is_err(), "it has no checksum");
        if let Ok(block) = <block::Block as prost::Message>::decode(&bytes[..]) {
            block.rows().into_iter().flatten().for_each(|row| drop(row.finished()));
        }
    }
}
