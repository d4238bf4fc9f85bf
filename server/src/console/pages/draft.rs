//! A job as the editor's form holds it: a box for each common field, and YAML for all the rest.
//!
//! The form is turned into a job file and read like any other, so the editor accepts exactly what a file does. A
//! value that its box could not hold unchanged stays in the YAML.

use sched_core::job::{Fault, JobFile, JobSpec};
use sched_proto::Job;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::console::parts;

/// The lines of the job file before the form's YAML.
const PREAMBLE: &str = "jobs:\n-\n";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Draft {
    /// The version being edited, or 0 for a new job.
    pub version: u32,
    pub name: String,
    pub namespace: String,
    pub app: String,
    pub description: String,
    /// The field that `when` is the value of, if any.
    pub trigger: String,
    pub when: String,
    pub timezone: String,
    /// The field that `what` is the value of, if any.
    pub action: String,
    pub what: String,
    pub shards: String,
    pub timeout: String,
    pub more: String,
}

impl Draft {
    pub fn of(job: &Job) -> Draft {
        let Value::Object(mut fields) = parts::value(job.definition.as_ref()) else {
            return Draft::default();
        };
        let mut take = |choices: &[&str]| {
            let found = choices
                .iter()
                .find_map(|field| Some((field.to_string(), boxed(field, fields.get(*field)?)?)));
            found.inspect(|(field, _)| drop(fields.shift_remove(field))).unwrap_or_default()
        };
        let (trigger, when) = take(&["cron", "every", "delay", "at", "on_event", "after"]);
        let (action, what) = take(&["command", "handler", "http"]);
        let [app, description, timezone, shards, timeout] =
            ["app", "description", "timezone", "shards", "timeout"].map(|field| take(&[field]).1);
        fields.retain(|field, _| field != "name" && field != "namespace");
        let more = if fields.is_empty() { String::new() } else { parts::yaml(&fields.into()) };
        let (version, name, namespace) = (job.version, job.name.clone(), job.namespace.clone());
        Draft {
            version,
            name,
            namespace,
            app,
            description,
            trigger,
            when,
            timezone,
            action,
            what,
            shards,
            timeout,
            more,
        }
    }

    /// The job file that the form stands for.
    pub fn text(&self) -> String {
        // Browsers send every line break as CRLF.
        let what = self.what.replace("\r\n", "\n");
        let action = match self.action.as_str() {
            "command" => json!(what),
            "http" => json!({"url": what.trim()}),
            _ => json!(what.trim()),
        };
        let optional = [
            ("namespace", &self.namespace),
            ("app", &self.app),
            ("description", &self.description),
            ("timezone", &self.timezone),
            ("shards", &self.shards),
            ("timeout", &self.timeout),
        ];
        let given = optional.into_iter().filter(|(_, value)| !value.trim().is_empty());
        let fields = (given.chain([("name", &self.name), (&self.trigger, &self.when)]))
            .map(|(field, value)| (field, json!(value.trim())))
            .chain([(&*self.action, action)])
            .filter(|(field, _)| !field.is_empty());
        let boxes = fields.map(|(field, value)| format!("{}: {value}", json!(field)));
        let lines = self.more.lines().map(String::from).chain(boxes);
        lines.fold(PREAMBLE.to_owned(), |text, line| text + "  " + &line + "\n")
    }

    /// The job, or its faults in the terms of the form.
    pub fn read(&self) -> Result<JobSpec, Vec<String>> {
        let own_lines = 1..=self.more.lines().count();
        let describe = |Fault { place, error, .. }: &Fault| {
            let line = (place.line as usize).saturating_sub(PREAMBLE.lines().count());
            let line = if own_lines.contains(&line) { format!("YAML line {line}") } else { String::new() };
            let parts = [&*line, &error.field, &error.cause];
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
        };
        let file = JobFile::parse(&self.text(), "form")
            .map_err(|error| Vec::from_iter(error.faults.iter().map(describe)))?;
        file.jobs.into_iter().next().ok_or_else(Vec::new)
    }
}

/// The text for a field's box, if the box can hold its value.
fn boxed(field: &str, value: &Value) -> Option<String> {
    let text = match (field, value) {
        (_, Value::String(text)) => text.clone(),
        (_, Value::Number(number)) => number.to_string(),
        ("after", Value::Array(parents)) if parents.len() == 1 => parents[0].as_str()?.into(),
        ("http", Value::Object(call)) if call.len() == 1 => call.get("url")?.as_str()?.into(),
        _ => return None,
    };
    let fits = match field {
        "command" => !text.contains('\r'),
        _ => !text.is_empty() && text.trim() == text && !text.contains(['\r', '\n']),
    };
    fits.then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_passes_through_the_form_unchanged() {
        let file = r#"
jobs:
  - {name: plain, cron: "0 9 * * 1-5", timezone: Asia/Shanghai, command: "\necho \"a: b\" # c\n\tdone\n", shards: 4}
  - {name: "备份 #1", namespace: ops, app: files, every: 90s, handler: "true", timeout: 5m, description: "one\ntwo"}
  - {name: listed, after: [plain, web], command: [ls, -l], env: {A: "1"}, params: {a: [1, {b: null}]}, shards: all}
  - {name: web, on_event: go, after: plain, http: {url: "http://127.0.0.1/a?b=c#d"}, retry: {max: 3}}
  - {name: once, at: "2099-01-01T00:00:00Z", script: {interpreter: sh, source: "a\n\n  b\n"}}
  - {name: child, after: plain, command: "a\r\nb"}
"#;
        for spec in JobFile::parse(file, "test").unwrap().jobs {
            let (name, namespace) = (spec.name.to_string(), spec.namespace.to_string());
            let definition = Some(sched_proto::Json::of(&spec.to_value()));
            let mut draft = Draft::of(&Job { name, namespace, definition, ..Job::default() });
            (draft.what, draft.more) = (draft.what.replace('\n', "\r\n"), draft.more.replace('\n', "\r\n"));
            assert_eq!(draft.read(), Ok(spec), "{}", draft.text());
        }
    }

    #[test]
    fn a_fault_in_the_yaml_names_its_line() {
        let (name, action, what) = ("a".into(), "command".into(), "true".into());
        let draft = Draft { name, action, what, more: "priority: 1\nretyr: 3".into(), ..Draft::default() };
        let faults = draft.read().unwrap_err();
        assert!(faults[0].starts_with("YAML line 2: ") && faults[0].contains("retry"), "{faults:?}");
    }
}
