//! The verbs of a story.

use std::collections::BTreeMap;
use std::error::Error;

use sched_core::event::Named;
use sched_core::id::{Fence, RunId};
use sched_core::job::JobFile;
use sched_core::message::{Apply, AttemptResult, Hello, Input, Report, Request, Target, Update};
use sched_core::model::{Offer, OpenRun, Outcome};
use sched_core::state::Record;
use sched_core::time::{Span, WallTime};
use sched_core::wire::Json;

use crate::cluster::{Cluster, Worker};
use crate::show;

#[derive(goldenscript::Command)]
pub enum Command {
    /// Each argument is one job in YAML, without its braces; it has `handler: h` unless it names an action.
    Apply {
        jobs: Vec<String>,
        #[arg(key)]
        top: Option<String>,
        #[arg(key, optional)]
        prune: bool,
        #[arg(key)]
        version: Option<u32>,
    },
    Pause(String),
    Resume(String),
    Delete(String),
    DeleteCalendar(String),
    DeleteChannel(String),
    Trigger(String, #[arg(key = "params")] Option<String>, #[arg(key = "id")] Option<String>),
    Publish(String, #[arg(key = "payload")] Option<String>, #[arg(key = "key")] Option<String>),
    /// A job, and times of the present day.
    Backfill(String, Vec<String>),
    Cancel(u64),
    /// `record` picks an earlier record of the run than its latest.
    Retry(u64, #[arg(key = "record")] Option<u32>),
    Drain(String, #[arg(key = "job")] Option<String>),
    Undrain(String),
    ResetTime,
    Release(#[arg(key = "skip", optional)] bool),

    /// Starts workers. Options: slots, takes, lease, app, handler, limit, label, cpu.
    Worker(Vec<String>, #[arg(optional)] BTreeMap<String, String>),
    /// Reports attempts as ended, with an outcome such as `succeeded`.
    Report {
        outcome: String,
        fences: Vec<u64>,
        #[arg(key, optional)]
        returned: String,
        #[arg(key)]
        from: Option<String>,
    },
    Checkpoint(u64, String),
    /// The worker neither speaks nor listens, and its stream stays open.
    Freeze(String),
    /// The worker's stream ends, and it says no more.
    Kill(String),
    Connect(Vec<String>),
    /// The worker begins to shut down.
    Terminate(String),
    Goodbye(String),

    Wait(Span),
    /// There is no leader for this long. Then a new one takes over, and unless `alone` the workers reconnect.
    Outage(Span, #[arg(key = "alone", optional)] bool),
    /// Nothing commits until `unstall`.
    Stall,
    Unstall,
    /// Steps the wall clock alone.
    Clock(
        #[arg(key = "ahead")] Option<Span>,
        #[arg(key = "back")] Option<Span>,
        #[arg(key = "trusted")] bool,
    ),
    /// The present state becomes a backup, which is restored this much later.
    Restore(Span),

    /// The open runs and ranges.
    Open,
    /// How many runs and instants have ended in each way.
    Tally,
}

impl goldenscript::Runner for Cluster {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        match self.request(command)? {
            Some(request) => {
                let id = if let Command::Trigger(.., id) = command { id.as_deref() } else { None };
                self.call(id, request);
            }
            None => self.act(command)?,
        }
        self.settle();
        Ok(self.lines.drain(..).map(|line| line + "\n").collect())
    }
}

impl Cluster {
    fn request(&self, command: &Command) -> Result<Option<Request>, Box<dyn Error>> {
        let namespace = || "default".into();
        let text = |text: &Option<String>| text.as_deref().map(Into::into);
        let target = |name: &String| Target::Name { namespace: namespace(), name: name.as_str().into() };
        let named = |name: &String| Named { namespace: namespace(), name: name.as_str().into() };
        Ok(Some(match command {
            Command::Apply { jobs, top, prune, version } => {
                let file = job_file(jobs, top.as_deref().unwrap_or(""))?;
                Request::Apply(Apply { file, prune: *prune, expect_version: *version, ..Apply::default() })
            }
            Command::Pause(name) => Request::Pause(target(name)),
            Command::Resume(name) => Request::Resume(target(name)),
            Command::Delete(name) => Request::Delete(target(name)),
            Command::DeleteCalendar(name) => Request::DeleteCalendar(named(name)),
            Command::DeleteChannel(name) => Request::DeleteChannel(named(name)),
            Command::Trigger(name, params, _) => {
                Request::Trigger { target: target(name), params: text(params) }
            }
            Command::Publish(event, payload, key) => Request::Publish {
                namespace: namespace(),
                event: event.as_str().into(),
                key: text(key),
                payload: text(payload),
            },
            Command::Backfill(name, times) => {
                let today = &self.now.wall.to_string()[..10];
                let instant =
                    |time| format!("{today}T{time}Z").parse::<jiff::Timestamp>().map(WallTime::from);
                let backfills = self.state.job_named("default", name).ok_or("no such job")?.backfills();
                let instants = times.iter().map(instant).collect::<Result<_, _>>()?;
                Request::Backfill { namespace: namespace(), name: name.as_str().into(), instants, backfills }
            }
            Command::Cancel(run) => Request::Cancel(RunId(*run)),
            Command::Retry(id, wanted) => {
                let found = self.history.iter().rev().find_map(|record| match record {
                    Record::Run { spec, run }
                        if run.id.0 == *id && wanted.is_none_or(|n| n == run.reopened()) =>
                    {
                        Some(OpenRun { spec: Json(spec.clone()), run: run.clone() })
                    }
                    _ => None,
                });
                Request::Retry(Box::new(found.ok_or("no such record")?))
            }
            Command::Drain(name, job) => {
                Request::Drain { workers: vec![self.worker_id(name)], job: text(job), drained: true }
            }
            Command::Undrain(name) => {
                Request::Drain { workers: vec![self.worker_id(name)], job: None, drained: false }
            }
            Command::ResetTime => Request::ResetTime,
            Command::Release(skip) => Request::Release { skip: *skip },
            _ => return Ok(None),
        }))
    }

    fn act(&mut self, command: &Command) -> Result<(), Box<dyn Error>> {
        match command {
            Command::Worker(names, options) => {
                names.iter().try_for_each(|name| self.start_worker(name, options))?
            }
            Command::Report { outcome, fences, returned, from } => {
                let outcome = Outcome::from_word(&outcome.replace('-', " ")).ok_or("no such outcome")?;
                for fence in fences.iter().copied().map(Fence) {
                    let name = from.clone().unwrap_or_else(|| self.fences[&fence].clone());
                    let result =
                        AttemptResult { fence, outcome, returned: returned.clone(), ..Default::default() };
                    self.report(&name, Report { results: vec![result], ..Report::default() });
                }
            }
            Command::Checkpoint(fence, checkpoint) => {
                let update =
                    Update { fence: Fence(*fence), checkpoint: Some(checkpoint.clone()), progress: None };
                self.report(
                    &self.fences[&update.fence].clone(),
                    Report { updates: vec![update], ..Report::default() },
                );
            }
            Command::Freeze(name) => self.workers.get_mut(name).ok_or("no such worker")?.frozen = true,
            Command::Kill(name) => {
                let worker = self.workers.get_mut(name).ok_or("no such worker")?;
                worker.frozen = true;
                self.planner.step(Input::Closed(worker.stream.take().ok_or("no stream")?), self.now);
            }
            Command::Connect(names) => names.iter().for_each(|name| self.connect(name)),
            Command::Terminate(name) => {
                let offer = &mut self.workers.get_mut(name).ok_or("no such worker")?.offer;
                offer.draining = true;
                let offer = Some(offer.clone());
                self.report(name, Report { offer, ..Report::default() });
            }
            Command::Goodbye(name) => {
                let goodbye = Some(self.workers[name].hello.highest_fence);
                self.report(name, Report { goodbye, ..Report::default() });
                self.workers.remove(name);
            }
            Command::Wait(span) => self.wait(*span),
            Command::Outage(span, alone) => {
                self.leap(*span);
                self.take_over();
                self.settle();
                let awake = self.workers.iter().filter(|(_, worker)| !worker.frozen && !alone);
                awake
                    .map(|(name, _)| name.clone())
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|name| self.connect(name));
            }
            Command::Stall => self.stalled = Some(Default::default()),
            Command::Unstall => {
                self.stalled.take().into_iter().flatten().for_each(|batches| self.confirm(batches))
            }
            Command::Clock(ahead, back, trusted) => {
                self.now.wall = self.now.wall + ahead.unwrap_or_default() - back.unwrap_or_default();
                self.now.trusted = *trusted;
            }
            Command::Restore(span) => {
                self.leap(*span);
                self.state.restore(self.now.wall);
                self.workers.clear();
                self.take_over();
            }
            Command::Open => self.lines.extend(show::open(&self.state, self.now.wall)),
            Command::Tally => self.lines.extend(show::tally(&self.state, &self.history)),
            _ => unreachable!("requests are not acted out"),
        }
        Ok(())
    }

    fn start_worker(&mut self, name: &str, options: &BTreeMap<String, String>) -> Result<(), Box<dyn Error>> {
        let option = |key: &str, default: &str| options.get(key).map_or(default, String::as_str).to_owned();
        self.serial += 1;
        let hello = Hello {
            instance: self.serial,
            name: name.to_owned(),
            namespace: "default".to_owned(),
            app: option("app", "default"),
            labels: options.get("label").map(|label| (label.clone(), "yes".to_owned())).into_iter().collect(),
            lease: option("lease", "15s").parse()?,
            ..Hello::default()
        };
        let mut handlers = BTreeMap::from([(option("handler", "h"), option("limit", "0").parse()?)]);
        handlers.insert("other".to_owned(), 0);
        let cpu_millis = option("cpu", "0").parse::<u64>()? * 1000;
        let offer =
            Offer { slots: option("slots", "100").parse()?, handlers, cpu_millis, ..Offer::default() };
        let takes = options.get("takes").map(|takes| takes.parse()).transpose()?;
        let spoke_at = self.now.mono;
        let worker =
            Worker { hello, offer, stream: None, frozen: false, takes, finishing: Vec::new(), spoke_at };
        self.workers.insert(name.to_owned(), worker);
        self.connect(name);
        Ok(())
    }
}

fn job_file(jobs: &[String], top: &str) -> Result<JobFile, Box<dyn Error>> {
    let job = |job: &String| {
        let action = if job.contains("handler:") { "" } else { ", handler: h" };
        format!("  - {{name: {job}{action}}}\n")
    };
    Ok(JobFile::parse(&format!("{top}\njobs:\n{}", jobs.iter().map(job).collect::<String>()), "jobs.yaml")?)
}
