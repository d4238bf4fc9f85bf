//! Faults of the workers. Handlers that hang or ignore a cancel are part of the workload.

use anyhow::{Context, Result};
use rand::RngExt;
use rustix::process::Signal;

use super::Strike;
use super::network::block;
use crate::evidence::FaultKind::*;
use crate::real::fleet::SEATS;
use crate::real::process::{now, sleep, within};
use crate::real::proxy::{Host, Rules};

impl Strike<'_> {
    pub(super) async fn harm_worker(&mut self) -> Result<Option<String>> {
        // Only the last seat has a host to itself.
        let seat = if self.fault.kind == StopReading {
            SEATS.len() - 1
        } else {
            self.dice.random_range(0..SEATS.len())
        };
        let name = self.rig.fleet().seats[seat]
            .as_ref()
            .map(|seat| seat.name.clone())
            .context("the seat is empty")?;
        self.fault.worker = Some(name.clone());
        match self.fault.kind {
            StopReading => {
                let (mut change, nodes) = (Rules::default(), self.nodes.iter().copied().map(Host::Node));
                block(&mut change, &nodes.collect::<Vec<_>>(), &[SEATS[seat]]);
                Ok(self.impose(change).await)
            }
            StopWorker => {
                let clean = self.rig.replace_worker(&name, Signal::TERM).await?;
                Ok(Some(format!("it exited {}", if clean { "with 0" } else { "with work unfinished" })))
            }
            FreezeWorker => Ok(self.freeze(seat).await),
            _ => self.trap().await,
        }
    }

    async fn freeze(&self, seat: usize) -> Option<String> {
        let signal = |signal| self.rig.fleet().seats[seat].as_mut().map(|seat| seat.process.signal(signal));
        let lease = self.rig.fleet().lease;
        signal(Signal::STOP);
        sleep(lease + self.length).await;
        signal(Signal::CONT);
        let noticed = async || {
            let evidence = self.rig.evidence();
            let mut stalls = evidence
                .faults
                .iter()
                .filter(|fault| fault.kind == Stall && fault.worker == self.fault.worker);
            stalls.find(|stall| stall.until > self.fault.from + lease).map(|stall| stall.until - stall.from)
        };
        within(1000, noticed)
            .await
            .map(|length| format!("the worker found that it had not run for {length} ms"))
    }

    async fn trap(&mut self) -> Result<Option<String>> {
        self.rig.fleet().trap = Some(self.fault.kind);
        let caught = async || {
            let mut fleet = self.rig.fleet();
            // Once the trap has sprung, the worker is on its way out and must be waited for.
            let gives_up = now() > self.fault.from + 15_000 && fleet.trap.take().is_some();
            fleet.caught.take().map(Some).or(gives_up.then_some(None))
        };
        let Some((seat, name)) = within(60_000, caught).await.flatten() else { return Ok(None) };
        (self.fault.worker, self.fault.from) = (Some(name), now());
        sleep(self.length / 3).await;
        self.rig.start_worker(seat)?;
        Ok(Some("it was killed at that point".into()))
    }
}
