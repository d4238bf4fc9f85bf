//! A worker never holds more than it offered, or work that it cannot run.

use std::collections::BTreeMap;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::Handler;

pub fn check(facts: &Facts, findings: &mut Findings) {
    for run in facts.runs {
        let Some(definition) = facts.definition_of(run) else { continue };
        for (_, attempt) in run.attempts() {
            let suits = facts.workers.get(&*attempt.worker).is_some_and(|worker| {
                (worker.special || !definition.special) && (worker.rare_limit.is_some() || !definition.rare)
            });
            if !suits {
                findings.broken(format!("{} cannot run {}", attempt.worker, run.job), (attempt, definition));
            }
        }
    }
    let mut handlers: Vec<&Handler> = facts.evidence.handlers.iter().collect();
    handlers.sort_by_key(|handler| handler.started);
    let is_rare = |handler: &Handler| {
        facts.definitions_by_tag.get(&handler.tag).is_some_and(|definition| definition.rare)
    };
    let mut running: BTreeMap<&str, Vec<&Handler>> = BTreeMap::new();
    for handler in handlers {
        let Some(worker) = facts.workers.get(&*handler.worker) else { continue };
        let running = running.entry(&worker.name).or_default();
        running.push(handler);
        running.retain(|other| facts.end_of(other) > handler.started);
        let rare = running.iter().filter(|other| is_rare(other)).count() as u32;
        if running.len() as u32 > worker.slots || rare > worker.rare_limit.unwrap_or(0) {
            findings.broken(format!("{} ran more than it offered", worker.name), &running);
        }
    }
}

#[cfg(test)]
mod tests {
    use sched_core::job::Overlap;

    use crate::check::example::{passes, trips};
    use crate::evidence::{Ending, Evidence};

    #[test]
    fn a_worker_runs_no_more_than_its_slots() {
        let two_at_once = |slots| {
            move |evidence: &mut Evidence| {
                (evidence.definition().overlap, evidence.workers[0].slots) = (Overlap::Allow, slots);
                evidence.handler(10).ended = Some((2050, Ending::Succeeded));
                evidence.attempt(10).ended = Some(2060);
            }
        };
        trips("capacity", two_at_once(1));
        passes(two_at_once(2));
    }

    #[test]
    fn a_worker_has_the_labels_that_its_work_requires() {
        trips("capacity", |evidence| evidence.definition().special = true);
        passes(|evidence| (evidence.definition().special, evidence.workers[0].special) = (true, true));
    }
}
