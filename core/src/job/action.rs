//! What a worker does for a shard: call a handler, run a command or a script, or make an HTTP call.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::forms::{Forms, deserialize_forms};
use super::text_map::TextMap;

/// The action of a job, or of one of its steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    Handler(&'a str),
    Command(&'a Command),
    Script(&'a Script),
    Http(&'a Http),
}

impl<'a> Action<'a> {
    /// The field that gives this action in a job file.
    pub fn kind(self) -> &'static str {
        match self {
            Action::Handler(_) => "handler",
            Action::Command(_) => "command",
            Action::Script(_) => "script",
            Action::Http(_) => "http",
        }
    }

    /// The actions among four fields. A valid job or step gives exactly one.
    pub(super) fn among(
        handler: Option<&'a str>,
        command: Option<&'a Command>,
        script: Option<&'a Script>,
        http: Option<&'a Http>,
    ) -> impl Iterator<Item = Action<'a>> {
        let (handler, command) = (handler.map(Action::Handler), command.map(Action::Command));
        [handler, command, script.map(Action::Script), http.map(Action::Http)].into_iter().flatten()
    }
}

/// A program to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    /// A line for `/bin/sh -c`.
    Shell(String),
    /// A program and its arguments, with no shell.
    Args(Vec<String>),
}

impl Forms for Command {
    const EXPECTED: &'static str = "a shell line or a list of arguments";

    fn from_text(line: &str) -> Result<Command, String> {
        Ok(Command::Shell(line.to_owned()))
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Command, D::Error> {
        Vec::deserialize(list).map(Command::Args)
    }
}

deserialize_forms!(Command);

/// Source text that the cluster keeps, and the worker hands to an interpreter as a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `interpreter` and `source`")]
pub struct Script {
    /// A program on the worker and any options, apart by spaces: `python3 -u`.
    #[serde(default = "default_interpreter")]
    pub interpreter: String,
    /// The script's text.
    pub source: String,
}

fn default_interpreter() -> String {
    "sh".to_owned()
}

/// An HTTP call. A status of 400 or above fails the attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as `{url: https://example.com/run, method: POST}`")]
pub struct Http {
    /// `${env:NAME}` is resolved on the worker.
    pub url: String,
    #[serde(default)]
    pub method: Method,
    /// `${env:NAME}` is resolved on the worker. Viewers never see the values.
    #[serde(default, skip_serializing_if = "TextMap::is_empty")]
    pub headers: TextMap,
    /// The request's body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// An HTTP method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Method {
    #[default]
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Options,
}

impl std::fmt::Display for Method {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// A file that each worker downloads once, verifies and caches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `url` and `sha256`")]
pub struct Fetch {
    /// `${env:NAME}` is resolved on the worker.
    pub url: String,
    /// The file's SHA-256, as 64 hexadecimal digits.
    pub sha256: String,
}

/// One of a job's steps. It has exactly one of these actions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `handler`, `command`, `script` or `http`")]
pub struct Step {
    /// A function in a library worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handler: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
}

impl Step {
    pub(super) fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        Action::among(
            self.handler.as_deref(),
            self.command.as_ref(),
            self.script.as_ref(),
            self.http.as_ref(),
        )
    }
}
