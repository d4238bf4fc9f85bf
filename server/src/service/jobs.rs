//! Listing jobs, and the operations that act on one job or on all that a selector matches.

use std::ops::Bound;
use std::sync::Arc;

use sched_core::job::{Selector, check_name};
use sched_core::limits;
use sched_core::message::{Request, Target};
use sched_core::model::Job;
use sched_core::planner::{find_job, timetable};
use sched_core::state::State;
use sched_core::time::Span;
use sched_core::wire::Text;
use sched_proto as proto;

use super::present::{self, JobState};
use super::{Result, Scope, Session, page};
use crate::auth::Need;
use crate::error::{ApiError, Code};

const NEXT_FIRES: usize = 5;

impl Session {
    pub async fn list_jobs(&self, request: proto::ListJobsRequest) -> Result<proto::JobList> {
        let state = self.read(Need::View).await?;
        let (scope, grant) = (self.scope(&request.namespace)?, self.grant.clone());
        self.compute(move || {
            let filter = JobFilter::new(&request)?;
            let after: Option<(String, String)> = page::resume(&request.cursor)?;
            let mut matches =
                jobs_after(&state, &scope, after.as_ref()).filter(|job| filter.admits(job)).peekable();
            let (mut jobs, mut bytes) = (Vec::new(), 0);
            while jobs.len() < page::size(request.limit, page::USUAL_SIZE) && bytes < page::PAGE_BYTES {
                let Some(job) = matches.next() else { break };
                let definition = request.definitions.then(|| present::definition(&grant, &job.spec));
                let job = proto::Job { definition, ..present::job(job) };
                bytes += prost::Message::encoded_len(&job);
                jobs.push(job);
            }
            let last = jobs.last().filter(|_| matches.peek().is_some());
            let next_cursor = last.map(|job| page::cursor_at((&job.namespace, &job.name))).transpose()?;
            Ok(proto::JobList { jobs, next_cursor })
        })
        .await
    }

    pub async fn get_job(&self, request: proto::GetJobRequest) -> Result<proto::Job> {
        let state = self.read(Need::View).await?;
        let (namespace, session) = (self.namespace(&request.namespace)?, self.clone());
        self.compute(move || {
            let job = find_job(&state, &namespace, &request.name)
                .map_err(|refusal| session.point_elsewhere(refusal.into(), &request.name))?;
            let next_due = job.next_due.filter(|_| job.pause().is_none());
            let timetable = timetable(&state, &job.spec);
            let from =
                |due| present::fires(&job.spec, timetable.as_ref(), due - Span::from_millis(1), NEXT_FIRES);
            Ok(proto::Job {
                definition: Some(present::definition(&session.grant, &job.spec)),
                next_fires: next_due.map(from).unwrap_or_default(),
                ..present::job(job)
            })
        })
        .await
    }

    pub async fn pause_jobs(&self, request: proto::JobTarget) -> Result<proto::Changed> {
        self.change_jobs("paused", request, Request::Pause).await
    }

    pub async fn resume_jobs(&self, request: proto::JobTarget) -> Result<proto::Changed> {
        self.change_jobs("resumed", request, Request::Resume).await
    }

    pub async fn delete_jobs(&self, request: proto::JobTarget) -> Result<proto::Changed> {
        self.change_jobs("deleted", request, Request::Delete).await
    }

    async fn change_jobs(
        &self,
        verb: &str,
        request: proto::JobTarget,
        change: fn(Target) -> Request,
    ) -> Result<proto::Changed> {
        self.grant.require(Need::Operate)?;
        let namespace = self.namespace(&request.namespace)?;
        let (target, words) = target(&namespace, &request.name, &request.selector)?;
        let reply =
            self.change(self.ask(verb, &request), &namespace, format!("{verb} {words}"), change(target));
        Ok(present::changed(&reply.await.map_err(|error| self.point_elsewhere(error, &request.name))?))
    }

    pub async fn trigger_jobs(&self, request: proto::TriggerRequest) -> Result<proto::Opened> {
        self.grant.require(Need::Operate)?;
        let namespace = self.namespace(&request.namespace)?;
        let (target, words) = target(&namespace, &request.name, &request.selector)?;
        let trigger = Request::Trigger { target, params: object("params", request.params.as_ref())? };
        let reply =
            self.change(self.ask("trigger", &request), &namespace, format!("triggered {words}"), trigger);
        Ok(present::opened(&reply.await.map_err(|error| self.point_elsewhere(error, &request.name))?))
    }

    /// Adds to the refusal of an unknown job where else the caller can see one of that name.
    fn point_elsewhere(&self, mut error: ApiError, name: &str) -> ApiError {
        if error.code == Code::NotFound {
            let state = self.service.cluster.state();
            let mut namespaces = state.names().iter().filter(|(namespace, _)| self.grant.covers(namespace));
            if let Some((namespace, _)) = namespaces.find(|(_, names)| names.contains_key(name)) {
                error.message += &format!(" (namespace `{namespace}` has one)");
            }
        }
        error
    }

