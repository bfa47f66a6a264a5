//! How much of what was unsynced survives a power cut.

use std::ops::Range;

use fastrand::Rng;

/// The unit that a drive writes wholly or not at all.
pub(super) const SECTOR: usize = 512;

/// In the seeded modes, each change of a length or a name is kept with the same chance as data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    DropAll,
    KeepAll,
    /// Each sector of each write is kept or dropped on its own.
    Sectors {
        keep_percent: u8,
    },
    /// Most writes are kept or dropped whole, so a later one often survives an earlier one; the
    /// rest keep a prefix.
    Writes {
        keep_percent: u8,
    },
}

impl Loss {
    pub(super) fn choose(rng: &mut Rng) -> Self {
        let keep_percent = [10, 50, 50, 80, 95][rng.usize(..5)];
        match rng.u8(..8) {
            0 | 1 => Self::DropAll,
            2 => Self::KeepAll,
            3 | 4 => Self::Sectors { keep_percent },
            _ => Self::Writes { keep_percent },
        }
    }

    pub(super) fn keeps(self, rng: &mut Rng) -> bool {
        match self {
            Self::DropAll => false,
            Self::KeepAll => true,
            Self::Sectors { keep_percent } | Self::Writes { keep_percent } => {
                rng.u8(..100) < keep_percent
            }
        }
    }

    /// The parts that survive of a write of `len` bytes at `position`, counted from its start.
    pub(super) fn surviving(self, rng: &mut Rng, position: u64, len: usize) -> Vec<Range<usize>> {
        let lead = position as usize % SECTOR;
        let count = (lead + len).div_ceil(SECTOR);
        let edge = |sector: usize| (sector * SECTOR).saturating_sub(lead).min(len);
        let mut parts = Vec::new();
        match self {
            Self::Sectors { .. } => {
                parts.extend((0..count).filter(|_| self.keeps(rng)).map(|n| edge(n)..edge(n + 1)));
            }
            Self::Writes { .. } if rng.u8(..4) == 0 => parts.push(0..edge(rng.usize(..=count))),
            _ => parts.extend(self.keeps(rng).then_some(0..len)),
        }
        parts.retain(|part| !part.is_empty());
        parts
    }
}
