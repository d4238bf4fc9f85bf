//! What a run's attempts printed.
//!
//! Pieces of different attempts arrive mixed and may end mid-line, so each attempt's text is held until its line
//! ends. A broken stream is resumed, on any node, from the last byte read of each attempt.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use sched_client::proto::{GetRunRequest, LogPiece, ReadLogsRequest, Run};
use sched_client::{Admin, AdminError};

use crate::exit::is_outage;
use crate::output::{self, Tone, text};
use crate::session::Session;

const RESUME_PAUSE: Duration = Duration::from_millis(200);
/// Streams in a row that may break without giving anything.
const RESUMES_MAX: u32 = 50;

#[derive(clap::Args)]
pub struct Args {
    id: u64,
    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Only this shard's
    #[arg(long)]
    shard: Option<u32>,
    /// The exact bytes, with no labels and with control characters left in
    #[arg(long)]
    raw: bool,
}

pub async fn print(args: Args, patience: Duration, session: &Session) -> Result<()> {
    let run = session.admin()?.get_run(GetRunRequest { id: args.id, wait_ms: 0 }).await?;
    let form = match (session.json(), args.raw) {
        (true, _) => Form::Json,
        (false, true) => Form::Raw,
        (false, false) => Form::Lines,
    };
    let mut reader = Reader { form, shard: args.shard, ..Reader::beside(&run, false) };
    let admin = if args.follow { session.admin()?.with_patience(patience) } else { session.admin()?.clone() };
    reader.copy(&admin, args.follow).await?;
    if reader.attempts.is_empty() && !session.json() {
        let is_open = !args.follow && matches!(&*run.state, "waiting" | "running");
        output::note(format!("Run {} has no output{}.", run.id, if is_open { " yet" } else { "" }));
    }
    Ok(())
}

#[derive(PartialEq)]
enum Form {
    Lines,
    Raw,
    /// An object to a line for each piece.
    Json,
}

pub struct Reader {
    run: u64,
    shard: Option<u32>,
    sharded: bool,
    form: Form,
    to_stderr: bool,
    /// Attempts up to this fence are passed over.
    after_fence: u64,
    /// By fence.
    attempts: BTreeMap<u64, Position>,
}

#[derive(Default)]
struct Position {
    label: String,
    offset: u64,
    unfinished_line: Vec<u8>,
}

impl Reader {
    pub fn beside(run: &Run, to_stderr: bool) -> Reader {
        let sharded = run.shard_count != 1;
        Reader {
            run: run.id,
            shard: None,
            sharded,
            form: Form::Lines,
            to_stderr,
            after_fence: 0,
            attempts: BTreeMap::new(),
        }
    }

    pub fn after_fence(self, after_fence: u64) -> Reader {
        Reader { after_fence, ..self }
    }

    /// Prints the output so far, or with `follow` until the run ends.
    pub async fn copy(&mut self, admin: &Admin, follow: bool) -> Result<()> {
        let mut resumes = 0;
        loop {
            let after: Vec<_> =
                self.attempts.iter().map(|(fence, at)| format!("{fence}:{}", at.offset)).collect();
            let request = ReadLogsRequest { id: self.run, shard: self.shard, follow, after: after.join(",") };
            let mut stream = admin.read_logs(request).await?;
            let broken = loop {
                match stream.message().await {
                    Ok(Some(piece)) if piece.fence <= self.after_fence => {}
                    Ok(Some(piece)) => {
                        let printed = self.take(&piece)?;
                        self.write(&printed)?;
                        resumes = 0;
                    }
                    Ok(None) => {
                        let rest: String = self.attempts.values_mut().map(Position::finish_line).collect();
                        return self.write(rest.as_bytes());
                    }
                    Err(status) => break anyhow::Error::from(AdminError::from(status)),
                }
            };
            resumes += 1;
            if !is_outage(&broken) || resumes > RESUMES_MAX {
                return Err(broken);
            }
            tokio::time::sleep(RESUME_PAUSE).await;
        }
    }

