//! What this version can store, and a frozen format lacks. The kinds of events and of a snapshot's items are found
//! by asking the decoders, so a new one is missed without anyone having to list it here.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use openraft::{EntryPayload, RaftLogReader};
use prost::encoding::{WireType, decode_key, encode_key};
use prost::{DecodeError, Message};
use redb::{ReadableDatabase, ReadableTableMetadata, TableHandle};
use sched_core::event::Batch;
use sched_core::state::{JobChange, Record, SnapshotReader, State};
use tempfile::TempDir;

use super::retention;
use crate::archive;
use crate::history::History;
use crate::raft::log::LogStore;
use crate::raft::{Command, snapshots};

const ENTRIES: [&str; 4] = ["blank", "membership", "batch", "digest"];
const RECORDS: [&str; 8] =
    ["run", "range", "output", "definition", "pause", "resumption", "deletion", "audit"];

/// A `Batch` whose events are left encoded.
#[derive(Message)]
struct Events {
    #[prost(bytes = "bytes", repeated, tag = "4")]
    events: Vec<Bytes>,
}

pub async fn missing(node: &Path, backup: &Path) -> Result<Vec<String>> {
    let folder = TempDir::new()?;
    tar::Archive::new(zstd::Decoder::new(File::open(node)?)?).unpack(&folder)?;
    let (data, imported) = (folder.path().join("data"), folder.path().join("imported"));

    let (_, state) = snapshots::read(&File::open(data.join("snapshot"))?)?;
    let mut missing = missing_items("snapshot", &state)?;
    missing.extend(missing_from_log(&data, state).await?);
    missing.extend(empty_tables("node", &data.join("history"))?);

    let history = History::open(&imported, retention())?;
    let (_, state) =
        archive::read(File::open(backup)?, |chunk| history.import(chunk).map_err(io::Error::other))?;
    drop(history);
    missing.extend(missing_items("backup", &state)?);
    missing.extend(empty_tables("backup", &imported)?);
    Ok(missing)
}

async fn missing_from_log(data: &Path, mut state: State) -> Result<Vec<String>> {
    let mut unseen_events = known_tags(|event| {
        Batch::from_bytes(&Events { events: vec![event.into()] }.encode_to_vec()).map(drop)
    })?;
    let (mut unseen, mut records) = (BTreeSet::from_iter(ENTRIES.into_iter().chain(RECORDS)), Vec::new());
    for entry in LogStore::open(data)?.reader().try_get_log_entries(..).await? {
        unseen.remove(match entry.payload {
            EntryPayload::Blank => ENTRIES[0],
            EntryPayload::Membership(_) => ENTRIES[1],
            EntryPayload::Normal(Command::Batch(proposal)) => {
                for mut event in Events::decode(proposal.bytes.clone())?.events {
                    unseen_events.remove(&decode_key(&mut event)?.0);
                }
                let (stored, batch) = (proposal.bytes.len(), proposal.into_batch()?);
                ensure!(batch.encoded_len() >= stored, "part of entry {} is not read", entry.log_id);
                ensure!(state.apply(&batch, &mut records), "entry {} does not follow", entry.log_id);
                ENTRIES[2]
            }
            EntryPayload::Normal(Command::Digest) => ENTRIES[3],
        });
    }
    for record in records {
        unseen.remove(match record {
            Record::Run { .. } => RECORDS[0],
            Record::Gap { .. } => RECORDS[1],
            Record::Output { .. } => RECORDS[2],
            Record::Job { change: JobChange::Defined { .. }, .. } => RECORDS[3],
            Record::Job { change: JobChange::Paused, .. } => RECORDS[4],
            Record::Job { change: JobChange::Resumed, .. } => RECORDS[5],
            Record::Job { change: JobChange::Deleted, .. } => RECORDS[6],
            Record::Audit { .. } => RECORDS[7],
        });
    }
    let events = unseen_events.iter().map(|tag| format!("the log has no event {tag}"));
    Ok(events.chain(unseen.iter().map(|kind| format!("the log has no {kind}"))).collect())
}

fn missing_items(place: &str, state: &State) -> Result<Vec<String>> {
    let mut unseen = known_tags(|item| SnapshotReader::default().push(&item))?;
    for item in state.snapshot() {
        unseen.remove(&decode_key(&mut &item[..])?.0);
    }
    Ok(unseen.iter().map(|tag| format!("the {place} has no item {tag}")).collect())
}

/// The fields that a decoder does not take for a newer version's.
fn known_tags(decode: impl Fn(Vec<u8>) -> Result<(), DecodeError>) -> Result<BTreeSet<u32>> {
    let is_known = |tag: &u32| {
        let mut field = Vec::new();
        encode_key(*tag, WireType::LengthDelimited, &mut field);
        field.push(0);
        !decode(field).is_err_and(|error| error.to_string().contains("newer version"))
    };
    let known: BTreeSet<u32> = (1..=1000).filter(is_known).collect();
    ensure!(known.contains(&1) && !known.contains(&1000), "the decoder does not tell which fields it knows");
    Ok(known)
}

fn empty_tables(place: &str, history: &Path) -> Result<Vec<String>> {
    // Opening it makes the tables that this version has and that one had not.
    History::open(history, retention())?.close()?;
    let database = redb::Database::open(history.join("history.redb"))?;
    let (transaction, mut empty) = (database.begin_read()?, Vec::new());
    for table in transaction.list_tables()? {
        let complaint = format!("the {place}'s history has nothing in `{}`", table.name());
        empty.extend(transaction.open_untyped_table(table)?.is_empty()?.then_some(complaint));
    }
    Ok(empty)
}
