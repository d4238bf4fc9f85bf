//! Running a job for its past instants. Unless forced, an instant is queued only if history vouches that it never ran.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sched_core::id::RunId;
use sched_core::job::Keep;
use sched_core::limits;
use sched_core::message::Request;
use sched_core::model::{Cause, Job, Reason, RunState};
use sched_core::planner::{find_job, timetable};
use sched_core::state::State;
use sched_core::time::{Span, WallTime};
use sched_core::wire::Text;
use sched_proto as proto;

use super::ledger::Ledger;
use super::present::{self, counted};
use super::{Result, Session};
use crate::auth::Need;
use crate::error::{ApiError, Code};
use crate::history::{ChangeKind, Filter};

const INSTANTS_SHOWN: usize = 100;

impl Session {
    pub async fn backfill_job(&self, request: proto::BackfillRequest) -> Result<proto::BackfillReply> {
        let state = self.read(Need::Operate).await?;
        let (namespace, asked) = (self.namespace(&request.namespace)?, self.ask("backfill", &request));
        let proto::BackfillRequest { name, from, to, force, dry_run, .. } = request;
        if !dry_run && let Some(reply) = asked.remembered(&state)? {
            return Ok(proto::BackfillReply { queued: reply.changed, ..proto::BackfillReply::default() });
        }
        let (Some(from), Some(to)) = (from.map(present::wall), to.map(present::wall)) else {
            return Err(ApiError::invalid("a backfill needs both `from` and `to`"));
        };
        let (now, namespace, name) = (self.now(), Text(namespace), Text::from(name));
        let job = (namespace.clone(), name.clone());
        let planned = self.query(move |view| {
            let job = find_job(&state, &job.0, &job.1)?;
            let mut instants = instants_between(&state, job, from, to, now)?;
            let mut reply = proto::BackfillReply { dry_run, ..proto::BackfillReply::default() };
            let record = Record::of(Ledger { state: &state, view }, job, from, to)?;
            instants.retain(|instant| {
                let left_out = match instant {
                    _ if record.waiting.contains(instant) => &mut reply.already_ran,
                    _ if force => return true,
                    _ if record.ran.contains(instant) => &mut reply.already_ran,
                    _ if !record.vouches_for(*instant) => &mut reply.unknown,
                    _ => return true,
                };
                *left_out += 1;
                false
            });
            reply.queued = instants.len() as u32;
            reply.instants = instants.iter().copied().take(INSTANTS_SHOWN).map(present::time).collect();
            Ok((reply, instants, job.backfills()))
        });
        let (reply, instants, backfills) = planned.await?;
        if dry_run {
            return Ok(reply);
        }
        let summary = format!(
            "backfilled {} of job {name}, from {from} to {to}",
            counted(reply.queued.into(), "instant")
        );
        let backfill = Request::Backfill { namespace: namespace.clone(), name, instants, backfills };
        Ok(proto::BackfillReply {
            queued: self.change(asked, &namespace, summary, backfill).await?.changed,
            ..reply
        })
    }
}

fn instants_between(
    state: &State,
    job: &Job,
    from: WallTime,
    to: WallTime,
    now: WallTime,
) -> Result<Vec<WallTime>> {
    let Some(timetable) = timetable(state, &job.spec).filter(|_| job.spec.delay.is_none()) else {
        let name = &job.spec.name;
        return Err(ApiError::invalid(format!(
            "job {name:?} has no `cron`, `every` or `at`, so no past instants; trigger it instead"
        )));
    };
    if from > to.min(now) {
        return Err(ApiError::invalid("`from` must be in the past, and no later than `to`"));
    }
    // From `next_due` on, the schedule itself is still to fire them.
    let scheduled_from = job.next_due.filter(|_| job.pause().is_none());
    let is_past =
        |instant: &WallTime| *instant <= to.min(now) && scheduled_from.is_none_or(|due| *instant < due);
    let instants = timetable.instants_after(from - Span::from_millis(1)).take_while(is_past);
    let instants: Vec<WallTime> = instants.take(limits::BACKFILL_INSTANTS + 1).collect();
    if instants.len() > limits::BACKFILL_INSTANTS {
        let message =
            format!("the range has more than {} instants; backfill it in parts", limits::BACKFILL_INSTANTS);
        return Err(ApiError::new(Code::Limit, message));
    }
    Ok(instants)
}

