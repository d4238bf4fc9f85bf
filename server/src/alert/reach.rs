//! Where alerts may go. Whoever defines a channel makes a node connect from inside its own machine, so the addresses
//! that only that machine can reach are closed: its loopback, and the services that a cloud gives to each instance.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::net::lookup_host;

/// Instance services that are not link-local: Alibaba Cloud's, and that of AWS over IPv6.
const INSTANCE_SERVICES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Copy)]
pub struct Reach {
    pub loopback: bool,
}

impl Reach {
    /// Refuses a URL whose host is closed. A name that this node cannot look up passes, since a proxy may know it.
    pub async fn check_url(self, url: &str) -> Result<()> {
        let url = Url::parse(url)?;
        let host = url.host_str().context("its URL has no host")?.trim_matches(['[', ']']);
        lookup_host((host, 0)).await.into_iter().flatten().try_for_each(|address| self.check(address.ip()))
    }

    fn check(self, address: IpAddr) -> Result<()> {
        let address = address.to_canonical();
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        ensure!(
            !is_link_local && !INSTANCE_SERVICES.contains(&address),
            "alerts never go to a link-local or instance address; give the channel another"
        );
        ensure!(
            self.loopback || !(address.is_loopback() || address.is_unspecified()),
            "alerts go to a node's own loopback only with `alerts_to_loopback = true` in its node.toml"
        );
        Ok(())
    }
}

/// A name may answer differently the second time, so the addresses that are dialled are checked too.
impl Resolve for Reach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = *self;
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| reach.check(address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_other_machines_can_reach_are_open() {
        let open = |text: &str| {
            [false, true].map(|loopback| Reach { loopback }.check(text.parse().unwrap()).is_ok())
        };
        for (addresses, expected) in [
            (["10.0.0.7", "192.0.2.1", "2001:db8::1"], [true, true]),
            (["127.0.0.2", "0.0.0.0", "::ffff:127.0.0.1"], [false, true]),
            (["169.254.0.1", "fe80::1", "::ffff:169.254.0.1"], [false, false]),
        ] {
            assert_eq!(addresses.map(open), [expected; 3], "{addresses:?}");
        }
    }
}
