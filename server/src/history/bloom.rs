//! Which jobs, workers and namespaces a block may hold: a Bloom filter that is wrong about once in a hundred.
//!
//! A key sets a few bits of one word, so adding or asking is one memory access. The filter is built for the worst
//! case and then folded in half while it stays sparse, so a block of ten busy jobs pays for ten keys.
//! These hashes are part of the stored format.

use sched_core::hash::{STEP, mix};
use sched_core::id::JobId;

const BITS_A_KEY: usize = 12;
const BITS_SET: u32 = 5;
/// Three times a power of two folds down to this, and at its largest still fits one page.
const FEWEST_WORDS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Key(u64);

impl Key {
    pub fn job(job: JobId) -> Key {
        Key(job.0)
    }

    pub fn worker(name: &str) -> Key {
        Key(1 << 62 | u64::from(crc32fast::hash(name.as_bytes())))
    }

    pub fn namespace(name: &str) -> Key {
        Key(1 << 63 | u64::from(crc32fast::hash(name.as_bytes())))
    }

    /// The word and the bits. Without the salt, a key that one block mistakes would be mistaken by every block
    /// with the same jobs.
    fn place(self, salt: u64, words: usize) -> (usize, u64) {
        let hash = mix(self.0.wrapping_add(salt.wrapping_mul(STEP)));
        let bits = (0..BITS_SET).fold(0, |bits, bit| bits | 1 << (hash >> (6 * bit) & 63));
        ((((hash >> 32) * words as u64) >> 32) as usize, bits)
    }
}

pub fn build(keys: &[Key], salt: u64) -> Vec<u8> {
    let size = (keys.len() * BITS_A_KEY / 64 / FEWEST_WORDS).next_power_of_two() * FEWEST_WORDS;
    let mut words = vec![0u64; size];
    for key in keys {
        let (word, bits) = key.place(salt, size);
        words[word] |= bits;
    }
    while words.len() > FEWEST_WORDS {
        let folded: Vec<u64> = words.chunks(2).map(|pair| pair[0] | pair[1]).collect();
        if folded.iter().map(|word| word.count_ones() as usize).sum::<usize>() > folded.len() * 64 / 3 {
            break;
        }
        words = folded;
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub fn may_hold(filter: &[u8], key: Key, salt: u64) -> bool {
    let (words, _) = filter.as_chunks();
    let (word, bits) = key.place(salt, words.len());
    words.get(word).is_none_or(|word| u64::from_le_bytes(*word) & bits == bits)
}
