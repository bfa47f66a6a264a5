//! What nodes tell the controller of their load, and the plan that it makes of that.
//!
//! `corelog cluster rebalance` reaches the plan by tagged fields of Kafka's reassignment requests. Their
//! tags start at [`OWN_TAGS`], far from Kafka's.

use super::{Nodes, Str, Uuid, messages};

/// The first tag that is corelog's own in a Kafka message.
#[cfg(feature = "unstable-internals")]
pub const OWN_TAGS: u32 = 10_000;

/// What an AlterPartitionReassignments request asks of the balancer.
pub mod action {
    /// Moves the partitions as given, and pins them there.
    pub const NONE: i8 = 0;
    /// Moves them as given, and lets the balancer move those that it could before.
    pub const MOVE: i8 = 1;
    /// Starts the plan's next moves.
    pub const START: i8 = 2;
    /// Calls off the balancer's moves that are under way.
    pub const CANCEL: i8 = 3;
    /// Lets the balancer move the named topics, or all if none is named.
    pub const UNPIN: i8 = 4;
}

messages! {
    /// What one node has measured.
    pub struct NodeLoad {
        drives: Vec<DriveLoad>,
    }

    /// One working data directory. Replicas with neither records nor traffic are left out.
    pub struct DriveLoad {
        id: Uuid,
        /// What producers may still write.
        free_bytes: u64,
        replicas: Vec<ReplicaLoad>,
    }

    /// A replica's size, and its traffic in bytes a second over the last few minutes.
    pub struct ReplicaLoad {
        topic_id: Uuid,
        partition: i32,
        bytes: u64,
        write_rate: u64,
        read_rate: u64,
    }

    /// The moves that would balance the cluster, most urgent first.
    pub struct Plan {
        /// That of the metadata which it was made from, or 0 if there is no plan yet.
        metadata_version: u64,
        /// Why only lost replicas may be moved just now, if that is so.
        obstacle: Str,
        moves: Vec<PlannedMove>,
        /// The moves that are under way, whoever began them, and what they have yet to copy.
        moving: u64,
        moving_bytes: u64,
        pinned: u64,
        /// Whether that is still the newest metadata.
        is_current: bool,
        is_automatic: bool,
        is_paused: bool,
    }

    /// New replicas for one partition, or another drive for one of them.
    pub struct PlannedMove {
        topic: Str,
        topic_id: Uuid,
        partition: i32,
        /// The first of each is the preferred leader.
        from: Nodes,
        to: Nodes,
        drive: Option<PlannedDrive>,
        /// How much is to be copied.
        bytes: u64,
        reason: Str,
    }

    /// Where on its node a replica is to go.
    pub struct PlannedDrive {
        node_id: i32,
        id: Uuid,
        path: Str,
    }
}
