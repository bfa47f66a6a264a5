//! The buffers that were written last, kept to serve fetches and drains without a read.
//!
//! Buffers are dropped oldest first and whole, so eviction does no work for each partition.

use std::collections::VecDeque;

use bytes::Bytes;

use super::address::Address;

struct Span {
    address: Address,
    bytes: Bytes,
    /// How many of its batches a drain has yet to ask for.
    undrained: u32,
}

/// Buffers in order of address.
#[derive(Default)]
pub struct Spans {
    spans: VecDeque<Span>,
    bytes: usize,
}

impl Spans {
    pub fn push(&mut self, address: Address, bytes: Bytes, undrained: u32) {
        self.bytes += bytes.len();
        self.spans.push_back(Span { address, bytes, undrained });
    }

    fn find(&self, address: Address, len: usize) -> Option<(usize, usize)> {
        let index = self.spans.partition_point(|span| span.address <= address).checked_sub(1)?;
        let at = address.since(self.spans[index].address)?;
        (at + len <= self.spans[index].bytes.len()).then_some((index, at))
    }

    pub fn get(&self, address: Address, len: usize) -> Option<Bytes> {
        self.find(address, len).map(|(index, at)| self.spans[index].bytes.slice(at..at + len))
    }

    fn starts_by(&self, address: Address) -> bool {
        self.spans.front().is_some_and(|span| span.address <= address)
    }

    fn pop(&mut self) {
        self.bytes -= self.spans.pop_front().map_or(0, |span| span.bytes.len());
    }
}

pub struct Cache {
    journal: Spans,
    direct: Spans,
    next_direct: Address,
    /// Frames before this address have been drained, whatever their counts say.
    drained: Address,
    tail_bytes: usize,
    limit_bytes: usize,
}

impl Cache {
    /// It keeps `tail_bytes` for consumers, and up to `limit_bytes` while drains still need them.
    pub fn new(tail_bytes: usize, limit_bytes: usize) -> Self {
        Self {
            journal: Spans::default(),
            direct: Spans::default(),
            next_direct: Address::MEMORY,
            drained: Address::default(),
            tail_bytes: tail_bytes.min(limit_bytes),
            limit_bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.journal.bytes + self.direct.bytes
    }

    fn spans(&self, address: Address) -> &Spans {
        if address.is_journal() { &self.journal } else { &self.direct }
    }

    pub fn get(&self, address: Address, len: usize) -> Option<Bytes> {
        self.spans(address).get(address, len)
    }

    /// Whether a batch that was once at `address` is still in memory.
    pub fn holds(&self, address: Address) -> bool {
        self.spans(address).starts_by(address)
    }

    /// Like [`Cache::get`], for the one caller that lets the frame go.
    pub fn get_to_drain(&mut self, address: Address, len: usize) -> Option<Bytes> {
        let (index, at) = self.journal.find(address, len)?;
        let span = &mut self.journal.spans[index];
        span.undrained = span.undrained.saturating_sub(1);
        Some(span.bytes.slice(at..at + len))
    }

    pub fn add_frame(&mut self, address: Address, bytes: Bytes, batches: u32) {
        self.journal.push(address, bytes, batches);
    }

    /// Keeps the buffer of a direct write, and gives it an address.
    pub fn add_direct(&mut self, bytes: Bytes) -> Address {
        let address = self.next_direct;
        self.next_direct = address + bytes.len();
        self.direct.push(address, bytes, 0);
        address
    }

    pub fn set_drained(&mut self, address: Address) {
        self.drained = address;
    }

    /// Drops what is spare, and what is past the limit or `useful_bytes`. Frames from `durable` on
    /// stay, because the disk cannot give them back yet.
    pub fn evict(&mut self, durable: Address, useful_bytes: usize) {
        while self.bytes() > self.tail_bytes {
            let oldest = self.journal.spans.front().filter(|span| span.address < durable);
            let spare =
                oldest.is_some_and(|span| span.undrained == 0 || span.address < self.drained);
            let forced = oldest.is_some() && self.bytes() > self.limit_bytes.min(useful_bytes);
            if self.direct.bytes > self.tail_bytes {
                self.direct.pop();
            } else if forced || (spare && self.journal.bytes > self.tail_bytes / 4) {
                self.journal.pop();
            } else {
                return;
            }
        }
    }
}
