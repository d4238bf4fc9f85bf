//! Generates the gRPC code. protox parses the `.proto` files, so no `protoc` is needed.
//!
//! The messages of `admin.proto` are also the HTTP API's JSON, so they get serde and a JSON Schema.

use std::path::PathBuf;

use protox::prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use tonic_prost_build::Builder;

const ADMIN: &str = "sched/v1/admin.proto";
const PUBLIC: [&str; 2] = [ADMIN, "sched/v1/worker.proto"];
/// Their JSON is not an object, and is written by hand in `src/json.rs`.
const HAND_WRITTEN: [&str; 2] = ["Time", "Json"];
/// Lists that only some calls fill. An empty one would read as "there are none".
const ON_REQUEST: [&str; 3] = ["sched.v1.Run.shards", "sched.v1.Run.trace", "sched.v1.Job.next_fires"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_files(PUBLIC)?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let admin = compiler.descriptor_pool().get_file_by_name(ADMIN).ok_or("admin.proto was not compiled")?;
    std::fs::write(out.join("admin_calls.rs"), calls_with_comments(&admin))?;
    let builder = admin
        .messages()
        .filter(|message| !HAND_WRITTEN.contains(&message.name()))
        .fold(tonic_prost_build::configure().bytes("."), |builder, message| {
            derive_json(builder, &admin, &message)
        });
    builder.compile_fds(compiler.file_descriptor_set())?;
    let peer = protox::compile(["sched/peer/v1/peer.proto"], ["proto"])?;
    tonic_prost_build::configure().bytes(".").compile_fds(peer)?;
    Ok(())
}

fn derive_json(builder: Builder, file: &FileDescriptor, message: &MessageDescriptor) -> Builder {
    let path = format!(".{}", message.full_name());
    // A misspelt field of a request must not pass as an omitted one. Replies may gain fields.
    let is_request =
        file.services().any(|service| service.methods().any(|method| method.input() == *message));
    let strictness = if is_request { "#[serde(default, deny_unknown_fields)]" } else { "#[serde(default)]" };
    let derive = "#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]";
    let mut builder = builder.message_attribute(&path, format!("{derive}\n{strictness}"));
    for field in message.fields() {
        let attribute = if field.supports_presence() {
            r#"#[serde(skip_serializing_if = "Option::is_none")]"#
        } else if ON_REQUEST.contains(&field.full_name()) {
            r#"#[serde(skip_serializing_if = "Vec::is_empty")]"#
        } else if field.kind() == Kind::Bytes {
            r#"#[serde(with = "crate::json::lossy_text")] #[schemars(with = "String")]"#
        } else {
            continue;
        };
        builder = builder.field_attribute(format!(".{}", field.full_name()), attribute);
    }
    builder.btree_map(&path)
}

/// A Rust list of each call's name and comment.
fn calls_with_comments(file: &FileDescriptor) -> String {
    let locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let mut calls = Vec::new();
    for service in file.services() {
        for method in service.methods() {
            let location = locations.clone().find(|location| location.path == method.path());
            let words: Vec<&str> =
                location.map_or("", |found| found.leading_comments()).split_whitespace().collect();
            calls.push((method.name().to_owned(), words.join(" ")));
        }
    }
    format!("&{calls:?}")
}
