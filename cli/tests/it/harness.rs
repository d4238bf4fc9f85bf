//! `schedctl` in a folder of its own, and `schedd dev` as the cluster that it talks to.
//!
//! Cargo builds only a package's own binaries for its tests, so `schedd` is the one that `cargo test --workspace` or
//! `cargo build` left beside `schedctl`.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Generous, because the machine may be busy.
const DEADLINE: Duration = Duration::from_secs(90);

pub fn until<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// One field of each item of a JSON list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A listener, with its address.
pub fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// A process that is asked to stop when the test ends.
pub struct Running(pub Child);

impl Running {
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the process has ended", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            _ = self.0.wait();
        }
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A user's working folder and home, where `schedd dev` keeps its cluster too.
pub struct Desk {
    dev: Option<Running>,
    folder: TempDir,
}

impl Desk {
    pub fn without_cluster() -> Desk {
        Desk { dev: None, folder: TempDir::new().unwrap() }
    }

    /// Starts `schedd dev`, which has a worker for commands, and applies the jobs.
    pub fn with_cluster(nodes: u32, jobs: &str) -> Desk {
        let mut desk = Desk::without_cluster();
        desk.dev = Some(until("schedd dev finds its ports free", || desk.start_dev(nodes)));
        until("its worker has joined", || desk.json("worker list").get(0).map(drop));
        if !jobs.is_empty() {
            desk.write("jobs.yaml", jobs);
            desk.ok("apply -f jobs.yaml");
        }
        desk
    }

    fn start_dev(&self, nodes: u32) -> Option<Running> {
        let port = listener().0.local_addr().unwrap().port();
        let mut dev = self.start("dev.log", self.schedd(&format!("dev --nodes {nodes} --port {port}")));
        until("schedd dev is ready", || match dev.0.try_wait().unwrap() {
            Some(_) => Some(false),
            None => self.read("dev.log").contains("Ready").then_some(true),
        })
        .then_some(dev)
        .or_else(|| {
            assert_has(&self.read("dev.log"), &["cannot listen"]);
            _ = fs::remove_dir_all(self.path("schedd"));
            None
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy_owned(fs::read(self.path(name)).unwrap_or_default())
    }

    /// Arguments are separated by spaces, and `␣` is a space within one.
    fn program(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace().map(|argument| argument.replace('␣', " ")));
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("XDG_STATE_HOME", self.folder.path());
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    pub fn schedctl(&self, arguments: &str) -> Command {
        self.program(Path::new(env!("CARGO_BIN_EXE_schedctl")), arguments)
    }

    pub fn schedd(&self, arguments: &str) -> Command {
        let schedd = Path::new(env!("CARGO_BIN_EXE_schedctl")).with_file_name("schedd");
        assert!(
            schedd.exists(),
            "these tests need schedd: run `cargo test --workspace`, or `cargo build` first"
        );
        self.program(&schedd, arguments)
    }

    /// Starts a command with all its output going to a file.
    pub fn start(&self, log: &str, mut command: Command) -> Running {
        let log = File::create(self.path(log)).unwrap();
        Running(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn until_file_has(&self, name: &str, text: &str) {
        until(&format!("{name} has {text:?}"), || self.read(name).find(text));
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        let output = self.schedctl(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { code: output.status.code(), stdout, stderr }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.code, Some(0), "schedctl {arguments}: {}", outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} -o json"))).unwrap()
    }

    /// The message of a command that must fail with this status.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.code, Some(code), "schedctl {arguments}: {}{}", outcome.stdout, outcome.stderr);
        outcome.stderr
    }
}
