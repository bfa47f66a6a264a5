//! Background work on a store's logs. The jobs know nothing of each other, and have no timers: the
//! shard says when each runs.

mod compaction;
mod retention;
mod scrub;
mod transfer;

pub use compaction::{Cleaner, SegmentRewriter};
pub use retention::Retention;
pub use scrub::Scrubber;
pub use transfer::{DetachedLog, Handover, Mover, Transfer, TransferPace};