    /// What to print for a piece.
    fn take(&mut self, piece: &LogPiece) -> Result<Vec<u8>> {
        let sharded = self.sharded && self.shard.is_none();
        let paint = if self.to_stderr { Tone::on_stderr } else { Tone::on_stdout };
        let position = self.attempts.entry(piece.fence).or_insert_with(|| Position {
            label: label(piece, sharded || piece.step > 0 && piece.shard > 0)
                .map(|label| paint(Tone::Faint, &label))
                .unwrap_or_default(),
            ..Position::default()
        });
        position.offset = piece.offset + piece.data.len() as u64;
        let cut = format!("... {} of output were not kept ...", text::bytes(piece.cut_bytes));
        match self.form {
            Form::Json => return Ok((output::json(piece, false)? + "\n").into()),
            Form::Raw if piece.cut_bytes > 0 => {
                return Ok([format!("\n{cut}\n").as_bytes(), &piece.data].concat());
            }
            Form::Raw => return Ok(piece.data.to_vec()),
            Form::Lines => {}
        }
        let mut printed = String::new();
        if piece.cut_bytes > 0 {
            printed = format!("{}{}{cut}\n", position.finish_line(), position.label);
        }
        for part in piece.data.split_inclusive(|&byte| byte == b'\n') {
            position.unfinished_line.extend(part);
            if part.ends_with(b"\n") {
                printed += &position.finish_line();
            }
        }
        Ok(printed.into())
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        if self.to_stderr { Ok(io::stderr().write_all(bytes)?) } else { output::print(bytes) }
    }
}

impl Position {
    fn finish_line(&mut self) -> String {
        let line =
            text::lines(&uncoloured(&String::from_utf8_lossy(&std::mem::take(&mut self.unfinished_line))));
        if line.is_empty() { line } else { format!("{}{}\n", self.label, line.trim_suffix('\n')) }
    }
}

/// Drops colour codes, which many programs print and which would only be clutter when spelt out.
fn uncoloured(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |plain, part| {
        match part.trim_start_matches(|code: char| code.is_ascii_digit() || code == ';').strip_prefix('m') {
            Some(rest) => plain + rest,
            None => plain + "\x1b[" + part,
        }
    })
}

/// Says whose line it is, unless it is the only one's that it could be.
fn label(piece: &LogPiece, sharded: bool) -> Option<String> {
    let parts = [
        ("step", piece.step, piece.step > 0),
        ("shard", piece.shard, sharded),
        ("attempt", piece.attempt, piece.attempt > 1),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|part| part.2).map(|(what, number, _)| format!("{what} {number}")).collect();
    (!parts.is_empty()).then(|| format!("[{}] ", parts.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_pieces_make_whole_lines() {
        let mut reader = Reader::beside(&Run { shard_count: 2, ..Run::default() }, false);
        let word = "备".as_bytes();
        let pieces: [(u32, u64, &[u8]); 5] = [
            (0, 0, &word[..1]),
            (1, 0, b"\x1b[1;31mone\x1b[m\r\n\ntw"),
            (0, 0, &word[1..]),
            (0, 0, b"\x1b[2J\n"),
            (1, 2048, b"end\n"),
        ];
        let mut printed = Vec::new();
        for (shard, cut_bytes, data) in pieces {
            let data = data.to_vec().into();
            let piece =
                LogPiece { fence: shard.into(), shard, attempt: 1, cut_bytes, data, ..LogPiece::default() };
            reader.attempts.entry(piece.fence).or_default().label = format!("{shard}|");
            printed.extend(reader.take(&piece).unwrap());
        }
        let expected = "1|one\n1|\n0|备\\u{1b}[2J\n1|tw\n1|... 2.00 KiB of output were not kept ...\n1|end\n";
        assert_eq!(String::from_utf8(printed).unwrap(), expected);
    }
}
