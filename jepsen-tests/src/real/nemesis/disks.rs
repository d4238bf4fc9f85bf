//! Faults of the nodes' disks and data.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::task::spawn_blocking;

use super::Strike;
use crate::evidence::FaultKind::*;
use crate::evidence::Ms;
use crate::real::disk::Disk;
use crate::real::process::{sleep, within};

impl Strike<'_> {
    pub(super) async fn harm_disk(&mut self) -> Result<Option<String>> {
        let (rig, place) = (self.rig, self.nodes[self.dice.random_range(0..2)]);
        match self.fault.kind {
            PowerCut => {
                rig.kill(&self.nodes);
                let lost = try_join_all(self.nodes.iter().map(|place| self.on_disk(*place, Disk::cut_power)))
                    .await?;
                rig.restart(&self.nodes).await?;
                Ok(lost
                    .iter()
                    .all(|lost| *lost)
                    .then(|| "a write that was never synced is gone from every disk".into()))
            }
            SlowDisk => {
                self.on_disk(place, |disk| disk.set_frozen(true)).await?;
                let path = rig.cluster().places[place].folder.join("probe");
                let write = spawn_blocking(move || fs::write(path, ""));
                sleep(self.length).await;
                let waited = !write.is_finished();
                self.on_disk(place, |disk| disk.set_frozen(false)).await?;
                write.await??;
                Ok(waited.then(|| format!("a write waited for {} ms", self.length)))
            }
            FailingDisk | FullDisk => {
                rig.cluster().places[place].may_stop = true;
                let fails = self.fault.kind == FailingDisk;
                let filler =
                    self.on_disk(place, move |disk| {
                        if fails { disk.fail().map(|()| None) } else { disk.fill().map(Some) }
                    })
                    .await?;
                let last_words = self.stops(place, 8000).await;
                rig.kill(&[place]);
                self.on_disk(place, |disk| {
                    filler.map_or_else(|| disk.remount(), |path| Ok(fs::remove_file(path)?))
                })
                .await?;
                rig.restart(&[place]).await?;
                Ok(last_words)
            }
            _ if rig.has_ids_left() => self.damage(place).await,
            _ => Ok(None),
        }
    }

    /// Spoils a node's data, lets it try to start, and replaces it as its message says to.
    async fn damage(&mut self, place: usize) -> Result<Option<String>> {
        let (rig, data) = (self.rig, self.rig.cluster().places[place].folder.join("data"));
        rig.kill(&[place]);
        let damage = if self.fault.kind == WipedNode {
            fs::remove_dir_all(data).map(|()| "no data".into())?
        } else {
            self.flip_bit(&data)?
        };
        {
            let mut cluster = rig.cluster();
            cluster.start(place)?;
            cluster.places[place].may_stop = true;
        }
        // A bit may lie in space that is no longer used, and a wiped node that was added is shunned, not stopped.
        let last_words = self.stops(place, 3000).await;
        rig.remove_node(place).await?;
        let added = rig.add_node(place).await?;
        let outcome = last_words.or((self.fault.kind == WipedNode).then(|| "it ran on".into()));
        Ok(outcome.map(|outcome| format!("with {damage}, {outcome}; node {added} took its place")))
    }

    /// Flips a bit of the log or the snapshot, in a byte that has been written.
    fn flip_bit(&mut self, data: &Path) -> Result<String> {
        let mut files = files_under(data);
        files.retain(|file| {
            ["log", "log-mark", "log-spool", "snapshot"].iter().any(|name| file.starts_with(data.join(name)))
        });
        files.retain(|file| fs::read(file).is_ok_and(|bytes| bytes.iter().any(|byte| *byte != 0)));
        files.sort();
        let file = files.choose(self.dice).context("the node has no log")?;
        let mut bytes = fs::read(file)?;
        *bytes.iter_mut().filter(|byte| **byte != 0).choose(self.dice).context("the file is blank")? ^=
            1 << self.dice.random_range(0..8);
        fs::write(file, bytes)?;
        Ok(format!("a bit flipped in {}", file.strip_prefix(data)?.display()))
    }

    /// The node's last words, if it stops by itself within this time.
    async fn stops(&self, place: usize, patience: Ms) -> Option<String> {
        let last_words = async || {
            let mut cluster = self.rig.cluster();
            let process = cluster.places[place].process.as_mut()?;
            process.exit_status().map(|_| process.last_words())
        };
        within(patience, last_words).await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        place: usize,
        act: impl FnOnce(&Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk: Option<Arc<Disk>> = self.rig.cluster().places[place].disk.clone();
        let disk = disk.with_context(|| format!("{} needs --disks", self.fault.kind.name()))?;
        spawn_blocking(move || act(&disk)).await?
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
