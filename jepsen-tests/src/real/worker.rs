//! The worker process of a trial, on the worker library. Its handlers tell the harness what they do, a line of
//! JSON at a time over a socket, so that the evidence outlives them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sched_client::{Attempt, Config, HandlerResult, Interrupted};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;

use super::process::{next_stall, now, sleep};
use crate::evidence::{CANCEL_GRACE, COMMON, Ending, Handler, Ms, Params, RARE, Receipt, SPECIAL, Worker};
use crate::work::Plan;

/// What the process is started with.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub worker: Worker,
    pub endpoints: Vec<String>,
    pub socket: PathBuf,
    pub drain_grace: Ms,
}

/// Each attempt has a connection, which begins with `Started`. That and `Write` are answered with a receipt.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Started(Handler),
    /// A checkpoint that was sent no sooner than this was confirmed.
    Saved {
        checkpoint: u32,
        sent: Ms,
    },
    Cancelled(Ms),
    Write,
    Ended(Ms, Ending),
    /// The process did not run in this time.
    Stalled {
        worker: String,
        from: Ms,
        until: Ms,
    },
}

struct Line {
    stream: BufReader<UnixStream>,
    /// What to tell when this is dropped, which also happens to a handler that shutdown gives up on.
    ending: Option<Ending>,
}

/// Works until SIGTERM, with the token in `SCHED_TOKEN`.
pub async fn work(brief: &str) -> Result<()> {
    let Brief { worker, endpoints, socket, drain_grace } = serde_json::from_str(brief)?;
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(1);
    });
    let (line, name) = (Line::open(&socket).await?, worker.name.clone());
    tokio::spawn(async move {
        while let (from, until) = next_stall().await
            && line.tell(&Note::Stalled { worker: name.clone(), from, until }).is_ok()
        {}
    });
    let millis = |millis: Ms| Duration::from_millis(millis as u64);
    let handler = move |attempt| handle(attempt, socket.clone());
    let mut library = sched_client::Worker::new(Config::new(endpoints, std::env::var("SCHED_TOKEN")?))
        .name(worker.name)
        .slots(worker.slots)
        .lease(millis(worker.lease))
        .drain_grace(millis(drain_grace))
        .cancel_grace(millis(CANCEL_GRACE))
        .handler(COMMON, handler.clone());
    if let Some(limit) = worker.rare_limit {
        library = library.handler(RARE, handler).limit(RARE, limit);
    }
    if worker.special {
        library = library.label(SPECIAL, "yes");
    }
    Ok(library.run().await?)
}

async fn handle(attempt: Attempt, socket: PathBuf) -> HandlerResult {
    let (work, fence) = (Params::parse(attempt.params_json()).work, attempt.fence());
    let (plan, resumed_from) =
        (Plan::new(work, fence), attempt.checkpoint().map_or(Ok(0), |text| text.parse())?);
    let handler = Handler {
        worker: attempt.worker().into(),
        job: attempt.job().into(),
        tag: work.tag,
        run: attempt.run_id(),
        instant: attempt.scheduled_at().as_millisecond(),
        step: attempt.step(),
        shard: attempt.shard(),
        attempt: attempt.number(),
        fence,
        key: attempt.idempotency_key(),
        ignores_cancel: plan.ignores_cancel,
        started: now(),
        resumed_from,
        ..Handler::default()
    };
    let mut line = Line::open(&socket).await?;
    line.ending = Some(Ending::Interrupted);
    line.ask(&Note::Started(handler)).await?;
    let stopped = async {
        attempt.cancelled().await;
        line.tell(&Note::Cancelled(now()))?;
        if plan.ignores_cancel {
            std::future::pending::<()>().await;
        }
        HandlerResult::Err(Interrupted.into())
    };
    tokio::select! {
        biased;
        stopped = stopped => stopped?,
        worked = work_through(&attempt, plan, resumed_from, &line) => worked?,
    }
    let succeeded = !plan.fails && line.ask(&Note::Write).await? != Receipt::Stale;
    line.ending = Some(if succeeded { Ending::Succeeded } else { Ending::Failed });
    if succeeded { Ok(()) } else { Err("it failed".into()) }
}

async fn work_through(attempt: &Attempt, plan: Plan, resumed_from: u32, line: &Line) -> HandlerResult {
    for checkpoint in resumed_from + 1..plan.pieces {
        sleep(plan.piece).await;
        let sent = now();
        // A checkpoint that is refused comes with the signal to stop.
        if attempt.save_checkpoint(checkpoint.to_string()).await.is_ok() {
            line.tell(&Note::Saved { checkpoint, sent })?;
        }
    }
    sleep(plan.piece).await;
    Ok(())
}

impl Line {
    async fn open(socket: &PathBuf) -> Result<Line> {
        let stream = UnixStream::connect(socket).await?;
        stream.writable().await?;
        Ok(Line { stream: BufReader::new(stream), ending: None })
    }

    /// The socket's buffer has room for all that an attempt says, so this never has to wait.
    fn tell(&self, note: &Note) -> Result<()> {
        self.stream.get_ref().try_write(format!("{}\n", serde_json::to_string(note)?).as_bytes())?;
        Ok(())
    }

    async fn ask(&mut self, note: &Note) -> Result<Receipt> {
        self.tell(note)?;
        let mut answer = String::new();
        self.stream.read_line(&mut answer).await?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.ending.map(|ending| self.tell(&Note::Ended(now(), ending)));
    }
}
