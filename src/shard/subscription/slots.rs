//! Hashes a fetch's slot numbers so that neighbours stay neighbours in memory.
//!
//! Slots are given out in order and visited in order. Scattered over a table that is larger than
//! the CPU's cache, each would cost a miss.

use std::hash::{BuildHasherDefault, Hasher};

/// The hasher for a map whose keys are slots.
pub type BySlot = BuildHasherDefault<SlotHasher>;

/// The table takes a position from the low bits, and a tag from the top seven.
const TAG: u64 = 0x7f << 57;

/// Leaves the low bits of a slot as they are.
#[derive(Default)]
pub struct SlotHasher(u64);

impl Hasher for SlotHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a slot is a usize");
    }

    fn write_usize(&mut self, slot: usize) {
        self.0 = slot as u64;
    }

    fn finish(&self) -> u64 {
        self.0 ^ (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) & TAG)
    }
}
