//! Listing runs, waiting for one, cancelling and retrying.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use sched_core::id::RunId;
use sched_core::message::Request;
use sched_core::model::{OpenRun, RunState};
use sched_core::state::State;
use sched_proto as proto;
use tokio::sync::watch;

use super::ledger::{Entry, Ledger};
use super::versions::spec_of;
use super::{Result, Session, page, present};
use crate::auth::Need;
use crate::error::{ApiError, Code};
use crate::history::{Filter, Finished, Found};

const RUNS_A_PAGE: usize = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Between looks at a busy cluster's state, by whoever waits on a run.
const WAIT_PAUSE: Duration = Duration::from_millis(10);

impl Session {
    pub async fn list_runs(&self, request: proto::ListRunsRequest) -> Result<proto::RunList> {
        let (state, session) = (self.read(Need::View).await?, self.clone());
        self.query(move |view| {
            let ledger = Ledger { state: &state, view };
            let filter = session.run_filter(ledger, &request)?;
            let from = page::resume(&request.cursor)?.map_or(u64::MAX, |last: u64| last.saturating_sub(1));
            let (size, now) = (page::size(request.limit, RUNS_A_PAGE), session.now());
            let (mut entries, mut bytes, mut more) = (Vec::new(), 0, false);
            ledger.each(&filter, RunId(from), |entry| {
                more = entries.len() == size || bytes > page::PAGE_BYTES;
                if more {
                    return ControlFlow::Break(());
                }
                bytes += entry.run().map_or(0, prost::Message::encoded_len);
                entries.push(entry);
                ControlFlow::Continue(())
            })?;
            let present = |entry: &Entry| {
                let shards =
                    entry.run().filter(|_| request.attempts).map(present::shards).unwrap_or_default();
                Ok(proto::Run { shards, ..ledger.present(entry, now)? })
            };
            Ok(proto::RunList {
                runs: entries.iter().map(present).collect::<Result<_>>()?,
                next_cursor: entries
                    .last()
                    .filter(|_| more)
                    .map(|last| page::cursor_at(last.id().0))
                    .transpose()?,
            })
        })
        .await
    }

    fn run_filter(&self, ledger: Ledger, request: &proto::ListRunsRequest) -> Result<Filter> {
        let states = request.state.split(',').filter(|word| !word.trim().is_empty());
        let states = states.map(|word| page::choose("run state", word, RunState::ALL, RunState::as_str));
        let mut filter = Filter {
            states: states.collect::<Result<BTreeSet<_>>>()?.into_iter().collect(),
            worker: Some(request.worker.clone()).filter(|worker| !worker.is_empty()),
            since: request.since.map(present::wall),
            until: request.until.map(present::wall),
            ..Filter::default()
        };
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since > until) {
            return Err(ApiError::invalid("`since` is later than `until`; swap them"));
        }
        match request.job.as_str() {
            "" => filter.namespaces = self.scope(&request.namespace)?.0,
            job => filter.jobs = ledger.ids_named(&self.namespace(&request.namespace)?, job)?,
        }
        Ok(filter)
    }

    pub async fn get_run(&self, request: proto::GetRunRequest) -> Result<proto::Run> {
        let (mut state, id) = (self.read(Need::View).await?, RunId(request.id));
        let deadline =
            tokio::time::Instant::now() + Duration::from_millis(request.wait_ms.into()).min(LONGEST_WAIT);
        let mut applied = self.service.cluster.applied();
        applied.mark_changed();
        while state.runs().get(&id).is_some_and(|open| self.grant.covers(&open.spec.namespace))
            && tokio::time::Instant::now() < deadline
            && let Ok(next) =
                tokio::time::timeout_at(deadline, self.next_state(&mut applied, WAIT_PAUSE)).await
        {
            state = next?;
        }
        let session = self.clone();
        self.query(move |view| {
            let ledger = Ledger { state: &state, view };
            let entry = session.find_run(ledger, id)?;
            let (shards, trace) =
                entry.run().map(|run| (present::shards(run), present::trace(run))).unwrap_or_default();
            Ok(proto::Run { shards, trace, ..ledger.present(&entry, session.now())? })
        })
        .await
    }

    /// Waits for the state to change, at least `pause` and at most a second, for as long as the token is good.
    pub(super) async fn next_state(
        &self,
        applied: &mut watch::Receiver<u64>,
        pause: Duration,
    ) -> Result<State> {
        tokio::time::sleep(pause).await;
        let _ = tokio::time::timeout(Duration::from_secs(1), applied.changed()).await;
        if self.service.cluster.stopping().is_cancelled() {
            return Err(ApiError::new(Code::NoLeader, "this node is shutting down; ask another"));
        }
        let state = self.service.cluster.state();
        self.require_valid(&state)?;
        Ok(state)
    }

    /// A run of another namespace is not found, so that ids tell a limited token nothing.
    pub(super) fn find_run<'a>(&self, ledger: Ledger<'a>, id: RunId) -> Result<Entry<'a>> {
        ledger.get(id)?.filter(|entry| self.grant.covers(entry.namespace())).ok_or_else(|| {
            ApiError::not_found(format!(
                "there is no run {id} that this token may see, or history does not keep it; `schedctl run list` shows the ids"
            ))
        })
    }

    pub async fn cancel_run(&self, request: proto::RunTarget) -> Result<proto::Changed> {
        let (state, id) = (self.read(Need::Operate).await?, RunId(request.id));
        let asked = self.ask("cancel", &request);
        if let Some(reply) = asked.remembered(&state)? {
            return Ok(present::changed(&reply));
        }
        // Stopping a run must not have to wait for history.
        let Some(OpenRun { spec, .. }) =
            state.runs().get(&id).filter(|open| self.grant.covers(&open.spec.namespace))
        else {
            let ended = self.get_run(proto::GetRunRequest { id: id.0, wait_ms: 0 }).await?;
            let message =
                format!("run {id} is not open, so it cannot be cancelled; its state is {}", ended.state);
            return Err(ApiError::new(Code::Conflict, message));
        };
        let summary = format!("cancelled run {id} of job {}", spec.name);
        Ok(present::changed(&self.change(asked, &spec.namespace, summary, Request::Cancel(id)).await?))
    }

    pub async fn retry_run(&self, request: proto::RunTarget) -> Result<proto::Opened> {
        let (state, id) = (self.read(Need::Operate).await?, RunId(request.id));
        let (asked, session) = (self.ask("retry", &request), self.clone());
        if let Some(reply) = asked.remembered(&state)? {
            return Ok(present::opened(&reply));
        }
        let open = self.query(move |view| {
            let refuse = |message: String| Err(ApiError::new(Code::Conflict, message));
            match session.find_run(Ledger { state: &state, view }, id)? {
                Entry::Open(_) => refuse(format!("run {id} is still open; wait for its end, or cancel it")),
                Entry::Ended(Found { finished: Finished::Run(run), .. }) => {
                    match state.jobs().get(&run.job) {
                        Some(job) => Ok(OpenRun { spec: spec_of(view, job, run.version)?.into(), run }),
                        None => {
                            refuse(format!("the job of run {id} has been deleted, so it cannot run again"))
                        }
                    }
                }
                _ => refuse(format!(
                    "{id} is a range of instants that had no run; use `schedctl job backfill`"
                )),
            }
        });
        let open = open.await?;
        let (namespace, summary) =
            (open.spec.namespace.clone(), format!("retried run {id} of job {}", open.spec.name));
        Ok(present::opened(&self.change(asked, &namespace, summary, Request::Retry(Box::new(open))).await?))
    }
}
