//! Quantities with units: lengths of time, processor shares and memory.
//!
//! All are read in whole numbers, never through floats, so that what is written is what is stored.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::error::quoted;
use super::forms::{Forms, deserialize_forms, schema};
use crate::time::Span;

/// A decimal number times `unit`, rounded down.
fn scaled(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let parse = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    if whole.len() + fraction.len() == 0 || fraction.len() > 18 {
        return None;
    }
    let part = u128::from(parse(fraction)?) * u128::from(unit) / 10_u128.pow(fraction.len() as u32);
    parse(whole)?.checked_mul(unit)?.checked_add(part as u64)
}

/// Splits off a leading number and the unit after it.
fn split_quantity(text: &str) -> (&str, &str, &str) {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    (number, unit, rest.trim_start())
}

fn unit_millis(unit: &str) -> Option<u64> {
    const UNITS: [(u64, &[&str]); 6] = [
        (1000, &["s", "sec", "secs", "second", "seconds"]),
        (60_000, &["m", "min", "mins", "minute", "minutes"]),
        (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
        (1, &["ms", "millisecond", "milliseconds"]),
        (86_400_000, &["d", "day", "days"]),
        (604_800_000, &["w", "week", "weeks"]),
    ];
    let known = UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
    known.map(|(millis, _)| *millis)
}

impl FromStr for Span {
    type Err = String;

    /// Reads `30s`, `1h30m`, `1.5h` or `2 days`. Only zero may go without a unit.
    fn from_str(text: &str) -> Result<Span, String> {
        let refusal = || format!("{} is not {}", quoted(text), Span::EXPECTED);
        let (mut rest, mut total) = (text.trim(), 0_u64);
        if rest == "0" {
            return Ok(Span::ZERO);
        }
        loop {
            let (number, unit, after) = split_quantity(rest);
            if unit == "M" {
                return Err(format!(
                    "{} could be minutes or months; write `m` for minutes, and use `cron` or days for months",
                    quoted(text)
                ));
            }
            let millis = unit_millis(unit).and_then(|unit| scaled(number, unit));
            total = millis.and_then(|millis| total.checked_add(millis)).ok_or_else(refusal)?;
            if after.is_empty() {
                return Ok(Span::from_millis(total));
            }
            rest = after;
        }
    }
}

impl Forms for Span {
    const EXPECTED: &'static str = "a length of time with its unit, such as 500ms, 30s, 5m, 1h30m or 2d";

    fn from_text(text: &str) -> Result<Span, String> {
        text.parse()
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_forms!(Span);
schema!(Span, {"type": "string", "description": "A length of time.", "examples": ["30s", "1h30m"]});

/// Reads cores (`0.5`) or thousandths of a core (`500m`), giving thousandths.
pub fn parse_cpu(text: &str) -> Result<u64, String> {
    let millis = match split_quantity(text.trim()) {
        (number, "", "") => scaled(number, 1000),
        (number, "m", "") => scaled(number, 1),
        _ => None,
    };
    millis.ok_or_else(|| format!("{} is not a number of cores, such as 2, 0.5 or 500m", quoted(text)))
}

const MEMORY_UNITS: [(u64, &[&str]); 9] = [
    (1 << 40, &["TiB", "Ti", "T"]),
    (1 << 30, &["GiB", "Gi", "G"]),
    (1 << 20, &["MiB", "Mi", "M"]),
    (1 << 10, &["KiB", "Ki", "K"]),
    (1, &["B"]),
    (1_000_000_000_000, &["TB"]),
    (1_000_000_000, &["GB"]),
    (1_000_000, &["MB"]),
    (1000, &["KB"]),
];

/// Reads `512MiB` or `2GB`, giving bytes. A bare `K`, `M`, `G` or `T` is binary, as in systemd and Docker.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    let (number, unit, rest) = split_quantity(text.trim());
    let known =
        MEMORY_UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
    let bytes = known.filter(|_| rest.is_empty()).and_then(|(bytes, _)| scaled(number, *bytes));
    bytes.ok_or_else(|| format!("{} is not an amount of memory with its unit, such as 512MiB", quoted(text)))
}

/// Thousandths of a core, written as cores.
#[derive(Default)]
pub(super) struct Cpu(pub u64);

/// Bytes, written in the largest unit that is exact.
#[derive(Default)]
pub(super) struct Memory(pub u64);

impl Forms for Cpu {
    const EXPECTED: &'static str = "a number of cores";

    fn from_text(text: &str) -> Result<Cpu, String> {
        parse_cpu(text).map(Cpu)
    }
}

impl Forms for Memory {
    const EXPECTED: &'static str = "an amount of memory";

    fn from_text(text: &str) -> Result<Memory, String> {
        parse_memory(text).map(Memory)
    }
}

impl Serialize for Cpu {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_u64(self.0 / 1000),
            _ => serializer.serialize_f64(self.0 as f64 / 1000.0),
        }
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let exact = MEMORY_UNITS.iter().find(|(bytes, _)| self.0 >= *bytes && self.0.is_multiple_of(*bytes));
        let (bytes, unit) = exact.map_or((1, "B"), |(bytes, names)| (*bytes, names[0]));
        serializer.collect_str(&format_args!("{}{unit}", self.0 / bytes))
    }
}

deserialize_forms!(Cpu, Memory);
schema!(Cpu, {"type": ["number", "string"], "examples": [0.5, "500m"]});
schema!(Memory, {"type": "string", "examples": ["512MiB"]});
