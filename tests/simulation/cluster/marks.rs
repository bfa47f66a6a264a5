//! What the runs of a cluster must reach.

use crate::harness::coverage::marks;

marks! {
    ThreeNodeSeedsPassed, FiveNodeSeedsPassed,
    Kills, PowerCuts, TotalPowerCuts, CleanStops, Pauses, OneWayPartitions, Isolations, BadNetworks,
    WipedDisks, FailedDrives, FlippedBits,
    ControllerChanges, Fencings, Cuts, FreshStarts, DamagedReplicasCopied, Compactions,
    BatchesAcknowledged, RetriesRecognised, LateRetriesRecognised, RecordsRead, OffsetsCommitted,
    Reassignments, Transfers, TopicsDeleted, StartsAdvanced, ReplicasCompared,
    TransactionsCommitted, CommitsRetried, CommitsRefused, TransactionsTimedOut, LateWritesRefused,
    LateRequestsRefused, CommittedRecordsRead, AbortedBatchesSkipped, UnstableOffsets,
    AbortIndexesRebuilt,
    RemoteRecordsRead, CommittedRemoteRecordsRead, RemotePages, StoreFailures, StoreHangs, StoreRepliesLost,
    BalancingWaves, CoreMoves, RecordsReadFromFollowers, CommittedRecordsReadFromFollowers,
}

/// The marks that are known only from words in the log.
pub const LOGGED: &[(&str, &str)] = &[
    ("transaction that has timed out", Mark::TransactionsTimedOut.name()),
    ("index of aborted transactions", Mark::AbortIndexesRebuilt.name()),
    ("is the controller", Mark::ControllerChanges.name()),
    ("fencing node", Mark::Fencings.name()),
    ("cutting records", Mark::Cuts.name()),
    ("Restart(", Mark::FreshStarts.name()),
    ("copying the damaged replica", Mark::DamagedReplicasCopied.name()),
    ("balancing the cluster", Mark::BalancingWaves.name()),
    ("has moved to core", Mark::CoreMoves.name()),
    ("compacted", Mark::Compactions.name()),
];
