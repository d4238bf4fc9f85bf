//! The one checker, for simulated and real trials alike.
//!
//! Each invariant is a file, with a small history that breaks it and a near twin that does not. A violation
//! carries only the records that contradict each other. Where a call's timing or outcome is uncertain, `register`
//! works out every state that the job may have been in: the cluster is held to whatever is true in all of them,
//! and may do whatever is allowed in one.

mod accounted;
mod capacity;
mod control;
mod effects;
#[cfg(test)]
mod example;
mod exclusion;
mod facts;
mod fences;
mod findings;
mod history;
mod justified;
mod leases;
mod liveness;
mod never_early;
mod one_result;
mod phantoms;
mod register;
mod replicas;
mod retries;
mod shards;
mod triggers;
mod unique;

use std::collections::BTreeMap;
use std::fmt;

use self::facts::Facts;
use self::findings::Findings;
pub use self::findings::Violation;
use crate::evidence::{Coverage, Evidence, Family};

type Invariant = (&'static str, fn(&Facts, &mut Findings));

const INVARIANTS: [Invariant; 18] = [
    ("unique", unique::check),
    ("accounted", accounted::check),
    ("justified", justified::check),
    ("no-phantoms", phantoms::check),
    ("never-early", never_early::check),
    ("control", control::check),
    ("triggers", triggers::check),
    ("shards", shards::check),
    ("fences", fences::check),
    ("one-result", one_result::check),
    ("retries", retries::check),
    ("leases", leases::check),
    ("exclusion", exclusion::check),
    ("effects", effects::check),
    ("capacity", capacity::check),
    ("history", history::check),
    ("replicas", replicas::check),
    ("liveness", liveness::check),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Valid,
    Invalid,
    /// Nothing was found wrong, but too little was seen to say so.
    Inconclusive,
}

#[derive(Debug)]
pub struct Report {
    pub violations: Vec<Violation>,
    /// Why the trial proves too little.
    pub doubts: Vec<String>,
    /// Overlaps that the promises allow, by their excuse.
    pub exceptions: BTreeMap<&'static str, u64>,
    pub coverage: Coverage,
}

pub fn check(evidence: &Evidence) -> Report {
    let (facts, mut findings) = (Facts::new(evidence), Findings::default());
    let coverage = coverage(evidence);
    // Against no history at all everything would look lost, but processes that ended by themselves still count.
    let has_history = evidence.histories.iter().any(|history| history.runs.is_some());
    for (name, check) in INVARIANTS.into_iter().filter(|(name, _)| has_history || *name == "liveness") {
        findings.invariant = name;
        check(&facts, &mut findings);
    }
    let Findings { violations, mut doubts, exceptions, .. } = findings;
    let silent = evidence.histories.iter().filter(|history| history.runs.is_none());
    doubts.extend(silent.map(|history| format!("node {} did not answer at the end", history.node)));
    for ((what, seen), (_, least)) in coverage.counts().into_iter().zip(evidence.setup.least.counts()) {
        doubts.extend((seen < least).then(|| format!("{seen} {what}, and {least} are needed")));
    }
    Report { violations, doubts, exceptions, coverage }
}

fn coverage(evidence: &Evidence) -> Coverage {
    let runs = evidence.runs();
    let injected = evidence.faults.iter().filter(|fault| fault.kind.family() != Family::Machine);
    Coverage {
        runs: runs.iter().filter(|run| run.range.is_none()).count() as u64,
        leader_changes: evidence.leaders.windows(2).filter(|pair| pair[0].node != pair[1].node).count()
            as u64,
        expiries: runs.iter().flat_map(|run| run.attempts()).filter(|(_, attempt)| attempt.expired).count()
            as u64,
        snapshot_installs: evidence.snapshot_installs,
        faults: injected.filter(|fault| fault.proof.is_some()).count() as u64,
    }
}

impl Coverage {
    pub fn counts(self) -> [(&'static str, u64); 5] {
        [
            ("runs", self.runs),
            ("leader changes", self.leader_changes),
            ("attempts lost by expiry", self.expiries),
            ("snapshot installs", self.snapshot_installs),
            ("proven faults", self.faults),
        ]
    }
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        match (self.violations.is_empty(), self.doubts.is_empty()) {
            (false, _) => Verdict::Invalid,
            (true, false) => Verdict::Inconclusive,
            (true, true) => Verdict::Valid,
        }
    }
}

impl fmt::Display for Report {
    /// Of each invariant's violations, shows the one that takes the least to see.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for group in self.violations.chunk_by(|one, other| one.invariant == other.invariant) {
            let Some(smallest) = group.iter().min_by_key(|violation| violation.events.len()) else {
                continue;
            };
            writeln!(
                formatter,
                "{} is broken ({} in all): {}",
                smallest.invariant,
                group.len(),
                smallest.message
            )?;
            smallest.events.iter().try_for_each(|event| writeln!(formatter, "    {event}"))?;
        }
        self.doubts.iter().try_for_each(|doubt| writeln!(formatter, "in doubt: {doubt}"))?;
        for (excuse, count) in &self.exceptions {
            writeln!(formatter, "allowed overlaps: {count} where {excuse}")?;
        }
        let counts = self.coverage.counts().map(|(what, count)| format!("{count} {what}"));
        write!(formatter, "{}: {}", format!("{:?}", self.verdict()).to_lowercase(), counts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::example::example;
    use super::*;
    use crate::evidence::{Fault, FaultKind};

    #[test]
    fn too_little_seen_or_a_silent_node_is_inconclusive() {
        let verdict = |change: fn(&mut Evidence)| {
            let mut evidence = example();
            change(&mut evidence);
            check(&evidence).verdict()
        };
        assert_eq!(verdict(|evidence| evidence.setup.least.runs = 3), Verdict::Valid);
        assert_eq!(verdict(|evidence| evidence.setup.least.runs = 4), Verdict::Inconclusive);
        assert_eq!(verdict(|evidence| evidence.setup.least.leader_changes = 1), Verdict::Inconclusive);
        assert_eq!(verdict(|evidence| evidence.setup.least.expiries = 1), Verdict::Inconclusive);
        assert_eq!(verdict(|evidence| evidence.setup.least.snapshot_installs = 1), Verdict::Inconclusive);
        assert_eq!(verdict(|evidence| evidence.histories[0].runs = None), Verdict::Inconclusive);
        let unproven = |evidence: &mut Evidence| {
            evidence.setup.least.faults = 1;
            evidence.faults.push(Fault::new(FaultKind::KillLeader, 0));
        };
        assert_eq!(verdict(unproven), Verdict::Inconclusive);
    }
}
