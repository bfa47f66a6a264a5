//! What logs write in the journal: the entries of a frame, and their bytes.

use bytes::{BufMut, BytesMut};

use super::format::address::Address;
use super::format::layout::LogId;
use super::format::stored::Stored;
use super::journal::format::{
    EntrySize, FRAME_HEADER_BYTES, FrameHeader, read_frame, resembles_frame,
};
use super::log::Change;
use crate::record::{BatchHeader, HEADER_BYTES, Marker};

/// The kind, the topic id and the partition.
pub const ENTRY_PREFIX_BYTES: usize = 21;

/// One thing that has happened to a log.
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

/// What every entry starts with.
pub fn prefix(kind: u8, log: LogId) -> [u8; ENTRY_PREFIX_BYTES] {
    let mut prefix = [kind; ENTRY_PREFIX_BYTES];
    prefix[1..17].copy_from_slice(&log.topic.0);
    prefix[17..].copy_from_slice(&log.partition.to_be_bytes());
    prefix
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
        let mut entries = Vec::new();
        let header = read_frame(bytes, (salt, address), |rest, at| {
            let (log, entry, covered, total) = parse_entry(rest, at)?;
            entries.push((at, log, entry));
            Some(EntrySize { covered, total })
        })?;
        Some(Self { header, entries })
    }
}

/// What can be read of a frame whose checksum cannot be confirmed, and how far that reaches.
pub fn unchecked_entries(bytes: &[u8]) -> (Vec<(usize, LogId, Entry<'_>)>, usize) {
    let (mut at, mut entries) = (FRAME_HEADER_BYTES, Vec::new());
    if !resembles_frame(bytes) {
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
            Change::Resume(offset, producers) => put!(13, offset, producers),
            Change::PartlyTidied => put!(14),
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
            13 => Change::Resume(get!(), Box::new(get!())),
            14 => Change::PartlyTidied,
            _ => return None,
        })
    }
}
