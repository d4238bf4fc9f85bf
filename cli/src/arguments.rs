//! Values that several commands take, read as job files read them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::{Timestamp, ToSpan, civil};
use sched_client::proto::{Json, Time};
use sched_core::job::{Selector, Zone, parse_end_time, parse_time};
use sched_core::time::{Span, WallTime};
use serde_json::{Map, Value};

pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Span>().map(Duration::from)
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// An empty selector is refused: it is what an unset shell variable gives, and would match every job.
pub fn selector(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("name at least one label, as in team=data".into());
    }
    text.parse::<Selector>().map(|_| text.into())
}

pub fn now() -> WallTime {
    Timestamp::now().into()
}

/// Reads `now`, a length of time that means so long ago, a time of day that means the latest such, or a date and
/// time, by default in `zone`.
pub fn moment(flag: &str, text: &str, zone: &Zone) -> Result<Time> {
    read_moment(flag, text, zone, parse_time)
}

/// As [`moment`], but a date alone means the end of that day.
pub fn last_moment(flag: &str, text: &str, zone: &Zone) -> Result<Time> {
    read_moment(flag, text, zone, parse_end_time)
}

fn read_moment(
    flag: &str,
    text: &str,
    zone: &Zone,
    absolute: fn(&str, &Zone) -> Result<WallTime, String>,
) -> Result<Time> {
    let time = match text.trim().trim_end_matches(" ago").parse::<Span>() {
        Ok(ago) => now() - ago,
        Err(_) if text.trim().eq_ignore_ascii_case("now") => now(),
        Err(_) => dated(text.trim(), zone, Timestamp::now())
            .and_then(|text| absolute(&text, zone))
            .map_err(|cause| anyhow!("{flag}: {cause}"))?,
    };
    Ok(Time { unix_ms: time.0 })
}

/// Puts before a time of day the latest date on which it has come. Any other text stays as it is.
fn dated(text: &str, zone: &Zone, now: Timestamp) -> Result<String, String> {
    let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|form| civil::Time::strptime(form, text).ok());
    let Some(time) = time else { return Ok(text.into()) };
    let now = zone.rules()?.to_datetime(now);
    let date = if time <= now.time() { now.date() } else { now.date() - 1.day() };
    Ok(format!("{date} {time}"))
}

/// A stretch of time, open at either end.
#[derive(clap::Args)]
pub struct Period {
    /// From this time (UTC unless it has an offset), or from this long ago, as in 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Through this time, or until this long ago
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Period {
    pub fn bounds(&self) -> Result<(Option<Time>, Option<Time>)> {
        let utc = Zone::default();
        let since = self.since.as_ref().map(|text| moment("--since", text, &utc)).transpose()?;
        let until = self.until.as_ref().map(|text| last_moment("--until", text, &utc)).transpose()?;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since.unix_ms > until.unix_ms)
        {
            bail!("--since ({since}) is later than --until ({until}); swap them");
        }
        Ok((since, until))
    }
}

/// Values to lay over a job's own params.
#[derive(clap::Args)]
pub struct Params {
    /// Params as a JSON object
    #[arg(long, value_name = "JSON", visible_alias = "payload")]
    params: Option<String>,
    /// One param; a value that is not JSON is text. May be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    param: Vec<(String, String)>,
}

impl Params {
    pub fn to_json(&self) -> Result<Option<Json>> {
        let mut object: Map<String, Value> = serde_json::from_str(self.params.as_deref().unwrap_or("{}"))
            .context(r#"params must be a JSON object, such as {"day": 3}"#)?;
        for (key, text) in &self.param {
            // Only what reads back the same is taken as JSON, so that `1.10` and a long id keep their digits.
            let exact = |value: &Value| {
                !value.is_number() || serde_json::to_string(value).is_ok_and(|back| back == *text)
            };
            let value = serde_json::from_str(text).ok().filter(exact);
            object.insert(key.clone(), value.unwrap_or_else(|| text.as_str().into()));
        }
        Ok((!object.is_empty()).then(|| Json::of(&object)))
    }
}

#[test]
fn a_time_of_day_is_the_latest_such_in_the_zone() {
    let (tokyo, now) = ("Asia/Tokyo".parse().unwrap(), "2027-02-28T18:00:00Z".parse().unwrap());
    let read = ["2:30", "03:00:01", "2027-01-01 02:30"].map(|text| dated(text, &tokyo, now).unwrap());
    assert_eq!(read, ["2027-03-01 02:30:00", "2027-02-28 03:00:01", "2027-01-01 02:30"]);
}
