//! Gathers entries into frames. Each entry's address is known as soon as it is added.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::format::{self, FRAME_HEADER_BYTES, FrameHeader};
use crate::io::buffer;
use crate::record::crc_append;
use crate::storage::commit::Commit;
use crate::storage::format::address::Address;
use crate::storage::format::manifest::Geometry;

/// Consecutive frames share an allocation of this size.
const ARENA_BYTES: usize = (2 << 20) - buffer::PAGE;

/// Who is waiting for a frame.
#[derive(Default)]
pub struct Waiters<N> {
    pub commit: Commit,
    /// Commits of batches that were meant for a direct write and came here instead.
    pub adopted: Vec<Commit>,
    /// What the journal's owner wants back once the frame is durable.
    pub note: N,
    pub batches: u32,
}

impl<N> Waiters<N> {
    /// Tells them all whether the frame is on disk.
    pub fn finish(&self, durable: bool) {
        self.commit.finish(durable);
        self.adopted.iter().for_each(|commit| commit.finish(durable));
    }
}

/// A frame that is ready for the disk.
pub struct Sealed<N> {
    pub address: Address,
    /// Where the frame after it starts.
    pub next_address: Address,
    pub header: FrameHeader,
    pub bytes: Bytes,
    pub waiters: Waiters<N>,
}

impl<N> Sealed<N> {
    /// The position in its file after its padding.
    pub fn end(&self) -> usize {
        self.address.position() + self.bytes.len()
    }
}

/// The open frame, and the sealed ones that no commit has taken yet. It does no I/O.
pub struct FrameBuilder<N> {
    geometry: Geometry,
    /// The open frame, which is empty or starts with room for its header.
    buffer: BytesMut,
    crc: u32,
    address: Address,
    sequence: u64,
    waiters: Waiters<N>,
    /// The open frame must be committed by this time. Zero means as soon as possible.
    deadline: Option<Duration>,
    sealed: Vec<Sealed<N>>,
    synced: u64,
    newest_file: u64,
    wall_ms: i64,
    sealed_bytes: u64,
    /// The bytes left unused at the ends of files.
    skipped_bytes: u64,
}

impl<N: Default> FrameBuilder<N> {
    /// It starts at the front of the journal's first file.
    pub fn new(geometry: Geometry, wall_ms: i64) -> Self {
        Self {
            geometry,
            buffer: BytesMut::new(),
            crc: 0,
            address: Address::journal(geometry.first_file(), 0),
            sequence: 1,
            waiters: Waiters::default(),
            deadline: None,
            sealed: Vec::new(),
            synced: 0,
            newest_file: geometry.first_file(),
            wall_ms,
            sealed_bytes: 0,
            skipped_bytes: 0,
        }
    }

    /// Whether the open frame has no entry.
    pub fn is_empty(&self) -> bool {
        self.buffer.len() <= FRAME_HEADER_BYTES
    }

    /// The address and the sequence of the open frame.
    pub fn open_frame(&self) -> (Address, u64) {
        (self.address, self.sequence)
    }

    /// No entry so far is at or after this address, and no later one is before it.
    pub fn head(&self) -> Address {
        self.address + self.buffer.len()
    }

    /// The bytes of every frame sealed so far.
    pub fn sealed_bytes(&self) -> u64 {
        self.sealed_bytes
    }

    /// How much of its files the journal has gone through so far.
    pub fn used_bytes(&self) -> u64 {
        self.sealed_bytes + self.skipped_bytes
    }

    /// Who is waiting for the open frame.
    pub fn waiters(&mut self) -> &mut Waiters<N> {
        &mut self.waiters
    }

    /// When the open frame must be committed, if anyone has asked for that.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// False if the deadline was that early already.
    pub fn advance_deadline(&mut self, deadline: Duration) -> bool {
        let is_earlier = self.deadline.is_none_or(|set| deadline < set);
        if is_earlier {
            self.deadline = Some(deadline);
        }
        is_earlier
    }

    /// Every frame up to this sequence is on disk.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Frames that are sealed from now on vouch for this one, which must be the next in order.
    pub fn note_synced(&mut self, sequence: u64) {
        assert_eq!(sequence, self.synced + 1, "frames became durable out of order");
        self.synced = sequence;
    }

    /// Frames that are sealed from now on say that this file exists.
    pub fn note_newest_file(&mut self, file: u64) {
        self.newest_file = file;
    }

