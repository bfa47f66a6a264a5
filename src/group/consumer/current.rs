//! What a member holds now, on its way to its target.

use super::partitions::{Held, Partition};

/// What keeps a member from its target, by Kafka's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    /// It holds the target of its epoch.
    #[default]
    Stable,
    /// It stays at its epoch until it has given some partitions up.
    UnrevokedPartitions,
    /// Others still hold some of its target.
    UnreleasedPartitions,
}

/// How far a member has come towards its target.
#[derive(Clone, Default, PartialEq)]
pub struct CurrentAssignment {
    pub epoch: i32,
    /// What the member still goes by if it missed the last reply.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: Held,
    /// It was told to give these up, and has not said that it has.
    pub revoking: Held,
}

impl CurrentAssignment {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}
