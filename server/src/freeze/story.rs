//! Everything that can happen to a job. It is told twice, so that the snapshot and the log each have all of it: in the
//! namespace `early`, then a restore, and again in `late`.

use sched_core::event::Named;
use sched_core::id::{Fence, JobId, RunId};
use sched_core::job::{JobFile, Selector};
use sched_core::limits::{JOIN_WINDOW, OPEN_RUNS, VALUE_BYTES};
use sched_core::message::{Apply, AttemptResult, OutputPiece, Report, Request, StreamId, Target, Update};
use sched_core::model::{Offer, OpenRun, Outcome, Progress, Source};
use sched_core::state::Record;
use sched_core::time::{Span, WallTime};
use sched_core::wire::{Json, Text};

use super::stage::Stage;
use crate::auth::Token;
use crate::{alert, cluster};

pub fn before_the_snapshot(stage: &mut Stage) {
    cluster::founding_settings(1).into_iter().for_each(|setting| stage.state.set(setting));
    stage.take_over();
    Telling::new(stage, "early").tell();
    let now = stage.now();
    stage.state.restore(now);
    stage.take_over();
    stage.fall_during(apply("early", "jobs: [{name: never, handler: h}]", Source::File));
}

pub fn after_the_snapshot(stage: &mut Stage) {
    stage.take_over();
    stage.call("", "released the cluster", Request::Release { skip: false });
    // What the first telling left waiting runs out.
    stage.pass(JOIN_WINDOW);
    stage.wait(1);
    stage.call("", "reset the time", Request::ResetTime);
    Telling::new(stage, "late").tell();
    stage.fall_during(apply("late", "jobs: [{name: never, handler: h}]", Source::File));
}

fn apply(namespace: &str, text: &str, source: Source) -> Request {
    let file = JobFile::parse(&format!("defaults: {{namespace: {namespace}}}\n{text}"), "story").unwrap();
    Request::Apply(Apply { file, source, ..Apply::default() })
}

struct Telling<'a> {
    stage: &'a mut Stage,
    namespace: &'static str,
    worker: StreamId,
}

