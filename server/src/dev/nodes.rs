//! The node processes of `schedd dev`.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::show::say;
use crate::folder::NodeConfig;

/// Long enough to see the others carry on.
const RESTART_AFTER: Duration = Duration::from_secs(10);

pub struct Node {
    folder: PathBuf,
    config: NodeConfig,
}

impl Node {
    pub fn new(folder: PathBuf, config: NodeConfig) -> Node {
        Node { folder, config }
    }

    /// Runs the node, and starts it again if it is killed. A node that stops with an error has a reason, which a
    /// restart would not mend.
    pub async fn supervise(&self, stopping: &CancellationToken) -> Result<()> {
        let (id, log) = (self.config.id, self.folder.join("log.txt"));
        loop {
            let mut child = self.spawn(File::options().create(true).append(true).open(&log)?)?;
            say(format_args!(
                "node {id}  {}  pid {}  log {}",
                self.config.address,
                child.id().unwrap_or(0),
                log.display()
            ));
            // The node stops when this closes, so it cannot outlive `schedd dev` however that ends.
            let lifeline = child.stdin.take();
            let Some(status) = stopping.run_until_cancelled(child.wait()).await.transpose()? else {
                drop(lifeline);
                child.wait().await?;
                return Ok(());
            };
            if status.code().is_some_and(|code| code != 0) {
                let text = std::fs::read_to_string(&log)?;
                bail!("node {id} has stopped: {}", text.lines().last().unwrap_or_default());
            }
            say(format_args!(
                "node {id} is down ({status}); it starts again in {} s",
                RESTART_AFTER.as_secs()
            ));
            if stopping.run_until_cancelled(tokio::time::sleep(RESTART_AFTER)).await.is_none() {
                return Ok(());
            }
        }
    }

    fn spawn(&self, log: File) -> std::io::Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("run").arg("--until-stdin-closes").arg("--").arg(&self.folder);
        // In a group of its own, Ctrl-C does not reach it before the worker has finished.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).process_group(0).spawn()
    }
}
