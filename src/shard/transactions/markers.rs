//! Carries a decided transaction's markers to the leaders of its partitions, and writes them there.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, join_all};

use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::peer::{Ending, Errand, PartitionKey};
use crate::protocol::{ApiError, ErrorCode, Str};
use crate::shard::host::{COMMIT_TIME_MAX, Host, Loaded};
use crate::shard::partitions::not_leader;
use crate::shard::replica::Pending;
use crate::shard::{Led, Shard, check_epoch};
use crate::storage::LogId;
use crate::transaction::{Coordinator, Delivery};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// Goes on until every marker is committed, or until this coordinator is gone. The next one then
/// finds the decision in the log, if it was committed.
pub(super) fn deliver(
    host: Rc<Host<Coordinator>>,
    loaded: &Loaded<Coordinator>,
    delivery: Delivery,
) -> impl Future<Output = ()> + use<> {
    let (life, decided) = (Rc::downgrade(&loaded.life), loaded.written.clone());
    let ending = Ending {
        producer_id: delivery.producer_id,
        producer_epoch: delivery.epoch,
        committed: delivery.committed,
        raises_epoch: delivery.raises_epoch,
        coordinator_epoch: loaded.led.epoch.0,
        decision: loaded.led.log.state().end.0,
    };
    async move {
        let (runtime, is_alive) = (&host.shard.runtime, || life.strong_count() > 0);
        while is_alive()
            && decided.clone().committed(runtime.now() + COMMIT_TIME_MAX).await.is_err()
        {
            runtime.sleep(PAUSE_MAX).await;
        }
        let (mut rest, mut pause) = (delivery.partitions, FIRST_PAUSE);
        while is_alive() && !rest.is_empty() {
            rest = host.shard.send_markers(&ending, rest).await;
            if !rest.is_empty() {
                runtime.sleep(pause).await;
                pause = PAUSE_MAX.min(2 * pause);
            }
        }
        if is_alive() {
            let _ =
                host.run(|turn| turn.coordinator.complete(&delivery.transactional_id, turn.now));
            host.changed.notify();
        }
    }
}

impl Shard {
    /// Tries each partition once, and gives those that are left. One that is deleted needs none.
    async fn send_markers(
        self: &Rc<Self>,
        ending: &Ending,
        partitions: Vec<(Str, i32)>,
    ) -> Vec<(Str, i32)> {
        let (image, mut by_leader) = (self.image(), BTreeMap::<_, (Vec<_>, Vec<_>)>::new());
        for (name, index) in partitions {
            let Some(topic) = image.topic(&name) else { continue };
            let Some(partition) = topic.partition(index) else { continue };
            let (named, keys) = by_leader.entry(partition.leader).or_default();
            let leader_epoch = partition.leader_epoch.0;
            keys.push(PartitionKey { topic_id: topic.id, partition: index, leader_epoch });
            named.push((name, index));
        }
        let errands = by_leader.into_iter().map(async |(leader, (named, partitions))| {
            let errand = Errand { partitions, ending: Some(ending.clone()), ..Errand::default() };
            let codes = self.send_errand(leader, errand).await.codes;
            // A partition where the producer has moved on has nothing of this transaction open.
            let is_done =
                |code| matches!(code, ErrorCode::NONE | ErrorCode::INVALID_PRODUCER_EPOCH);
            named.into_iter().zip(codes).filter(move |(_, code)| !is_done(*code)).map(|(it, _)| it)
        });
        join_all(errands).await.into_iter().flatten().collect()
    }

    /// Writes a marker to each of these partitions that this broker leads, and gives a code for each
    /// once it is committed. A negative leader epoch asks for no check.
    pub async fn write_markers(
        self: &Rc<Self>,
        ending: Ending,
        partitions: Vec<PartitionKey>,
    ) -> Vec<ErrorCode> {
        let mut codes = vec![ErrorCode::UNKNOWN_TOPIC_OR_PARTITION; partitions.len()];
        let (image, mut by_core) = (self.image(), BTreeMap::<_, Vec<_>>::new());
        for (index, key) in partitions.into_iter().enumerate() {
            if let Some(partition) = image.partition(key.topic_id, key.partition) {
                by_core.entry(self.owner(partition)).or_default().push((index, key));
            }
        }
        let calls = by_core.into_iter().map(|(core, keys)| {
            let ending = ending.clone();
            self.call(core, move |shard| {
                join_all(keys.into_iter().map(|(index, key)| {
                    let written = shard.recall_and_write_marker(&ending, key);
                    async move { (index, written.await) }
                }))
            })
        });
        for (index, outcome) in join_all(calls).await.into_iter().flatten() {
            codes[index] = outcome.err().unwrap_or_default();
        }
        codes
    }

    fn recall_and_write_marker(
        self: &Rc<Self>,
        ending: &Ending,
        key: PartitionKey,
    ) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let led = self.lead(LogId { topic: key.topic_id, partition: key.partition }).ok();
        let Some(led) = led.filter(|led| led.store.must_recall(&led.log, ending.producer_id))
        else {
            let written = self.write_marker(ending, &key);
            return Either::Left(async { written?.await });
        };
        let (shard, ending) = (self.clone(), ending.clone());
        Either::Right(Box::pin(async move {
            let recalled = led.store.recall(&led.log, ending.producer_id).await;
            recalled.map_err(|error| ApiError::from(error).code)?;
            shard.write_marker(&ending, &key)?.await
        }))
    }

    fn write_marker(
        self: &Rc<Self>,
        ending: &Ending,
        key: &PartitionKey,
    ) -> Result<impl Future<Output = Result<(), ErrorCode>> + use<>, ErrorCode> {
        let led = self.lead(LogId { topic: key.topic_id, partition: key.partition });
        let led = led.map_err(|error| error.code)?;
        check_epoch(key.leader_epoch, led.epoch)?;
        if led.log.topic == TRANSACTIONS_TOPIC {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        if led.log.topic != OFFSETS_TOPIC {
            let pending = self.append_marker(&led, ending).map_err(|error| error.code)?;
            let committed = pending.committed(self.runtime.now() + COMMIT_TIME_MAX);
            return Ok(Either::Left(async { committed.await.map_err(|error| error.code) }));
        }
        // The group coordinator must see each marker where the log has it.
        let (shard, ending) = (self.clone(), ending.clone());
        let answer = self.coordinate(key.partition, move |turn| {
            let end = turn.led.log.state().end;
            *turn.written = shard.append_marker(turn.led, &ending).map_err(|error| error.code)?;
            if turn.led.log.state().end > end {
                turn.coordinator.end_transaction(ending.producer_id, ending.committed);
            }
            Ok(())
        });
        Ok(Either::Right(async { answer.await? }))
    }

    fn append_marker(&self, led: &Led, ending: &Ending) -> Result<Pending, ApiError> {
        if self.is_handing_over(led) {
            return Err(not_leader());
        }
        led.check_in_sync()?;
        let commit =
            led.store.append_marker(&led.log, ending, led.leader(self.runtime.wall_ms()))?;
        if !ending.raises_epoch {
            self.spoil_claims(ending.producer_id);
        }
        Ok(led.pending(commit, led.log.state().end))
    }
}
