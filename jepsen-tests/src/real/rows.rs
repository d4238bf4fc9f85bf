//! Reading history through the API.

use anyhow::Result;
use sched_client::Config;
use sched_proto::admin_client::AdminClient;
use sched_proto::{self as proto, ListRunsRequest, header};

use crate::evidence::{Attempt, Params, Run, Shard, word};

/// One node's own copy of all runs, in order of id.
pub async fn local_history(node: &Config) -> Result<Vec<Run>> {
    let client = AdminClient::connect(format!("http://{}", node.endpoints[0])).await?;
    let mut client = client.max_decoding_message_size(proto::ADMIN_MESSAGE_BYTES);
    let (mut runs, mut next) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = next {
        let mut request = tonic::Request::new(ListRunsRequest {
            attempts: true,
            limit: 10_000,
            cursor,
            ..Default::default()
        });
        request.metadata_mut().insert("authorization", format!("Bearer {}", node.token).parse()?);
        request.metadata_mut().insert(header::LOCAL, "true".parse()?);
        let page = client.list_runs(request).await?.into_inner();
        runs.extend(page.runs.into_iter().map(run));
        next = page.next_cursor;
    }
    runs.reverse();
    Ok(runs)
}

pub fn run(run: proto::Run) -> Run {
    let millis = |time: Option<proto::Time>| time.map(|time| time.unix_ms);
    let attempt = |attempt: proto::Attempt| Attempt {
        fence: attempt.fence,
        worker: attempt.worker,
        cause: word(&attempt.cause),
        outcome: word(&attempt.outcome),
        expired: Attempt::tells_of_expiry(attempt.message.as_deref()),
        handed_back: Attempt::tells_of_hand_back(attempt.message.as_deref()),
        started: millis(attempt.started_at).unwrap_or_default(),
        ended: millis(attempt.ended_at),
    };
    let shard = |proto::Shard { step, shard, attempts, .. }| Shard {
        step,
        shard,
        attempts: attempts.into_iter().map(attempt).collect(),
    };
    Run {
        id: run.id,
        job: run.job,
        job_id: run.job_id,
        version: run.version,
        instant: millis(run.scheduled_at).unwrap_or_default(),
        range: millis(run.last_scheduled_at).map(|last| (last, run.count)),
        cause: word(&run.cause),
        state: word(&run.state),
        reason: run.reason.as_deref().map(word),
        trigger: run.trigger,
        call: run.params.and_then(|params| Params::parse(&params.text).call),
        parent: run.parent,
        blocked_by: run.blocked_by,
        reopened: run.reopened,
        opened: millis(run.opened_at.or(run.ended_at)).unwrap_or_default(),
        ended: millis(run.ended_at),
        shards: run.shards.into_iter().map(shard).collect(),
    }
}
