//! A small valid history, for each invariant's tests to spoil.
//!
//! The job `tick` is created at 0.1 s and paused at 3.5 s. It runs at 1, 2 and 3 s, as the runs 1, 2 and 3 with the
//! fences 10, 20 and 30. Each handler runs on the worker `a` from 10 to 110 ms after its instant.

use super::{Verdict, check};
use crate::evidence::*;

pub fn example() -> Evidence {
    let definition = Definition::new("tick", Schedule::Every(1000), Work { tag: 1, ..Work::default() });
    let worker = |name: &str| Worker { name: name.into(), slots: 1, lease: 2000, ..Worker::default() };
    let mut evidence = Evidence {
        setup: Setup { ended: 20_000, clock_tolerance: 500, recovery: 1000, ..Setup::default() },
        workers: vec![worker("a"), worker("b")],
        histories: vec![History { node: 1, runs: Some(Vec::new()) }],
        ..Evidence::default()
    };
    evidence.call(
        100,
        Operation::Put { definition: definition.into(), expect_version: None },
        Answer::Created,
    );
    evidence.call(3500, Operation::Pause, Answer::Changed);
    (1..=3).for_each(|id| evidence.add_run(id, id as Ms * 1000));
    evidence
}

/// Asserts that the example, so changed, breaks the invariant.
#[track_caller]
pub fn trips(invariant: &str, change: impl FnOnce(&mut Evidence)) {
    let mut evidence = example();
    change(&mut evidence);
    let report = check(&evidence);
    assert!(report.violations.iter().any(|violation| violation.invariant == invariant), "{report}");
    assert_eq!(report.verdict(), Verdict::Invalid);
}

/// Asserts that the example, so changed, is still valid.
#[track_caller]
pub fn passes(change: impl FnOnce(&mut Evidence)) {
    let mut evidence = example();
    change(&mut evidence);
    let report = check(&evidence);
    assert_eq!(report.verdict(), Verdict::Valid, "{report}");
}

impl Evidence {
    pub(super) fn call(&mut self, began: Ms, operation: Operation, answer: Answer) -> u64 {
        let id = self.calls.len() as u64 + 1;
        self.calls.push(Call { id, job: "tick".into(), operation, began, ended: began + 10, answer });
        id
    }

    pub(super) fn definition(&mut self) -> &mut Definition {
        let Operation::Put { definition, .. } = &mut self.calls[0].operation else {
            panic!("it comes first")
        };
        definition
    }

    pub(super) fn rows(&mut self) -> &mut Vec<Run> {
        self.histories[0].runs.as_mut().unwrap()
    }

    pub(super) fn run(&mut self, id: u64) -> &mut Run {
        self.rows().iter_mut().find(|run| run.id == id).unwrap()
    }

    pub(super) fn attempt(&mut self, fence: u64) -> &mut Attempt {
        let shards = self.rows().iter_mut().flat_map(|run| &mut run.shards);
        shards.flat_map(|shard| &mut shard.attempts).find(|attempt| attempt.fence == fence).unwrap()
    }

    pub(super) fn handler(&mut self, fence: u64) -> &mut Handler {
        self.handlers.iter_mut().find(|handler| handler.fence == fence).unwrap()
    }

    pub(super) fn fault(&mut self, kind: FaultKind, from: Ms, until: Ms) -> &mut Fault {
        self.faults.push_mut(Fault { until, worker: Some("a".into()), ..Fault::new(kind, from) })
    }

    pub(super) fn add_run(&mut self, id: u64, instant: Ms) {
        let (job, shards) = ("tick".into(), vec![Shard::default()]);
        self.rows().push(Run {
            id,
            job,
            job_id: 1,
            version: 1,
            instant,
            opened: instant,
            shards,
            ..Run::default()
        });
        self.succeed(id, id * 10, "a", instant, Cause::Scheduled);
    }

    /// Adds an attempt that succeeds, and with it the run.
    pub(super) fn succeed(&mut self, id: u64, fence: u64, worker: &str, started: Ms, cause: Cause) {
        let (run, ended, key) = (self.run(id), Some(started + 120), format!("key-{id}"));
        (run.state, run.ended) = (State::Succeeded, ended);
        let (outcome, instant, attempts) = (Outcome::Succeeded, run.instant, &mut run.shards[0].attempts);
        attempts.push(Attempt {
            fence,
            worker: worker.into(),
            cause,
            outcome,
            expired: false,
            handed_back: false,
            started,
            ended,
        });
        let attempt = attempts.len() as u32;
        self.writes.retain(|write| write.key != key);
        self.writes.push(Write { at: started + 100, key: key.clone(), fence, receipt: Receipt::Applied });
        self.handlers.push(Handler {
            worker: worker.into(),
            job: "tick".into(),
            tag: 1,
            run: id,
            instant,
            attempt,
            fence,
            key,
            started: started + 10,
            ended: Some((started + 110, Ending::Succeeded)),
            ..Handler::default()
        });
    }

    pub(super) fn remove_run(&mut self, id: u64) {
        self.rows().retain(|run| run.id != id);
        self.handlers.retain(|handler| handler.run != id);
        self.writes.retain(|write| write.fence != id * 10);
    }

    /// Puts a range of one instant in the place of a run.
    pub(super) fn pass_over(&mut self, id: u64, state: State, reason: Reason, decided: Ms) -> &mut Run {
        let run = self.run(id).clone();
        self.remove_run(id);
        let (range, reason, shards) = (Some((run.instant, 1)), Some(reason), Vec::new());
        self.rows().push_mut(Run {
            range,
            state,
            reason,
            opened: decided,
            ended: Some(decided),
            shards,
            ..run
        })
    }

    /// The worker `a` is cut off in run 3 and stops its handler at 4.6 s. The shard moves to `b`, with fence 31.
    pub(super) fn fail_over(&mut self, at: Ms) {
        self.fault(FaultKind::IsolateLeader, 3050, 6000);
        let handler = self.handler(30);
        (handler.renewed, handler.cancelled, handler.ended) =
            (Some(3000), Some(4600), Some((4600, Ending::Interrupted)));
        let attempt = self.attempt(30);
        (attempt.outcome, attempt.expired, attempt.ended) = (Outcome::Lost, true, Some(at));
        self.succeed(3, 31, "b", at, Cause::Failover);
    }
}
