//! Nodes' addresses, which are `HOST:PORT`.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use axum::http::uri::Authority;

/// The host, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> Result<&str> {
    let wrong = || anyhow!("{address:?} is not HOST:PORT, as 10.0.0.1:7400, sched-1:7400 and [::1]:7400 are");
    let authority: Authority = address.parse().map_err(|_| wrong())?;
    let (host, _) =
        address.rsplit_once(':').filter(|(host, _)| *host == authority.host()).ok_or_else(wrong)?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let is_name = rustls::pki_types::ServerName::try_from(host).is_ok();
    if is_name && authority.port_u16().is_some_and(|port| port != 0) { Ok(host) } else { Err(wrong()) }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
