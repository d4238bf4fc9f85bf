//! Finding job files, and checking them together.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use sched_core::job::Loader;
use sched_core::schedule::check_fires;

use crate::{arguments, input, output};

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
            let (name, text) = input::read(path)?;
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
