//! What a run's attempts printed, read from history, to the end or as it comes.
//!
//! Workers resend pieces and leave out the middle of a long output. The reader keeps each attempt's offset, so a
//! repeat is dropped and a jump becomes a marked cut.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use sched_core::id::{Fence, RunId};
use sched_core::state::State;
use sched_proto::{LogPiece, ReadLogsRequest};

use super::ledger::{Entry, Ledger};
use super::{Result, Session, Stream, present};
use crate::auth::Need;
use crate::error::ApiError;
use crate::history::{Piece, View};

/// A round ends at about this size, which bounds what a slow reader holds.
const ROUND_BYTES: usize = 1 << 20;
const FOLLOW_PAUSE: Duration = Duration::from_millis(50);
/// The offset of an attempt that has ended and been read to its end.
const READ: u64 = u64::MAX;

struct Reader {
    run: RunId,
    shard: Option<u32>,
    follow: bool,
    offsets: BTreeMap<Fence, u64>,
    /// Whether any output has been seen, here or by the stream that this one resumes.
    has_output: bool,
}

/// What is to be done after a round.
#[derive(PartialEq)]
enum Next {
    Continue,
    Wait,
    End,
}

impl Session {
    pub async fn read_logs(&self, request: ReadLogsRequest) -> Result<Stream<LogPiece>> {
        let mut applied = self.service.cluster.applied();
        applied.mark_changed();
        let state = self.read(Need::View).await?;
        let offsets = parse_offsets(&request.after)?;
        let ReadLogsRequest { id, shard, follow, .. } = request;
        let reader = Reader { run: RunId(id), shard, follow, has_output: !offsets.is_empty(), offsets };
        // The first round comes before the stream, so that an unknown run fails the call itself.
        let (first, reader, next) = self.round(state, reader).await?;
        let rest = stream::try_unfold(
            (self.clone(), applied, reader, next),
            |(session, mut applied, reader, next)| async move {
                let state = match next {
                    Next::End => return Ok::<_, ApiError>(None),
                    Next::Wait => session.next_state(&mut applied, FOLLOW_PAUSE).await?,
                    Next::Continue => session.clone().local().read(Need::View).await?,
                };
                let (pieces, reader, next) = session.round(state, reader).await?;
                Ok(Some((stream::iter(pieces).map(Ok), (session, applied, reader, next))))
            },
        );
        Ok(stream::iter(first).map(Ok).chain(rest.try_flatten()).boxed())
    }

    async fn round(&self, state: State, mut reader: Reader) -> Result<(Vec<LogPiece>, Reader, Next)> {
        let session = self.clone();
        self.query(move |view| {
            let entry = session.find_run(Ledger { state: &state, view }, reader.run)?;
            let (pieces, next) = reader.read(view, &entry)?;
            Ok((pieces, reader, next))
        })
        .await
    }
}

impl Reader {
    fn read(&mut self, view: &View, entry: &Entry) -> Result<(Vec<LogPiece>, Next)> {
        let Some(run) = entry.run() else { return Ok((Vec::new(), Next::End)) };
        let shards = run.shards.len() as u32;
        if let Some(shard) = self.shard.filter(|shard| shards > 0 && *shard >= shards) {
            let message = format!("run {} has no shard {shard}; its shards are 0 to {}", run.id, shards - 1);
            return Err(ApiError::invalid(message));
        }
        let mut attempts: Vec<_> = present::attempts(run)
            .filter(|placed| self.shard.is_none_or(|shard| shard == placed.shard))
            .collect();
        attempts.sort_by_key(|placed| placed.attempt.fence);
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for placed in &attempts {
            let (attempt, offset) = (placed.attempt, self.offsets.entry(placed.attempt.fence).or_default());
            if *offset == READ {
                continue;
            }
            if bytes >= ROUND_BYTES {
                return Ok((pieces, Next::Continue));
            }
            let is_whole = attempt.ended_at.is_some() || !self.follow;
            for piece in join(view.output(run.id, attempt.fence, *offset)?, offset, is_whole) {
                (bytes, self.has_output) = (bytes + piece.data.len(), true);
                let (fence, worker) = (attempt.fence.0, attempt.worker_name.to_string());
                pieces.push(LogPiece {
                    fence,
                    step: placed.step,
                    shard: placed.shard,
                    attempt: placed.number,
                    worker,
                    ..piece
                });
            }
            if is_whole {
                *offset = READ;
            }
        }
        if self.follow && matches!(entry, Entry::Open(_)) {
            return Ok((pieces, Next::Wait));
        }
        if !self.has_output && !self.follow && !attempts.is_empty() && view.may_have_evicted_output(run.id) {
            let message =
                format!("run {} printed nothing, or its output is older than history keeps", run.id);
            return Err(ApiError::not_found(message));
        }
        Ok((pieces, Next::End))
    }
}

