//! Nothing starts or is passed over before its instant, but by the error of a clock that is within the tolerance.

use super::facts::Facts;
use super::findings::Findings;

pub fn check(facts: &Facts, findings: &mut Findings) {
    for handler in &facts.evidence.handlers {
        let early = handler.instant - handler.started;
        if early > facts.skew(handler.started) {
            findings.broken(format!("a handler of {} started {early} ms early", handler.job), handler);
        }
    }
    for run in facts.runs.iter().filter(|run| run.is_scheduled()) {
        let last = run.range.map_or(run.instant, |(last, _)| last);
        if run.opened < last || last > facts.evidence.setup.ended {
            findings.broken(format!("an instant of {} was decided before it came", run.job), run);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, FaultKind};

    #[test]
    fn only_a_tolerated_skew_excuses_an_early_start() {
        let with_offset = |offset| {
            move |evidence: &mut Evidence| {
                evidence.handler(20).started = 1800;
                evidence.fault(FaultKind::Skew, 1700, 1900).clock_offset = offset;
            }
        };
        trips("never-early", with_offset(100));
        trips("never-early", with_offset(86_400_000));
        passes(with_offset(300));
    }
}
