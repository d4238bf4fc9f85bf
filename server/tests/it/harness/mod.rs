//! A cluster of real processes on loopback, in a temporary folder. Nothing outlives the test: a node stops when its
//! standard input closes.

mod witness;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use sched_client::{Admin, Config};
use sched_proto::admin_client::AdminClient;
use sched_proto::{ApplyRequest, ClusterStatus, Empty};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

pub use witness::Witness;

/// Generous, because the machine may be busy. No test asserts speed.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// A busy machine can starve a debug build for longer than the usual election timeout.
const PATIENT_ELECTION_MS: i64 = 1500;

/// Asks until there is an answer, and fails the test if none comes.
pub async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The first of `count` free ports in a row. They lie below those that the system gives to outgoing connections,
/// and the UDP ports of the same numbers are held, so nothing takes one while its node is down.
pub fn free_ports(count: u16) -> u16 {
    static HELD: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        let first = rand::random_range(10_000..30_000);
        let hold = |port| {
            UdpSocket::bind(("127.0.0.1", port))
                .ok()
                .filter(|_| TcpListener::bind(("127.0.0.1", port)).is_ok())
        };
        if let Some(held) = (first..first + count).map(hold).collect::<Option<Vec<_>>>() {
            HELD.lock().extend(held);
            return first;
        }
    }
}

pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_ports(1))
}

pub fn schedd() -> Command {
    Command::new(env!("CARGO_BIN_EXE_schedd"))
}

/// What a command that must fail said.
pub fn complaint(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert_eq!(status.code(), Some(1));
    String::from_utf8(stderr).unwrap()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// An HTTP client that trusts only this CA.
pub fn http(ca: Option<&str>) -> reqwest::Client {
    #[expect(deprecated, reason = "it is the provider that tonic is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let roots = ca.map(|ca| reqwest::Certificate::from_pem(ca.as_bytes()).unwrap());
    reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap()
}

/// A request with a token.
pub fn bearing<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}

pub struct Cluster {
    pub dir: TempDir,
    /// What `schedd init` or `schedd restore` printed.
    pub founding: String,
    addresses: BTreeMap<u64, String>,
    running: BTreeMap<u64, Child>,
}

impl Cluster {
    /// Founds a cluster and starts it.
    pub async fn of(nodes: usize) -> Cluster {
        let mut cluster = Cluster::found(["init"], nodes, &[]);
        cluster.start_all().await;
        cluster
    }

    /// Runs `schedd COMMAND.. DIR --node .. FLAGS..`, and starts nothing.
    pub fn found(command: impl IntoIterator<Item: AsRef<OsStr>>, nodes: usize, flags: &[&str]) -> Cluster {
        let dir = TempDir::new().unwrap();
        let addresses: BTreeMap<_, _> = (1..=nodes as u64).map(|id| (id, free_address())).collect();
        let nodes = addresses.values().flat_map(|address| ["--node", address]);
        let output = schedd().args(command).arg(dir.path()).args(nodes).args(flags).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let founding = String::from_utf8(output.stdout).unwrap();
        let mut cluster = Cluster { dir, founding, addresses, running: BTreeMap::new() };
        cluster.set_all("election_ms", PATIENT_ELECTION_MS);
        cluster
    }

    pub fn ids(&self) -> Vec<u64> {
        self.addresses.keys().copied().collect()
    }

    pub fn address(&self, id: u64) -> &str {
        &self.addresses[&id]
    }

    pub fn folder(&self, id: u64) -> PathBuf {
        self.dir.path().join(format!("node{id}"))
    }

    /// Everything that the node has logged, over all its starts.
    pub fn log(&self, id: u64) -> String {
        fs::read_to_string(self.dir.path().join(format!("node{id}.log"))).unwrap_or_default()
    }

    /// Sets a key of a node's `node.toml`, for its next start.
    pub fn set(&mut self, id: u64, key: &str, value: impl Into<toml::Value>) {
        let (path, value) = (self.folder(id).join("node.toml"), value.into());
        if key == "address" {
            self.addresses.insert(id, value.as_str().unwrap().into());
        }
        let mut table: toml::Table = fs::read_to_string(&path).unwrap().parse().unwrap();
        table.insert(key.into(), value);
        fs::write(path, table.to_string()).unwrap();
    }

    pub fn set_all(&mut self, key: &str, value: impl Into<toml::Value> + Clone) {
        self.ids().into_iter().for_each(|id| self.set(id, key, value.clone()));
    }

    pub fn start(&mut self, id: u64) {
        self.start_as(id, schedd());
    }

