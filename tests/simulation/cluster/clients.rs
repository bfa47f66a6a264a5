//! Clients that write, read and commit offsets. Whatever a broker answers is noted on the spot,
//! even if the client has stopped waiting.

use std::rc::Rc;
use std::time::Duration;

use corelog::group::Context;
use corelog::metadata::{Image, OFFSETS_TOPIC, Partition};
use corelog::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use corelog::protocol::offset_fetch::OffsetFetchRequestGroup;
use corelog::protocol::{ApiError, ErrorCode};
use corelog::record::{LeaderEpoch, Offset};
use corelog::shard::{Acks, Append, CoordinatorAccess, Isolation, Locality, Poll, Want};
use corelog::storage::LogId;
use fastrand::Rng;
use futures_util::future::join_all;

use crate::cluster::audit;
use crate::cluster::marks::{Mark, count, reach};
use crate::cluster::world::World;
use crate::harness::history::{self, RecordId, Sent};
use crate::harness::pick;
use crate::harness::{Process, bytes_of};

pub const ALL: Acks = Acks::All(Duration::from_secs(2));

fn note_committed(world: &World, (id, epoch): (LogId, LeaderEpoch), end: i64) {
    world.history.borrow_mut().of(id).note_end(epoch, end);
    audit::check_in_sync_replicas(world, id);
}

/// Appends now, and gives the base offset.
pub fn send<'a>(
    (world, process): (&'a World, &Process),
    id: LogId,
    sent: Sent,
    acks: Acks,
) -> impl Future<Output = Result<i64, ApiError>> + use<'a> {
    let started = process.lead(id).and_then(|led| {
        let end = led.log.state().end.0;
        Ok((
            led.epoch,
            end,
            process
                .owner(id)?
                .partitions()
                .append(vec![Append { tag: (), log: id, batch: sent.batch }], acks),
        ))
    });
    async move {
        let (epoch, end, answer) = started?;
        let base = answer.await.remove(0).1?.base_offset.0;
        if acks != Acks::Leader {
            for (offset, record) in (base..).zip(sent.records.clone()) {
                world.history.borrow_mut().of(id).note(offset, record);
            }
            note_committed(world, (id, epoch), base + sent.records.count() as i64);
            reach(Mark::BatchesAcknowledged);
            count(Mark::RetriesRecognised, u64::from(base < end));
        }
        Ok(base)
    }
}

/// One batch, which is never sent again. `None` if the broker does not answer.
pub async fn produce(
    world: &Rc<World>,
    node: i32,
    id: LogId,
    acks: Acks,
) -> Option<Result<i64, ErrorCode>> {
    let sent =
        world.history.borrow_mut().make_batch(None, world.runtime.wall_ms(), &mut world.rng());
    world
        .call(node, async move |world, process| {
            send((world, process), id, sent, acks).await.map_err(|error| error.code)
        })
        .await
}

pub async fn new_producer_id(world: &Rc<World>, node: i32) -> Option<i64> {
    let id = world
        .call(node, async |_, process| {
            process.shards[process.shards.len() - 1].producer_ids().generate().await
        })
        .await?
        .ok()?;
    assert!(world.history.borrow_mut().producer_ids.insert(id), "producer id {id} came twice");
    Some(id)
}

/// An idempotent producer, which sends each batch until it hears that it is committed.
pub struct Producer {
    log: LogId,
    id: Option<i64>,
    epoch: LeaderEpoch,
    next_sequence: i32,
    unacknowledged: Vec<Sent>,
    /// The last that the leader of `epoch` has acknowledged.
    answered: Vec<Sent>,
    /// The same of an earlier leader. They are sent again after this many more answers, as Java's
    /// producer does when that leader's never came.
    stranded: Option<(Vec<Sent>, u8)>,
}

impl Producer {
    pub fn new(log: LogId) -> Self {
        let (unacknowledged, answered, stranded) = Default::default();
        Self {
            log,
            id: None,
            epoch: LeaderEpoch(0),
            next_sequence: 0,
            unacknowledged,
            answered,
            stranded,
        }
    }

