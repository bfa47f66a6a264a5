//! Carries a decided transaction's markers to the leaders of its partitions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::channel::TransactionChannel;
use crate::protocol::peer::{Ending, PartitionKey, TransactionRequest};
use crate::protocol::{ErrorCode, Str};
use crate::shard::context::CoreContext;
use crate::shard::coordinator::{AfterWrite, COMMIT_TIME_MAX, HostedCoordinator, Loaded};
use crate::transaction::{Coordinator, Delivery};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// The coordinator's half of ending a transaction.
#[derive(Clone)]
pub struct MarkerSender {
    core: Rc<CoreContext>,
    channel: Rc<TransactionChannel>,
}

impl AfterWrite<Coordinator> for MarkerSender {
    fn after_write(
        &self,
        host: &Rc<HostedCoordinator<Coordinator>>,
        loaded: &mut Loaded<Coordinator>,
    ) {
        for delivery in loaded.coordinator_mut().take_deliveries() {
            self.core.spawn(self.clone().deliver(host.clone(), loaded, delivery));
        }
    }
}

impl MarkerSender {
    pub fn new(core: Rc<CoreContext>, channel: Rc<TransactionChannel>) -> Rc<Self> {
        Rc::new(Self { core, channel })
    }

    /// Goes on until every marker is committed, or until this coordinator is gone. The next one then
    /// finds the decision in the log, if it was committed.
    fn deliver(
        self,
        host: Rc<HostedCoordinator<Coordinator>>,
        loaded: &Loaded<Coordinator>,
        delivery: Delivery,
    ) -> impl Future<Output = ()> + use<> {
        let (life, decided) = (loaded.life(), loaded.written());
        let ending = Ending {
            producer_id: delivery.producer_id,
            producer_epoch: delivery.epoch,
            committed: delivery.committed,
            raises_epoch: delivery.raises_epoch,
            coordinator_epoch: loaded.leader_log().epoch.0,
            decision: loaded.leader_log().log.state().end.0,
        };
        async move {
            let (runtime, is_alive) = (&self.core.runtime, || life.strong_count() > 0);
            while is_alive()
                && decided.clone().committed(runtime.now() + COMMIT_TIME_MAX).await.is_err()
            {
                runtime.sleep(PAUSE_MAX).await;
            }
            let (mut rest, mut pause) = (delivery.partitions, FIRST_PAUSE);
            while is_alive() && !rest.is_empty() {
                rest = self.send_markers(&ending, rest).await;
                if !rest.is_empty() {
                    runtime.sleep(pause).await;
                    pause = PAUSE_MAX.min(2 * pause);
                }
            }
            if is_alive() {
                let _ = host.run(|access| {
                    access.coordinator.complete(&delivery.transactional_id, access.now)
                });
                host.wake_waiters();
            }
        }
    }

    /// Tries each partition once, and gives those that are left. One that is deleted needs none.
    async fn send_markers(&self, ending: &Ending, partitions: Vec<(Str, i32)>) -> Vec<(Str, i32)> {
        let (image, mut by_leader) = (self.core.image(), BTreeMap::<_, (Vec<_>, Vec<_>)>::new());
        for (name, index) in partitions {
            let Some(topic) = image.topic(&name) else { continue };
            let Some(partition) = topic.partition(index) else { continue };
            let (named, keys) = by_leader.entry(partition.leader).or_default();
            let leader_epoch = partition.leader_epoch.0;
            keys.push(PartitionKey { topic_id: topic.id, partition: index, leader_epoch });
            named.push((name, index));
        }
        let requests = by_leader.into_iter().map(async |(leader, (named, partitions))| {
            let request = TransactionRequest {
                partitions,
                ending: Some(ending.clone()),
                ..TransactionRequest::default()
            };
            let codes = self.channel.send(leader, request).await.codes;
            // A partition where the producer has moved on has nothing of this transaction open.
            let is_done =
                |code| matches!(code, ErrorCode::NONE | ErrorCode::INVALID_PRODUCER_EPOCH);
            named.into_iter().zip(codes).filter(move |(_, code)| !is_done(*code)).map(|(it, _)| it)
        });
        join_all(requests).await.into_iter().flatten().collect()
    }
}
