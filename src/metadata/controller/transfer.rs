//! Moves of replicas between one broker's directories. The metadata names the destination before
//! anything is copied, so that no start takes a copy for a stray. It switches when the copy is whole.

use super::partition_change::PartitionChangeBuilder;
use super::{Context, Draft};
use crate::metadata::record::Transfer;
use crate::metadata::{Directory, Image, Record};
use crate::protocol::ErrorCode;
use crate::protocol::alter_replica_log_dirs::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsResponse,
};
use crate::protocol::peer::{Copied, TransferRequest};

/// A replica that is sent to where it is stays there, which calls its move off.
pub fn begin_transfers(
    image: &Image,
    context: &Context<'_>,
    request: &TransferRequest,
) -> (Vec<Record>, AlterReplicaLogDirsResponse) {
    let (mut draft, node, mut results) = (Draft::new(image), request.node_id, Vec::new());
    draft.edit(context, |image, edits| {
        for (path, asked) in
            request.dirs.iter().flat_map(|it| it.topics.iter().map(|topic| (&it.path, topic)))
        {
            let directory = image.broker(node).and_then(|broker| broker.directory_at(path));
            let partitions = asked.partitions.iter().map(|&partition_index| {
                let begin = |edit: &mut PartitionChangeBuilder<'_, '_>| {
                    let code = begin(edit, node, directory, false);
                    edit.partition.is_pinned |= code.is_ok() && !request.is_unpinned;
                    code
                };
                let found = image
                    .topic(&asked.name)
                    .and_then(|it| edits.change(it, partition_index, begin));
                let error_code = found.unwrap_or(ErrorCode::REPLICA_NOT_AVAILABLE);
                AlterReplicaLogDirPartitionResult { partition_index, error_code }
            });
            let (topic_name, partitions) = (asked.name.clone(), partitions.collect());
            results.push(AlterReplicaLogDirTopicResult { topic_name, partitions });
        }
    });
    (draft.records, AlterReplicaLogDirsResponse { throttle_time_ms: 0, results })
}

pub(super) fn begin(
    edit: &mut PartitionChangeBuilder<'_, '_>,
    node_id: i32,
    directory: Option<&Directory>,
    is_balancing: bool,
) -> ErrorCode {
    let Some(&Directory { id: directory, cordoned, .. }) = directory else {
        return ErrorCode::LOG_DIR_NOT_FOUND;
    };
    let Some(home) = edit.partition.directory_on(node_id) else {
        return ErrorCode::REPLICA_NOT_AVAILABLE;
    };
    if home != directory
        && !(edit.drives.works(node_id, home) && edit.drives.works(node_id, directory))
    {
        return ErrorCode::KAFKA_STORAGE_ERROR;
    }
    if home != directory && cordoned {
        return ErrorCode::INVALID_REPLICA_ASSIGNMENT;
    }
    let (transfers, transfer) =
        (&mut edit.partition.transfers, Transfer { node_id, directory, is_balancing });
    match transfers.iter_mut().find(|it| it.node_id == node_id) {
        Some(earlier) => *earlier = transfer,
        None => transfers.push(transfer),
    }
    ErrorCode::NONE
}

/// It holds only at the epoch that the broker names, so a broker that has seen a later one knows
/// that this can no longer pass, and may take writes again.
pub(super) fn finish_transfer(
    edit: &mut PartitionChangeBuilder<'_, '_>,
    node: i32,
    copied: &Copied,
) {
    let partition = &mut edit.partition;
    if partition.partition_epoch != copied.partition_epoch {
        return;
    }
    let is_wanted = partition.destination_on(node) == Some(copied.directory)
        && edit.drives.works(node, copied.directory);
    if let Some(position) = partition.replicas.iter().position(|it| *it == node && is_wanted) {
        partition.directories[position] = copied.directory;
        // Whatever holds the old log, a coordinator or a follower's link, must start afresh.
        edit.new_leader_epoch = true;
    }
    edit.new_partition_epoch = true;
}
