//! Ids and fences. Each comes from a replicated counter that starts at 1, is never reused, and stays below 2^53
//! so that it survives JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            /// The value that the counter gives after this one.
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

id!(
    /// A job, from its creation to its deletion. A job made again under the same name is another job.
    JobId
);
id!(
    /// A run, or a range of skipped or missed instants.
    RunId
);
id!(
    /// A worker process, for as long as its lease is renewed.
    WorkerId
);
id!(
    /// One attempt. A later attempt at a shard always has a higher fence.
    Fence
);
