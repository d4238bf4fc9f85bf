//! `schedd dev`, as a newcomer meets it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{complaint, free_ports, schedd, signal, until};

struct Dev {
    child: Child,
    output: PathBuf,
}

fn command(home: &Path) -> Command {
    let mut command = schedd();
    command.arg("dev").env("XDG_STATE_HOME", home).current_dir(home);
    command
}

impl Dev {
    fn start(home: &Path, arguments: &[&str]) -> Dev {
        let output = home.join("output");
        Dev {
            child: command(home).args(arguments).stdout(File::create(&output).unwrap()).spawn().unwrap(),
            output,
        }
    }

    /// Waits for a line with these words after the last one with `after`, and gives it.
    async fn line(&self, after: &str, words: &str) -> String {
        until(words, async || {
            let output = fs::read_to_string(&self.output).unwrap();
            let rest = if after.is_empty() { &output } else { output.rsplit_once(after)?.1 };
            rest.lines().find(|line| line.contains(words)).map(String::from)
        })
        .await
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[tokio::test]
async fn shows_jobs_firing_outlives_a_killed_leader_stops_everything_and_finds_its_data_again() {
    let (home, port) = (TempDir::new().unwrap(), free_ports(3));
    fs::write(
        home.path().join("jobs.yaml"),
        "jobs: [{name: greet, app: web, every: 500ms, shards: 2, command: echo}]",
    )
    .unwrap();
    let is_down = || (port..port + 3).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err());
    let mut dev = Dev::start(home.path(), &["--nodes", "3", "--port", &port.to_string(), "jobs.yaml"]);
    dev.line("", "succeeded, 2 of 2 shards").await;
    let leader = dev.line("", " leads").await.replace(" leads", "  ");
    let pid = dev.line("", &leader).await.split_whitespace().nth(4).unwrap().parse().unwrap();
    signal(pid, Signal::KILL);
    dev.line("is down", "succeeded, 2 of 2 shards").await;
    signal(dev.child.id(), Signal::INT);
    assert!(until("it has stopped", async || dev.child.try_wait().unwrap()).await.success());
    assert!(is_down());

    assert!(complaint(command(home.path()).args(["--nodes", "1"])).contains("holds a cluster of 3"));
    let dev = Dev::start(home.path(), &["jobs.yaml"]);
    dev.line("", "0 created, 0 changed, 1 unchanged").await;
    drop(dev);
    until("its nodes have followed it", async || is_down().then_some(())).await;
}

#[test]
fn a_bad_job_file_is_refused_with_its_line_before_anything_starts() {
    let home = TempDir::new().unwrap();
    fs::write(
        home.path().join("jobs.yaml"),
        "jobs:\n  - name: greet\n    cron: '61 * * * *'\n    command: echo\n",
    )
    .unwrap();
    let said = complaint(command(home.path()).args(["--port", &free_ports(1).to_string(), "jobs.yaml"]));
    assert!(said.contains("jobs.yaml:3"), "{said}");
    assert!(!home.path().join("schedd").exists());
}
