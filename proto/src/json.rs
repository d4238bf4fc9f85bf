//! The JSON of the values that are not objects: a moment is RFC 3339 text, and a `Json` is the value that it holds.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Json, Time};

impl Time {
    /// The same moment for calendar work, clamped to the years that jiff knows.
    pub fn timestamp(self) -> Timestamp {
        let nearest = if self.unix_ms < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.unix_ms).unwrap_or(nearest)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Time {
        Time { unix_ms: timestamp.as_millisecond() }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(formatter)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse::<Timestamp>().map(Time::from).map_err(|_| {
            serde::de::Error::custom(format!(
                "{text:?} is not a time with a zone; write it like 2027-03-01T09:00:00Z (in a URL, + is %2B)"
            ))
        })
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }

    fn inline_schema() -> bool {
        true
    }
}

impl Json {
    /// The JSON of a value.
    ///
    /// # Panics
    /// If the value has a map whose keys are not text.
    pub fn of(value: &impl Serialize) -> Json {
        Json { text: serde_json::to_string(value).expect("the value has only text keys") }
    }
}

/// Only a job file is longer, and parsed it would take dozens of times the memory of its text.
const PARSED_BYTES: usize = 1 << 20;

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.text.len() > PARSED_BYTES {
            let raw: &RawValue = serde_json::from_str(&self.text).map_err(serde::ser::Error::custom)?;
            return raw.serialize(serializer);
        }
        // A parsed value, unlike raw text, is indented with its surroundings and can be written as YAML too.
        let value: serde_json::Value = serde_json::from_str(&self.text).map_err(serde::ser::Error::custom)?;
        value.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(Json { text: text.into() })
    }
}

impl JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }

    fn inline_schema() -> bool {
        true
    }
}

/// Bytes that are nearly always text.
pub(crate) mod lossy_text {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        String::deserialize(deserializer).map(Bytes::from)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Json, ListRunsRequest, Run, Time};

    #[test]
    fn a_run_reads_as_scripts_expect() {
        let run = Run {
            id: 41,
            scheduled_at: Some(Time { unix_ms: 1_803_891_600_000 }),
            ended_at: Some(Time { unix_ms: 1_803_891_600_250 }),
            params: Some(Json { text: r#"{"day":1}"#.into() }),
            ..Run::default()
        };
        let json = serde_json::to_value(&run).unwrap();
        assert_eq!(json["id"], 41);
        assert_eq!(json["scheduled_at"], "2027-03-01T09:00:00Z");
        assert_eq!(json["ended_at"], "2027-03-01T09:00:00.25Z");
        assert_eq!(json["params"]["day"], 1);
        assert!(json.get("reason").is_none() && json.get("shards").is_none());
        assert_eq!(serde_json::from_str::<Run>(&json.to_string()).unwrap(), run);
    }

    #[test]
    fn a_long_value_is_written_as_it_stands() {
        let text = format!("[{}1]", "1, ".repeat(super::PARSED_BYTES));
        assert!(serde_json::to_string(&Json { text: text.clone() }).unwrap() == text);
    }

    #[test]
    fn a_misspelt_field_of_a_request_is_refused() {
        let error = serde_json::from_str::<ListRunsRequest>(r#"{"jbo": "a"}"#).unwrap_err();
        assert!(error.to_string().contains("unknown field `jbo`"), "{error}");
    }
}
