//! The manifest names a drive's current generation of journals. Every start makes a new one.

use bytes::BytesMut;

use super::address::FileNumber;
use super::layout::Layout;
use super::mirror;
use super::stored::Stored;
use crate::config::CPUS_MAX;
use crate::io::Disk;
use crate::storage::error::{Damage, Result};

/// The size of a journal's first file. Each later one is twice as large, up to the limit.
pub const FIRST_FILE_BYTES: usize = 256 << 10;
const MAGIC: [u8; 4] = *b"CLMF";
const BLOCK_BYTES_MAX: u32 = 1 << 20;

/// One generation of a drive's journals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// Goes up with every start.
    pub generation: u32,
    /// How many journals there are: one for each core.
    pub shards: u32,
    /// Journal `n` has the files numbered `first_file + n`, and every `shards`th after that.
    pub first_file: u64,
    /// What frames are aligned to.
    pub block_bytes: u32,
    /// Random, and part of every checksum, so that no frame of another generation passes.
    pub salt: u64,
}

impl Stored for Manifest {
    fn put(&self, out: &mut BytesMut) {
        self.generation.put(out);
        self.shards.put(out);
        FileNumber(self.first_file).put(out);
        self.block_bytes.put(out);
        self.salt.put(out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        Some(Self {
            generation: Stored::get(input)?,
            shards: Stored::get(input)?,
            first_file: FileNumber::get(input)?.0,
            block_bytes: Stored::get(input)?,
            salt: Stored::get(input)?,
        })
    }
}

impl Manifest {
    /// The drive's manifest, unless it has never been started.
    pub async fn read(disk: &dyn Disk, layout: &Layout) -> Result<Option<Self>> {
        let Some(bytes) = mirror::read(disk, &layout.manifest()).await? else { return Ok(None) };
        let manifest = bytes.strip_prefix(&MAGIC).and_then(|mut input| Self::get(&mut input));
        match manifest.filter(Self::is_plausible) {
            Some(manifest) => Ok(Some(manifest)),
            None => Err(Damage::new(layout.manifest(), 0, "it is not a manifest").into()),
        }
    }

    /// Loops and buffers are sized by these.
    fn is_plausible(&self) -> bool {
        (1..=CPUS_MAX).contains(&(self.shards as usize))
            && self.block_bytes.is_power_of_two()
            && self.block_bytes <= BLOCK_BYTES_MAX
    }

    /// Makes this the current generation, durably. Each journal must have its checkpoint first.
    pub async fn commit(&self, disk: &dyn Disk, layout: &Layout) -> Result<()> {
        let mut bytes = BytesMut::from(&MAGIC[..]);
        self.put(&mut bytes);
        mirror::write(disk, &layout.manifest(), vec![bytes.freeze()]).await
    }
}

/// The numbers and sizes of one journal's files.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// The generation that the journal belongs to.
    pub manifest: Manifest,
    /// Which of the generation's journals it is.
    pub shard: usize,
    /// The size that its files grow to.
    pub file_max_bytes: usize,
}

impl Geometry {
    /// The number of the journal's first file.
    pub fn first_file(&self) -> u64 {
        self.manifest.first_file + self.shard as u64
    }

    /// The number of the journal's next file.
    pub fn file_after(&self, file: u64) -> u64 {
        file + u64::from(self.manifest.shards)
    }

    /// The size that a file is given.
    pub fn file_bytes(&self, file: u64) -> usize {
        let index = (file - self.first_file()) / u64::from(self.manifest.shards);
        (FIRST_FILE_BYTES << index.min(12)).min(self.file_max_bytes)
    }
}
