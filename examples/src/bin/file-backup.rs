//! Backs up a folder every ten seconds, in four shards by type of file.
//!
//!     cargo run -p sched-examples --bin file-backup -- SOURCE TARGET
//!
//! Start it once, twice or four times beside `schedd dev`, and the shards spread as 4, 2+2 or 1+1+1+1.

use std::fs;
use std::path::{Path, PathBuf};

use sched_client::{Attempt, Config, Declare, HandlerResult, JobSpec, Worker};

const TYPES: [&str; 4] = ["text", "image", "radio", "video"];

#[tokio::main]
async fn main() -> HandlerResult {
    tracing_subscriber::fmt::init();
    let [source, target] =
        <[PathBuf; 2]>::try_from(std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>())
            .map_err(|_| "usage: file-backup SOURCE TARGET")?;
    fs::create_dir_all(&target)?;
    let (source, target) = (source.canonicalize()?, target.canonicalize()?);
    if target.starts_with(&source) {
        return Err("TARGET is inside SOURCE, so the backup would copy itself".into());
    }
    let job =
        JobSpec::new("backup-by-type").cron("0/10 * * * * ?").handler("backup").shards(4).shard_params(TYPES);
    let worker = Worker::new(Config::from_env()?).app("files").declare(Declare::IfAbsent, job);
    Ok(worker.blocking("backup", move |attempt| back_up(&attempt, &source, &target)).run().await?)
}

/// Copies the files of the shard's type that are new or have changed. Doing so twice does no harm.
fn back_up(attempt: &Attempt, source: &Path, target: &Path) -> HandlerResult {
    for entry in fs::read_dir(source)? {
        attempt.check()?;
        let entry = entry?;
        let (from, to, original) = (entry.path(), target.join(entry.file_name()), entry.metadata()?);
        if original.is_dir() {
            back_up(attempt, &from, &to)?;
        } else if original.is_file() && type_of(&from) == attempt.shard_param() {
            let changed_at = original.modified()?;
            if fs::metadata(&to)
                .and_then(|copy| copy.modified())
                .is_ok_and(|copied_at| copied_at == changed_at)
            {
                continue;
            }
            // The copy gets its name last, so that an attempt which dies leaves no half file under it.
            let partial = target.join(format!(".partial-{}", attempt.fence()));
            fs::create_dir_all(target)?;
            fs::copy(&from, &partial)?;
            fs::File::open(&partial)?.set_modified(changed_at)?;
            fs::rename(&partial, &to)?;
            attempt.log(format!("copied {}", from.display()));
        }
    }
    Ok(())
}

/// Whatever is not a picture, a sound or a film counts as text, so that no file is left out.
fn type_of(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "gif" | "jpeg" | "jpg" | "png" | "svg" | "webp" => "image",
        "flac" | "m4a" | "mp3" | "ogg" | "wav" => "radio",
        "avi" | "mkv" | "mov" | "mp4" | "webm" => "video",
        _ => "text",
    }
}

#[test]
fn each_file_is_copied_by_one_shard_and_only_once() {
    let (source, target) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir(source.path().join("trip")).unwrap();
    let names = ["README", "trip/beach.JPG", "song.mp3", "trip/dive.mp4"];
    names.iter().for_each(|name| fs::write(source.path().join(name), name).unwrap());
    for (shard, (kind, name)) in (0..).zip(TYPES.into_iter().zip(names)) {
        let test = sched_client::testing::TestAttempt::job("backup-by-type").shard(shard, 4, kind).start();
        for _ in 0..2 {
            back_up(&test.attempt(), source.path(), target.path()).unwrap();
        }
        assert_eq!(test.take_output(), format!("copied {}\n", source.path().join(name).display()));
        assert_eq!(fs::read_to_string(target.path().join(name)).unwrap(), name);
    }
}
