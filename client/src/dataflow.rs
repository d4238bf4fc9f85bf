//! Handlers that fetch a batch, process it, and perhaps go round again.

use crate::attempt::{Attempt, Interrupted};
use crate::handler::HandlerResult;

/// Work that comes in batches. Register it with [`Worker::dataflow`](crate::Worker::dataflow).
///
/// A cancel or a drain stops it between batches. Save a checkpoint at the end of `process` and read it in `fetch`,
/// and the shard's next attempt goes on from there.
///
/// ```
/// use sched_client::testing::TestAttempt;
/// use sched_client::{Attempt, Batches, Dataflow, HandlerResult};
///
/// struct Numbers;
///
/// impl Dataflow for Numbers {
///     type Item = u32;
///
///     async fn fetch(&self, attempt: &Attempt) -> HandlerResult<Vec<u32>> {
///         let last: u32 = attempt.checkpoint().map_or(Ok(0), |text| text.parse())?;
///         Ok((last + 1..=5).take(2).collect())
///     }
///
///     async fn process(&self, attempt: &Attempt, batch: Vec<u32>) -> HandlerResult {
///         attempt.log(format!("{batch:?}"));
///         Ok(attempt.save_checkpoint(batch[batch.len() - 1].to_string()).await?)
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let test = TestAttempt::job("numbers").checkpoint("2").start();
/// Batches::UntilEmpty.run(&Numbers, &test.attempt()).await.unwrap();
/// assert_eq!(test.take_output(), "[3, 4]\n[5]\n");
/// # }
/// ```
pub trait Dataflow: Send + Sync + 'static {
    /// What a batch is made of.
    type Item: Send;

    /// The next batch for this shard, or an empty one when there is nothing to do.
    fn fetch(&self, attempt: &Attempt) -> impl Future<Output = HandlerResult<Vec<Self::Item>>> + Send;

    /// Handles a batch, which is never empty.
    fn process(
        &self,
        attempt: &Attempt,
        batch: Vec<Self::Item>,
    ) -> impl Future<Output = HandlerResult> + Send;
}

/// How many batches one attempt takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Batches {
    /// One batch, or none if there is nothing to do.
    One,
    /// Batches until a fetch finds nothing.
    UntilEmpty,
}

impl Batches {
    /// Runs one attempt of a dataflow.
    pub async fn run(self, flow: &impl Dataflow, attempt: &Attempt) -> HandlerResult {
        loop {
            let batch = flow.fetch(attempt).await?;
            if batch.is_empty() {
                return Ok(());
            }
            // A fetch may have claimed its items, so a batch once fetched is always processed.
            flow.process(attempt, batch).await?;
            if self == Batches::One {
                return Ok(());
            }
            // Work may be left, so this is no success: the shard is handed back.
            if attempt.is_cancelled() || attempt.is_draining() {
                return Err(Interrupted.into());
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