/// What is known about a job's instants in a range.
struct Record {
    ran: BTreeSet<WallTime>,
    /// Already queued, or open. Not even force runs one instant twice at once.
    waiting: BTreeSet<WallTime>,
    /// Ranges that are on record as having had no run, in order.
    passed_over: Vec<(WallTime, WallTime)>,
    /// Ranges that the cluster may have run before it was restored, in order.
    restored: Vec<(WallTime, WallTime)>,
    /// Through this instant, a run may have happened and left no record.
    doubtful_through: Option<WallTime>,
}

impl Record {
    fn of(ledger: Ledger, job: &Job, from: WallTime, to: WallTime) -> Result<Record> {
        let mut record = Record {
            ran: BTreeSet::new(),
            waiting: job.backfill().iter().copied().collect(),
            passed_over: Vec::new(),
            restored: Vec::new(),
            doubtful_through: doubtful_through(ledger, job)?,
        };
        let jobs = ledger.ids_named(&job.spec.namespace, &job.spec.name)?;
        ledger.each(
            &Filter { jobs, since: Some(from), until: Some(to), ..Filter::default() },
            RunId(u64::MAX),
            |entry| {
                match (entry.run().filter(|run| run.trigger().is_none()), entry.gap()) {
                    (Some(run), _) if run.ended_at.is_none() => drop(record.waiting.insert(run.instant)),
                    (Some(run), _) if run.state != RunState::Missed => drop(record.ran.insert(run.instant)),
                    (_, Some(gap)) if gap.verdict.reason == Reason::Restored => {
                        record.restored.push((gap.first, gap.last))
                    }
                    // An earlier backfill may have run them since, and left no record.
                    (_, Some(gap)) if job.backfills() == 0 && gap.cause == Cause::Scheduled => {
                        record.passed_over.push((gap.first, gap.last));
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        )?;
        record.passed_over.sort_unstable();
        record.restored.sort_unstable();
        Ok(record)
    }

    fn vouches_for(&self, instant: WallTime) -> bool {
        let is_in = |ranges: &[(WallTime, WallTime)]| {
            ranges[..ranges.partition_point(|(first, _)| *first <= instant)]
                .last()
                .is_some_and(|(_, last)| instant <= *last)
        };
        !is_in(&self.restored) && (self.doubtful_through < Some(instant) || is_in(&self.passed_over))
    }
}

/// The latest instant that may have run without history knowing: because retention took the run, or because the
/// job, or one that had its name before, did not keep its successes.
fn doubtful_through(ledger: Ledger, job: &Job) -> Result<Option<WallTime>> {
    let (view, mut through) = (ledger.view, None);
    let mut created_at = None;
    for id in ledger.ids_named(&job.spec.namespace, &job.spec.name)? {
        let changes = view.changes(id)?;
        let mut eras = changes
            .iter()
            .filter(|change| matches!(change.kind(), ChangeKind::Defined | ChangeKind::Deleted));
        let Some(mut era) = eras.next() else { continue };
        if era.version != 1 {
            through = through.max(Some(era.place.at));
        } else if id == job.id {
            created_at = Some(era.place.at);
        }
        for next in eras {
            if era.kind() == ChangeKind::Defined && era.spec()?.history != Keep::All {
                through = through.max(Some(next.place.at));
            }
            era = next;
        }
    }
    if job.spec.history != Keep::All {
        return Ok(Some(WallTime(i64::MAX)));
    }
    let forgotten = match created_at {
        Some(created_at) if view.has_forgotten_nothing_of(job.id)? => {
            view.forgotten_through().min(Some(created_at))
        }
        _ => view.forgotten_through(),
    };
    Ok(through.max(forgotten))
}
