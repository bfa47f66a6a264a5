//! What the cluster knows about its nodes and topics, as a pure state machine: the [`controller`] turns
//! requests into [`Record`]s, and [`Image::apply`] turns records into the next [`Image`].

pub mod balance;
pub mod controller;
mod groups;
mod image;
mod load;
mod name;
pub mod record;
mod settings;
#[cfg(test)]
pub(crate) mod testing;

pub use image::{Image, Topic};
pub use name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name};
pub use record::{Broker, BrokerState, Directory, Member, Partition, Record};
pub use settings::{SharedSettings, own_settings, store as stored_values};
