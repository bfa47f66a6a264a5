//! An idempotent producer for one topic. It gathers a batch for each partition and keeps one in
//! flight, so a retry can neither repeat nor reorder a record.

use std::collections::{BTreeMap, HashMap};

use bytes::{Bytes, BytesMut};

use super::{ClientError, Cluster, Partitioner, Result, Topic, check};
use crate::protocol::init_producer_id::InitProducerIdRequest;
use crate::protocol::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use crate::protocol::{ApiKey, ErrorCode, Str};
use crate::record::{BatchBuilder, Compression, HEADER_BYTES, Header};

const BATCH_BYTES_MAX: usize = 512 << 10;
const PENDING_BYTES_MAX: usize = 4 << 20;
/// The most that lengths and deltas add to a record, and to each of its headers.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;

/// A record to be produced.
pub struct NewRecord<'a> {
    /// The caller's name for the record, which comes back in [`ClientError::Record`].
    pub tag: u64,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl NewRecord<'_> {
    fn size_bound(&self) -> usize {
        let size = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let header = |it: &Header<'_>| HEADER_OVERHEAD_BYTES + it.key.len() + size(it.value);
        let headers: usize = self.headers.iter().map(header).sum();
        RECORD_OVERHEAD_BYTES + size(self.key) + size(self.value) + headers
    }
}

/// A batch, open or encoded, with the tags of its records.
struct Tagged<T> {
    batch: T,
    tags: Vec<u64>,
}

/// After an error it is unknown which sequences the broker holds, so the producer must be dropped.
pub struct Producer {
    cluster: Cluster,
    topic: Str,
    partition_count: i32,
    partitioner: Partitioner,
    id: i64,
    epoch: i16,
    batch_bytes_max: usize,
    /// Takes the records that may go anywhere, until the next flush.
    sticky_partition: i32,
    sequences: HashMap<i32, i32>,
    open: BTreeMap<i32, Tagged<BatchBuilder>>,
    pending_bytes: usize,
    acknowledged: u64,
}

impl Producer {
    pub fn new(mut cluster: Cluster, topic: &Topic, partitioner: Partitioner) -> Result<Self> {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let identity = cluster.retry(|cluster| {
            let reply = cluster.call_any(&request)?;
            check(reply.error_code, None).map(|()| reply)
        })?;
        // A client may be allowed to write to a topic and not to read its settings.
        let settings = cluster.topics().settings(&topic.name).unwrap_or_default();
        let limits = settings
            .iter()
            .filter(|setting| matches!(&*setting.name, "max.message.bytes" | "segment.bytes"))
            .filter_map(|setting| setting.value.as_ref()?.parse().ok());
        Ok(Self {
            cluster,
            topic: topic.name.clone(),
            partition_count: topic.partition_count(),
            partitioner,
            id: identity.producer_id,
            epoch: identity.producer_epoch,
            batch_bytes_max: limits.fold(BATCH_BYTES_MAX, usize::min),
            sticky_partition: fastrand::i32(0..topic.partition_count()),
            sequences: HashMap::new(),
            open: BTreeMap::new(),
            pending_bytes: 0,
            acknowledged: 0,
        })
    }

    /// The number of records that the brokers have acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Adds a record to its batch, flushing first if there is no room for it.
    pub fn send(&mut self, record: &NewRecord<'_>) -> Result<()> {
        let size = record.size_bound();
        let keyed = || self.partitioner.partition(record.key, self.partition_count);
        let fixed = record.partition.or_else(keyed);
        let open = self.open.get(&fixed.unwrap_or(self.sticky_partition));
        let filled = open.map_or(HEADER_BYTES, |open| open.batch.size());
        if filled + size > self.batch_bytes_max || self.pending_bytes > PENDING_BYTES_MAX {
            self.flush()?;
        }
        let partition = fixed.unwrap_or(self.sticky_partition);
        let sequence = self.sequences.entry(partition).or_default();
        let open = self.open.entry(partition).or_insert_with(|| Tagged {
            batch: BatchBuilder::new(Compression::None).producer(self.id, self.epoch, *sequence),
            tags: Vec::new(),
        });
        open.batch.push(record.timestamp_ms, record.key, record.value, record.headers);
        open.tags.push(record.tag);
        *sequence = sequence.wrapping_add(1) & i32::MAX;
        self.pending_bytes += size;
        if HEADER_BYTES + size > self.batch_bytes_max {
            // The broker may refuse it, and then no later record should have gone with it.
            self.flush()?;
        }
        Ok(())
    }

    /// Returns once every record so far is acknowledged by all in-sync replicas.
    pub fn flush(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let mut unsent = BTreeMap::new();
        for (partition, Tagged { batch, tags }) in std::mem::take(&mut self.open) {
            let mut bytes = BytesMut::with_capacity(batch.size());
            batch.finish().write_to(&mut bytes);
            unsent.insert(partition, Tagged { batch: bytes.freeze(), tags });
        }
        self.pending_bytes = 0;
        self.sticky_partition = (self.sticky_partition + 1) % self.partition_count;
        let Self { cluster, topic, acknowledged, .. } = self;
        cluster.retry(|cluster| deliver(cluster, topic, &mut unsent, acknowledged))
    }
}

/// Sends each leader its batches, and moves those that it accepts from `unsent` to the count.
fn deliver(
    cluster: &mut Cluster,
    topic: &Str,
    unsent: &mut BTreeMap<i32, Tagged<Bytes>>,
    acknowledged: &mut u64,
) -> Result<()> {
    for (leader, led) in cluster.cached_topic(topic)?.by_leader(unsent.keys().copied())? {
        let data =
            |index| PartitionProduceData { index, records: Some(unsent[&index].batch.clone()) };
        let request = ProduceRequest {
            transactional_id: None,
            acks: -1,
            timeout_ms: cluster.broker_timeout_ms(),
            topic_data: vec![TopicProduceData {
                name: topic.clone(),
                partition_data: led.into_iter().map(data).collect(),
                ..Default::default()
            }],
        };
        let reply = cluster.call(leader, &request)?;
        let mut outcome = Ok(());
        for result in reply.responses.iter().flat_map(|topic| &topic.partition_responses) {
            let Some(sent) = unsent.get(&result.index) else { continue };
            match verdict(result, &sent.tags) {
                Ok(()) => {
                    *acknowledged += sent.tags.len() as u64;
                    unsent.remove(&result.index);
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome?;
    }
    if unsent.is_empty() { Ok(()) } else { Err(ClientError::Incomplete(ApiKey::Produce)) }
}

fn verdict(result: &PartitionProduceResponse, tags: &[u64]) -> Result<()> {
    if result.error_code == ErrorCode::DUPLICATE_SEQUENCE_NUMBER {
        return Ok(());
    }
    let culprit = result.record_errors.first();
    let message = culprit.and_then(|it| it.batch_index_error_message.as_deref());
    check(result.error_code, message.or(result.error_message.as_deref())).map_err(|error| {
        let index = culprit.map(|it| it.batch_index as usize).or((tags.len() == 1).then_some(0));
        match index.and_then(|index| tags.get(index)) {
            Some(&tag) if !error.is_retriable() => ClientError::Record { tag, cause: error.into() },
            _ => error,
        }
    })
}
