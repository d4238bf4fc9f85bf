//! The envelope of every stored value and exported chunk: a CRC-32, a form byte, and a protobuf message.
//!
//! redb verifies its pages only when it repairs a file, so without the checksum a flipped bit would be served as
//! history. New fields can be added to any message; a new form stops an older version rather than being misread.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;

const PLAIN: u8 = 1;
const LZ4: u8 = 2;
/// Below this size compression gains nothing.
const COMPRESS_FROM: usize = 512;
/// No LZ4 block expands by more, so a larger stated size is damage and must not be allocated.
const LZ4_MAX_RATIO: usize = 255;

/// For what does not compress, or is read too often to pay for it.
pub fn pack_plain(message: &impl Message) -> Vec<u8> {
    seal(PLAIN, &message.encode_to_vec())
}

pub fn pack(message: &impl Message) -> Vec<u8> {
    let plain = message.encode_to_vec();
    if plain.len() < COMPRESS_FROM {
        return seal(PLAIN, &plain);
    }
    seal(LZ4, &lz4_flex::block::compress_prepend_size(&plain))
}

fn seal(form: u8, body: &[u8]) -> Vec<u8> {
    let mut packed = [&[0, 0, 0, 0, form], body].concat();
    let checksum = crc32fast::hash(&packed[4..]);
    packed[..4].copy_from_slice(&checksum.to_le_bytes());
    packed
}

pub fn unpack<M: Message + Default>(packed: &[u8]) -> Result<M> {
    let (checksum, rest) = packed.split_first_chunk().context("a history record is cut short")?;
    ensure!(u32::from_le_bytes(*checksum) == crc32fast::hash(rest), "a history record fails its checksum");
    match rest {
        [PLAIN, body @ ..] => Ok(M::decode(body)?),
        [LZ4, body @ ..] => {
            let (size, block) = lz4_flex::block::uncompressed_size(body)?;
            ensure!(size <= block.len() * LZ4_MAX_RATIO, "a history record states an impossible size");
            Ok(M::decode(Bytes::from(lz4_flex::block::decompress(block, size)?))?)
        }
        _ => bail!("a history record has a form that this version does not know; run a newer schedd"),
    }
}

/// The disk that a value of this length takes: redb gives a large one a power of two, and leaves small ones slack.
pub fn footprint(length: usize) -> u64 {
    const ENTRY_BYTES: usize = 48;
    let length = length + ENTRY_BYTES;
    (if length > 2048 { length.next_power_of_two() } else { length * 3 / 2 }) as u64
}
