//! Create, edit, pause, resume, delete and get are linearizable: they fit a versioned register for each job.

use super::facts::Facts;
use super::findings::Findings;
use super::register::Misfit;

pub fn check(facts: &Facts, findings: &mut Findings) {
    for (name, job) in &facts.jobs {
        match &job.misfit {
            Some(Misfit::Calls(calls)) => {
                findings.broken(format!("no order of the calls on {name} explains the last answer"), calls);
            }
            Some(Misfit::TooManyWorlds) => {
                findings.doubts.push(format!("{name} has too many unknown calls to search"))
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Answer, Evidence, Operation};

    fn read(evidence: &mut Evidence, at: i64, paused: bool) {
        evidence.call(at, Operation::Get, Answer::Job { version: 1, paused, tag: 1 });
    }

    #[test]
    fn a_read_is_not_stale() {
        trips("control", |evidence| read(evidence, 3520, false));
        passes(|evidence| read(evidence, 3505, false));
    }

    #[test]
    fn an_unknown_call_acts_late_or_never_but_does_not_come_undone() {
        let reads = |first, second| {
            move |evidence: &mut Evidence| {
                evidence.call(4000, Operation::Resume, Answer::Unknown);
                read(evidence, 19_100, first);
                read(evidence, 19_200, second);
                evidence.call(19_300, Operation::Delete, Answer::Changed);
            }
        };
        trips("control", reads(false, true));
        passes(reads(true, false));
        passes(reads(true, true));
    }

    #[test]
    fn a_stale_edit_is_not_accepted() {
        let expecting = |version| {
            move |evidence: &mut Evidence| {
                let mut definition = Box::new(evidence.definition().clone());
                definition.work.tag = 2;
                evidence.call(
                    4000,
                    Operation::Put { definition, expect_version: Some(version) },
                    Answer::Changed,
                );
            }
        };
        trips("control", expecting(2));
        passes(expecting(1));
    }
}
