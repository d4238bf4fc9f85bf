//! `schedctl import`: other schedulers' jobs as a job file.
//!
//! Each importer only translates, turning one source job into a draft with a note for every difference, or into
//! the reason why it cannot be had. [`Import`] does the rest in the same way for all: it applies the options,
//! checks each job as `apply` will, and accounts for everything in the report.

mod collector;
mod credentials;
mod crontab;
mod elasticjob;
mod expression;
mod options;
mod report;
mod words;
mod xxl;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::collector::{Import, check_size};
use self::options::Options;
use crate::session::Session;
use crate::{input, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// A user's crontab, or files of /etc/cron.d
    Crontab {
        /// A user's name follows each schedule, as in /etc/crontab and /etc/cron.d
        #[arg(long)]
        system: bool,
        #[command(flatten)]
        inputs: Inputs,
    },
    /// XXL-JOB's jobs and groups, as the admin's JSON lists or as table dumps
    XxlJob {
        #[command(flatten)]
        settings: xxl::Settings,
        #[command(flatten)]
        inputs: Inputs,
    },
    /// Spring Boot YAML or properties, or the JSON or YAML that ElasticJob keeps in ZooKeeper
    Elasticjob {
        #[command(flatten)]
        inputs: Inputs,
    },
}

#[derive(clap::Args)]
pub struct Inputs {
    /// What to read; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let (Command::Crontab { inputs, .. } | Command::XxlJob { inputs, .. } | Command::Elasticjob { inputs }) =
        &command;
    let mut import = Import::new(&inputs.options, session.namespace.as_deref())?;
    let mut sources = Vec::new();
    for path in &inputs.files {
        let (name, text) = input::read(path)?;
        ensure!(!text.contains('\0'), "{name} is not text; save it as UTF-8");
        sources.push((name, text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")));
    }
    match &command {
        Command::Crontab { system, .. } => {
            sources.iter().try_for_each(|(name, text)| crontab::read(name, text, *system, &mut import))?;
            crontab::name_the_worker(&mut import);
        }
        Command::XxlJob { settings, .. } => xxl::read(&sources, settings, &mut import)?,
        Command::Elasticjob { .. } => {
            sources.iter().try_for_each(|(name, text)| elasticjob::read(name, text, &mut import))?
        }
    }
    let (file, report) = import.finish();
    let text = session.output.job_file(&file);
    check_size(text.len())?;
    output::note(report);
    ensure!(!file.jobs.is_empty(), "no job was imported; check that the files are of the kind named");
    output::print(text)
}
