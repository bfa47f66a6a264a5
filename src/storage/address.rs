//! Where a batch is before, or besides, its segment.

use std::ops::Add;

use super::stored::stored;

/// A byte of a journal file, or of a buffer that was written directly.
///
/// Journal files are numbered across a drive's cores and restarts, so within one journal a later
/// entry always has a larger address, and an address stays meaningful when a log changes cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(u64);

stored!(Address: 0);

impl Address {
    /// The first address that is in memory alone.
    pub const MEMORY: Self = Self(1 << 63);
    /// The batch waits for a direct write.
    pub const STAGED: Self = Self(u64::MAX);

    pub fn journal(file: u32, position: u32) -> Self {
        Self(u64::from(file) << 32 | u64::from(position))
    }

    pub fn is_journal(self) -> bool {
        self < Self::MEMORY
    }

    pub fn file(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn position(self) -> usize {
        self.0 as u32 as usize
    }

    /// How far this is past `start`, if it is not before it.
    pub fn since(self, start: Self) -> Option<usize> {
        self.0.checked_sub(start.0).map(|distance| distance as usize)
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl Add<usize> for Address {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}
