//! Transactional producers of both generations, readers of committed records, and their checks.

mod ledger;
mod producer;
mod reader;

pub use ledger::Ledger;
pub use producer::{Transactor, log_for};
pub use reader::{check_at_rest, read_somewhere};

/// Records stay in the first, which has two partitions, and the second is compacted.
pub const TOPICS: [&str; 2] = ["ledger", "balances"];
/// Each has a group of the same name, whose offset is the number of its last transaction.
pub const IDS: [&str; 3] = ["x", "y", "z"];
