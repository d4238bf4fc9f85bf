//! The pure core of schedd: job definitions, schedules, replicated state and the planner.
//!
//! Nothing here does IO, reads a clock or awaits. Time is handed in, and what should happen is handed back, so
//! the same code runs in a node, in scripts and in the simulation.

pub mod id;
pub mod job;
pub mod limits;
pub mod schedule;
pub mod time;
pub mod wire;
pub mod event;
pub mod message;
pub mod model;
pub mod state;
pub mod planner;
