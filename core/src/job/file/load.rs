//! Reading job files into one set of definitions, remembering where each came from.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};

use super::contents::JobFile;
use super::decode::spelling;
use super::defaults;
use super::fault::{Fault, FileError, Place};
use super::misread::Misread;
use super::tree::{self, Entry, Kind, Node, same_word};
use crate::job::calendar::Calendar;
use crate::job::channel::Channel;
use crate::job::error::{JobError, quoted};
use crate::job::moment::{parse_end_time, parse_time};
use crate::job::spec::JobSpec;
use crate::job::zone::Zone;
use crate::limits;

const SECTIONS: &[&str] = &["defaults", "jobs", "calendars", "channels"];
/// Explaining a fault is slow, so reading stops even if they are all the same one.
const FAILURES_MAX: usize = 200;
const DEFAULTS_MAX: usize = 64;
/// The fields that can prove wrong later, against the clock or against other definitions.
const LOCATED: [&str; 7] = ["cron", "every", "at", "ends", "calendar", "after", "alert"];

struct Origin {
    place: Place,
    lines: [u32; LOCATED.len()],
}

/// Reads any number of job files. A name may be defined only once among them all.
#[derive(Default)]
pub struct Loader {
    /// What has been read. After an error it is incomplete, and must not be applied.
    pub file: JobFile,
    /// By kind, namespace and name.
    origins: HashMap<(&'static str, Arc<str>, Arc<str>), Origin>,
}

impl Loader {
    /// Reads one file, YAML or JSON, and validates each definition in it.
    pub fn add(&mut self, text: &str, file_name: &str) -> Result<(), FileError> {
        let mut reading =
            Reading { loader: self, file: file_name.into(), faults: Vec::new(), failures: 0, weight: 0 };
        if let Err(misread) = reading.text(text) {
            reading.report(String::new(), 1, misread);
        }
        FileError::check(reading.faults)
    }

    /// Where a job was defined: at `field` if that is one of its triggers or references, or else at its start.
    pub fn locate(&self, namespace: &str, name: &str, field: &str) -> Option<Place> {
        let origin = self.origins.get(&(JobSpec::KIND, namespace.into(), name.into()))?;
        let located = LOCATED.iter().position(|located| field.split('.').next() == Some(located));
        Some(Place {
            line: located.map_or(origin.place.line, |index| origin.lines[index]),
            ..origin.place.clone()
        })
    }
}

impl JobFile {
    /// Reads one file, YAML or JSON, and validates each definition in it.
    pub fn parse(text: &str, file_name: &str) -> Result<JobFile, FileError> {
        let mut loader = Loader::default();
        loader.add(text, file_name).map(|()| loader.file)
    }
}

/// A job, a calendar or a channel.
trait Definition: DeserializeOwned {
    const KIND: &'static str;

    /// Gives the definition whatever it takes from the file around it.
    fn complete<'a>(node: &Node<'a>, defaults: &Node<'a>) -> Result<Node<'a>, Misread> {
        let namespace = defaults.entry("namespace").filter(|_| node.entry("namespace").is_none());
        Ok(Node::map(node.line, node.entries().iter().chain(namespace).cloned().collect()))
    }

    /// Its namespace and name, if it is valid.
    fn identify(&self) -> Result<(Arc<str>, Arc<str>), JobError>;

