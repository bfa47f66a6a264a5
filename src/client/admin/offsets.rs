//! Places in a partition, and the offsets that they stand for.

use std::collections::BTreeMap;

use crate::client::{ClientError, Cluster, Result, check};
use crate::protocol::ApiKey;
use crate::protocol::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsTopic,
};
use crate::protocol::remote::Tiers;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// An offset for each of some partitions of one topic.
pub type Offsets = BTreeMap<i32, i64>;

/// A place in a partition, as a user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(i64),
    /// The first record at or after a time, in milliseconds since 1970; the end if there is none.
    Time(i64),
}

/// Whether open and aborted transactions are hidden, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

/// Asks the leaders of partitions for offsets.
pub struct OffsetAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> OffsetAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// The offset of `position` in each partition. An offset outside a partition is an error.
    pub fn find(
        &mut self,
        topic: &str,
        partitions: &[i32],
        position: Position,
        isolation: Isolation,
    ) -> Result<Offsets> {
        let mut list = |timestamp| {
            self.cluster.retry(|cluster| {
                OffsetAdmin::new(cluster).list_offsets(topic, partitions, timestamp, isolation)
            })
        };
        match position {
            Position::Start => list(EARLIEST),
            Position::End => list(LATEST),
            Position::Time(timestamp) => {
                // The ends are read first, so that a record which arrives meanwhile is not skipped.
                let mut offsets = list(LATEST)?;
                offsets.extend(list(timestamp.max(0))?.into_iter().filter(|found| found.1 >= 0));
                Ok(offsets)
            }
            Position::Offset(offset) => {
                let bounds = list(EARLIEST)?.into_iter().zip(list(LATEST)?.into_values());
                let within = |((partition, start), end)| match (start..=end).contains(&offset) {
                    true => Ok((partition, offset)),
                    false => Err(ClientError::OutOfRange { partition, offset, start, end }),
                };
                bounds.map(within).collect()
            }
        }
    }

    /// Where the bytes of each partition are. It is empty unless the topic is a tiered one of corelog's.
    pub fn tiers(&mut self, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, Tiers>> {
        let asked =
            ListOffsetsPartition { timestamp: EARLIEST, wants_tiers: true, ..Default::default() };
        let answers = self.cluster.retry(|cluster| {
            OffsetAdmin::new(cluster).ask(topic, partitions, &asked, Isolation::ReadUncommitted)
        })?;
        Ok(answers.into_iter().filter_map(|(index, answer)| Some((index, answer.tiers?))).collect())
    }

    fn list_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Offsets> {
        let answers = self.ask(
            topic,
            partitions,
            &ListOffsetsPartition { timestamp, ..Default::default() },
            isolation,
        )?;
        Ok(answers.into_iter().map(|(index, answer)| (index, answer.offset)).collect())
    }

    fn ask(
        &mut self,
        topic: &str,
        partitions: &[i32],
        asked: &ListOffsetsPartition,
        isolation: Isolation,
    ) -> Result<BTreeMap<i32, ListOffsetsPartitionResponse>> {
        let mut found = BTreeMap::new();
        for (leader, led) in
            self.cluster.cached_topic(topic)?.by_leader(partitions.iter().copied())?
        {
            let wanted = led
                .into_iter()
                .map(|partition_index| ListOffsetsPartition { partition_index, ..asked.clone() });
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: isolation as i8,
                topics: vec![ListOffsetsTopic { name: topic.into(), partitions: wanted.collect() }],
                timeout_ms: self.cluster.broker_timeout_ms(),
            };
            for answer in
                self.cluster.call(leader, &request)?.topics.iter().flat_map(|it| &it.partitions)
            {
                check(answer.error_code, None)?;
                found.insert(answer.partition_index, answer.clone());
            }
        }
        let asked = partitions.iter().map(|&index| Some((index, found.get(&index)?.clone())));
        asked.collect::<Option<_>>().ok_or(ClientError::Incomplete(ApiKey::ListOffsets))
    }
}
