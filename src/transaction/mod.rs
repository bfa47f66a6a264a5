//! The transaction coordinator: each transactional id's producer, and how far its transaction is.
//!
//! There is one [`Coordinator`] for each partition of `__transaction_state`. It has no clock, socket
//! or file: requests and the time go in, and records and markers to deliver come out.

mod admin;
mod coordinator;
pub mod records;
mod requests;
#[cfg(test)]
mod tests;

pub use admin::Filter;
pub use coordinator::{Coordinator, Delivery};
pub use requests::{End, Identity, NEEDS_PRODUCER_ID};
