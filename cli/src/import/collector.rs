//! What is the same for every importer: options, checks, unique names and the report.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use sched_core::job::{Alert, Channel, Email, JobFile, JobSpec, Misfire, check_name, parse_time};
use sched_core::limits;
use sched_core::schedule::Timetable;
use sched_core::time::WallTime;

use super::credentials;
use super::options::Options;
use super::report::{Entry, Report};
use super::words::{fingerprint, name_part};
use crate::arguments;

/// A translated job, and how it differs from its source.
pub struct Draft {
    pub job: JobSpec,
    pub notes: Vec<String>,
    /// Who was mailed about it, apart by commas.
    pub mail_to: String,
}

impl Draft {
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

/// An imported job, by its places in the file and in the report.
#[derive(Clone, Copy)]
pub struct Added(usize, usize);

pub struct Import<'a> {
    pub options: &'a Options,
    blank: JobSpec,
    starts: Option<WallTime>,
    now: WallTime,
    jobs: Vec<JobSpec>,
    /// By their addresses.
    channels: BTreeMap<String, Channel>,
    /// How often each name has been asked for.
    names: HashMap<Arc<str>, u32>,
    bytes: usize,
    report: Report,
}

impl<'a> Import<'a> {
    pub fn new(options: &'a Options, namespace: Option<&str>) -> Result<Import<'a>> {
        let (zone, source) = options.zone()?;
        let starts = options.starts.as_ref().map(|text| parse_time(text, &zone)).transpose();
        let mut blank = JobSpec { timezone: zone, misfire: Misfire::Skip, ..JobSpec::default() };
        if let Some(namespace) = namespace {
            check_name("--namespace", namespace)?;
            blank.namespace = namespace.into();
        }
        options.app.iter().try_for_each(|app| check_name("--app", app))?;
        let notice = format!("Jobs that name no zone are in {} ({source}).", blank.timezone);
        let import = Import {
            options,
            blank,
            starts: starts.map_err(|cause| anyhow!("--starts: {cause}"))?,
            now: arguments::now(),
            jobs: Vec::new(),
            channels: BTreeMap::new(),
            names: HashMap::new(),
            bytes: 0,
            report: Report { entries: Vec::new(), notices: vec![notice] },
        };
        import
            .mail_channel("a@b")
            .iter()
            .try_for_each(Channel::validate)
            .map_err(|error| anyhow!("--smtp and --mail-from: {error}"))?;
        Ok(import)
    }

    /// A job in the chosen namespace and zone that, like those of all three systems, does not catch up.
    pub fn draft(&self, name: &str) -> Draft {
        Draft {
            job: JobSpec { name: name.into(), ..self.blank.clone() },
            notes: Vec::new(),
            mail_to: String::new(),
        }
    }

    pub fn notice(&mut self, notice: impl Into<String>) {
        self.report.notices.push(notice.into());
    }

    /// Accounts for one source job: a draft, or the reason why there is none.
    pub fn add(&mut self, origin: String, draft: Result<Draft, String>) -> Result<Option<Added>> {
        if let Ok(draft) = &draft {
            self.bytes += serde_json::to_vec(&draft.job)?.len();
            check_size(self.bytes).with_context(|| origin.clone())?;
        }
        let (name, notes, added) = match draft.and_then(|draft| self.complete(draft)) {
            Ok(Draft { job, notes, .. }) => {
                let (name, added) = (job.name.to_string(), Added(self.jobs.len(), self.report.entries.len()));
                self.jobs.push(job);
                (Some(name), notes, Some(added))
            }
            Err(reason) => (None, vec![reason], None),
        };
        self.report.entries.push(Entry { origin, name, notes });
        Ok(added)
    }

    /// An imported job and its notes, for what can be settled only once all are known.
    pub fn amend(&mut self, Added(job, entry): Added) -> (&mut JobSpec, &mut Vec<String>) {
        (&mut self.jobs[job], &mut self.report.entries[entry].notes)
    }

    pub fn jobs(&self) -> &[JobSpec] {
        &self.jobs
    }

    pub fn finish(self) -> (JobFile, Report) {
        (
            JobFile {
                jobs: self.jobs,
                channels: self.channels.into_values().collect(),
                calendars: Vec::new(),
            },
            self.report,
        )
    }

    fn complete(&mut self, mut draft: Draft) -> Result<Draft, String> {
        let job = &mut draft.job;
        if let Some(app) = &self.options.app {
            job.app = app.as_str().into();
        }
        if self.options.paused && job.paused.is_none() {
            // Resuming by this label leaves alone the jobs that were stopped already.
            job.labels.insert("cutover", "resume");
            job.paused = Some(true);
        }
        job.starts = self.starts.filter(|_| job.has_schedule()).map(Box::new);
        if let Some(field) = credentials::find(job).filter(|_| !self.options.keep_secrets) {
            return Err(format!(
                "its {field} seems to hold a password, which whoever can see the job could read; \
                 move that to a variable or a file on the worker, or give --keep-secrets"
            ));
        }
        self.address(&mut draft);
        draft.job.validate().map_err(|error| error.to_string())?;
        if Timetable::compile(&draft.job, None)
            .is_ok_and(|timetable| timetable.next_after(self.now).is_none())
        {
            let expression = draft.job.cron.take().unwrap_or_default();
            (draft.job.every, draft.job.starts) = (None, None);
            draft.note(format!(
                "its schedule `{expression}` never fires again, so it is imported without one"
            ));
        }
        self.make_name_unique(&mut draft);
        check_name("name", &draft.job.name).map_err(|error| error.to_string())?;
        Ok(draft)
    }

    fn mail_channel(&self, addresses: &str) -> Option<Channel> {
        let (smtp, from) = (self.options.smtp.clone()?, self.options.mail_from.clone()?);
        let email =
            Email { smtp, from, to: addresses.split(',').map(str::to_owned).collect(), ..Email::default() };
        let name = format!("mail-{}-{}", name_part(&email.to[0]), fingerprint(addresses)).into();
        Some(Channel {
            name,
            namespace: self.blank.namespace.clone(),
            email: Some(email),
            ..Channel::default()
        })
    }

    /// Sends the job's alerts where its mail went, or else keeps the addresses as a label.
    fn address(&mut self, draft: &mut Draft) {
        let addresses: Vec<_> =
            draft.mail_to.split([',', ';']).map(str::trim).filter(|to| !to.is_empty()).collect();
        let addresses = addresses.join(",");
        if addresses.is_empty() {
            return;
        }
        let remedy = match self.mail_channel(&addresses).map(|channel| (channel.validate(), channel)) {
            Some((Ok(()), channel)) => {
                let to = Some(vec![channel.name.to_string()]);
                draft.job.alert = Some(Box::new(Alert { to, no_success_for: None }));
                self.channels.insert(addresses, channel);
                return;
            }
            Some((Err(error), _)) => error.cause,
            None => "give --smtp and --mail-from for an alert channel".to_owned(),
        };
        draft.job.labels.insert("mailto", &addresses);
        draft.note(format!("{addresses} is kept as the label `mailto`, and gets no mail: {remedy}"));
    }

    fn make_name_unique(&mut self, draft: &mut Draft) {
        let wanted = draft.job.name.clone();
        while self.names.contains_key(&draft.job.name) {
            let uses = self.names.entry(wanted.clone()).or_default();
            *uses += 1;
            draft.job.name = format!("{wanted}-{uses}").into();
        }
        self.names.insert(draft.job.name.clone(), 1);
        if draft.job.name != wanted {
            draft
                .note(format!("an earlier job is also named {wanted}; if they are one job, remove this one"));
        }
    }
}

/// Refuses jobs whose text `apply` would not take.
pub fn check_size(bytes: usize) -> Result<()> {
    let most = limits::JOB_FILE_BYTES;
    ensure!(bytes <= most, "the jobs fill more than {} MiB; import fewer at once", most >> 20);
    Ok(())
}
