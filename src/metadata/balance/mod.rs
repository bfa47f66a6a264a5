//! The balancer's plans. Each is a pure function from the state of a cluster or a node to moves.
//!
//! | Module | Job |
//! |---|---|
//! | `survey` | turns the image and the measured load into the planners' terms, and their moves into a plan |
//! | `nodes` | moves replicas and leaders between nodes |
//! | `tally` | what each node has, as that planner's moves change it |
//! | `local` | moves replicas between one node's drives, or its cores |

mod local;
mod nodes;
mod survey;
mod tally;
#[cfg(test)]
mod tests;

pub use local::{Resident, spread};
pub use survey::{Observations, plan, trouble};

/// Why a replica moves, most urgent first. A move never undoes the work of a more urgent one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Lost,
    Racks,
    Space,
    Traffic,
    Replicas,
    Leaders,
}

impl Reason {
    /// The word for it in a plan.
    pub fn name(self) -> &'static str {
        ["lost", "racks", "space", "traffic", "replicas", "leaders"][self as usize]
    }
}

/// Whether `bytes` are at most so many hundredths of `capacity`.
fn is_within(bytes: u64, percent: u64, capacity: u64) -> bool {
    u128::from(bytes) * 100 <= u128::from(capacity) * u128::from(percent)
}
