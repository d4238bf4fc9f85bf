//! The decisions, against a real planner with a scripted clock, and the formats.

use std::sync::Arc;

use sched_core::id::{JobId, RunId};
use sched_core::job::{JobFile, JobSpec};
use sched_core::message::{Apply, Call, Input, Request, Target, Ticket};
use sched_core::model::{Reason, RunState, Trouble, Verdict};
use sched_core::planner::Planner;
use sched_core::state::State;
use sched_core::time::{MonoTime, Now, Span, WallTime};
use sched_proto::Alert;
use serde_json::{Value, json};

use super::incident::{Incident, Status};
use super::notice::Notice;
use super::post::Post;
use super::signs::Signs;
use super::sweep::{self, ChannelName, Owed};

const HOUR: i64 = 3600;

/// One job whose outcomes a test dictates, and what its one channel hears.
#[derive(Default)]
struct Story {
    seconds: i64,
    trouble: Option<Trouble>,
    incident: Option<Incident>,
    is_deaf: bool,
    heard: Vec<String>,
    writes: usize,
}

impl Story {
    fn now(&self) -> WallTime {
        WallTime(self.seconds * 1000)
    }

    fn fail(&mut self, reason: Reason) -> &mut Story {
        let (total, streak) = self.trouble.as_ref().map_or((1, 1), |old| (old.total + 1, old.streak + 1));
        let verdict = Verdict::new(RunState::Failed, reason);
        self.trouble = Some(Trouble { run: RunId(total), verdict, at: self.now(), total, streak });
        self
    }

    fn succeed(&mut self) -> &mut Story {
        self.trouble.as_mut().unwrap().streak = 0;
        self
    }

    /// Sweeps once a second.
    fn wait(&mut self, seconds: i64) -> &mut Story {
        let spec = JobSpec::new("job");
        for _ in 0..seconds {
            self.seconds += 1;
            let signs = Signs { trouble: self.trouble.as_ref(), ..Signs::default() };
            let next = Incident::next(self.incident.clone(), &spec, &signs, &["ops".into()], self.now());
            self.writes += usize::from(next != self.incident);
            self.incident = next;
            let Some(incident) = self.incident.as_mut().filter(|_| !self.is_deaf) else { continue };
            let Some((_, status)) = incident.owed().next() else { continue };
            incident.heard("ops", status, incident.round);
            self.heard
                .push(if status == Status::Firing { incident.kind().as_str() } else { "recovered" }.into());
        }
        self
    }
}

#[test]
fn a_hundred_failures_are_one_alert_and_one_recovery() {
    let mut story = Story::default();
    for _ in 0..100 {
        story.fail(Reason::Error).wait(1);
    }
    assert_eq!(story.writes, 1);
    assert_eq!(story.succeed().wait(HOUR).heard, ["failed", "recovered"]);
    assert!(story.incident.is_none());
}

#[test]
fn a_failure_that_passes_between_two_sweeps_is_told_once() {
    assert_eq!(Story::default().fail(Reason::Lost).succeed().wait(HOUR).heard, ["lost", "recovered"]);
}

#[test]
fn each_kind_is_told_once_and_a_nightly_failure_every_night() {
    let mut story = Story::default();
    for reason in [Reason::Error, Reason::TimedOut, Reason::Error, Reason::TimedOut] {
        story.fail(reason).wait(60);
    }
    assert_eq!(story.wait(24 * HOUR).heard, ["failed", "timed out"]);
    assert_eq!(story.fail(Reason::Error).wait(60).heard, ["failed", "timed out", "failed"]);
}

#[test]
fn a_job_that_flaps_recovers_only_once_it_is_calm() {
    let mut story = Story::default();
    for _ in 0..100 {
        story.fail(Reason::Error).wait(10).succeed().wait(10);
    }
    assert_eq!(story.heard, ["failed", "recovered", "failed"]);
    assert_eq!(story.wait(HOUR).heard, ["failed", "recovered", "failed", "recovered"]);
}

#[test]
fn a_channel_that_was_down_hears_it_all_within_a_day() {
    for (outage, heard) in [(23 * HOUR, &["failed", "recovered"][..]), (25 * HOUR, &[])] {
        let mut story = Story { is_deaf: true, ..Story::default() };
        story.fail(Reason::Error).wait(5).succeed().wait(outage).is_deaf = false;
        assert_eq!(story.wait(HOUR).heard, heard);
        assert!(story.incident.is_none());
    }
}

