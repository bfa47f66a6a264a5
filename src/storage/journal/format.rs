//! The bytes of a journal: frames of entries.
//!
//! A frame starts on a block, is padded to one, and is never rewritten. Its checksum covers its
//! header and every entry but the records of a batch, which the batch's own CRC covers. So a
//! commit makes no second pass over the data, and damage to records touches nothing else.

use bytes::BytesMut;

use crate::record::crc_append;
use crate::storage::format::address::Address;
use crate::storage::format::stored::{Stored, stored};

const MAGIC: [u8; 4] = *b"CLJF";
/// The magic, the [`FrameHeader`] and the checksum.
pub const FRAME_HEADER_BYTES: usize = 49;

/// The front of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    pub generation: u32,
    pub sequence: u64,
    /// Every frame up to this sequence had been synced when this one was sealed.
    pub synced: u64,
    /// Of the header and the entries, without padding.
    pub len: u32,
    /// The size that this file was given.
    pub file_bytes: u32,
    /// The low half of the number of the newest file of this journal that is known to exist.
    pub newest_file: u32,
    pub wall_ms: i64,
    /// Whether the next frame is at the start of the next file.
    pub last: bool,
}

stored!(FrameHeader: generation, sequence, synced, len, file_bytes, newest_file, wall_ms, last);

/// Where a frame's checksum starts. A frame from an earlier use of the file cannot match, and
/// nor can one that a client has hidden in a record.
pub fn seed(salt: u64, frame: Address) -> u32 {
    crc_append(crc_append(0, &salt.to_be_bytes()), &frame.to_bytes())
}

impl FrameHeader {
    /// The header at the front of `bytes`, whether or not its frame is whole.
    pub fn peek(bytes: &[u8]) -> Option<Self> {
        Self::get(&mut bytes.strip_prefix(&MAGIC)?)
    }

    /// The whole number of the newest file, which is near that of the frame's own.
    pub fn newest_file_near(&self, own: u64) -> u64 {
        own.saturating_add_signed((self.newest_file.wrapping_sub(own as u32) as i32).into())
    }

    /// Fills in the front of `frame`, given the checksum of its entries.
    pub fn finish(&self, entries_crc: u32, frame: &mut [u8]) {
        let mut header = BytesMut::with_capacity(FRAME_HEADER_BYTES);
        MAGIC.put(&mut header);
        self.put(&mut header);
        crc_append(entries_crc, &header).put(&mut header);
        frame[..FRAME_HEADER_BYTES].copy_from_slice(&header);
    }
}

/// How long an entry is. The journal stores no lengths, so only the entries' owner can say.
#[derive(Clone, Copy)]
pub struct EntrySize {
    /// The bytes at its front that the frame's checksum covers.
    pub covered: usize,
    pub total: usize,
}

/// The header of the frame at the front of `bytes`, if a whole one is there. `read_entry` is given
/// the rest of the frame from each entry on, and that entry's position.
pub fn read_frame<'a>(
    bytes: &'a [u8],
    (salt, address): (u64, Address),
    mut read_entry: impl FnMut(&'a [u8], usize) -> Option<EntrySize>,
) -> Option<FrameHeader> {
    let mut input = bytes.strip_prefix(&MAGIC)?;
    let (header, stored_crc) = (FrameHeader::get(&mut input)?, u32::get(&mut input)?);
    let frame = bytes.get(..header.len as usize)?;
    let (mut at, mut crc) = (FRAME_HEADER_BYTES, seed(salt, address));
    while at != frame.len() {
        let size = read_entry(frame.get(at..)?, at)?;
        crc = crc_append(crc, &frame[at..at + size.covered]);
        at += size.total;
    }
    crc = crc_append(crc, &frame[..FRAME_HEADER_BYTES - 4]);
    (crc == stored_crc).then_some(header)
}

/// Whether `bytes` start as a frame does. One wrong byte may be the damage that is being looked at.
pub fn resembles_frame(bytes: &[u8]) -> bool {
    MAGIC.iter().zip(bytes).filter(|(expected, found)| expected != found).count() <= 1
}
