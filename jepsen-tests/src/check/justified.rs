//! Each skip, miss and cancel had the cause that it states. With no faults and spare capacity, nothing is missed.

use sched_core::job::{Misfire, Overlap};

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Definition, Ms, Operation, Reason, Run, State};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for run in facts.explained_runs() {
        let decided = run.ended.unwrap_or(run.opened);
        // An instant that waits is judged by whichever definition is in force when its turn comes.
        let mut definitions = facts.definitions(&run.job, run.instant.min(decided), decided);
        let justified = match (run.state, run.reason) {
            (State::Skipped, Some(Reason::Overlap)) => {
                let names_blocker = run.blocked_by.and_then(|id| facts.runs_by_id.get(&id));
                let definitions: Vec<_> = definitions.collect();
                let was_full = |at| definitions.iter().any(|definition| was_full(facts, run, definition, at));
                names_blocker.is_some_and(|blocker| blocker.job_id == run.job_id)
                    && run.instants().all(was_full)
            }
            (State::Skipped, Some(Reason::Paused)) => {
                facts.states(&run.job, decided, decided).flatten().any(|job| job.paused)
            }
            (State::Missed, Some(Reason::Misfire)) => {
                definitions.any(|definition| is_misfire(run, definition, decided))
                    && was_held_up(facts, run, decided)
            }
            (State::Missed, Some(Reason::NotStarted)) => facts.definition_of(run).is_none_or(|definition| {
                let due = if run.is_scheduled() { run.instant } else { run.opened };
                let late = definition
                    .start_within
                    .is_some_and(|within| decided + facts.skew(decided) >= due + within);
                late && run.attempts().next().is_none()
            }),
            (State::Cancelled, Some(Reason::Requested)) => {
                facts.was_asked(&run.job, decided, &Operation::Cancel { run: run.id })
            }
            (State::Cancelled, Some(Reason::JobDeleted)) => {
                facts.was_asked(&run.job, decided, &Operation::Delete)
            }
            (State::Cancelled, Some(Reason::Replaced)) => {
                let is_newer =
                    |other: &&Run| other.id > run.id && other.is_scheduled() && other.range.is_none();
                definitions.any(|definition| definition.overlap == Overlap::Replace)
                    && facts.jobs[&*run.job].runs.iter().any(is_newer)
            }
            (State::Skipped | State::Missed | State::Cancelled, _) => false,
            _ => true,
        };
        if !justified {
            findings
                .broken(format!("nothing gave cause for the verdict on run {} of {}", run.id, run.job), run);
        }
    }
}

fn was_full(facts: &Facts, range: &Run, definition: &Definition, instant: Ms) -> bool {
    let (from, until) = (instant - 2 * facts.skew(instant), instant + definition.spread);
    let was_open = |run: &&&Run| {
        let runs = run.range.is_none() && run.job_id == range.job_id;
        runs && run.opened <= until && run.ended.is_none_or(|ended| ended >= from)
    };
    let open = facts.jobs[&*range.job].runs.iter().filter(was_open).count();
    definition.overlap != Overlap::Replace && open >= definition.max_runs as usize
}

fn is_misfire(range: &Run, definition: &Definition, decided: Ms) -> bool {
    let last = range.range.map_or(range.instant, |(last, _)| last);
    let is_late = |instant: Ms| decided - instant > definition.misfire_after;
    match definition.misfire {
        Misfire::All => false,
        Misfire::Skip => is_late(last),
        Misfire::Once => {
            is_late(range.instant) && definition.schedule.instants(last + 1, decided).next().is_some()
        }
        Misfire::IfTime => is_late(range.instant),
    }
}

/// Whether something kept the cluster from the range's first instant: a fault, or a backlog that the job chose.
fn was_held_up(facts: &Facts, range: &Run, decided: Ms) -> bool {
    let mut definitions = facts.definitions(&range.job, range.instant, decided);
    facts.faults(range.instant - facts.evidence.setup.recovery, decided).next().is_some()
        || definitions.any(|definition| definition.misfire == Misfire::All)
}

#[cfg(test)]
mod tests {
    use sched_core::job::{Misfire, Overlap};

    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, FaultKind, Reason, State};

    #[test]
    fn a_skip_needs_a_run_that_was_open() {
        let first_ends_at = |at| {
            move |evidence: &mut Evidence| {
                (evidence.definition().overlap, evidence.definition().max_runs) = (Overlap::Skip, 1);
                evidence.run(1).ended = Some(at);
                evidence.pass_over(2, State::Skipped, Reason::Overlap, 2000).blocked_by = Some(1);
            }
        };
        trips("justified", first_ends_at(1990));
        passes(first_ends_at(2010));
    }

    #[test]
    fn a_miss_needs_lateness_and_a_fault() {
        let missed = |decided, fault| {
            move |evidence: &mut Evidence| {
                (evidence.definition().misfire, evidence.definition().misfire_after) = (Misfire::Skip, 500);
                evidence.pass_over(2, State::Missed, Reason::Misfire, decided);
                if fault {
                    evidence.fault(FaultKind::KillAll, 1900, 2400);
                }
            }
        };
        trips("justified", missed(2450, true));
        trips("justified", missed(2550, false));
        passes(missed(2550, true));
    }
}
