//! Whether a shard whose attempt did not succeed gets another, and when. Failures follow `retry`, and losses follow
//! `failover`: the two are counted apart, since a lost worker says nothing about the job.

use crate::job::{JobSpec, OnTimeout};
use crate::limits;
use crate::model::{Attempt, Outcome, Shard};
use crate::time::{Span, WallTime};

/// The attempts before the one that has just ended.
fn earlier(shard: &Shard) -> &[Attempt] {
    shard.counted_attempts().split_last().map_or(&[], |(_, earlier)| earlier)
}

/// Hand-backs have a count of their own, or one rolling deploy could use up a long shard's failovers.
pub(super) fn fails_over(spec: &JobSpec, shard: &Shard, handed_back: bool) -> bool {
    let is_alike =
        |attempt: &&Attempt| attempt.outcome == Outcome::Lost && attempt.handed_back == handed_back;
    let most = if handed_back { limits::HAND_BACKS } else { limits::FAILOVERS };
    spec.failover && shard.pinned().is_none() && earlier(shard).iter().filter(is_alike).count() < most
}

/// When the shard may be tried again after a failure. `next_fire` is asked only if the policy needs it.
pub(super) fn retry_at(
    spec: &JobSpec,
    shard: &Shard,
    now: WallTime,
    next_fire: impl FnOnce() -> Option<WallTime>,
) -> Option<WallTime> {
    let timed_out = shard.attempts.last().is_some_and(|attempt| attempt.timed_out);
    let retry = spec.retry.as_ref().filter(|_| !timed_out || spec.on_timeout == OnTimeout::Retry)?;
    let retries = earlier(shard).iter().filter(|attempt| attempt.outcome != Outcome::Lost).count() as u32;
    let most = if retry.max == 0 && retry.until_next_fire { limits::RETRIES } else { retry.max };
    let backoff = retry.backoff.as_millis().saturating_mul(2u64.saturating_pow(retries));
    let at = now + Span::from_millis(backoff).min(retry.max_backoff);
    let too_late = retry.until_next_fire && next_fire().is_some_and(|next| at >= next);
    (retries < most && !too_late).then_some(at)
}
