//! For one request id: an answer names exactly the runs that it made, an unknown outcome is at most one run, and a
//! refusal none.

use std::collections::HashMap;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Answer, Cause, Operation, Run};

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut made: HashMap<Option<u64>, Vec<&Run>> = HashMap::new();
    for run in facts.runs.iter().filter(|run| matches!(run.cause, Cause::Manual | Cause::Event)) {
        made.entry(run.call).or_default().push(run);
    }
    let calls = facts.evidence.calls.iter();
    for call in calls.filter(|call| matches!(call.operation, Operation::Trigger | Operation::Publish)) {
        let runs = made.remove(&Some(call.id)).unwrap_or_default();
        let fits = match &call.answer {
            Answer::Opened(ids) => {
                let is_heard = call.operation == Operation::Trigger
                    || facts.was_active(&call.job, call.began, call.ended, |_| true);
                runs.iter().map(|run| &run.id).eq(ids) && (usize::from(is_heard)..=1).contains(&ids.len())
            }
            Answer::Unknown => runs.len() <= 1,
            _ => runs.is_empty(),
        };
        if !fits {
            findings.broken(
                format!("call {} made {} runs, against its answer", call.id, runs.len()),
                (call, runs),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Answer, Cause, Evidence, Operation};

    fn triggered(answer: Answer, runs: u64) -> impl FnOnce(&mut Evidence) {
        move |evidence| {
            let call = evidence.call(5000, Operation::Trigger, answer);
            for id in 4..4 + runs {
                evidence.add_run(id, 1000 + 1000 * id as i64);
                (evidence.run(id).cause, evidence.run(id).call) = (Cause::Manual, Some(call));
            }
        }
    }

    #[test]
    fn the_runs_match_the_answer() {
        trips("triggers", triggered(Answer::Opened(vec![4]), 0));
        trips("triggers", triggered(Answer::Opened(vec![4]), 2));
        passes(triggered(Answer::Opened(vec![4]), 1));
        trips("triggers", triggered(Answer::Unknown, 2));
        passes(triggered(Answer::Unknown, 1));
        passes(triggered(Answer::Unknown, 0));
        trips("triggers", triggered(Answer::refused("no_quorum"), 1));
        passes(triggered(Answer::refused("no_quorum"), 0));
    }
}
