//! Where a batch is before, or besides, its segment.

use std::ops::Add;

use bytes::BytesMut;

use super::stored::{Stored, stored};
use crate::record::Offset;

/// No drive lives to number a journal file this high, and arithmetic below it cannot overflow.
pub const FILES_MAX: u64 = 1 << 62;

/// The number of a journal file as it is stored: in four bytes if it fits, or else in eight that
/// follow four of all ones.
pub struct FileNumber(pub u64);

impl Stored for FileNumber {
    fn put(&self, out: &mut BytesMut) {
        let short = u32::try_from(self.0).unwrap_or(u32::MAX);
        short.put(out);
        if short == u32::MAX {
            self.0.put(out);
        }
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        match u32::get(input)? {
            u32::MAX => u64::get(input).filter(|number| *number < 2 * FILES_MAX).map(Self),
            short => Some(Self(short.into())),
        }
    }
}

/// A byte of a journal file, or of a buffer that was written directly.
///
/// Journal files are numbered across a drive's cores and restarts, so within one journal a later
/// entry always has a larger address, and an address stays meaningful when a log changes cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    file: u64,
    position: u64,
}

impl Stored for Address {
    fn put(&self, out: &mut BytesMut) {
        FileNumber(self.file).put(out);
        (self.position as u32).put(out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        Some(Self::journal(FileNumber::get(input)?.0, u32::get(input)?))
    }
}

impl Address {
    /// The first address that is in memory alone.
    pub const MEMORY: Self = Self { file: u64::MAX - 1, position: 0 };
    /// The batch waits for a direct write.
    pub const STAGED: Self = Self { file: u64::MAX, position: 0 };

    /// A byte of a journal file.
    pub fn journal(file: u64, position: u32) -> Self {
        Self { file, position: position.into() }
    }

    /// Whether it is in a file.
    pub fn is_journal(self) -> bool {
        self < Self::MEMORY
    }

    /// The number of its journal file.
    pub fn file(self) -> u64 {
        self.file
    }

    /// Its place in that file.
    pub fn position(self) -> usize {
        self.position as usize
    }

    /// How far this is past `start`, if it is in the same file and not before it.
    pub fn since(self, start: Self) -> Option<usize> {
        self.position().checked_sub(start.position()).filter(|_| self.file == start.file)
    }

    /// The low half of the file's number, and the position.
    pub fn to_bytes(self) -> [u8; 8] {
        (self.file << 32 | self.position).to_be_bytes()
    }
}

impl Add<usize> for Address {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self { position: self.position + bytes as u64, ..self }
    }
}

/// A recent batch, and where a copy of it is outside its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The batch's first offset.
    pub base_offset: Offset,
    /// Its last offset, less the first.
    pub last_offset_delta: i32,
    /// Its size in bytes.
    pub len: u32,
    /// Where the copy starts.
    pub address: Address,
}

stored!(Extent: base_offset, last_offset_delta, len, address);

impl Extent {
    /// The offset after the batch's last.
    pub fn next_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.last_offset_delta) + 1)
    }
}
