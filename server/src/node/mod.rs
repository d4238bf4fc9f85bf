//! `schedd run`: one node, from its folder to its port.

mod forward;
mod peer_service;
mod replay;
mod serve;

use std::path::Path;

use anyhow::{Context, Result};
use axum::Router;
use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::folder::{NodeConfig, Tls};
use crate::halt::{REPLACE, disk_failure, halt};
use crate::service::Service;
use crate::{alert, api, workers};

/// Runs the node until `stop` resolves or the cluster removes it.
pub async fn run(folder: &Path, stop: impl Future<Output = ()>) -> Result<()> {
    halt_on_panics_in_raft();
    let config = NodeConfig::load(folder)?;
    let tls = config.tls.then(|| Tls::load(folder)).transpose()?;
    let cluster = Cluster::open(folder, config.clone(), tls.as_ref()).await?;
    // Only now, so that while the log is replayed callers are refused at once and go to another node.
    let listener = TcpListener::bind(config.listen()).await.with_context(|| {
        format!(
            "cannot listen on {} (stop what is there, or change `address` or `listen` in node.toml)",
            config.listen()
        )
    })?;
    // Every worker connects at once when the leader changes, and tokio's queue of 128 would make most of them wait a
    // second for TCP to try again.
    socket2::SockRef::from(&listener).listen(sched_core::limits::WORKERS as i32)?;
    cluster.start();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        tls = config.tls,
        "node {} listens on {}",
        config.id,
        config.listen()
    );

    let service = Service::new(cluster.clone());
    tokio::spawn(alert::watch(service.clone()));
    let acceptor = tls.map(|tls| tls.acceptor);
    let serving = tokio::spawn(serve::serve(listener, acceptor, router(service), cluster.clone()));
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = cluster.removed() => tracing::info!("this node was removed from the cluster; its folder can be deleted"),
        cause = cluster.history().failed() => halt(disk_failure(cause)),
    }
    cluster.leave().await;
    serving.await?;
    cluster.close().await
}

fn router(service: Service) -> Router {
    let cluster = service.cluster().clone();
    api::router(service)
        .route_service("/sched.v1.Workers/{*method}", workers::service(cluster.clone()))
        .route_service(&format!("{}{{*method}}", peer_service::PATH), peer_service::service(cluster.clone()))
        .layer(axum::middleware::from_fn_with_state(
            forward::Forwarder::new(cluster.clone()),
            forward::forward,
        ))
}

/// After a panic in its core, openraft goes on showing a healthy leader. sled panics on some kinds of damage.
fn halt_on_panics_in_raft() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name().is_some_and(|name| name.starts_with("raft")) {
            halt(format_args!(
                "Raft or its storage has panicked. Start the node again, and if this recurs, {REPLACE}"
            ));
        }
    }));
}
