//! Quartz: three JVMs that share one PostgreSQL, each both scheduler and worker.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Fires, System};
use crate::isolation::{self, DRIVERS};
use crate::options::{Shape, SystemName};
use crate::stage::{self, Side, Stage};

const URL: &str = "jdbc:postgresql://127.0.0.1:5432/postgres?user=bench";
const JARS: [&str; 5] = ["quartz2", "postgresql", "HikariCP", "slf4j-api", "slf4j-simple"];
const JVMS: [&str; 3] = ["jvm1", "jvm2", "jvm3"];
/// PostgreSQL is not to be run as root, so root runs it as this user.
const NOBODY: u32 = 65_534;

pub struct Quartz {
    class_path: String,
}

impl Quartz {
    fn java(&self, arguments: &[&str]) -> Command {
        let mut java = Command::new("java");
        java.args([
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            &self.class_path,
            "QuartzNode",
            URL,
        ])
        .args(arguments);
        java
    }
}

/// Runs a copy of the programs, which `nobody` can reach wherever the cache is.
async fn start_postgres(stage: &mut Stage) -> Result<()> {
    let (programs, data) = (stage.path("debian"), stage.path("postgres"));
    let mut copy = Command::new("cp");
    copy.arg("-a").arg(isolation::folder_of(SystemName::Quartz).join("debian")).arg(&programs);
    stage.run(copy).await?;
    let bin = fs::read_dir(programs.join("usr/lib/postgresql"))?
        .next()
        .context("no PostgreSQL")??
        .path()
        .join("bin");
    let user = rustix::process::geteuid().is_root().then_some(NOBODY);
    fs::create_dir(&data)?;
    chown(&data, user, user)?;
    fs::set_permissions(stage.path(""), Permissions::from_mode(0o711))?;
    let program = |name: &str| {
        let mut command = Command::new(bin.join(name));
        command.env("LD_LIBRARY_PATH", super::libraries(&programs)).env("LC_ALL", "C").arg("-D").arg(&data);
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        command
    };
    let mut initdb = program("initdb");
    initdb.args(["--username=bench", "--auth=trust", "--no-sync"]);
    stage.run(initdb).await?;
    // Shared memory that is mapped from the data folder goes with it, even after SIGKILL.
    let settings = ["-k", "", "-c", "max_connections=150", "-c", "dynamic_shared_memory_type=mmap"];
    stage.spawn("postgres", Side::Server, program("postgres").args(settings))
}

impl System for Quartz {
    const GUESS: u32 = 600;
    const CREATES_PER_SECOND: u32 = 700;
    /// Its code is still being compiled for longer.
    const WARM_UP: i64 = 8;

    fn slots(_: &Shape) -> u32 {
        150
    }

    async fn start(stage: &mut Stage, _: &Shape) -> Result<Quartz> {
        start_postgres(stage).await?;
        let jars =
            JARS.map(|jar| stage.path(format!("debian/usr/share/java/{jar}.jar")).display().to_string());
        let quartz = Quartz { class_path: format!(".:{}", jars.join(":")) };
        let mut javac = Command::new("javac");
        javac.args(["-cp", &quartz.class_path, "-d", ".", &format!("{DRIVERS}/QuartzNode.java")]);
        stage.run(javac).await?;
        stage.wait_for("PostgreSQL", async |stage| stage.run(quartz.java(&["tables"])).await).await?;
        for name in JVMS {
            let record = stage.new_record()?;
            stage.spawn(name, Side::Server, quartz.java(&["run"]).arg(record))?;
        }
        for name in JVMS {
            stage.wait_for(name, async |stage| stage.log(name).find("started").context("silence")).await?;
        }
        Ok(quartz)
    }

    async fn create(&self, stage: &mut Stage, jobs: u32, fires: Fires) -> Result<()> {
        // Quartz catches up from a trigger's start, so one that began before creation ended would begin in debt.
        let start_ms = match fires {
            Fires::EverySecond => {
                stage::now_ms() + 3000 + i64::from(jobs) * 1000 / i64::from(Self::CREATES_PER_SECOND)
            }
            Fires::Once(_) => stage::now_ms(),
        };
        stage.run(self.java(&["create", &jobs.to_string(), &fires.cron(), &start_ms.to_string()])).await?;
        stage::sleep_until(start_ms).await;
        Ok(())
    }

    /// It has no leader. The database is not replicated, so what it can outlast is the loss of a JVM.
    async fn leader(&self) -> Result<String> {
        Ok(JVMS[0].into())
    }
}
