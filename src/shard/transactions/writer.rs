//! Lets a transactional write into a partition only if its coordinator will send a marker there.
//! Any other would stay open for ever, or end with the producer's next transaction.
//!
//! The first write of a transaction to a partition waits for the coordinator's word, and the
//! producer's later writes on this core queue behind it.

mod offsets;

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::Either;
use rustc_hash::FxHashMap;

use super::channel::TransactionChannel;
use super::queues::{ProducerQueue, VerificationQueues};
use crate::group;
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::protocol::peer::{PartitionKey, TransactionRequest, TransactionResponse, Verification};
use crate::protocol::{ApiError, ErrorCode};
use crate::shard::context::CoreContext;
use crate::shard::groups::GroupHost;
use crate::shard::partitions::{Acks, Append, LeaderLog, Outcomes, PartitionHost};
use crate::storage::LogId;

/// How long a write waits for a coordinator that is away or busy.
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);

type Refusals = FxHashMap<LogId, ErrorCode>;

fn log_of(key: &PartitionKey) -> LogId {
    LogId { topic: key.topic_id, partition: key.partition }
}

/// Appends transactional batches and offset commits on the core that owns their partitions.
pub struct TransactionalWriter {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    groups: Rc<GroupHost>,
    channel: Rc<TransactionChannel>,
    queues: Rc<VerificationQueues>,
}

