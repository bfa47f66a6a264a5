//! Races of a transaction's marker. Each test plays the coordinator itself.

use corelog::protocol::ErrorCode;
use corelog::protocol::peer::{Ending, PartitionKey};
use corelog::record::{BatchBuilder, Compression, Offset};
use corelog::shard::Append;
use corelog::storage::{ReadLimit, Reader};
use futures_util::future::join;

use super::{Scene, play, start};
use crate::cluster::clients::ALL;
use crate::cluster::{admin, audit};
use crate::harness::node::address;

const PRODUCER: i64 = 7;

/// Under the older protocol, where nothing else tells one transaction's marker from the next's.
fn abort(decision: i64) -> Ending {
    Ending { producer_id: PRODUCER, coordinator_epoch: 1, decision, ..Ending::default() }
}

impl Scene {
    /// Gives the record's offset.
    async fn write_in_transaction(&self, node: i32, sequence: i32) -> i64 {
        let mut batch =
            BatchBuilder::new(Compression::None).producer(PRODUCER, 0, sequence).transactional();
        batch.push(self.world.runtime.wall_ms(), Some(b"key"), Some(b"value"), &[]);
        let append = Append { tag: (), log: self.log, batch: batch.finish() };
        let written = self.world.call(node, async move |_, process| {
            process.owner(append.log).unwrap().partitions().append(vec![append], ALL).await
        });
        written.await.unwrap().remove(0).1.unwrap().base_offset.0
    }

    pub(super) async fn mark(&self, node: i32, leader_epoch: i32, ending: Ending) -> ErrorCode {
        let key = PartitionKey { topic_id: self.log.topic, partition: 0, leader_epoch };
        let written = self.world.call(node, async move |_, process| {
            process.shards[0].marker_writer().write(ending, vec![key]).await
        });
        written.await.unwrap()[0]
    }

    /// Where a replica has the transaction open, and how many it has as aborted.
    fn transactions(&self, node: i32) -> (Option<i64>, usize) {
        let replica = self.replica(node);
        let state = replica.state();
        let filed: u32 = state.abort_files.iter().map(|file| file.entries).sum();
        let open = state.transactions.find(PRODUCER).map(|open| open.first.0);
        (open, state.transactions.aborted.len() + filed as usize)
    }

    async fn hand_to(&self, replicas: &[i32]) {
        assert!(admin::reassign(&self.world, self.log, Some(replicas)).await);
        assert!(admin::elect_leaders(&self.world, admin::PREFERRED).await);
        self.until_led_by(replicas[0]).await;
    }

    async fn markers(&self, node: i32) -> Option<usize> {
        let batches = audit::batches(&self.world, node, self.log).await?;
        Some(batches.iter().filter(|batch| batch.header.is_control()).count())
    }
}

#[test]
fn a_late_marker_does_not_end_the_next_transaction() {
    play(&[], async |scene, _| {
        scene.write_in_transaction(1, 0).await;
        assert_eq!(scene.mark(1, 0, abort(5)).await, ErrorCode::NONE);
        let next = scene.write_in_transaction(1, 1).await;
        assert_eq!(scene.mark(1, 0, abort(5)).await, ErrorCode::NONE);
        let deposed = Ending { coordinator_epoch: 0, ..abort(9) };
        assert_eq!(scene.mark(1, 0, deposed).await, ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        scene.hand_to(&[2, 1, 3]).await;
        assert_eq!(scene.mark(2, 0, abort(5)).await, ErrorCode::FENCED_LEADER_EPOCH);
        assert_eq!([1, 2, 3].map(|node| scene.transactions(node)), [(Some(next), 1); 3]);
    });
}

#[test]
fn a_marker_that_is_cut_leaves_its_transaction_open_and_is_written_again() {
    play(&[], async |scene, _| {
        let first = scene.write_in_transaction(1, 0).await;
        scene.sever(1, &[2, 3]);
        let depose = async {
            scene.world.sleep_ms(100).await;
            assert_eq!(
                (scene.transactions(1), scene.replica(1).last_stable().0),
                ((None, 1), first)
            );
            scene.hand_to(&[2, 1, 3]).await;
        };
        assert_eq!(
            join(scene.mark(1, 0, abort(5)), depose).await.0,
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        );
        scene.world.net.heal();
        scene.world.until("the cut", || scene.transactions(1) == (Some(first), 0)).await;
        scene.world.until_whole().await;
        scene.hand_to(&[1, 2, 3]).await;
        assert_eq!(scene.mark(1, -1, abort(5)).await, ErrorCode::NONE);
        assert_eq!([1, 2, 3].map(|node| scene.transactions(node)), [(None, 1); 3]);
    });
}

#[test]
fn an_unclean_election_opens_a_transaction_again_though_its_marker_was_committed() {
    play(&[("min.insync.replicas", "1")], async |scene, _| {
        let (world, first) = (&scene.world, scene.write_in_transaction(1, 0).await);
        [2, 3].iter().for_each(|node| world.node(*node).kill());
        scene.until_in_sync(&[1]).await;
        assert_eq!(scene.mark(1, 0, abort(5)).await, ErrorCode::NONE);
        [2, 3].iter().for_each(|node| world.net.cut(&address(*node), &address(1)));
        [2, 3].iter().for_each(|node| start(world.node(*node)));
        world.sleep_ms(3000).await;
        world.stop(world.node(1)).await;
        let elect = async || admin::elect_leaders(world, admin::UNCLEAN).await.then_some(());
        world.eventually("an election", elect).await;
        world.net.heal();
        start(world.node(1));
        world.until_whole().await;
        assert_eq!([1, 2, 3].map(|node| scene.transactions(node).0), [Some(first); 3]);
        // The stop has put the abort in an index, which must not hide what is now committed.
        scene.hand_to(&[1, 2, 3]).await;
        assert_eq!(
            scene.mark(1, -1, Ending { committed: true, ..abort(6) }).await,
            ErrorCode::NONE
        );
        let (store, log) = world.node(1).serving().unwrap().replica(scene.log).unwrap();
        let reader = Reader::Committed { may_lend: false, stable: log.last_stable() };
        let limit = ReadLimit { max_bytes: 1000, at_least_one: true, reader };
        let read = store.reader().read(&log, Offset(0), limit).await.unwrap();
        assert!(read.next_offset > Some(Offset(first)) && read.aborted.is_empty(), "{read:?}");
    });
}

#[test]
fn compaction_keeps_a_marker_for_a_replica_that_is_away() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    play(&settings, async |scene, _| {
        let world = &scene.world;
        scene.write_in_transaction(1, 0).await;
        world.node(3).kill();
        scene.until_in_sync(&[1, 2]).await;
        assert_eq!(scene.mark(1, 0, abort(5)).await, ErrorCode::NONE);
        scene.write(1, ALL).await.unwrap().unwrap();
        world.sleep_ms(7000).await;
        assert_eq!((scene.transactions(1), scene.markers(1).await), ((None, 0), Some(1)));
        start(world.node(3));
        world.until_whole().await;
        assert_eq!(scene.transactions(3).0, None);
        for node in 1..=3 {
            let is_gone = async || {
                scene.write(1, ALL).await;
                scene.markers(node).await.filter(|count| *count == 0)
            };
            world.eventually("the marker to go", is_gone).await;
        }
    });
}
