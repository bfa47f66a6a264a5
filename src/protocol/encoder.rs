//! Gathers frames for a socket as a rope: small values are copied, large ones are shared.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::error_code::ErrorCode;
use super::string::Str;
use crate::io::Chunk;

/// Below this size, a copy costs less than another piece in a vectored send.
const MIN_SHARED_BYTES: usize = 2048;

/// A larger buffer leaves with its contents, so that one big reply does not stay with a connection.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// Any number of frames, in order. Reuse it: once the chunks that it gave out are dropped, it
/// writes into the same buffer again.
#[derive(Debug, Default)]
pub struct Encoder {
    buffer: BytesMut,
    /// Each chunk with the position in `buffer` before which it belongs, in ascending order.
    shared: Vec<(usize, Chunk)>,
    shared_bytes: usize,
    first_error: ErrorCode,
}

impl Encoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// The bytes waiting to be drained, shared ones included.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() + self.shared_bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Moves everything to the back of `chunks`. No chunk is empty.
    pub fn drain_into(&mut self, chunks: &mut VecDeque<Chunk>) {
        let mut copied = if self.buffer.capacity() > MAX_KEPT_BYTES {
            std::mem::take(&mut self.buffer).freeze()
        } else {
            self.buffer.split().freeze()
        };
        let mut drained = 0;
        for (position, chunk) in self.shared.drain(..) {
            if position > drained {
                chunks.push_back(Chunk::Memory(copied.split_to(position - drained)));
                drained = position;
            }
            chunks.push_back(chunk);
        }
        if !copied.is_empty() {
            chunks.push_back(Chunk::Memory(copied));
        }
        self.shared_bytes = 0;
        self.shared.shrink_to(MAX_KEPT_BYTES / size_of::<(usize, Chunk)>());
    }

    /// The first error that was encoded since the last call, however deep in a message.
    pub fn take_error(&mut self) -> ErrorCode {
        std::mem::take(&mut self.first_error)
    }

    #[inline]
    pub(super) fn put_error_code(&mut self, code: ErrorCode) {
        if self.first_error.is_ok() {
            self.first_error = code;
        }
        self.put(&code.0.to_be_bytes());
    }

    /// Everything as one buffer.
    ///
    /// # Panics
    /// If a file range was encoded, which only a Fetch response can hold.
    pub fn into_bytes(mut self) -> Bytes {
        if self.shared.is_empty() {
            return self.buffer.freeze();
        }
        let mut whole = Vec::with_capacity(self.len());
        let mut chunks = VecDeque::new();
        self.drain_into(&mut chunks);
        for chunk in chunks {
            match chunk {
                Chunk::Memory(bytes) => whole.extend_from_slice(&bytes),
                Chunk::File(range) => panic!("{range:?} is not in memory: use drain_into"),
            }
        }
        whole.into()
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    #[inline]
    pub(crate) fn put_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    /// The length of bytes or of an array; `None` is null. One that overflows an `i32` also
    /// overflows its frame, which `frame` deals with.
    #[inline]
    pub(super) fn put_length(&mut self, len: Option<usize>, flexible: bool) {
        if flexible {
            self.put_varint(len.map_or(0, |len| len + 1));
        } else {
            self.put(&len.map_or(-1, |len| len as i32).to_be_bytes());
        }
    }

    /// A string that is too long for the wire is cut at the last character that fits. No decoded
    /// string is that long, so this shortens only text made here, such as an error that quotes one.
    pub(super) fn put_string(&mut self, text: Option<&str>, flexible: bool) {
        let text = text.map(|text| &text[..text.floor_char_boundary(Str::MAX_WIRE_BYTES)]);
        if flexible {
            self.put_length(text.map(str::len), true);
        } else {
            self.put(&text.map_or(-1, |text| text.len() as i16).to_be_bytes());
        }
        self.put(text.unwrap_or_default().as_bytes());
    }

    #[inline]
    pub(super) fn put_bytes(&mut self, bytes: &Bytes) {
        if bytes.len() < MIN_SHARED_BYTES {
            self.put(bytes);
        } else {
            self.share(Chunk::Memory(bytes.clone()));
        }
    }

    pub(super) fn put_chunk(&mut self, chunk: &Chunk) {
        match chunk {
            Chunk::Memory(bytes) => self.put_bytes(bytes),
            Chunk::File(_) if chunk.is_empty() => {}
            Chunk::File(_) => self.share(chunk.clone()),
        }
    }

    fn share(&mut self, chunk: Chunk) {
        self.shared_bytes += chunk.len();
        self.shared.push((self.buffer.len(), chunk));
    }

    /// Writes a tagged field: the tag, the size of what `write` adds, and then that.
    pub(crate) fn put_tagged(&mut self, tag: u32, write: impl FnOnce(&mut Self)) {
        self.put_varint(tag as usize);
        let (start, first_shared, len_before) = (self.buffer.len(), self.shared.len(), self.len());
        write(self);
        // The width of the size is known only now, so it goes last and is rotated into place.
        let end = self.buffer.len();
        self.put_varint(self.len() - len_before);
        let width = self.buffer.len() - end;
        self.buffer[start..].rotate_right(width);
        for (position, _) in &mut self.shared[first_shared..] {
            *position += width;
        }
    }

    /// Writes what `write` adds behind its length. A frame of 2 GiB or more has no valid length:
    /// it gets -1, on which every peer closes the connection rather than misread what follows.
    #[inline]
    pub(super) fn frame(&mut self, write: impl FnOnce(&mut Self)) {
        if self.buffer.capacity() == self.buffer.len() {
            // Room for most replies at once, in place of a run of doublings.
            self.buffer.reserve(1024);
        }
        let start = self.buffer.len();
        self.put(&[0; 4]);
        let len_before = self.len();
        write(self);
        let len = i32::try_from(self.len() - len_before).unwrap_or(-1);
        self.buffer[start..start + 4].copy_from_slice(&len.to_be_bytes());
    }
}
