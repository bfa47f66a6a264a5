//! A Java producer writes to a new leader while it still waits for the last one's answers. So a
//! retry may come long after the batches that followed it.

use bytes::BytesMut;
use corelog::protocol::ErrorCode;
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use corelog::record::Offset;
use corelog::shard::Acks;

use super::{Scene, play};
use crate::cluster::{admin, clients};
use crate::harness::history::Sent;
use crate::harness::node::address;
use crate::wire::{Connection, RELIABLE};

/// One producer's batches, in order.
fn batches(scene: &Scene, count: usize) -> Vec<Sent> {
    let mut sequence = 0;
    let next = |_| {
        let sent = scene.idempotent(sequence);
        sequence += sent.batch.header.record_count;
        sent
    };
    (0..count).map(next).collect()
}

async fn commit_all(scene: &Scene, node: i32, batches: &[Sent]) -> Vec<i64> {
    let mut offsets = Vec::new();
    for sent in batches {
        offsets.push(scene.send(node, sent).await.unwrap().unwrap());
    }
    offsets
}

async fn lead_by(scene: &Scene, replicas: &[i32]) {
    assert!(admin::reassign(&scene.world, scene.log, Some(replicas)).await);
    scene.world.until("the move", || *scene.world.partition(scene.log).replicas == *replicas).await;
    scene.world.until_whole().await;
    assert!(admin::elect_leaders(&scene.world, admin::PREFERRED).await);
    scene.until_led_by(replicas[0]).await;
}

#[test]
fn the_last_five_batches_of_an_earlier_leader_are_recognised_however_many_have_followed() {
    play(&[], async |scene, _| {
        let sent = batches(scene, 23);
        let offsets = commit_all(scene, 1, &sent[..7]).await;
        lead_by(scene, &[2, 1, 3]).await;
        commit_all(scene, 2, &sent[7..15]).await;
        lead_by(scene, &[3, 1, 2]).await;
        commit_all(scene, 3, &sent[15..]).await;
        let end = scene.end(3);
        assert_eq!(commit_all(scene, 3, &sent[2..7]).await, offsets[2..]);

        scene.world.node(1).power_cut();
        scene.heal().await;
        lead_by(scene, &[1, 2, 3]).await;
        assert_eq!(commit_all(scene, 1, &sent[2..7]).await, offsets[2..]);
        assert_eq!(scene.end(1), end);
    });
}

#[test]
fn a_replica_that_never_had_a_deleted_batch_recognises_its_retry() {
    play(&[], async |scene, _| {
        let (world, sent, log) = (&scene.world, batches(scene, 3), scene.log);
        let offsets = commit_all(scene, 1, &sent).await;
        let end = scene.end(1);
        world.history.borrow_mut().of(log).deleted_before = end;
        let deleted = world.call(1, async move |_, process| {
            process.lead(log).unwrap().delete_before(Offset(end)).await.is_ok()
        });
        assert_eq!(deleted.await, Some(true));
        lead_by(scene, &[4, 1, 2]).await;
        assert_eq!((commit_all(scene, 4, &sent).await, scene.end(4)), (offsets, end));
    });
}

#[test]
fn a_cut_of_five_batches_leaves_the_ones_before_them_recognised() {
    play(&[], async |scene, _| {
        let sent = batches(scene, 7);
        let offsets = commit_all(scene, 1, &sent[..2]).await;
        lead_by(scene, &[2, 1, 3]).await;
        scene.sever(2, &[1, 3]);
        for sent in &sent[2..] {
            let (log, sent) = (scene.log, sent.clone());
            let appended = scene.world.call(2, async move |world, process| {
                clients::send((world, process), log, sent, Acks::Leader).await.is_ok()
            });
            assert_eq!(appended.await, Some(true));
        }
        scene.world.node(2).power_cut();
        scene.until_led_by(1).await;
        scene.heal().await;
        lead_by(scene, &[2, 1, 3]).await;
        assert_eq!(commit_all(scene, 2, &sent).await[..2], offsets);
        scene.heal().await;
    });
}

#[test]
fn a_new_producers_second_batch_does_not_overtake_a_first_that_went_astray() {
    play(&[], async |scene, _| {
        let (sent, end) = (batches(scene, 3), scene.end(1));
        for later in &sent[1..] {
            assert_eq!(scene.send(1, later).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        }
        assert_eq!(commit_all(scene, 1, &sent).await[0], end);
    });
}

/// The errors that a client gets over the wire, if it sends all of the batches before it reads.
async fn outcomes_of(scene: &Scene, node: i32, batches: &[Sent]) -> Vec<ErrorCode> {
    let world = &scene.world;
    let socket = world.node(node).serving().unwrap().connect(&world.runtime, RELIABLE).unwrap();
    let mut connection = Connection::new(socket);
    for sent in batches {
        let mut bytes = BytesMut::new();
        sent.batch.write_to(&mut bytes);
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(bytes.freeze()) }];
        let topic_data =
            vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
        let request =
            ProduceRequest { acks: -1, timeout_ms: 1000, topic_data, ..Default::default() };
        connection.send(12, &request);
    }
    let mut outcomes = Vec::new();
    for _ in batches {
        let reply = connection.receive::<ProduceRequest>().await.unwrap();
        outcomes.push(reply.responses[0].partition_responses[0].error_code);
    }
    outcomes
}

async fn outcome_of(scene: &Scene, node: i32, sent: &Sent) -> ErrorCode {
    outcomes_of(scene, node, std::slice::from_ref(sent)).await[0]
}

/// Java's producer can go back to an earlier leader. On that error it would write the batch again,
/// under a new epoch.
#[test]
fn a_deposed_leader_does_not_say_that_a_batch_is_out_of_order() {
    play(&[], async |scene, _| {
        let sent = batches(scene, 5);
        commit_all(scene, 1, &sent[..1]).await;
        for other in (2..=5).map(address) {
            scene.world.net.cut(&address(1), &other);
            scene.world.net.cut(&other, &address(1));
        }
        scene.until_led_by(2).await;
        commit_all(scene, 2, &sent[1..3]).await;
        assert!(scene.world.node(1).serving().unwrap().lead(scene.log).is_ok());
        assert_eq!(outcome_of(scene, 1, &sent[2]).await, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        assert_eq!(outcome_of(scene, 2, &sent[4]).await, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        scene.heal().await;
    });
}

/// A connection's answers go in order, so a round for each refusal would hold up all that follows.
#[test]
fn refusals_that_were_sent_together_share_their_question_to_the_controller() {
    play(&[], async |scene, _| {
        let sent = batches(scene, 22);
        commit_all(scene, 1, &sent[..1]).await;
        let next_id =
            || scene.world.node(1).serving().unwrap().shards[0].image().next_producer_id();
        let before = next_id();
        outcome_of(scene, 1, &sent[2]).await;
        let (one_round, before) = (next_id() - before, next_id());
        let outcomes = outcomes_of(scene, 1, &sent[2..]).await;
        assert_eq!(outcomes, [ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER; 20]);
        let rounds = (next_id() - before) / one_round;
        assert!(rounds <= 8, "{rounds} rounds");
    });
}
