//! Finding job files and reading them, however an editor saved them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sched_core::job::Loader;
use sched_core::limits::JOB_FILE_BYTES;
use sched_core::schedule::check_fires;

use crate::{arguments, output};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// Deeper than any real layout, and soon reached by a link that leads back to its own folder.
const DEPTH_MAX: usize = 16;

#[derive(clap::Args)]
pub struct Files {
    /// A job file, a folder of them, or - for standard input. May be repeated
    #[arg(short, long = "file", value_name = "FILE|DIR|-", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
}

impl Files {
    /// Reads and checks them all, and fails with the faults of every file.
    pub fn load(&self) -> Result<Loader> {
        let mut paths = Vec::new();
        for given in &self.files {
            let before = paths.len();
            gather(given, 0, &mut paths)?;
            ensure!(paths.len() > before, "{} holds no .yaml, .yml or .json file", given.display());
        }
        let (mut loader, mut faults) = (Loader::default(), Vec::new());
        for path in &paths {
            let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
            let text = read(path, &name)?;
            let _progress = output::progress(format!("Checking {}", output::text::line(&name)));
            faults.extend(loader.add(&text, &name).err().map(|error| error.to_string()));
        }
        ensure!(faults.is_empty(), faults.join("\n"));
        check_fires(&loader, arguments::now())?;
        Ok(loader)
    }
}

/// Adds the path, or the job files under it in order of name. Hidden entries are editors' and tools' own.
fn gather(path: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        let extension = path.extension().unwrap_or_default();
        if depth == 0 || EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            paths.push(path.into());
        }
        return Ok(());
    }
    ensure!(depth < DEPTH_MAX, "{} is more than {DEPTH_MAX} folders deep; does a link loop?", path.display());
    let entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", path.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    entries.iter().try_for_each(|entry| gather(&entry.path(), depth + 1, paths))
}

pub fn read(path: &Path, name: &str) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), JOB_FILE_BYTES as u64 + 1);
    let read = match path == "-" {
        true => io::stdin().take(most).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    if read.with_context(|| format!("cannot read {name}"))? > JOB_FILE_BYTES {
        bail!("{name}: a job file may have {} MiB at most; split it", JOB_FILE_BYTES >> 20);
    }
    decode(bytes).map_err(|line| anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8"))
}

/// Reads UTF-8, or the marked UTF-16 that Windows tools write. Fails with the line at fault.
fn decode(bytes: Vec<u8>) -> Result<String, usize> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count()
            });
        }
    };
    let (pairs, []) = bytes.as_chunks() else { return Err(1) };
    String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).map_err(|_| 1)
}
