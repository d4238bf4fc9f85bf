//! Raft's calls to its peers.
//!
//! There are two connections to each. Entries, snapshots and history take one, and votes, heartbeats and probes the
//! other, so that nothing urgent waits behind megabytes. openraft's suggested deadlines are too short for those
//! megabytes and are not used: keepalive ends the calls to a peer that has stopped answering.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use sched_proto::peer::{self, peers_client::PeersClient};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tonic::Status;

use super::link::{Directory, Link};
use crate::halt::{disk_failure, halt};
use crate::raft::{Member, NodeId, Snapshot, Types, Vote, codec, snapshots};

/// Well above the largest entry and the largest chunk of history.
pub const MESSAGE_BYTES: usize = 256 << 20;
const SNAPSHOT_PIECE_BYTES: usize = 512 << 10;
const VOTE_TIMEOUT: Duration = Duration::from_secs(2);

/// The connections to every peer.
#[derive(Clone)]
pub struct Links {
    directory: Arc<Directory>,
    runtime: Handle,
    peers: Arc<Mutex<BTreeMap<NodeId, Peer>>>,
}

#[derive(Clone)]
pub struct Peer {
    pub urgent: PeersClient<Link>,
    pub bulk: PeersClient<Link>,
}

impl Links {
    pub fn new(directory: Arc<Directory>, runtime: Handle) -> Links {
        Links { directory, runtime, peers: Arc::default() }
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// The runtime that Raft and these connections run on.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub fn peer(&self, id: NodeId) -> Peer {
        let client = || {
            let link = Link::new(self.directory.clone(), id, self.runtime.clone());
            PeersClient::new(link).max_decoding_message_size(MESSAGE_BYTES)
        };
        self.peers.lock().entry(id).or_insert_with(|| Peer { urgent: client(), bulk: client() }).clone()
    }
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Peer {
        self.directory.learn_member(id, member);
        self.peer(id)
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, member: &Member) -> Peer {
        let Peer { urgent, .. } = self.new_client(id, member).await;
        Peer { bulk: urgent.clone(), urgent }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::from_string(cause)
}

impl Peer {
    async fn ask_vote(
        &mut self,
        ask: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = peer::VoteRequest {
            vote: Some(codec::encode_vote(ask.vote)),
            last: ask.last_log_id.map(codec::encode_id),
            transfer_from: ask.leadership_transfer_from.map(codec::encode_vote),
            pre_vote,
        };
        let reply = tokio::time::timeout(VOTE_TIMEOUT, self.urgent.request_vote(request)).await;
        let reply = reply.map_err(unreachable)?.map_err(unreachable)?.into_inner();
        let vote = codec::decode_vote(codec::required(reply.vote).map_err(unreachable)?);
        Ok(VoteResponse::new(vote, reply.last.map(codec::decode_id), reply.granted))
    }

    async fn send_snapshot(&mut self, vote: Vote, file: File) -> Result<Vote, Status> {
        // Asking first spares checking a large file again and again for a peer that is down.
        self.bulk.probe(peer::ProbeRequest::default()).await?;
        let checked = tokio::task::spawn_blocking(move || snapshots::verify(&file).map(|_| file)).await;
        let file = checked.map_err(std::io::Error::from)?.unwrap_or_else(|error| halt(disk_failure(error)));
        let data = stream::unfold(tokio::fs::File::from_std(file), async |mut file| {
            let mut data = Vec::with_capacity(SNAPSHOT_PIECE_BYTES);
            let length = file.read_buf(&mut data).await.unwrap_or_else(|error| halt(disk_failure(error)));
            (length > 0).then(|| (peer::SnapshotPiece { vote: None, data: data.into() }, file))
        });
        let first = peer::SnapshotPiece { vote: Some(codec::encode_vote(vote)), ..Default::default() };
        let reply = self.bulk.install_snapshot(stream::iter([first]).chain(data).boxed()).boxed().await?;
        Ok(codec::decode_vote(reply.into_inner()))
    }
}

type AppendResults<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = File;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let mut results = self.stream_append(stream::iter([request]), option).await?;
        results.next().await.ok_or_else(|| unreachable("it did not answer"))?
    }

    fn stream_append<'a, S>(
        &'a mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'a, Result<AppendResults<'a>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // The connection's task reads `input`, and must stop when openraft drops the results.
        let (reading, dropped) = tokio::sync::oneshot::channel::<()>();
        let requests = input.map(codec::encode_append).take_until(dropped).boxed();
        let replies = self.bulk.append(requests).boxed();
        Box::pin(async move {
            let replies = replies.await.map_err(unreachable)?.into_inner();
            let results = replies.map(move |reply| {
                let _reading = &reading;
                Ok(codec::decode_append_result(reply.map_err(unreachable)?))
            });
            Ok(results.boxed())
        })
    }

    async fn vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, false).await
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = peer::TransferRequest {
            from: Some(codec::encode_vote(*transfer.from_leader())),
            to: *transfer.to_node_id(),
            last: transfer.last_log_id().copied().map(codec::encode_id),
        };
        self.urgent.transfer_leader(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}
