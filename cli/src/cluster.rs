//! `schedctl cluster`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sched_client::AdminError;
use sched_client::proto::{
    AddNodeRequest, ClusterStatus, Empty, InstantReport, Node, ReleaseRequest, RemoveNodeRequest,
    ResetTimeRequest, TransferLeaderRequest,
};
use serde_json::json;

use crate::listing::Watch;
use crate::output::{self, Cell, Consent, Table, Tone, text};
use crate::secrets::SecretFile;
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each node, and say what is wrong
    Status(Watch),
    /// Reserve a place for a node, and write the folder for `schedd run`
    Add {
        /// Where the new node will listen
        #[arg(value_name = "HOST:PORT")]
        address: String,
        /// The folder to write
        dir: PathBuf,
    },
    /// Remove a node, unless the rest would have no quorum
    Remove {
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
    /// Hand leadership to another node
    TransferLeader {
        /// By default, the follower that is furthest ahead
        id: Option<u64>,
    },
    /// Write one consistent file, history included, for `schedd restore`
    Backup { file: PathBuf },
    /// Let a restored cluster fire, and list the instants that may already have run
    Release {
        /// Record every instant since the backup as missed, rather than follow each job's misfire policy
        #[arg(long)]
        skip: bool,
        /// List the instants, and keep holding
        #[arg(long)]
        dry_run: bool,
    },
    /// After all clocks were ahead: let jobs fire again from now, and list what fired early
    ResetTime {
        /// List the instants, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Status(watch) => status(&watch, session).await,
        Command::Add { address, dir } => add(address, &dir, session).await,
        Command::Remove { id, consent } => {
            consent.ask(&format!("Remove node {id}? It can only come back empty, under a new id."))?;
            session.show(&session.changer()?.remove_node(RemoveNodeRequest { id }).await?, describe)
        }
        Command::TransferLeader { id } => session
            .show(&session.changer()?.transfer_leader(TransferLeaderRequest { to: id }).await?, describe),
        Command::Backup { file } => backup(&file, session).await,
        Command::Release { skip, dry_run } => {
            let report = session.changer()?.release(ReleaseRequest { skip, dry_run }).await?;
            session.show(&report, |report| {
                instants(report, "may already have run in the old cluster", "Firing is released.")
            })
        }
        Command::ResetTime { dry_run, consent } => {
            if !dry_run {
                consent.ask("Instants that fired early will fire again. Reset the time?")?;
            }
            let report = session.changer()?.reset_time(ResetTimeRequest { dry_run }).await?;
            session.show(&report, |report| instants(report, "fired early", "Jobs fire again from now."))
        }
    }
}

/// Shows what the answering node knows even with no leader, and then fails.
async fn status(watch: &Watch, session: &Session) -> Result<()> {
    let led = std::cell::Cell::new(false);
    let render = async || {
        let status = session.admin()?.get_cluster(Empty {}).await?;
        led.set(status.leader.is_some());
        session.output.render(&status, describe)
    };
    watch.show(session.output, render).await?;
    ensure!(
        led.get(),
        AdminError::NoQuorum("there is no leader, so nothing fires; start a majority of the nodes".into())
    );
    Ok(())
}

fn describe(status: &ClusterStatus) -> String {
    let row = |node: &Node| {
        let disk = node.disk_used_bytes.zip(node.disk_free_bytes);
        [
            node.id.into(),
            (&node.address).into(),
            Cell::state(&node.role),
            Cell::maybe(node.lag),
            Cell::maybe(node.version.as_ref()),
            Cell::maybe(node.feature_level.map(u64::from)),
            Cell::maybe(node.clock_offset_ms.map(|offset| format!("{offset:+}ms"))),
            Cell::maybe(
                disk.map(|(used, free)| format!("{} used, {} free", text::bytes(used), text::bytes(free))),
            ),
        ]
    };
    let nodes = Table::of(
        ["ID", "ADDRESS", "ROLE", "LAG", "VERSION", "LEVEL", "CLOCK", "DISK"],
        status.nodes.iter().map(row),
    );
    let problems: Vec<_> = status
        .problems
        .iter()
        .map(|problem| format!("{} {}", Tone::Bad.on_stdout("!"), text::line(problem)))
        .collect();
    format!(
        "{nodes}\n{}",
        if problems.is_empty() { Tone::Good.on_stdout("All is well.") } else { problems.join("\n") }
    )
}

async fn add(address: String, dir: &Path, session: &Session) -> Result<()> {
    let admin = session.changer()?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| dir.read_dir());
    let mut entries = made.with_context(|| format!("cannot make {}", dir.display()))?;
    ensure!(entries.next().is_none(), "{} is not empty; a new node needs a folder of its own", dir.display());
    let node = admin.add_node(AddNodeRequest { address: address.clone() }).await?;
    for (name, contents) in &node.files {
        let mut file =
            SecretFile::begin(&dir.join(Path::new(name).file_name().context("a file has no name")?))?;
        file.write(contents.as_bytes())?;
        file.finish()?;
    }
    let (id, dir) = (node.id, dir.display().to_string());
    session.show(&json!({"id": id, "address": address, "dir": dir}), |_| {
        format!(
            "Node {id} has a place. Move {dir} to its host, and start it there with `schedd run {dir}`.\n\
             Add \"{address}\" to `endpoints` in the clients' files. Running workers learn of it by themselves."
        )
    })
}

async fn backup(path: &Path, session: &Session) -> Result<()> {
    let mut file = SecretFile::begin(path)?;
    let progress = output::progress("Backing up");
    let (mut stream, mut bytes) = (session.admin()?.backup(Empty {}).await?, 0);
    while let Some(piece) = stream.message().await.map_err(AdminError::from)? {
        file.write(&piece.data)?;
        bytes += piece.data.len() as u64;
        progress.set_message(format!("Backing up: {}", text::bytes(bytes)));
    }
    file.finish()?;
    drop(progress);
    let path = path.display().to_string();
    session
        .show(&json!({"file": path, "bytes": bytes}), |_| format!("Wrote {path} ({}).", text::bytes(bytes)))
}

fn instants(report: &InstantReport, what: &str, done: &str) -> String {
    let rows = report.ranges.iter().map(|range| {
        [
            text::qualified(&range.namespace, &range.job).into(),
            Cell::maybe(range.first),
            Cell::maybe(range.last),
        ]
    });
    let table = Table::of(["JOB", "FIRST", "LAST"], rows);
    let done = if report.dry_run { "Dry run: nothing was changed." } else { done };
    match (report.jobs, report.ranges.len()) {
        (0, _) => format!("No instant {what}. {done}"),
        (jobs, shown) if shown < jobs as usize => {
            format!("{table}Instants of {jobs} jobs ({shown} shown) {what}. {done}")
        }
        _ => format!("{table}These instants {what}. {done}"),
    }
}
