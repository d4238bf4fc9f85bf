//! `schedctl bridge`: lets XXL-JOB executors work for the cluster, unchanged.
//!
//! The bridge plays the XXL-JOB admin. Each executor that registers becomes one worker of the client library, whose
//! only handler passes an attempt on and waits for the callback. The cluster knows nothing of XXL-JOB.
//!
//! It keeps nothing on disk. An attempt's fence is its `logId`, so after a restart a callback still says which
//! attempt it ends. An executor runs whatever it is sent, however often, so a run that may have arrived is never
//! sent again.

mod admin;
mod callbacks;
mod dispatch;
mod executor;
mod registry;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sched_client::AdminError;
use sched_client::proto::Empty;
use tokio::signal::unix::{SignalKind, signal};

use self::registry::{Registry, Settings};
use crate::arguments::duration;
use crate::output;
use crate::session::Session;

const TOKEN_VARIABLE: &str = "XXL_JOB_ACCESS_TOKEN";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stand in for the XXL-JOB admin, so that its executors run this cluster's jobs
    XxlJob(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Where executors reach the bridge
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// A file with the executors' access token; by default it is in XXL_JOB_ACCESS_TOKEN
    #[arg(long, value_name = "FILE")]
    access_token_file: Option<PathBuf>,
    /// How many attempts each executor holds at once
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    slots: u32,
    /// How long the bridge may be silent before its attempts are lost
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    lease: Duration,
    /// How long an executor may go without registering, or without owning up to a run
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = duration)]
    executor_timeout: Duration,
    /// How long to wait for callbacks after SIGTERM, or after an executor has left
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = duration)]
    drain_grace: Duration,
}

pub async fn run(Command::XxlJob(args): Command, session: &Session) -> Result<()> {
    output::start_logging();
    let token = access_token(args.access_token_file)?;
    let lease = args.lease.into();
    let (least, most) = (sched_core::limits::LEASE_MIN, sched_core::limits::LEASE_MAX);
    ensure!(
        (least..=most).contains(&lease),
        "--lease {lease} is out of range: choose from {least} to {most}"
    );
    let listener = tokio::net::TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))?;
    // A cluster that is down is waited for, but a bad token would otherwise show only when an executor registers.
    if let Err(refusal @ AdminError::Refused { .. }) = session.admin()?.get_caller(Empty {}).await {
        return Err(refusal.into());
    }
    if !args.listen.ip().is_loopback() {
        tracing::warn!(
            "XXL-JOB's protocol is plain HTTP: keep the bridge and its executors on a trusted network"
        );
    }
    let Args { slots, lease, executor_timeout, drain_grace, .. } = args;
    let settings = Settings { config: session.config()?, token, slots, lease, executor_timeout, drain_grace };
    let registry = Arc::new(Registry::new(settings)?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!(address = %listener.local_addr()?, "waiting for executors");
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        registry.drain().await;
    };
    // The server runs on through the drain, which is spent waiting for callbacks.
    tokio::select! {
        served = axum::serve(listener, admin::router(registry.clone())) => Ok(served?),
        () = stop => Ok(()),
    }
}

fn access_token(file: Option<PathBuf>) -> Result<String> {
    let text = match file {
        Some(file) => {
            std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?
        }
        None => std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
    };
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty(),
        "the bridge needs the executors' token: set {TOKEN_VARIABLE} or --access-token-file"
    );
    ensure!(
        !token.eq_ignore_ascii_case("default_token"),
        "`default_token` is XXL-JOB's stock token, which everybody knows: make one with `openssl rand -hex 16`"
    );
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "the access token must be one word of ASCII");
    Ok(token.into())
}
