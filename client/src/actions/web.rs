//! The HTTP client that calls and downloads share.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::redirect::{self, Policy};
use reqwest::{Client, Url};

use crate::handler::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Clients that are made on first use, since making one reads the machine's certificates.
#[derive(Default)]
pub(super) struct Web([OnceLock<Result<Client, String>>; 2]);

impl Web {
    /// A request with headers may hold secrets, so it should not follow a redirect `across_origins`.
    pub fn client(&self, across_origins: bool) -> Result<Client, String> {
        let build = || {
            // It fails only if the program has chosen a provider already, which then serves.
            #[allow(
                deprecated,
                reason = "ring has no post-quantum exchange, but is the provider that tonic is built with"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let follow = move |redirect: redirect::Attempt| {
                if across_origins || redirect.previous()[0].origin() == redirect.url().origin() {
                    Policy::default().redirect(redirect)
                } else {
                    redirect.error("it leads to another origin; put that address in the job")
                }
            };
            Client::builder()
                .user_agent(concat!("schedd/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(Policy::custom(follow))
                .referer(false)
                .build()
                .map_err(describe)
        };
        self.0[usize::from(across_origins)].get_or_init(build).clone()
    }
}

pub(super) fn parse_url(url: &str) -> Result<Url, String> {
    Url::parse(url).map_err(|error| format!("the URL is not valid once its variables are resolved: {error}"))
}

/// The error without its URL, which may hold a secret.
pub(super) fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}
