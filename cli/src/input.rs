//! Reading the text of a file that the user names, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use sched_core::limits::JOB_FILE_BYTES;

/// The file's name for messages, and its text. `-` is standard input.
pub fn read(path: &Path) -> Result<(String, String)> {
    let (mut bytes, most) = (Vec::new(), JOB_FILE_BYTES as u64 + 1);
    let (name, read) = if path == "-" {
        ("<stdin>".into(), io::stdin().take(most).read_to_end(&mut bytes))
    } else {
        (
            path.display().to_string(),
            File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
        )
    };
    if read.with_context(|| format!("cannot read {name}"))? > JOB_FILE_BYTES {
        bail!("{name}: a file may have {} MiB at most; split it", JOB_FILE_BYTES >> 20);
    }
    let text = decode(bytes)
        .map_err(|line| anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8"))?;
    Ok((name, text))
}

/// Reads UTF-8, or the marked UTF-16 that Windows tools write. Fails with the line at fault.
fn decode(bytes: Vec<u8>) -> Result<String, usize> {
    match bytes[..] {
        [0xff, 0xfe, ..] => String::from_utf16le(&bytes).map_err(|_| 1),
        [0xfe, 0xff, ..] => String::from_utf16be(&bytes).map_err(|_| 1),
        _ => String::from_utf8(bytes).map_err(|error| {
            error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count()
        }),
    }
}
