//! Looks at the replicas themselves, behind what brokers answer.

use std::collections::BTreeMap;
use std::rc::Rc;

use corelog::record::{Batch, Batches, LeaderEpoch, Offset};
use corelog::storage::{LogId, ReadLimit, Reader};

use crate::cluster::marks::{Mark, reach};
use crate::cluster::tiers;
use crate::cluster::world::World;
use crate::harness::bytes_of;
use crate::harness::history::{self, key_of};

/// Every replica that could be elected has, durably, all that anyone was told is committed.
pub fn check_in_sync_replicas(world: &World, id: LogId) {
    let image = world.image();
    let Some(partition) = image.partition(id.topic, id.partition) else { return };
    // An unclean election gives up what came before it.
    if partition.unclean_epoch > LeaderEpoch(0) {
        return;
    }
    let committed = world.history.borrow_mut().of(id).end_by(LeaderEpoch(i32::MAX));
    for &node in partition.isr.iter().chain(&partition.eligible) {
        let registered = image.broker(node).map(|broker| broker.incarnation);
        let process = world
            .node(node)
            .serving()
            .filter(|process| Some(process.shards[0].node.incarnation) == registered);
        let replica = process.and_then(|process| process.replica(id));
        if let Some((_, log)) = replica.filter(|(_, log)| !log.state().has_damage()) {
            let end = log.durable_end().0;
            assert!(
                end >= committed,
                "{log} on node {node} counts as whole, but has {end} of {committed}"
            );
        }
    }
}

/// Every batch of a broker's replica, if all can be read.
pub async fn batches(world: &Rc<World>, node: i32, id: LogId) -> Option<Vec<Batch>> {
    let read = world.call(node, async move |_, process| {
        let (store, log) = process.replica(id)?;
        let limit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, reader: Reader::Follower };
        let (mut batches, mut offset) = (Vec::new(), log.state().start);
        while offset < log.state().end {
            let read = store.reader().read(&log, offset, limit).await.ok()?;
            batches.extend(Batches::new(bytes_of(&read)).map(Result::unwrap));
            offset = read.next_offset?;
        }
        Some(batches).filter(|_| !log.state().has_damage())
    });
    read.await?
}

/// Once writes have stopped: each replica has all that was promised, and the same bytes as the
/// others. Replicas compact on their own, so a compacted log must have each key's last record.
pub async fn check_replicas(world: &Rc<World>, id: LogId) {
    let copies = world.eventually("the replicas to draw level", async || {
        let (partition, mut copies) = (world.partition(id), Vec::new());
        let bounds = |node: &i32| {
            let (_, log) = world.node(*node).serving()?.replica(id)?;
            let state = log.state();
            (state.high_watermark == state.end).then_some(state.end)
        };
        let end: Offset = bounds(&partition.leader.max(1))?;
        partition.replicas.iter().all(|node| bounds(node) == Some(end)).then_some(())?;
        for &node in &partition.replicas {
            let batches = batches(world, node, id).await?;
            // It may have been found damaged and emptied meanwhile.
            let local_end = batches.last().map(|it| it.header.next_offset().0);
            let copied_end = local_end.or(partition.remote.as_ref().map(|it| it.floor()))?;
            (copied_end == end.0).then(|| copies.push((node, batches)))?;
        }
        Some(copies)
    });
    let (copies, image) = (copies.await, world.image());
    let topic = image.topic_by_id(id.topic).unwrap();
    if topic.config.remote_storage {
        tiers::check_nothing_is_lost(world, id).await;
    }
    let history = &mut world.history.borrow_mut();
    let promises = history.of(id);
    let uploaded_end = world.partition(id).remote.map_or(0, |it| it.end);
    let start = promises.deleted_before.max(uploaded_end);
    let kept = |batches: &[Batch]| {
        batches.iter().filter(|it| it.header.next_offset().0 > start).cloned().collect::<Vec<_>>()
    };
    for (node, batches) in &copies {
        let mut bytes = bytes::BytesMut::new();
        batches.iter().for_each(|batch| batch.write_to(&mut bytes));
        let found: BTreeMap<_, _> = history::decode(bytes.freeze()).unwrap().into_iter().collect();
        found.iter().for_each(|(offset, record)| _ = promises.note(*offset, *record));
        let newest: BTreeMap<_, _> =
            found.iter().map(|(offset, record)| (key_of(*record), *offset)).collect();
        for (offset, record) in promises.by_offset.range(start..) {
            let superseded =
                topic.config.cleanup_compact && newest.get(&key_of(*record)) > Some(offset);
            assert!(
                superseded || found.contains_key(offset),
                "{}-{} on node {node} has lost offset {offset}",
                topic.name,
                id.partition
            );
        }
        if !topic.config.cleanup_compact {
            assert!(
                kept(batches) == kept(&copies[0].1),
                "{}-{} differs on node {node}",
                topic.name,
                id.partition
            );
            reach(Mark::ReplicasCompared);
        }
    }
}