/// Joins one attempt's pieces from an offset on, and moves the offset past them. Unless they are all that there
/// will be, half a character at the end is left for the next round, so that each piece is text by itself.
fn join(pieces: Vec<Piece>, offset: &mut u64, is_whole: bool) -> Vec<LogPiece> {
    let mut joined: Vec<(LogPiece, Vec<u8>)> = Vec::new();
    for Piece { at, output } in pieces {
        let seen = offset.saturating_sub(output.offset) as usize;
        let Some(new) = output.data.get(seen..).filter(|new| !new.is_empty()) else { continue };
        let (start, cut_bytes) = (output.offset.max(*offset), output.offset.saturating_sub(*offset));
        match joined.last_mut() {
            Some((_, data)) if cut_bytes == 0 => data.extend_from_slice(new),
            _ => {
                let head =
                    LogPiece { at: Some(present::time(at)), offset: start, cut_bytes, ..LogPiece::default() };
                joined.push((head, new.to_vec()));
            }
        }
        *offset = start.saturating_add(new.len() as u64);
    }
    if let Some((_, data)) = joined.last_mut().filter(|_| !is_whole) {
        let rest = data.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let held =
            if str::from_utf8(rest).is_err_and(|error| error.error_len().is_none()) { rest.len() } else { 0 };
        data.truncate(data.len() - held);
        *offset -= held as u64;
    }
    joined.retain(|(head, data)| !data.is_empty() || head.cut_bytes > 0);
    joined.into_iter().map(|(head, data)| LogPiece { data: data.into(), ..head }).collect()
}

fn parse_offsets(after: &str) -> Result<BTreeMap<Fence, u64>> {
    let pair = |pair: &str| {
        let (fence, offset) = pair.split_once(':')?;
        Some((Fence(fence.trim().parse().ok()?), offset.trim().parse().ok()?))
    };
    let pairs: Option<_> = after.split(',').filter(|text| !text.trim().is_empty()).map(pair).collect();
    pairs.ok_or_else(|| ApiError::invalid("after: write pairs of fence and offset, such as `900:4096,901:0`"))
}

#[cfg(test)]
mod tests {
    use sched_core::event::Printed;

    use super::*;

    fn joined(pieces: &[(u64, &[u8])], offset: &mut u64, is_whole: bool) -> Vec<(u64, String)> {
        let piece = |(offset, data): &(u64, &[u8])| Piece {
            output: Printed { offset: *offset, data: data.to_vec().into(), ..Printed::default() },
            ..Piece::default()
        };
        let pieces = join(pieces.iter().map(piece).collect(), offset, is_whole);
        pieces.iter().map(|piece| (piece.cut_bytes, String::from_utf8_lossy(&piece.data).into())).collect()
    }

    #[test]
    fn repeats_are_dropped_and_a_jump_is_a_cut() {
        let pieces: [(u64, &[u8]); 4] = [(0, b"one "), (0, b"one two "), (4, b"two "), (100, b"end")];
        assert_eq!(joined(&pieces, &mut 0, true), [(0, "one two ".into()), (92, "end".into())]);
        assert_eq!(joined(&pieces, &mut 6, true), [(0, "o ".into()), (92, "end".into())]);
    }

    #[test]
    fn a_character_that_two_pieces_share_arrives_whole() {
        let (head, tail) = "备份".as_bytes().split_at(4);
        let mut offset = 0;
        assert_eq!(joined(&[(0, head)], &mut offset, false), [(0, "备".into())]);
        assert_eq!(joined(&[(0, head), (4, tail)], &mut offset, false), [(0, "份".into())]);
    }
}
