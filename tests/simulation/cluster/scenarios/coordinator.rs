//! Races with a transaction coordinator whose own log is slow to commit.

use corelog::metadata::TRANSACTIONS_TOPIC;
use corelog::protocol::peer::{Ending, Verification};
use corelog::protocol::{ErrorCode, Str};
use corelog::record::{BatchBuilder, Compression};
use corelog::shard::{Append, CoordinatorAccess};
use corelog::transaction::{Coordinator, End, Identity};
use futures_util::future::{join, join3};

use super::{Scene, play};
use crate::cluster::admin;
use crate::cluster::clients::ALL;
use crate::cluster::transactions::log_for;

const ID: &str = "x";

impl Scene {
    async fn ask<T: Send + 'static>(
        &self,
        handle: impl Fn(&mut CoordinatorAccess<'_, Coordinator>, &Str) -> Result<T, ErrorCode>
        + Send
        + 'static,
    ) -> Result<T, ErrorCode> {
        let node = self.world.partition(log_for(&self.world, TRANSACTIONS_TOPIC, ID)).leader;
        let asked = self.world.call(node, async move |_, process| {
            process.shards[0].transactions().transact(&ID.into(), handle).await
        });
        asked.await.unwrap()
    }

    /// Gives a producer of the older protocol that has added the partition.
    async fn begin(&self) -> Identity {
        admin::create_internal_topic(&self.world, TRANSACTIONS_TOPIC).await;
        self.world.until_whole().await;
        let init = async || {
            self.ask(|turn, id| turn.coordinator.init(id, 60_000, None, turn.now)).await.ok()
        };
        let producer = self.world.eventually("a producer id", init).await;
        self.add(producer, ("t", 0)).await.unwrap();
        producer
    }

    async fn add(
        &self,
        producer: Identity,
        (topic, index): (&'static str, i32),
    ) -> Result<(), ErrorCode> {
        self.ask(move |turn, id| {
            turn.coordinator.add(id, producer, &[(topic.into(), index)], turn.now)
        })
        .await
    }

    async fn finish(&self, producer: Identity, committed: bool) -> Result<Identity, ErrorCode> {
        let end = End { committed, raises_epoch: false };
        self.ask(move |turn, id| turn.coordinator.end(id, producer, end, turn.now)).await
    }

    async fn write_as(&self, Identity { id, epoch }: Identity) -> Result<(), ErrorCode> {
        let mut batch = BatchBuilder::new(Compression::None).producer(id, epoch, 0).transactional();
        batch.push(0, None, None, &[]);
        let append = Append { tag: (), log: self.log, batch: batch.finish() };
        let claim = Verification {
            transactional_id: ID.into(),
            producer_id: id,
            producer_epoch: epoch,
            adds: false,
        };
        let written = self.world.call(1, async move |_, process| {
            process
                .owner(append.log)
                .unwrap()
                .transactional_writer()
                .append(claim, vec![append], ALL)
                .await
        });
        written.await.unwrap().remove(0).1.map(drop).map_err(|error| error.code)
    }

    /// Cuts the coordinator from a follower, and from no node that the partition needs it for.
    fn stall_coordinator(&self) {
        let partition = self.world.partition(log_for(&self.world, TRANSACTIONS_TOPIC, ID));
        let followers = partition.replicas.iter().filter(|node| **node != partition.leader);
        let follower = *followers.max().unwrap();
        assert!(follower > 3 || partition.leader != 1, "{partition:?}");
        self.sever(partition.leader, &[follower]);
    }
}

#[test]
fn no_marker_is_written_before_its_decision_is_committed() {
    play(&[], async |scene, _| {
        let producer = scene.begin().await;
        scene.write_as(producer).await.unwrap();
        let end = scene.end(1);
        scene.stall_coordinator();
        let watch = async {
            scene.world.sleep_ms(500).await;
            assert_eq!(scene.end(1), end);
            scene.world.net.heal();
        };
        assert_eq!(join(scene.finish(producer, true), watch).await.0, Ok(producer));
        scene.world.until("the marker", || scene.replica(1).last_stable().0 == end + 1).await;
    });
}

#[test]
fn a_coordinators_word_does_not_let_a_write_in_behind_its_marker() {
    play(&[], async |scene, _| {
        let (world, producer) = (&scene.world, scene.begin().await);
        scene.stall_coordinator();
        let write = async {
            world.sleep_ms(50).await;
            scene.write_as(producer).await
        };
        // The marker overtakes the word, which waits for the record before it.
        let abort = async {
            world.sleep_ms(150).await;
            let overtake = async {
                let ending = Ending { producer_id: producer.id, ..Ending::default() };
                assert_eq!(scene.mark(1, -1, ending).await, ErrorCode::NONE);
                world.net.heal();
            };
            join(scene.finish(producer, false), overtake).await.0
        };
        let (_, written, aborted) = join3(scene.add(producer, ("absent", 0)), write, abort).await;
        assert_eq!((written, aborted), (Err(ErrorCode::TRANSACTION_ABORTABLE), Ok(producer)));
    });
}
