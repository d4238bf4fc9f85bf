//! Every frozen format opens with all that it held, and a newer format is refused. `docs/formats.md` explains.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use prost::Message;
use redb::ReadableTable;
use reqwest::Method;
use sched_core::job::JobSpec;
use sched_core::model::{Cause, Outcome, Reason, RunState, Source};
use sched_proto::peer::Entry;
use sched_proto::peer::entry::Payload;
use serde_json::{Map, Value, json};

use crate::api::Api;
use crate::harness::{Cluster, complaint, free_address, schedd, until};

/// What the API said when the format was frozen, by path.
type Answers = Map<String, Value>;

/// The name and the secret of a token in every frozen format.
const ADMIN: &str = "early-admin";
const ANSWERS: &str = "answers.jsonl";

/// The folders of the frozen formats, oldest first.
fn formats() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let formats: Vec<_> =
        (1..).map(|number| root.join(format!("{number}"))).take_while(|it| it.exists()).collect();
    assert!(!formats.is_empty());
    formats
}

/// The frozen node at a free address, not yet started.
fn unpack(format: &Path) -> Cluster {
    let mut cluster = Cluster::found(["init"], 1, &[]);
    fs::remove_dir_all(cluster.folder(1)).unwrap();
    let file = zstd::Decoder::new(File::open(format.join("node.tar.zst")).unwrap()).unwrap();
    tar::Archive::new(file).unpack(cluster.folder(1)).unwrap();
    cluster.set(1, "address", cluster.address(1).to_owned());
    cluster
}

/// A cluster from the frozen backup that, like the frozen node, forgets nothing by age and sends no alert.
fn restore(format: &Path) -> Cluster {
    let mut cluster = Cluster::found([OsStr::new("restore"), format.join("backup").as_os_str()], 1, &[]);
    let ages = ["max_age", "max_audit_age"].map(|key| (key.to_owned(), "36500d".into()));
    cluster.set(1, "history", toml::Table::from_iter(ages));
    cluster.set(1, "alerts_to_loopback", false);
    cluster
}

fn start(cluster: &mut Cluster) -> Api {
    cluster.start(1);
    Api::on(cluster, 1).with_secret(ADMIN)
}

async fn ask(api: &Api, path: &str) -> Value {
    match path.strip_prefix("/caller#") {
        Some(secret) => api.with_secret(secret).get("/caller").await,
        None if path.ends_with("/logs") => api.lines(path).await.into(),
        None => api.get(path).await,
    }
}

/// Asks about everything, and leaves out what time alone changes.
async fn interview(api: &Api) -> Answers {
    let mut paths: Vec<String> = ["/export", "/audit", "/alerts", "/workers"].map(String::from).into();
    for token in api
        .all("/tokens?", "tokens")
        .await
        .iter()
        .filter(|it| it["created_by"] != "init" && it["expired"] == false)
    {
        paths.push(format!("/caller#{}", token["name"].as_str().unwrap()));
    }
    for job in api.all("/jobs?", "jobs").await {
        let (name, namespace) = (job["name"].as_str().unwrap(), job["namespace"].as_str().unwrap());
        paths.extend(["", "/versions"].map(|part| format!("/jobs/{name}{part}?namespace={namespace}")));
    }
    for run in api.all("/runs?", "runs").await {
        let logs = format!("/runs/{}/logs", run["id"]);
        paths.push(format!("/runs/{}", run["id"]));
        paths.extend((!api.lines(&logs).await.is_empty()).then_some(logs));
    }
    let mut answers = Answers::new();
    for path in paths {
        let mut answer = ask(api, &path).await;
        forget_what_may_change(&mut answer);
        answers.insert(path, answer);
    }
    answers
}

