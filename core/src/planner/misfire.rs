//! What becomes of instants for which the cluster is later than the job allows.

use super::timetables::{Stretch, Timetables};
use crate::job::{JobSpec, Misfire};
use crate::state::State;
use crate::time::{Span, WallTime};

pub(super) enum Ruling {
    /// The oldest overdue instant is not late enough to be a misfire.
    InTime,
    /// It runs, marked as a misfire, if the overlap policy lets it.
    RunLate,
    /// It runs as soon as the job has room, however long that takes.
    RunInTurn,
    /// It and the rest of this stretch are missed.
    Miss(Stretch),
}

/// Rules on `instant`, the job's oldest overdue one. Instants through `horizon` are overdue.
pub(super) fn rule(
    timetables: &mut Timetables,
    state: &State,
    spec: &JobSpec,
    instant: WallTime,
    horizon: WallTime,
) -> Ruling {
    if horizon.since(instant) <= spec.misfire_after {
        return Ruling::InTime;
    }
    let moment = Span::from_millis(1);
    match spec.misfire {
        Misfire::All => Ruling::RunInTurn,
        Misfire::Skip => {
            Ruling::Miss(timetables.stretch(state, spec, instant, horizon - spec.misfire_after - moment))
        }
        Misfire::Once | Misfire::IfTime => {
            let overdue = timetables.stretch(state, spec, instant, horizon);
            let next = timetables.next_after(state, spec, overdue.last);
            let has_time = next.is_none_or(|next| horizon + spec.timeout.unwrap_or_default() < next);
            if spec.misfire == Misfire::IfTime && !has_time {
                Ruling::Miss(overdue)
            } else if overdue.count > 1 {
                Ruling::Miss(timetables.stretch(state, spec, instant, overdue.last - moment))
            } else {
                Ruling::RunLate
            }
        }
    }
}
