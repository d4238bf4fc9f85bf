//! Once faults heal, firing resumes and a dead worker's shards restart within the stated time. No process ends by
//! itself, nothing is left stuck, and all capacity is free again.

use std::collections::HashMap;

use sched_core::job::{Misfire, Route};

use super::facts::{Facts, JobFacts};
use super::findings::Findings;
use crate::evidence::{Cause, Definition, Ms, Run, Schedule};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for crash in &facts.evidence.crashes {
        findings.broken(format!("{} ended by itself", crash.process), crash);
    }
    if facts.evidence.busy_slots > 0 {
        findings.broken("slots are still taken at the end", facts.evidence.busy_slots);
    }
    for run in facts.runs {
        if run.range.is_none() && run.ended.is_none() {
            findings.broken(format!("run {} of {} is stuck", run.id, run.job), run);
        }
        check_restarts(facts, run, findings);
    }
    for (name, job) in &facts.jobs {
        check_firing(facts, name, job, findings);
        check_delay(facts, name, job, findings);
    }
}

fn check_firing(facts: &Facts, name: &str, job: &JobFacts, findings: &mut Findings) {
    let runs = job.runs.iter().filter(|run| run.is_scheduled());
    // A range says only when its last instant was decided.
    let verdicts: HashMap<Ms, &Run> =
        runs.map(|run| (run.range.map_or(run.instant, |(last, _)| last), *run)).collect();
    for (instant, definition) in facts.due_instants(name) {
        let Some(run) = verdicts.get(&instant) else { continue };
        let deadline = facts.calm_for(facts.evidence.setup.recovery, instant + definition.spread);
        let waits_its_turn = |definition: &Definition| definition.misfire == Misfire::All;
        if run.opened > deadline && !facts.definitions(name, instant, run.opened).any(waits_its_turn) {
            findings
                .broken(format!("{name} fired {} ms late with no fault in force", run.opened - instant), run);
        }
    }
}

/// A `delay` job has no instants to account for, so it is here that it must go on.
fn check_delay(facts: &Facts, name: &str, job: &JobFacts, findings: &mut Findings) {
    for run in &job.runs {
        let (Some(ended), Some(definition)) = (run.ended, facts.definition_of(run)) else { continue };
        let Schedule::Delay(delay) = definition.schedule else { continue };
        let deadline = facts.calm_for(facts.evidence.setup.recovery, ended + delay + definition.spread);
        let goes_on = |next: &&Run| {
            next.id != run.id && next.opened <= deadline && (next.id > run.id || next.ended > run.ended)
        };
        if facts.was_active(name, ended, deadline, |other| other == definition)
            && !job.runs.iter().any(goes_on)
        {
            findings.broken(format!("{name} did not fire again after run {}", run.id), run);
        }
    }
}

fn check_restarts(facts: &Facts, run: &Run, findings: &mut Findings) {
    let setup = &facts.evidence.setup;
    let goes_anywhere = |definition: &Definition| {
        definition.route == Route::Balanced && !definition.special && !definition.rare
    };
    for shard in &run.shards {
        for (index, attempt) in shard.attempts.iter().enumerate() {
            let Some(worker) = facts.workers.get(&*attempt.worker) else { continue };
            let Some(died) = worker.exited else { continue };
            let has_room = || {
                setup.spare_capacity
                    && run.reopened == 0
                    && facts.definition_of(run).is_some_and(goes_anywhere)
            };
            let successor =
                shard.attempts.get(index + 1).filter(|next| next.cause == Cause::Failover && has_room());
            let moved = successor.map(|next| next.started).or(attempt.ended.filter(|_| attempt.expired));
            if moved.is_some_and(|moved| {
                moved > died && moved > facts.calm_for(worker.lease + setup.recovery, died)
            }) {
                findings.broken(
                    format!("fence {} stayed with a dead worker for too long", attempt.fence),
                    (run, worker),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, FaultKind};

    #[test]
    fn firing_resumes_after_healing() {
        let healed_at = |at| {
            move |evidence: &mut Evidence| {
                evidence.fault(FaultKind::KillAll, 2900, at);
                evidence.calls[1].ended = 5010;
                evidence.run(3).opened = 5000;
            }
        };
        trips("liveness", healed_at(3900));
        passes(healed_at(4100));
    }

    #[test]
    fn a_dead_workers_shard_restarts() {
        let restarted_at = |at| {
            move |evidence: &mut Evidence| {
                evidence.fail_over(at);
                evidence.workers[0].exited = Some(4600);
            }
        };
        trips("liveness", restarted_at(9100));
        passes(restarted_at(8900));
    }

    #[test]
    fn nothing_is_left_at_the_end() {
        trips("liveness", |evidence| evidence.run(3).ended = None);
        trips("liveness", |evidence| evidence.busy_slots = 1);
    }
}
