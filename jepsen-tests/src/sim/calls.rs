//! The operator's calls. A try may be delayed, reach a deposed leader or lose its reply, and is then made again
//! under the same request id, or given up as unknown.

use rand::RngExt;
use rand::seq::IndexedRandom;
use sched_core::id::RunId;
use sched_core::job::{JobFile, JobSpec};
use sched_core::message::{self, Apply, Input, Request, Target, Ticket};
use sched_core::model::{OpenRun, Reply, RequestKey};
use sched_core::state::Record;

use super::node::Wait;
use super::{FAULTS_END, PAUSES_AT, World};
use crate::evidence::{Answer, Call, Ms, Operation, Params};

const NAMESPACE: &str = "default";
/// How long a try waits for its reply.
const PATIENCE: Ms = 600;
/// The end of a call that is still open.
const OPEN: Ms = Ms::MAX;

impl World {
    pub(super) fn begin_operating(&mut self) {
        for (index, definition) in self.workload.jobs().to_vec().into_iter().enumerate() {
            let job = definition.name.clone();
            let operation = Operation::Put { definition: definition.into(), expect_version: None };
            self.after(20 * index as Ms, |world| world.call(job, operation, u32::MAX));
        }
        if !self.workload.is_quiet() {
            self.after(500, World::operate);
        }
        self.at(PAUSES_AT, |world| {
            let jobs: Vec<String> = world.workload.jobs().iter().map(|job| job.name.clone()).collect();
            jobs.into_iter().for_each(|job| world.call(job, Operation::Pause, u32::MAX));
        });
    }

    fn operate(&mut self) {
        let recent = self.nodes[self.dice.random_range(0..self.nodes.len())].runs(12);
        let (job, operation) = self.workload.next(self.now, &recent);
        self.evidence.sightings.extend(recent);
        let tries = self.dice.random_range(1..=8);
        self.call(job, operation, tries);
        let next = self.workload.next_time(self.now);
        if next < FAULTS_END + 3000 {
            self.at(next, World::operate);
        }
    }

    fn call(&mut self, job: String, operation: Operation, tries: u32) {
        let (id, answer) = (self.evidence.calls.len(), Answer::refused("no_quorum"));
        self.evidence.calls.push(Call {
            id: id as u64,
            job,
            operation,
            began: self.now,
            ended: OPEN,
            answer,
        });
        self.try_call(id, tries);
    }

    fn try_call(&mut self, id: usize, tries: u32) {
        let call = &mut self.evidence.calls[id];
        if tries == 0 || call.ended != OPEN {
            return call.ended = call.ended.min(self.now);
        }
        let serving: Vec<usize> =
            (0..self.nodes.len()).filter(|node| self.nodes[*node].serving().is_some()).collect();
        if let Some(&node) = serving.choose(&mut self.dice) {
            call.answer = Answer::Unknown;
            let delay = self.latency() * self.dice.random_range(1..4);
            self.after(delay, move |world| world.arrive(node, id));
        }
        self.after(PATIENCE, move |world| world.try_call(id, tries - 1));
    }

    fn arrive(&mut self, node: usize, id: usize) {
        if self.nodes[node].serving().is_none() {
            return;
        }
        let Some(request) = self.request(node, id) else {
            return self.await_quorum(node, Wait::Read { call: id });
        };
        let key = Some(RequestKey::new("operator", &id.to_string()));
        let call = message::Call { key, fingerprint: 0, by: "operator".into(), audit: None, request };
        if let Some(reign) = &mut self.nodes[node].reign {
            reign.inbox.push_back(Input::Call(Ticket(id as u64), call.into()));
        }
        self.wake(node, 0);
    }

    /// What the planner is asked. A call that is answered from applied state has no request.
    fn request(&self, node: usize, id: usize) -> Option<Request> {
        let Call { job, operation, .. } = &self.evidence.calls[id];
        let target = Target::Name { namespace: NAMESPACE.into(), name: job.as_str().into() };
        let params = Some(Params::of_call(id as u64).into());
        Some(match operation {
            Operation::Put { definition, expect_version } => {
                let spec: JobSpec = serde_json::from_str(&definition.to_json().to_string())
                    .expect("the workload writes jobs");
                spec.validate().expect("the workload's jobs are valid");
                let file = JobFile { jobs: vec![spec], ..JobFile::default() };
                Request::Apply(Apply { file, expect_version: *expect_version, ..Apply::default() })
            }
            Operation::Pause => Request::Pause(target),
            Operation::Resume => Request::Resume(target),
            Operation::Delete => Request::Delete(target),
            Operation::Get => return None,
            Operation::Trigger => Request::Trigger { target, params },
            Operation::Publish => Request::Publish {
                namespace: NAMESPACE.into(),
                event: job.as_str().into(),
                key: None,
                payload: params,
            },
            Operation::Cancel { run } => Request::Cancel(RunId(*run)),
            Operation::Retry { run } => match self.nodes[node].history.1.get(&RunId(*run))? {
                Record::Run { spec, run } => Request::Retry(
                    OpenRun { spec: sched_core::wire::Json(spec.clone()), run: run.clone() }.into(),
                ),
                _ => return None,
            },
        })
    }

    pub(super) fn read(&mut self, node: usize, id: usize) {
        let call = &self.evidence.calls[id];
        if call.operation == Operation::Get {
            let answer =
                self.nodes[node].state.job_named(NAMESPACE, &call.job).map_or(Answer::NotFound, |job| {
                    let tag =
                        job.spec.params.as_ref().map_or(0, |params| Params::parse(params.as_json()).work.tag);
                    Answer::Job { version: job.version, paused: job.pause().is_some(), tag }
                });
            self.answer(id, answer);
        }
    }

    pub(super) fn reply(&mut self, id: usize, reply: Reply) {
        let answer = match (&reply.refusal, &self.evidence.calls[id].operation) {
            (Some(refusal), _) => Answer::refused(refusal.code.as_str()),
            (None, Operation::Trigger | Operation::Publish) => {
                Answer::Opened(reply.runs.iter().map(|run| run.0).collect())
            }
            (None, _) => Answer::counted(reply.created, reply.changed + reply.deleted),
        };
        self.answer(id, answer);
    }

    fn answer(&mut self, id: usize, answer: Answer) {
        if self.network.loses_replies {
            return;
        }
        let delay = self.latency();
        self.after(delay, move |world| {
            let call = &mut world.evidence.calls[id];
            if call.ended == OPEN {
                (call.ended, call.answer) = (world.now, answer);
            }
        });
    }
}
