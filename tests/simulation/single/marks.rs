//! What the runs of one node must reach.

use crate::harness::coverage::marks;

marks! {
    SeedsPassed, DiskOperations, PowerCuts, Kills, CleanStops, CrashesInRecovery, CoreCountChanges,
    DrivesFailed, RefusedAsFull, TornTails, UnpromisedTailsLost,
    BatchesAcknowledged, RetriesRecognised, FollowerAppends, JournalBatches, DirectBatches,
    SwitchesToDirect, SwitchesToJournal, Checkpoints, JournalFilesFreed, JournalWraps, SegmentsRolled,
    RecordsChecked, MemoryReads, JournalReads, SegmentReads, TimeLookups,
    Cuts, Restarts, StartsAdvanced, Expiries, CompactionPasses, KeyMapsFilled,
    ValuesCompacted, TombstonesCompacted, TopicsDeleted, ConfigsChanged, OffsetsCommitted,
    ProducersEvicted, ProducerSearches, FlipsFenced, PipelinedWrites, ReadsAhead,
}

/// The marks that are known only from words in the log.
pub const LOGGED: &[(&str, &str)] = &[
    ("torn tail", Mark::TornTails.name()),
    ("expired segments", Mark::Expiries.name()),
    ("compacted", Mark::CompactionPasses.name()),
];
