//! The worker processes, as the harness holds them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::process::Process;
use super::proxy::Host;
use super::worker::Brief;
use crate::evidence::{FaultKind, Ms, Worker};

/// Places for a worker, each with the host that it is on. When a worker ends, a new one takes its seat.
pub const SEATS: [Host; 3] = [Host::Redirected, Host::Redirected, Host::Forwarded];

pub struct Fleet {
    pub seats: [Option<Seat>; SEATS.len()],
    /// The first worker to reach this point is killed there.
    pub trap: Option<FaultKind>,
    /// The seat whose worker the trap has killed.
    pub caught: Option<(usize, String)>,
    pub program: PathBuf,
    pub socket: PathBuf,
    pub logs: PathBuf,
    pub lease: Ms,
    pub drain_grace: Ms,
}

pub struct Seat {
    pub name: String,
    pub process: Process,
    /// It was sent SIGTERM.
    pub may_stop: bool,
}

impl Fleet {
    /// Starts the trial's worker of this number, and describes it.
    pub fn start(
        &mut self,
        seat: usize,
        number: usize,
        endpoints: Vec<String>,
        token: &str,
    ) -> Result<Worker> {
        let name = format!("worker-{seat}-{number}");
        let (rare_limit, special) = ((seat > 0).then_some(2), seat < 2);
        let worker =
            Worker { name: name.clone(), slots: 128, lease: self.lease, rare_limit, special, exited: None };
        let brief = Brief {
            worker: worker.clone(),
            endpoints,
            socket: self.socket.clone(),
            drain_grace: self.drain_grace,
        };
        let mut command = Command::new(&self.program);
        command.arg("worker").arg(serde_json::to_string(&brief)?).env("SCHED_TOKEN", token);
        let process = Process::start(&mut command, &self.logs.join(format!("worker-{seat}.log")))?;
        self.seats[seat] = Some(Seat { name, process, may_stop: false });
        Ok(worker)
    }

    pub fn seat_of(&self, worker: &str) -> Option<usize> {
        self.seats.iter().position(|seat| seat.as_ref().is_some_and(|seat| seat.name == worker))
    }
}
