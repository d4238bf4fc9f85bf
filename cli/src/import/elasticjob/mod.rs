//! ElasticJob 2.x and 3.x.
//!
//! Spring Boot's YAML and properties hold many jobs under `elasticjob.jobs`, and a node of ZooKeeper holds one.
//! All are flattened to dotted keys first, so that one translation serves them and their spellings.

mod action;
mod config;
mod job;
mod properties;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use sched_core::job::parse_texts;
use serde_json::Value;

use self::config::Config;
use self::properties::{Properties, flatten, split_key};
use super::collector::Import;
use super::words::folded;

pub fn read(file: &str, text: &str, import: &mut Import) -> Result<()> {
    let (mut spring, mut found) = (Properties::new(), 0);
    for document in documents(file, text)? {
        let setting = |keys: &[&str]| {
            document.iter().find(|(key, _)| keys.contains(&&*folded(key))).map(|(_, value)| value)
        };
        if let Some(name) = setting(&["jobname"]) {
            let mut config = Config::new(None);
            document.iter().for_each(|(key, value)| config.insert(key, value));
            import.add(format!("{file}, {name}"), job::translate(name, None, config, import))?;
            found += 1;
        } else if let Some(profile) = setting(&["springprofiles", "springconfigactivateonprofile"]) {
            for (name, _) in jobs(&document, None) {
                let reason =
                    "these settings hold only in that profile; put them in the main document if it is active";
                import.add(format!("{file}, {name} in the profile {profile}"), Err(reason.to_owned()))?;
                found += 1;
            }
        } else {
            spring.extend(document);
        }
    }
    let values: HashMap<&str, &str> =
        spring.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let setting =
        |wanted: &str| spring.iter().rfind(|(key, value)| folded(key) == wanted && !value.contains("${"));
    let app = setting("elasticjobregcenternamespace").or_else(|| setting("springapplicationname"));
    for (name, config) in jobs(&spring, Some(&values)) {
        let draft = job::translate(name, app.map(|(_, app)| app.trim()), config, import);
        import.add(format!("{file}, {name}"), draft)?;
        found += 1;
    }
    ensure!(found > 0, "{file} has neither `elasticjob.jobs` nor a `jobName`; is it the right file?");
    if !spring.is_empty() {
        import.notice(format!(
            "{file}: settings outside `elasticjob.jobs` are not imported; ZooKeeper is not needed."
        ));
    }
    Ok(())
}

fn documents(file: &str, text: &str) -> Result<Vec<Properties>> {
    let is_property = |line: &str| {
        let key = line.split(['=', ':']).next().unwrap_or(line);
        key.to_lowercase().starts_with("elasticjob.") && line[key.len()..].starts_with('=')
    };
    if file.to_lowercase().ends_with(".properties") || text.lines().any(is_property) {
        return Ok(properties::parse(text));
    }
    let documents = parse_texts(text, file)?.into_iter().flat_map(|document| match document {
        Value::Array(list) => list,
        one => vec![one],
    });
    let flat = |document| {
        let mut properties = Properties::new();
        flatten("", &document, &mut properties).with_context(|| file.to_owned()).map(|()| properties)
    };
    documents.map(flat).collect()
}

/// The jobs under `elasticjob.jobs`, in the order of the file.
fn jobs<'a>(
    properties: &'a Properties,
    placeholders: config::Placeholders<'a>,
) -> Vec<(&'a str, Config<'a>)> {
    let (mut jobs, mut places) = (Vec::new(), HashMap::new());
    for (key, value) in properties {
        let (first, rest) = split_key(key);
        let (second, rest) = split_key(rest);
        let (name, rest) = split_key(rest);
        if folded(first) == "elasticjob" && folded(second) == "jobs" && !name.is_empty() {
            let place = *places.entry(name).or_insert_with(|| {
                jobs.push((name, Config::new(placeholders)));
                jobs.len() - 1
            });
            jobs[place].1.insert(rest, value);
        }
    }
    jobs
}
