//! The state machine, with a scripted clock. The lease is 10 s, of which the worker uses 8.

use std::collections::BTreeSet;

use proptest::prelude::*;
use sched_client::proto::{Hello, Offer, Orders, Outcome, Output, Report, Task};
use sched_client::protocol::{Action, Ending, Health, Session, StopReason, Timing};
use sched_core::id::Fence;
use sched_core::time::{MonoTime, Span};

use crate::node::task;

struct Script {
    session: Session,
    now: MonoTime,
}

impl Script {
    /// Joined at time 0, with 4 slots, of which the handler `narrow` may have 2.
    fn joined() -> Script {
        let handlers = [("wide".into(), 0), ("narrow".into(), 2)].into();
        let timing = Timing { lease: Span::from_secs(10), cancel_grace: Span::from_secs(1) };
        let hello = Hello { instance: 7, ..Hello::default() };
        let session = Session::new(hello, Offer { slots: 4, handlers, ..Offer::default() }, timing);
        let mut script = Script { session, now: MonoTime(0) };
        script.connect();
        script.orders(Orders { worker_id: 1, acknowledged: 1, ..Orders::default() });
        script
    }

    fn connect(&mut self) -> Report {
        self.session.connected(self.now);
        self.report()
    }

    fn report(&mut self) -> Report {
        self.session.next_report(self.now).expect("a report is due")
    }

    fn orders(&mut self, orders: Orders) -> Vec<Action> {
        self.session.orders(orders, self.now);
        self.session.actions()
    }

    fn give(&mut self, tasks: impl Into<Vec<Task>>) -> Vec<Action> {
        self.orders(Orders { tasks: tasks.into(), ..Orders::default() })
    }

    fn acknowledge(&mut self, report: &Report) -> Vec<Action> {
        self.orders(Orders { acknowledged: report.number, ..Orders::default() })
    }

    fn at(&mut self, millis: u64) -> Vec<Action> {
        self.now = MonoTime(millis);
        self.session.tick(self.now);
        self.session.actions()
    }

    fn finish(&mut self, fence: u64, ending: Ending) {
        self.session.finish(Fence(fence), ending, self.now);
    }
}

fn success() -> Ending {
    Ending::Succeeded(String::new())
}

fn outcomes(report: &Report) -> Vec<(u64, Outcome)> {
    report.results.iter().map(|result| (result.fence, result.outcome())).collect()
}

#[test]
fn the_lease_runs_from_when_the_report_was_sent() {
    let mut script = Script::joined();
    script.give([task(1, "wide"), Task { outlives_lease: true, ..task(2, "wide") }]);
    script.at(1000);
    let heartbeat = script.report();
    script.at(7000);
    script.acknowledge(&heartbeat);
    assert_eq!(script.at(8999), []);
    assert_eq!(script.at(9000), [Action::Stop(Fence(1), StopReason::LeaseLost)]);
}

#[test]
fn an_acknowledgement_read_after_a_freeze_does_not_hide_the_gap() {
    let mut script = Script::joined();
    script.give([task(1, "wide")]);
    script.at(7000);
    let heartbeat = script.report();
    script.now = MonoTime(9000);
    assert_eq!(script.acknowledge(&heartbeat), [Action::Stop(Fence(1), StopReason::LeaseLost)]);
    assert_eq!(script.session.lease_until(), Some(MonoTime(15_000)));
}

#[test]
fn nothing_starts_without_a_lease() {
    let mut script = Script::joined();
    script.now = MonoTime(8000);
    assert_eq!(script.give([Task { outlives_lease: true, ..task(1, "wide") }]), []);
    assert_eq!(outcomes(&script.report()), [(1, Outcome::NotStarted)]);
}

