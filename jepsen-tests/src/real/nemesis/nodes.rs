//! Faults of the nodes' processes, and changes of leader and of membership.

use anyhow::{Context, Result};
use rand::RngExt;
use rustix::process::Signal;
use sched_proto::{AddNodeRequest, RemoveNodeRequest, TransferLeaderRequest};

use super::Strike;
use crate::evidence::Fault;
use crate::evidence::FaultKind::*;
use crate::real::cluster::LAST_ID;
use crate::real::process::{now, sleep, within};
use crate::real::proxy::{Host, Target};
use crate::real::rig::{PATIENCE, Rig};

impl Strike<'_> {
    pub(super) async fn harm_processes(&mut self) -> Result<Option<String>> {
        let (rig, nodes, minority) = (self.rig, &self.nodes[..], self.nodes.len() / 2);
        let term = rig.term();
        let victims = match self.fault.kind {
            KillMinority => &nodes[nodes.len() - minority..],
            KillMajority => &nodes[self.dice.random_range(0..=minority)..][..=minority],
            KillAll => nodes,
            _ => &nodes[..1],
        };
        if self.fault.kind == FreezeLeader {
            rig.signal(victims, Signal::STOP);
            sleep(self.length + 2000).await;
            rig.signal(victims, Signal::CONT);
        } else {
            rig.kill(victims);
            match self.fault.kind {
                QuickRestart => {}
                KillLeader => drop(tokio::join!(rig.watch.leader(5000), sleep(self.length / 2))),
                _ => sleep(self.length / 2).await,
            }
            rig.restart(victims).await?;
        }
        Ok(match self.fault.kind {
            KillLeader | FreezeLeader => {
                (rig.term() > term).then(|| format!("another node led, in term {}", rig.term()))
            }
            _ => Some(format!("{} of {} nodes were killed and started again", victims.len(), nodes.len())),
        })
    }

    pub(super) async fn operate(&mut self) -> Result<Option<String>> {
        let (rig, follower) = (self.rig, self.nodes[1]);
        match self.fault.kind {
            SnapshotThenLead => {
                rig.kill(&[follower]);
                sleep(self.length + 5000).await;
                rig.restart(&[follower]).await?;
                let installed = async || {
                    let status = rig.watch.status(follower).await?;
                    status
                        .nodes
                        .into_iter()
                        .find(|node| node.id == status.answered_by && node.snapshots_installed() > 0)
                };
                let has_installed = within(5000, installed).await.is_some();
                Ok((rig.hand_over_to(follower).await && has_installed)
                    .then(|| "it installed a snapshot, then led".into()))
            }
            Membership if rig.has_ids_left() => {
                let vacant = rig
                    .cluster()
                    .places
                    .iter()
                    .position(|place| place.id.is_none())
                    .context("no place is vacant")?;
                let added = rig.add_node(vacant).await?;
                let removed = rig.remove_node(self.nodes[self.dice.random_range(0..2)]).await?;
                Ok(Some(format!("node {added} became a voter, and node {removed} left")))
            }
            TransferLeader => {
                Ok(rig.hand_over_to(follower).await.then(|| "the node that was named led".into()))
            }
            _ => Ok(None),
        }
    }
}

impl Rig {
    fn term(&self) -> u64 {
        self.evidence().leaders.last().map_or(0, |leader| leader.term)
    }

    fn signal(&self, places: &[usize], signal: Signal) {
        let mut cluster = self.cluster();
        places.iter().for_each(|place| {
            _ = cluster.places[*place].process.as_mut().map(|process| process.signal(signal))
        });
    }

    /// Kills them all before it waits for any.
    pub(super) fn kill(&self, places: &[usize]) {
        self.watch.note_crashes();
        places.iter().for_each(|place| self.cluster().places[*place].may_stop = true);
        self.signal(places, Signal::KILL);
        places.iter().for_each(|place| self.cluster().places[*place].process = None);
    }

    /// Starts the nodes, and waits until each answers or has ended.
    pub(super) async fn restart(&self, places: &[usize]) -> Result<()> {
        places.iter().try_for_each(|place| self.cluster().start(*place))?;
        for &place in places {
            let is_settled = async || {
                self.watch.status(place).await.is_some() || self.cluster().places[place].process.is_none()
            };
            within(PATIENCE, async || is_settled().await.then_some(())).await;
        }
        Ok(())
    }

    /// The place of the node that leads.
    pub async fn leader(&self) -> Result<usize> {
        self.watch.leader(PATIENCE).await.context("no node leads")
    }

    /// Kills the node in this place at this very moment, and starts it again once another leads.
    pub async fn bounce(&self, place: usize) -> Result<()> {
        let fault = Fault::new(KillLeader, now());
        self.kill(&[place]);
        self.leader().await?;
        self.restart(&[place]).await?;
        self.evidence().faults.push(Fault { until: now(), ..fault });
        Ok(())
    }

    /// Makes the node in this place the leader, and says whether it was seen to be.
    pub async fn hand_over_to(&self, place: usize) -> bool {
        let to = self.cluster().places[place].id;
        let leads = async || {
            self.admin.transfer_leader(TransferLeaderRequest { to }).await.ok()?;
            (self.watch.status(place).await?.leader == to).then_some(())
        };
        within(20_000, leads).await.is_some()
    }

    /// An add whose answer is lost may use up an id, so some are kept in hand.
    pub(super) fn has_ids_left(&self) -> bool {
        self.cluster().last_id + 8 < LAST_ID
    }

    /// Adds a node in a vacant place, and waits until it votes.
    pub(super) async fn add_node(&self, place: usize) -> Result<u64> {
        let address = self.cluster().network.address(Host::Redirected, Target::Place(place))?;
        let add = async || self.admin.add_node(AddNodeRequest { address: address.clone() }).await.ok();
        let node = within(PATIENCE, add).await.context("no node could be added")?;
        let id = node.id;
        self.cluster().install(place, node)?;
        let votes = async || {
            let nodes = self.watch.status(place).await?.nodes;
            nodes.into_iter().find(|node| node.id == id && matches!(&*node.role, "follower" | "leader"))
        };
        within(PATIENCE, votes).await.with_context(|| format!("node {id} never became a voter"))?;
        Ok(id)
    }

    pub(super) async fn remove_node(&self, place: usize) -> Result<u64> {
        let id = self.cluster().places[place].id.context("the place is vacant")?;
        self.cluster().places[place].may_stop = true;
        let remove = async || self.admin.remove_node(RemoveNodeRequest { id }).await.ok();
        within(PATIENCE, remove).await.with_context(|| format!("node {id} could not be removed"))?;
        self.cluster().vacate(place)?;
        Ok(id)
    }
}
