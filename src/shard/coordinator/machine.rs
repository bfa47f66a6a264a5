//! What a coordinator must offer to be hosted.

use bytes::Bytes;

use crate::group::{Output, Time};
use crate::metadata::Image;
use crate::record::Batch;
use crate::shard::context::CoreContext;

/// A coordinator, as its host drives it. It owns no clock and does no I/O.
pub trait StateMachine: Sized + 'static {
    /// The internal topic that has its records.
    const TOPIC: &'static str;

    fn new(core: &CoreContext) -> Self;
    /// One that is only loaded and asked, beside the one in service.
    fn new_copy(core: &CoreContext) -> Self {
        Self::new(core)
    }
    /// Applies one record of its log.
    fn replay(&mut self, batch: &Batch, key: &Bytes, value: Option<&Bytes>) -> Result<(), String>;
    /// Called once the whole log has been replayed.
    fn loaded(&mut self, topics: &Image, now: Time);
    /// Fires the timers that are due.
    fn expire(&mut self, topics: &Image, now: Time);
    fn next_deadline(&self) -> Option<u64>;
    /// Takes the records to append, and the replies to parked requests.
    fn drain(&mut self) -> Output;
}