#[test]
fn after_a_signal_a_success_stands_and_a_failure_is_the_signals_doing() {
    let mut script = Script::joined();
    script.give([1, 2, 3].map(|fence| task(fence, "wide")));
    script.at(8000);
    script.orders(Orders { cancel: vec![3], ..Orders::default() });
    script.finish(3, Ending::Failed("stopped".into()));
    script.at(60_000);
    script.finish(1, success());
    script.finish(2, Ending::Failed("stopped".into()));
    let report = script.report();
    assert_eq!(
        (outcomes(&report), report.succeeded),
        (vec![(3, Outcome::Cancelled), (2, Outcome::Lost)], vec![1])
    );
}

#[test]
fn a_handler_that_ignores_cancel_is_abandoned_and_keeps_its_slot() {
    let mut script = Script::joined();
    script.give([task(1, "narrow")]);
    script.orders(Orders { cancel: vec![1], ..Orders::default() });
    assert_eq!(script.at(999), []);
    assert_eq!(script.at(1000), [Action::Abandoned(Fence(1))]);
    let report = script.report();
    assert_eq!(outcomes(&report), [(1, Outcome::Abandoned)]);
    assert_eq!(report.offer.map(|offer| (offer.slots, offer.handlers["narrow"])), Some((3, 1)));
    script.finish(1, success());
    let report = script.report();
    assert_eq!((report.offer.unwrap().slots, report.succeeded), (4, vec![]));
}

#[test]
fn an_expired_worker_returns_as_another_and_brings_its_results() {
    let mut script = Script::joined();
    script.give([task(1, "narrow"), task(2, "narrow"), task(3, "wide")]);
    script.finish(3, success());
    script.report();
    assert_eq!(script.orders(Orders { expired: true, ..Orders::default() }).last(), Some(&Action::Expired));
    let report = script.connect();
    let (hello, offer) = (report.hello.unwrap(), report.offer.unwrap());
    assert!(hello.instance != 7 && hello.instance != 0);
    assert_eq!((hello.worker_id, hello.highest_fence, report.succeeded), (0, 0, vec![3]));
    assert_eq!((offer.slots, offer.handlers.get("narrow")), (2, None));
}

#[test]
fn a_checkpoint_is_confirmed_refused_or_given_up_with_the_lease() {
    let mut script = Script::joined();
    script.give([1, 2, 3].map(|fence| task(fence, "wide")));
    for fence in [1, 2] {
        script.session.checkpoint(Fence(fence), "a".into(), fence, script.now);
    }
    let acknowledged = script.report().number;
    let actions = script.orders(Orders { acknowledged, refused: vec![2], ..Orders::default() });
    let stop = Action::Stop(Fence(2), StopReason::LeaseLost);
    assert_eq!(
        actions,
        [Action::Receipt { ticket: 2, saved: false }, stop, Action::Receipt { ticket: 1, saved: true }]
    );
    script.session.checkpoint(Fence(3), "b".into(), 3, script.now);
    assert!(script.at(8000).contains(&Action::Receipt { ticket: 3, saved: false }));
}

#[test]
fn a_leader_that_was_slow_and_answered_is_doubted_later_for_a_while() {
    let mut script = Script::joined();
    // Sends a heartbeat, has it answered after `wait`, and gives how long it would have taken to be doubted.
    let mut beat = |wait: u64| {
        let sent = script.now.0 + 1000;
        script.at(sent);
        let report = script.report();
        let doubt =
            (0..5000).find(|after| script.session.health(MonoTime(sent + after)) != Health::Answering);
        script.at(sent + wait);
        script.acknowledge(&report);
        doubt.unwrap()
    };
    assert_eq!([beat(500), beat(1500), beat(0)], [400, 1500, 2000]);
    let later: Vec<u64> = (0..60).map(|_| beat(0)).collect();
    assert_eq!((later[10], later[59]), (2000, 400));
}

#[test]
fn a_silent_stream_is_doubted_and_given_up_well_within_the_lease() {
    let mut script = Script::joined();
    script.at(1000);
    script.report();
    let health = [1399, 1400, 5000].map(|millis| script.session.health(MonoTime(millis)));
    assert_eq!(health, [Health::Answering, Health::Doubtful, Health::Silent]);
}