impl TransactionalWriter {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        partitions: Rc<PartitionHost>,
        groups: Rc<GroupHost>,
        channel: Rc<TransactionChannel>,
        queues: Rc<VerificationQueues>,
    ) -> Rc<Self> {
        Rc::new(Self { core, partitions, groups, channel, queues })
    }

    /// Like [`PartitionHost::append`], for batches of which the transactional ones are all of the
    /// transaction that `verification` names.
    pub fn append<T: 'static>(
        self: &Rc<Self>,
        verification: Verification,
        appends: Vec<Append<T>>,
        acks: Acks,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        let transactional = appends.iter().filter(|append| append.batch.header.is_transactional());
        let logs = transactional.map(|append| append.log).collect();
        self.when_verified(verification, logs, move |writer, verification, refusals| {
            let (mut admitted, mut outcomes) = (Vec::with_capacity(appends.len()), Vec::new());
            for append in appends {
                match refusals
                    .get(&append.log)
                    .copied()
                    .or_else(|| writer.check_first(verification, &append))
                {
                    Some(code) => outcomes.push((append.tag, Err(explain(code, verification)))),
                    None => admitted.push(append),
                }
            }
            let appended = writer.partitions.append(admitted, acks);
            async move {
                outcomes.extend(appended.await);
                outcomes
            }
        })
    }

    /// A producer that has an epoch for each transaction starts each at sequence 0.
    fn check_first<T>(&self, verification: &Verification, append: &Append<T>) -> Option<ErrorCode> {
        let header = &append.batch.header;
        (verification.adds && header.is_transactional() && header.base_sequence != 0)
            .then_some(())?;
        let log = self.partitions.leader_log(append.log).ok()?.log;
        let is_first = log
            .state()
            .producers
            .get(verification.producer_id)
            .is_none_or(|it| it.batches.is_empty());
        let is_open = log.state().transactions.find(verification.producer_id).is_some();
        (is_first && !is_open).then_some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    }

    /// Runs `write`, in the order of the calls, at a moment when each of the logs that this core
    /// leads either is in the transaction or is among the refusals.
    fn when_verified<
        F: Future + 'static,
        W: FnOnce(&Rc<Self>, &Verification, Refusals) -> F + 'static,
    >(
        self: &Rc<Self>,
        verification: Verification,
        logs: Vec<LogId>,
        write: W,
    ) -> impl Future<Output = F::Output> + use<F, W> {
        if !self.queues.has(verification.producer_id)
            && self.unverified(&verification, &logs).is_empty()
            && self.unloaded(&verification, &logs).is_none()
        {
            return Either::Left(write(self, &verification, Refusals::default()));
        }
        let (writer, (queue, place)) = (self.clone(), self.queues.join(verification.producer_id));
        Either::Right(self.core.detach(async move {
            queue.until_first(place).await;
            let refusals = writer.verify(&verification, &logs, &queue).await;
            let written = write(&writer, &verification, refusals);
            writer.queues.leave(verification.producer_id, &queue, place);
            written.await
        }))
    }

    /// Those of the logs that this core leads and in which the transaction is not open.
    fn unverified(&self, verification: &Verification, logs: &[LogId]) -> Vec<PartitionKey> {
        let unverified = logs.iter().filter_map(|&id| {
            let leader = self.partitions.leader_log(id).ok()?;
            let epoch =
                leader.log.state().transactions.find(verification.producer_id).map(|it| it.epoch);
            let key = PartitionKey {
                topic_id: id.topic,
                partition: id.partition,
                leader_epoch: leader.epoch.0,
            };
            (epoch != Some(verification.producer_epoch)).then_some(key)
        });
        unverified.collect()
    }

    /// One of the logs that has yet to read the producer from disk.
    fn unloaded(&self, verification: &Verification, logs: &[LogId]) -> Option<LeaderLog> {
        let mut leader = logs.iter().filter_map(|&id| self.partitions.leader_log(id).ok());
        leader.find(|leader| {
            leader.store.producers().must_load(&leader.log, verification.producer_id)
        })
    }

    /// What it gives holds only until the next await.
    async fn verify(
        &self,
        verification: &Verification,
        logs: &[LogId],
        queue: &ProducerQueue,
    ) -> Refusals {
        let deadline = self.core.runtime.now() + TIMEOUT;
        loop {
            if let Some(code) = queue.refusal() {
                return logs.iter().map(|log| (*log, code)).collect();
            }
            if let Some(LeaderLog { store, log, .. }) = self.unloaded(verification, logs) {
                if store.producers().load_in_turn(&log, verification.producer_id).await.is_err() {
                    queue.refuse_all(ErrorCode::COORDINATOR_NOT_AVAILABLE);
                }
                continue;
            }
            let (markers, unverified) = (queue.markers(), self.unverified(verification, logs));
            if unverified.is_empty() {
                return Refusals::default();
            }
            let response = self.ask_coordinator(verification, unverified.clone()).await;
            let holds = queue.markers() == markers
                && self.unverified(verification, logs) == unverified
                && self.unloaded(verification, logs).is_none()
                && !self.is_deposed(verification, &unverified, response.coordinator_epoch);
            let retriable = response.codes.iter().find(|code| code.is_retriable());
            if holds && retriable.is_none() {
                let codes = unverified.iter().map(log_of).zip(response.codes);
                return codes.filter(|(_, code)| !code.is_ok()).collect();
            }
            if self.core.runtime.now() >= deadline {
                queue.refuse_all(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            } else if retriable.is_some() || markers == queue.markers() {
                self.core.runtime.sleep(RETRY).await;
            }
        }
    }

    /// Whether a partition has had a marker from a later coordinator than the one that answered.
    fn is_deposed(
        &self,
        verification: &Verification,
        keys: &[PartitionKey],
        coordinator_epoch: i32,
    ) -> bool {
        let mut logs = keys.iter().filter_map(|key| self.partitions.leader_log(log_of(key)).ok());
        coordinator_epoch >= 0
            && logs.any(|leader| {
                let state = leader.log.state();
                state
                    .producers
                    .get(verification.producer_id)
                    .is_some_and(|it| it.coordinator_epoch > coordinator_epoch)
            })
    }

    async fn ask_coordinator(
        &self,
        verification: &Verification,
        partitions: Vec<PartitionKey>,
    ) -> TransactionResponse {
        let leader = self.core.image().topic(TRANSACTIONS_TOPIC).map_or(-1, |topic| {
            let index =
                group::partition_for(&verification.transactional_id, topic.partitions.len() as i32);
            topic.partitions[index as usize].leader
        });
        self.channel
            .send(
                leader,
                TransactionRequest {
                    partitions,
                    verification: Some(verification.clone()),
                    ..TransactionRequest::default()
                },
            )
            .await
    }
}

/// A refusal as a producer understands it.
fn explain(code: ErrorCode, verification: &Verification) -> ApiError {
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
    ApiError::new(code, format!("Producer {} {cause}.", verification.producer_id))
}
