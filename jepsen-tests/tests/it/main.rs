//! The simulation's seeds, and scenarios on real processes.

mod processes;
mod simulation;