impl<'a> Telling<'a> {
    fn new(stage: &'a mut Stage, namespace: &'static str) -> Telling<'a> {
        Telling { worker: stage.join(namespace, "first"), stage, namespace }
    }

    fn tell(mut self) {
        let catalogue =
            apply(&format!("{}-catalogue", self.namespace), include_str!("catalogue.yaml"), Source::File);
        self.call("applied the catalogue", catalogue);
        self.tokens();
        self.deleted_things();
        self.schedules();
        self.failures();
        self.workflows();
        self.a_full_queue();
        self.lost_workers();
        self.loose_ends();
    }

    /// Each secret is its token's name.
    fn tokens(&mut self) {
        let (own, now) = (vec![self.namespace.to_owned()], self.stage.now());
        for (role, namespaces, apps, expires_at) in [
            ("admin", vec![], vec![], None),
            ("operator", own.clone(), vec![], Some(WallTime(32_503_680_000_000))),
            ("viewer", own.clone(), vec![], Some(now + Span::from_secs(60))),
            ("worker", own, vec!["default".into()], None),
        ] {
            let (name, role, created_by) =
                (format!("{}-{role}", self.namespace), role.into(), "keeper".into());
            let token = Token {
                name,
                role,
                namespaces,
                apps,
                created_at: Some(now),
                created_by,
                expires_at,
                salt: vec![7; 16],
            };
            self.call(
                "created a token",
                Request::Set { expect: Vec::new(), write: token.settings(&token.name) },
            );
        }
    }

    fn deleted_things(&mut self) {
        let text =
            "calendars: [{name: gone}]\nchannels: [{name: gone, slack: {url: 'http://127.0.0.1:9/gone'}}]";
        self.call("applied", apply(self.namespace, text, Source::File));
        let named = Named { namespace: self.namespace.into(), name: "gone".into() };
        self.call("deleted a calendar", Request::DeleteCalendar(named.clone()));
        self.call("deleted a channel", Request::DeleteChannel(named));
    }

    fn schedules(&mut self) {
        self.define(
            "{name: tick, every: 1m, handler: h, shards: 2, overlap: skip, labels: {timed: 'yes'}},
             {name: newest, cron: '0 * * * * ?', handler: h, overlap: replace, history: failures, labels: {timed: 'yes'}}",
        );
        self.stage.wait(60);
        self.end("tick", Outcome::Succeeded, "");
        self.stage.wait(60);
        self.end("newest", Outcome::Cancelled, "");
        self.end("newest", Outcome::Succeeded, "");
        self.stage.wait(60);
        self.end("tick", Outcome::Succeeded, "");
        self.call("deleted a job", Request::Delete(self.target("newest")));
        self.end("newest", Outcome::Cancelled, "");
        let outage = self.stage.now().0.rem_euclid(60_000).abs_diff(210_000);
        self.stage.pass(Span::from_millis(outage));
        self.end("tick", Outcome::Succeeded, "");

        let selector: Selector = "timed=yes".parse().unwrap();
        let timed = Target::Selector { namespace: self.namespace.into(), selector };
        for request in [Request::Pause, Request::Resume, Request::Pause] {
            self.call("paused or resumed jobs", request(timed.clone()));
        }
        self.backfill("tick", &[60]);
        self.end("tick", Outcome::Succeeded, "");
    }

    fn failures(&mut self) {
        let text = "channels: [{name: on-call, webhook: {url: 'http://127.0.0.1:9/on-call'}}]\n\
                    jobs: [{name: broken, handler: h, alert: {to: [on-call]}}]";
        self.call("applied", apply(self.namespace, text, Source::Api));
        let declared = "jobs: [{name: flaky, handler: h, retry: {max: 1, backoff: 1s}}]";
        self.call("declared jobs", apply(self.namespace, declared, Source::Worker));
        self.define(
            "{name: slow, handler: h, timeout: 1s}, {name: stubborn, handler: h},
             {name: urgent, app: absent, handler: h, start_within: 1s}",
        );
        let [flaky, _, stubborn, ..] =
            ["flaky", "slow", "stubborn", "urgent", "broken"].map(|job| self.trigger(job));
        self.end("flaky", Outcome::Failed, "exit status 1");
        // This record is too long to stay in its block.
        self.end("broken", Outcome::Failed, &"磁盘已满 ".repeat(100));
        self.call("cancelled a run", Request::Cancel(stubborn));
        self.end("stubborn", Outcome::Abandoned, "it would not stop");
        self.stage.wait(3);
        self.end("slow", Outcome::Cancelled, "");
        self.end("flaky", Outcome::Failed, "exit status 2");

        let mut records = self.stage.log.iter().flat_map(|(_, records)| records);
        let ended = records.find_map(|record| match record {
            Record::Run { spec, run } if run.id == flaky => {
                Some(OpenRun { spec: Json(spec.clone()), run: run.clone() })
            }
            _ => None,
        });
        self.call("retried a run", Request::Retry(Box::new(ended.unwrap())));
        self.end("flaky", Outcome::Succeeded, "");

        let alert::Slice { write, owed, .. } =
            alert::slice(&self.stage.state, JobId(0), self.stage.now(), || true);
        self.call("noted an alert", Request::Set { expect: Vec::new(), write });
        let write = owed
            .iter()
            .flat_map(|((_, channel), owed)| alert::heard(&self.stage.state, channel, owed))
            .collect();
        self.call("sent an alert", Request::Set { expect: Vec::new(), write });
    }

    fn workflows(&mut self) {
        self.define(
            "{name: left, on_event: upload, steps: [{handler: one}, {handler: two}]},
             {name: right, on_event: upload, handler: h, shards: all},
             {name: asleep, on_event: upload, handler: h, paused: true},
             {name: both, after: [left, right], handler: h}, {name: either, after: {any: [left, right]}, handler: h},
             {name: fork, after: [right], on_event: other, handler: h}, {name: tine, after: [fork], handler: h},
             {name: wordy, handler: h, shards: 2, history: failures}, {name: reader, after: [wordy], handler: h}",
        );
        self.publish("file-1");
        self.end("left", Outcome::Succeeded, r#"{"rows": 3}"#);
        self.end("left", Outcome::Succeeded, r#"{"total": 9}"#);
        for job in ["right", "both", "either", "fork", "tine"] {
            self.end(job, Outcome::Succeeded, "");
        }
        self.trigger("wordy");
        for (stream, fence) in self.stage.take_attempts("wordy") {
            let returned = format!(r#"{{"{fence}": "{}"}}"#, "x".repeat(VALUE_BYTES * 2 / 3));
            self.conclude(stream, fence, Outcome::Succeeded, &returned);
        }
    }

    fn a_full_queue(&mut self) {
        self.define(&format!(
            "{{name: feeder, handler: h}},
             {{name: crowded, after: [feeder], handler: h, overlap: allow, max_runs: {OPEN_RUNS}, history: failures}}"
        ));
        for _ in 0..OPEN_RUNS {
            self.stage.slip_in(Request::Trigger { target: self.target("crowded"), params: None });
        }
        self.trigger("feeder");
        self.end("feeder", Outcome::Succeeded, "");
        let succeeded = self.stage.take_attempts("crowded").into_iter().map(|(_, fence)| fence).collect();
        self.stage.report(self.worker, Report { succeeded, ..Report::default() });
    }

    fn lost_workers(&mut self) {
        self.define(
            "{name: movable, handler: h}, {name: resolved, handler: h, failover: false},
             {name: unresolved, handler: h, failover: false}, {name: handed-back, handler: h}",
        );
        let _ = ["movable", "resolved", "unresolved", "handed-back"].map(|job| self.trigger(job));
        self.save("movable");
        let late = self.stage.take_attempts("resolved")[0].1;
        let offer = Some(Offer { draining: true, ..Stage::offer(8) });
        self.stage.report(self.worker, Report { offer, ..Report::default() });
        self.end("handed-back", Outcome::Lost, "its worker shut down");
        self.stage.report(self.worker, Report { goodbye: Some(Fence(u64::MAX)), ..Report::default() });
        self.worker = self.stage.join(self.namespace, "second");
        self.end("movable", Outcome::Succeeded, "");
        self.end("handed-back", Outcome::Succeeded, "");
        self.conclude(self.worker, late, Outcome::Succeeded, "");
    }

    /// What is still under way when the snapshot or the backup is taken.
    fn loose_ends(&mut self) {
        self.define("{name: stranded, app: absent, handler: h, failover: false}, {name: long, handler: h}");
        let _ = ["stranded", "long"].map(|job| self.trigger(job));
        self.save("long");
        self.define("{name: long, handler: another, description: It was edited while it ran.}");
        self.backfill("tick", &[120, 121, 122]);
        self.publish("file-2");
        self.end("right", Outcome::Succeeded, "");
        self.end("left", Outcome::Failed, "no such file");
        self.end("either", Outcome::Succeeded, "");

        self.stage.report(self.worker, Report { offer: Some(Stage::offer(8)), ..Report::default() });
        let workers = vec![self.stage.state.counters().worker];
        self.call(
            "drained a worker",
            Request::Drain { workers: workers.clone(), job: Some("tick".into()), drained: true },
        );
        self.call("drained a worker", Request::Drain { workers, job: None, drained: true });
    }

    fn call(&mut self, summary: &str, request: Request) -> Vec<RunId> {
        self.stage.call(self.namespace, summary, request).runs
    }

    fn target(&self, job: &str) -> Target {
        Target::Name { namespace: self.namespace.into(), name: job.into() }
    }

    fn define(&mut self, jobs: &str) {
        self.call("applied", apply(self.namespace, &format!("jobs: [{jobs}]"), Source::File));
    }

    fn trigger(&mut self, job: &str) -> RunId {
        let trigger = Request::Trigger { target: self.target(job), params: Some(r#"{"day": 1}"#.into()) };
        self.call(&format!("triggered job {job}"), trigger)[0]
    }

    fn publish(&mut self, key: &str) {
        let (namespace, event, payload) =
            (self.namespace.into(), "upload".into(), Some(r#"{"file": 1}"#.into()));
        self.call(
            "published event upload",
            Request::Publish { namespace, event, key: Some(key.into()), payload },
        );
    }

    fn backfill(&mut self, job: &str, minutes_ago: &[i64]) {
        let instants =
            minutes_ago.iter().map(|ago| WallTime((self.stage.now().0 / 60_000 - ago) * 60_000)).collect();
        let backfills = self.stage.state.job_named(self.namespace, job).unwrap().backfills();
        let (namespace, name) = (self.namespace.into(), Text::from(job));
        self.call("backfilled", Request::Backfill { namespace, name, instants, backfills });
    }

    /// The job's attempt prints with a cut, and saves a checkpoint.
    fn save(&mut self, job: &str) {
        let (stream, fence) = self.stage.take_attempts(job)[0];
        let piece = |(offset, data): (u64, &'static str)| OutputPiece { fence, offset, data: data.into() };
        let output = [(0, "开始\n"), (5000, "row 40\n")].map(piece).into();
        let update = Update {
            fence,
            checkpoint: Some("row 40".into()),
            progress: Some(Progress { done: 40, total: 90 }),
        };
        self.stage.report(stream, Report { output, updates: vec![update], ..Report::default() });
    }

    /// Ends the job's attempts. `words` are what a success returns, or what any other outcome says.
    fn end(&mut self, job: &str, outcome: Outcome, words: &str) {
        for (stream, fence) in self.stage.take_attempts(job) {
            self.conclude(stream, fence, outcome, words);
        }
    }

    fn conclude(&mut self, stream: StreamId, fence: Fence, outcome: Outcome, words: &str) {
        let result = AttemptResult { fence, outcome, ..AttemptResult::default() };
        let report = match (outcome, words) {
            (Outcome::Succeeded, "") => Report { succeeded: vec![fence], ..Report::default() },
            (Outcome::Succeeded, _) => Report {
                results: vec![AttemptResult { returned: words.into(), ..result }],
                ..Report::default()
            },
            _ => Report {
                results: vec![AttemptResult { message: words.into(), ..result }],
                ..Report::default()
            },
        };
        self.stage.report(stream, report);
    }
}
