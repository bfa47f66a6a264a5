//! Transactions: their coordinators on this core, and what passes between those and the leaders of
//! a transaction's partitions.
//!
//! [`TransactionalWriter`] has a coordinator verify a transaction's first write to a partition. Once
//! [`TransactionHost`] has the decision, [`MarkerSender`] has each leader's [`MarkerWriter`] end the
//! transaction there. Both kinds of request go through [`TransactionChannel`].

mod channel;
mod host;
mod marker_sender;
mod marker_writer;
mod queues;
mod writer;

pub use channel::TransactionChannel;
pub use host::TransactionHost;
pub use marker_sender::MarkerSender;
pub use marker_writer::MarkerWriter;
pub use queues::VerificationQueues;
pub use writer::TransactionalWriter;
