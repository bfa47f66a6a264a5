//! The manifest names a drive's current generation of journals. Every start makes a new one.

use bytes::BytesMut;

use super::address::FileNumber;
use super::error::{Damage, Result};
use super::layout::Layout;
use super::mirror;
use super::stored::Stored;
use crate::config::CPUS_MAX;
use crate::io::Disk;

const MAGIC: [u8; 4] = *b"CLMF";
const BLOCK_BYTES_MAX: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub generation: u32,
    /// How many journals there are: one for each core.
    pub shards: u32,
    /// Journal `n` has the files numbered `first_file + n`, and every `shards`th after that.
    pub first_file: u64,
    /// What frames are aligned to.
    pub block_bytes: u32,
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
