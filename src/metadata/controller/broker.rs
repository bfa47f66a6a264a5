//! The records that a broker asks for on its own behalf.

use std::ops::Range;
use std::path::Path;

use super::Context;
use crate::metadata::record::ProducerIdsTaken;
use crate::metadata::{Broker, Directory, Image, Record};
use crate::protocol::Uuid;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The record that must be durable before a broker serves: with it, no partition resumes a leader
/// epoch of an earlier run. `directories` are those that the broker has opened.
pub fn start_broker<'a>(
    image: &Image,
    context: &Context<'_>,
    directories: impl IntoIterator<Item = (Uuid, &'a Path)>,
) -> Record {
    let directory =
        |(id, path): (_, &Path)| Directory { id, path: path.display().to_string().into() };
    let mut directories: Vec<_> = directories.into_iter().map(directory).collect();
    let cores = context.cores as u32;
    if let Some(earlier) = image.broker(context.node_id) {
        let load = image.load(earlier.cores);
        for old in &earlier.directories {
            if load.on_directory(old.id) > 0 && directories.iter().all(|new| new.id != old.id) {
                directories.push(old.clone());
            }
        }
    }
    let epoch = image.version() as i64;
    Record::BrokerStarted(Broker { node_id: context.node_id, epoch, cores, directories })
}

/// A block of producer ids, which may be handed out once the record is durable.
pub fn take_producer_ids(image: &Image, context: &Context<'_>) -> (Vec<Record>, Range<i64>) {
    let first = image.next_producer_id();
    let next_producer_id = first.saturating_add(PRODUCER_ID_BLOCK);
    let taken = ProducerIdsTaken { node_id: context.node_id, next_producer_id };
    (vec![Record::ProducerIdsTaken(taken)], first..next_producer_id)
}
