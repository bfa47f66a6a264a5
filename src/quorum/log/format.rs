//! The bytes of one copy of the metadata log. Numbers are big-endian.
//!
//! ```text
//! header    magic [8], format u32, run u64, index u64, CRC-32C of those u32
//! frame     CRC-32C of the rest u32, payload length u64, run u64, index u64, payload
//! snapshot  the first frame's payload: a count u32, that many (run u64, index u64), an update
//! entry     any later frame's payload: an update
//! ```
//!
//! The header is rewritten after each sync to vouch for the last entry, and an entry vouches for
//! those before it. What is vouched for and unreadable is damage; anything else is a torn tail.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::record::crc_append;

const MAGIC: &[u8; 8] = b"clogmeta";
const FORMAT: u32 = 1;
pub const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 28;

/// A drive that has missed more runs than this can no longer be told from one that has diverged.
const RUNS_MAX: usize = 4096;

/// Names one entry. A run is the random id of one opening of the log: two drives that are used
/// apart count the same indexes, but not in the same run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub run: u64,
    /// From 1; 0 stands for the empty log.
    pub index: u64,
}

/// The last entry of each recent run, oldest first. It outlives the entries themselves.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<Mark>);

impl History {
    pub fn last(&self) -> Mark {
        self.0.last().copied().unwrap_or_default()
    }

    pub fn advance(&mut self, mark: Mark) {
        self.0.pop_if(|last| last.run == mark.run);
        self.0.push(mark);
        if self.0.len() > RUNS_MAX {
            self.0.remove(0);
        }
    }

    /// Whether a log that ends at `mark` is a prefix of this one.
    pub fn contains(&self, mark: Mark) -> bool {
        mark.index == 0 || self.0.iter().any(|end| end.run == mark.run && end.index >= mark.index)
    }
}

/// One snapshot or entry of a copy, and where it is.
pub struct Frame {
    pub position: u64,
    pub mark: Mark,

    pub payload: Bytes,
}

/// What reading a copy found.
pub struct Scan {
    /// The snapshot and the unbroken entries after it.
    pub frames: Vec<Frame>,
    /// The last entry that the copy shows to have been synced.
    pub vouched: Mark,
    pub state: State,
}

/// How much of a copy can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Whole,
    /// Whole but for an entry, from this position on, that was never acknowledged.
    Torn(u64),
    Damaged(u64, &'static str),
    NewerFormat(u32),
}

pub fn header(vouched: Mark) -> Bytes {
    let mut bytes = BytesMut::from(&MAGIC[..]);
    bytes.put_u32(FORMAT);
    put_mark(&mut bytes, vouched);
    bytes.put_u32(crc_append(0, &bytes));
    bytes.freeze()
}

/// A whole copy that holds only a snapshot.
pub fn snapshot(history: &History, update: &[u8]) -> Bytes {
    let mut bytes = BytesMut::from(&header(history.last())[..]);
    put_frame(&mut bytes, history.last(), |payload| {
        payload.put_u32(history.0.len() as u32);
        history.0.iter().for_each(|&mark| put_mark(payload, mark));
        payload.put_slice(update);
    });
    bytes.freeze()
}

pub fn entry(mark: Mark, update: &[u8]) -> Bytes {
    let mut bytes = BytesMut::new();
    put_frame(&mut bytes, mark, |payload| payload.put_slice(update));
    bytes.freeze()
}

/// Takes the history off the front of a snapshot's payload.
pub fn take_history(payload: &mut Bytes) -> Option<History> {
    let count = payload.try_get_u32().ok()?;
    (0..count).map(|_| take_mark(payload)).collect::<Option<_>>().map(History)
}

pub fn scan(file: &Bytes) -> Scan {
    let header = read_header(file);
    let mut vouched = header.map_or(Mark::default(), |(_, mark)| mark);
    let mut vouch = |mark: Mark| vouched = if mark.index > vouched.index { mark } else { vouched };
    let mut frames: Vec<Frame> = Vec::new();
    let mut position = HEADER_BYTES;
    let index_after = |frames: &[Frame], step| frames.last().map(|last| last.mark.index + step);
    while let Some(frame) = read_frame(file, position, index_after(&frames, 1)) {
        frames.last().inspect(|previous| vouch(previous.mark));
        position += FRAME_HEADER_BYTES + frame.payload.len();
        frames.push(frame);
    }
    // The header's last rewrite may have been lost with the power, but never more than that one.
    if let Some(index) = index_after(&frames, 2)
        && let Some(later) = (position..file.len()).find_map(|at| read_frame(file, at, Some(index)))
    {
        vouch(Mark { run: later.mark.run, index: index - 1 });
    }
    let complete = frames.last().is_some_and(|last| last.mark.index >= vouched.index);
    let ends_here = position >= file.len();
    let state = match header {
        None => State::Damaged(0, "its header is not valid"),
        Some((format, _)) if format != FORMAT => State::NewerFormat(format),
        _ if complete && ends_here => State::Whole,
        _ if complete => State::Torn(position as u64),
        _ if ends_here => {
            State::Damaged(position as u64, "it ends before an entry that was synced")
        }
        _ => State::Damaged(position as u64, "an entry that was synced fails its checksum"),
    };
    Scan { frames, vouched, state }
}

fn read_header(file: &[u8]) -> Option<(u32, Mark)> {
    let (checked, crc) = file.get(..HEADER_BYTES)?.split_last_chunk()?;
    let mut fields = checked.strip_prefix(MAGIC)?;
    let intact = crc_append(0, checked) == u32::from_be_bytes(*crc);
    Some((fields.try_get_u32().ok()?, take_mark(&mut fields)?)).filter(|_| intact)
}

/// The frame at `position`, if it is whole and has the index asked for.
fn read_frame(file: &Bytes, position: usize, index: Option<u64>) -> Option<Frame> {
    // No log gets this far, and the arithmetic on what is read stays clear of overflow.
    const COUNT_MAX: u64 = i64::MAX as u64;
    let mut rest = file.get(position..)?;
    let crc = rest.try_get_u32().ok()?;
    let checked = rest;
    let len = usize::try_from(rest.try_get_u64().ok()?).ok()?;
    let mark = take_mark(&mut rest)?;
    let payload = rest.get(..len)?;
    let valid = index.is_none_or(|index| index == mark.index)
        && mark.index < COUNT_MAX
        && crc_append(0, &checked[..checked.len() - rest.len() + len]) == crc;
    valid.then(|| Frame { position: position as u64, mark, payload: file.slice_ref(payload) })
}

fn put_frame(bytes: &mut BytesMut, mark: Mark, fill: impl FnOnce(&mut BytesMut)) {
    let start = bytes.len();
    bytes.put_bytes(0, size_of::<u32>() + size_of::<u64>());
    put_mark(bytes, mark);

    fill(bytes);
    let len = bytes.len() - start - FRAME_HEADER_BYTES;
    let (mut crc, checked) = bytes[start..].split_at_mut(size_of::<u32>());
    (&mut checked[..]).put_u64(len as u64);
    crc.put_u32(crc_append(0, checked));
}

fn put_mark(bytes: &mut BytesMut, mark: Mark) {
    bytes.put_u64(mark.run);
    bytes.put_u64(mark.index);
}

fn take_mark(bytes: &mut impl Buf) -> Option<Mark> {
    Some(Mark { run: bytes.try_get_u64().ok()?, index: bytes.try_get_u64().ok()? })
}
