//! How nodes reach each other: connections, and Raft's calls over them. The answering side is `node::peer_service`.

mod link;
mod network;

pub use link::{Directory, Identity, Link, Refusal};
pub use network::{Links, MESSAGE_BYTES};
