//! What an inspection finds. The field names are those of `corelog inspect --json`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::record::Offset;
use crate::storage::error::Damage;

/// A run of offsets. Both ends are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Offsets {
    /// The lowest.
    pub first: i64,
    /// The highest.
    pub last: i64,
}

impl Offsets {
    /// The run of `start..end`, unless that is empty.
    pub(super) fn between(start: Offset, end: Offset) -> Option<Self> {
        (start < end).then(|| Self { first: start.0, last: end.0 - 1 })
    }

    /// Sorts the runs, and joins those that touch.
    pub(super) fn join(runs: &mut Vec<Self>) {
        runs.sort_unstable();
        runs.dedup_by(|later, earlier| {
            let touches = later.first <= earlier.last.saturating_add(1);
            earlier.last = if touches { earlier.last.max(later.last) } else { earlier.last };
            touches
        });
    }
}

impl fmt::Display for Offsets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "offsets {} to {}", self.first, self.last)
    }
}

/// One damaged place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The file that has it.
    pub file: PathBuf,
    /// The first byte in doubt.
    pub position: u64,
    /// How many bytes from there a repair sets aside. `None` means the rest of the file.
    #[serde(skip)]
    pub(super) bytes: Option<u64>,
    /// What is wrong, for an operator to read.
    pub cause: String,
    /// `TOPIC-N`, if it concerns one partition.
    pub partition: Option<String>,
    /// What the damaged bytes held.
    pub offsets: Option<Offsets>,
}

impl From<Damage> for Problem {
    fn from(Damage { file, position, cause }: Damage) -> Self {
        Self { file, position, bytes: None, cause, partition: None, offsets: None }
    }
}

impl Problem {
    /// Damage to so many bytes from `position`.
    pub(super) fn new(file: PathBuf, position: u64, bytes: u64, cause: impl fmt::Display) -> Self {
        Self { bytes: Some(bytes), ..Damage::new(file, position, cause).into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Damage::new(self.file.clone(), self.position, &self.cause).fmt(out)?;
        match (&self.partition, self.offsets) {
            (Some(partition), Some(offsets)) => write!(out, " ({partition}, {offsets})"),
            (Some(partition), None) => write!(out, " ({partition})"),
            (None, _) => Ok(()),
        }
    }
}

/// A partition as it is, or as a repair leaves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PartitionReport {
    /// The topic's name.
    pub topic: String,
    /// Its index.
    pub partition: i32,
    /// The first offset.
    pub start_offset: i64,
    /// Exclusive.
    pub end_offset: i64,
    /// If not, acknowledged records may have followed the end, and their offsets will be reused.
    pub end_known: bool,
    /// How many whole records it has.
    pub records: u64,
    /// The size of their batches.
    pub bytes: u64,
    /// Batches that were read from the journal.
    pub journal_batches: u64,
    /// Those among them whose frame could not be checked, so that only their offsets place them.
    pub unconfirmed_batches: u64,
    /// Whether any problem concerns it.
    pub damaged: bool,
    /// Offsets of which no whole copy is left.
    pub lost: Vec<Offsets>,
}

/// What one data directory holds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Its path.
    pub directory: PathBuf,
    /// Whether the broker that used it last was stopped, rather than killed.
    pub stopped_cleanly: bool,
    /// Every damaged place.
    pub problems: Vec<Problem>,
    /// Every partition, sound or not.
    pub partitions: Vec<PartitionReport>,
    /// Set by a repair: where it has put the damaged bytes.
    pub damaged_bytes_in: Option<PathBuf>,
}

impl Report {
    /// Whether it has any problem.
    pub fn is_damaged(&self) -> bool {
        !self.problems.is_empty()
    }

    /// A line for each problem, and for each thing that they cost.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        for report in &self.partitions {
            let name = format!("{}-{}", report.topic, report.partition);
            lines.extend(report.lost.iter().map(|lost| format!("{name}: {lost} are gone")));
            if report.unconfirmed_batches > 0 {
                lines.push(format!(
                    "{name}: {} whole batches come from journal frames that cannot be checked, and \
                     are placed by their offsets",
                    report.unconfirmed_batches
                ));
            }
            if !report.end_known {
                lines.push(format!(
                    "{name}: nothing is found from offset {} on, but it cannot be known that the \
                     log ended there",
                    report.end_offset
                ));
            }
        }
        lines
    }
}
