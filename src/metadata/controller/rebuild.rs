//! The metadata with which one voter carries on after a majority has been lost for good.
//!
//! The survivor may have missed the last changes. So nothing that it knows of who is in sync is
//! trusted, and whatever counts upwards skips past any value that may have been used.

use super::{Context, Draft};
use crate::metadata::record::{
    MembersChanged, PartitionChange, PartitionsChanged, ProducerIdsTaken, SnapshotEnded,
};
use crate::metadata::{Broker, BrokerState, Image, Member, Partition, Record, Topic};

const EPOCHS_SKIPPED: i32 = 1000;
const RECORDS_SKIPPED: u64 = 1_000_000;
const PRODUCER_IDS_SKIPPED: i64 = 1_000_000_000;

/// The image in which the context's node is the only voter, and the `lost` nodes have no data. The
/// error says why that would be wrong.
pub fn rebuild_quorum(image: &Image, context: &Context<'_>, lost: &[i32]) -> Result<Image, String> {
    check(image, context.node_id, lost)?;
    let mut draft = Draft::new(image);
    let kept = image.members().iter().filter(|member| !lost.contains(&member.node_id));
    let members = kept.map(|it| Member { is_voter: it.node_id == context.node_id, ..it.clone() });
    draft.add(Record::MembersChanged(MembersChanged { members: members.collect() }));
    for broker in image.brokers() {
        let mut broker = Broker { state: BrokerState::Stopped, ..broker.clone() };
        let is_lost = lost.contains(&broker.node_id);
        broker.directories.iter_mut().for_each(|it| it.online &= !is_lost);
        draft.add(Record::BrokerChanged(broker));
    }
    let is_replicated = |_: &Topic, it: &Partition| it.is_replicated();
    draft.edit_each(context, is_replicated, |edit| {
        edit.update_leader_and_isr();
        let partition = &mut edit.partition;
        partition.last_known.extend(std::mem::take(&mut partition.eligible));
    });
    for topic in draft.image.clone().topics() {
        let changes = topic.partitions.iter().zip(0..).map(|(partition, index)| {
            let mut partition = Partition::clone(partition);
            partition.leader_epoch.0 = partition.leader_epoch.0.saturating_add(EPOCHS_SKIPPED);
            partition.partition_epoch = partition.partition_epoch.saturating_add(EPOCHS_SKIPPED);
            PartitionChange { index, partition }
        });
        let changes = changes.collect();
        draft.add(Record::PartitionsChanged(PartitionsChanged { topic_id: topic.id, changes }));
    }
    let next_producer_id = image.next_producer_id().saturating_add(PRODUCER_IDS_SKIPPED);
    draft.add(Record::ProducerIdsTaken(ProducerIdsTaken {
        node_id: context.node_id,
        next_producer_id,
    }));
    let (version, partitions_made) =
        (draft.image.version() + RECORDS_SKIPPED, image.partitions_made());
    draft.add(Record::SnapshotEnded(SnapshotEnded { version, partitions_made, next_producer_id }));
    Ok(draft.image)
}

fn check(image: &Image, own: i32, lost: &[i32]) -> Result<(), String> {
    let voters: Vec<_> =
        image.members().iter().filter(|it| it.is_voter).map(|it| it.node_id).collect();
    let left = voters.iter().filter(|node| !lost.contains(node)).count();
    if lost.contains(&own) {
        Err(format!("these directories belong to node {own}: run this on a node that is not lost"))
    } else if let Some(node) = lost.iter().find(|node| image.member(**node).is_none()) {
        Err(format!("the cluster has no node {node}; its voters are {voters:?}"))
    } else if image.member(own).is_none() {
        Err(format!("node {own} never joined the cluster: run this on another"))
    } else if 2 * left > voters.len() {
        Err(format!(
            "{left} of the {} voters are still a majority: start them, and then the lost nodes with empty directories",
            voters.len()
        ))
    } else {
        Ok(())
    }
}
