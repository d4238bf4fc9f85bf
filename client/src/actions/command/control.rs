//! The named pipe, `$SCHED_CONTROL`, through which a command saves checkpoints, tells progress and returns params.
//!
//! It takes lines. A pipe with lines, unlike a file, can never be read half-written, and any process of the command
//! can open it by name, in any language.

use std::io;
use std::path::Path;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use sched_core::limits::VALUE_BYTES;
use tokio::net::unix::pipe::{OpenOptions, Receiver, Sender};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::attempt::Attempt;
use crate::handler::returning_text;
use crate::protocol::Ending;

/// Room for the largest value and its word.
const LINE_BYTES: usize = VALUE_BYTES + 64;

pub(super) struct Control {
    lines: FramedRead<Receiver, AnyDelimiterCodec>,
    /// One checkpoint is saved at a time, and only the newest waits for its turn.
    saving: Option<BoxFuture<'static, ()>>,
    waiting: Option<String>,
    success: Ending,
}

impl Control {
    /// The pipe stays open between the command's writes for as long as the sender is kept.
    pub fn open(path: &Path) -> io::Result<(Control, Sender)> {
        let receiver = OpenOptions::new().open_receiver(path)?;
        let lines = FramedRead::new(
            receiver,
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LINE_BYTES),
        );
        let control =
            Control { lines, saving: None, waiting: None, success: Ending::Succeeded(String::new()) };
        Ok((control, OpenOptions::new().open_sender(path)?))
    }

    /// Takes lines until every writer has gone.
    pub async fn listen(&mut self, attempt: &Attempt) {
        let mut failed = false;
        loop {
            if self.saving.is_none() {
                self.saving = self.waiting.take().map(|checkpoint| save(attempt.clone(), checkpoint).boxed());
            }
            let line = tokio::select! {
                Some(()) = OptionFuture::from(self.saving.as_mut()) => {
                    self.saving = None;
                    continue;
                }
                line = self.lines.next() => line,
            };
            let taken = match line {
                Some(Ok(line)) => self.take(attempt, &line),
                Some(Err(_)) => {
                    failed = true;
                    Err(format!("it is longer than the limit of {VALUE_BYTES} bytes"))
                }
                // The reader pauses once after an error, and then goes on with the next line.
                None if std::mem::take(&mut failed) => Ok(()),
                None => return,
            };
            if let Err(reason) = taken {
                let reason = format!("a line to $SCHED_CONTROL was not taken: {reason}");
                attempt.log(&reason);
                self.success = Ending::Failed(reason);
            }
        }
    }

    /// How the attempt ends if the command succeeds.
    pub fn success(self) -> Ending {
        self.success
    }

    /// Sees the last checkpoint off.
    pub fn send_last_checkpoint(&mut self, attempt: &Attempt) {
        // Each is in the outbox, ahead of the result, after its first poll; there is no need to wait for the answer.
        self.saving.take().and_then(FutureExt::now_or_never);
        self.waiting.take().and_then(|checkpoint| save(attempt.clone(), checkpoint).now_or_never());
    }

    fn take(&mut self, attempt: &Attempt, line: &[u8]) -> Result<(), String> {
        let line = str::from_utf8(line).ok().filter(|line| !line.contains('\0')).ok_or("it is not text")?;
        let line = line.trim_end_matches('\r');
        match line.split_once(' ').unwrap_or((line, "")) {
            ("", "") => {}
            ("checkpoint", text) if text.len() <= VALUE_BYTES => self.waiting = Some(text.into()),
            ("progress", numbers) => match numbers.split_whitespace().map(str::parse).collect::<Vec<_>>()[..]
            {
                [Ok(done)] => attempt.progress(done, 0),
                [Ok(done), Ok(total)] => attempt.progress(done, total),
                _ => return Err("write `progress DONE [TOTAL]` with whole numbers".into()),
            },
            ("return", json) if matches!(self.success, Ending::Succeeded(_)) => {
                self.success = returning_text(json.as_bytes());
            }
            ("return", _) => {}
            _ => {
                return Err(
                    "write `checkpoint TEXT`, `progress DONE [TOTAL]` or `return JSON`, within 64 KiB".into(),
                );
            }
        }
        Ok(())
    }
}

/// A checkpoint is refused only when the lease is lost, and then the command is being stopped anyway.
async fn save(attempt: Attempt, checkpoint: String) {
    _ = attempt.save_checkpoint(checkpoint).await;
}
