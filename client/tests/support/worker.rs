//! A command worker with short times, for tests that signal, freeze and kill a real process. Its arguments are the
//! users as whom it may run commands.

use std::time::Duration;

use sched_client::{CommandWorker, Config};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    sched_client::supervise_if_asked();
    let seconds =
        |name| Ok::<_, Box<dyn std::error::Error>>(Duration::from_secs(std::env::var(name)?.parse()?));
    let settings = CommandWorker::default().expose_env(["EXPOSED"]).users(std::env::args().skip(1));
    let worker = settings.worker(Config::from_env()?).name("tester").cancel_grace(Duration::from_secs(6));
    let worker = worker.lease(seconds("LEASE")?).drain_grace(seconds("DRAIN_GRACE")?);
    Ok(tokio::runtime::Runtime::new()?.block_on(worker.run())?)
}
