//! The jobs of each shape, and when they are due.

use serde_json::{Value, json};

use crate::options::Shape;
use crate::roles::{mix, name_of};
use crate::systems::Fires;

/// Every zone that is named for a place. All are now a whole number of minutes from UTC.
pub fn zones() -> Vec<String> {
    let regions = ["Africa/", "America/", "Asia/", "Australia/", "Europe/", "Pacific/"];
    let names = jiff::tz::db().available().map(|name| name.to_string());
    names.filter(|name| regions.iter().any(|region| name.starts_with(region))).collect()
}

/// Whether a job with a distinct schedule fires in this second of each minute.
fn fires_in(job: u32, second: i64) -> bool {
    mix(job.into()) >> (second % 60) & 1 == 1
}

/// Whether a unit of an every-second workload is due, worked out with no help from schedd.
pub fn is_due(shape: &Shape) -> impl Fn(u32, i64) -> bool + use<> {
    let Shape { distinct, shards, .. } = *shape;
    move |unit, second| !distinct || fires_in(unit / shards, second)
}

pub fn define(jobs: u32, fires: Fires, shape: &Shape, action: &Value) -> impl Iterator<Item = Value> {
    let mut common = action.clone();
    if shape.shards > 1 {
        common["shards"] = shape.shards.into();
    }
    if shape.fail_percent > 0 {
        common["retry"] = json!({"max": 1, "backoff": "100ms"});
    }
    if let Some(route) = &shape.route {
        common["route"] = route.as_str().into();
    }
    let zones = if shape.distinct { zones() } else { Vec::new() };
    (0..jobs).map(move |number| {
        let mut job = common.clone();
        job["name"] = name_of(number).into();
        if shape.params_bytes > 0 {
            // Each job's own, and not a run of one letter, so that neither sharing nor compression hides the size.
            let words =
                (0..shape.params_bytes.div_ceil(16) as u64).map(|word| mix(u64::from(number) << 32 | word));
            job["params"] = json!({"text": words.map(|word| format!("{word:016x}")).collect::<String>()});
        }
        if number % shape.depth > 0 {
            job["after"] = json!([name_of(number - 1)]);
        } else if shape.distinct && matches!(fires, Fires::EverySecond) {
            let seconds: Vec<_> =
                (0..60).filter(|second| fires_in(number, *second)).map(|second| second.to_string()).collect();
            job["cron"] = format!("{} * * * * ?", seconds.join(",")).into();
            job["timezone"] = zones[number as usize % zones.len()].as_str().into();
        } else {
            job["cron"] = fires.cron().into();
        }
        job
    })
}
