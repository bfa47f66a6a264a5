//! What the cluster knows about its topics, as a pure state machine: the [`controller`] turns
//! requests into [`Record`]s, and [`Image::apply`] turns records into the next [`Image`].

pub mod controller;
mod image;
mod load;
mod name;
pub mod record;
#[cfg(test)]
pub(crate) mod testing;

#[cfg(any(test, feature = "unstable-internals"))]
pub use image::Changes;
pub use image::{ApplyError, Image, Topic};
pub use name::{OFFSETS_TOPIC, check_topic_name};
pub use record::{Broker, Directory, Partition, Record};
