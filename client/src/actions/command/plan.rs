//! What the worker and a supervisor say to each other, as lines of JSON, and how a job becomes a plan.
//!
//! The plan goes through a pipe because it may hold secrets, which arguments would show to every user.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};
use sched_core::job::{Action, Command, JobSpec};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::user::User;
use crate::actions::Executor;
use crate::actions::variables::Variables;
use crate::attempt::Attempt;

/// The worker's variables that every command gets, beside `LC_*`. The rest may be credentials.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"];

/// Everything about one command. It is sent first, with the end of the lease.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<PathBuf>,
    pub stdin: Option<PathBuf>,
    /// None for the worker's own.
    pub user: Option<User>,
    pub memory_bytes: Option<u64>,
    /// The attempt's own files. The supervisor removes them if the worker is no longer there to.
    pub folder: PathBuf,
    pub outlives_lease: bool,
    /// From SIGTERM to SIGKILL, after a cancel and after the end of the lease.
    pub cancel_grace_ms: u64,
    pub lease_grace_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Instruction {
    /// On the boot clock, which all processes share.
    LeaseUntil(u64),
    Stop {
        lease_lost: bool,
    },
}

/// The supervisor's one answer, given when no process of the command is left.
#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Succeeded,
    Failed(String),
    /// It was signalled before it ended. Whatever status it then gave, its work may not be done.
    Stopped,
    NotStarted,
}

pub(super) fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    line
}

impl Plan {
    /// The plan, and the folder that must outlast the command.
    pub async fn prepare(
        executor: &Executor,
        attempt: &Attempt,
        job: &JobSpec,
        variables: &Variables<'_>,
    ) -> Result<(Plan, TempDir), String> {
        let (asked, allowed) = (job.user.clone(), executor.settings.users.clone());
        let choose = move || User::choose(asked.as_deref().map(String::as_str), &allowed);
        let user = tokio::task::spawn_blocking(choose).await.map_err(|error| error.to_string())??;
        let mut env = environment(job, user.as_ref(), variables)?;
        env.extend(attempt.checkpoint().map(|checkpoint| ("SCHED_CHECKPOINT".into(), checkpoint)));
        if let Some(fetch) = &job.fetch {
            let path = executor
                .downloads
                .get(&executor.web, &variables.resolve_url(&fetch.url)?, &fetch.sha256)
                .await?;
            env.insert("SCHED_FETCHED".into(), path.to_string_lossy().into());
        }
        let unwritable = |error| {
            format!("cannot write the attempt's files in {}: {error}", std::env::temp_dir().display())
        };
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("sched-attempt-")
            .permissions(private)
            .tempdir()
            .map_err(unwritable)?;
        let timing = attempt.instance().timing;
        let mut plan = Plan {
            words: Vec::new(),
            workdir: workdir(job, &env)?,
            env,
            stdin: None,
            user,
            memory_bytes: job
                .resources
                .as_ref()
                .map(|resources| resources.memory_bytes)
                .filter(|&bytes| bytes > 0),
            folder: folder.path().into(),
            outlives_lease: attempt.task().outlives_lease,
            // Halves, so that the processes are gone before the attempt is abandoned or its shard moves.
            cancel_grace_ms: timing.cancel_grace.as_millis() / 2,
            lease_grace_ms: timing.margin().as_millis() / 2,
        };
        plan.write_files(job, job.action(attempt.step())).map_err(unwritable)?;
        Ok((plan, folder))
    }

    pub fn control(&self) -> PathBuf {
        self.folder.join("control")
    }

    fn write_files(&mut self, job: &JobSpec, action: Action<'_>) -> io::Result<()> {
        mkfifoat(CWD, self.control(), Mode::RUSR | Mode::WUSR)?;
        self.give_to_user(&self.control())?;
        self.env.insert("SCHED_CONTROL".into(), self.control().to_string_lossy().into());
        self.stdin = job.stdin.as_ref().map(|text| self.write("stdin", text)).transpose()?;
        self.words = match action {
            Action::Command(Command::Shell(line)) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            Action::Command(Command::Args(words)) => words.clone(),
            Action::Script(script) => {
                let path = self.write("script", &script.source)?.to_string_lossy().into();
                script.interpreter.split_whitespace().map(String::from).chain([path]).collect()
            }
            Action::Handler(_) | Action::Http(_) => Vec::new(),
        };
        // The folder stays the worker's, so that the user cannot swap a file in it for a link to one of the worker's.
        if self.user.is_some() {
            fs::set_permissions(&self.folder, Permissions::from_mode(0o711))?;
        }
        Ok(())
    }

    fn write(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        self.give_to_user(&path)?;
        Ok(path)
    }

    fn give_to_user(&self, path: &Path) -> io::Result<()> {
        self.user.as_ref().map_or(Ok(()), |user| chown(path, Some(user.uid), Some(user.gid)))
    }
}

fn environment(
    job: &JobSpec,
    user: Option<&User>,
    variables: &Variables<'_>,
) -> Result<BTreeMap<String, String>, String> {
    let own =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut env: BTreeMap<_, _> =
        own.filter(|(name, _)| INHERITED.contains(&&**name) || name.starts_with("LC_")).collect();
    if let Some(User { name, home, .. }) = user {
        env.extend(
            [("HOME", home), ("USER", name), ("LOGNAME", name)]
                .map(|(name, value)| (name.into(), value.clone())),
        );
    }
    for (name, value) in job.env.iter() {
        env.insert(name.into(), variables.resolve(value)?);
    }
    env.extend(variables.context.iter().map(|(name, value)| (name.to_string(), value.clone())));
    Ok(env)
}

fn workdir(job: &JobSpec, env: &BTreeMap<String, String>) -> Result<Option<PathBuf>, String> {
    let Some(written) = job.workdir.as_deref().map(Path::new) else { return Ok(None) };
    let path = match (written.strip_prefix("~"), env.get("HOME")) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => written.into(),
    };
    if !path.is_dir() {
        return Err(format!("the workdir {} is not a folder on this worker", path.display()));
    }
    Ok(Some(path))
}
