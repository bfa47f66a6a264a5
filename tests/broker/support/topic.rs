//! Requests about one topic, and the client calls that most tests make with them.

use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, ProduceRequest, TopicName,
};
use kafka_protocol::records::Record;

use super::{Client, batch};

/// ListOffsets' timestamp for the high watermark.
pub const LATEST: i64 = -1;
/// ListOffsets' timestamp for the log start.
pub const EARLIEST: i64 = -2;

const TIMEOUT_MS: i32 = 60_000;

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub fn creation(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreateTopicsRequest {
    let config = |&(key, value): &(&str, &str)| {
        CreatableTopicConfig::default()
            .with_name(key.to_owned().into())
            .with_value(Some(value.to_owned().into()))
    };
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.iter().map(config).collect());
    CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

/// Asks about topics and, as the oldest versions must, lets the broker create them.
pub fn metadata_request(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

/// A topic's name and id. Its requests carry both, and their version decides which is sent.
#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: uuid::Uuid,
}

impl Topic {
    /// A topic that no broker has.
    pub fn absent() -> Self {
        Self { name: topic_name("absent"), id: uuid::Uuid::from_u128(0xab5e47) }
    }

    /// A produce with acks=all, of a batch for each partition.
    pub fn produce(&self, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
        let partition = |(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        };
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(batches.into_iter().map(partition).collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic])
    }

    /// A fetch that does not wait, from an offset in each partition.
    pub fn fetch(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partition = |(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(offsets.into_iter().map(partition).collect());
        FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic])
    }

    /// A fetch that waits for a byte for longer than any test will wait for the response.
    pub fn long_poll(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        self.fetch(offsets).with_min_bytes(1).with_max_wait_ms(10 * TIMEOUT_MS)
    }

    pub fn list_offsets(&self, times: impl IntoIterator<Item = (i32, i64)>) -> ListOffsetsRequest {
        let partition = |(index, timestamp)| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(times.into_iter().map(partition).collect());
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
    }

    pub fn deletion(&self) -> DeleteTopicsRequest {
        DeleteTopicsRequest::default()
            .with_topic_names(vec![self.name.clone()])
            .with_timeout_ms(TIMEOUT_MS)
    }
}

impl Client {
    pub fn try_create(&mut self, request: &CreateTopicsRequest) -> CreatableTopicResult {
        self.call(request).topics.remove(0)
    }

    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let created = self.try_create(&creation(name, partitions, configs));
        assert_eq!(created.error_code, 0, "{created:?}");
        Topic { name: created.name, id: created.topic_id }
    }

    /// A topic's metadata, without creating it.
    pub fn describe(&mut self, name: &str) -> MetadataResponseTopic {
        self.call(&metadata_request(&[name]).with_allow_auto_topic_creation(false)).topics.remove(0)
    }

    pub fn try_append(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> PartitionProduceResponse {
        self.call(&topic.produce([(partition, batch)])).responses[0].partition_responses.remove(0)
    }

    /// Produces a batch that must be accepted, and returns its base offset.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> i64 {
        let response = self.try_append(topic, partition, batch);
        assert_eq!(response.error_code, 0, "{response:?}");
        response.base_offset
    }

    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        self.call(&topic.fetch([(partition, offset)])).responses[0].partitions.remove(0)
    }

    /// Every record of each partition, having checked that its offsets count up from 0. It asks for
    /// all of them at once, as a lone consumer does.
    #[track_caller]
    pub fn read_partitions(&mut self, topic: &Topic, partitions: Range<i32>) -> Vec<Vec<Record>> {
        let mut logs = vec![Vec::new(); partitions.len()];
        let mut positions: Vec<_> = partitions.clone().map(|index| (index, 0)).collect();
        while !positions.is_empty() {
            let answers = self.call(&topic.fetch(positions.clone())).responses.remove(0).partitions;
            assert_eq!(answers.len(), positions.len());
            let mut unfinished = Vec::new();
            for fetched in answers {
                let index = fetched.partition_index;
                let log = &mut logs[(index - partitions.start) as usize];
                assert_eq!(fetched.error_code, 0, "partition {index} at {}", log.len());
                for record in batch::records(&fetched.records) {
                    assert_eq!(record.offset, log.len() as i64, "in partition {index}");
                    log.push(record);
                }
                if fetched.high_watermark != log.len() as i64 {
                    unfinished.push((index, log.len() as i64));
                }
            }
            assert_ne!(unfinished, positions, "the fetch made no progress");
            positions = unfinished;
        }
        logs
    }

    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        self.read_partitions(topic, partition..partition + 1).remove(0)
    }

    /// Every value of a partition.
    #[track_caller]
    pub fn read_values(&mut self, topic: &Topic, partition: i32) -> Vec<Bytes> {
        self.read_all(topic, partition).into_iter().map(|record| record.value.unwrap()).collect()
    }

    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        self.call(&topic.list_offsets([(partition, timestamp)])).topics[0].partitions.remove(0)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let found = self.list_offset(topic, partition, LATEST);
        assert_eq!(found.error_code, 0, "{found:?}");
        found.offset
    }

    pub fn new_producer_id(&mut self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // Kafka asks for a retry while it fetches its first block of ids.
        let loading = kafka_protocol::ResponseError::CoordinatorLoadInProgress.code();
        let response = super::wait_for("a producer id", || {
            Some(self.call(&request)).filter(|response| response.error_code != loading)
        });
        assert_eq!((response.error_code, response.producer_epoch), (0, 0));
        response.producer_id.0
    }
}