#[test]
fn a_slow_delivery_does_not_pass_for_a_later_announcement() {
    let mut story = Story { is_deaf: true, ..Story::default() };
    let round = story.fail(Reason::Error).wait(1).incident.as_ref().unwrap().round;
    story.fail(Reason::Lost).wait(1).incident.as_mut().unwrap().heard("ops", Status::Firing, round);
    story.is_deaf = false;
    assert_eq!(story.wait(5).heard, ["lost"]);
}

/// A planner with no workers, whose decisions commit at once.
struct Cluster {
    now: Now,
    state: State,
    planner: Planner,
}

impl Cluster {
    fn with(file: JobFile) -> Cluster {
        let now = Now { wall: WallTime(1_803_891_600_000), mono: MonoTime(0), trusted: true };
        let mut state = State::default();
        assert!(state.apply(&state.new_epoch(), &mut Vec::new()));
        let mut cluster = Cluster { now, planner: Planner::new(state.clone(), now, 0), state };
        cluster.call(Request::Apply(Apply { file, ..Apply::default() }));
        cluster
    }

    fn call(&mut self, request: Request) {
        let call = Call { key: None, fingerprint: 0, by: "test".into(), audit: None, request };
        self.planner.step(Input::Call(Ticket(0), Box::new(call)), self.now);
        self.wait(0);
    }

    fn wait(&mut self, seconds: u64) {
        let span = Span::from_secs(seconds);
        (self.now.wall, self.now.mono) = (self.now.wall + span, self.now.mono + span);
        self.planner.tick(self.now);
        while let Some(batches) = self.planner.cut(self.now) {
            batches.iter().for_each(|batch| assert!(self.state.apply(batch, &mut Vec::new())));
            self.planner.confirm(self.now);
            self.planner.tick(self.now);
        }
    }

    /// One sweep, in slices of this many jobs, whose notices are all delivered. They come by channel.
    fn sweep(&mut self, slice_jobs: usize) -> Vec<Notice> {
        let (mut next, mut owed) =
            (Some(JobId(0)), std::collections::BTreeMap::<ChannelName, Vec<Owed>>::new());
        while let Some(first) = next {
            let mut room = 1..slice_jobs;
            let slice = sweep::slice(&self.state, first, self.now.wall, || room.next().is_some());
            assert!(slice.write.len() <= slice_jobs);
            self.call(Request::Set { expect: Vec::new(), write: slice.write });
            slice.owed.into_iter().for_each(|(channel, more)| owed.entry(channel).or_default().extend(more));
            next = slice.next;
        }
        let deliver = |(channel, owed): (ChannelName, Vec<Owed>)| {
            let notice = Notice::of(&self.state, &channel, &owed, self.now.wall, &|_| None);
            self.call(Request::Set {
                expect: Vec::new(),
                write: sweep::heard(&self.state, &channel.1, &owed),
            });
            notice
        };
        owed.into_iter().map(deliver).collect()
    }

    fn texts(&mut self) -> Vec<String> {
        self.sweep(1)
            .iter()
            .map(|notice| format!("{}: {}", notice.channel, notice.text(str::to_owned)))
            .collect()
    }
}

fn file(jobs: &str) -> JobFile {
    let channels = "
channels:
  - {name: ops, default: true, webhook: {url: 'http://127.0.0.1/'}}
  - {name: team, webhook: {url: 'http://127.0.0.1/'}}
";
    JobFile::parse(&format!("{channels}jobs: {jobs}"), "test").unwrap()
}

#[test]
fn an_hour_without_a_worker_is_one_alert_and_storage_stays_flat() {
    let mut cluster = Cluster::with(file("[{name: tick, every: 1s, handler: a, app: files}]"));
    let (mut texts, mut settings) = (Vec::new(), Vec::new());
    for _ in 0..HOUR {
        cluster.wait(1);
        texts.extend(cluster.texts());
        settings.push(cluster.state.settings().clone());
    }
    let text = "ops: [schedd] tick: no worker\n- tick: no worker of app files can run it, since 2027-03-01T09:00:01Z";
    assert_eq!(texts, [text]);
    settings.dedup();
    assert_eq!(settings.len(), 2);

    cluster.call(Request::Delete(Target::Name { namespace: "default".into(), name: "tick".into() }));
    assert_eq!(cluster.texts(), ["ops: [schedd] tick: recovered\n- tick: the job has been deleted"]);
    cluster.wait(HOUR as u64);
    assert!(cluster.texts().is_empty() && cluster.state.settings().is_empty());
}

