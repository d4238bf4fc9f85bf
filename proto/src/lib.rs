//! The gRPC protocol of schedd, generated from the commented files in `proto/`.

mod csv;
mod json;

pub use csv::csv_cell;

tonic::include_proto!("sched.v1");

/// What the nodes of a cluster say to each other.
#[doc(hidden)]
pub mod peer {
    tonic::include_proto!("sched.peer.v1");
}

/// The public `.proto` files as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The name of each call of the admin service, with its comment.
pub const ADMIN_CALLS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/admin_calls.rs"));

/// The largest message of the admin service, in either direction.
pub const ADMIN_MESSAGE_BYTES: usize = 128 << 20;

/// The names of the admin service's metadata, which are also its HTTP headers.
pub mod header {
    /// The request id, which makes a retried call act once.
    pub const REQUEST_ID: &str = "idempotency-key";
    /// A failed call's stable code.
    pub const CODE: &str = "sched-code";
    /// The name of the job at fault. It is binary metadata, since a name may be in any script.
    pub const JOB: &str = "sched-job-bin";
    /// With the value `true`, the node answers a read from its own copy, which may be behind.
    pub const LOCAL: &str = "sched-local";
    /// The addresses that the caller can reach, separated by commas. A follower redirects to a leader among them.
    pub const ENDPOINTS: &str = "sched-endpoints";
    /// In a redirect, the leader's address. In a call, the leader that the caller was last told of: a follower then
    /// waits up to a second for news of another before it names that one again.
    pub const LEADER: &str = "sched-leader";
}
