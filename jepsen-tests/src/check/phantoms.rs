//! Each run maps to an instant, a call or a parent's success, and has the definition that was then in force.

use super::facts::Facts;
use super::findings::Findings;
use super::register::Job;
use crate::evidence::{Cause, Operation, Run, Schedule, State};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for run in facts.explained_runs() {
        if !has_source(facts, run) {
            findings.broken(format!("nothing asked for run {} of {}", run.id, run.job), run);
        }
        let handlers: Vec<_> =
            run.attempts().filter_map(|(_, attempt)| facts.handlers_by_fence.get(&attempt.fence)).collect();
        let is_its_own =
            |job: Job| job.version == run.version && handlers.iter().all(|handler| handler.tag == job.tag);
        if run.range.is_none() && !facts.states(&run.job, run.opened, run.opened).flatten().any(is_its_own) {
            let message = format!("run {} of {} has a definition that was not in force", run.id, run.job);
            findings.broken(message, (run, handlers.first()));
        }
    }
}

fn has_source(facts: &Facts, run: &Run) -> bool {
    let calls = &facts.jobs[&*run.job].calls;
    let called =
        |operation| calls.iter().any(|call| call.operation == operation && Some(call.id) == run.call);
    let follows = |parent: &Run| {
        let mut definitions = facts.definitions(&run.job, run.opened, run.opened);
        definitions.any(|child| {
            let succeeded = |name: &String| {
                let mut runs = facts.jobs.get(&**name).into_iter().flat_map(|job| &job.runs);
                runs.any(|other| other.instant == run.instant && other.state == State::Succeeded)
            };
            child.parents.contains(&parent.job) && (child.any_parent || child.parents.iter().all(succeeded))
        })
    };
    match run.cause {
        Cause::Scheduled | Cause::Misfire => run.instants().all(|instant| {
            let mut active = facts.states(&run.job, instant, instant).flatten().filter(|job| !job.paused);
            active.any(|job| match facts.definition(job).schedule {
                Schedule::Delay(_) => true,
                schedule => schedule.has(instant),
            })
        }),
        // A paused job's record of those that called on it in vain does not say who they were.
        Cause::Event | Cause::Parent if run.range.is_some() => true,
        Cause::Manual => called(Operation::Trigger),
        Cause::Event => called(Operation::Publish),
        Cause::Parent => run.parent.and_then(|id| facts.runs_by_id.get(&id)).is_some_and(|parent| {
            parent.state == State::Succeeded && parent.instant == run.instant && follows(parent)
        }),
        Cause::Backfill | Cause::Failover | Cause::Retry => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Answer, Evidence, Operation};

    #[test]
    fn a_paused_job_does_not_fire() {
        trips("no-phantoms", |evidence| evidence.add_run(4, 4000));
        passes(|evidence| {
            evidence.add_run(4, 4000);
            evidence.calls[1].ended = 4001;
        });
    }

    #[test]
    fn a_run_is_on_the_schedule() {
        trips("no-phantoms", |evidence| evidence.add_run(4, 2500));
    }

    #[test]
    fn a_run_after_an_edit_has_the_new_definition() {
        let edited_at = |at| {
            move |evidence: &mut Evidence| {
                let mut definition = Box::new(evidence.definition().clone());
                definition.work.tag = 2;
                evidence.call(at, Operation::Put { definition, expect_version: Some(1) }, Answer::Changed);
            }
        };
        trips("no-phantoms", edited_at(2900));
        passes(edited_at(2995));
    }
}