/// Sentences may be reworded. A job's last verdicts grow when a join runs out, and a worker's silence by itself.
fn forget_what_may_change(answer: &mut Value) {
    let Some(fields) = answer.as_object_mut() else { return };
    fields.retain(|field, _| !["message", "trace", "recent", "silent_ms"].contains(&&**field));
    for list in ["alerts", "workers"] {
        fields
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(forget_what_may_change);
    }
}

fn answers_of(format: &Path) -> Answers {
    let text = fs::read_to_string(format.join(ANSWERS)).unwrap();
    text.lines().map(|line| serde_json::from_str::<(String, Value)>(line).unwrap()).collect()
}

/// Whether an answer has all that a frozen one had. It may have gained fields.
fn holds(answer: &Value, frozen: &Value) -> bool {
    match (answer, frozen) {
        (Value::Object(_), Value::Object(frozen)) => {
            frozen.iter().all(|(field, value)| holds(&answer[field], value))
        }
        (Value::Array(items), Value::Array(frozen)) => {
            items.len() == frozen.len() && items.iter().zip(frozen).all(|(item, value)| holds(item, value))
        }
        _ => answer == frozen,
    }
}

async fn assert_answers_as_frozen(api: &Api, format: &Path) {
    for (path, frozen) in answers_of(format) {
        let answer = ask(api, &path).await;
        assert!(holds(&answer, &frozen), "{}, {path}\nwas {frozen}\nis  {answer}", format.display());
    }
    let expired = api.with_secret("early-viewer").refusal(Method::GET, "/caller", Value::Null).await;
    assert!(expired.contains("expired"), "{expired}");
    // Its leader fell before the decision was whole.
    assert_eq!(api.get("/jobs?search=never").await["jobs"], json!([]));
}

#[tokio::test]
async fn every_frozen_backup_is_restored_with_all_that_it_held() {
    for format in formats() {
        let mut cluster = restore(&format);
        let api = start(&mut cluster);
        if std::env::var_os("FREEZE_INTO").is_some() && !format.join(ANSWERS).exists() {
            let lines = interview(&api).await.into_iter().map(|answer| format!("{}\n", json!(answer)));
            fs::write(format.join(ANSWERS), lines.collect::<String>()).unwrap();
        }
        assert_answers_as_frozen(&api, &format).await;
    }
}

#[tokio::test]
async fn every_frozen_node_opens_with_all_that_it_held_and_goes_on() {
    for format in formats() {
        let mut cluster = unpack(&format);
        let api = start(&mut cluster);
        assert_answers_as_frozen(&api, &format).await;

        let waiting = api.get("/runs?namespace=late&job=stranded").await["runs"][0]["id"].as_u64().unwrap();
        let config = cluster.config("admin").with_token(ADMIN).with_namespace("late");
        let worker = sched_client::Worker::new(config).app("absent").handler("h", async |_| Ok(()));
        worker.run_until(async { assert_eq!(api.ended(waiting).await["state"], "succeeded") }).await.unwrap();
        let has_given_up =
            async || api.all("/runs?namespace=late&job=both&state=skipped", "runs").await.pop();
        assert_eq!(until("the open join has run out", has_given_up).await["reason"], "join given up");
    }
}

