//! The pure core of schedd: job definitions, schedules, replicated state and the planner.
//!
//! Nothing here does IO, reads a clock or awaits. Time is handed in, and what should happen is handed back, so
//! the same code runs in a node, in scripts and in the simulation.

pub mod clock;
pub mod event;
pub mod hash;
pub mod id;
pub mod job;
pub mod limits;
pub mod message;
pub mod model;
pub mod planner;
pub mod schedule;
pub mod state;
pub mod time;
pub mod wire;
