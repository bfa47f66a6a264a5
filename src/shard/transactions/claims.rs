//! Lets a transactional write into a partition only if its coordinator will send a marker there.
//! Any other would stay open for ever, or end with the producer's next transaction.
//!
//! The first write of a transaction to a partition waits for the coordinator's word, and the
//! producer's later writes on this core wait in line behind it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::Either;
use rustc_hash::FxHashMap;

use crate::group;
use crate::io::sync::Notify;
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::protocol::peer::{Claim, Errand, PartitionKey, Receipt};
use crate::protocol::{ApiError, ErrorCode};
use crate::shard::produce::Outcomes;
use crate::shard::{Acks, Append, Led, Shard};
use crate::storage::LogId;
use crate::transaction::Identity;

/// How long a write waits for a coordinator that is away or busy.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);

type Refusals = FxHashMap<LogId, ErrorCode>;

/// One producer's writes that wait on this core.
#[derive(Default)]
pub(super) struct Line {
    joined: Cell<u64>,
    served: Cell<u64>,
    moved: Notify,
    /// Counts the markers that have left the producer's epoch as it was. One that comes while a
    /// coordinator's word is on its way may have ended the transaction that the word is about.
    markers: Cell<u64>,
    /// Once a write has been put off, those behind it must not get ahead of its retry.
    put_off: Cell<Option<ErrorCode>>,
}

fn log_of(key: &PartitionKey) -> LogId {
    LogId { topic: key.topic_id, partition: key.partition }
}

