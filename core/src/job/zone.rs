//! A job's time zone. It is stored by name and looked up only when instants are computed.
//!
//! The rules come from the database built into the program, never from the host, so that every node of one
//! release agrees and the core reads no file.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use serde::{Serialize, Serializer};

use super::error::{nearest, quoted};
use super::forms::{Forms, deserialize_forms, schema};
use super::shared::Recent;

/// An IANA name or an offset from UTC. The default is UTC.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Zone(Option<Arc<String>>);

impl Zone {
    /// Takes the name as it stands. [`FromStr`] also checks it and gives it its usual spelling.
    pub fn named(name: &str) -> Zone {
        thread_local!(static ZONES: Recent<Zone> = Recent::new());
        let make = || Zone((name != "UTC").then(|| Arc::new(name.to_owned())));
        ZONES.with(|recent| recent.share(name, |known| known.name() == name, make))
    }

    pub fn name(&self) -> &str {
        self.0.as_deref().map_or("UTC", String::as_str)
    }

    /// The zone's offsets and their changes.
    pub fn rules(&self) -> Result<TimeZone, String> {
        let Some(name) = &self.0 else { return Ok(TimeZone::UTC) };
        if let Some(offset) = parse_offset(name) {
            return Ok(TimeZone::fixed(offset));
        }
        let database = TimeZoneDatabase::bundled();
        database.get(name).ok().filter(|rules| !rules.is_unknown()).ok_or_else(|| {
            let names: Vec<String> = database.available().map(|name| name.to_string()).collect();
            let city = format!("/{}", name.replace(' ', "_").to_lowercase());
            let by_city = names.iter().find(|known| known.to_lowercase().ends_with(&city));
            // An abbreviation such as CST names several zones, and the nearest name may be the wrong one.
            let is_abbreviation = name.len() <= 4;
            let remedy = match by_city.or_else(|| nearest(name, &names).filter(|_| !is_abbreviation)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => "use a name such as Asia/Shanghai, or an offset such as +08:00".to_owned(),
            };
            format!("unknown time zone {}; {remedy}", quoted(name))
        })
    }
}

/// Reads `Z`, `+8`, `+0800` or `-03:30`, also after `UTC` or `GMT`. East is positive, as in Java and ISO 8601.
pub(super) fn parse_offset(text: &str) -> Option<Offset> {
    let prefixed =
        text.get(..3).is_some_and(|head| ["UTC", "GMT"].iter().any(|p| p.eq_ignore_ascii_case(head)));
    let text = if prefixed { &text[3..] } else { text };
    if text.eq_ignore_ascii_case("z") || (prefixed && text.is_empty()) {
        return Some(Offset::UTC);
    }
    let digits =
        text.strip_prefix(['+', '-']).filter(|d| d.bytes().all(|b| b.is_ascii_digit() || b == b':'))?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at(2),
        None => (digits, "0"),
    };
    let (hours, minutes) = (i32::from(hours.parse::<u8>().ok()?), i32::from(minutes.parse::<u8>().ok()?));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().filter(|_| hours <= 18 && minutes < 60)
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Zone, String> {
        let text = text.trim();
        Ok(match parse_offset(text).map(Offset::seconds) {
            Some(0) => Zone::default(),
            Some(seconds) => {
                let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
                Zone::named(&format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60))
            }
            None => Zone::named(Zone::named(text).rules()?.iana_name().unwrap_or(text)),
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.name(), formatter)
    }
}

impl Forms for Zone {
    const EXPECTED: &'static str = "a time zone";

    fn from_text(text: &str) -> Result<Zone, String> {
        Ok(Zone::named(text))
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

deserialize_forms!(Zone);
schema!(Zone, {"type": "string", "examples": ["Asia/Shanghai", "+08:00"]});
