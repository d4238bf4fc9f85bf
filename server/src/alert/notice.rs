//! What a channel is told: one message for all that it is owed, of bounded size however many jobs that concerns.

use sched_core::id::{JobId, RunId};
use sched_core::job::DEFAULT_NAME;
use sched_core::model::{Job, Reason, Trouble};
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_proto::Alert;
use serde::Serialize;

use super::incident::{Incident, Status};
use super::signs::{Kind, Signs};
use super::sweep::{ChannelName, Owed};
use crate::service::present::{counted, time};

/// The jobs of each status that a notice describes. The rest are counted.
const DESCRIBED: usize = 20;
/// WeCom takes 2,048 bytes, the least of the services. This leaves room for the last line.
const TEXT_BYTES: usize = 1900;
/// Of a failure's own text.
const QUOTED_BYTES: usize = 200;

/// What the shard that failed a run said, if history has it.
pub type FailureText<'a> = &'a dyn Fn(RunId) -> Option<String>;

/// As JSON, it is what a webhook receives.
#[derive(Debug, Default, Serialize)]
pub struct Notice {
    pub namespace: String,
    pub channel: String,
    /// It was asked for, and concerns no job.
    pub test: bool,
    pub firing_count: usize,
    pub recovered_count: usize,
    pub firing: Vec<Alert>,
    pub recovered: Vec<Alert>,
}

impl Notice {
    pub fn of(
        state: &State,
        channel: &ChannelName,
        owed: &[Owed],
        now: WallTime,
        failure_text: FailureText,
    ) -> Notice {
        let having = |status| owed.iter().filter(move |owed| owed.status == status);
        let described = |status| {
            let incidents = having(status)
                .take(DESCRIBED)
                .filter_map(|owed| Some((owed.job, Incident::of(state, owed.job)?)));
            incidents
                .map(|(job, incident)| describe(state, job, &incident, status, now, failure_text))
                .collect()
        };
        Notice {
            namespace: channel.0.to_string(),
            channel: channel.1.to_string(),
            test: false,
            firing_count: having(Status::Firing).count(),
            recovered_count: having(Status::Recovered).count(),
            firing: described(Status::Firing),
            recovered: described(Status::Recovered),
        }
    }

    /// One line, which always has the word `schedd` for robots that ask for a keyword.
    pub fn title(&self) -> String {
        let jobs = |count: usize| counted(count as u64, "job");
        let news =
            match (self.firing_count, self.recovered_count, self.firing.first().or(self.recovered.first())) {
                _ if self.test => format!("a test of channel {}", self.channel),
                (1, 0, Some(alert)) => format!("{}: {}", alert.job, alert.kind),
                (0, 1, Some(alert)) => format!("{}: recovered", alert.job),
                (firing, 0, _) => format!("{} in trouble", jobs(firing)),
                (0, recovered, _) => format!("{} recovered", jobs(recovered)),
                (firing, recovered, _) => format!("{} in trouble, {recovered} recovered", jobs(firing)),
            };
        if self.namespace == DEFAULT_NAME {
            format!("[schedd] {news}")
        } else {
            format!("[schedd {}] {news}", self.namespace)
        }
    }

    /// The title and a line for each job that fits. `escape` keeps users' text from being read as markup.
    pub fn text(&self, escape: impl Fn(&str) -> String) -> String {
        let (mut text, mut left) = (escape(&self.title()), self.firing_count + self.recovered_count);
        for alert in self.firing.iter().chain(&self.recovered) {
            let line = escape(&format!("\n- {}: {}", alert.job, alert.message));
            if text.len() + line.len() > TEXT_BYTES {
                break;
            }
            (text, left) = (text + &line, left.saturating_sub(1));
        }
        if left > 0 { format!("{text}\nand {left} more; see `schedctl alert list`") } else { text }
    }
}

/// An incident as callers and receivers see it. Its count and its run are the job's latest.
pub fn describe(
    state: &State,
    id: JobId,
    incident: &Incident,
    status: Status,
    now: WallTime,
    failure_text: FailureText,
) -> Alert {
    let job = state.jobs().get(&id);
    let signs = job.map(|job| Signs::of(state, job, now)).unwrap_or_default();
    let count = signs.troubles().saturating_sub(incident.troubles_before);
    let trouble = signs.trouble.filter(|_| count > 0);
    // What was announced last may have passed while something else is still wrong.
    let kind = signs
        .kinds()
        .find(|kind| *kind == incident.kind())
        .or(signs.kinds().next())
        .unwrap_or(incident.kind());
    let (kind, message, run) = match (job, status, kind, trouble) {
        (None, ..) => (kind, "the job has been deleted".into(), None),
        (Some(job), Status::Recovered, ..) => (kind, recovery(job, incident, count), None),
        (Some(job), _, Kind::NoWorker, _) => {
            let (app, since) = (&job.spec.app, signs.stranded.map_or(incident.since, |(_, since)| since));
            (
                kind,
                format!("no worker of app {app} can run it, since {since}"),
                signs.stranded.map(|(run, _)| run),
            )
        }
        (Some(job), _, Kind::NoSuccess, _) | (Some(job), _, _, None) => {
            (kind, drought(job), job.runs.first().copied())
        }
        (_, _, _, Some(trouble)) => {
            (Kind::of(trouble), mishap(trouble, count, failure_text), Some(trouble.run))
        }
    };
    let mut channels = [&incident.told[..], &incident.untold].concat();
    channels.sort();
    channels.dedup();
    Alert {
        job: incident.job.clone(),
        namespace: incident.namespace.clone(),
        kind: kind.as_str().into(),
        message,
        since: Some(time(incident.since)),
        count,
        run: run.map(|run| run.0),
        channels,
        delivery_error: None,
    }
}

fn mishap(trouble: &Trouble, count: u64, failure_text: FailureText) -> String {
    let run = trouble.run;
    let what = match (Kind::of(trouble), trouble.verdict.reason) {
        (Kind::Missed, Reason::NotStarted) => {
            format!("run {run} was missed, as no worker started it in time")
        }
        (Kind::Missed, reason) => format!("an instant was missed ({reason}); see run {run}"),
        (Kind::TimedOut, _) => format!("run {run} timed out"),
        (Kind::Lost, _) => format!("run {run} was lost with its worker"),
        _ => format!(
            "run {run} failed{}",
            failure_text(run).map(|text| format!(": {}", quote(&text))).unwrap_or_default()
        ),
    };
    if count > 1 { format!("{what} ({count} failures or misses so far)") } else { what }
}

fn drought(job: &Job) -> String {
    let last = job.last_success_at.map_or("yet".into(), |at| format!("since {at}"));
    let cause = match (job.pause(), job.runs.first()) {
        (Some(pause), _) => format!("; {} paused the job", pause.by),
        (_, Some(run)) => format!("; run {run} is still open"),
        _ => String::new(),
    };
    format!("no run has succeeded {last}{cause}")
}

fn recovery(job: &Job, incident: &Incident, count: u64) -> String {
    let success = job.last_success_at.filter(|at| *at >= incident.since);
    let troubles = match count {
        0 => String::new(),
        1 => " after 1 failure or miss".into(),
        _ => format!(" after {count} failures or misses"),
    };
    format!(
        "recovered{troubles}{}",
        success.map(|at| format!("; a run succeeded at {at}")).unwrap_or_default()
    )
}

/// The start of someone else's text, on one line.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    start.replace(char::is_control, " ").trim().to_owned() + if start.len() < text.len() { "…" } else { "" }
}
