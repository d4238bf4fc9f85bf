//! How an attempt ends: by its result, its timeout or the loss of its worker, and by a result that comes late.

use super::alarms::Alarm;
use super::fleet::Held;
use super::{Planner, params, retry};
use crate::event::{Event, Finished, ShardRef};
use crate::id::Fence;
use crate::job::OnTimeout;
use crate::limits;
use crate::message::AttemptResult;
use crate::model::{OpenRun, Outcome, ShardState, Worker};
use crate::wire::Text;

impl Planner {
    pub(super) fn recover_attempts(&mut self, open: &OpenRun) {
        for (index, shard) in open.run.shards.iter().enumerate() {
            let Some(attempt) = shard.attempts.last() else { continue };
            if shard.state == ShardState::Leased {
                let held = Held::new(open, index as u32, attempt.started_at);
                held.set_alarm(attempt.fence, &mut self.alarms);
                self.fleet.hold(attempt.worker, attempt.fence, held);
            } else if attempt.outcome == Outcome::Lost {
                self.lost.insert(attempt.fence, ShardRef { run: open.run.id, shard: index as u32 });
                let lost_at = attempt.ended_at.unwrap_or_default();
                self.alarms.set(lost_at + limits::LATE_RESULT_WINDOW, Alarm::TooLate(attempt.fence));
            }
        }
    }

    /// Tells the worker to stop. The shard goes nowhere until it says that it has, or its lease ends.
    pub(super) fn time_out(&mut self, at: ShardRef, fence: Fence) {
        let shard = self.state().runs().get(&at.run).and_then(|open| open.run.shards.get(at.shard as usize));
        let Some(attempt) = shard.and_then(|shard| shard.leased()).filter(|attempt| attempt.fence == fence)
        else {
            return;
        };
        if !attempt.timed_out {
            if let Some(stream) = self.fleet.stream_of(attempt.worker) {
                self.outbox.orders(stream).cancel.push(fence);
            }
            self.journal.emit(Event::TimedOut(at));
        }
    }

    /// Takes a result from a worker that does not hold its attempt. That is a repeat, a superseded attempt's
    /// result, or one that still counts: its attempt was lost and has no successor, or was handed on by an earlier
    /// process of the same app.
    pub(super) fn hear_stray(&mut self, from: &Worker, result: AttemptResult) {
        if let Some(holder) = self.fleet.holder(from, result.fence) {
            if let Some(held) = self.fleet.release(holder, result.fence, &mut self.alarms) {
                self.finish(held.shard, result);
            }
            return;
        }
        let Some(at) = self.lost.get(&result.fence).copied() else { return };
        let state = self.journal.state();
        let Some(open) = state.runs().get(&at.run).or_else(|| state.revivable().get(&at.run)) else { return };
        let last = open.run.shards.get(at.shard as usize).and_then(|shard| shard.attempts.last());
        let unresolved = last.is_some_and(|last| last.fence == result.fence && last.outcome == Outcome::Lost);
        let tells_more = matches!(result.outcome, Outcome::Succeeded | Outcome::Failed | Outcome::NotStarted);
        if !unresolved
            || !tells_more
            || *open.spec.namespace != *from.namespace
            || *open.spec.app != *from.app
        {
            return;
        }
        self.lost.remove(&result.fence);
        if open.run.ended_at.is_some() {
            // Only a success matters to a run that was stopped: a retry by hand must not repeat it.
            let is_moot = open.run.stopping().is_some() && result.outcome != Outcome::Succeeded;
            if is_moot || !state.jobs().contains_key(&open.run.job) {
                return;
            }
            self.note_reopening(at.run, open.run.reopened());
            self.journal.emit(Event::Revived(at.run));
            self.welcome_run(at.run);
        }
        self.finish(at, result);
    }

