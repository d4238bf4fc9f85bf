//! A slower disk and a longer wire, with no privilege and no help from the kernel or the node.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;

use crate::stage::Stage;

/// Builds the library that delays syncs.
pub async fn slow_sync(stage: &Stage) -> Result<PathBuf> {
    fs::write(stage.path("slow_sync.c"), include_str!("slow_sync.c"))?;
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", "slow_sync.so", "slow_sync.c"]);
    stage.run(compile).await?;
    Ok(stage.path("slow_sync.so"))
}

/// A proxy that holds every byte back for a time, without limiting how many are on their way. It uses threads,
/// because tokio's timers are no finer than the delay itself.
pub struct Link {
    pub address: SocketAddr,
    /// The listening socket, as the type that can shut one down.
    socket: TcpStream,
}

impl Link {
    pub fn to(port: u16, delay_us: u64) -> Result<Link> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (accepting, delay) = (listener.try_clone()?, Duration::from_micros(delay_us));
        thread::spawn(move || {
            while let Ok((near, _)) = accepting.accept() {
                // While the node is down the connection just closes, as it would without the proxy.
                _ = TcpStream::connect(("127.0.0.1", port)).and_then(|far| {
                    carry(near.try_clone()?, far.try_clone()?, delay).and(carry(far, near, delay))
                });
            }
        });
        Ok(Link { address: listener.local_addr()?, socket: OwnedFd::from(listener).into() })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // On Linux this wakes the thread in `accept`.
        _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, on_the_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        _ = on_the_way.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
