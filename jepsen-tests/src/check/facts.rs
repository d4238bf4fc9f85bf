//! The evidence, indexed, and the questions that several invariants ask of it.

use std::collections::{BTreeMap, HashMap};

use sched_core::job::OnTimeout;

use super::register::{self, Job, Misfit, Phase, Step};
use crate::evidence::{
    Answer, Call, Definition, Evidence, Fault, Handler, Ms, Operation, Outcome, Run, Worker,
};

/// How long a pause that a timeout decided may take to be seen.
const PAUSE_COMMIT: Ms = 10_000;

pub struct Facts<'a> {
    pub evidence: &'a Evidence,
    pub runs: &'a [Run],
    pub runs_by_id: HashMap<u64, &'a Run>,
    pub handlers_by_fence: HashMap<u64, &'a Handler>,
    pub definitions_by_tag: HashMap<u64, &'a Definition>,
    pub workers: HashMap<&'a str, &'a Worker>,
    pub jobs: BTreeMap<&'a str, JobFacts<'a>>,
    skews: Vec<Fault>,
}

/// All that happened under one name.
#[derive(Default)]
pub struct JobFacts<'a> {
    pub calls: Vec<&'a Call>,
    pub runs: Vec<&'a Run>,
    /// Empty if its calls fit no order.
    pub phases: Vec<Phase>,
    pub misfit: Option<Misfit>,
}

/// The faults that left a clock wrong and trusted. A node whose clock leaps goes on by its last trusted reading, so a
/// skew lasts through a leap that follows it at once.
fn skews(evidence: &Evidence) -> Vec<Fault> {
    let (tolerance, mut skews) = (evidence.setup.clock_tolerance, Vec::<Fault>::new());
    for fault in evidence.faults.iter().filter(|fault| fault.clock_offset != 0) {
        if fault.clock_offset.abs() <= tolerance {
            skews.push(fault.clone());
        } else if let Some(skew) = skews.last_mut().filter(|skew| fault.from <= skew.until + tolerance) {
            skew.until = skew.until.max(fault.until);
        }
    }
    skews
}

impl<'a> Facts<'a> {
    pub fn new(evidence: &'a Evidence) -> Facts<'a> {
        let runs = evidence.runs();
        let mut facts = Facts {
            evidence,
            runs,
            runs_by_id: runs.iter().map(|run| (run.id, run)).collect(),
            handlers_by_fence: evidence.handlers.iter().map(|handler| (handler.fence, handler)).collect(),
            definitions_by_tag: HashMap::new(),
            workers: evidence.workers.iter().map(|worker| (&*worker.name, worker)).collect(),
            jobs: BTreeMap::new(),
            skews: skews(evidence),
        };
        let mut jobs: BTreeMap<&str, JobFacts> = BTreeMap::new();
        for call in &evidence.calls {
            jobs.entry(&call.job).or_default().calls.push(call);
            if let Operation::Put { definition, .. } = &call.operation {
                facts.definitions_by_tag.insert(definition.work.tag, definition);
            }
        }
        runs.iter().for_each(|run| jobs.entry(&run.job).or_default().runs.push(run));
        for job in jobs.values_mut() {
            match facts.phases_of(job) {
                Ok(phases) => job.phases = phases,
                Err(misfit) => job.misfit = Some(misfit),
            }
        }
        Facts { jobs, ..facts }
    }

    fn phases_of(&self, job: &JobFacts) -> Result<Vec<Phase>, Misfit> {
        let pauses = self.pauses_by_timeout(job);
        let mut steps: Vec<Step> =
            pauses.iter().map(|call| Step { call, deadline: Some(call.ended) }).collect();
        for &call in &job.calls {
            match (&call.operation, &call.answer) {
                (Operation::Publish | Operation::Cancel { .. } | Operation::Retry { .. }, _) => {}
                (Operation::Get | Operation::Trigger, Answer::Unknown) | (_, Answer::Refused(_)) => {}
                (_, answer) => {
                    steps.push(Step { call, deadline: (*answer != Answer::Unknown).then_some(call.ended) })
                }
            }
        }
        register::phases(&steps)
    }

    /// `on_timeout: pause` acts like a call that nobody made.
    fn pauses_by_timeout(&self, job: &JobFacts) -> Vec<Call> {
        let pauses = |call: &&Call| matches!(&call.operation, Operation::Put { definition, .. } if definition.on_timeout == OnTimeout::Pause);
        let runs = job.runs.iter().filter(|_| job.calls.iter().any(pauses));
        let overran = runs
            .flat_map(|run| run.attempts())
            .filter(|(_, attempt)| matches!(attempt.outcome, Outcome::TimedOut | Outcome::Abandoned));
        let pause = |at: Ms| Call {
            id: 0,
            job: String::new(),
            operation: Operation::Pause,
            began: at - self.skew(at),
            ended: at + PAUSE_COMMIT,
            answer: Answer::Unknown,
        };
        overran.filter_map(|(_, attempt)| attempt.ended).map(pause).collect()
    }

    /// How wrong a trusted clock may have been at about this time.
    pub fn skew(&self, at: Ms) -> Ms {
        let tolerance = self.evidence.setup.clock_tolerance;
        let near = self.skews.iter().filter(|fault| fault.overlaps(at - tolerance, at + tolerance));
        near.map(|fault| fault.clock_offset.abs()).max().unwrap_or(0)
    }

    /// Whatever the job may have been between two readings of the cluster's clock.
    pub fn states(&self, job: &str, from: Ms, until: Ms) -> impl Iterator<Item = Option<Job>> {
        let (from, until) = (from - self.skew(from), until + self.skew(until));
        let phases = self.jobs.get(job).into_iter().flat_map(|job| &job.phases);
        phases.filter(move |phase| phase.from <= until && from <= phase.until).map(|phase| phase.job)
    }

    pub fn definition(&self, job: Job) -> &'a Definition {
        self.definitions_by_tag[&job.tag]
    }

