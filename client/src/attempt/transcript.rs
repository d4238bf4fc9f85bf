//! An attempt's output, cut to a head and a tail.
//!
//! The head leaves as it is printed. Past the head, only the latest bytes are kept, and they leave when the attempt
//! ends. So an attempt holds a bounded amount of memory and printing never blocks, however much it prints.

use std::collections::VecDeque;
use std::mem;

use sched_core::limits::OUTPUT_BYTES;
use sched_proto::Output;

const HEAD_BYTES: usize = OUTPUT_BYTES / 2;
const TAIL_BYTES: usize = OUTPUT_BYTES - HEAD_BYTES;

#[derive(Default)]
pub(super) struct Transcript {
    printed: u64,
    /// The part of the head that has not been taken.
    head: Vec<u8>,
    tail: VecDeque<u8>,
}

impl Transcript {
    pub fn write(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head_printed()));
        self.printed += bytes.len() as u64;
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(TAIL_BYTES)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(TAIL_BYTES));
        self.tail.extend(rest);
    }

    pub fn take_head(&mut self, fence: u64) -> Option<Output> {
        piece(fence, self.head_printed() as u64, mem::take(&mut self.head))
    }

    pub fn take_tail(&mut self, fence: u64) -> Option<Output> {
        piece(fence, self.printed, mem::take(&mut self.tail).into())
    }

    fn head_printed(&self) -> usize {
        self.printed.min(HEAD_BYTES as u64) as usize
    }
}

fn piece(fence: u64, end: u64, data: Vec<u8>) -> Option<Output> {
    (!data.is_empty()).then(|| Output { fence, offset: end - data.len() as u64, data: data.into() })
}
