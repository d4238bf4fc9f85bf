//! Shows that schedd keeps its promises under faults.
//!
//! A *trial* is one seed, run either by the simulation (`sim`) or on real processes (`real`). Both draw their jobs
//! and calls from `workload`, and leave `evidence` for the one checker, `check`.

pub mod check;
pub mod evidence;
pub mod real;
pub mod sim;
pub mod timeline;
mod work;
mod workload;

/// The one source of chance. Its sequence for a seed is the same on every machine and in every version of `rand`.
type Dice = rand::rngs::Xoshiro256PlusPlus;
