//! A proxy on every link, each direction of which can be held back, delayed, reset or silenced.
//!
//! TCP turns lost packets into delay, so a blocked link holds its bytes and delivers them when it heals.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::process::sleep;
use crate::evidence::Ms;

/// How long a silenced connection is kept open, which is longer than either end waits for it.
const SILENCE: Ms = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A place for a node. A node that replaces another has a new id in the same place.
    Node(usize),
    /// Workers that dial the addresses which nodes advertise, and so are redirected to the leader.
    Redirected,
    /// Workers that dial other addresses, and so have their streams forwarded.
    Forwarded,
    Operator,
}

/// What a proxy leads to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Place(usize),
    Id(u64),
}

#[derive(Clone, Default)]
pub struct Rules {
    /// Senders and receivers.
    pub blocked: HashSet<(Host, Host)>,
    pub delay: Ms,
    /// Raising one of these resets, or silences, every connection that is open.
    pub resets: u64,
    pub silences: u64,
}

pub struct Network {
    /// A loopback address of this network's own, so that a port which a dead node leaves free stays so.
    pub ip: Ipv4Addr,
    pub shared: Arc<Shared>,
    proxies: HashMap<(Host, Target), SocketAddr>,
    listeners: JoinSet<()>,
}

#[derive(Default)]
pub struct Shared {
    pub rules: watch::Sender<Rules>,
    /// Where each running node listens, and its place.
    pub routes: Mutex<HashMap<Target, (SocketAddr, usize)>>,
    /// Pieces held back or delayed, and connections reset or silenced.
    pub interferences: AtomicU64,
}

impl Network {
    pub fn new() -> Network {
        let ip = Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255));
        Network { ip, shared: Arc::default(), proxies: HashMap::new(), listeners: JoinSet::new() }
    }

    /// The address at which the host dials the target.
    pub fn address(&mut self, from: Host, to: Target) -> Result<String> {
        if let Some(address) = self.proxies.get(&(from, to)) {
            return Ok(address.to_string());
        }
        // Below the range from which the kernel hands out ports.
        let address = SocketAddr::from((self.ip, 21_000 + self.proxies.len() as u16));
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        self.listeners.spawn(serve(TcpListener::from_std(listener)?, self.shared.clone(), from, to));
        self.proxies.insert((from, to), address);
        Ok(address.to_string())
    }

    /// Where the node in this place listens.
    pub fn listen_address(&self, place: usize) -> SocketAddr {
        SocketAddr::from((self.ip, 20_900 + place as u16))
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>, from: Host, to: Target) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((caller, _)) = listener.accept().await else { return };
        while connections.try_join_next().is_some() {}
        connections.spawn(join(caller, shared.clone(), from, to));
    }
}

async fn join(mut caller: TcpStream, shared: Arc<Shared>, from: Host, to: Target) -> Option<()> {
    let (address, place) = *shared.routes.lock().get(&to)?;
    let (mut rules, to) = (shared.rules.subscribe(), Host::Node(place));
    shared.pass(from, to).await;
    let mut node = TcpStream::connect(address).await.ok()?;
    caller.set_nodelay(true).and(node.set_nodelay(true)).ok()?;
    let (resets, silences) = (rules.borrow().resets, rules.borrow().silences);
    let ((calls, answers_out), (answers, calls_out)) = (caller.split(), node.split());
    let silenced = tokio::select! {
        _ = async { tokio::join!(shared.carry(calls, calls_out, from, to), shared.carry(answers, answers_out, to, from)) } => return None,
        changed = rules.wait_for(|rules| (rules.resets, rules.silences) != (resets, silences)) => changed.ok()?.resets == resets,
    };
    shared.interferences.fetch_add(1, Ordering::Relaxed);
    if silenced {
        sleep(SILENCE).await;
    }
    caller.set_zero_linger().and(node.set_zero_linger()).ok()
}

impl Shared {
    /// Waits for as long as the rules hold up what one host sends to another.
    async fn pass(&self, from: Host, to: Host) {
        let mut rules = self.rules.subscribe();
        let is_open = |rules: &Rules| !rules.blocked.contains(&(from, to));
        let (was_open, delay) = (is_open(&rules.borrow()), rules.borrow().delay);
        if !was_open || delay > 0 {
            self.interferences.fetch_add(1, Ordering::Relaxed);
            sleep(delay).await;
            drop(rules.wait_for(is_open).await);
        }
    }

    async fn carry(&self, mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>, from: Host, to: Host) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = source.read(&mut buffer).await.unwrap_or(0);
            self.pass(from, to).await;
            if length == 0 || sink.write_all(&buffer[..length]).await.is_err() {
                return drop(sink.shutdown().await);
            }
        }
    }
}