impl Shard {
    /// Like [`Shard::append`], for batches of which the transactional ones are all the claim's.
    pub fn append_in_transaction<T: 'static>(
        self: &Rc<Self>,
        claim: Claim,
        appends: Vec<Append<T>>,
        acks: Acks,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        let claimed = appends.iter().filter(|append| append.batch.header.is_transactional());
        let logs = claimed.map(|append| append.log).collect();
        self.when_claimed(claim, logs, move |shard, claim, refusals| {
            let (mut admitted, mut outcomes) = (Vec::with_capacity(appends.len()), Vec::new());
            for append in appends {
                match refusals
                    .get(&append.log)
                    .copied()
                    .or_else(|| shard.check_first(claim, &append))
                {
                    Some(code) => outcomes.push((append.tag, Err(explain(code, claim)))),
                    None => admitted.push(append),
                }
            }
            let appended = shard.append(admitted, acks);
            async move {
                outcomes.extend(appended.await);
                outcomes
            }
        })
    }

    /// A producer that has an epoch for each transaction starts each at sequence 0.
    fn check_first<T>(&self, claim: &Claim, append: &Append<T>) -> Option<ErrorCode> {
        let header = &append.batch.header;
        (claim.adds && header.is_transactional() && header.base_sequence != 0).then_some(())?;
        let log = self.lead(append.log).ok()?.log;
        let is_first =
            log.state().producers.get(claim.producer_id).is_none_or(|it| it.batches.is_empty());
        let is_open = log.state().transactions.find(claim.producer_id).is_some();
        (is_first && !is_open).then_some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    }

    /// Runs `write`, in the order of the calls, at a moment when each of the logs that this core
    /// leads either is in the claim's transaction or is among the refusals.
    pub(super) fn when_claimed<
        F: Future + 'static,
        W: FnOnce(&Rc<Self>, &Claim, Refusals) -> F + 'static,
    >(
        self: &Rc<Self>,
        claim: Claim,
        logs: Vec<LogId>,
        write: W,
    ) -> impl Future<Output = F::Output> + use<F, W> {
        let lines = &self.transactions.lines;
        if !lines.borrow().contains_key(&claim.producer_id)
            && self.strangers(&claim, &logs).is_empty()
            && self.unrecalled(&claim, &logs).is_none()
        {
            return Either::Left(write(self, &claim, Refusals::default()));
        }
        let line = lines.borrow_mut().entry(claim.producer_id).or_default().clone();
        let (shard, place) = (self.clone(), line.joined.replace(line.joined.get() + 1));
        Either::Right(self.detach(async move {
            line.moved.until(|| line.served.get() == place).await;
            let refusals = shard.settle_claim(&claim, &logs, &line).await;
            let written = write(&shard, &claim, refusals);
            line.served.set(place + 1);
            line.moved.notify();
            if line.joined.get() == place + 1 {
                shard.transactions.lines.borrow_mut().remove(&claim.producer_id);
            }
            written.await
        }))
    }

    /// Those of the logs that this core leads and in which the transaction is not open.
    fn strangers(&self, claim: &Claim, logs: &[LogId]) -> Vec<PartitionKey> {
        let strangers = logs.iter().filter_map(|&id| {
            let led = self.lead(id).ok()?;
            let epoch = led.log.state().transactions.find(claim.producer_id).map(|it| it.epoch);
            let key = PartitionKey {
                topic_id: id.topic,
                partition: id.partition,
                leader_epoch: led.epoch.0,
            };
            (epoch != Some(claim.producer_epoch)).then_some(key)
        });
        strangers.collect()
    }

    /// One of the logs that has yet to read the producer from disk.
    fn unrecalled(&self, claim: &Claim, logs: &[LogId]) -> Option<Led> {
        let mut led = logs.iter().filter_map(|&id| self.lead(id).ok());
        led.find(|led| led.store.must_recall(&led.log, claim.producer_id))
    }

    /// What it gives holds only until the next await.
    async fn settle_claim(self: &Rc<Self>, claim: &Claim, logs: &[LogId], line: &Line) -> Refusals {
        let deadline = self.runtime.now() + PATIENCE;
        loop {
            if let Some(code) = line.put_off.get() {
                return logs.iter().map(|log| (*log, code)).collect();
            }
            if let Some(Led { store, log, .. }) = self.unrecalled(claim, logs) {
                if store.recall_in_turn(&log, claim.producer_id).await.is_err() {
                    line.put_off.set(Some(ErrorCode::COORDINATOR_NOT_AVAILABLE));
                }
                continue;
            }
            let (markers, strangers) = (line.markers.get(), self.strangers(claim, logs));
            if strangers.is_empty() {
                return Refusals::default();
            }
            let receipt = self.ask_coordinator(claim, strangers.clone()).await;
            let holds = line.markers.get() == markers
                && self.strangers(claim, logs) == strangers
                && self.unrecalled(claim, logs).is_none()
                && !self.is_deposed(claim, &strangers, receipt.coordinator_epoch);
            let passing = receipt.codes.iter().find(|code| code.is_retriable());
            if holds && passing.is_none() {
                let verdicts = strangers.iter().map(log_of).zip(receipt.codes);
                return verdicts.filter(|(_, code)| !code.is_ok()).collect();
            }
            if self.runtime.now() >= deadline {
                line.put_off.set(Some(ErrorCode::COORDINATOR_NOT_AVAILABLE));
            } else if passing.is_some() || markers == line.markers.get() {
                self.runtime.sleep(RETRY).await;
            }
        }
    }

    /// Whether a partition has had a marker from a later coordinator than the one that answered.
    fn is_deposed(&self, claim: &Claim, keys: &[PartitionKey], coordinator_epoch: i32) -> bool {
        let mut logs = keys.iter().filter_map(|key| self.lead(log_of(key)).ok());
        coordinator_epoch >= 0
            && logs.any(|led| {
                let state = led.log.state();
                state
                    .producers
                    .get(claim.producer_id)
                    .is_some_and(|it| it.coordinator_epoch > coordinator_epoch)
            })
    }

    pub(super) fn spoil_claims(&self, producer_id: i64) {
        if let Some(line) = self.transactions.lines.borrow().get(&producer_id) {
            line.markers.update(|markers| markers + 1);
        }
    }

    async fn ask_coordinator(
        self: &Rc<Self>,
        claim: &Claim,
        partitions: Vec<PartitionKey>,
    ) -> Receipt {
        let leader = self.image().topic(TRANSACTIONS_TOPIC).map_or(-1, |topic| {
            let index =
                group::partition_for(&claim.transactional_id, topic.partitions.len() as i32);
            topic.partitions[index as usize].leader
        });
        self.send_errand(
            leader,
            Errand { partitions, claim: Some(claim.clone()), ..Errand::default() },
        )
        .await
    }

    /// The coordinator's half. It gives a code for each partition, and its own epoch.
    pub(super) async fn judge_claim(
        self: &Rc<Self>,
        claim: Claim,
        keys: Vec<PartitionKey>,
    ) -> Result<(Vec<ErrorCode>, i32), ErrorCode> {
        let sender = Identity { id: claim.producer_id, epoch: claim.producer_epoch };
        let judged = self.transact(&claim.transactional_id, move |turn, id| {
            // Markers go by name, so the coordinator must know the very topic that the leader has.
            let named = keys.iter().map(|key| {
                let topic = turn.topics.topic_by_id(key.topic_id)?;
                topic.partition(key.partition).map(|_| (topic.name.clone(), key.partition))
            });
            let partitions =
                named.collect::<Option<Vec<_>>>().ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            if claim.adds {
                turn.coordinator.add(id, sender, &partitions, turn.now)?;
            }
            let members = turn.coordinator.verify(id, sender, &partitions)?.into_iter();
            let code =
                |is_in| if is_in { ErrorCode::NONE } else { ErrorCode::TRANSACTION_ABORTABLE };
            Ok((members.map(code).collect(), turn.led.epoch.0))
        });
        judged.await.map_err(|code| match code {
            ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
            other => other,
        })
    }
}

/// A refusal as a producer understands it.
fn explain(code: ErrorCode, claim: &Claim) -> ApiError {
    let cause = match code {
        ErrorCode::COORDINATOR_NOT_AVAILABLE => {
            // This is the code on which every client sends the batch again.
            let message = "The transaction's coordinator has not confirmed the partition yet.";
            return ApiError::new(ErrorCode::NOT_ENOUGH_REPLICAS, message);
        }
        ErrorCode::TRANSACTION_ABORTABLE => "has not added the partition to its transaction; abort",
        ErrorCode::INVALID_PRODUCER_EPOCH => {
            "has been replaced, or its transaction has timed out or ended"
        }
        ErrorCode::INVALID_PRODUCER_ID_MAPPING => {
            "does not have that transactional id, which may have expired"
        }
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => "must begin its transaction at sequence 0",
        ErrorCode::POLICY_VIOLATION => {
            "is refused, as the memory for transactions is full; raise memory"
        }
        _ => "has been refused by its coordinator",
    };
    ApiError::new(code, format!("Producer {} {cause}.", claim.producer_id))
}
