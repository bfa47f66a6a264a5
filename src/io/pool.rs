//! Large buffers that a core uses again, for when the allocator gives freed memory back at once.
//!
//! A buffer leaves as `Bytes`, and may be dropped on any core. So the pool keeps an empty part of each,
//! and a buffer is free when that part is the last.

use std::collections::VecDeque;

use bytes::BytesMut;

/// How many buffers are kept track of, free or not.
const BUFFERS_MAX: usize = 512;

/// One core's buffers, the one that was given out longest ago first.
#[derive(Default)]
pub struct BufferPool(VecDeque<(usize, BytesMut)>);

impl BufferPool {
    /// An empty buffer with room for `capacity` bytes, or up to a quarter as many again. If it must make
    /// one, it lets go of the free ones beyond `spare_bytes`.
    pub fn take(&mut self, capacity: usize, spare_bytes: usize) -> BytesMut {
        let fitting = capacity..=capacity + capacity / 4;
        let found = self
            .0
            .iter_mut()
            .position(|(size, it)| fitting.contains(size) && it.try_reclaim(*size));
        let (size, mut buffer) =
            found.and_then(|index| self.0.remove(index)).unwrap_or_else(|| {
                self.trim(spare_bytes);
                let size = capacity.next_multiple_of(capacity.next_power_of_two() / 16);
                (size, BytesMut::with_capacity(size))
            });
        if self.0.len() < BUFFERS_MAX {
            self.0.push_back((size, buffer.split()));
        }
        buffer
    }

    /// Lets go of the oldest free buffers, until at most `spare_bytes` of them are left.
    pub fn trim(&mut self, mut spare_bytes: usize) {
        for index in (0..self.0.len()).rev() {
            let (size, part) = &mut self.0[index];
            match part.try_reclaim(*size).then(|| spare_bytes.checked_sub(*size)) {
                Some(Some(left)) => spare_bytes = left,
                Some(None) => drop(self.0.remove(index)),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_used_again_only_when_its_last_slice_has_gone() {
        let mut pool = BufferPool::default();
        let mut first = pool.take(1000, 0);
        first.extend_from_slice(b"records");
        let (address, slice) = (first.as_ptr(), first.freeze().slice(2..4));
        let second = pool.take(1000, 0);
        assert!(second.as_ptr() != address && slice == "co");
        drop(slice);
        let third = pool.take(900, 0);
        assert!(third.as_ptr() == address && third.is_empty() && third.capacity() >= 900);
        drop(second);
        pool.trim(0);
        assert_eq!(pool.0.len(), 1);
    }
}