    pub async fn step(&mut self, world: &Rc<World>, rng: &mut Rng) {
        let Some(producer) = self.id else {
            self.id = new_producer_id(world, world.any_node(rng).id).await;
            return;
        };
        let late = self.stranded.clone().filter(|(_, wait)| *wait == 0).map(|(late, _)| late);
        while late.is_none() && self.unacknowledged.len() < rng.usize(1..=3) {
            let sent = world.history.borrow_mut().make_batch(
                Some((producer, self.next_sequence)),
                world.runtime.wall_ms(),
                rng,
            );
            self.next_sequence += sent.batch.header.record_count;
            self.unacknowledged.push(sent);
        }
        let (id, batches) = (self.log, late.clone().unwrap_or_else(|| self.unacknowledged.clone()));
        let Some(leader) = world.rumoured_leader(id, rng) else { return };
        let known = self.epoch;
        let answers = world.call(leader, async move |world, process| {
            let epoch = process.lead(id).ok()?.epoch;
            // Clients never go back to an earlier leader.
            (epoch >= known).then_some(())?;
            Some((
                epoch,
                join_all(batches.into_iter().map(|sent| send((world, process), id, sent, ALL)))
                    .await,
            ))
        });
        // Now and then the answers are lost on their way.
        let Some((epoch, answers)) = answers.await.flatten().filter(|_| rng.u8(..10) > 0) else {
            return;
        };
        if std::mem::replace(&mut self.epoch, epoch) < epoch {
            let answered = std::mem::take(&mut self.answered);
            if self.stranded.is_none() && !answered.is_empty() {
                self.stranded = Some((answered, 4));
            }
        }
        if let Err(error) = &answers[0] {
            assert_ne!(
                error.code,
                ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
                "on node {leader}: {error}"
            );
        }
        let acknowledged = answers.iter().take_while(|answer| answer.is_ok()).count();
        if late.is_some() {
            count(Mark::LateRetriesRecognised, acknowledged as u64);
            self.stranded.take_if(|_| acknowledged == answers.len());
        } else if acknowledged > 0 {
            // With the three that may follow, that makes five in flight.
            let answered = self.unacknowledged.drain(..acknowledged);
            self.answered = answered.skip(acknowledged.saturating_sub(2)).collect();
            self.stranded.iter_mut().for_each(|(_, wait)| *wait -= 1);
        }
    }
}

/// Fetches as a consumer does, and gives the records with the high watermark.
pub async fn fetch(
    (world, process): (&World, &Process),
    want: Want,
) -> Result<(Vec<(i64, RecordId)>, i64), ErrorCode> {
    process.lead(want.log).map_err(|error| error.code)?;
    fetch_in_rack((world, process), want, None).await
}

/// Where a consumer is that shares this broker's rack.
pub fn locality(process: &Process) -> Option<Locality> {
    let rack = process.shards[0].settings().rack.clone()?.into();
    Some(Locality { rack, listener: "".into() })
}

async fn fetch_in_rack(
    (world, process): (&World, &Process),
    want: Want,
    locality: Option<Locality>,
) -> Result<(Vec<(i64, RecordId)>, i64), ErrorCode> {
    let shard = process.owner(want.log).map_err(|error| error.code)?;
    let partition = shard.image().partition(want.log.topic, want.log.partition).cloned();
    let Partition { leader_epoch, leader, .. } = partition.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
    let (id, changes) = (shard.subscriptions().new_id(), vec![(0, Some(want))]);
    let fetched = shard
        .subscriptions()
        .poll(Poll {
            isolation: Isolation::Uncommitted,
            locality,
            id,
            changes,
            wait_bytes: 0,
            max_bytes: want.max_bytes,
            complete: true,
        })
        .await
        .remove(0);
    shard.subscriptions().unsubscribe(id);
    let records = history::decode(bytes_of(&fetched.read?));
    let mut records = records.unwrap_or_else(|error| panic!("{want:?} was served rot: {error}"));
    records.retain(|(offset, _)| *offset >= want.offset.0);
    for &(offset, record) in &records {
        assert!(
            offset < fetched.high_watermark.0,
            "{want:?}: {offset} is above the high watermark"
        );
        world.history.borrow_mut().of(want.log).note(offset, record);
    }
    note_committed(world, (want.log, leader_epoch), fetched.high_watermark.0);
    let local_start = process.replica(want.log).map_or(0, |(_, log)| log.state().start.0);
    count(Mark::RemoteRecordsRead, records.iter().filter(|it| it.0 < local_start).count() as u64);
    let is_follower = leader != shard.node_id();
    count(
        if is_follower { Mark::RecordsReadFromFollowers } else { Mark::RecordsRead },
        records.len() as u64,
    );
    Ok((records, fetched.high_watermark.0))
}

