//! Writes a decided transaction's markers to the partitions that this broker leads.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::{Either, join_all};

use super::queues::VerificationQueues;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::peer::{Ending, PartitionKey};
use crate::protocol::{ApiError, ErrorCode};
use crate::shard::context::CoreContext;
use crate::shard::coordinator::COMMIT_TIME_MAX;
use crate::shard::groups::GroupHost;
use crate::shard::partitions::{LeaderLog, PartitionHost};
use crate::shard::replica::{Pending, check_epoch, not_leader};
use crate::storage::LogId;

/// The leaders' half of ending a transaction.
pub struct MarkerWriter {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    groups: Rc<GroupHost>,
    queues: Rc<VerificationQueues>,
}

impl MarkerWriter {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        partitions: Rc<PartitionHost>,
        groups: Rc<GroupHost>,
        queues: Rc<VerificationQueues>,
    ) -> Rc<Self> {
        Rc::new(Self { core, partitions, groups, queues })
    }

    /// Writes a marker to each of these partitions that this broker leads, and gives a code for each
    /// once it is committed. A negative leader epoch asks for no check.
    pub async fn write(
        self: &Rc<Self>,
        ending: Ending,
        partitions: Vec<PartitionKey>,
    ) -> Vec<ErrorCode> {
        let mut codes = vec![ErrorCode::UNKNOWN_TOPIC_OR_PARTITION; partitions.len()];
        let mut by_core = BTreeMap::<_, Vec<_>>::new();
        for (index, key) in partitions.into_iter().enumerate() {
            let id = LogId { topic: key.topic_id, partition: key.partition };
            if let Some(owner) = self.core.find_owner(id) {
                by_core.entry(owner).or_default().push((index, key));
            }
        }
        let calls = by_core.into_iter().map(|(core, keys)| {
            let ending = ending.clone();
            self.core.calls.call(self, core, move |writer| {
                join_all(keys.into_iter().map(|(index, key)| {
                    let written = writer.load_and_write_marker(&ending, key);
                    async move { (index, written.await) }
                }))
            })
        });
        for (index, outcome) in join_all(calls).await.into_iter().flatten() {
            codes[index] = outcome.err().unwrap_or_default();
        }
        codes
    }

    fn load_and_write_marker(
        self: &Rc<Self>,
        ending: &Ending,
        key: PartitionKey,
    ) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let leader = self
            .partitions
            .leader_log(LogId { topic: key.topic_id, partition: key.partition })
            .ok();
        let Some(leader) = leader
            .filter(|leader| leader.store.producers().must_load(&leader.log, ending.producer_id))
        else {
            let written = self.write_marker(ending, &key);
            return Either::Left(async { written?.await });
        };
        let (writer, ending) = (self.clone(), ending.clone());
        Either::Right(Box::pin(async move {
            let loaded = leader.store.producers().load(&leader.log, ending.producer_id).await;
            loaded.map_err(|error| ApiError::from(error).code)?;
            writer.write_marker(&ending, &key)?.await
        }))
    }

    fn write_marker(
        self: &Rc<Self>,
        ending: &Ending,
        key: &PartitionKey,
    ) -> Result<impl Future<Output = Result<(), ErrorCode>> + use<>, ErrorCode> {
        let leader =
            self.partitions.leader_log(LogId { topic: key.topic_id, partition: key.partition });
        let leader = leader.map_err(|error| error.code)?;
        check_epoch(key.leader_epoch, leader.epoch)?;
        if leader.log.topic() == TRANSACTIONS_TOPIC {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        if leader.log.topic() != OFFSETS_TOPIC {
            let pending = self.append_marker(&leader, ending).map_err(|error| error.code)?;
            let deadline = self.core.runtime.now() + COMMIT_TIME_MAX;
            return Ok(Either::Left(async move {
                pending.committed(deadline).await.map_err(|error| error.code)?;
                leader.store.appender().journal_room(deadline).await;
                Ok(())
            }));
        }
        // The group coordinator must see each marker where the log has it.
        let (writer, ending) = (self.clone(), ending.clone());
        let answer = self.groups.coordinate(key.partition, move |access| {
            let end = access.leader.log.state().end;
            *access.written =
                writer.append_marker(access.leader, &ending).map_err(|error| error.code)?;
            if access.leader.log.state().end > end {
                access.coordinator.end_transaction(ending.producer_id, ending.committed);
            }
            Ok(())
        });
        Ok(Either::Right(async { answer.await? }))
    }

    fn append_marker(&self, leader: &LeaderLog, ending: &Ending) -> Result<Pending, ApiError> {
        if self.partitions.is_handing_over(leader) {
            return Err(not_leader());
        }
        leader.check_in_sync()?;
        let commit = leader.store.appender().append_marker(
            &leader.log,
            ending,
            leader.append_context(self.core.runtime.wall_ms()),
        )?;
        if !ending.raises_epoch {
            self.queues.count_marker(ending.producer_id);
        }
        Ok(leader.pending(commit, leader.log.state().end))
    }
}
