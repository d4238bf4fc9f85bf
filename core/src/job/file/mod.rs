//! Job files, in YAML or JSON.
//!
//! A file is first read into a tree, because three things need more than serde alone can see: `defaults` may
//! come after the jobs, a time without an offset depends on its job's zone, and a fault that validation finds
//! must point at its line. Each job's part of the tree is completed, then decoded by the same serde type as ever.

mod contents;
mod decode;
mod defaults;
mod fault;
mod load;
mod misread;
mod texts;
mod tree;

pub use contents::{JobFile, json_schema};
pub use fault::{Fault, FileError, Place};
pub use load::Loader;
pub use texts::parse_texts;
