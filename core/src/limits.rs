//! Every bound that users can meet, with what happens when it is reached.

use crate::time::{Span, WallTime};

/// Jobs in one cluster. More are refused.
pub const JOBS: usize = 2_000_000;
/// A name or a label's key. A longer one is refused.
pub const NAME_BYTES: usize = 255;
/// Any length of time in a job. A longer one is refused.
pub const SPAN_MAX: Span = Span::from_secs(36_500 * 24 * 3600);
/// The end of the year 2100, where every schedule ends. A later time in a job is refused.
pub const LAST_INSTANT: WallTime = WallTime(4_133_980_799_999);
/// Shards of one job. More are refused.
pub const SHARDS: u32 = 10_000;
/// One job definition, as JSON. A larger one is refused.
pub const DEFINITION_BYTES: usize = 256 << 10;
/// Params, a checkpoint or a result. A larger one is refused.
pub const VALUE_BYTES: usize = 64 << 10;
/// One job file. A larger one is refused.
pub const JOB_FILE_BYTES: usize = 64 << 20;
/// One job file with its aliases and defaults expanded. A larger one is refused.
pub const JOB_FILE_EXPANDED_BYTES: usize = 4 * JOB_FILE_BYTES;
/// How deep a job file's lists and maps are nested. A deeper one is refused.
pub const JOB_FILE_DEPTH: u8 = 64;
/// A command's line, one of its arguments, or a variable with its name. Linux takes no more, so more is refused.
pub const ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// An attempt's failure text. The rest is cut.
pub const MESSAGE_BYTES: usize = 4 << 10;
/// An attempt's output. Beyond it the head and the tail are kept, and the cut is marked.
pub const OUTPUT_BYTES: usize = 1 << 20;
/// Open runs of one job. A further trigger is refused; a further instant or child is a recorded skip.
pub const OPEN_RUNS: usize = 1_000;
/// Instants that one job's backfills may have waiting. More are refused.
pub const BACKFILL_INSTANTS: usize = 100_000;
/// Instants for which one job may wait on its parents. Beyond it the oldest is given up, as a recorded skip.
pub const JOINS: usize = 1_000;
/// How long a job waits for its remaining parents before the instant is given up, as a recorded skip.
pub const JOIN_WINDOW: Span = Span::from_secs(7 * 24 * 3600);
/// Times that a shard moves off lost workers before it fails as lost.
pub const FAILOVERS: usize = 3;
/// Times that a shard moves off workers that are shutting down before it fails as lost.
pub const HAND_BACKS: usize = 1_000;
/// Retries of one shard that a job may ask for. More are refused.
pub const RETRIES: u32 = 1_000;
/// Workers in one cluster. More are refused.
pub const WORKERS: usize = 20_000;
/// Slots that one worker may offer. More are refused.
pub const SLOTS: u32 = 1_000_000;
/// The shortest fixed rate. A shorter one is refused.
pub const EVERY_MIN: Span = Span::from_millis(100);
/// The lease of a worker that asks for no other.
pub const LEASE_DEFAULT: Span = Span::from_secs(15);
/// The shortest lease. A shorter one is refused.
pub const LEASE_MIN: Span = Span::from_secs(2);
/// The longest lease. A longer one is refused.
pub const LEASE_MAX: Span = Span::from_secs(3600);
/// How long the result of a lost attempt still counts, provided that the shard has no successor.
pub const LATE_RESULT_WINDOW: Span = Span::from_secs(600);
/// How long a request id is remembered with its reply.
pub const REQUEST_WINDOW: Span = Span::from_secs(600);
/// How long an event's key is remembered.
pub const EVENT_KEY_WINDOW: Span = Span::from_secs(24 * 3600);
/// Remembered request ids and event keys. Beyond it those closest to expiry are forgotten first.
pub const REPLIES: usize = 1_000_000;
