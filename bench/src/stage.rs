//! The processes and files of one trial. Dropping the stage ends and removes them all.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rustix::process::{Pid, Resource, Signal};
use tempfile::TempDir;

use crate::options::Options;
use crate::record;

/// The unit of CPU time in /proc, on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Its memory counts.
    Server,
    Worker,
}

pub struct Stage {
    processes: Vec<Process>,
    pub record: record::Reader,
    folder: TempDir,
}

struct Process {
    name: String,
    side: Side,
    child: Child,
}

/// What a process and its descendants have used.
#[derive(Clone)]
pub struct Usage {
    pub name: String,
    pub side: Side,
    pub cpu_seconds: f64,
    pub rss_mb: f64,
}

impl Stage {
    pub fn new(options: &Options) -> Result<Stage> {
        let folder = tempfile::Builder::new()
            .prefix("schedd-bench-")
            .disable_cleanup(options.keep)
            .tempdir_in(&options.dir);
        let folder =
            folder.with_context(|| format!("cannot write in {}; choose a --dir", options.dir.display()))?;
        if options.keep {
            eprintln!("keeping {}", folder.path().display());
        }
        Ok(Stage { processes: Vec::new(), record: record::Reader::default(), folder })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn new_record(&mut self) -> Result<PathBuf> {
        Ok(self.record.add(self.folder.path())?)
    }

    /// Starts a process that is to run until it is killed, with its output in `NAME.log`.
    pub fn spawn(&mut self, name: &str, side: Side, command: &mut Command) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.path(format!("{name}.log")))?;
        self.prepare(command).stdout(log.try_clone()?).stderr(log).process_group(0);
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        self.processes.push(Process { name: name.into(), side, child });
        Ok(())
    }

    /// Runs a command to its end, and gives its output.
    pub async fn run(&self, mut command: Command) -> Result<Vec<u8>> {
        self.prepare(&mut command);
        let program = command.get_program().to_owned();
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
        let output = output.with_context(|| format!("cannot start {program:?}"))?;
        ensure!(
            output.status.success(),
            "{program:?} failed: {}",
            tail(&String::from_utf8_lossy(&output.stderr))
        );
        Ok(output.stdout)
    }

    fn prepare<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        // The caller's settings could name a cluster that is not this trial's.
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SCHED_") && name != "SCHED_LOG")
        {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).env("TZ", "UTC").current_dir(self.folder.path());
        // SAFETY: the hook makes one system call and allocates nothing.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
        }
    }

    pub fn kill(&mut self, name: &str) {
        self.processes.retain(|process| process.name != name);
    }

    pub fn log(&self, name: &str) -> String {
        String::from_utf8_lossy_owned(fs::read(self.path(format!("{name}.log"))).unwrap_or_default())
    }

    /// The end of every running process's log.
    pub fn last_words(&self) -> String {
        let logs = self.processes.iter().map(|process| (&process.name, tail(&self.log(&process.name))));
        logs.filter(|(_, log)| !log.is_empty()).map(|(name, log)| format!("--- {name}\n{log}\n")).collect()
    }

    /// Fails if a process has ended by itself.
    pub fn check(&mut self) -> Result<()> {
        for index in 0..self.processes.len() {
            if let Some(status) = self.processes[index].child.try_wait()? {
                let name = &self.processes[index].name;
                bail!("{name} ended ({status}):\n{}", tail(&self.log(name)));
            }
        }
        Ok(())
    }

    /// Tries until `attempt` succeeds.
    pub async fn wait_for<T>(&mut self, what: &str, attempt: impl AsyncFn(&Stage) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.check()?;
            match attempt(self).await {
                Err(_) if began.elapsed() < Duration::from_secs(120) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                result => return result.with_context(|| format!("gave up waiting for {what}")),
            }
        }
    }

    pub fn usage(&self) -> Vec<Usage> {
        let usage = |process: &Process| {
            let (ticks, rss_kb) = tree_usage(&process.child.id().to_string(), "VmRSS:").unwrap_or_default();
            let (cpu_seconds, rss_mb) = (ticks as f64 / TICKS_PER_SECOND, rss_kb as f64 / 1024.0);
            Usage { name: process.name.clone(), side: process.side, cpu_seconds, rss_mb }
        };
        self.processes.iter().map(usage).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if let Ok(None) = self.child.try_wait() {
            _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

/// CPU ticks and resident kilobytes, or none for a process that has just ended. A descendant adds only its
/// anonymous memory, or the buffers that PostgreSQL shares would count once for each connection.
fn tree_usage(pid: &str, memory_field: &str) -> Option<(u64, u64)> {
    let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
    // User and system time, its own and its ended children's, are the 12th to 15th fields after the name.
    let mut ticks =
        read("stat")?.rsplit_once(") ")?.1.split(' ').skip(11).take(4).flat_map(str::parse::<u64>).sum();
    let mut rss_kb: u64 =
        read("status")?.split_once(memory_field)?.1.split_whitespace().next()?.parse().ok()?;
    for task in fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten() {
        let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
        for (more_ticks, more_kb) in
            children.split_whitespace().filter_map(|child| tree_usage(child, "RssAnon:"))
        {
            (ticks, rss_kb) = (ticks + more_ticks, rss_kb + more_kb);
        }
    }
    Some((ticks, rss_kb))
}

/// The later usage, less the CPU time that had been spent at the earlier.
pub fn used_between(earlier: &[Usage], mut later: Vec<Usage>) -> Vec<Usage> {
    for process in &mut later {
        let before = earlier.iter().find(|before| before.name == process.name);
        process.cpu_seconds -= before.map_or(0.0, |before| before.cpu_seconds);
    }
    later
}

pub fn server_rss_mb(usage: &[Usage]) -> f64 {
    usage
        .iter()
        .filter(|process| process.side == Side::Server)
        .map(|process| process.rss_mb)
        .sum::<f64>()
        .round()
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}

/// A program of this project, from the folder that this one is in.
pub fn program(name: &str) -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name(name)))
}

/// Ports that were all free a moment ago.
pub fn free_ports(count: u32) -> Result<Vec<u16>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}

/// A thousand workers need more than the usual 1,024 files.
pub fn raise_file_limit() -> Result<()> {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)
}

pub fn http_client() -> Result<reqwest::Client> {
    #[allow(deprecated, reason = "reqwest needs some provider, even for plain HTTP")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    Ok(builder.tls_certs_only([]).timeout(Duration::from_secs(30)).build()?)
}

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub async fn sleep_until(unix_ms: i64) {
    tokio::time::sleep(Duration::from_millis((unix_ms - now_ms()).max(0) as u64)).await;
}