    fn add_to(self, file: &mut JobFile);
}

macro_rules! definition {
    ($type:ty, $kind:literal, $list:ident $(, $complete:item)?) => {
        impl Definition for $type {
            const KIND: &'static str = $kind;

            $($complete)?

            fn identify(&self) -> Result<(Arc<str>, Arc<str>), JobError> {
                self.validate().map(|()| (self.namespace.clone(), self.name.clone()))
            }

            fn add_to(self, file: &mut JobFile) {
                file.$list.push(self);
            }
        }
    };
}

definition!(Calendar, "calendar", calendars);
definition!(Channel, "channel", channels);
definition!(
    JobSpec,
    "job",
    jobs,
    fn complete<'a>(node: &Node<'a>, defaults: &Node<'a>) -> Result<Node<'a>, Misread> {
        resolve_times(defaults::fold(node, defaults))
    }
);

/// Gives the zone its usual spelling, and turns times in that zone into instants.
fn resolve_times(job: Node<'_>) -> Result<Node<'_>, Misread> {
    let mut entries = job.entries().to_vec();
    let mut zone = Zone::default();
    for field in ["timezone", "at", "starts", "ends"] {
        let Some(entry) = entries.iter_mut().find(|entry| same_word(&entry.key, field)) else { continue };
        let Some(text) = entry.value.text() else { continue };
        let resolved = match field {
            "timezone" => text.parse().map(|parsed| {
                zone = parsed;
                zone.to_string()
            }),
            "ends" => parse_end_time(text, &zone).map(|time| time.to_string()),
            _ => parse_time(text, &zone).map(|time| time.to_string()),
        };
        let resolved = resolved.map_err(|cause| Misread::custom(cause).within(field, entry.line))?;
        entry.value = Node::scalar(entry.line, resolved.into(), false);
    }
    Ok(Node::map(job.line, entries))
}

/// The map with a `name` put in front.
fn named<'a>(name: Cow<'a, str>, line: u32, node: &Node<'a>) -> Node<'a> {
    let name = Entry { key: "name".into(), line, value: Node::scalar(line, name, false) };
    Node::map(line, [name].into_iter().chain(node.entries().iter().cloned()).collect())
}

/// Refuses a fault in the defaults once, rather than in every job.
fn check_defaults(defaults: &Node<'_>) -> Result<(), Misread> {
    if let Some(name) = defaults.entry("name") {
        return Err(Misread::new(name.line, "`name` cannot have a default; give each job its own"));
    }
    if !defaults.is_null() && !matches!(defaults.kind, Kind::Map(_)) {
        return Err(Misread::new(defaults.line, "expected a map of job fields"));
    }
    if let Some(excess) = defaults.entries().get(DEFAULTS_MAX) {
        return Err(Misread::new(excess.line, "there are more defaults than a job has fields"));
    }
    <JobSpec as serde::Deserialize>::deserialize(&resolve_times(named("".into(), defaults.line, defaults))?)
        .map(drop)
}

struct Reading<'l> {
    loader: &'l mut Loader,
    file: Arc<str>,
    faults: Vec<Fault>,
    /// Faults with their repetitions.
    failures: usize,
    /// What the defaults have added so far.
    weight: usize,
}

impl Reading<'_> {
    fn report(&mut self, subject: String, line: u32, misread: Misread) {
        let place = Place { file: self.file.clone(), line: misread.line.unwrap_or(line) };
        self.failures += 1;
        // A bad default would otherwise be reported for each job that takes it.
        if !self.faults.iter().any(|fault| fault.place == place && fault.error == misread.error) {
            self.faults.push(Fault { place, subject, error: misread.error });
        }
    }

    fn text(&mut self, text: &str) -> Result<(), Misread> {
        if text.len() > limits::JOB_FILE_BYTES {
            let most = limits::JOB_FILE_BYTES >> 20;
            return Err(Misread::new(1, format!("a job file may have {most} MiB at most; split it")));
        }
        if text.trim_start_matches('\u{feff}').trim().is_empty() {
            return Err(Misread::new(1, "the file is empty; list jobs under `jobs:`"));
        }
        if let Some((before, _)) = text.split_once('\0') {
            let cause = "the file holds a NUL character; save it as UTF-8 text";
            return Err(Misread::new(before.matches('\n').count() as u32 + 1, cause));
        }
        tree::parse(&tree::escape_unprintable(text))?
            .iter()
            .filter(|document| !document.is_null())
            .try_for_each(|document| self.document(document))
    }

