//! Gathers entries into frames. Each entry's address is known as soon as it is added.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::format::{self, ENTRY_PREFIX_BYTES, FRAME_HEADER_BYTES, FrameHeader, kind};
use crate::io::buffer;
use crate::record::{Batch, HEADER_BYTES, Offset};
use crate::storage::address::Address;
use crate::storage::commit::Commit;
use crate::storage::log::{Change, Log, LogId};
use crate::storage::manifest::Manifest;
use crate::storage::stored::Stored;

/// The size of a journal's first file. Each later one is twice as large, up to the limit.
pub const FIRST_FILE_BYTES: usize = 256 << 10;
/// Consecutive frames share an allocation of this size.
const ARENA_BYTES: usize = (2 << 20) - buffer::PAGE;

/// The numbers and sizes of one journal's files.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub manifest: Manifest,
    pub shard: usize,
    pub file_max_bytes: usize,
}

impl Geometry {
    pub fn first_file(&self) -> u64 {
        self.manifest.first_file + self.shard as u64
    }

    pub fn file_after(&self, file: u64) -> u64 {
        file + u64::from(self.manifest.shards)
    }

    pub fn file_bytes(&self, file: u64) -> usize {
        let index = (file - self.first_file()) / u64::from(self.manifest.shards);
        (FIRST_FILE_BYTES << index.min(12)).min(self.file_max_bytes)
    }
}

/// What a frame holds of one log.
pub struct Touch {
    pub log: Rc<Log>,
    pub end: Offset,
    pub bytes: usize,
}

/// Who is waiting for a frame.
#[derive(Default)]
pub struct Waiters {
    pub commit: Commit,
    /// Commits of batches that were meant for a direct write and came here instead.
    pub adopted: Vec<Commit>,
    pub touches: Vec<Touch>,
    pub batches: u32,
}

/// A frame that is ready for the disk.
pub struct Sealed {
    pub address: Address,
    pub header: FrameHeader,
    pub bytes: Bytes,
    pub waiters: Waiters,
}

pub struct Builder {
    pub geometry: Geometry,
    /// The open frame, which is empty or starts with room for its header.
    buffer: BytesMut,
    crc: u32,
    pub address: Address,
    pub sequence: u64,
    pub waiters: Waiters,
    /// The open frame must be committed by this time. Zero means as soon as possible.
    pub deadline: Option<Duration>,
    pub sealed: Vec<Sealed>,
    pub synced: u64,
    pub newest_file: u64,
    pub wall_ms: i64,
    /// The bytes of every frame sealed so far.
    pub sealed_bytes: u64,
    /// The bytes left unused at the ends of files.
    pub skipped_bytes: u64,
}

impl Builder {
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

    pub fn is_empty(&self) -> bool {
        self.buffer.len() <= FRAME_HEADER_BYTES
    }

    /// No entry so far is at or after this address, and no later one is before it.
    pub fn head(&self) -> Address {
        self.address + self.buffer.len()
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

    /// Adds a batch, and gives the address of its first byte.
    pub fn append(&mut self, log: &Rc<Log>, batch: &Batch, roll: bool) -> Address {
        let size = batch.header.size();
        self.make_room(ENTRY_PREFIX_BYTES + size);
        let address = self.head() + ENTRY_PREFIX_BYTES;
        self.put(kind::APPEND + u8::from(roll), log.id, &batch.header.to_bytes());
        self.buffer.extend_from_slice(&batch.body);
        self.waiters.batches += 1;

        let (touches, end) = (&mut self.waiters.touches, batch.header.next_offset());
        match touches.get_mut(log.touch.get()).filter(|touch| Rc::ptr_eq(&touch.log, log)) {
            Some(touch) => (touch.end, touch.bytes) = (end, touch.bytes + size),
            None => {
                log.touch.set(touches.len());
                touches.push(Touch { log: log.clone(), end, bytes: size });
            }
        }
        address
    }

    pub fn written(&mut self, log: LogId, batch: &Batch, roll: bool) {
        let (header, mut marker) = (batch.header.to_bytes(), BytesMut::new());
        if batch.header.is_control() {
            batch.marker().put(&mut marker);
        }
        self.make_room(ENTRY_PREFIX_BYTES + HEADER_BYTES + marker.len());
        self.put(kind::WRITTEN + u8::from(roll), log, &header);
        self.buffer.extend_from_slice(&marker);
        self.crc = crc32c::crc32c_append(self.crc, &marker);
    }

    pub fn change(&mut self, log: LogId, change: &Change) {
        let mut payload = BytesMut::new();
        change.put(&mut payload);
        self.make_room(ENTRY_PREFIX_BYTES + payload.len());
        self.put(kind::CHANGE, log, &payload);
    }

    fn put(&mut self, kind: u8, log: LogId, payload: &[u8]) {
        let start = self.buffer.len();
        format::put_prefix(kind, log, &mut self.buffer);
        self.buffer.extend_from_slice(payload);
        self.crc = crc32c::crc32c_append(self.crc, &self.buffer[start..]);
    }

    fn padded_with(&self, len: usize) -> usize {
        let block = self.geometry.manifest.block_bytes as usize;
        (self.buffer.len().max(FRAME_HEADER_BYTES) + len).next_multiple_of(block)
    }

    /// Leaves a frame open that can take `len` more bytes. An entry larger than a file gets a
    /// file to itself.
    fn make_room(&mut self, len: usize) {
        if !self.is_empty() && self.padded_with(len) > self.buffer.capacity() {
            self.seal();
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
    pub fn seal(&mut self) {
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
        self.sealed.push(Sealed { address: self.address, header, bytes, waiters });
        if header.last {
            self.skipped_bytes +=
                file_bytes.saturating_sub(self.address.position() + padded) as u64;
        }
        self.address = match header.last {
            true => Address::journal(self.geometry.file_after(file), 0),
            false => self.address + padded,
        };
        self.sequence += 1;
        self.sealed_bytes += padded as u64;
        self.deadline = None;
    }
}
