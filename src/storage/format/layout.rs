//! Where each file of a data directory is.

use std::path::{Path, PathBuf};

use super::stored::stored;
use crate::protocol::Uuid;
use crate::record::Offset;

/// Names a partition in journals and checkpoints. A re-created topic has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LogId {
    /// The topic's id.
    pub topic: Uuid,
    /// The partition's number within it.
    pub partition: i32,
}

stored!(LogId: topic, partition);

/// The files that belong to one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Log,
    Index,
    TimeIndex,
    TxnIndex,
    /// Compaction's output, until it takes the log file's place.
    Cleaned,
    /// Producers that have left memory. The file has a number of its own in place of a base.
    Producers,
}

impl Part {
    pub const ALL: [Part; 6] =
        [Part::Log, Part::Index, Part::TimeIndex, Part::TxnIndex, Part::Cleaned, Part::Producers];

    fn extension(self) -> &'static str {
        match self {
            Part::Log => "log",
            Part::Index => "index",
            Part::TimeIndex => "timeindex",
            Part::TxnIndex => "txnindex",
            Part::Cleaned => "cleaned",
            Part::Producers => "producers",
        }
    }

    /// Its name for the segment at `base`, as in Kafka.
    pub fn file_name(self, base: Offset) -> String {
        format!("{:020}.{}", base.0, self.extension())
    }

    /// The segment and the part that a file name stands for, if it is one of ours.
    pub fn parse(name: &str) -> Option<(Offset, Part)> {
        let base = Offset(name.split_once('.')?.0.parse().ok()?);
        Some((base, Part::ALL.into_iter().find(|part| part.file_name(base) == name)?))
    }
}

/// The paths within one data directory.
#[derive(Clone, Debug)]
pub struct Layout(PathBuf);

impl Layout {
    /// The layout of the directory at `root`.
    pub fn new(root: PathBuf) -> Self {
        Self(root)
    }

    /// The data directory itself.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The directory of the partitions' directories.
    pub fn segments(&self) -> PathBuf {
        self.0.join("segments")
    }

    /// A partition's directory.
    pub fn partition(&self, topic: &str, partition: i32) -> PathBuf {
        self.segments().join(format!("{topic}-{partition}"))
    }

    /// The directory of journals, checkpoints and the manifest.
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// The journal file with this number.
    pub fn journal_file(&self, id: u64) -> PathBuf {
        self.journal().join(format!("{id:010}.journal"))
    }

    /// The number in a journal file's name.
    pub fn parse_journal_file(name: &str) -> Option<u64> {
        name.strip_suffix(".journal")?.parse().ok()
    }

    /// The file that names the generation in force.
    pub fn manifest(&self) -> PathBuf {
        self.journal().join("manifest")
    }

    /// The checkpoint of one journal.
    pub fn checkpoint(&self, generation: u32, shard: usize) -> PathBuf {
        self.journal().join(format!("checkpoint-{generation}-{shard}"))
    }

    /// The generation that a checkpoint, or a copy of one, belongs to.
    pub fn parse_checkpoint(name: &str) -> Option<u32> {
        name.strip_prefix("checkpoint-")?.split_once('-')?.0.parse().ok()
    }

    /// It exists only while `corelog inspect --repair` is at work, or has been interrupted.
    pub fn repair(&self) -> PathBuf {
        self.journal().join("repair")
    }

    /// Where a repair keeps the bytes that it takes out.
    pub fn damaged(&self) -> PathBuf {
        self.0.join("damaged")
    }

    /// Space that is held back, and given up when the disk fills.
    pub fn ballast(&self) -> PathBuf {
        self.journal().join("ballast")
    }
}
