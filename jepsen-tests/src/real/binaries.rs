//! The programs that a trial runs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(Clone)]
pub struct Binaries {
    /// Built with the feature `faults`, so that its clock can be set wrong.
    pub schedd: PathBuf,
    /// This crate's program, whose hidden command `worker` is the worker.
    pub harness: PathBuf,
}

impl Binaries {
    /// Builds `schedd` in the profile of `harness`, which lies in cargo's target folder. The result goes to
    /// `faults/` there, so that it never takes the place of a normal `schedd`; compiled dependencies are shared.
    pub fn build(harness: &Path) -> Result<Binaries> {
        let target =
            harness.ancestors().nth(2).context("the harness is not in a target folder; give --schedd")?;
        let (profile, folder) =
            if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "build",
            "--workspace",
            "--bin",
            "schedd",
            "--features",
            "sched-server/faults",
            "--profile",
            profile,
        ]);
        cargo.env("CARGO_TARGET_DIR", target.join("faults")).env("CARGO_BUILD_BUILD_DIR", target);
        // Build scripts watch what cargo tells a running program about its package, and would all run again.
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        ensure!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success(), "schedd does not build");
        Ok(Binaries { schedd: target.join("faults").join(folder).join("schedd"), harness: harness.into() })
    }
}
