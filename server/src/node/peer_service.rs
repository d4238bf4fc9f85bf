//! The Peers service: the answering side of `peers`.

use std::io;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use sched_proto::peer::peers_server::{Peers, PeersServer};
use sched_proto::peer::{self, HistoryChunk, IndexRange, NodeReport, ProbeRequest, SnapshotPiece};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::Cluster;
use crate::halt::{REPLACE, disk_failure, halt};
use crate::peers::{MESSAGE_BYTES, Refusal};
use crate::raft::{Snapshot, Types, codec, snapshots};

pub const PATH: &str = "/sched.peer.v1.Peers/";

type Reply<T> = Result<Response<T>, Status>;

pub fn service(cluster: Cluster) -> InterceptedService<PeersServer<Service>, Service> {
    let service = Service(cluster);
    InterceptedService::new(
        PeersServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES),
        service,
    )
}

#[derive(Clone)]
pub struct Service(Cluster);

/// It runs before any of the request's body is read.
impl Interceptor for Service {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        match self.0.links().directory().identity().admit(request.metadata()) {
            Ok(()) => Ok(request),
            Err(refusal @ Refusal::Stranger) => Err(Status::unauthenticated(refusal.to_string())),
            Err(refusal @ Refusal::OtherNode(_)) => Err(Status::unavailable(refusal.to_string())),
            Err(refusal @ Refusal::Forgotten) => {
                halt(format_args!("{refusal}, so it must not vote; {REPLACE}"))
            }
        }
    }
}

#[tonic::async_trait]
impl Peers for Service {
    type AppendStream = BoxStream<'static, Result<peer::AppendReply, Status>>;
    type ExportHistoryStream = ReceiverStream<Result<HistoryChunk, Status>>;

    async fn append(&self, request: Request<Streaming<peer::AppendRequest>>) -> Reply<Self::AppendStream> {
        let decode = |request| {
            let newer = |error| {
                halt(format_args!(
                    "the leader sent an entry that this version cannot read ({error}); upgrade it"
                ))
            };
            codec::decode_append(request).unwrap_or_else(newer)
        };
        let requests =
            request.into_inner().scan((), move |(), request| future::ready(request.ok().map(decode)));
        let results = self.0.raft().stream_append(requests).take_until(self.0.stopping().cancelled_owned());
        Ok(Response::new(
            results.map(|result| result.map(codec::encode_append_result).map_err(failed)).boxed(),
        ))
    }

    async fn request_vote(&self, request: Request<peer::VoteRequest>) -> Reply<peer::VoteReply> {
        let request = request.into_inner();
        let ask = VoteRequest::<Types> {
            vote: codec::decode_vote(codec::required(request.vote)?),
            last_log_id: request.last.map(codec::decode_id),
            leadership_transfer_from: request.transfer_from.map(codec::decode_vote),
        };
        // The candidate may be the only node left that remembers how far this one had got.
        let candidate = ask.vote.leader_id.node_id;
        self.0.meet(candidate).await;
        if !self.0.may_vote_for(candidate, request.last.map_or(0, |last| last.index)) {
            return Err(Status::unavailable("one of the two nodes has lost part of its log"));
        }
        let raft = self.0.raft();
        let answer =
            if request.pre_vote { raft.pre_vote(ask).await } else { raft.vote(ask).await }.map_err(failed)?;
        let (vote, last) = (Some(codec::encode_vote(answer.vote)), answer.last_log_id.map(codec::encode_id));
        Ok(Response::new(peer::VoteReply { vote, granted: answer.vote_granted, last }))
    }

    async fn install_snapshot(&self, request: Request<Streaming<SnapshotPiece>>) -> Reply<peer::Vote> {
        let (mut pieces, machine) = (request.into_inner(), self.0.machine().clone());
        let vote = codec::decode_vote(codec::required(pieces.message().await?.and_then(|piece| piece.vote))?);
        let scratch = spawn_blocking(move || machine.snapshots().scratch()).await.map_err(failed)?;
        let mut file = tokio::fs::File::from_std(on_disk(scratch));
        while let Some(piece) = pieces.message().await? {
            on_disk(file.write_all(&piece.data).await);
        }
        on_disk(file.flush().await);
        let file = file.into_std().await;
        let check = move || snapshots::verify(&file).map(|meta| Snapshot { meta, snapshot: file });
        let snapshot = spawn_blocking(check).await.map_err(failed)??;
        let answer = self.0.raft().install_full_snapshot(vote, snapshot).await.map_err(failed)?;
        Ok(Response::new(codec::encode_vote(answer.vote)))
    }

    async fn transfer_leader(&self, request: Request<peer::TransferRequest>) -> Reply<peer::Nothing> {
        let peer::TransferRequest { from, to, last } = request.into_inner();
        let from = codec::decode_vote(codec::required(from)?);
        let request = TransferLeaderRequest::new(from, to, last.map(codec::decode_id));
        self.0.raft().handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
        Ok(Response::new(peer::Nothing {}))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Reply<NodeReport> {
        let ProbeRequest { id, address } = request.into_inner();
        if !address.is_empty() {
            self.0.links().directory().announce(id, address);
        }
        Ok(Response::new(self.0.report()))
    }

    async fn export_history(&self, request: Request<IndexRange>) -> Reply<Self::ExportHistoryStream> {
        let (IndexRange { start, end }, history) = (request.into_inner(), self.0.history().clone());
        let chunks =
            spawn_blocking(move || history.export(start..end)).await.map_err(failed)?.map_err(failed)?;
        let (sender, stream) = mpsc::channel(2);
        let mut chunks = chunks.map(|chunk| chunk.map(|data| HistoryChunk { data }).map_err(failed));
        spawn_blocking(move || chunks.all(|chunk| sender.blocking_send(chunk).is_ok()));
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

fn failed(cause: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("{cause:#}"))
}

fn on_disk<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|error| halt(disk_failure(error)))
}
