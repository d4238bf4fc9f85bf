//! Applying a job file.

use std::collections::BTreeSet;

use sched_core::job::{Action, JobFile};
use sched_core::limits::JOB_FILE_BYTES;
use sched_core::message::{Apply, Request};
use sched_core::model::{Reply, Source};
use sched_core::planner::{Change, review};
use sched_core::state::State;
use sched_proto as proto;

use super::diff::Diff;

use super::{Asked, Result, Session, page};
use crate::auth::{Grant, Need};
use crate::error::{ApiError, Code};

/// A file takes tens of times its size until it has been applied, so those larger than this go one at a time.
const LARGE_BYTES: usize = 4 << 20;
const CHANGES_DESCRIBED: u32 = 100;
/// The changes that a line of the audit trail names.
const CHANGES_AUDITED: usize = 5;

/// An apply that is ready for the planner.
pub(super) struct Prepared {
    pub asked: Asked,
    pub apply: Apply,
    pub dry_run: bool,
    /// How many changes to describe.
    pub described: usize,
    /// What the audit trail calls it.
    pub title: String,
}

impl Session {
    pub async fn apply(&self, request: proto::ApplyRequest) -> Result<proto::ApplyReply> {
        self.grant.require(Need::Work)?;
        let is_large = prost::Message::encoded_len(&request) > LARGE_BYTES;
        let _turn = if is_large { Some(self.service.large_apply.lock().await) } else { None };
        let session = self.clone();
        let prepared = self.compute(move || session.prepare(&request)).await?;
        self.submit(self.read(Need::Work).await?, prepared).await
    }

    fn prepare(&self, request: &proto::ApplyRequest) -> Result<Prepared> {
        let source = match request.source.as_str() {
            "" => Source::File,
            word => page::choose("source", word, Source::ALL, Source::as_str)?,
        };
        let mut apply = Apply {
            file: read_file(request)?,
            source,
            prune: request.prune,
            if_absent: request.if_absent,
            expect_version: request.expect_version,
            only_handlers_of: None,
        };
        namespaces(&apply.file)
            .into_iter()
            .try_for_each(|namespace| self.grant.require_namespace(namespace))?;
        if !self.grant.may(Need::Operate) {
            confine_to_handlers(&self.grant, &mut apply)?;
        }
        Ok(Prepared {
            asked: self.ask("apply", request),
            title: if apply.source == Source::Worker { "declared jobs" } else { "applied" }.into(),
            apply,
            dry_run: request.dry_run,
            described: page::size(request.limit.unwrap_or(CHANGES_DESCRIBED), 0),
        })
    }

    /// Describes what an apply changes in this state, and has the planner decide it unless it is a dry run.
    pub(super) async fn submit(&self, state: State, prepared: Prepared) -> Result<proto::ApplyReply> {
        let Prepared { asked, apply, dry_run, described, title } = prepared;
        if !dry_run && let Some(reply) = asked.remembered(&state)? {
            return Ok(applied(&reply, Vec::new()));
        }
        let now = self.now();
        let reviewed = self.compute(move || {
            // A real apply is refused by the planner alone, since an earlier try of it may still be on its way there.
            let changes = review(&state, &apply, now)
                .or_else(|refusal| if dry_run { Err(refusal) } else { Ok(vec![]) })?;
            let diff = Diff { state: &state, file: &apply.file, now };
            let (preview, summary) = (preview(&diff, &changes, described), summary(&diff, &changes, title));
            let namespace = match Vec::from_iter(namespaces(&apply.file))[..] {
                [only] => only.to_owned(),
                _ => String::new(),
            };
            Ok((apply, preview, namespace, summary))
        });
        let (apply, preview, namespace, summary) = reviewed.await?;
        if dry_run {
            return Ok(preview);
        }
        Ok(applied(&self.change(asked, &namespace, summary, Request::Apply(apply)).await?, preview.changes))
    }
}

