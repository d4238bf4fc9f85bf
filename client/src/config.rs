//! Where a cluster is and how to be let in.
//!
//! A config is self-contained, so its file can be copied to any machine. The CA decides the transport: with one,
//! every connection is TLS; without, only loopback is allowed, so that a token never crosses a network in clear.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use sched_core::job::DEFAULT_NAME;
use serde::{Deserialize, Serialize};

/// The addresses of a cluster's nodes, and the credentials to use there.
///
/// `schedd init` and `schedd dev` write one as `admin.toml` and another as `worker.toml`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Nodes as `HOST:PORT`. One is enough, but list them all to outlast the loss of any.
    pub endpoints: Vec<String>,
    /// From `schedctl token create`.
    pub token: String,
    /// The namespace to work in, if not `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The certificate, as PEM text, of the authority that signed the nodes' certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// The pieces from which a [`Config`] is put together: a file, and values that take the place of the file's.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct ConfigSources {
    /// When neither this nor `endpoints` is given, the file is that of `schedd dev`.
    pub file: Option<PathBuf>,
    /// `HOST:PORT`, comma-separated.
    pub endpoints: Option<String>,
    pub token: Option<String>,
    pub namespace: Option<String>,
    /// PEM text, or the path of a file that holds it.
    pub ca: Option<String>,
}

/// Why a config cannot be used.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    #[error(
        "no cluster is configured: start one with `schedd dev`, or set SCHED_CONFIG to the admin.toml or \
         worker.toml that `schedd init` wrote"
    )]
    NotFound,
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {cause}; it should hold `endpoints` and `token`", path.display())]
    Malformed { path: PathBuf, line: usize, cause: String },
    #[error("no endpoints are given: list the nodes as HOST:PORT in `endpoints` or SCHED_ENDPOINTS")]
    NoEndpoints,
    #[error("the endpoint {0:?} is not HOST:PORT, as 10.0.0.1:7400 and [::1]:7400 are")]
    Endpoint(String),
    #[error(
        "the token is missing or malformed: set `token` or SCHED_TOKEN to one from `schedctl token create`"
    )]
    Token,
    #[error("the CA is not a PEM certificate: copy `ca` from the admin.toml that `schedd init` wrote")]
    Ca,
    #[error(
        "{0} is beyond loopback, so the token would travel in clear: set `ca` or SCHED_CA to the cluster's CA"
    )]
    Cleartext(String),
}

impl Config {
    /// A config for the namespace `default`. Beyond loopback it also needs [`ca`](Config::ca).
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>, token: impl Into<String>) -> Config {
        Config::default().with_endpoints(endpoints).with_token(token)
    }

    /// The same with other nodes.
    #[must_use]
    pub fn with_endpoints(self, endpoints: impl IntoIterator<Item = impl Into<String>>) -> Config {
        Config { endpoints: endpoints.into_iter().map(Into::into).collect(), ..self }
    }

    /// The same with another token.
    #[must_use]
    pub fn with_token(self, token: impl Into<String>) -> Config {
        Config { token: token.into(), ..self }
    }

    /// The same in another namespace.
    #[must_use]
    pub fn with_namespace(self, namespace: impl Into<String>) -> Config {
        Config { namespace: Some(namespace.into()), ..self }
    }

    /// Reads a TOML file.
    pub fn load(path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        ConfigSources { file: Some(path.as_ref().into()), ..ConfigSources::default() }.resolve()
    }

    /// Reads the file that `SCHED_CONFIG` names, with `SCHED_ENDPOINTS`, `SCHED_TOKEN`, `SCHED_CA` and
    /// `SCHED_NAMESPACE` taking the place of its values. With neither file nor endpoints, finds `schedd dev`.
    pub fn from_env() -> Result<Config, ConfigError> {
        ConfigSources::from_env().resolve()
    }

    /// The folder that `schedd dev` uses by default: `schedd/dev` under `$XDG_STATE_HOME` or `~/.local/state`.
    #[doc(hidden)]
    pub fn dev_dir() -> PathBuf {
        let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        state.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/state")).join("schedd/dev")
    }

    /// The namespace that is in force.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// The text of the file, token included.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("strings and lists of strings are always TOML")
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if self.endpoints.is_empty() {
            return Err(ConfigError::NoEndpoints);
        }
        for endpoint in &self.endpoints {
            let host = host_of(endpoint).ok_or_else(|| ConfigError::Endpoint(endpoint.clone()))?;
            let loopback = host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
            if self.ca.is_none() && !loopback {
                return Err(ConfigError::Cleartext(endpoint.clone()));
            }
        }
        if self.token.is_empty() || !self.token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ConfigError::Token);
        }
        if self.ca.as_ref().is_some_and(|ca| !ca.contains(PEM_START)) {
            return Err(ConfigError::Ca);
        }
        Ok(())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("endpoints", &self.endpoints)
            .field("namespace", &self.namespace)
            .field("tls", &self.ca.is_some())
            .finish_non_exhaustive()
    }
}

impl ConfigSources {
    /// The `SCHED_` variables. An empty one counts as unset.
    pub fn from_env() -> ConfigSources {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        ConfigSources {
            file: env::var_os("SCHED_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from),
            endpoints: variable("SCHED_ENDPOINTS"),
            token: variable("SCHED_TOKEN"),
            namespace: variable("SCHED_NAMESPACE"),
            ca: variable("SCHED_CA"),
        }
    }

    /// Puts the config together and checks it.
    pub fn resolve(self) -> Result<Config, ConfigError> {
        let mut config = match (&self.file, &self.endpoints) {
            (Some(file), _) => parse(file)?,
            (None, Some(_)) => Config::default(),
            (None, None) => match Config::dev_dir().join("admin.toml") {
                file if file.exists() => parse(&file)?,
                _ => return Err(ConfigError::NotFound),
            },
        };
        if let Some(list) = self.endpoints {
            config.endpoints =
                list.split(',').map(str::trim).filter(|one| !one.is_empty()).map(String::from).collect();
        }
        config.token = self.token.unwrap_or(config.token).trim().into();
        config.namespace = self.namespace.or(config.namespace);
        if let Some(ca) = self.ca {
            config.ca = Some(if ca.contains(PEM_START) { ca } else { read(Path::new(&ca))? });
        }
        config.check()?;
        Ok(config)
    }
}

const PEM_START: &str = "-----BEGIN CERTIFICATE-----";

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub(crate) fn host_of(endpoint: &str) -> Option<&str> {
    let (host, port) = endpoint.rsplit_once(':')?;
    port.parse::<u16>().ok()?;
    match host.strip_circumfix('[', ']') {
        Some(address) => address.parse::<IpAddr>().is_ok().then_some(address),
        None => {
            let plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            (plain && !host.is_empty()).then_some(host)
        }
    }
}

fn read(path: &Path) -> Result<String, ConfigError> {
    let text =
        fs::read_to_string(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn parse(path: &Path) -> Result<Config, ConfigError> {
    let text = read(path)?;
    // The parser's own rendering quotes the offending line, which may be the token's.
    toml::from_str(&text).map_err(|error| ConfigError::Malformed {
        path: path.into(),
        line: 1 + text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|&byte| byte == b'\n')
            .count(),
        cause: error.message().into(),
    })
}
