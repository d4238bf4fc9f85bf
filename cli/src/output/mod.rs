//! Everything that is written to standard output and standard error.
//!
//! Names, messages and logs come from other people. [`text`] makes them harmless, and a [`Table`] does so for
//! every cell, so the only escapes that reach a terminal are our own colours.

mod format;
mod table;
pub mod text;
mod tone;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};
pub use format::{Format, csv_line, json};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use table::{Cell, Table};
pub use tone::Tone;
use tracing_subscriber::EnvFilter;

/// Writes a result. Unlike `print!`, it gives an error when the reader has left.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref())?;
    Ok(stdout.flush()?)
}

/// Tells the person something that is no part of the result.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Sends the log of a long-running command to standard error, filtered by `SCHED_LOG`.
pub fn start_logging() {
    let filter = EnvFilter::try_from_env("SCHED_LOG").unwrap_or_else(|_| "info".into());
    let colour = tone::is_wanted(&io::stderr());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr)
        .with_ansi(colour)
        .init();
}

/// A spinner that shows, on a terminal only, until it is dropped.
pub fn progress(message: impl Into<String>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is well formed");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message.into());
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_finish(ProgressFinish::AndClear)
}

/// The question before something that cannot be undone.
#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Whether there is a question to ask, and someone to answer it.
    pub fn will_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Fails if the person declines. A script is not asked.
    pub fn ask(&self, question: &str) -> Result<()> {
        if !self.will_ask() {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", text::lines(question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("not confirmed, so nothing was changed");
        }
        Ok(())
    }
}
