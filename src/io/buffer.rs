//! Buffers for records: plain, or aligned for direct I/O.

use bytes::{Buf, Bytes, BytesMut};

/// The alignment of buffers in memory, and the smallest block that corelog writes.
pub const PAGE: usize = 4096;

/// An empty buffer with room for `capacity` bytes.
pub fn plain(capacity: usize) -> BytesMut {
    super::heap::make_room(capacity);
    BytesMut::with_capacity(capacity)
}

/// An empty buffer that starts on a page and has room for `capacity` bytes.
///
/// Growing it past that would move it and lose the alignment.
pub fn aligned(capacity: usize) -> BytesMut {
    let mut buffer = plain(capacity + PAGE);
    let skip = buffer.as_ptr().align_offset(PAGE);
    buffer.resize(skip, 0);
    buffer.advance(skip);
    buffer
}

/// A slice of a large buffer, for a holder that may outlast the buffer's other uses. When memory is
/// short it is a copy, which keeps no more alive than it shows.
pub fn hand_out(slice: Bytes) -> Bytes {
    if super::heap::is_near_budget() { Bytes::copy_from_slice(&slice) } else { slice }
}

/// Fills `buffer` with zeros up to a whole number of blocks.
pub fn pad(buffer: &mut BytesMut, block: usize) {
    buffer.resize(buffer.len().next_multiple_of(block), 0);
}
