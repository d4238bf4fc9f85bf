//! XXL-JOB, versions 2.2 to 3.5.
//!
//! Jobs become `handler` jobs of their executor's app, which `schedctl bridge xxl-job` serves. They are translated
//! one by one, and then their lists of children are turned round into `after`.

mod children;
mod job;
mod rows;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow, ensure};

use self::rows::{Backslashes, Row};
use super::collector::Import;

#[derive(clap::Args)]
pub struct Settings {
    /// Make GLUE shell jobs `script` jobs for `schedctl worker run`, rather than leave them to the executors
    #[arg(long)]
    glue_scripts: bool,
    /// What a backslash in a table dump means; by default, what the dump shows
    #[arg(long, value_name = "MEANING")]
    backslashes: Option<Backslashes>,
}

/// Rows by their id.
type Table = BTreeMap<u64, Row>;

pub fn read(sources: &[(String, String)], settings: &Settings, import: &mut Import) -> Result<()> {
    let (jobs, groups) = tables(sources, settings, import)?;
    ensure!(
        jobs.is_empty() || !groups.is_empty() || import.options.app.is_some(),
        "jobs hold only their group's id; add the file of xxl_job_group or /jobgroup/pageList, or give --app"
    );
    let children: BTreeSet<u64> = jobs
        .iter()
        .flat_map(|(id, row)| children::listed(row).flatten().filter(move |child| child != id))
        .collect();
    let mut imported = HashMap::new();
    for (id, row) in &jobs {
        let group = row.number("jobgroup").ok().and_then(|group| groups.get(&group));
        let source = job::Source { id: *id, row, group, is_child: children.contains(id) };
        let draft = source.translate(settings.glue_scripts, import);
        imported.extend(import.add(format!("{}, id {id}", row.file), draft)?.map(|added| (*id, added)));
    }
    children::link(&jobs, &imported, import);
    import.notice("Point the executors at `schedctl bridge xxl-job`, which runs these handlers on them.");
    import.notice(
        "For every job: blocking now holds across all executors, and SERIAL_EXECUTION keeps one instant waiting \
         and records further ones as skipped (raise `max_runs` for more). With no executor, a run waits for one.",
    );
    Ok(())
}

/// The jobs and the groups of all the files. Pages may overlap, but must agree.
fn tables(sources: &[(String, String)], settings: &Settings, import: &mut Import) -> Result<(Table, Table)> {
    let (mut jobs, mut groups, mut promised) = (Table::new(), Table::new(), 0);
    for (file, text) in sources {
        let (rows, total) = rows::read(file, text, settings.backslashes)?;
        for row in rows {
            let is_job = row.cells.contains_key("jobgroup");
            ensure!(
                is_job || row.cells.contains_key("appname"),
                "{file}: a row has neither a job's group nor an app's name; remove it"
            );
            promised = promised.max(if is_job { total } else { 0 });
            let id =
                row.number("id").map_err(|cause| anyhow!("{file}: {cause}; remove or correct that row"))?;
            match if is_job { &mut jobs } else { &mut groups }.entry(id) {
                Entry::Vacant(slot) => _ = slot.insert(row),
                Entry::Occupied(first) => {
                    let first = first.get();
                    let agree = first
                        .cells
                        .keys()
                        .chain(row.cells.keys())
                        .all(|column| first.raw(column) == row.raw(column));
                    ensure!(
                        agree,
                        "{} and {file} have different rows with id {id}; import one admin at a time",
                        first.file
                    );
                }
            }
        }
    }
    if promised > jobs.len() {
        import.notice(format!(
            "The admin has {promised} jobs, and these files only {}: fetch the other pages too.",
            jobs.len()
        ));
    }
    Ok((jobs, groups))
}
