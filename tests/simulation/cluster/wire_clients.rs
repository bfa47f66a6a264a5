//! A cluster, as the clients on sockets see it.

use std::cell::RefMut;
use std::rc::Rc;
use std::time::Duration;

use corelog::io::Runtime;
use corelog::protocol::ErrorCode;
use corelog::storage::LogId;
use fastrand::Rng;

use crate::cluster::audit;
use crate::cluster::world::{PATIENCE, World};
use crate::harness::Process;
use crate::harness::history::History;
use crate::wire::{self, Brokers};

pub async fn create_topics(world: &World, min_in_sync: i16) -> Rc<wire::Model> {
    let process = world.node(1).serving().expect("the cluster is whole");
    let model = wire::Model::create(&process, &world.runtime, 3, min_in_sync).await;
    world.until_whole().await;
    model
}

/// What was acknowledged must reach the consumers, and be on every replica.
pub async fn check_at_rest(world: &Rc<World>, model: &Rc<wire::Model>) {
    let mut check = std::pin::pin!(wire::check_at_rest(&**world, model));
    let mut delivered = model.delivered();
    // A consumer may ask for one batch at a time, of a broker that it picks at random.
    while world.runtime.timeout(PATIENCE, &mut check).await.is_none() {
        let before = std::mem::replace(&mut delivered, model.delivered());
        assert!(delivered > before, "the clients on sockets make no progress");
    }
    for log in model.logs() {
        audit::check_replicas(world, log).await;
    }
}

impl Brokers for World {
    const IS_LONE: bool = false;

    fn runtime(&self) -> &Rc<dyn Runtime> {
        &self.runtime
    }

    fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(20)
    }

    fn likely_leader(&self, log: LogId, rng: &mut Rng) -> Option<Rc<Process>> {
        self.node(self.rumoured_leader(log, rng)?).serving()
    }

    fn explains(&self, code: ErrorCode) -> bool {
        matches!(
            code,
            ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                | ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::OFFSET_NOT_AVAILABLE
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::CORRUPT_MESSAGE
        )
    }

    /// Any node may be paused or dead, and one that leads nothing closes on a produce without acks.
    fn explains_silence(&self) -> bool {
        true
    }
}
