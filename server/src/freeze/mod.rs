//! Freezing a format: a node's folder and a backup that hold everything which this version can store, for later
//! versions to open. `docs/formats.md` says when and how, and `tests/it/formats.rs` opens them.
//!
//! A real node would take weeks to come by all of it. So `story` plays those weeks to the real planner, on `stage`'s
//! clock, and what comes of it is stored by the node's own log, snapshot and history. `census` checks that nothing is
//! left out.

mod census;
mod stage;
mod story;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{EntryPayload, StoredMembership};
use sched_core::limits::SPAN_MAX;
use tempfile::TempDir;

use crate::archive;
use crate::folder::{self, DataFolder, NodeConfig};
use crate::history::{History, Retention};
use crate::raft::log::LogStore;
use crate::raft::snapshots::Snapshots;
use crate::raft::{Command, Entry, LeaderId, LogId, Member, Membership, SnapshotMeta, Vote, codec};
use stage::Stage;

const NODE: &str = "node.tar.zst";
const BACKUP: &str = "backup";

/// The story is set in the past, and must not age out while it is read.
fn retention() -> Retention {
    Retention { max_age: SPAN_MAX, max_audit_age: SPAN_MAX, ..Retention::default() }
}

/// Writes the node and the backup into a folder.
async fn freeze(into: &Path) -> Result<()> {
    let (node, scratch) = (TempDir::new()?, TempDir::new()?);
    let (cluster, secret) = ("frozen".into(), "the secret of a cluster that never ran".into());
    let config = NodeConfig { cluster, secret, history: retention(), ..NodeConfig::default() };
    let config = config.for_node(1, "127.0.0.1:7400")?;
    for (name, text) in folder::node_files(&config, None)? {
        folder::write_private(node.path(), &name, &text)?;
    }
    let data = DataFolder::create(node.path(), &config)?;
    let member = Member { address: config.address, incarnation: data.incarnation()? };
    let members = Membership::from(BTreeMap::from([(1, member)]));
    let id = |index| LogId::new(LeaderId { term: 1, node_id: 1 }, index);
    let meta = |index, since| SnapshotMeta {
        last_log_id: Some(id(index)),
        last_membership: StoredMembership::new(Some(id(since)), members.clone()),
    };

    let mut stage = Stage::new();
    story::before_the_snapshot(&mut stage);
    let snapshot_index = stage.index();
    Snapshots::open(data.path())?.0.save(&meta(snapshot_index, 0), &stage.state)?;
    stage.append(EntryPayload::Blank);
    stage.append(EntryPayload::Membership(members.clone()));
    let members_index = stage.index();
    stage.append(EntryPayload::Normal(Command::Digest));
    story::after_the_snapshot(&mut stage);
    let last_index = stage.index();

    // The node's history stops short of its log, as after a crash.
    let (own, whole) = (History::open(data.history(), retention())?, History::open(&scratch, retention())?);
    let mut entries = Vec::new();
    for (index, (payload, records)) in (1..).zip(stage.log) {
        if index <= snapshot_index.midpoint(last_index) {
            own.append(index, records.clone());
        }
        whole.append(index, records);
        entries.extend((index > snapshot_index).then(|| Entry { log_id: id(index), payload }));
    }
    own.close()?;
    let mut log = LogStore::open(data.path())?;
    log.purge(id(snapshot_index)).await?;
    log.save_committed(Some(id(last_index))).await?;
    // Saving the vote flushes sled. The folder is packed while the log is open, so what follows is in the spool alone.
    let spooled = entries.split_off(entries.len() - 10);
    log.blocking_append(entries).await?;
    log.save_vote(&Vote::new_committed(1, 1)).await?;
    log.blocking_append(spooled).await?;
    drop(own);

    fs::create_dir_all(into)?;
    let mut tar = tar::Builder::new(zstd::Encoder::new(File::create_new(into.join(NODE))?, 19)?);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_dir_all(".", &node)?;
    tar.into_inner()?.finish()?;

    let header = codec::encode_meta(&meta(last_index, members_index));
    let mut backup = archive::Writer::begin(File::create_new(into.join(BACKUP))?, &header, &stage.state)?;
    for chunk in whole.export(0..last_index + 1)? {
        backup.history(&chunk?)?;
    }
    Ok(backup.finish()?)
}

#[tokio::test]
async fn the_story_comes_by_everything_that_can_be_stored() {
    let scratch = TempDir::new().unwrap();
    let into = std::env::var_os("FREEZE_INTO").map_or(scratch.path().into(), PathBuf::from);
    freeze(&into).await.unwrap();
    assert_eq!(census::missing(&into.join(NODE), &into.join(BACKUP)).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn the_newest_frozen_format_holds_everything_that_can_be_stored() {
    let formats = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")).unwrap();
    let number = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().parse::<u32>().unwrap();
    let newest = formats.map(|entry| entry.unwrap().path()).max_by_key(number).unwrap();
    let missing = census::missing(&newest.join(NODE), &newest.join(BACKUP)).await.unwrap();
    assert_eq!(missing, [""; 0], "freeze the next format, as docs/formats.md says");
}
