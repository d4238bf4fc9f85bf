//! A real command worker in a process of its own, with a scripted node.

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use sched_client::proto::{AttemptResult, Task};
use serde_json::Value;
use tempfile::TempDir;

use crate::node::{Node, task, until};

pub struct Rig {
    pub node: Node,
    worker: Child,
    /// The worker's working folder, and its `TMPDIR`.
    folder: TempDir,
}

impl Rig {
    pub async fn start() -> Rig {
        Rig::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Command)) -> Rig {
        let (node, folder) = (Node::start().await, tempfile::tempdir().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_sched-test-worker"));
        command.current_dir(&folder).env("TMPDIR", folder.path()).env_remove("SCHED_CONFIG");
        command.envs([
            ("SCHED_ENDPOINTS", &*node.address),
            ("SCHED_TOKEN", "secret"),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        command.envs([("EXPOSED", "open"), ("HIDDEN", "secret"), ("LEASE", "60"), ("DRAIN_GRACE", "60")]);
        adjust(&mut command);
        Rig { node, worker: command.spawn().unwrap(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a job to its end, and gives its result and output.
    pub async fn run(&self, task: Task) -> (AttemptResult, String) {
        let fence = task.fence;
        self.node.give(task).await;
        (self.node.result(fence).await, self.node.output(fence))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.worker), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("the worker's exit", || self.worker.try_wait().unwrap()).await
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = self.worker.kill();
        _ = self.worker.wait();
    }
}

/// A task for the job that has these fields.
pub fn job(fence: u64, mut fields: Value) -> Task {
    fields["name"] = "job".into();
    Task { definition: fields.to_string(), ..task(fence, "") }
}
