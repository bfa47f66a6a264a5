//! A transactional producer, whose requests now and then arrive again, long after their time.

use std::collections::BTreeMap;
use std::rc::Rc;

use corelog::group::partition_for;
use corelog::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use corelog::protocol::peer::Verification;
use corelog::protocol::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use corelog::protocol::{ErrorCode, Str};
use corelog::record::{BatchBuilder, Compression};
use corelog::shard::{Append, CoordinatorAccess};
use corelog::storage::LogId;
use corelog::transaction::{Coordinator, End, Identity};
use fastrand::Rng;
use futures_util::future::join;

use super::TOPICS;
use super::ledger::{Entry, Fate, key_of};
use crate::cluster::clients::ALL;
use crate::cluster::marks::{Mark, count, reach};
use crate::cluster::world::World;
use crate::harness::Process;
use crate::harness::pick;

const ATTEMPTS: usize = 12;

/// How a request has ended, and whether any attempt went unanswered and may yet take effect.
struct Outcome<T> {
    result: Result<T, ErrorCode>,
    attempts: usize,
    may_linger: bool,
}

/// What requests of one transaction have in common.
#[derive(Clone, Copy)]
struct Sender {
    id: &'static str,
    producer: Identity,
    /// Whether it follows `transaction.version` 2.
    is_new: bool,
}

pub struct Transactor {
    id: &'static str,
    logs: Vec<LogId>,
    /// `None` if it must start afresh.
    sender: Option<Sender>,
    sequences: BTreeMap<LogId, i32>,
    /// Under the old protocol a late request can harm the next transaction of the same epoch.
    needs_epoch: bool,
}

pub fn log_for(world: &World, topic: &str, key: &str) -> LogId {
    let logs = world.logs_of(topic);
    logs[partition_for(key, logs.len() as i32) as usize]
}

/// Sends a request to a partition's leader until it gets an answer that is final.
async fn persist<T: 'static>(
    world: &Rc<World>,
    log: LogId,
    request: impl AsyncFnOnce(&World, &Process) -> Result<T, ErrorCode> + Clone + 'static,
) -> Outcome<T> {
    let mut outcome =
        Outcome { result: Err(ErrorCode::NETWORK_EXCEPTION), attempts: 0, may_linger: false };
    for pause_ms in (1..=ATTEMPTS as u64).map(|attempt| 40 * attempt) {
        if let Some(leader) = world.rumoured_leader(log, &mut world.rng()) {
            let answer = world.call(leader, request.clone()).await;
            outcome.attempts += 1;
            outcome.may_linger |= answer.is_none();
            outcome.result = answer.unwrap_or(Err(ErrorCode::NETWORK_EXCEPTION));
            if !outcome.result.as_ref().is_err_and(|code| code.is_retriable()) {
                break;
            }
        }
        world.sleep_ms(pause_ms).await;
    }
    outcome
}

async fn transact<T: Send + 'static>(
    world: &Rc<World>,
    id: &'static str,
    handle: impl Fn(&mut CoordinatorAccess<'_, Coordinator>, &Str) -> Result<T, ErrorCode>
    + Clone
    + Send
    + 'static,
) -> Outcome<T> {
    let request = async move |_: &World, process: &Process| {
        process.shards[0].transactions().transact(&id.into(), handle).await
    };
    persist(world, log_for(world, TRANSACTIONS_TOPIC, id), request).await
}

impl Sender {
    async fn add(self, world: &Rc<World>, log: LogId) -> Outcome<()> {
        let partitions =
            [(world.image().topic_by_id(log.topic).unwrap().name.clone(), log.partition)];
        transact(world, self.id, move |turn, id| {
            turn.coordinator.add(id, self.producer, &partitions, turn.now)
        })
        .await
    }

