//! The options that every command takes: which cluster, as whom, and in what form to answer.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use sched_client::{Admin, Config, ConfigSources};
use serde::Serialize;

use crate::output::{self, Format};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Session {
    /// The form of the output
    #[arg(short, long, global = true, value_name = "FORMAT", ignore_case = true, default_value = "table")]
    pub output: Format,
    /// The namespace to work in; without one, lists cover them all [env: SCHED_NAMESPACE]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// An admin.toml or worker.toml; by default, that of `schedd dev` [env: SCHED_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Nodes, separated by commas [env: SCHED_ENDPOINTS]
    #[arg(long, global = true, value_name = "HOST:PORT", alias = "endpoint")]
    endpoints: Option<String>,
    /// Prefer the variable, since other users can read arguments [env: SCHED_TOKEN]
    #[arg(long, global = true)]
    token: Option<String>,
    /// The certificate of the cluster's authority [env: SCHED_CA]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<String>,
    /// Makes a change act once, however often it is repeated within ten minutes
    #[arg(long, global = true, value_name = "ID")]
    request_id: Option<String>,
    #[arg(skip)]
    admin: OnceLock<Admin>,
}

impl Session {
    /// Flags take the place of variables, and both of the file's values.
    pub fn config(&self) -> Result<Config> {
        let variables = ConfigSources::from_env();
        let sources = ConfigSources {
            file: self.config.clone().or(variables.file),
            endpoints: self.endpoints.clone().or(variables.endpoints),
            token: self.token.clone().or(variables.token),
            namespace: self.namespace.clone().or(variables.namespace),
            ca: self.ca.clone().or(variables.ca),
        };
        Ok(sources.resolve()?)
    }

    /// The namespace as requests give it: empty when none was chosen.
    pub fn namespace(&self) -> Result<String> {
        Ok(self.config()?.namespace.unwrap_or_default())
    }

    /// The client for reads and previews.
    pub fn admin(&self) -> Result<&Admin> {
        if let Some(admin) = self.admin.get() {
            return Ok(admin);
        }
        let admin = Admin::new(&self.config()?)?;
        Ok(self.admin.get_or_init(|| admin))
    }

    /// The client for the one call of a command that changes something, which alone may carry `--request-id`.
    pub fn changer(&self) -> Result<Admin> {
        let admin = self.admin()?;
        Ok(self.request_id.as_ref().map_or_else(|| admin.clone(), |id| admin.with_request_id(id)))
    }

    /// Whether the output is for a program.
    pub fn json(&self) -> bool {
        self.output != Format::Table
    }

    /// Prints a reply in the chosen form. `for_people` gives the default one.
    pub fn show<T: Serialize>(&self, reply: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        output::print(self.output.render(reply, for_people)?)
    }
}
