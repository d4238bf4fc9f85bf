use std::fs;
use std::path::Path;

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use sched_proto::peer;
use tempfile::TempDir;

use super::log::LogStore;
use super::machine::Machine;
use super::spool::SPOOL_BYTES;
use super::*;
use crate::history::{History, Retention};

struct Stores;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let history = History::open(folder.path().join("history"), Retention::default()).unwrap();
        let (log, machine) =
            (LogStore::open(folder.path()).unwrap(), Machine::open(folder.path(), history).unwrap());
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Suite::test_all(Stores).await.unwrap();
}

fn id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: 1 }, index)
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let proposal = Proposal::received(Bytes::from(vec![index as u8; bytes]));
    Entry { log_id: id(term, index), payload: EntryPayload::Normal(Command::Batch(proposal)) }
}

fn encoded(entries: &[Entry]) -> Vec<peer::Entry> {
    entries.iter().map(codec::encode_entry).collect()
}

#[tokio::test]
async fn a_reopened_log_is_as_it_was_left() {
    let folder = TempDir::new().unwrap();
    let mut store = LogStore::open(folder.path()).unwrap();
    store.save_vote(&Vote::new_committed(2, 1)).await.unwrap();
    store.blocking_append((0..300).map(|index| entry(1, index, 10))).await.unwrap();
    store.purge(id(1, 199)).await.unwrap();
    store.truncate_after(Some(id(1, 249))).await.unwrap();
    store.save_committed(Some(id(1, 240))).await.unwrap();
    store.blocking_append([entry(2, 250, 10)]).await.unwrap();
    drop(store);

    let mut store = LogStore::open(folder.path()).unwrap();
    let expected: Vec<_> = (200..250).map(|index| entry(1, index, 10)).chain([entry(2, 250, 10)]).collect();
    assert_eq!(encoded(&store.reader().try_get_log_entries(..).await.unwrap()), encoded(&expected));
    assert_eq!(store.get_log_state().await.unwrap().last_purged_log_id, Some(id(1, 199)));
    assert_eq!(store.reader().read_vote().await.unwrap(), Some(Vote::new_committed(2, 1)));
    assert_eq!(store.read_committed().await.unwrap(), Some(id(1, 240)));
}

#[tokio::test]
async fn replication_reads_are_capped_by_bytes_and_never_empty() {
    let folder = TempDir::new().unwrap();
    let mut store = LogStore::open(folder.path()).unwrap();
    let entries: Vec<_> =
        (0..12).map(|index| entry(1, index, if index == 4 { 5 << 20 } else { 400 << 10 })).collect();
    store.blocking_append(entries.clone()).await.unwrap();
    let mut reader = store.reader();
    assert_eq!(encoded(&reader.limited_get_log_entries(0, 12).await.unwrap()), encoded(&entries[..3]));
    assert_eq!(encoded(&reader.limited_get_log_entries(4, 12).await.unwrap()), encoded(&entries[4..5]));
}

fn files(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// sled takes this for a torn write, and would come up with the first entries alone.
#[tokio::test]
async fn damage_in_the_middle_of_sleds_journal_is_not_taken_for_a_shorter_log() {
    let folder = TempDir::new().unwrap();
    let mut store = LogStore::open(folder.path()).unwrap();
    for index in 0..20 {
        store.blocking_append([entry(1, index, SPOOL_BYTES)]).await.unwrap();
    }
    drop(store);
    let is_journal =
        |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("log_");
    let journal =
        files(folder.path()).into_iter().filter(is_journal).max_by_key(|path| path.metadata().unwrap().len());
    let mut bytes = fs::read(journal.as_ref().unwrap()).unwrap();
    let late = bytes.len() * 9 / 10;
    bytes[late] ^= 1;
    fs::write(journal.unwrap(), bytes).unwrap();

    let error = LogStore::open(folder.path()).err().unwrap();
    assert!(error.to_string().contains("lost writes"), "{error}");
}

/// What a crash would leave: dropping a store flushes sled.
fn image_of(folder: &Path) -> TempDir {
    let image = TempDir::new().unwrap();
    for file in files(folder) {
        let copy = image.path().join(file.strip_prefix(folder).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    image
}

async fn entries_in(folder: &Path) -> Vec<peer::Entry> {
    encoded(&LogStore::open(folder).unwrap().reader().try_get_log_entries(..).await.unwrap())
}

/// The entries are of one size, so that each round's records lie exactly on those of the round before.
#[tokio::test]
async fn a_crash_keeps_every_synced_entry_and_brings_back_none_that_was_truncated() {
    let folder = TempDir::new().unwrap();
    let (mut store, mut expected) = (LogStore::open(folder.path()).unwrap(), Vec::new());
    for (term, kept) in [(1, 1), (2, 3), (3, 11)] {
        for _ in 0..10 {
            expected.push(entry(term, expected.len() as u64, SPOOL_BYTES / 5));
            store.blocking_append(expected.last().cloned()).await.unwrap();
            assert_eq!(entries_in(image_of(folder.path()).path()).await, encoded(&expected));
        }
        expected.truncate(kept);
        store.truncate_after(Some(expected[kept - 1].log_id)).await.unwrap();
        assert_eq!(entries_in(image_of(folder.path()).path()).await, encoded(&expected));
    }
}

#[tokio::test]
async fn damage_in_the_spool_is_told_from_a_torn_write_by_the_mark() {
    let folder = TempDir::new().unwrap();
    let mut store = LogStore::open(folder.path()).unwrap();
    store.blocking_append([entry(1, 0, 100)]).await.unwrap();
    let earlier_mark = fs::read(folder.path().join("log-mark")).unwrap();
    store.blocking_append([entry(1, 1, 100)]).await.unwrap();
    let spoiled = || {
        let image = image_of(folder.path());
        let mut bytes = fs::read(image.path().join("log-spool")).unwrap();
        bytes[200] ^= 1;
        fs::write(image.path().join("log-spool"), bytes).unwrap();
        image
    };
    let error = LogStore::open(spoiled().path()).err().unwrap();
    assert!(error.to_string().contains("lost writes"), "{error}");

    let torn = spoiled();
    fs::write(torn.path().join("log-mark"), earlier_mark).unwrap();
    assert_eq!(entries_in(torn.path()).await, encoded(&[entry(1, 0, 100)]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..ProptestConfig::default() })]

    #[test]
    fn no_damaged_entry_panics(place: prop::sample::Index, noise in prop::collection::vec(0..40u8, 1..6), members: bool) {
        let member = |id| (id, Member { address: "a:1".into(), incarnation: id });
        let payload = EntryPayload::Membership(std::collections::BTreeMap::from([member(1), member(2)]).into());
        let good = if members { Entry { log_id: id(1, 1), payload } } else { entry(1, 8, 12) };
        let mut bytes = codec::encode_entry(&good).encode_to_vec();
        let start = place.index(bytes.len());
        bytes.iter_mut().skip(start).zip(noise).for_each(|(byte, noise)| *byte = noise);
        if let Ok(Ok(Entry { payload: EntryPayload::Normal(Command::Batch(proposal)), .. })) =
            peer::Entry::decode(&bytes[..]).map(codec::decode_entry)
        {
            let _ = proposal.into_batch();
        }
    }
}
