//! At most one verdict for each job and instant, and one child run for each success of its parents.

use std::collections::HashMap;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::Cause;

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut verdicts = HashMap::new();
    for run in facts.runs {
        let is_child = run.cause == Cause::Parent && run.range.is_none();
        for instant in run.instants().filter(|_| run.is_scheduled() || is_child) {
            if let Some(other) = verdicts.insert((run.job_id, instant, &run.trigger), run) {
                findings.broken(format!("{} has two verdicts for {instant}", run.job), (other, run));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, Reason, State};

    #[test]
    fn an_instant_runs_once() {
        let rerun = |evidence: &mut Evidence| evidence.add_run(4, 3000);
        trips("unique", rerun);
        passes(|evidence| {
            evidence.remove_run(3);
            rerun(evidence);
        });
    }

    #[test]
    fn an_instant_is_not_both_run_and_missed() {
        trips("unique", |evidence| {
            evidence.pass_over(2, State::Missed, Reason::Misfire, 15_000).range = Some((3000, 2))
        });
    }
}
