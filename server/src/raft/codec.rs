//! openraft's types as the messages of `peer.proto`, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};
use openraft::{EntryPayload, StoredMembership};
use sched_proto::peer::{self, append_reply, entry::Payload};

use super::types::{
    Command, Entry, LeaderId, LogId, Member, Membership, Proposal, SnapshotMeta, Types, Vote,
};

pub fn encode_vote(vote: Vote) -> peer::Vote {
    peer::Vote { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
}

pub fn decode_vote(vote: peer::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.node }, committed: vote.committed }
}

pub fn encode_id(id: LogId) -> peer::LogId {
    peer::LogId { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
}

pub fn decode_id(id: peer::LogId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.node }, id.index)
}

pub fn required<T>(field: Option<T>) -> io::Result<T> {
    field.ok_or_else(|| io::Error::other("a message is incomplete, or from a newer version of schedd"))
}

fn encode_membership(membership: &Membership) -> peer::Membership {
    let voters = |ids: &BTreeSet<u64>| peer::Voters { ids: ids.iter().copied().collect() };
    let member = |(&id, member): (&u64, &Member)| peer::Member {
        id,
        address: member.address.clone(),
        incarnation: member.incarnation,
    };
    peer::Membership {
        configs: membership.get_joint_config().iter().map(voters).collect(),
        members: membership.nodes().map(member).collect(),
    }
}

fn decode_membership(membership: peer::Membership) -> io::Result<Membership> {
    let configs = membership.configs.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
    let member = |peer::Member { id, address, incarnation }| (id, Member { address, incarnation });
    let members: BTreeMap<_, _> = membership.members.into_iter().map(member).collect();
    Membership::new(configs, members).map_err(io::Error::other)
}

pub fn encode_entry(entry: &Entry) -> peer::Entry {
    let payload = match &entry.payload {
        EntryPayload::Blank => Payload::Blank(peer::Nothing {}),
        EntryPayload::Membership(membership) => Payload::Membership(encode_membership(membership)),
        EntryPayload::Normal(Command::Batch(proposal)) => Payload::Batch(proposal.bytes.clone()),
        EntryPayload::Normal(Command::Digest) => Payload::Digest(peer::Nothing {}),
    };
    peer::Entry { id: Some(encode_id(entry.log_id)), payload: Some(payload) }
}

pub fn decode_entry(entry: peer::Entry) -> io::Result<Entry> {
    let payload = match required(entry.payload)? {
        Payload::Blank(_) => EntryPayload::Blank,
        Payload::Membership(membership) => EntryPayload::Membership(decode_membership(membership)?),
        Payload::Batch(bytes) => EntryPayload::Normal(Command::Batch(Proposal::received(bytes))),
        Payload::Digest(_) => EntryPayload::Normal(Command::Digest),
    };
    Ok(Entry { log_id: decode_id(required(entry.id)?), payload })
}

pub fn encode_append(request: AppendEntriesRequest<Types>) -> peer::AppendRequest {
    peer::AppendRequest {
        vote: Some(encode_vote(request.vote)),
        previous: request.prev_log_id.map(encode_id),
        entries: request.entries.iter().map(encode_entry).collect(),
        committed: request.leader_commit.map(encode_id),
    }
}

pub fn decode_append(request: peer::AppendRequest) -> io::Result<AppendEntriesRequest<Types>> {
    Ok(AppendEntriesRequest {
        vote: decode_vote(required(request.vote)?),
        prev_log_id: request.previous.map(decode_id),
        entries: request.entries.into_iter().map(decode_entry).collect::<io::Result<_>>()?,
        leader_commit: request.committed.map(decode_id),
    })
}

pub fn encode_append_result(result: AppendResult<Types>) -> peer::AppendReply {
    let result = match result {
        Ok(matched) => matched.map(encode_id).map(append_reply::Result::Matched),
        Err(AppendError::Conflict { log_id, .. }) => Some(append_reply::Result::Conflict(encode_id(log_id))),
        Err(AppendError::HigherVote(vote)) => Some(append_reply::Result::HigherVote(encode_vote(vote))),
    };
    peer::AppendReply { result }
}

pub fn decode_append_result(reply: peer::AppendReply) -> AppendResult<Types> {
    match reply.result {
        None => Ok(None),
        Some(append_reply::Result::Matched(id)) => Ok(Some(decode_id(id))),
        Some(append_reply::Result::Conflict(id)) => {
            Err(AppendError::Conflict { log_id: decode_id(id), hint: None })
        }
        Some(append_reply::Result::HigherVote(vote)) => Err(AppendError::HigherVote(decode_vote(vote))),
    }
}

pub fn encode_meta(meta: &SnapshotMeta) -> peer::SnapshotHeader {
    peer::SnapshotHeader {
        last: meta.last_log_id.map(encode_id),
        membership_id: meta.last_membership.log_id().map(encode_id),
        membership: Some(encode_membership(meta.last_membership.membership())),
    }
}

pub fn decode_meta(header: peer::SnapshotHeader) -> io::Result<SnapshotMeta> {
    let membership = decode_membership(required(header.membership)?)?;
    Ok(SnapshotMeta {
        last_log_id: header.last.map(decode_id),
        last_membership: StoredMembership::new(header.membership_id.map(decode_id), membership),
    })
}