#[test]
fn the_newest_frozen_format_has_every_field_of_a_job_and_every_word() {
    let answers = answers_of(&formats().pop().unwrap());
    let jobs = answers["/export"]["file"]["jobs"].as_array().unwrap();
    let fields: BTreeSet<&String> = jobs.iter().flat_map(|job| job.as_object().unwrap().keys()).collect();
    for field in schemars::schema_for!(JobSpec).as_value()["properties"].as_object().unwrap().keys() {
        assert!(fields.contains(field), "no job has `{field}`");
    }
    // An attempt that was not started leaves no trace.
    let outcomes = Outcome::ALL.iter().filter(|outcome| **outcome != Outcome::NotStarted);
    let words = (RunState::ALL.iter().map(|word| ("state", word.as_str())))
        .chain(Reason::ALL.iter().filter(|word| **word != Reason::None).map(|word| ("reason", word.as_str())))
        .chain(Cause::ALL.iter().map(|word| ("cause", word.as_str())))
        .chain(Source::ALL.iter().map(|word| ("source", word.as_str())))
        .chain(outcomes.map(|word| ("outcome", word.as_str())));
    let text = Value::Object(answers).to_string();
    let missing: Vec<_> =
        words.filter(|(field, word)| !text.contains(&format!(r#""{field}":"{word}""#))).collect();
    assert_eq!(missing, []);
}

/// Why the node of format 1 does not start after a change to its data folder.
fn refusal_of(change: impl FnOnce(&Path)) -> String {
    let cluster = unpack(&formats()[0]);
    change(&cluster.folder(1).join("data"));
    complaint(schedd().args(["run", "--until-stdin-closes"]).arg(cluster.folder(1)))
}

#[test]
fn the_frozen_nodes_last_entries_are_in_its_spool_alone() {
    assert!(refusal_of(|data| fs::remove_file(data.join("log-spool")).unwrap()).contains("lost writes"));
}

#[track_caller]
fn assert_says(said: &str, words: &str) {
    assert!(said.contains(words) && said.contains("newer schedd"), "{said}");
}

#[test]
fn a_newer_data_folder_snapshot_or_backup_is_refused() {
    let folder = refusal_of(|data| fs::write(data.join("format"), "schedd data 9\nnode 1\n").unwrap());
    assert_says(&folder, r#"is in the format "schedd data 9""#);
    const NEWER: &[u8] = b"schedd\x009 and then anything at all";
    assert_says(
        &refusal_of(|data| fs::write(data.join("snapshot"), NEWER).unwrap()),
        "snapshot: it has format 9",
    );

    let scratch = tempfile::TempDir::new().unwrap();
    let (file, dir) = (scratch.path().join("backup"), scratch.path().join("restored"));
    fs::write(&file, NEWER).unwrap();
    assert_says(
        &complaint(schedd().arg("restore").arg(&file).arg(&dir).args(["--node", &free_address()])),
        "it has format 9",
    );
    assert!(!dir.exists());
}

#[test]
fn a_newer_history_is_refused() {
    let said = refusal_of(|data| {
        let database = redb::Database::open(data.join("history/history.redb")).unwrap();
        let transaction = database.begin_write().unwrap();
        let mut table = transaction.open_table(redb::TableDefinition::<(), &[u8]>::new("meta")).unwrap();
        // After the checksum: the record as it was, and field 1 once more.
        let record = [&table.get(()).unwrap().unwrap().value()[4..], &[1 << 3, 9]].concat();
        table.insert((), &[&crc32fast::hash(&record).to_le_bytes(), &record[..]].concat()[..]).unwrap();
        drop(table);
        transaction.commit().unwrap();
    });
    assert_says(&said, "history.redb: it has format 9");
}

#[test]
fn an_event_of_a_newer_version_is_refused() {
    let said = refusal_of(|data| {
        let log: sled::Db<8> =
            sled::Config::new().path(data.join("log")).flush_every_ms(None).open().unwrap();
        let first_batch = log.scan_prefix("e").map(Result::unwrap).find_map(|(key, stored)| {
            let entry = Entry::decode(&stored[..stored.len() - 4]).unwrap();
            let Some(Payload::Batch(batch)) = entry.payload else { return None };
            Some((key, entry.id, batch))
        });
        let (key, id, batch) = first_batch.unwrap();
        let (mut event, mut longer) = (Vec::new(), batch.to_vec());
        prost::encoding::uint64::encode(999, &1, &mut event);
        prost::encoding::bytes::encode(4, &event, &mut longer);
        let bytes = Entry { id, payload: Some(Payload::Batch(longer.into())) }.encode_to_vec();
        log.insert(key, [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat()).unwrap();
        log.flush().unwrap();
    });
    assert_says(&said, "an event of a newer version");
}
