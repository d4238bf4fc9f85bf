use std::collections::BTreeSet;

use jepsen_tests::check::{Verdict, check};
use jepsen_tests::evidence::Evidence;
use jepsen_tests::sim::simulate;

#[test]
fn three_hundred_seeds_are_valid_and_reach_every_kind_of_ending() {
    let mut seen = BTreeSet::new();
    for seed in 0..300 {
        let evidence = simulate(seed);
        let report = check(&evidence);
        assert_eq!(
            report.verdict(),
            Verdict::Valid,
            "{report}\nreplay: cargo run -p jepsen-tests -- sim --seed {seed}"
        );
        for run in evidence.runs() {
            seen.extend([format!("{:?} {:?}", run.state, run.reason), format!("run {:?}", run.cause)]);
            seen.extend((run.reopened > 0).then(|| "reopened".into()));
            for (shard, attempt) in run.attempts() {
                seen.extend([
                    format!("attempt {:?}", attempt.cause),
                    format!("attempt {:?}", attempt.outcome),
                ]);
                seen.insert(format!("step {}", shard.step));
            }
        }
        seen.extend(
            evidence.handlers.iter().filter(|handler| handler.resumed_from > 0).map(|_| "resumed".into()),
        );
        seen.extend((evidence.snapshot_installs > 0).then(|| "snapshot".into()));
        seen.extend(report.exceptions.keys().map(|excuse| excuse.to_string()));
    }
    let expected = "Succeeded None, Failed Some(Error), Failed Some(Lost), Failed Some(TimedOut), Cancelled Some(Requested), \
        Cancelled Some(Replaced), Cancelled Some(JobDeleted), Skipped Some(Overlap), Skipped Some(Paused), \
        Missed Some(Misfire), Missed Some(NotStarted), run Misfire, run Manual, run Event, run Parent, reopened, \
        attempt Failover, attempt Retry, attempt Abandoned, step 2, resumed, snapshot, the worker was frozen, \
        the handler ignored its cancel, the job chose to continue";
    let missing: Vec<&str> = expected.split(", ").filter(|what| !seen.contains(*what)).collect();
    assert!(missing.is_empty(), "no seed reached {missing:?}");
}

#[test]
fn a_skew_that_outlasts_a_leap_and_a_commit_that_outlasts_a_slow_disk_are_valid() {
    for seed in [66_003, 78_531] {
        let report = check(&simulate(seed));
        assert_eq!(report.verdict(), Verdict::Valid, "seed {seed}: {report}");
    }
}

#[test]
fn a_seed_replays_exactly_and_its_evidence_reads_back() {
    let (evidence, folder) = (simulate(7), tempfile::tempdir().unwrap());
    assert!(evidence == simulate(7));
    assert!(evidence != simulate(8));
    evidence.save(&folder.path().join("evidence.json")).unwrap();
    assert!(evidence == Evidence::load(&folder.path().join("evidence.json")).unwrap());
}