    fn document(&mut self, document: &Node<'_>) -> Result<(), Misread> {
        if !matches!(document.kind, Kind::Map(_)) || document.entry("name").is_some() {
            return Err(Misread::new(document.line, "expected `jobs:`, with a list of jobs under it"));
        }
        let none = Node::map(document.line, Vec::new());
        let defaults = document.entry("defaults").map_or(&none, |entry| &entry.value);
        check_defaults(defaults).map_err(|misread| misread.within("defaults", defaults.line))?;
        let mut seen = Vec::new();
        // Keys that begin `x-` are free, as a place for anchors.
        for entry in
            document.entries().iter().filter(|entry| !entry.key.starts_with("x-") && entry.key != "$schema")
        {
            let at_entry = |misread| Misread { line: Some(entry.line), ..misread };
            let section = spelling(&entry.key, SECTIONS);
            match section {
                _ if seen.contains(&section) => {
                    Err(Misread::custom(format_args!("`{section}` is given twice")))
                }
                "defaults" => Ok(()),
                "jobs" => self.section::<JobSpec>(&entry.value, defaults),
                "calendars" => self.section::<Calendar>(&entry.value, defaults),
                "channels" => self.section::<Channel>(&entry.value, defaults),
                unknown => Err(Misread::unknown_field(unknown, SECTIONS)),
            }
            .map_err(at_entry)?;
            seen.push(section);
        }
        Ok(())
    }

    /// Reads a list of definitions, or a map of them by name.
    fn section<'a, T: Definition>(&mut self, section: &Node<'a>, defaults: &Node<'a>) -> Result<(), Misread> {
        let by_name = section.entries().iter().all(|entry| matches!(entry.value.kind, Kind::Map(_)));
        let nodes = match &section.kind {
            Kind::List(nodes) => nodes.clone(),
            _ if by_name && section.text().is_none() => section
                .entries()
                .iter()
                .map(|entry| named(entry.key.clone(), entry.line, &entry.value))
                .collect(),
            _ => {
                return Err(Misread::custom(format_args!(
                    "expected a list; begin each {} with `- `",
                    T::KIND
                )));
            }
        };
        for node in nodes.iter() {
            self.weight += defaults.weight;
            if self.weight > limits::JOB_FILE_EXPANDED_BYTES {
                return Err(Misread::too_heavy(node.line));
            }
            if self.faults.len() >= FileError::FAULTS_MAX || self.failures >= FAILURES_MAX {
                break;
            }
            if let Err(misread) = self.definition::<T>(node, defaults) {
                let name = node.entry("name").and_then(|name| name.value.text());
                let subject =
                    name.map_or_else(|| T::KIND.to_owned(), |name| format!("{} {}", T::KIND, quoted(name)));
                self.report(subject, node.line, misread);
            }
        }
        Ok(())
    }

    fn definition<'a, T: Definition>(&mut self, node: &Node<'a>, defaults: &Node<'a>) -> Result<(), Misread> {
        let node =
            if matches!(node.kind, Kind::Map(_)) { T::complete(node, defaults)? } else { node.clone() };
        let definition = T::deserialize(&node)?;
        let invalid = |error: JobError| Misread { line: Some(node.line_of(&error.field)), error };
        let (namespace, name) = definition.identify().map_err(invalid)?;
        match self.loader.origins.entry((T::KIND, namespace, name)) {
            hash_map::Entry::Occupied(first) => {
                let cause = format!("it is already defined at {}; rename or remove one", first.get().place);
                return Err(invalid(JobError::new("name", cause)));
            }
            hash_map::Entry::Vacant(slot) => {
                let place = Place { file: self.file.clone(), line: node.line };
                slot.insert(Origin { place, lines: LOCATED.map(|field| node.line_of(field)) });
            }
        }
        definition.add_to(&mut self.loader.file);
        Ok(())
    }
}