    /// Starts a node with a `schedd` command that has no arguments yet.
    pub fn start_as(&mut self, id: u64, mut command: Command) {
        let log =
            File::options().create(true).append(true).open(self.dir.path().join(format!("node{id}.log")));
        command.args(["run", "--until-stdin-closes"]).arg(self.folder(id));
        command.env("SCHED_FAULT_CLOCK_FILE", self.folder(id).join("clock"));
        let child = command.stdin(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap();
        assert!(self.running.insert(id, child).is_none(), "node {id} was running");
    }

    pub async fn start_all(&mut self) {
        self.ids().into_iter().for_each(|id| self.start(id));
        self.settled().await;
    }

    pub fn signal(&self, id: u64, which: Signal) {
        signal(self.running[&id].id(), which);
    }

    pub async fn kill(&mut self, id: u64) {
        self.signal(id, Signal::KILL);
        self.exited(id).await;
    }

    pub async fn stop(&mut self, id: u64) {
        self.signal(id, Signal::TERM);
        assert!(self.exited(id).await.success());
    }

    pub async fn exited(&mut self, id: u64) -> ExitStatus {
        let child = self.running.get_mut(&id).unwrap();
        let status = until("the node has exited", async || child.try_wait().unwrap()).await;
        self.running.remove(&id);
        status
    }

    /// Adds a node to the cluster and writes its folder, without starting it.
    pub async fn add(&mut self, address: String) -> u64 {
        let request = sched_proto::AddNodeRequest { address: address.clone() };
        let node = self.admin().add_node(request).await.unwrap();
        fs::create_dir(self.folder(node.id)).unwrap();
        node.files.iter().for_each(|(name, text)| fs::write(self.folder(node.id).join(name), text).unwrap());
        self.addresses.insert(node.id, address);
        node.id
    }

    /// Removes a node from the cluster. If it runs, it must then stop by itself.
    pub async fn remove(&mut self, id: u64) {
        self.admin().remove_node(sched_proto::RemoveNodeRequest { id }).await.unwrap();
        if self.running.contains_key(&id) {
            assert!(self.exited(id).await.success());
        }
        self.addresses.remove(&id);
    }

    /// `admin.toml` or `worker.toml`, with every node that the cluster has now.
    pub fn config(&self, name: &str) -> Config {
        let config = Config::load(self.dir.path().join(format!("{name}.toml"))).unwrap();
        config.with_endpoints(self.addresses.values())
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.config("admin")).unwrap().with_patience(DEADLINE)
    }

    /// A plain connection to one node, with no retries or redirects.
    pub fn channel(&self, id: u64) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address(id))).unwrap().connect_lazy()
    }

    /// The runs in one node's own history, oldest first, if it can say.
    pub async fn runs_on(&self, id: u64) -> Option<Vec<sched_proto::Run>> {
        self.ask_for_runs(id).await.ok()
    }

    pub async fn ask_for_runs(&self, id: u64) -> tonic::Result<Vec<sched_proto::Run>> {
        let request = sched_proto::ListRunsRequest { limit: 10_000, ..Default::default() };
        let mut request = bearing(&self.config("admin").token, request);
        request.metadata_mut().insert(sched_proto::header::LOCAL, "true".parse().unwrap());
        let mut runs = AdminClient::new(self.channel(id)).list_runs(request).await?.into_inner().runs;
        runs.sort_by_key(|run| run.id);
        Ok(runs)
    }

    pub async fn backup(&self) -> Vec<u8> {
        let (mut pieces, mut file) = (self.admin().backup(Empty {}).await.unwrap(), Vec::new());
        while let Some(piece) = pieces.message().await.unwrap() {
            file.extend(piece.data);
        }
        file
    }

    pub async fn apply(&self, text: &str) {
        self.admin().apply(ApplyRequest { text: text.into(), ..ApplyRequest::default() }).await.unwrap();
    }

    pub async fn status_when(&self, what: &str, holds: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
        let admin = self.admin().with_patience(Duration::from_secs(5));
        until(what, async || admin.get_cluster(Empty {}).await.ok().filter(&holds)).await
    }

    /// Waits until every node answers and votes, and one leads. Gives that one.
    pub async fn settled(&self) -> u64 {
        let is_settled = |status: &ClusterStatus| {
            let votes = |node: &sched_proto::Node| ["leader", "follower"].contains(&&*node.role);
            status.leader.is_some()
                && status.nodes.iter().all(votes)
                && status.nodes.iter().map(|node| node.id).eq(self.ids())
        };
        self.status_when("the cluster has settled", is_settled).await.leader.unwrap()
    }

    /// Waits until the cluster has settled, and gives a node that does not lead.
    pub async fn follower(&self) -> u64 {
        let leader = self.settled().await;
        self.ids().into_iter().find(|&id| id != leader).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.running.values_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if std::thread::panicking() {
            self.ids().into_iter().for_each(|id| eprintln!("--- node {id}\n{}", self.log(id)));
        }
    }
}