#[test]
fn a_job_alerts_the_channels_that_it_names_or_else_the_defaults() {
    let mut cluster = Cluster::with(file(
        "[{name: usual, handler: a, alert: {no_success_for: 1h}},
          {name: named, handler: a, alert: {no_success_for: 1h, to: [team]}},
          {name: silent, handler: a, alert: {no_success_for: 1h, to: []}},
          {name: foreign, handler: a, namespace: other, alert: {no_success_for: 1h}}]",
    ));
    cluster.wait(HOUR as u64 - 1);
    assert!(cluster.texts().is_empty());
    cluster.wait(1);
    let texts = [
        "ops: [schedd] usual: no success\n- usual: no run has succeeded yet",
        "team: [schedd] named: no success\n- named: no run has succeeded yet",
    ];
    assert_eq!(cluster.texts(), texts);
}

#[test]
fn a_hundred_thousand_jobs_in_trouble_are_one_short_message() {
    let mut file = file("[{name: job, handler: a, alert: {no_success_for: 1h}}]");
    let pattern = file.jobs.remove(0);
    file.jobs.extend(
        (0..100_000).map(|index| JobSpec { name: Arc::from(format!("任务<{index}>")), ..pattern.clone() }),
    );
    let mut cluster = Cluster::with(file);
    cluster.wait(HOUR as u64);
    let [notice] = &cluster.sweep(1000)[..] else { panic!("one channel, one notice") };
    assert_eq!((notice.firing_count, notice.firing.len()), (100_000, 20));
    assert!(notice.text(str::to_owned).ends_with("and 99980 more; see `schedctl alert list`"));
    assert!(cluster.sweep(1000).is_empty());
}

fn notice(message: &str, count: usize) -> Notice {
    let alert = Alert { job: "a".into(), kind: "failed".into(), message: message.into(), ..Alert::default() };
    Notice {
        namespace: "default".into(),
        firing_count: count,
        firing: vec![alert; count],
        ..Notice::default()
    }
}

fn body(post: &Post) -> Value {
    serde_json::from_str(&post.body).unwrap()
}

/// The signatures were worked out with Python's `hmac`.
#[test]
fn robots_get_their_own_format_and_signature() {
    let (notice, now, text) = (notice("b", 1), WallTime(1_700_000_000_000), "[schedd] a: failed\n- a: b");
    let dingtalk = Post::dingtalk(&notice, Some("SECx"), now);
    let sign = "rgcjbH+yFyES+S0llX+cAPCwVRpsr7sbiX5Lnyo/ocU=";
    assert_eq!(dingtalk.query, [("timestamp", "1700000000000".into()), ("sign", sign.into())]);
    assert_eq!(body(&dingtalk), json!({"msgtype": "text", "text": {"content": text}}));
    let sign = "SqAAKq+LeBpM90HLQbQZuXzQJU2DWQuN3nGpYvrdFMc=";
    let feishu =
        json!({"msg_type": "text", "content": {"text": text}, "timestamp": "1700000000", "sign": sign});
    assert_eq!(body(&Post::feishu(&notice, Some("SECx"), now)), feishu);
}

#[test]
fn users_text_mentions_nobody_and_fits_every_service() {
    let notice = notice(&"<!channel> <@all> <at user_id=\"all\"> & ".repeat(5), 20);
    let texts = [
        body(&Post::slack(&notice))["text"].clone(),
        body(&Post::wecom(&notice))["text"]["content"].clone(),
        body(&Post::feishu(&notice, None, WallTime(0)))["content"]["text"].clone(),
    ];
    for text in texts.iter().map(|text| text.as_str().unwrap()) {
        assert!(text.contains("!channel") && !text.contains('<') && text.len() <= 2048, "{text}");
    }
}

#[test]
fn a_robot_that_answers_200_may_still_have_refused() {
    let (wecom, feishu) = (Post::wecom(&notice("", 1)), Post::feishu(&notice("", 1), None, WallTime(0)));
    let check = |post: &Post, answer: &str| {
        post.check(reqwest::StatusCode::OK, answer.as_bytes()).map_err(|error| error.to_string())
    };
    assert_eq!(check(&wecom, r#"{"errcode":0,"errmsg":"ok"}"#), Ok(()));
    assert_eq!(check(&feishu, r#"{"code":0,"data":{},"msg":"success"}"#), Ok(()));
    assert!(
        check(&feishu, r#"{"code":19021,"msg":"sign match fail"}"#)
            .unwrap_err()
            .contains("19021: sign match")
    );
    assert!(check(&wecom, "<html>").unwrap_err().contains("check the channel's `url`"));
}
