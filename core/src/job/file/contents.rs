//! A set of definitions that are applied together, and the ways to write it out.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tree::escape_unprintable;
use crate::job::calendar::Calendar;
use crate::job::channel::Channel;
use crate::job::policy::{Resources, Retry};
use crate::job::spec::JobSpec;

/// The contents of job files, with their `defaults` folded into each job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobFile {
    /// Named sets of days.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calendars: Vec<Calendar>,
    /// Named destinations for alerts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Channel>,
    pub jobs: Vec<JobSpec>,
}

fn value_of(definition: impl Serialize) -> Value {
    serde_json::to_value(definition).unwrap_or_default()
}

/// Removes from `value` each field that `blank` has too.
fn drop_defaults(value: &mut Value, blank: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|field, value| blank.get(field) != Some(value));
    }
}

fn briefly<T: Serialize + Default>(definition: &T) -> Value {
    let mut value = value_of(definition);
    drop_defaults(&mut value, &value_of(T::default()));
    value
}

impl JobSpec {
    /// The job as a person would write it, without its defaults.
    pub fn to_value(&self) -> Value {
        static BLANKS: LazyLock<(Value, [(&str, Value); 3])> = LazyLock::new(|| {
            let (retry, resources) = (value_of(Retry::default()), value_of(Resources::default()));
            let parts = [("retry", retry), ("resources", resources), ("http", json!({"method": "GET"}))];
            (value_of(JobSpec::default()), parts)
        });
        let Value::Object(mut fields) = value_of(self) else { return Value::Null };
        fields.retain(|field, value| match field.as_str() {
            "max_runs" => self.max_runs.is_some(),
            _ => BLANKS.0.get(field) != Some(value),
        });
        for (field, blank) in &BLANKS.1 {
            fields.get_mut(*field).into_iter().for_each(|part| drop_defaults(part, blank));
        }
        Value::Object(fields)
    }
}

/// Each job is made brief only as it is written, since a tree of all of them takes many times their text.
#[derive(Serialize)]
struct Brief<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calendars: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    channels: Vec<Value>,
    #[serde(serialize_with = "each_briefly")]
    jobs: &'a [JobSpec],
}

fn each_briefly<S: serde::Serializer>(jobs: &[JobSpec], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(jobs.iter().map(JobSpec::to_value))
}

impl JobFile {
    fn brief(&self) -> impl Serialize {
        Brief {
            calendars: self.calendars.iter().map(briefly).collect(),
            channels: self.channels.iter().map(briefly).collect(),
            jobs: &self.jobs,
        }
    }

    /// The file as a person would write it, without defaults. Reading that gives this file back.
    pub fn to_value(&self) -> Value {
        value_of(self.brief())
    }

    pub fn to_json(&self) -> String {
        let json = serde_json::to_string_pretty(&self.brief()).expect("JSON can hold any job");
        escape_unprintable(&json).into_owned() + "\n"
    }

    /// As [`Self::to_json`] without white space, for sending to a cluster.
    pub fn to_compact_json(&self) -> String {
        escape_unprintable(&serde_json::to_string(&self.brief()).expect("JSON can hold any job")).into_owned()
    }

    pub fn to_yaml(&self) -> String {
        // Folded lines would make commands hard to read and to search for.
        let options =
            serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: false };
        serde_saphyr::to_string_with_options(&self.brief(), options).expect("YAML can hold any JSON value")
    }
}

/// The JSON Schema of a job file, for editors.
pub fn json_schema() -> String {
    let mut schema = schemars::schema_for!(JobFile).to_value();
    let mut defaults = schema["$defs"]["Job"].clone();
    defaults["description"] = json!("Fields for every job of this file that does not give its own.");
    defaults["required"] = json!([]);
    defaults["properties"]["name"] = json!(false);
    schema["properties"]["defaults"] = defaults;
    schema["patternProperties"] = json!({"^(x-|\\$schema$)": true});
    schema["title"] = json!("schedd job file");
    schema["description"] = json!("Jobs, with the calendars and alert channels that they share.");
    format!("{schema:#}\n")
}
