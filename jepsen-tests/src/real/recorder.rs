//! The other end of the handlers' socket: it keeps their evidence, is their sink, and springs traps on them.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::fleet::Fleet;
use super::process::{now, sleep};
use super::worker::Note;
use crate::evidence::{Ending, Evidence, Fault, FaultKind, Handler, Receipt, Write};
use crate::work::Sink;

pub struct Recorder {
    pub evidence: Mutex<Evidence>,
    pub fleet: Mutex<Fleet>,
    sink: Mutex<Sink>,
}

impl Recorder {
    pub fn new(evidence: Evidence, fleet: Fleet) -> Arc<Recorder> {
        Arc::new(Recorder { evidence: evidence.into(), fleet: fleet.into(), sink: Mutex::default() })
    }

    pub async fn listen(self: Arc<Self>, listener: UnixListener) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().hear(stream));
        }
    }

    /// Kills the seat's worker, if it has not exited.
    pub fn end_worker(&self, seat: usize) {
        let name = self.fleet.lock().seats[seat].take().map(|seat| seat.name);
        let mut evidence = self.evidence.lock();
        let workers = evidence.workers.iter_mut().filter(|worker| Some(&worker.name) == name.as_ref());
        workers.for_each(|worker| worker.exited = Some(now()));
    }

    async fn hear(self: Arc<Self>, mut stream: UnixStream) -> Result<()> {
        let (reader, mut writer) = stream.split();
        let (mut lines, mut handler) = (BufReader::new(reader).lines(), 0);
        while let Some(line) = lines.next_line().await? {
            let (point, receipt) = self.record(serde_json::from_str(&line)?, &mut handler);
            if let Some(point) = point {
                self.spring(point, handler).await;
            }
            if let Some(receipt) = receipt {
                // A handler that was dropped while it waited has still to be heard out.
                let _ = writer.write_all(format!("{}\n", serde_json::to_string(&receipt)?).as_bytes()).await;
            }
        }
        Ok(())
    }

    /// Gives the point that the handler has reached, if one can die there, and the receipt that it waits for.
    fn record(&self, note: Note, index: &mut usize) -> (Option<FaultKind>, Option<Receipt>) {
        let mut evidence = self.evidence.lock();
        match note {
            Note::Started(handler) => {
                self.sink.lock().claim(&handler.key, handler.fence);
                *index = evidence.handlers.len();
                evidence.handlers.push(handler);
                return (Some(FaultKind::DieBeforeStart), Some(Receipt::Applied));
            }
            Note::Write => {
                let Handler { key, fence, .. } = evidence.handlers[*index].clone();
                let receipt = self.sink.lock().write(&key, fence);
                evidence.writes.push(Write { at: now(), key, fence, receipt });
                return (Some(FaultKind::DieAfterEffect), Some(receipt));
            }
            Note::Ended(at, ending) => {
                evidence.handlers[*index].ended = Some((at, ending));
                return ((ending == Ending::Succeeded).then_some(FaultKind::DieAfterResult), None);
            }
            Note::Saved { checkpoint, sent } => {
                let handler = &mut evidence.handlers[*index];
                (handler.saved, handler.renewed) = (checkpoint, Some(sent));
            }
            Note::Cancelled(at) => evidence.handlers[*index].cancelled = Some(at),
            Note::Stalled { worker, from, until } => {
                evidence.faults.push(Fault {
                    until,
                    worker: Some(worker),
                    ..Fault::new(FaultKind::Stall, from)
                });
            }
        }
        (None, None)
    }

    async fn spring(&self, point: FaultKind, handler: usize) {
        let worker = self.evidence.lock().handlers[handler].worker.clone();
        let Some(seat) = self.fleet.lock().seat_of(&worker) else { return };
        if self.fleet.lock().trap.take_if(|trap| *trap == point).is_none() {
            return;
        }
        if point == FaultKind::DieAfterResult {
            // Time for the result to leave, and seldom for it to be acknowledged.
            sleep(1).await;
        }
        self.end_worker(seat);
        self.fleet.lock().caught = Some((seat, worker));
    }
}
