//! Tiered storage: which topics may have it, and each change to a partition's remote log.
//!
//! An object counts only once a revision that names it is committed here. Only the leader of the
//! present epoch may bring the next revision, so a deposed one changes nothing.

use std::sync::Arc;

use super::partition_change::PartitionChangeBuilder;
use super::{check_upgraded, invalid_request};
use crate::config::TopicConfig;
use crate::metadata::record::{PartitionChange, PartitionsChanged, PurgesChanged};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::protocol::remote::{RemoteChange, RemoteLog, Restoration};
use crate::protocol::{ApiError, ErrorCode};

/// Whether every broker names one and the same store.
fn has_one_store(image: &Image) -> bool {
    let brokers = image.brokers().filter(|it| !it.is_controller_only());
    let urls =
        Vec::from_iter(brokers.map(|it| it.settings.as_ref().map_or("", |it| &*it.remote_url)));
    urls.iter().all(|url| !url.is_empty() && *url == urls[0])
}

fn refusal(message: &str) -> ApiError {
    ApiError::new(ErrorCode::INVALID_CONFIG, message)
}

/// Checks a topic's new settings. Turning remote storage off also gives the record that empties it.
pub(super) fn reconfigure(
    image: &Image,
    topic: Option<&Topic>,
    new: &TopicConfig,
) -> Result<Option<Record>, ApiError> {
    let tiered = topic.filter(|it| it.config.remote_storage);
    match (tiered, new.remote_storage) {
        (None, true) => {
            check_upgraded(image, "remote.storage.enable")?;
            let message = "remote.storage.enable needs the same remote.storage.url on every broker";
            has_one_store(image).then_some(None).ok_or_else(|| refusal(message))
        }
        (Some(_), false) if !new.remote_delete_on_disable => Err(refusal(
            "turning remote.storage.enable off deletes the records that are only remote: to do that set \
             remote.log.delete.on.disable=true with it, or to stop uploads set remote.log.copy.disable=true",
        )),
        (Some(topic), false) => {
            let changes = topic.partitions.iter().zip(0..).map(|(old, index)| {
                let (revision, resets) =
                    old.remote.as_ref().map_or((0, 0), |it| (it.revision, it.resets));
                let emptied = RemoteLog {
                    revision: revision + 1,
                    resets: resets + 1,
                    ..RemoteLog::default()
                };
                let (remote, partition_epoch) =
                    (Some(Arc::new(emptied)), old.partition_epoch.saturating_add(1));
                PartitionChange {
                    index,
                    partition: Partition { remote, partition_epoch, ..Partition::clone(old) },
                }
            });
            Ok(Some(Record::PartitionsChanged(PartitionsChanged {
                topic_id: topic.id,
                changes: changes.collect(),
            })))
        }
        _ => Ok(None),
    }
}

/// For a topic that is being deleted.
pub(super) fn purge(topic: &Topic) -> Option<Record> {
    let has_objects =
        topic.config.remote_storage || topic.partitions.iter().any(|it| it.remote.is_some());
    has_objects.then(|| {
        Record::PurgesChanged(PurgesChanged { added: vec![topic.id], removed: Vec::new() })
    })
}

pub(super) fn revise(edit: &mut PartitionChangeBuilder<'_, '_>, node: i32, change: &RemoteChange) {
    if edit.partition.leader != node || !edit.topic.config.remote_storage {
        return;
    }
    let old = edit.partition.remote.as_deref().cloned().unwrap_or_default();
    let mut new = match &change.revised {
        Some(new) if new.revision == old.revision + 1 && has_one_store(edit.image) => new.clone(),
        Some(_) => return,
        None => old.clone(),
    };
    new.start = new.start.max(old.start).max(change.start);
    edit.partition.remote = Some(Arc::new(new));
}

/// Gives a new topic's partitions their records. Clients expect epochs never to fall.
pub(super) fn restore(
    image: &Image,
    config: &TopicConfig,
    from: &Restoration,
    partitions: &mut [Partition],
) -> Result<(), ApiError> {
    let is_sound = |it: &RemoteLog| {
        [it.start, it.end].iter().all(|offset| (0..1 << 61).contains(offset))
            && (0..1 << 30).contains(&it.last_epoch)
            && it.revision < 1 << 60
            && it.resets == 0
    };
    let id = from.topic_id;
    let is_new = id != Default::default()
        && image.topic_by_id(id).is_none()
        && image.purges().all(|it| it != id);
    if !(config.remote_storage
        && is_new
        && from.partitions.len() == partitions.len()
        && from.partitions.iter().all(is_sound))
    {
        return Err(invalid_request("the restoration does not fit the topic"));
    }
    for (partition, remote) in partitions.iter_mut().zip(&from.partitions) {
        partition.leader_epoch.0 = remote.last_epoch + 1;
        partition.remote = Some(Arc::new(remote.clone()));
    }
    Ok(())
}
