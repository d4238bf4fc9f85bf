//! The verdict on one instant of one job, in a sentence.
//!
//! A run or a range that holds the instant is the answer. Where there is none, the job's own history says why: it
//! did not exist yet, it was paused, or its definition at the time did not name that moment.

use std::ops::ControlFlow;

use sched_core::id::RunId;
use sched_core::job::{JobSpec, Keep};
use sched_core::model::{Cause, Gap, Job, Reason, RunState};
use sched_core::planner::{find_job, timetable};
use sched_core::schedule::spread_offset;
use sched_core::time::{Span, WallTime};
use sched_proto as proto;

use super::ledger::{Entry, Ledger};
use super::present::{self, counted, roughly};
use super::{Result, Session};
use crate::auth::Need;
use crate::history::{Change, ChangeKind, Filter, View};

/// A start is called late from this on.
const NOTABLY_LATE_MS: u64 = 1000;
const MILLISECOND: Span = Span::from_millis(1);

impl Session {
    pub async fn explain_job(&self, request: proto::ExplainRequest) -> Result<proto::Explanation> {
        let state = self.read(Need::View).await?;
        let (namespace, now) = (self.namespace(&request.namespace)?, self.now());
        self.query(move |view| {
            let deleted = match state.job_named(&namespace, &request.name) {
                None => last_deleted(view, &namespace, &request.name)?,
                Some(_) => None,
            };
            let job = deleted.as_ref().map_or_else(|| find_job(&state, &namespace, &request.name), Ok)?;
            let inquiry =
                Inquiry { ledger: Ledger { state: &state, view }, job, changes: view.changes(job.id)?, now };
            let explanation = match request.at.map(present::wall) {
                Some(at) => inquiry.at(at)?,
                None => inquiry.latest()?,
            };
            Ok(proto::Explanation { job: request.name, namespace: namespace.to_string(), ..explanation })
        })
        .await
    }
}

/// What is known of the latest job that had this name: its id and its last definition.
fn last_deleted(view: &View, namespace: &str, name: &str) -> Result<Option<Job>> {
    let Some(id) = view.deleted_named(namespace, name)?.into_iter().max() else { return Ok(None) };
    let definition = view.changes(id)?.into_iter().rfind(|change| change.kind() == ChangeKind::Defined);
    let spec = definition.map(|change| change.spec()).transpose()?;
    Ok(spec.map(|spec| Job { id, spec: spec.into(), ..Job::default() }))
}

struct Inquiry<'a> {
    ledger: Ledger<'a>,
    job: &'a Job,
    changes: Vec<Change>,
    now: WallTime,
}

fn verdict(at: WallTime, verdict: &str, sentence: String) -> proto::Explanation {
    proto::Explanation {
        at: Some(present::time(at)),
        verdict: verdict.into(),
        sentence,
        ..Default::default()
    }
}

fn last_instant(entry: &Entry) -> Option<WallTime> {
    entry.run().map(|run| run.instant).or(entry.gap().map(|gap| gap.last))
}

/// People give whole seconds, and the instant of a triggered run has a fraction.
fn end_of_moment(at: WallTime) -> WallTime {
    if at.0 % 1000 == 0 { at + Span::from_millis(999) } else { at }
}

impl<'a> Inquiry<'a> {
    fn latest(&self) -> Result<proto::Explanation> {
        let (job, name) = (self.job, &self.job.spec.name);
        if let Some(deleted) = self.deleted_before(WallTime(i64::MAX)) {
            return Ok(deleted);
        }
        if let Some(pause) = job.pause() {
            let sentence = format!("{name} does not fire: {} paused it at {}.", pause.by, pause.at);
            return Ok(verdict(self.now, "paused", sentence));
        }
        let overdue =
            |due: &WallTime| self.now.since(*due + spread_offset(&job.spec)).as_millis() >= NOTABLY_LATE_MS;
        if let Some(due) = job.next_due.filter(overdue) {
            return Ok(self.undecided(due));
        }
        let latest = self.entries(None, None, 1)?.pop();
        let join = job.joins().last().map(|join| join.instant);
        if let Some(at) =
            join.filter(|at| latest.as_ref().is_none_or(|entry| last_instant(entry) < Some(*at)))
            && let Some(waiting) = self.awaiting_parents(&job.spec, at)?
        {
            return Ok(waiting);
        }
        let unkept_success =
            job.spec.history == Keep::Failures && job.recent().next() == Some(RunState::Succeeded);
        match (latest, job.recent().next()) {
            (Some(entry), _) if !unkept_success || matches!(entry, Entry::Open(_)) => {
                self.of_entry(&entry, last_instant(&entry))
            }
            (_, Some(state)) => {
                let sentence =
                    format!("The latest verdict on {name} is `{state}`; history does not keep that run.");
                Ok(verdict(job.cursor, state.as_str(), sentence))
            }
            (_, None) => {
                let next = job.next_due.map(|due| format!("; it is first due at {due}")).unwrap_or_default();
                Ok(verdict(
                    job.next_due.unwrap_or(self.now),
                    "not_yet",
                    format!("{name} has not fired yet{next}."),
                ))
            }
        }
    }

