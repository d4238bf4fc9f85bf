//! The nodes: their folders, their processes and their clocks.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use sched_client::Config;

use super::disk::Disk;
use super::process::{Process, execute};
use super::proxy::{Host, Network, Target};
use crate::evidence::Ms;

pub const CLOCK_TOLERANCE: Ms = 500;
/// A node reads at its start where to dial each id, so those of nodes yet to be added have proxies too.
pub const LAST_ID: u64 = 48;
/// About a hundred log entries, so that a node which is down for seconds needs a snapshot.
const SNAPSHOT_BYTES: i64 = 48 << 10;

pub struct Cluster {
    /// One more than there are nodes, so that one can be added before another is removed.
    pub places: Vec<Place>,
    pub network: Network,
    pub admin_token: String,
    pub worker_token: String,
    pub last_id: u64,
    schedd: PathBuf,
    logs: PathBuf,
}

pub struct Place {
    pub id: Option<u64>,
    /// Before the process, so that a frozen disk is thawed before its node is waited for.
    pub disk: Option<Arc<Disk>>,
    pub process: Option<Process>,
    /// How many processes have been started here.
    pub starts: u64,
    /// A fault has given its process reason to stop by itself.
    pub may_stop: bool,
    pub folder: PathBuf,
    clock_file: PathBuf,
}

impl Cluster {
    /// Founds a cluster in `scratch`, and starts no node.
    pub fn found(schedd: &Path, nodes: usize, disks: bool, scratch: &Path, logs: &Path) -> Result<Cluster> {
        let (mut network, founded) = (Network::new(), scratch.join("founded"));
        let mut init = Command::new(schedd);
        init.arg("init").arg(&founded);
        for place in 0..nodes {
            init.arg("--node").arg(network.address(Host::Redirected, Target::Place(place))?);
        }
        execute(&mut init)?;
        let place = |index: usize| {
            let (home, id) =
                (scratch.join(format!("place{index}")), (index < nodes).then_some(index as u64 + 1));
            let (folder, clock_file) = (home.join("node"), home.with_extension("clock"));
            fs::create_dir_all(&home)?;
            let disk = disks.then(|| Disk::create(&home)).transpose()?.map(Arc::new);
            if let Some(id) = id {
                execute(Command::new("mv").arg(founded.join(format!("node{id}"))).arg(&folder))?;
            }
            if disks {
                rustix::fs::syncfs(File::open(&home)?)?;
            }
            Ok(Place { id, disk, process: None, starts: 0, may_stop: false, folder, clock_file })
        };
        Ok(Cluster {
            places: (0..=nodes).map(place).collect::<Result<_>>()?,
            network,
            admin_token: Config::load(founded.join("admin.toml"))?.token,
            worker_token: Config::load(founded.join("worker.toml"))?.token,
            last_id: nodes as u64,
            schedd: schedd.into(),
            logs: logs.into(),
        })
    }

    /// The places that hold a node, running or not.
    pub fn members(&self) -> Vec<usize> {
        (0..self.places.len()).filter(|place| self.places[*place].id.is_some()).collect()
    }

    /// The addresses at which this host dials the places.
    pub fn endpoints(&mut self, host: Host) -> Result<Vec<String>> {
        (0..self.places.len()).map(|place| self.network.address(host, Target::Place(place))).collect()
    }

    /// Reaches one node past every proxy.
    pub fn direct(&self, place: usize) -> Config {
        Config::new([self.network.listen_address(place).to_string()], &self.admin_token)
    }

    /// Starts the place's node, unless it runs.
    pub fn start(&mut self, index: usize) -> Result<()> {
        let Some(id) = self.places[index].id.filter(|_| self.places[index].process.is_none()) else {
            return Ok(());
        };
        self.configure(index)?;
        let route = (self.network.listen_address(index), index);
        self.network.shared.routes.lock().extend([(Target::Id(id), route), (Target::Place(index), route)]);
        let (place, mut command) = (&mut self.places[index], Command::new(&self.schedd));
        command
            .arg("run")
            .arg(&place.folder)
            .arg("--until-stdin-closes")
            .env("SCHED_FAULT_CLOCK_FILE", &place.clock_file);
        place.process = Some(Process::start(&mut command, &self.logs.join(format!("node-{id}.log")))?);
        (place.starts, place.may_stop) = (place.starts + 1, false);
        Ok(())
    }

    fn configure(&mut self, index: usize) -> Result<()> {
        let path = self.places[index].folder.join("node.toml");
        let old: toml::Table = fs::read_to_string(&path)?.parse()?;
        let mut dial = toml::Table::new();
        for id in 1..=LAST_ID {
            dial.insert(id.to_string(), self.network.address(Host::Node(index), Target::Id(id))?.into());
        }
        let settings = [
            ("address", self.network.address(Host::Redirected, Target::Place(index))?.into()),
            ("listen", self.network.listen_address(index).to_string().into()),
            ("dial", dial.into()),
            ("snapshot_bytes", SNAPSHOT_BYTES.into()),
            ("clock_tolerance_ms", CLOCK_TOLERANCE.into()),
            ("digest_ms", 1000.into()),
        ];
        let mut new = old.clone();
        new.extend(settings.map(|(key, value): (&str, toml::Value)| (key.to_owned(), value)));
        if new != old {
            write_durably(&path, &new.to_string())?;
        }
        Ok(())
    }

    /// Puts the folder of a node that was just added into an empty place.
    pub fn install(&mut self, index: usize, node: sched_proto::NewNode) -> Result<()> {
        let place = &mut self.places[index];
        fs::create_dir(&place.folder)?;
        node.files.iter().try_for_each(|(name, text)| write_durably(&place.folder.join(name), text))?;
        (place.id, self.last_id) = (Some(node.id), node.id);
        self.start(index)
    }

    pub fn vacate(&mut self, index: usize) -> Result<()> {
        let place = &mut self.places[index];
        place.process = None;
        place.id.take().map(|id| self.network.shared.routes.lock().remove(&Target::Id(id)));
        Ok(fs::remove_dir_all(&place.folder)?)
    }

    pub fn set_clock(&self, place: usize, offset: Ms) -> Result<()> {
        let path = &self.places[place].clock_file;
        let partial = path.with_extension("partial");
        fs::write(&partial, offset.to_string())?;
        Ok(fs::rename(partial, path)?)
    }
}

fn write_durably(path: &Path, text: &str) -> Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    Ok(file.sync_all()?)
}
