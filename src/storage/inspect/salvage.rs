//! Searches every journal file for batches, whether or not replay can reach them.
//!
//! A frame whose checksum cannot be confirmed may still hold whole batches, but nothing then
//! protects their offsets or the name of their partition. They are used only where they join up.

use rustc_hash::FxHashMap;

use super::reader::{self, Reader};
use crate::io::{Disk, buffer};
use crate::record::Offset;
use crate::storage::entry::{self, Entry, Frame};
use crate::storage::error::Result;
use crate::storage::format::address::Address;
use crate::storage::format::address::Extent;
use crate::storage::format::layout::Layout;
use crate::storage::format::layout::LogId;
use crate::storage::log::Change;

/// A batch that the journal knows of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copy {
    pub base: Offset,
    pub next: Offset,
    pub len: u32,
    /// `None` if the batch itself went straight to its segment.
    pub address: Option<Address>,
    pub trust: Trust,
}

/// How sure it is that a batch in the journal belongs where it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// A checksum covers its place.
    Confirmed,
    /// It touches another copy.
    Adjoining,
    /// It is believed only where the log happens to end at its base.
    Lone,
}

impl From<&Extent> for Copy {
    fn from(extent: &Extent) -> Self {
        let (base, next, len) = (extent.base_offset, extent.next_offset(), extent.len);
        Self { base, next, len, address: Some(extent.address), trust: Trust::Confirmed }
    }
}

/// What they have of one.
#[derive(Default)]
pub struct Salvaged {
    pub copies: Vec<Copy>,
    pub start: Offset,
}

/// What the journal files still have of each log.
pub type Salvage = FxHashMap<LogId, Salvaged>;

/// Looks through every journal file, whether or not replay would reach it.
pub async fn search(disk: &dyn Disk, layout: &Layout, salts: &[u64]) -> Result<Salvage> {
    let mut salvage = Salvage::default();
    let names = reader::list(disk, &layout.journal()).await?;
    for file in names.iter().filter_map(|name| Layout::parse_journal_file(name)) {
        let mut reader = Reader::open(disk, &layout.journal_file(file)).await?;
        let (content, mut position) = (reader.read(0, i32::MAX as u64).await?, 0);
        while position < content.len() {
            let (bytes, address) = (&content[position..], Address::journal(file, position as u32));
            let frame = salts.iter().find_map(|salt| Frame::parse(bytes, *salt, address));
            let (entries, len, trust) = match frame {
                Some(frame) => (frame.entries, frame.header.len as usize, Trust::Confirmed),
                None => {
                    let (entries, len) = entry::unchecked_entries(bytes);
                    (entries, len, Trust::Lone)
                }
            };
            for (_, id, entry) in entries {
                salvage.entry(id).or_default().note(address, entry, trust);
            }
            position += len.max(1).next_multiple_of(buffer::PAGE);
        }
    }
    Ok(salvage)
}

impl Salvaged {
    fn note(&mut self, frame: Address, entry: Entry<'_>, trust: Trust) {
        let (header, address) = match entry {
            Entry::Append { header, at, .. } => (header, Some(frame + at)),
            Entry::Written { header, .. } => (header, None),
            Entry::Change(Change::Start(start)) if trust == Trust::Confirmed => {
                return self.start = self.start.max(start);
            }
            Entry::Change(_) => return,
        };
        let (base, next, len) = (header.base_offset, header.next_offset(), header.size() as u32);
        self.copies.push(Copy { base, next, len, address, trust });
    }
}

/// Puts copies in order of offset, the most trusted first, and finds those that adjoin others.
pub fn arrange(copies: &mut Vec<Copy>) {
    copies.sort_unstable_by_key(|copy| (copy.base, copy.trust, copy.address));
    copies.dedup_by_key(|copy| (copy.base, copy.address));
    let mut nexts: Vec<_> = copies.iter().map(|copy| copy.next).collect();
    nexts.sort_unstable();
    for index in 0..copies.len() {
        let Copy { base, next, trust, .. } = copies[index];
        let followed = copies.binary_search_by_key(&next, |copy| copy.base).is_ok();
        if followed || nexts.binary_search(&base).is_ok() {
            copies[index].trust = trust.min(Trust::Adjoining);
        }
    }
}
