//! Reads committed records as Kafka's clients do, and holds them against the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use corelog::group::Context;
use corelog::metadata::OFFSETS_TOPIC;
use corelog::protocol::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use corelog::record::{Batches, Offset, Records};
use corelog::shard::{Isolation, Poll, Want};
use corelog::storage::{LogId, Read, ReadLimit, Reader};
use fastrand::Rng;

use super::ledger::{Entry, Fate, key_of};
use super::producer::log_for;
use super::{IDS, TOPICS};
use crate::cluster::marks::{Mark, count, reach};
use crate::cluster::world::World;
use crate::cluster::{audit, clients};
use crate::harness::bytes_of;
use crate::harness::pick;

type Found = BTreeMap<i64, Entry>;

/// The records that a client shows, and where it goes on. `None` if a batch is damaged.
fn filter(read: &Read, from: i64) -> Option<(Found, i64)> {
    let mut upcoming: Vec<_> = read.aborted.iter().map(|it| (it.first, it.producer_id)).collect();
    upcoming.sort_by(|a, b| b.cmp(a));
    let (mut aborting, mut found, mut next) = (BTreeSet::new(), Found::new(), from);
    for batch in Batches::new(bytes_of(read)) {
        let batch = batch.ok()?;
        let header = batch.header;
        next = header.next_offset().0;
        while let Some((_, producer)) = upcoming.pop_if(|(first, _)| *first <= header.last_offset())
        {
            aborting.insert(producer);
        }
        match batch.marker() {
            Some(marker) if marker.committed => {}
            Some(_) => _ = aborting.remove(&header.producer_id),
            None if aborting.contains(&header.producer_id) => reach(Mark::AbortedBatchesSkipped),
            None => found.extend(Records::new(&header, &batch.body).map(|record| {
                let record = record.unwrap();
                let text = str::from_utf8(record.value.unwrap()).unwrap();
                let (transaction, index) = text.split_once(' ').unwrap();
                (record.offset.0, (transaction.parse().unwrap(), index.parse().unwrap()))
            })),
        }
    }
    Some((found, next))
}

/// One fetch from anywhere in a log, and a look at one group's offset.
pub async fn read_somewhere(world: &Rc<World>, log: LogId, rng: &mut Rng) {
    let Some(leader) = world.rumoured_leader(log, rng) else { return };
    let is_nearby = world.has_racks() && rng.bool();
    let node = if is_nearby { world.any_node(rng).id } else { leader };
    let (back, max_bytes) = (pick(rng, &[1, 3, 10, 30, 1000]), pick(rng, &[1, 400, 4000]));
    let read = world.call(node, async move |world, process| {
        let ((_, replica), shard) = (process.replica(log)?, process.owner(log).ok()?);
        let (locality, leads) = (clients::locality(process), process.lead(log).is_ok());
        let offset = (replica.high_watermark() - back).max(Offset(0));
        let changes = vec![(0, Some(Want { log, offset, max_bytes, leader_epoch: -1 }))];
        let (id, isolation) = (shard.subscriptions().new_id(), Isolation::Committed);
        let poll =
            Poll { isolation, locality, id, changes, wait_bytes: 0, max_bytes, complete: true };
        let read = shard.subscriptions().poll(poll).await.remove(0).read;
        shard.subscriptions().unsubscribe(id);
        let (found, next) = filter(&read.ok()?, offset.0)?;
        let ledger = &mut world.ledger.borrow_mut();
        ledger.note_read(log, &found);
        if !replica.config().cleanup_compact {
            assert_eq!(found, ledger.committed(log, offset.0, next), "{replica} from {offset}");
        }
        let mark = if leads {
            Mark::CommittedRecordsRead
        } else {
            Mark::CommittedRecordsReadFromFollowers
        };
        count(mark, found.len() as u64);
        count(
            Mark::CommittedRemoteRecordsRead,
            found.range(..replica.state().start.0).count() as u64,
        );
        Some(())
    });
    read.await;
    stable_offset(world, pick(rng, &IDS)).await;
}