    /// The size of the open frame.
    pub fn open_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The oldest frame that no commit has taken.
    pub fn oldest_sealed(&self) -> Option<&Sealed<N>> {
        self.sealed.first()
    }

    /// Takes the oldest sealed frames for as long as `wanted` says so.
    pub fn take_sealed(&mut self, wanted: impl Fn(&Sealed<N>) -> bool) -> Vec<Sealed<N>> {
        let count = self.sealed.iter().take_while(|frame| wanted(frame)).count();
        self.sealed.drain(..count).collect()
    }

    /// Bytes of a frame that has not been handed to the disk yet.
    pub fn bytes_at(&self, address: Address, len: usize) -> Option<Bytes> {
        if let Some(at) = address.since(self.address) {
            return self.buffer.get(at..at + len).map(Bytes::copy_from_slice);
        }
        let frame = self.sealed.iter().rfind(|frame| frame.address <= address)?;
        let at = address.since(frame.address)?;
        Some(frame.bytes.slice(at..at + len))
    }

    /// Adds an entry, and gives its address. The frame's checksum covers `covered` and not `rest`.
    pub fn add(&mut self, covered: &[&[u8]], rest: &[u8]) -> Address {
        self.make_room(covered.iter().map(|piece| piece.len()).sum::<usize>() + rest.len());
        let (address, start) = (self.head(), self.buffer.len());
        covered.iter().for_each(|piece| self.buffer.extend_from_slice(piece));
        self.crc = crc_append(self.crc, &self.buffer[start..]);
        self.buffer.extend_from_slice(rest);
        address
    }

    fn padded_with(&self, len: usize) -> usize {
        let block = self.geometry.manifest.block_bytes as usize;
        (self.buffer.len().max(FRAME_HEADER_BYTES) + len).next_multiple_of(block)
    }

    /// Leaves a frame open that can take `len` more bytes. An entry larger than a file gets a
    /// file to itself.
    fn make_room(&mut self, len: usize) {
        if !self.is_empty() && self.padded_with(len) > self.buffer.capacity() {
            self.seal_as(false);
        }
        let file_bytes = self.geometry.file_bytes(self.address.file());
        let starts_file = self.is_empty() && self.address.position() == 0;
        if !starts_file && self.address.position() + self.padded_with(len) > file_bytes {
            self.seal_as(true);
        }
        self.begin(len);
    }

    fn begin(&mut self, len: usize) {
        if self.buffer.is_empty() {
            let needed = self.padded_with(len);
            if needed > self.buffer.capacity() {
                // Whole entries of a size that is typical just now, so that little is left over.
                let arena = ARENA_BYTES.min(self.geometry.file_max_bytes);
                self.buffer = buffer::aligned((arena / needed).max(1) * needed);
            }
            self.buffer.resize(FRAME_HEADER_BYTES, 0);
            self.crc = format::seed(self.geometry.manifest.salt, self.address);
        }
    }

    /// Closes the open frame, even an empty one.
    pub fn seal(&mut self, wall_ms: i64) {
        self.wall_ms = wall_ms;
        self.seal_as(false);
    }

    fn seal_as(&mut self, last: bool) {
        self.begin(0);
        let (file, padded) = (self.address.file(), self.padded_with(0));
        let file_bytes = self.geometry.file_bytes(file);
        let header = FrameHeader {
            generation: self.geometry.manifest.generation,
            sequence: self.sequence,
            synced: self.synced,
            len: self.buffer.len() as u32,
            file_bytes: file_bytes as u32,
            newest_file: self.newest_file as u32,
            wall_ms: self.wall_ms,
            last: last || self.address.position() + padded >= file_bytes,
        };
        header.finish(self.crc, &mut self.buffer);
        self.buffer.resize(padded, 0);
        let (bytes, waiters) = (self.buffer.split().freeze(), std::mem::take(&mut self.waiters));
        let address = self.address;
        if header.last {
            self.skipped_bytes +=
                file_bytes.saturating_sub(self.address.position() + padded) as u64;
        }
        self.address = match header.last {
            true => Address::journal(self.geometry.file_after(file), 0),
            false => self.address + padded,
        };
        self.sealed.push(Sealed { address, next_address: self.address, header, bytes, waiters });
        self.sequence += 1;
        self.sealed_bytes += padded as u64;
        self.deadline = None;
    }
}