    /// Ends the shard's last attempt, whose slot is already free.
    pub(super) fn finish(&mut self, at: ShardRef, result: AttemptResult) {
        let state = self.journal.state();
        let Some(OpenRun { spec, run }) = state.runs().get(&at.run) else { return };
        let Some(shard) = run.shards.get(at.shard as usize) else { return };
        let timed_out = shard.attempts.last().is_some_and(|attempt| attempt.timed_out);
        // A worker that has expired or said goodbye is no longer in the state, so this loss is its own report.
        let holder = shard.leased().and_then(|attempt| state.workers().get(&attempt.worker));
        let is_draining = holder.is_some_and(|worker| worker.offer.draining);
        let AttemptResult { fence, outcome, mut message, returned } = checked(result);
        let outcome = match outcome {
            Outcome::Succeeded | Outcome::NotStarted | Outcome::Abandoned => outcome,
            _ if timed_out => Outcome::TimedOut,
            Outcome::Lost => Outcome::Lost,
            Outcome::Cancelled if run.stopping().is_some() => Outcome::Cancelled,
            _ => Outcome::Failed,
        };
        let handed_back = outcome == Outcome::Lost && is_draining;
        if handed_back {
            message = "handed back: its worker was shutting down".to_owned();
        } else if outcome == Outcome::Lost && message.is_empty() {
            message = "its worker stopped it before it was done".to_owned();
        }
        let mut not_before = None;
        let again = run.stopping().is_none()
            && match outcome {
                Outcome::Succeeded => false,
                Outcome::NotStarted => true,
                Outcome::Lost => retry::fails_over(spec, shard, handed_back),
                _ => {
                    let next_fire =
                        || self.timetables.next_after(state, spec, run.instant.max(run.opened_at));
                    not_before = retry::retry_at(spec, shard, self.now.wall, next_fire);
                    not_before.is_some()
                }
            };
        let overran = timed_out && !matches!(outcome, Outcome::Succeeded | Outcome::NotStarted);
        let pause = (overran && spec.on_timeout == OnTimeout::Pause).then_some(run.job);
        let state = match outcome {
            Outcome::Succeeded => ShardState::Succeeded,
            _ if again => ShardState::Ready,
            _ => ShardState::Failed,
        };
        let (message, returned) = (text(message), text(returned));
        self.journal.emit(Event::Finished(Finished {
            shard: at,
            outcome,
            message,
            returned,
            state,
            not_before,
            handed_back,
        }));
        if outcome == Outcome::Lost {
            self.lost.insert(fence, at);
            self.alarms.set(self.now.wall + limits::LATE_RESULT_WINDOW, Alarm::TooLate(fence));
        }
        if again {
            self.queue_shard(at);
        }
        if outcome == Outcome::NotStarted {
            // The run may be waiting again, after its `start_within` has rung in vain.
            self.welcome_run(at.run);
        }
        if let Some(job) = pause {
            self.set_paused(&[job], true, &format!("the timeout of run {}", at.run).into());
        }
        self.touched.push(at.run);
    }

    /// Fails a shard that has no attempt under way and can never have one.
    pub(super) fn lose_shard(&mut self, shard: ShardRef) {
        self.journal.emit(Event::Finished(Finished {
            shard,
            state: ShardState::Failed,
            ..Finished::default()
        }));
        self.touched.push(shard.run);
    }
}

/// Holds a result to the limits. A success whose returned params are unusable is a failure: what follows it would
/// otherwise run with params silently missing.
fn checked(mut result: AttemptResult) -> AttemptResult {
    if result.outcome != Outcome::Succeeded {
        result.returned.clear();
    } else if !result.returned.is_empty()
        && let Err(why) = params::check(&result.returned)
    {
        (result.outcome, result.message) = (Outcome::Failed, format!("the returned params {why}"));
        result.returned.clear();
    }
    result.message.truncate(result.message.floor_char_boundary(limits::MESSAGE_BYTES));
    result
}

fn text(text: String) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}