async fn stable_offset(world: &Rc<World>, group: &'static str) -> Option<i64> {
    let log = log_for(world, OFFSETS_TOPIC, group);
    let topic = OffsetFetchRequestTopics {
        name: TOPICS[0].into(),
        partition_indexes: vec![0],
        ..Default::default()
    };
    let request = OffsetFetchRequestGroup {
        group_id: group.into(),
        topics: Some(vec![topic]),
        ..Default::default()
    };
    let fetched =
        world.call(world.rumoured_leader(log, &mut world.rng())?, async move |_, process| {
            let fetched =
                process.owner(log).ok()?.groups().coordinate(log.partition, move |turn| {
                    let context =
                        Context { version: 8, client_id: "", client_host: "", topics: turn.topics };
                    let mut response =
                        turn.coordinator.handle_offset_fetch_group(&request, context);
                    turn.coordinator.withhold_unstable(&mut response, turn.topics);
                    response.topics.remove(0).partitions.remove(0)
                });
            fetched.await.ok()
        });
    let found = fetched.await??;
    count(Mark::UnstableOffsets, (!found.error_code.is_ok()).into());
    if let Ok(number) = usize::try_from(found.committed_offset) {
        world.ledger.borrow_mut().note_seen(number);
        assert!(world.ledger.borrow().transactions[number].has_offset, "{group} is at {number}");
    }
    found.error_code.is_ok().then_some(found.committed_offset)
}

/// All that a replica would show if it led, once it has nothing open.
async fn read_replica(world: &Rc<World>, node: i32, id: LogId, end: Offset) -> Option<Found> {
    let read = world.call(node, async move |world, process| {
        let ((store, log), shard) = (process.replica(id)?, process.owner(id).ok()?);
        (log.last_stable() == end && log.state().end == end).then_some(())?;
        let reader = Reader::Committed { may_lend: false, stable: end };
        let limit = ReadLimit { max_bytes: 700, at_least_one: true, reader };
        let (mut all, mut offset) = (Found::new(), 0);
        while offset < end.0 {
            let read = match shard.partitions().remote().reader.read(&log, Offset(offset), limit) {
                Some(read) if read.bytes == 0 => {
                    world.sleep_ms(5).await;
                    continue;
                }
                Some(read) => read,
                None => store.reader().read(&log, Offset(offset), limit).await.ok()?,
            };
            let (found, next) = filter(&read, offset)?;
            (next > offset).then_some(())?;
            all.extend(found);
            offset = next;
        }
        Some(all)
    });
    read.await?
}

/// Once the producers have stopped: no transaction is left open, and each is in every replica of
/// its partitions and in its group's offset, or in none.
pub async fn check_at_rest(world: &Rc<World>, logs: &[LogId]) {
    let mut copies = Vec::new();
    for &id in logs {
        let read =
            world.eventually("every replica to be stable and readable to its end", async || {
                let (partition, mut copies) = (world.partition(id), Vec::new());
                let end =
                    world.node(partition.leader.max(1)).serving()?.lead(id).ok()?.log.state().end;
                for &node in &partition.replicas {
                    // Only a follower's read finds rot, and has the replica copied afresh.
                    audit::batches(world, node, id).await?;
                    copies.push((id, node, read_replica(world, node, id, end).await?));
                }
                Some(copies)
            });
        copies.extend(read.await);
    }
    let mut offsets = Vec::new();
    for group in IDS {
        offsets.push(
            world.eventually("a stable offset", async || stable_offset(world, group).await).await,
        );
    }
    let ledger = &mut world.ledger.borrow_mut();
    copies.iter().for_each(|(id, _, found)| ledger.note_read(*id, found));
    for (id, node, mut found) in copies {
        let mut expected = ledger.committed(id, 0, i64::MAX);
        if world.image().topic_by_id(id.topic).unwrap().config.cleanup_compact {
            [&mut found, &mut expected].into_iter().for_each(keep_last_of_each_key);
        }
        assert_eq!(found, expected, "a commit is lost or torn in {id:?} on node {node}");
    }
    for (group, offset) in IDS.into_iter().zip(offsets) {
        let last = ledger
            .transactions
            .iter()
            .rposition(|it| it.id == group && it.has_offset && it.fate == Fate::Committed);
        assert_eq!(offset, last.map_or(-1, |number| number as i64), "the offset of {group}");
    }
}

fn keep_last_of_each_key(records: &mut Found) {
    let last: BTreeMap<_, _> = records.iter().map(|(offset, it)| (key_of(*it), *offset)).collect();
    records.retain(|offset, entry| last[&key_of(*entry)] == *offset);
}
