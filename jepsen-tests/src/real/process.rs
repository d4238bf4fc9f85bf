//! The harness's clock, its patience, and the processes that it starts.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::evidence::Ms;

/// A task that wakes this much too late has been kept waiting by the machine.
const STALL: Ms = 150;

/// The host's clock. Clock faults are offsets inside one node, and never touch it.
pub fn now() -> Ms {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Ms
}

pub async fn sleep(millis: Ms) {
    tokio::time::sleep(Duration::from_millis(millis.max(0) as u64)).await;
}

/// Asks again and again until there is an answer, for this long at most.
pub async fn within<T>(patience: Ms, mut ask: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let deadline = now() + patience;
    loop {
        match ask().await {
            None if now() < deadline => sleep(100).await,
            answer => return answer,
        }
    }
}

/// Waits until this process has been kept from running, and says from when until when.
pub async fn next_stall() -> (Ms, Ms) {
    loop {
        let before = now();
        sleep(50).await;
        if now() - before > 50 + STALL {
            return (before, now());
        }
    }
}

/// Runs a program to its end.
pub fn execute(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A child that is killed when this is dropped. Its standard input closes if the harness dies, and it then exits.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Result<Process> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Process { child: child.with_context(|| format!("cannot start {command:?}"))?, log: log.into() })
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Says whether there was still a process to signal.
    pub fn signal(&mut self, signal: Signal) -> bool {
        self.exit_status().is_none() && kill_process(Pid::from_child(&self.child), signal).is_ok()
    }

    /// How long its threads have been ready to run and not running, in all.
    pub fn time_waited(&self) -> Ms {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let waited = |thread: std::fs::DirEntry| {
            let figures = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            figures.split(' ').nth(1)?.parse::<Ms>().ok()
        };
        threads.filter_map(waited).sum::<Ms>() / 1_000_000
    }

    pub fn last_words(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().next_back().unwrap_or_default().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
