//! A checkpoint holds the state of each of a journal's logs, so that replay can start late and
//! flushed journal files can be used again.
//! This file has its bytes; `flush/checkpointer.rs` takes one.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};

use super::error::{Damage, Result};
use super::format::address::Address;
use super::format::layout::{Layout, LogId};
use super::format::manifest::Manifest;
use super::format::mirror;
use super::format::stored::{Stored, stored};
use super::log::LogState;
use crate::io::Disk;

const MAGIC: [u8; 4] = *b"CLCP";

/// The front of a checkpoint: whose it is, and where replay starts.
pub struct Header {
    /// The manifest's, so that a checkpoint of another drive or start is never taken for this one.
    pub salt: u64,
    pub shard: u32,
    /// The frame at which replay starts.
    pub address: Address,
    pub sequence: u64,
    /// Every frame up to this sequence was synced.
    pub synced: u64,
    /// Written at a clean stop: there is nothing to replay.
    pub clean: bool,
}

stored!(Header: salt, shard, address, sequence, synced, clean);

/// A log's state with every entry before `head` applied.
pub struct Snapshot {
    pub id: LogId,
    pub head: Address,
    pub state: LogState,
}

stored!(Snapshot: id, head, state);

/// The checkpoint of one journal of the manifest's generation.
pub async fn read(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    shard: usize,
) -> Result<(Header, Vec<Snapshot>)> {
    let path = layout.checkpoint(manifest.generation, shard);
    let Some(bytes) = mirror::read(disk, &path).await? else {
        return Err(Damage::new(path, 0, "it is missing, and so is its copy").into());
    };
    parse(&bytes)
        .filter(|(header, _)| (header.salt, header.shard) == (manifest.salt, shard as u32))
        .ok_or_else(|| Damage::new(path, 0, "it is not this journal's checkpoint").into())
}

/// `None` if the bytes are not a checkpoint's.
pub fn parse(bytes: &[u8]) -> Option<(Header, Vec<Snapshot>)> {
    let input = &mut bytes.strip_prefix(&MAGIC)?;
    let (header, mut snapshots) = (Header::get(input)?, Vec::new());
    while !input.is_empty() {
        snapshots.push(Snapshot::get(input)?);
    }
    Some((header, snapshots))
}

/// Replaces a journal's checkpoint, durably. `pieces` are encoded [`Snapshot`]s. Gives its size.
pub async fn write(
    disk: &dyn Disk,
    layout: &Layout,
    (generation, header): (u32, Header),
    mut pieces: Vec<Bytes>,
) -> Result<u64> {
    let mut front = BytesMut::from(&MAGIC[..]);
    header.put(&mut front);
    pieces.insert(0, front.freeze());
    let size = pieces.iter().map(|piece| piece.len() as u64).sum();
    mirror::write(disk, &layout.checkpoint(generation, header.shard as usize), pieces).await?;
    Ok(size)
}

/// Writes the one checkpoint of a generation that has no journal to replay, durably.
pub async fn write_offline(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    snapshots: impl Iterator<Item = Snapshot>,
) -> Result<()> {
    let (mut bytes, address) = (BytesMut::new(), Address::journal(manifest.first_file, 0));
    let header =
        Header { salt: manifest.salt, shard: 0, address, sequence: 1, synced: 0, clean: true };
    snapshots.for_each(|snapshot| snapshot.put(&mut bytes));
    write(disk, layout, (manifest.generation, header), vec![bytes.freeze()]).await.map(drop)
}

/// Adds the journal files that a log cannot do without.
pub fn add_needed_files(state: &LogState, needed: &mut BTreeSet<u64>) {
    let mut last = None;
    let files = state.unwritten_extents().map(|extent| extent.address.file());
    needed.extend(files.filter(|file| last.replace(*file) != Some(*file)));
    let damaged = state.damage.as_ref().and_then(|damage| damage.file.file_name()?.to_str());
    needed.extend(damaged.and_then(Layout::parse_journal_file));
}