    pub fn definitions(&self, job: &str, from: Ms, until: Ms) -> impl Iterator<Item = &'a Definition> {
        self.states(job, from, until).flatten().map(|job| self.definition(job))
    }

    /// Whether the job surely existed, was not paused, and had a definition like this, throughout.
    pub fn was_active(&self, job: &str, from: Ms, until: Ms, like: impl Fn(&Definition) -> bool) -> bool {
        let mut states = self.states(job, from, until).peekable();
        states.peek().is_some()
            && states.all(|job| job.is_some_and(|job| !job.paused && like(self.definition(job))))
    }

    /// The job's instants, with their definition, for which it was surely active.
    pub fn due_instants(&self, name: &str) -> BTreeMap<Ms, &'a Definition> {
        let mut instants = BTreeMap::new();
        for Phase { job, from, until } in &self.jobs[name].phases {
            let Some(definition) = job.map(|job| self.definition(job)) else { continue };
            let all = definition.schedule.instants(*from, self.evidence.setup.ended.min(*until));
            let due = all.filter(|&at| self.was_active(name, at, at, |other| other.schedule.has(at)));
            instants.extend(due.map(|at| (at, definition)));
        }
        instants
    }

    /// The definition that the run has, if its handlers or its version leave no doubt.
    pub fn definition_of(&self, run: &Run) -> Option<&'a Definition> {
        if let Some(handler) =
            run.attempts().find_map(|(_, attempt)| self.handlers_by_fence.get(&attempt.fence))
        {
            return self.definitions_by_tag.get(&handler.tag).copied();
        }
        let mut jobs =
            self.states(&run.job, run.opened, run.opened).flatten().filter(|job| job.version == run.version);
        let first = jobs.next()?;
        jobs.all(|other| other.tag == first.tag).then(|| self.definition(first))
    }

    /// The runs of jobs whose calls fit some order. Of the others, `control` has said all that can be said.
    pub fn explained_runs(&self) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(|run| self.jobs[&*run.job].misfit.is_none())
    }

    /// Whether a call like this, which was not refused, had begun by this reading of the cluster's clock.
    pub fn was_asked(&self, job: &str, by: Ms, operation: &Operation) -> bool {
        let mut calls = self.jobs[job].calls.iter().filter(|call| call.began <= by + self.skew(by));
        calls.any(|call| call.operation == *operation && !call.answer.is_refusal())
    }

    /// When the handler ended, or its process did.
    pub fn end_of(&self, handler: &Handler) -> Ms {
        let exited = self.workers.get(&*handler.worker).and_then(|worker| worker.exited);
        handler.ended.map(|(at, _)| at).or(exited).unwrap_or(self.evidence.setup.ended)
    }

    pub fn faults(&self, from: Ms, until: Ms) -> impl Iterator<Item = &'a Fault> {
        self.evidence.faults.iter().filter(move |fault| fault.overlaps(from, until))
    }

    /// The end of the first time after `from` that is this long and has no fault.
    pub fn calm_for(&self, length: Ms, mut from: Ms) -> Ms {
        while let Some(healed) = self.faults(from, from + length).map(|fault| fault.until).max() {
            from = healed + 1;
        }
        from + length
    }
}