    fn at(&self, at: WallTime) -> Result<proto::Explanation> {
        let entries = self.entries(Some(at), Some(end_of_moment(at)), 100)?;
        let spec = self.spec_at(at)?;
        let is_instant = self.is_instant(&spec, at);
        let holds = |gap: &Gap| {
            (gap.first..=gap.last).contains(&at)
                && (is_instant || gap.cause != Cause::Scheduled || at == gap.first || at == gap.last)
        };
        let exact = entries.iter().find(|entry| entry.run().is_some_and(|run| run.instant == at));
        let range = || entries.iter().find(|entry| entry.gap().is_some_and(holds));
        let near = || entries.iter().rfind(|entry| !is_instant && entry.run().is_some());
        match exact.or_else(range).or_else(near) {
            Some(entry) => self.of_entry(entry, entry.run().map(|run| run.instant).or(Some(at))),
            None => self.without_record(&spec, at, is_instant),
        }
    }

    fn entries(
        &self,
        since: Option<WallTime>,
        until: Option<WallTime>,
        most: usize,
    ) -> Result<Vec<Entry<'a>>> {
        let jobs = self.ledger.ids_named(&self.job.spec.namespace, &self.job.spec.name)?;
        let mut entries = Vec::new();
        self.ledger.each(&Filter { jobs, since, until, ..Filter::default() }, RunId(u64::MAX), |entry| {
            entries.push(entry);
            if entries.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(entries)
    }

    /// The last change before this moment that is of one of these kinds.
    fn last_before(&self, at: WallTime, kinds: &[ChangeKind]) -> Option<&Change> {
        self.changes.iter().rfind(|change| change.place.at < at && kinds.contains(&change.kind()))
    }

    fn deleted_before(&self, at: WallTime) -> Option<proto::Explanation> {
        let Change { name, by, place, .. } = self.last_before(at, &[ChangeKind::Deleted])?;
        Some(verdict(
            place.at,
            "deleted",
            format!("{name} no longer fires: {by} deleted it at {}.", place.at),
        ))
    }

    fn spec_at(&self, at: WallTime) -> Result<JobSpec> {
        let then = self.last_before(at, &[ChangeKind::Defined]).map(Change::spec).transpose()?;
        Ok(then.unwrap_or_else(|| JobSpec::clone(&self.job.spec)))
    }

    fn is_instant(&self, spec: &JobSpec, at: WallTime) -> bool {
        match spec.delay {
            Some(_) => self.job.next_due == Some(at),
            None => {
                timetable(self.ledger.state, spec).and_then(|times| times.next_after(at - MILLISECOND))
                    == Some(at)
            }
        }
    }

    fn of_entry(&self, entry: &Entry, at: Option<WallTime>) -> Result<proto::Explanation> {
        let (shown, at) = (self.ledger.present(entry, self.now)?, at.unwrap_or(self.now));
        let name = &self.job.spec.name;
        let sentence = match (entry.gap(), entry.run()) {
            (Some(gap), _) => {
                let range = format!(
                    ", as one of {} from {} to {}",
                    counted(gap.count, "instant"),
                    gap.first,
                    gap.last
                );
                let range = if gap.count > 1 { range } else { String::new() };
                let (state, mut cause) = (gap.verdict.state, present::gap_cause(gap));
                if gap.verdict.reason == Reason::Misfire {
                    cause += &format!(", and the job has {}", misfire_policy(&self.spec_at(gap.at)?));
                }
                format!("{name} {state} {at}{range}, because {cause}{}.", self.what_holds_up(gap))
            }
            (None, run) => {
                let (state, reason) = run.map(|run| (run.state, run.reason)).unwrap_or_default();
                format!(
                    "{name} {} as run {}, which {}.{}",
                    how_fired(&shown, at),
                    shown.id,
                    outcome(&shown, state, reason),
                    self.why_late(entry, &shown)?
                )
            }
        };
        Ok(proto::Explanation { run: Some(shown.clone()), ..verdict(at, &shown.state, sentence) })
    }

    /// A further sentence for a run that started notably late.
    fn why_late(&self, entry: &Entry, shown: &proto::Run) -> Result<String> {
        let (Some(run), Some(late_ms @ NOTABLY_LATE_MS..), Some(started_at)) =
            (entry.run(), shown.lateness_ms, shown.started_at)
        else {
            return Ok(String::new());
        };
        let waited = present::wall(started_at).since(run.opened_at);
        Ok(match run.cause {
            _ if 2 * waited.as_millis() > late_ms => {
                format!(" It waited {} for a worker, or behind an earlier run.", roughly(waited))
            }
            Cause::Misfire => format!(
                " The cluster was out of service or behind at the instant, and {} caught it up.",
                misfire_policy(&self.spec_at(run.opened_at)?)
            ),
            _ => " The cluster was out of service or behind at the instant.".into(),
        })
    }

    /// Which parents keep the job from firing for an instant, if any parent has had it.
    fn awaiting_parents(&self, spec: &JobSpec, at: WallTime) -> Result<Option<proto::Explanation>> {
        let Some(after) = &spec.after else { return Ok(None) };
        let moment = at..=end_of_moment(at);
        let join = self.job.joins().iter().rfind(|join| moment.contains(&join.instant));
        let (mut is_known, mut awaited) = (join.is_some(), Vec::new());
        for name in &after.parents {
            let parent = self.ledger.state.job_named(&spec.namespace, name);
            let has_arrived = join.is_some_and(|join| join.parents.iter().any(|parent| parent.0 == *name));
            let Some(parent) = parent.filter(|_| !has_arrived) else { continue };
            let filter = Filter {
                jobs: vec![parent.id],
                since: Some(at),
                until: Some(*moment.end()),
                ..Filter::default()
            };
            let mut found = None;
            self.ledger.each(&filter, RunId(u64::MAX), |entry| {
                found = Some(entry);
                ControlFlow::Break(())
            })?;
            is_known |= found.is_some();
            match found.as_ref().map(|entry| (entry.run(), entry.gap())) {
                Some((Some(run), _)) if run.state == RunState::Succeeded => {}
                Some((Some(run), _)) => awaited.push(format!("{name} (run {}: {})", run.id, run.state)),
                Some((_, Some(gap))) => awaited.push(format!("{name} ({})", gap.verdict.state)),
                _ => awaited.push(format!("{name} (no run)")),
            }
        }
        let is_held_up =
            is_known && !awaited.is_empty() && !(after.any && awaited.len() < after.parents.len());
        let awaited = awaited.join(if after.any { " or " } else { " and " });
        let sentence = format!("{} has not fired for {at}: it needs a success of {awaited}.", spec.name);
        Ok(is_held_up.then(|| verdict(at, "waits_for_parents", sentence)))
    }

    /// What the run that blocked a range is itself waiting for, which is usually the real answer.
    fn what_holds_up(&self, gap: &Gap) -> String {
        let state = self.ledger.state;
        let blocker = gap.blocker.and_then(|run| state.runs().get(&run));
        let waiting = blocker.filter(|open| open.run.state == RunState::Waiting);
        let wait = waiting.and_then(|open| present::open_run(state, open, self.now).message);
        wait.map(|wait| format!("; it is {wait}")).unwrap_or_default()
    }

    fn without_record(&self, spec: &JobSpec, at: WallTime, is_instant: bool) -> Result<proto::Explanation> {
        let name = &spec.name;
        let say = |word, sentence| Ok(verdict(at, word, sentence));
        if let Some(first) = self.changes.first().filter(|first| first.version == 1 && at <= first.place.at) {
            return say(
                "not_scheduled",
                format!("{name} did not exist at {at}; {} created it at {}.", first.by, first.place.at),
            );
        }
        if let Some(deleted) = self.deleted_before(at) {
            return Ok(deleted);
        }
        let open_every_day = JobSpec { calendar: None, ..spec.clone() };
        if let Some(calendar) =
            spec.calendar.as_ref().filter(|_| !is_instant && self.is_instant(&open_every_day, at))
        {
            return say(
                "not_a_calendar_day",
                format!("{name} does not fire at {at}, as that day is not in calendar {calendar}."),
            );
        }
        let pause = self.last_before(at, &[ChangeKind::Paused, ChangeKind::Resumed]);
        if let Some(Change { by, place, .. }) = pause.filter(|pause| pause.kind() == ChangeKind::Paused) {
            return say("paused", format!("{name} has no run for {at}: {by} paused it at {}.", place.at));
        }
        if !is_instant {
            if let Some(waiting) = self.awaiting_parents(spec, at)? {
                return Ok(waiting);
            }
            let timetable = timetable(self.ledger.state, spec).filter(|_| spec.delay.is_none());
            let next = timetable.and_then(|timetable| timetable.next_after(at));
            let next = next.map(|next| format!("; the next after it is {next}")).unwrap_or_default();
            return say("not_scheduled", format!("{at} is not an instant of {name}{next}."));
        }
        if self.job.next_due.is_some_and(|due| due <= at) {
            return Ok(self.undecided(at));
        }
        let view = self.ledger.view;
        let forgotten = view.forgotten_through().is_some_and(|through| at <= through);
        match spec.history {
            Keep::Failures if !forgotten || view.has_forgotten_nothing_of(self.job.id)? => say(
                "succeeded",
                format!("{name} succeeded for {at}: it keeps only failures, and has none for that instant."),
            ),
            Keep::None => {
                say("unknown", format!("{name} keeps no history, so what became of {at} is not known."))
            }
            _ if forgotten => say("unknown", format!("History no longer reaches back to {at} for {name}.")),
            _ => say(
                "unknown",
                format!("{name} has no record of {at}; its calendar may have been different then."),
            ),
        }
    }

    /// An instant that the job's cursor has not passed.
    fn undecided(&self, at: WallTime) -> proto::Explanation {
        let (spec, name) = (&self.job.spec, &self.job.spec.name);
        let start = at + spread_offset(spec);
        if start > self.now {
            return verdict(
                at,
                "not_yet",
                format!("{name} will fire for {at} in {}.", roughly(start.since(self.now))),
            );
        }
        if self.ledger.state.counters().held_since.is_some() {
            let sentence = format!(
                "{name} has not fired for {at}: the cluster was restored, and waits for `schedctl cluster release`."
            );
            return verdict(at, "held", sentence);
        }
        let why = match self.job.runs.first() {
            Some(run) => format!("it waits its turn behind run {run}"),
            None => "the cluster is behind; see `schedctl cluster status`".into(),
        };
        verdict(
            at,
            "not_yet",
            format!("{name} has been due for {at} since {} ago: {why}.", roughly(self.now.since(start))),
        )
    }
}

fn misfire_policy(spec: &JobSpec) -> String {
    format!("`misfire: {}`", serde_json::json!(spec.misfire).as_str().unwrap_or_default())
}

fn how_fired(run: &proto::Run, at: WallTime) -> String {
    let by = run.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    match (Cause::from_word(&run.cause), run.lateness_ms, run.parent) {
        (Some(Cause::Manual), ..) => format!("was triggered{by} at {at}"),
        (Some(Cause::Event), ..) => format!("was fired by an event at {at}"),
        (Some(Cause::Backfill), ..) => format!("was backfilled for {at}"),
        (_, _, Some(parent)) => format!("fired for {at} after run {parent}"),
        (_, Some(late @ NOTABLY_LATE_MS..), _) => {
            format!("ran {} late for {at}", roughly(Span::from_millis(late)))
        }
        (Some(Cause::Misfire), ..) => format!("fired late for {at}"),
        (_, Some(_), _) => format!("ran on time for {at}"),
        _ => format!("fired for {at}"),
    }
}

fn outcome(run: &proto::Run, state: RunState, reason: Reason) -> String {
    let said = run.message.as_deref().and_then(|message| message.lines().next());
    let on = match &run.workers[..] {
        [] => String::new(),
        [only] => format!(" on {only}"),
        all => format!(" on {} workers", all.len()),
    };
    match (state, reason) {
        (RunState::Waiting, _) => format!("is {}", said.unwrap_or("waiting")),
        (RunState::Running, _) => {
            format!("is running{on}{}", said.map(|said| format!(" ({said})")).unwrap_or_default())
        }
        (RunState::Succeeded, _) => {
            format!("succeeded{on} in {}", roughly(Span::from_millis(run.duration_ms.unwrap_or(0))))
        }
        (_, Reason::Error) => {
            format!("failed{on}{}", said.map(|said| format!(": {said}")).unwrap_or_default())
        }
        (_, Reason::Lost) => format!("failed because its worker was lost{on}"),
        (_, Reason::TimedOut) => format!("timed out{on}"),
        (_, Reason::NotStarted) => "was missed, since no worker started it within `start_within`".into(),
        (_, Reason::Replaced) => "was replaced by a later run".into(),
        (_, Reason::Requested) => "was cancelled by hand".into(),
        _ => format!("was {state} ({reason})"),
    }
}