#[test]
fn draining_starts_nothing_and_says_goodbye_after_the_last_result() {
    let mut script = Script::joined();
    script.give([task(1, "wide")]);
    script.session.drain(Span::from_secs(5), script.now);
    assert_eq!(script.give([task(2, "wide")]), []);
    script.finish(1, success());
    let report = script.report();
    assert!(report.offer.as_ref().unwrap().draining && report.goodbye.is_none());
    script.acknowledge(&report);
    let goodbye = script.report();
    assert_eq!(goodbye.goodbye.unwrap().highest_fence, 2);
    assert_eq!(script.acknowledge(&goodbye), [Action::Exit]);
}

#[test]
fn with_no_cluster_shutdown_waits_only_for_a_result_that_matters() {
    for (ending, actions) in [(Ending::Interrupted, vec![Action::Exit]), (success(), vec![])] {
        let mut script = Script::joined();
        script.give([task(1, "wide")]);
        script.session.disconnected();
        script.finish(1, ending);
        script.session.drain(Span::from_secs(25), script.now);
        assert_eq!(script.at(2000), actions);
    }
}

#[test]
fn there_is_no_goodbye_while_a_handler_runs() {
    let mut script = Script::joined();
    script.give([task(1, "wide")]);
    script.session.drain(Span::from_secs(1), script.now);
    for (millis, action) in [(1000, Action::Stop(Fence(1), StopReason::Shutdown)), (2000, Action::Halt)] {
        assert_eq!(script.at(millis), [action]);
        assert_eq!(script.report().goodbye, None);
    }
    assert_eq!(script.at(4000), [Action::Exit]);
}

#[test]
fn a_backlog_is_cut_into_reports_within_the_limit_with_results_last() {
    let mut script = Script::joined();
    script.give([task(1, "wide")]);
    for _ in 0..20 {
        script.session.output(Output { fence: 1, offset: 0, data: vec![0; 512 << 10].into() });
    }
    script.finish(1, success());
    let mut pieces = 0;
    loop {
        let report = script.report();
        assert!(prost::Message::encoded_len(&report) < 4 << 20);
        pieces += report.output.len();
        if report.succeeded == [1] {
            break assert_eq!(pieces, 20);
        }
        script.acknowledge(&report);
    }
}

proptest! {
    /// Whichever messages a broken stream swallows, each task starts once and each result arrives.
    #[test]
    fn reconnecting_neither_loses_nor_repeats(steps in prop::collection::vec(0..6_u8, 0..200)) {
        let mut script = Script::joined();
        let (mut issued, mut delivered, mut heard_number) = (0, 0, 0);
        let (mut started, mut running, mut heard) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut in_flight = Vec::new();
        for step in steps.into_iter().chain([1, 2, 3, 4].repeat(200)) {
            match step {
                0 => issued += 1,
                1 => {
                    let tasks: Vec<_> = (delivered.max(1)..=issued).map(|fence| task(fence, "wide")).collect();
                    delivered = issued;
                    for action in script.give(tasks) {
                        let Action::Start(task) = action else { panic!("{action:?}") };
                        started.push(task.fence);
                        running.push(task.fence);
                    }
                }
                2 => _ = running.pop().map(|fence| script.finish(fence, success())),
                3 => for report in in_flight.drain(..) {
                    let Report { number, succeeded, .. } = report;
                    heard.extend(succeeded);
                    heard_number = number;
                },
                4 => _ = script.orders(Orders { acknowledged: heard_number, ..Orders::default() }),
                _ => {
                    in_flight = vec![script.connect()];
                    (delivered, heard_number) = (in_flight[0].hello.as_ref().unwrap().highest_fence, 0);
                }
            }
            in_flight.extend(std::iter::from_fn(|| script.session.next_report(script.now)));
        }
        prop_assert_eq!(&started, &(1..=issued).collect::<Vec<_>>());
        prop_assert_eq!(heard.into_iter().collect::<Vec<_>>(), started);
        prop_assert_eq!(script.session.unacknowledged_results(), 0);
    }
}
