//! What brokers report of themselves and their replicas.
//!
//! A report may be late or repeated. Each item names the epochs that it was made under, and one
//! that no longer fits is dropped: its sender learns the outcome from the metadata alone.

use super::draft::PartitionChanges;
use super::partition_change::{PartitionChangeBuilder, without};
use super::transfer::finish_transfer;
use super::{Context, Draft, outcome, remote};
use crate::metadata::record::{LogEnd, PurgesChanged};
use crate::metadata::{BrokerState, Image, Record};
use crate::protocol::peer::{Outcome, PartitionKey, Proposal, Report};
use crate::protocol::{ApiError, ErrorCode};

pub fn report(image: &Image, context: &Context<'_>, report: &Report) -> (Vec<Record>, Outcome) {
    let node = report.node_id;
    let Some(old) = image.broker(node).filter(|broker| broker.epoch == report.broker_epoch) else {
        let stale = ApiError::new(ErrorCode::STALE_BROKER_EPOCH, "the broker has registered again");
        return (Vec::new(), outcome(Err(stale)));
    };
    let (mut draft, mut broker) = (Draft::new(image), old.clone());
    if report.stopped {
        broker.state = BrokerState::Stopped;
    }
    broker.settings = report.settings.clone().or(broker.settings);
    for directory in &mut broker.directories {
        directory.online &= !report.failed_directories.contains(&directory.id);
    }
    if broker != *old {
        draft.add(Record::BrokerChanged(broker));
        draft.update_partitions(context);
    }
    let released = draft.edit(context, |image, edits| {
        for proposal in &report.proposals {
            change(image, edits, (node, &proposal.key), |edit| propose(edit, node, proposal));
        }
        for revised in &report.remote {
            change(image, edits, (node, &revised.key), |edit| remote::revise(edit, node, revised));
        }
        for copied in &report.copies {
            change(image, edits, (node, &copied.key), |edit| finish_transfer(edit, node, copied));
        }
        let release = |edit: &mut PartitionChangeBuilder<'_, '_>| edit.distrust_if_covered(node);
        let damaged = report.damaged.iter().cloned();
        let released = damaged
            .filter(|key| change(image, edits, (node, key), release) == Some(true))
            .collect();
        for told in &report.log_ends {
            change(image, edits, (node, &told.key), |edit| {
                let partition = &mut edit.partition;
                if partition.awaits_log_end(node) {
                    partition.log_ends.push(LogEnd {
                        node_id: node,
                        last_epoch: told.last_epoch,
                        end: told.end,
                    });
                }
            });
        }
        released
    });
    let removed = Vec::from_iter(image.purges().filter(|id| report.purged.contains(id)));
    if !removed.is_empty() {
        draft.add(Record::PurgesChanged(PurgesChanged { added: Vec::new(), removed }));
    }
    (draft.records, Outcome { released, ..Outcome::default() })
}

/// Runs `change` if `node` is a replica of the partition, and has its leader epoch right.
fn change<T>(
    image: &Image,
    edits: &mut PartitionChanges<'_>,
    (node, key): (i32, &PartitionKey),
    change: impl FnOnce(&mut PartitionChangeBuilder<'_, '_>) -> T,
) -> Option<T> {
    edits.change(image.topic_by_id(key.topic_id)?, key.partition, |edit| {
        let partition = &edit.partition;
        (partition.leader_epoch.0 == key.leader_epoch && partition.replicas.contains(&node))
            .then(|| change(edit))
    })?
}

/// A proposal that is turned down raises the partition epoch all the same. So no copy of it can
/// pass later, and its leader has no refusal to trust: a newer epoch ends it either way.
fn propose(edit: &mut PartitionChangeBuilder<'_, '_>, node: i32, proposal: &Proposal) {
    let partition = &edit.partition;
    if partition.leader != node || partition.partition_epoch != proposal.partition_epoch {
        return;
    }
    let is_current = |joiner: &i32| {
        edit.image.serving(partition, *joiner).is_some_and(|it| it.epoch == proposal.joiner_epoch)
    };
    if proposal.isr.contains(&node) && without(&proposal.isr, &partition.isr).iter().all(is_current)
    {
        let replicas = partition.replicas.iter().copied();
        edit.set_isr(replicas.filter(|replica| proposal.isr.contains(replica)).collect());
    }
    edit.new_partition_epoch = true;
}