/// Reads from anywhere in a log, and checks the end that ListOffsets would give.
pub async fn consume(world: &Rc<World>, log: LogId, rng: &mut Rng) {
    let Some(leader) = world.rumoured_leader(log, rng) else { return };
    let (back, max_bytes) = (pick(rng, &[1, 3, 10, 1000]), pick(rng, &[1, 2000]));
    let read = world.call(leader, async move |world, process| {
        let led = process.lead(log).ok()?;
        let (told, latest) =
            (world.history.borrow_mut().of(log).end_by(led.epoch), led.log.high_watermark().0);
        assert!(
            latest >= told || !led.knows_high_watermark(),
            "{}: the latest offset fell from {told} to {latest}",
            led.log
        );
        let offset = Offset(latest - back).max(led.remote.log_start(&led.log));
        fetch((world, process), Want { log, offset, max_bytes, leader_epoch: led.epoch.0 })
            .await
            .ok()
    });
    read.await;
}

/// Reads from any broker, as a consumer in its rack.
pub async fn consume_nearby(world: &Rc<World>, log: LogId, rng: &mut Rng) {
    let (back, max_bytes) = (pick(rng, &[-1, 1, 3, 10, 1000]), pick(rng, &[1, 2000]));
    let read = world.call(world.any_node(rng).id, async move |world, process| {
        let (_, replica) = process.replica(log)?;
        let offset = (replica.high_watermark() - back).max(replica.state().start);
        let leader_epoch =
            process.owner(log).ok()?.image().partition(log.topic, log.partition)?.leader_epoch.0;
        let want = Want { log, offset, max_bytes, leader_epoch };
        fetch_in_rack((world, process), want, locality(process)).await.ok()
    });
    read.await;
}

fn context(topics: &Image) -> Context<'_> {
    Context { version: 8, client_id: "simulation", client_host: "/127.0.0.1", topics }
}

/// Checks a group's offset in a topic, and commits the next. Gives whether both were answered.
pub async fn commit_offset(world: &Rc<World>, group: &'static str, topic: &'static str) -> bool {
    let logs = world.logs_of(OFFSETS_TOPIC);
    let log = logs[corelog::group::partition_for(group, logs.len() as i32) as usize];
    let Some(leader) = world.rumoured_leader(log, &mut world.rng()) else { return false };
    let committed = world.call(leader, async move |world, process| {
        let (sent, promised) = *world.history.borrow_mut().groups.entry(group.into()).or_default();
        world.history.borrow_mut().groups.insert(group.into(), (sent + 1, promised));
        let partitions =
            vec![OffsetCommitRequestPartition { committed_offset: sent + 1, ..Default::default() }];
        let topics =
            vec![OffsetCommitRequestTopic { name: topic.into(), partitions, ..Default::default() }];
        let commit = OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() };
        let fetch =
            OffsetFetchRequestGroup { group_id: group.into(), topics: None, ..Default::default() };
        // In one turn, because only a coordinator that can still commit is sure to be current.
        let both = process.owner(log).ok()?.groups().coordinate(
            log.partition,
            move |turn: &mut CoordinatorAccess<'_>| {
                let fetched =
                    turn.coordinator.handle_offset_fetch_group(&fetch, context(turn.topics));
                let response =
                    turn.coordinator.handle_offset_commit(&commit, context(turn.topics), turn.now);
                let stored =
                    fetched.topics.first().map_or(0, |topic| topic.partitions[0].committed_offset);
                response.topics[0].partitions[0].error_code.is_ok().then_some(stored)
            },
        );
        let stored = both.await.ok()??;
        assert!((promised..=sent).contains(&stored), "{group} is at {stored}, not {promised}");
        let history = &mut world.history.borrow_mut();
        let (_, promised) = history.groups.get_mut(group)?;
        *promised = (sent + 1).max(*promised);
        reach(Mark::OffsetsCommitted);
        Some(())
    });
    committed.await.flatten().is_some()
}
