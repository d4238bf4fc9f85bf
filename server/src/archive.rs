//! The file format of snapshots and backups. A backup is a snapshot with history after it.
//!
//! After the magic come frames: a kind, a length, the body and a CRC-32. Each CRC starts from the one before it and
//! the last frame is an end mark, so a frame that is changed, dropped or moved is noticed, and so is a file cut short.

use std::io::{self, Read, Write};

use prost::Message;
use sched_core::state::{SnapshotReader, State};
use sched_proto::peer::SnapshotHeader;

const MAGIC: &[u8] = b"schedd\0";
/// The byte after the magic. Nothing after it is read unless it is this.
const FORMAT: u8 = b'1';
/// The state's items are gathered into blocks of about this size, and each block is compressed.
const BLOCK_BYTES: usize = 256 << 10;
/// LZ4 cannot do better than this, so a block that claims to is not believed.
const MAX_COMPRESSION: usize = 256;

const HEADER: u8 = 1;
const STATE: u8 = 2;
const HISTORY: u8 = 3;
const END: u8 = 4;

pub struct Writer<W> {
    out: W,
    crc: u32,
}

impl<W: Write> Writer<W> {
    /// Writes everything that comes before history.
    pub fn begin(mut out: W, header: &SnapshotHeader, state: &State) -> io::Result<Writer<W>> {
        out.write_all(&[MAGIC, &[FORMAT]].concat())?;
        let mut writer = Writer { out, crc: 0 };
        writer.frame(HEADER, &header.encode_to_vec())?;
        let (mut items, mut block) = (state.snapshot().peekable(), Vec::new());
        while let Some(item) = items.next() {
            block.extend((item.len() as u32).to_le_bytes());
            block.extend(item);
            if block.len() >= BLOCK_BYTES || items.peek().is_none() {
                writer.frame(STATE, &lz4_flex::block::compress_prepend_size(&block))?;
                block.clear();
            }
        }
        Ok(writer)
    }

    pub fn history(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.frame(HISTORY, chunk)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.frame(END, &[])?;
        self.out.flush()
    }

    fn frame(&mut self, kind: u8, body: &[u8]) -> io::Result<()> {
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes();
        let head = [kind, length[0], length[1], length[2], length[3]];
        self.crc = chain(self.crc, &head, body);
        [&head, body, &self.crc.to_le_bytes()].iter().try_for_each(|part| self.out.write_all(part))
    }
}

/// Checks a whole file without building its state.
pub fn verify(input: impl Read) -> io::Result<SnapshotHeader> {
    walk(input, |_, _| Ok(()))
}

/// Reads a whole file, handing each chunk of history to `history`.
pub fn read(
    input: impl Read,
    mut history: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<(SnapshotHeader, State)> {
    let mut state = SnapshotReader::default();
    let header =
        walk(input, |kind, body| if kind == STATE { read_block(body, &mut state) } else { history(body) })?;
    Ok((header, state.finish()))
}

/// Reads only the chunks of history.
pub fn read_history(input: impl Read, mut history: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    walk(input, |kind, body| if kind == HISTORY { history(body) } else { Ok(()) }).map(drop)
}

fn walk(
    mut input: impl Read,
    mut visit: impl FnMut(u8, &[u8]) -> io::Result<()>,
) -> io::Result<SnapshotHeader> {
    match take(&mut input, MAGIC.len() + 1)?.strip_prefix(MAGIC) {
        Some([FORMAT]) => {}
        Some(other) => {
            let (other, own) = (other.escape_ascii(), FORMAT as char);
            return Err(invalid(&format!(
                "it has format {other}, which needs a newer schedd; this one reads format {own}"
            )));
        }
        None => return Err(invalid("it is not a snapshot or backup of schedd")),
    }
    let (mut crc, mut header) = (0, None);
    loop {
        let head = take(&mut input, 5)?;
        let body = take(&mut input, u32::from_le_bytes([head[1], head[2], head[3], head[4]]) as usize)?;
        crc = chain(crc, &head, &body);
        if take(&mut input, 4)? != crc.to_le_bytes() {
            return Err(invalid("a checksum is wrong"));
        }
        match (head[0], &header) {
            (HEADER, None) => header = Some(SnapshotHeader::decode(&body[..])?),
            (STATE | HISTORY, Some(_)) => visit(head[0], &body)?,
            (END, Some(header)) => return Ok(header.clone()),
            _ => return Err(invalid("it has a part that needs a newer schedd")),
        }
    }
}

fn read_block(body: &[u8], state: &mut SnapshotReader) -> io::Result<()> {
    let (size, compressed) = lz4_flex::block::uncompressed_size(body).map_err(io::Error::other)?;
    let block = lz4_flex::block::decompress(compressed, size.min(body.len() * MAX_COMPRESSION))
        .map_err(io::Error::other)?;
    let mut rest = &block[..];
    while !rest.is_empty() {
        let split = rest
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (item, after) = split.ok_or_else(|| invalid("an item is cut short"))?;
        state.push(item)?;
        rest = after;
    }
    Ok(())
}

/// Memory grows with what is really there, since a damaged length may be huge.
fn take(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(BLOCK_BYTES));
    if input.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(invalid("it is cut short"));
    }
    Ok(bytes)
}

fn chain(previous: u32, head: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(head);
    hasher.update(body);
    hasher.finalize()
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sched_core::event::Setting;

    use super::*;

    fn sample() -> (State, Vec<u8>) {
        let mut state = State::default();
        state.set(Setting { key: "colour".into(), value: Some("blue".into()) });
        let mut file = Vec::new();
        let mut writer = Writer::begin(&mut file, &SnapshotHeader::default(), &state).unwrap();
        writer.history(b"first").unwrap();
        writer.history(b"second").unwrap();
        writer.finish().unwrap();
        (state, file)
    }

    #[test]
    fn gives_back_what_was_written() {
        let (state, file) = sample();
        let mut chunks = Vec::new();
        let keep = |chunk: &[u8]| {
            chunks.push(chunk.to_vec());
            Ok(())
        };
        assert_eq!(read(&file[..], keep).unwrap().1, state);
        assert_eq!(chunks, [&b"first"[..], b"second"]);
    }

    #[test]
    fn notices_every_flipped_bit_and_every_cut() {
        let (_, file) = sample();
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(verify(&damaged[..]).is_err(), "bit {bit}");
            assert!(verify(&file[..bit / 8]).is_err(), "cut at {}", bit / 8);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn arbitrary_bytes_behind_good_checksums_never_panic(bytes: Vec<u8>, depth in 0..3) {
            let item = [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat();
            let body = match depth {
                0 => bytes,
                1 => lz4_flex::block::compress_prepend_size(&bytes),
                _ => lz4_flex::block::compress_prepend_size(&item),
            };
            let mut file = Vec::new();
            let mut writer = Writer::begin(&mut file, &SnapshotHeader::default(), &State::default()).unwrap();
            writer.frame(STATE, &body).unwrap();
            writer.finish().unwrap();
            prop_assert!(verify(&file[..]).is_ok());
            let _ = read(&file[..], |_| Ok(()));
        }
    }
}
