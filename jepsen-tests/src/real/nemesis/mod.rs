//! Faults on real processes. Each is injected, shown to have taken effect, and healed.
//!
//! Three lanes run side by side, so that faults of different families meet. Each lane deals its kinds like a
//! shuffled deck, so a trial of a few minutes has them all.

mod disks;
mod network;
mod nodes;
mod workers;

use anyhow::Result;
use futures_util::future::try_join_all;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::process::{now, sleep};
use super::rig::Rig;
use crate::Dice;
use crate::evidence::FaultKind::{self, DieAfterEffect, KillLeader, SnapshotThenLead};
use crate::evidence::{Coverage, Family, Fault, Ms};

/// The families of each lane, and the longest pause between its faults.
const LANES: [(&[Family], Ms); 3] = [
    (&[Family::Process, Family::Disk, Family::Operations], 6000),
    (&[Family::Network], 16_000),
    (&[Family::Clock, Family::Worker], 10_000),
];

/// One fault under way.
struct Strike<'a> {
    rig: &'a Rig,
    dice: &'a mut Dice,
    fault: Fault,
    /// The places of the nodes: the leader's, and then the others in any order.
    nodes: Vec<usize>,
    /// How long it is to last, unless its kind has a length of its own.
    length: Ms,
}

impl Rig {
    /// Injects faults until the given time, and says what the trial must have seen to be conclusive.
    pub(in crate::real) async fn torment(
        &self,
        seed: u64,
        until: Ms,
        kinds: &[FaultKind],
    ) -> Result<Coverage> {
        let lane = |(number, (families, pause)): (u64, (&[Family], Ms))| {
            let kinds = kinds.iter().copied().filter(|kind| families.contains(&kind.family())).collect();
            self.deal(Dice::seed_from_u64(seed << 2 | number), kinds, pause, until)
        };
        try_join_all((0..).zip(LANES).map(lane)).await?;
        // A short trial, or a slow machine, may not have got to the faults that make for coverage.
        for (kind, attempt) in [SnapshotThenLead, DieAfterEffect, KillLeader]
            .into_iter()
            .flat_map(|kind| (0..3).map(move |attempt| (kind, attempt)))
        {
            let is_proven =
                self.evidence().faults.iter().any(|fault| fault.kind == kind && fault.proof.is_some());
            if kinds.contains(&kind) && !is_proven {
                self.inject(kind, seed + attempt).await?;
            }
        }
        let (seconds, has) =
            ((until - self.evidence().setup.began) as u64 / 1000, |kind| u64::from(kinds.contains(&kind)));
        Ok(Coverage {
            runs: seconds,
            leader_changes: has(KillLeader) * (1 + seconds / 60),
            expiries: has(DieAfterEffect),
            snapshot_installs: has(SnapshotThenLead),
            faults: u64::from(!kinds.is_empty()) * (1 + seconds / 30),
        })
    }

    async fn deal(&self, mut dice: Dice, kinds: Vec<FaultKind>, pause: Ms, until: Ms) -> Result<()> {
        let mut deck = Vec::new();
        loop {
            if deck.is_empty() {
                deck.clone_from(&kinds);
                deck.shuffle(&mut dice);
            }
            let at = now() + dice.random_range(500..pause);
            let Some(kind) = deck.pop().filter(|_| at < until) else { return Ok(()) };
            sleep(at - now()).await;
            self.inject(kind, dice.random()).await?;
        }
    }

    /// Injects one fault, and returns once it is healed. Says whether it was shown to take effect.
    pub async fn inject(&self, kind: FaultKind, seed: u64) -> Result<bool> {
        let (dice, leader) = (&mut Dice::seed_from_u64(seed), self.watch.leader(5000).await);
        let mut nodes = self.cluster().members();
        nodes.shuffle(dice);
        nodes.sort_by_key(|place| Some(*place) != leader);
        // Half of all faults strike while an instant is being committed and dispatched.
        if dice.random_bool(0.5) {
            sleep(1000 - now() % 1000 + dice.random_range(-2..10)).await;
        }
        let length = dice.random_range(300..4500);
        let mut strike = Strike { rig: self, dice, fault: Fault::new(kind, now()), nodes, length };
        let proof = match kind.family() {
            Family::Process => strike.harm_processes().await?,
            Family::Network => strike.break_network().await,
            Family::Clock => strike.set_clock().await?,
            Family::Disk => strike.harm_disk().await?,
            Family::Worker => strike.harm_worker().await?,
            Family::Operations | Family::Machine => strike.operate().await?,
        };
        let is_proven = proof.is_some();
        self.evidence().faults.push(Fault { until: now(), proof, ..strike.fault });
        Ok(is_proven)
    }
}
