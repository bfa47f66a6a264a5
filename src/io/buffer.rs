//! Buffers for records: plain, or aligned for direct I/O.

use std::cell::RefCell;

use bytes::{Buf, Bytes, BytesMut};

use super::pool::BufferPool;

/// The alignment of buffers in memory, and the smallest block that corelog writes.
pub const PAGE: usize = 4096;
/// The allocator itself keeps smaller ones for reuse, even near the budget.
const POOLED_MIN_BYTES: usize = 64 << 10;

thread_local! {
    static POOL: RefCell<BufferPool> = RefCell::default();
}

/// An empty buffer with room for `capacity` bytes.
pub fn plain(capacity: usize) -> BytesMut {
    super::heap::make_room(capacity);
    match super::heap::spare_bytes_near_budget().filter(|_| capacity >= POOLED_MIN_BYTES) {
        Some(spare_bytes) => POOL.with_borrow_mut(|pool| pool.take(capacity, spare_bytes)),
        None => BytesMut::with_capacity(capacity),
    }
}

/// Gives back the buffers that this thread has kept for reuse.
pub(super) fn release_spares() {
    POOL.with_borrow_mut(|pool| pool.trim(0));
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
    if !super::heap::is_near_budget() {
        return slice;
    }
    let mut copy = plain(slice.len());
    copy.extend_from_slice(&slice);
    copy.freeze()
}

/// Fills `buffer` with zeros up to a whole number of blocks.
pub fn pad(buffer: &mut BytesMut, block: usize) {
    buffer.resize(buffer.len().next_multiple_of(block), 0);
}
