//! The bytes of a journal: frames of entries.
//!
//! A frame starts on a block, is padded to one, and is never rewritten. Its checksum covers its
//! header and every entry but the records of a batch, which the batch's own CRC covers. So a
//! commit makes no second pass over the data, and damage to records touches only their log.

use bytes::{BufMut, BytesMut};

use crate::record::{BatchHeader, HEADER_BYTES, Marker};
use crate::storage::address::Address;
use crate::storage::log::{Change, LogId};
use crate::storage::stored::{Stored, stored};

const MAGIC: [u8; 4] = *b"CLJF";
pub const FRAME_HEADER_BYTES: usize = 49;
/// The kind, the topic id and the partition.
pub const ENTRY_PREFIX_BYTES: usize = 21;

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
    crc32c::crc32c_append(crc32c::crc32c(&salt.to_be_bytes()), &frame.to_bytes())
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
        crc32c::crc32c_append(entries_crc, &header).put(&mut header);
        frame[..FRAME_HEADER_BYTES].copy_from_slice(&header);
    }
}

#[derive(Debug)]
pub enum Entry<'a> {
    /// A batch that is durable here. It starts at byte `at` of the frame.
    Append {
        roll: bool,
        header: BatchHeader,
        at: usize,
        bytes: &'a [u8],
    },
    /// A batch that is durable in its segment, as is every batch before it.
    Written {
        roll: bool,
        header: BatchHeader,
        marker: Option<Marker>,
    },
    Change(Change),
}

/// The first byte of an entry. A batch that starts a segment has the next number.
pub mod kind {
    pub const APPEND: u8 = 1;
    pub const APPEND_ROLLED: u8 = 2;
    pub const WRITTEN: u8 = 3;
    pub const WRITTEN_ROLLED: u8 = 4;
    pub const CHANGE: u8 = 5;
}

pub fn put_prefix(kind: u8, log: LogId, out: &mut BytesMut) {
    out.put_u8(kind);
    log.put(out);
}

/// A frame whose checksum matches.
pub struct Frame<'a> {
    pub header: FrameHeader,
    /// Each with its position in the frame.
    pub entries: Vec<(usize, LogId, Entry<'a>)>,
}

impl<'a> Frame<'a> {
    /// The frame at the front of `bytes`, if a whole one is there.
    pub fn parse(bytes: &'a [u8], salt: u64, address: Address) -> Option<Self> {
        let mut input = bytes.strip_prefix(&MAGIC)?;
        let (header, stored_crc) = (FrameHeader::get(&mut input)?, u32::get(&mut input)?);
        let frame = bytes.get(..header.len as usize)?;
        let (mut at, mut entries) = (FRAME_HEADER_BYTES, Vec::new());
        let mut crc = seed(salt, address);
        while at != frame.len() {
            let (log, entry, covered, len) = parse_entry(frame.get(at..)?, at)?;
            crc = crc32c::crc32c_append(crc, &frame[at..at + covered]);
            entries.push((at, log, entry));
            at += len;
        }
        crc = crc32c::crc32c_append(crc, &frame[..FRAME_HEADER_BYTES - 4]);
        (crc == stored_crc).then_some(Self { header, entries })
    }
}

/// What can be read of a frame whose checksum cannot be confirmed, and how far that reaches.
pub fn unchecked_entries(bytes: &[u8]) -> (Vec<(usize, LogId, Entry<'_>)>, usize) {
    let (mut at, mut entries) = (FRAME_HEADER_BYTES, Vec::new());
    let differences = MAGIC.iter().zip(bytes).filter(|(expected, found)| expected != found);
    // One wrong byte of the magic may be the damage itself.
    if differences.count() > 1 {
        return (entries, 0);
    }
    while let Some((log, entry, _, len)) = bytes.get(at..).and_then(|rest| parse_entry(rest, at)) {
        // Only a batch's own CRC says that its length is right.
        let sound =
            !matches!(entry, Entry::Append { bytes, .. } if crate::record::verify(bytes).is_err());
        entries.push((at, log, entry));
        if !sound && bytes.get(at + len..).and_then(|rest| parse_entry(rest, at)).is_none() {
            break;
        }
        at += len;
    }
    (entries, at)
}

/// An entry, how many of its bytes the frame's checksum covers, and how many it has.
fn parse_entry(bytes: &[u8], at: usize) -> Option<(LogId, Entry<'_>, usize, usize)> {
    let mut input = bytes;
    let (kind, log) = (u8::get(&mut input)?, LogId::get(&mut input)?);
    let covered = ENTRY_PREFIX_BYTES + HEADER_BYTES;
    match kind {
        kind::APPEND | kind::APPEND_ROLLED => {
            let header = BatchHeader::parse(input).ok()?;
            let (roll, at) = (kind == kind::APPEND_ROLLED, at + ENTRY_PREFIX_BYTES);
            let entry = Entry::Append { roll, header, at, bytes: input.get(..header.size())? };
            Some((log, entry, covered, ENTRY_PREFIX_BYTES + header.size()))
        }
        kind::WRITTEN | kind::WRITTEN_ROLLED => {
            let (roll, header) = (kind == kind::WRITTEN_ROLLED, BatchHeader::parse(input).ok()?);
            input = &input[HEADER_BYTES..];
            let marker = if header.is_control() { Stored::get(&mut input)? } else { None };
            let len = bytes.len() - input.len();
            Some((log, Entry::Written { roll, header, marker }, len, len))
        }
        kind::CHANGE => {
            let entry = Entry::Change(Change::get(&mut input)?);
            Some((log, entry, bytes.len() - input.len(), bytes.len() - input.len()))
        }
        _ => None,
    }
}

impl Stored for Change {
    fn put(&self, out: &mut BytesMut) {
        macro_rules! put {
            ($tag:literal $(, $field:expr)*) => {{ out.put_u8($tag); $($field.put(out);)* }};
        }
        match self {
            Change::Create { topic, metadata_version } => put!(1, topic, metadata_version),
            Change::Direct(direct) => put!(2, direct),
            Change::Start(offset) => put!(3, offset),
            Change::Cut { end, size, peak, open } => put!(4, end, size, peak, open),
            Change::Restart(offset) => put!(5, offset),
            Change::Swap { segment, end } => put!(6, segment, end),
            Change::Cleaned(end) => put!(7, end),
            Change::Tidied => put!(8),
            Change::Delete => put!(9),
            Change::Untidy => put!(10),
            Change::Adopt(state) => put!(11, state),
            Change::Refile(refiling) => put!(12, refiling),
        }
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        macro_rules! get {
            () => {
                Stored::get(input)?
            };
        }
        Some(match u8::get(input)? {
            1 => Change::Create { topic: get!(), metadata_version: get!() },
            2 => Change::Direct(get!()),
            3 => Change::Start(get!()),
            4 => Change::Cut { end: get!(), size: get!(), peak: get!(), open: get!() },
            5 => Change::Restart(get!()),
            6 => Change::Swap { segment: get!(), end: get!() },
            7 => Change::Cleaned(get!()),
            8 => Change::Tidied,
            9 => Change::Delete,
            10 => Change::Untidy,
            11 => Change::Adopt(Box::new(get!())),
            12 => Change::Refile(Box::new(get!())),
            _ => return None,
        })
    }
}
