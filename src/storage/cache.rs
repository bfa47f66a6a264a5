//! The buffers that were written last, kept to serve fetches and flushes without a read.
//!
//! Buffers are dropped oldest first and whole, so eviction does no work for each partition.

use std::collections::VecDeque;

use bytes::Bytes;

use super::format::address::Address;

struct Span {
    address: Address,
    bytes: Bytes,
    /// How many of its batches a flush has yet to ask for.
    unflushed: u32,
}

/// Buffers in order of address.
#[derive(Default)]
pub struct Spans {
    spans: VecDeque<Span>,
    bytes: usize,
}

impl Spans {
    /// Adds a buffer whose address is past all the others.
    pub fn push(&mut self, address: Address, bytes: Bytes, unflushed: u32) {
        self.bytes += bytes.len();
        self.spans.push_back(Span { address, bytes, unflushed });
    }

    fn find(&self, address: Address, len: usize) -> Option<(usize, usize)> {
        let index = self.spans.partition_point(|span| span.address <= address).checked_sub(1)?;
        let at = address.since(self.spans[index].address)?;
        (at + len <= self.spans[index].bytes.len()).then_some((index, at))
    }

    /// A shared slice, if one buffer has all of it.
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

/// The newest frames of the journal, and the newest direct writes.
pub struct TailCache {
    journal: Spans,
    direct: Spans,
    next_direct: Address,
    /// Frames before this address have been flushed, whatever their counts say.
    flushed: Address,
    tail_bytes: usize,
    limit_bytes: usize,
}

impl TailCache {
    /// It keeps `tail_bytes` for consumers, and up to `limit_bytes` while flushes still need them.
    pub fn new(tail_bytes: usize, limit_bytes: usize) -> Self {
        Self {
            journal: Spans::default(),
            direct: Spans::default(),
            next_direct: Address::MEMORY,
            flushed: Address::default(),
            tail_bytes: tail_bytes.min(limit_bytes),
            limit_bytes,
        }
    }

    /// The size of all that it holds.
    pub fn bytes(&self) -> usize {
        self.journal.bytes + self.direct.bytes
    }

    fn spans(&self, address: Address) -> &Spans {
        if address.is_journal() { &self.journal } else { &self.direct }
    }

    /// A shared slice, if one frame or direct write has all of it.
    pub fn get(&self, address: Address, len: usize) -> Option<Bytes> {
        self.spans(address).get(address, len)
    }

    /// Whether a batch that was once at `address` is still in memory.
    pub fn holds(&self, address: Address) -> bool {
        self.spans(address).starts_by(address)
    }

    /// Like [`TailCache::get`], for the one caller that lets the frame go.
    pub fn get_to_flush(&mut self, address: Address, len: usize) -> Option<Bytes> {
        let (index, at) = self.journal.find(address, len)?;
        let span = &mut self.journal.spans[index];
        span.unflushed = span.unflushed.saturating_sub(1);
        Some(span.bytes.slice(at..at + len))
    }

    /// Keeps a frame, of which so many batches have yet to be flushed.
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

    /// Says that every batch before this address is in its segment.
    pub fn set_flushed(&mut self, address: Address) {
        self.flushed = address;
    }

    /// Drops what is spare, and what is past the limit or `useful_bytes`. Frames from `durable` on
    /// stay, because the disk cannot give them back yet.
    pub fn evict(&mut self, durable: Address, useful_bytes: usize) {
        while self.bytes() > self.tail_bytes {
            let oldest = self.journal.spans.front().filter(|span| span.address < durable);
            let spare =
                oldest.is_some_and(|span| span.unflushed == 0 || span.address < self.flushed);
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

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_DURABLE: Address = Address::MEMORY;

    fn at(position: u32) -> Address {
        Address::journal(1, position)
    }

    /// Ten frames of 100 bytes and one batch, each filled with its number.
    fn filled(tail_bytes: usize, limit_bytes: usize) -> TailCache {
        let mut cache = TailCache::new(tail_bytes, limit_bytes);
        (0..10).for_each(|n| cache.add_frame(at(n * 100), vec![n as u8; 100].into(), 1));
        cache
    }

    #[test]
    fn it_gives_only_ranges_that_lie_within_one_buffer() {
        let cache = filled(1000, 1000);
        assert_eq!(cache.get(at(310), 90).unwrap(), vec![3; 90]);
        assert_eq!(cache.get(at(310), 91), None);
        assert_eq!(cache.get(Address::journal(2, 10), 1), None);
    }

    #[test]
    fn a_frame_stays_until_its_batches_have_been_flushed() {
        let mut cache = filled(200, 1000);
        cache.evict(ALL_DURABLE, usize::MAX);
        assert_eq!(cache.bytes(), 1000);
        cache.get_to_flush(at(0), 100).unwrap();
        cache.evict(ALL_DURABLE, usize::MAX);
        assert!(!cache.holds(at(0)) && cache.holds(at(100)));
        cache.set_flushed(at(1000));
        cache.evict(ALL_DURABLE, usize::MAX);
        assert_eq!(cache.bytes(), 200, "the tail is kept for consumers");
    }

    #[test]
    fn the_limit_drops_unflushed_frames_but_never_one_that_is_not_durable() {
        let mut cache = filled(100, 300);
        cache.evict(at(400), usize::MAX);
        assert!(!cache.holds(at(300)) && cache.holds(at(400)));
        cache.evict(ALL_DURABLE, usize::MAX);
        assert_eq!(cache.bytes(), 300);
        cache.evict(ALL_DURABLE, 200);
        assert_eq!(cache.bytes(), 200);
    }

    #[test]
    fn direct_writes_keep_to_the_tail_and_leave_unflushed_frames_alone() {
        let mut cache = filled(200, 2000);
        let addresses = [1, 2, 3].map(|byte| cache.add_direct(vec![byte; 100].into()));
        cache.evict(ALL_DURABLE, usize::MAX);
        assert_eq!(addresses.map(|address| cache.holds(address)), [false, true, true]);
        assert_eq!(cache.get(addresses[2], 100).unwrap(), vec![3; 100]);
        assert!(cache.holds(at(0)));
    }
}
