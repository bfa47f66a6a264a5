//! Consumers that name their racks, in incremental fetch sessions. Each node has a rack of its own.

use std::time::Duration;

use corelog::io::Chunk;
use corelog::protocol::ErrorCode;
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use futures_util::future::join;

use super::{Scene, play};
use crate::cluster::admin;
use crate::cluster::clients::ALL;
use crate::wire::{Connection, RELIABLE};

#[derive(Debug, PartialEq)]
enum Answer {
    Nothing,
    Records,
    GoTo(i32),
    Error(ErrorCode),
}

const SENT_BACK: Answer = Answer::Error(ErrorCode::NOT_LEADER_OR_FOLLOWER);

struct Consumer {
    connection: Connection,
    request: FetchRequest,
}

impl Consumer {
    fn new(scene: &Scene, node: i32, rack: &str, fetch_offset: i64) -> Self {
        let socket =
            scene.world.node(node).serving().unwrap().connect(&scene.world.runtime, RELIABLE);
        let partitions = vec![FetchPartition {
            fetch_offset,
            partition_max_bytes: 1 << 20,
            ..Default::default()
        }];
        let topics = vec![FetchTopic { topic: "t".into(), partitions, ..Default::default() }];
        let (rack_id, max_wait_ms, min_bytes) = (rack.into(), 500, 1);
        let request = FetchRequest {
            session_epoch: 0,
            topics,
            rack_id,
            max_wait_ms,
            min_bytes,
            ..Default::default()
        };
        Self { connection: Connection::new(socket.unwrap()), request }
    }

    async fn fetch(&mut self) -> Answer {
        self.connection.send(12, &self.request);
        let reply = self.connection.receive::<FetchRequest>().await.unwrap();
        assert!(reply.error_code.is_ok() && reply.session_id != 0, "{reply:?}");
        (self.request.session_id, self.request.topics) = (reply.session_id, Vec::new());
        self.request.session_epoch += 1;
        let Some(data) = reply.responses.first().map(|it| &it.partitions[0]) else {
            return Answer::Nothing;
        };
        match (
            data.error_code,
            data.preferred_read_replica,
            data.records.0.iter().map(Chunk::len).sum(),
        ) {
            (ErrorCode::NONE, -1, 0) => Answer::Nothing,
            (ErrorCode::NONE, -1, _) => Answer::Records,
            (ErrorCode::NONE, node, 0) => Answer::GoTo(node),
            (code, -1, 0) => Answer::Error(code),
            _ => panic!("{data:?}"),
        }
    }
}

#[test]
fn a_consumer_is_sent_to_the_replica_in_its_rack_and_only_that_one_serves_it() {
    play(&[], async |scene, _| {
        let beyond = scene.end(1) + 1;
        for (node, rack, offset, answer) in [
            (1, "rack-2", 0, Answer::GoTo(2)),
            (2, "rack-2", 0, Answer::Records),
            (1, "rack-1", 0, Answer::Records),
            (1, "rack-4", 0, Answer::Records),
            (1, "elsewhere", 0, Answer::Records),
            (3, "rack-2", 0, SENT_BACK),
            (2, "", 0, SENT_BACK),
            (2, "rack-2", beyond, SENT_BACK),
            (1, "rack-2", beyond, Answer::Error(ErrorCode::OFFSET_OUT_OF_RANGE)),
        ] {
            let mut consumer = Consumer::new(scene, node, rack, offset);
            assert_eq!(consumer.fetch().await, answer, "{rack} at {offset} on node {node}");
            assert_eq!(consumer.fetch().await, answer, "{rack} in its session on node {node}");
        }
        let selector = ("replica.selector.class", "org.apache.kafka.common.replica.LeaderSelector");
        assert!(admin::alter_cluster(&scene.world, selector).await);
        scene.world.until_whole().await;
        assert_eq!(Consumer::new(scene, 1, "rack-2", 0).fetch().await, Answer::Records);
    });
}

#[test]
fn a_follower_serves_a_record_as_soon_as_it_is_committed() {
    play(&[], async |scene, _| {
        for _ in 0..5 {
            let (mut consumer, clock) =
                (Consumer::new(scene, 2, "rack-2", scene.end(1)), &scene.world.runtime);
            let write = async {
                scene.world.sleep_ms(10).await;
                scene.write(1, ALL).await.unwrap().unwrap();
                clock.now()
            };
            let (answer, committed_at) = join(consumer.fetch(), write).await;
            assert_eq!(answer, Answer::Records);
            assert!(clock.now() - committed_at < Duration::from_millis(10));
        }
    });
}

#[test]
fn a_follower_that_falls_behind_or_is_cut_off_sends_its_waiting_consumers_back() {
    for is_isolated in [false, true] {
        play(&[], async |scene, _| {
            scene.world.sleep_ms(100).await;
            let mut consumer = Consumer::new(scene, 2, "rack-2", scene.end(1));
            assert_eq!(consumer.fetch().await, Answer::Nothing);
            match is_isolated {
                true => scene.world.isolate(2),
                false => scene.sever(1, &[2]),
            }
            scene.write(1, ALL).await;
            let fetch = async || Some(consumer.fetch().await).filter(|it| *it != Answer::Nothing);
            assert_eq!(scene.world.eventually("an answer", fetch).await, SENT_BACK);
            scene
                .world
                .until("it to be out of sync", || scene.world.partition(scene.log).isr.len() == 2)
                .await;
            scene.world.sleep_ms(100).await;
            assert_eq!(Consumer::new(scene, 1, "rack-2", 0).fetch().await, Answer::Records);
        });
    }
}

#[test]
fn a_consumer_sees_no_error_as_its_partition_changes_cores() {
    play(&[], async |scene, _| {
        for node in [1, 2] {
            let mut consumer = Consumer::new(scene, node, &format!("rack-{node}"), scene.end(1));
            let core = scene.world.node(node).serving().unwrap().owner(scene.log).unwrap().index;
            let moving = admin::move_to_core(&scene.world, node, scene.log, core + 1);
            assert_eq!(join(consumer.fetch(), moving).await, (Answer::Nothing, true));
            assert_eq!(join(consumer.fetch(), scene.write(1, ALL)).await.0, Answer::Records);
            scene.world.sleep_ms(100).await;
        }
    });
}
