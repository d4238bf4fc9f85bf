//! The checksum that follows every stored part of the log.

use std::io;

pub fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub fn unseal(value: &[u8]) -> io::Result<&[u8]> {
    match value.split_last_chunk() {
        Some((bytes, crc)) if crc32fast::hash(bytes) == u32::from_le_bytes(*crc) => Ok(bytes),
        _ => Err(io::Error::other("a checksum in the log is wrong")),
    }
}
