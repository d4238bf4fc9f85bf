//! Each instant of an active job is a run or lies in a range, and so is each success that should fire a child.

use std::collections::{BTreeMap, HashSet};

use super::facts::{Facts, JobFacts};
use super::findings::Findings;
use crate::evidence::{Cause, Ms, Run, State};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for (name, job) in &facts.jobs {
        let scheduled = job.runs.iter().filter(|run| run.is_scheduled());
        let settled: HashSet<Ms> = scheduled.flat_map(|run| run.instants()).collect();
        for instant in facts.due_instants(name).keys().filter(|instant| !settled.contains(instant)) {
            let before = job.runs.iter().rfind(|run| run.is_scheduled() && run.instant < *instant);
            let after = job.runs.iter().find(|run| run.is_scheduled() && run.instant > *instant);
            findings.broken(format!("{name} has no verdict for {instant}"), (before, after));
        }
        check_child(facts, name, job, findings);
    }
}

fn check_child(facts: &Facts, name: &str, job: &JobFacts, findings: &mut Findings) {
    let Some(child) = job.phases.iter().find_map(|phase| Some(facts.definition(phase.job?))) else { return };
    let follows = |at: Ms| {
        let mut states = facts.states(name, at, at);
        states.all(|job| job.is_some_and(|job| facts.definition(job).parents == child.parents))
    };
    let mut successes: BTreeMap<(Ms, &str), Vec<&Run>> = BTreeMap::new();
    for run in child.parents.iter().filter_map(|parent| facts.jobs.get(&**parent)).flat_map(|job| &job.runs) {
        if run.state == State::Succeeded && run.ended.is_some_and(follows) {
            successes.entry((run.instant, run.trigger.as_deref().unwrap_or("after"))).or_default().push(run);
        }
    }
    for ((instant, trigger), parents) in successes {
        let answers = |run: &&Run| match run.range {
            Some((last, _)) => (run.instant..=last).contains(&instant),
            None => run.instant == instant && run.trigger.as_deref() == Some(trigger),
        };
        let is_due = child.any_parent || parents.len() == child.parents.len();
        if is_due && !job.runs.iter().any(|run| run.cause == Cause::Parent && answers(run)) {
            findings.broken(format!("{name} has no verdict for its parents' success at {instant}"), parents);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Answer, Call, Definition, Evidence, Operation, Schedule, Work};

    #[test]
    fn an_instant_may_be_absent_only_while_paused() {
        trips("accounted", |evidence| evidence.remove_run(2));
        passes(|evidence| {
            evidence.remove_run(2);
            evidence.call(1500, Operation::Pause, Answer::Changed);
            evidence.call(2500, Operation::Resume, Answer::Changed);
        });
    }

    #[test]
    fn a_job_whose_creation_timed_out_counts_from_when_it_is_seen() {
        let seen_at = |at| {
            move |evidence: &mut Evidence| {
                evidence.calls[0].answer = Answer::Unknown;
                evidence.call(at, Operation::Get, Answer::Job { version: 1, paused: false, tag: 1 });
                evidence.remove_run(1);
            }
        };
        trips("accounted", seen_at(500));
        passes(seen_at(1500));
    }

    #[test]
    fn a_success_fires_the_children_that_exist() {
        let child_from = |began| {
            move |evidence: &mut Evidence| {
                let child = Definition::new("child", Schedule::Manual, Work { tag: 2, ..Work::default() });
                let definition = Definition { parents: vec!["tick".into()], ..child }.into();
                let (job, operation) = ("child".into(), Operation::Put { definition, expect_version: None });
                evidence.calls.push(Call {
                    id: 9,
                    job,
                    operation,
                    began,
                    ended: began,
                    answer: Answer::Created,
                });
            }
        };
        trips("accounted", child_from(3100));
        passes(child_from(3200));
    }
}