    pub async fn publish_event(&self, request: proto::PublishRequest) -> Result<proto::Opened> {
        self.grant.require(Need::Operate)?;
        let namespace = self.namespace(&request.namespace)?;
        if request.key.len() > limits::NAME_BYTES {
            let message = format!("an event's key may have {} bytes at most; shorten it", limits::NAME_BYTES);
            return Err(ApiError::new(Code::Limit, message));
        }
        let publish = Request::Publish {
            namespace: Text(namespace.clone()),
            event: name("name", &request.name)?,
            key: (!request.key.is_empty()).then(|| request.key.as_str().into()),
            payload: object("payload", request.payload.as_ref())?,
        };
        let summary = format!("published event {}", request.name);
        Ok(present::opened(&self.change(self.ask("publish", &request), &namespace, summary, publish).await?))
    }
}

/// The jobs in scope, in the order of namespace and name, after these.
pub fn jobs_after<'a>(
    state: &'a State,
    scope: &'a Scope,
    after: Option<&'a (String, String)>,
) -> impl Iterator<Item = &'a Job> {
    let (first_namespace, last_name) = after.map_or(("", ""), |(namespace, name)| (namespace, name));
    let namespaces = state.names().range::<_, str>((Bound::Included(first_namespace), Bound::Unbounded));
    namespaces
        .filter(|(namespace, _)| scope.covers(namespace))
        .flat_map(move |(namespace, names)| {
            let start =
                if **namespace == *first_namespace { Bound::Excluded(last_name) } else { Bound::Unbounded };
            names.range::<_, str>((start, Bound::Unbounded))
        })
        .filter_map(|(_, id)| state.jobs().get(id))
}

type Condition = (&'static str, fn(&Job) -> bool);

struct JobFilter<'a> {
    selector: Option<Selector>,
    search: String,
    app: &'a str,
    state: Option<Condition>,
}

impl JobFilter<'_> {
    const STATES: [Condition; 4] = [
        ("active", |job| JobState::of(job) == JobState::Active),
        ("paused", |job| JobState::of(job) == JobState::Paused),
        ("finished", |job| JobState::of(job) == JobState::Finished),
        ("failing", present::is_failing),
    ];

    fn new(request: &proto::ListJobsRequest) -> Result<JobFilter<'_>> {
        let state = Some(&request.state).filter(|state| !state.is_empty());
        Ok(JobFilter {
            selector: page::selector(&request.selector)?,
            search: request.search.trim().to_lowercase(),
            app: &request.app,
            state: state
                .map(|word| page::choose("job state", word, &Self::STATES, |state| state.0))
                .transpose()?,
        })
    }

    fn admits(&self, job: &Job) -> bool {
        let spec = &job.spec;
        let mentions = |text: &str| text.to_lowercase().contains(&self.search);
        self.state.is_none_or(|(_, holds)| holds(job))
            && (self.app.is_empty() || *spec.app == *self.app)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(spec))
            && (self.search.is_empty()
                || mentions(&spec.name)
                || spec.description.iter().any(|text| mentions(text)))
    }
}

/// The jobs that a request names, and words for them in the audit trail.
fn target(namespace: &Arc<str>, job: &str, selector: &str) -> Result<(Target, String)> {
    let namespace = Text(namespace.clone());
    match (job, page::selector(selector)?) {
        ("", None) => Err(ApiError::invalid("no job is named; give a job's name, or a selector")),
        ("", Some(parsed)) => Ok((
            Target::Selector { namespace, selector: parsed },
            format!("the jobs that match {}", selector.trim()),
        )),
        (_, None) => Ok((Target::Name { namespace, name: name("name", job)? }, format!("job {job}"))),
        (_, Some(_)) => Err(ApiError::invalid("both a name and a selector are given; give only one")),
    }
}

/// A name from a caller, fit to be stored and shown.
pub fn name(field: &str, name: &str) -> Result<Text> {
    check_name(field, name).map_err(|error| ApiError::invalid(error.to_string()))?;
    Ok(name.into())
}

/// Params from a caller.
fn object(field: &str, json: Option<&proto::Json>) -> Result<Option<Text>> {
    let Some(json) = json else { return Ok(None) };
    if json.text.len() > limits::VALUE_BYTES {
        let (bytes, most) = (json.text.len(), limits::VALUE_BYTES >> 10);
        let message =
            format!("{field}: it has {bytes} bytes, and the limit is {most} KiB; pass a reference instead");
        return Err(ApiError::new(Code::Limit, message));
    }
    match serde_json::from_str(&json.text) {
        // The text is kept rather than the parsed value, which would round long numbers.
        Ok(serde_json::Value::Object(_)) => Ok(Some(json.text.trim().into())),
        Ok(_) => {
            Err(ApiError::invalid(format!(r#"{field}: it must be a JSON object, such as {{"day": 1}}"#)))
        }
        Err(error) => Err(ApiError::invalid(format!("{field}: it is not JSON: {error}"))),
    }
}