    async fn write(
        self,
        world: &Rc<World>,
        log: LogId,
        sequence: i32,
        entry: Entry,
    ) -> Outcome<()> {
        let Identity { id: producer_id, epoch: producer_epoch } = self.producer;
        let batch =
            BatchBuilder::new(Compression::None).producer(producer_id, producer_epoch, sequence);
        let (mut batch, value) = (batch.transactional(), format!("{} {}", entry.0, entry.1));
        batch.push(world.runtime.wall_ms(), Some(&[key_of(entry)]), Some(value.as_bytes()), &[]);
        let batch = batch.finish();
        let claim = Verification {
            transactional_id: self.id.into(),
            producer_id,
            producer_epoch,
            adds: self.is_new,
        };
        let request = async move |world: &World, process: &Process| {
            let shard = process.owner(log).map_err(|error| error.code)?;
            let appended = shard.transactional_writer().append(
                claim,
                vec![Append { tag: (), log, batch }],
                ALL,
            );
            let offset = match appended.await.remove(0).1 {
                Ok(acknowledged) => acknowledged.base_offset,
                // Clients never go back to an earlier leader, which may lack their last batches.
                Err(_) if world.partition(log).leader != shard.node_id() => {
                    return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
                }
                Err(error) => return Err(error.code),
            };
            world.ledger.borrow_mut().note_written(log, offset.0, entry);
            Ok(())
        };
        persist(world, log, request).await
    }