pub(super) fn applied(reply: &Reply, changes: Vec<proto::Change>) -> proto::ApplyReply {
    let Reply { created, changed, unchanged, deleted, .. } = *reply;
    proto::ApplyReply { created, changed, unchanged, deleted, changes, dry_run: false }
}

fn read_file(request: &proto::ApplyRequest) -> Result<JobFile> {
    let text = match (&request.file, request.text.as_str()) {
        (Some(file), "") => &file.text,
        (None, text) if !text.is_empty() => text,
        _ => return Err(ApiError::invalid("give the job file as either `file` or `text`")),
    };
    if text.len() > JOB_FILE_BYTES {
        let message = format!("a job file may have {} MiB at most; apply it in parts", JOB_FILE_BYTES >> 20);
        return Err(ApiError::new(Code::Limit, message));
    }
    JobFile::parse(text, "job file").map_err(|error| ApiError::invalid(error.to_string()))
}

fn namespaces(file: &JobFile) -> BTreeSet<&str> {
    let shared =
        file.calendars.iter().map(|one| &one.namespace).chain(file.channels.iter().map(|one| &one.namespace));
    file.jobs.iter().map(|job| &job.namespace).chain(shared).map(|namespace| &**namespace).collect()
}

/// A worker's token must not be a way to run commands, or to touch what other apps rely on.
fn confine_to_handlers(grant: &Grant, apply: &mut Apply) -> Result<()> {
    let refuse = |what: &str| {
        ApiError::forbidden(format!(
            "a worker's token may declare only `handler` jobs, and not {what}; use an operator's"
        ))
    };
    if apply.prune {
        return Err(refuse("prune"));
    }
    if !apply.file.calendars.is_empty() || !apply.file.channels.is_empty() {
        return Err(refuse("calendars or channels"));
    }
    for job in &apply.file.jobs {
        let at_fault = |error| ApiError { job: Some(job.name.to_string()), ..error };
        grant.require_app(&job.app).map_err(at_fault)?;
        if let Some(action) = job.actions().find(|action| !matches!(action, Action::Handler(_))) {
            return Err(at_fault(refuse(&format!("the `{}` of job {:?}", action.kind(), job.name))));
        }
    }
    apply.source = Source::Worker;
    apply.only_handlers_of = Some(grant.token().apps.iter().map(|app| app.as_str().into()).collect());
    Ok(())
}

fn preview(diff: &Diff, changes: &[Change], described: usize) -> proto::ApplyReply {
    let mut reply = proto::ApplyReply { dry_run: true, ..proto::ApplyReply::default() };
    let mut previous = None;
    for (kind, action, namespace, name) in changes.iter().filter_map(|change| diff.heading(change)) {
        // A job that is both edited and paused counts once.
        if kind == "job" && previous.replace((namespace, name)) != Some((namespace, name)) {
            *match action {
                "create" => &mut reply.created,
                "delete" => &mut reply.deleted,
                _ => &mut reply.changed,
            } += 1;
        }
    }
    reply.unchanged = (diff.file.jobs.len() as u32).saturating_sub(reply.created + reply.changed);
    let mut bytes = 0;
    let described = changes.iter().take(described).filter_map(|change| diff.describe(change));
    reply.changes.extend(described.take_while(|change| {
        bytes += prost::Message::encoded_len(change);
        bytes < page::PAGE_BYTES
    }));
    reply
}

fn summary(diff: &Diff, changes: &[Change], title: String) -> String {
    let named = changes.iter().take(CHANGES_AUDITED).filter_map(|change| diff.heading(change));
    let mut parts: Vec<String> =
        named.map(|(kind, action, _, name)| format!("{action} {kind} {name}")).collect();
    if changes.len() > CHANGES_AUDITED {
        parts.push(format!("and {} more", changes.len() - CHANGES_AUDITED));
    }
    if parts.is_empty() { title } else { format!("{title}: {}", parts.join(", ")) }
}
