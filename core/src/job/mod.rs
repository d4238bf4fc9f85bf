//! What a user declares: jobs, and the calendars and alert channels that they share.
//!
//! [`JobSpec`] is one serde type for files, the JSON Schema, the worker library's builder, the wire and the
//! log. Reading it is split in two. *Decoding* checks only shape, is fast, and consults neither cron rules nor
//! zone data, so a replica can decode whatever a leader once accepted. [`JobSpec::validate`] checks meaning,
//! once, before a job is accepted. The stored form spells out every default, so that a later release with other
//! defaults reads the same job.

mod action;
mod builder;
mod calendar;
mod channel;
pub(crate) mod cron;
mod diff;
mod error;
mod file;
mod forms;
mod moment;
pub(crate) mod params;
mod policy;
mod redact;
mod selector;
mod shared;
mod spec;
mod text_map;
mod units;
mod validate;
mod zone;

pub use action::{Action, Command, Fetch, Http, Method, Script, Step};
pub use calendar::{Calendar, DateRange, Weekday};
pub use channel::{Channel, Email, Hook, Target};
pub use diff::{FieldChange, diff};
pub use error::{JobError, nearest};
pub use file::{Fault, FileError, JobFile, Loader, Place, json_schema, parse_texts};
pub(crate) use moment::month_name;
pub use moment::{parse_end_time, parse_time};
pub use params::{Params, ShardParams};
pub use policy::{
    After, Alert, Keep, Misfire, OnLeaseLoss, OnTimeout, Overlap, Resources, Retry, Route, Shards,
};
pub use selector::Selector;
pub use spec::{DEFAULT_NAME, JobSpec};
pub use text_map::TextMap;
pub use units::{parse_cpu, parse_memory};
pub use validate::check_name;
pub use zone::Zone;
