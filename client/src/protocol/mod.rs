//! The worker's side of the protocol, as a state machine that does no IO and reads no clock.
//!
//! A [`Session`] is told what happened (a stream opened, orders came, a handler ended, time passed) and says what
//! to send and which handlers to start or stop. The worker drives it from one thread, and the simulation drives
//! the same code with a scripted clock.
//!
//! Three things make it safe:
//!
//! - **The lease** is counted from when the acknowledged report was *sent*, less a margin. The cluster counts from
//!   when that report arrived, so the worker always gives up first. Every input first lets the lease lapse if its
//!   time has come, so a late acknowledgement cannot hide a gap.
//! - **Nothing is forgotten until it is acknowledged.** A new stream starts with whatever the old one left open.
//! - **Tasks arrive in order of fence**, so the highest fence says exactly which have been received.
//!
//! After each input, take the [`actions`](Session::actions), then send [`next_report`](Session::next_report)
//! until there is none. Call [`tick`](Session::tick) no later than [`next_deadline`](Session::next_deadline).

mod held;
mod outbox;
mod session;
mod timing;

use sched_core::id::Fence;
use sched_proto::Task;

pub use session::Session;
pub use timing::Timing;

/// What the session wants done.
#[derive(Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every action is a start, and a box would cost each an allocation"
)]
pub enum Action {
    /// Run this task, and call [`Session::finish`] when it ends, whatever else is said about it.
    Start(Task),
    /// Signal an attempt to stop. It may be signalled again, with a weightier reason.
    Stop(Fence, StopReason),
    /// An attempt has ignored its cancel for the whole grace, and has been reported as abandoned.
    Abandoned(Fence),
    /// The answer for a checkpoint or a result that was handed in with this ticket.
    Receipt { ticket: u64, saved: bool },
    /// The instance has expired, and the session goes on as another. Drop the stream and open a new one.
    Expired,
    /// Shutdown has waited long enough: drop whichever handlers can be dropped.
    Halt,
    /// Shutdown is over.
    Exit,
}

/// Why an attempt is asked to stop, from the lightest reason to the weightiest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum StopReason {
    /// The worker is shutting down, and the time to drain has run out. A checkpoint can still be saved.
    Shutdown,
    /// The worker could not renew its lease, and the shard may soon start elsewhere.
    LeaseLost,
    /// The run was cancelled or replaced, or the attempt timed out.
    Cancelled,
}

/// How an attempt ended on the worker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// With the JSON object that it returned, or empty.
    Succeeded(String),
    /// With the reason.
    Failed(String),
    /// It stopped before its work was done, because it was asked to.
    Interrupted,
    /// No part of it ran.
    NotStarted,
}

/// How well the current stream is answering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Answering,
    /// A report is overdue. Keep the stream, and ask the other nodes who leads.
    Doubtful,
    /// The stream has been silent for so long that a new one is the better hope.
    Silent,
}
