//! The Unix user as whom a command runs.

use std::io;
use std::process::Command;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct User {
    pub name: String,
    pub home: String,
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
}

impl User {
    /// The user to change to, or none to stay the worker's own. It blocks while a user is looked up.
    pub fn choose(asked: Option<&str>, allowed: &[String]) -> Result<Option<User>, String> {
        let Some(name) = asked.or(allowed.first().map(String::as_str)) else { return Ok(None) };
        if !allowed.is_empty() && !allowed.iter().any(|allowed| allowed == name) {
            return Err(format!(
                "this worker runs no commands as {name:?}: start it with `--user {name}` too"
            ));
        }
        let user =
            User::look_up(name).ok_or_else(|| format!("this worker's machine has no user {name:?}"))?;
        match geteuid() {
            own if own.as_raw() == user.uid => Ok(None),
            own if own.is_root() => Ok(Some(user)),
            _ => Err(format!("only a worker that runs as root can run a command as {name:?}")),
        }
    }

    /// The system's own tools are asked, as they also know the users of LDAP and the like.
    fn look_up(name: &str) -> Option<User> {
        let ask = |program, option| {
            let output = Command::new(program).args([option, "--", name]).output().ok()?;
            String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
        };
        let (entry, groups) = (ask("getent", "passwd")?, ask("id", "-G")?);
        let [name, _, uid, gid, _, home, ..] = entry.split(':').collect::<Vec<_>>()[..] else { return None };
        let groups = groups.split_whitespace().map(|group| group.parse().ok()).collect::<Option<_>>()?;
        Some(User {
            name: name.into(),
            home: home.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            groups,
        })
    }

    /// A function that makes the calling thread this user. It allocates nothing, so it may run after a fork.
    pub fn becoming(&self) -> impl Fn() -> io::Result<()> + use<> {
        let groups: Vec<Gid> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        move || {
            set_thread_groups(&groups)?;
            set_thread_gid(gid)?;
            Ok(set_thread_uid(uid)?)
        }
    }
}
