//! Reading and changing the state. These work on the leader alone, to which the forwarding layer brings requests.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{LinearizableReadError, RaftError};
use sched_core::event::Setting;
use sched_core::message::{Call, Request};
use sched_core::model::Reply;
use sched_core::planner::Presence;
use sched_core::state::State;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::error::ClusterError;
use super::member::Cluster;
use super::settings::number_setting;
use crate::leader::{Deliveries, Ended, Message, Stream, quorum_check};

/// How long a call waits for its turn before it is told that the cluster is busy.
const BUSY_AFTER: Duration = Duration::from_secs(10);
/// What a call counts for in the leader's queue.
const CALL_BYTES: usize = 4 << 10;

impl From<Ended> for ClusterError {
    fn from(_: Ended) -> ClusterError {
        ClusterError::NoLeader
    }
}

/// A worker's stream, counted for as long as it lasts.
pub struct WorkerStream {
    pub reports: Stream,
    pub deliveries: Deliveries,
    _counted: Arc<()>,
}

impl Cluster {
    /// The state, with everything that was acknowledged before the call.
    pub async fn read(&self) -> Result<State, ClusterError> {
        match timeout(BUSY_AFTER, self.0.raft.ensure_linearizable(quorum_check())).await {
            Ok(Ok(_)) => Ok(self.state()),
            Ok(Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_)))) => {
                Err(ClusterError::NoQuorum)
            }
            Ok(Err(_)) => Err(ClusterError::NoLeader),
            Err(_) => Err(ClusterError::Busy),
        }
    }

    /// Has the planner decide a request. A refusal is a reply. When this returns, `state` shows the effect.
    pub async fn call(&self, call: Call) -> Result<Reply, ClusterError> {
        let mailbox = self.0.leader.mailbox()?;
        let room = timeout(BUSY_AFTER, mailbox.room(CALL_BYTES)).await.map_err(|_| ClusterError::Busy)??;
        let (answer, reply) = oneshot::channel();
        mailbox.post(Message::Call(Box::new(call), answer), Some(room))?;
        reply.await.map_err(|_| ClusterError::OutcomeUnknown)?.ok_or(ClusterError::NoLeader)
    }

    /// What only the leader knows about each worker.
    pub async fn presence(&self) -> Result<Vec<Presence>, ClusterError> {
        let ask = async {
            let (mailbox, (answer, presence)) = (self.0.leader.mailbox()?, oneshot::channel());
            mailbox.post(Message::Presence(answer), Some(mailbox.room(CALL_BYTES).await?))?;
            presence.await.map_err(|_| ClusterError::NoLeader)
        };
        timeout(BUSY_AFTER, ask).await.map_err(|_| ClusterError::Busy)?
    }

    /// Takes this node's wall clock to be right as it reads now, even though it has leapt.
    pub async fn trust_clock(&self) -> Result<(), ClusterError> {
        self.read().await?;
        self.0.clock.trust();
        Ok(())
    }

    pub(crate) fn open_stream(&self) -> Result<WorkerStream, ClusterError> {
        let (reports, deliveries) = self.0.leader.mailbox()?.open_stream()?;
        Ok(WorkerStream { reports, deliveries, _counted: self.0.worker_streams.clone() })
    }

    /// Writes a number of the cluster's own, provided that it is still as it is in `seen`.
    pub(super) async fn set_number(&self, seen: &State, key: &str, number: u64) -> Result<(), ClusterError> {
        let expected = Setting { key: key.into(), value: seen.settings().get(key).cloned() };
        self.set(vec![expected], vec![number_setting(key, number)]).await
    }

    /// Writes the server's own bookkeeping, if each expected setting is as given. The audit trail leaves it out.
    pub async fn set(&self, expect: Vec<Setting>, write: Vec<Setting>) -> Result<(), ClusterError> {
        let request = Request::Set { expect, write };
        let reply =
            self.call(Call { key: None, fingerprint: 0, by: "schedd".into(), audit: None, request }).await?;
        reply.refusal.map_or(Ok(()), |refusal| Err((*refusal).into()))
    }
}