    async fn commit_offset(self, world: &Rc<World>, number: usize) -> Outcome<()> {
        let partitions = vec![TxnOffsetCommitRequestPartition {
            committed_offset: number as i64,
            ..Default::default()
        }];
        let commit = TxnOffsetCommitRequest {
            transactional_id: self.id.into(),
            group_id: self.id.into(),
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            topics: vec![TxnOffsetCommitRequestTopic {
                name: TOPICS[0].into(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        let (log, version) =
            (log_for(world, OFFSETS_TOPIC, self.id), if self.is_new { 5 } else { 4 });
        let request = async move |_: &World, process: &Process| {
            let shard = process.owner(log).map_err(|error| error.code)?;
            let response =
                shard.transactional_writer().commit_offsets(log.partition, commit, version).await;
            Some(response.topics[0].partitions[0].error_code)
                .filter(|it| !it.is_ok())
                .map_or(Ok(()), Err)
        };
        persist(world, log, request).await
    }

    async fn end(self, world: &Rc<World>, committed: bool) -> Outcome<Identity> {
        let end = End { committed, raises_epoch: self.is_new };
        transact(world, self.id, move |turn, id| {
            turn.coordinator.end(id, self.producer, end, turn.now)
        })
        .await
    }
}

impl Transactor {
    pub fn new(id: &'static str, logs: Vec<LogId>) -> Self {
        Self { id, logs, sender: None, sequences: BTreeMap::new(), needs_epoch: false }
    }

    fn take<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        self.needs_epoch |= outcome.may_linger;
        let code = outcome.result.as_ref().err();
        assert_ne!(code, Some(&ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER), "for {}", self.id);
        outcome.result.ok()
    }

    /// One transaction. If anything goes wrong, the next is that of a new producer.
    pub async fn step(&mut self, world: &Rc<World>, rng: &mut Rng) -> Option<()> {
        let sender = match self.sender.take().filter(|it| it.is_new || !self.needs_epoch) {
            Some(sender) => sender,
            None => {
                let timeout_ms = pick(rng, &[300, 2000, 5000]);
                let init = transact(world, self.id, move |turn, id| {
                    turn.coordinator.init(id, timeout_ms, None, turn.now)
                });
                (self.sequences, self.needs_epoch) = Default::default();
                Sender { id: self.id, producer: init.await.result.ok()?, is_new: rng.bool() }
            }
        };
        let number = world.ledger.borrow_mut().begin(self.id);
        self.fill(world, sender, number, rng).await?;
        let producer = match rng.u8(..12) {
            0 => return None,
            1 => self.abort_under_a_write(world, sender, number, rng).await?,
            2..5 => self.take(sender.end(world, false).await)?,
            _ => self.commit(world, sender, number).await?,
        };
        if sender.is_new {
            self.sequences.clear();
            self.echo(world, sender, number, rng);
        }
        self.sender = Some(Sender { producer, ..sender });
        Some(())
    }

    async fn fill(
        &mut self,
        world: &Rc<World>,
        sender: Sender,
        number: usize,
        rng: &mut Rng,
    ) -> Option<()> {
        for record in 0..rng.u8(1..=4) {
            let log = pick(rng, &self.logs);
            if !sender.is_new {
                self.take(sender.add(world, log).await)?;
            }
            let sequence = *self.sequences.entry(log).and_modify(|last| *last += 1).or_default();
            self.take(sender.write(world, log, sequence, (number, record)).await)?;
        }
        if rng.bool() {
            if !sender.is_new {
                self.take(sender.add(world, log_for(world, OFFSETS_TOPIC, self.id)).await)?;
            }
            self.take(sender.commit_offset(world, number).await)?;
            world.ledger.borrow_mut().transactions[number].has_offset = true;
        }
        // It stays open across whatever happens next.
        if rng.u8(..6) == 0 {
            world.sleep_ms(rng.u64(..1500)).await;
        }
        Some(())
    }

    async fn commit(
        &mut self,
        world: &Rc<World>,
        sender: Sender,
        number: usize,
    ) -> Option<Identity> {
        world.ledger.borrow_mut().transactions[number].fate = Fate::InDoubt;
        let outcome = sender.end(world, true).await;
        let fate = &mut world.ledger.borrow_mut().transactions[number].fate;
        match outcome.result {
            Ok(_) => {
                *fate = Fate::Committed;
                reach(Mark::TransactionsCommitted);
                count(Mark::CommitsRetried, (outcome.attempts > 1).into());
            }
            Err(code) if outcome.attempts == 1 && !code.is_retriable() => {
                assert_ne!(*fate, Fate::Committed, "transaction {number} was read, and got {code}");
                *fate = Fate::Uncommitted;
                reach(Mark::CommitsRefused);
            }
            Err(_) => {}
        }
        self.take(outcome)
    }

    /// The write must be aborted with the rest, or be refused.
    async fn abort_under_a_write(
        &mut self,
        world: &Rc<World>,
        sender: Sender,
        number: usize,
        rng: &mut Rng,
    ) -> Option<Identity> {
        let log = pick(rng, &self.logs);
        if !sender.is_new {
            self.take(sender.add(world, log).await)?;
        }
        let (sequence, delay) = (self.sequences.get(&log).map_or(0, |last| last + 1), rng.u64(..4));
        let late = async {
            world.sleep_ms(delay).await;
            sender.write(world, log, sequence, (number, u8::MAX)).await
        };
        let (written, aborted) = join(late, sender.end(world, false)).await;
        count(Mark::LateWritesRefused, written.result.is_err_and(|it| !it.is_retriable()).into());
        self.needs_epoch = true;
        self.take(aborted)
    }

    /// Requests of a transaction that has ended arrive during later ones, and must change nothing.
    fn echo(&self, world: &Rc<World>, sender: Sender, number: usize, rng: &mut Rng) {
        let (world, log, delay_ms) = (world.clone(), pick(rng, &self.logs), rng.u64(..800));
        let (is_end, committed) = (rng.bool(), rng.bool());
        // Where the transaction is open, a request that beats the marker still joins it.
        let has_offset = world.ledger.borrow().transactions[number].has_offset;
        let offset = if has_offset { number } else { number + 1 };
        if rng.u8(..3) == 0 {
            world.clone().spawn(async move {
                world.sleep_ms(delay_ms).await;
                let is_refused = match is_end {
                    true => sender.end(&world, committed).await.result.is_err(),
                    false => sender.commit_offset(&world, offset).await.result.is_err(),
                };
                count(Mark::LateRequestsRefused, is_refused.into());
                let written = sender.write(&world, log, 100, (number, u8::MAX)).await.result;
                assert!(written.is_err(), "transaction {number} took a write after its end");
            });
        }
    }
}
