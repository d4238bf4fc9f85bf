//! Copies the files of a folder in batches, and goes on from its checkpoint after its worker is killed.
//!
//!     cargo run -p sched-examples --bin dataflow-backup -- SOURCE TARGET
//!     schedctl job trigger backup-in-batches --wait
//!
//! Kill it with SIGKILL part of the way through and start it again. Once the lease has ended, the shard's second
//! attempt begins after the last batch that the first one finished.

use std::path::PathBuf;
use std::time::Duration;

use sched_client::{Attempt, Batches, Config, Dataflow, Declare, HandlerResult, JobSpec, Worker};
use serde::Deserialize;
use tokio::fs;

#[tokio::main]
async fn main() -> HandlerResult {
    tracing_subscriber::fmt::init();
    let [source, target] =
        <[PathBuf; 2]>::try_from(std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>())
            .map_err(|_| "usage: dataflow-backup SOURCE TARGET")?;
    fs::create_dir_all(&target).await?;
    if source.canonicalize()? == target.canonicalize()? {
        return Err("SOURCE and TARGET are the same folder".into());
    }
    let worker = Worker::new(Config::from_env()?)
        .app("files")
        .lease(Duration::from_secs(5))
        .declare(Declare::IfAbsent, JobSpec::new("backup-in-batches").handler("backup-in-batches"))
        .dataflow("backup-in-batches", Batches::UntilEmpty, Backup { source, target });
    Ok(worker.run().await?)
}

struct Backup {
    source: PathBuf,
    target: PathBuf,
}

/// A trigger may override these, as in `schedctl job trigger backup-in-batches --param batch=100`.
#[derive(Deserialize)]
#[serde(default)]
struct Params {
    batch: std::num::NonZeroUsize,
    /// A rest after each batch, which spares the disk and leaves time to kill the worker.
    pause_ms: u64,
}

impl Default for Params {
    fn default() -> Params {
        Params { batch: 10.try_into().expect("it is not 0"), pause_ms: 500 }
    }
}

impl Dataflow for Backup {
    type Item = String;

    /// The next names in order. The checkpoint is the last name that was copied.
    async fn fetch(&self, attempt: &Attempt) -> HandlerResult<Vec<String>> {
        let (last, params) = (attempt.checkpoint().unwrap_or_default(), attempt.params::<Params>()?);
        let (mut entries, mut names) = (fs::read_dir(&self.source).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            if entry.file_type().await?.is_file() {
                names.push(entry.file_name().into_string().map_err(|name| format!("{name:?} is not UTF-8"))?);
            }
        }
        let total = names.len() as u64;
        names.retain(|name| *name > last);
        attempt.progress(total - names.len() as u64, total);
        names.sort();
        names.truncate(params.batch.get());
        Ok(names)
    }

    async fn process(&self, attempt: &Attempt, names: Vec<String>) -> HandlerResult {
        for name in &names {
            fs::copy(self.source.join(name), self.target.join(name)).await?;
            attempt.log(format!("copied {name}"));
        }
        attempt.save_checkpoint(&names[names.len() - 1]).await?;
        tokio::time::sleep(Duration::from_millis(attempt.params::<Params>()?.pause_ms)).await;
        Ok(())
    }
}
