//! Steps that write, read and trim partitions.

use corelog::protocol::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic,
};
use corelog::protocol::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use corelog::protocol::describe_producers::{DescribeProducersRequest, TopicRequest};
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::init_producer_id::InitProducerIdRequest;
use corelog::protocol::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use corelog::protocol::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use corelog::protocol::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use corelog::protocol::{ApiKey, ErrorCode};

use crate::batches;
use crate::connection::wait_until;
use crate::session::Session;
use crate::topics::{STAMPED, TIMEOUT_MS, id_of, some_partitions};

const MAX_TIMESTAMP: i64 = -3;
/// The faults of a batch that Kafka finds before it looks at `acks`.
const CHECKED_BEFORE_ACKS: [ErrorCode; 3] = [
    ErrorCode::INVALID_RECORD,
    ErrorCode::CORRUPT_MESSAGE,
    ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
];

fn any_epoch(session: &mut Session) -> i32 {
    session.mostly(-1, &[0, 0, 1, -2])
}

fn any_offset(session: &mut Session) -> i64 {
    let usual = session.random.i64(0..8);
    session.mostly(usual, &[-1, -2, 15, 1000])
}

fn has_unknown_magic(data: &PartitionProduceData) -> bool {
    data.records.as_ref().and_then(|bytes| bytes.get(16)).is_some_and(|magic| *magic > 2)
}

/// A batch with an unknown magic byte is sent alone, because Kafka refuses its whole request.
fn isolate_unknown_magic(topics: Vec<TopicProduceData>) -> Vec<TopicProduceData> {
    let alone = topics.iter().find_map(|topic| {
        let partition_data =
            vec![topic.partition_data.iter().find(|it| has_unknown_magic(it))?.clone()];
        Some(vec![TopicProduceData { partition_data, ..topic.clone() }])
    });
    alone.unwrap_or(topics)
}

/// A deliberate difference: an unknown producer's batch that is not its first is taken at its second try.
fn retry_unprecedented(
    session: &mut Session,
    version: i16,
    request: &ProduceRequest,
    response: &mut ProduceResponse,
) {
    for (topic, answers) in request.topic_data.iter().zip(&mut response.responses) {
        for (data, answer) in topic.partition_data.iter().zip(&mut answers.partition_responses) {
            if answer.error_code == ErrorCode::REQUEST_TIMED_OUT {
                let alone =
                    TopicProduceData { partition_data: vec![data.clone()], ..topic.clone() };
                let retry = ProduceRequest { topic_data: vec![alone], ..request.clone() };
                let mut retried = session.ask(version, &retry).unwrap();
                *answer = retried.responses[0].partition_responses.remove(0);
            }
        }
    }
}

pub fn produce(session: &mut Session) {
    let topics = some_partitions(session).into_iter().map(|(name, indexes)| {
        let data = |index| PartitionProduceData {
            index,
            records: Some(batches::any(session, &name, index)),
        };
        let partition_data = indexes.into_iter().map(data).collect();
        TopicProduceData { topic_id: id_of(session, &name), name, partition_data }
    });
    let topic_data = isolate_unknown_magic(topics.collect());
    let is_unreadable = topic_data.iter().flat_map(|it| &it.partition_data).any(has_unknown_magic);
    let acks = if session.one_in(30) { 2 } else { session.pick(&[-1, -1, 1]) };
    let request =
        ProduceRequest { transactional_id: None, acks, timeout_ms: TIMEOUT_MS, topic_data };
    let version = session.version(ApiKey::Produce);
    session.exchange_with(version, &request, |session, mut response| {
        retry_unprecedented(session, version, &request, &mut response);
        // Deliberate differences: which of two faults is reported, a refusal's log start, and a
        // retry's append time.
        for answer in response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses)
        {
            let unknown = [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ErrorCode::UNKNOWN_TOPIC_ID];
            if is_unreadable && unknown.contains(&answer.error_code) {
                answer.error_code = ErrorCode::CORRUPT_MESSAGE;
            }
            if acks == 2 && CHECKED_BEFORE_ACKS.contains(&answer.error_code) {
                answer.error_code = ErrorCode::INVALID_REQUIRED_ACKS;
            }
            if !answer.error_code.is_ok() {
                answer.log_start_offset = -1;
            }
            if !(0..86_400_000).contains(&(answer.log_append_time_ms - session.started_ms)) {
                answer.log_append_time_ms = -1;
            }
        }
        response
    });
}

pub fn fetch(session: &mut Session) {
    let topics = some_partitions(session).into_iter().map(|(topic, indexes)| {
        let partitions = indexes.into_iter().map(|partition| FetchPartition {
            partition,
            current_leader_epoch: any_epoch(session),
            fetch_offset: any_offset(session),
            partition_max_bytes: session.pick(&[1 << 20, 1 << 20, 0, 1, 300]),
            ..Default::default()
        });
        let partitions = partitions.collect();
        FetchTopic { topic_id: id_of(session, &topic), topic, partitions }
    });
    let topics = topics.collect();
    let (session_id, session_epoch) = session.mostly((0, -1), &[(0, 1), (12345, 1), (12345, -1)]);
    let request = FetchRequest {
        topics,
        session_id,
        session_epoch,
        max_bytes: session.mostly(1 << 20, &[0, 1, 400]),
        isolation_level: session.pick(&[0, 1]),
        ..Default::default()
    };
    let version = session.version(ApiKey::Fetch);
    session.exchange_with(version, &request, |_, mut response| {
        // Kafka gives a topic a second entry for the partitions that it refuses at once.
        let mut fetched = Vec::new();
        for topic in std::mem::take(&mut response.responses) {
            for mut data in topic.partitions {
                let batches: Vec<_> =
                    batches::take(&mut data.records).into_iter().map(batches::view).collect();
                // With no room for a batch, Kafka may give null in place of an empty list.
                if batches.is_empty() && data.error_code.is_ok() {
                    data.aborted_transactions = None;
                }
                fetched.push((topic.topic.clone(), topic.topic_id, data, batches));
            }
        }
        (response, fetched)
    });
}

pub fn list_offsets(session: &mut Session) {
    let topics = some_partitions(session).into_iter().map(|(name, mut indexes)| {
        if session.one_in(12) {
            indexes.push(indexes[0]);
        }
        let partitions = indexes.into_iter().map(|partition_index| {
            let time = batches::any_time(session);
            let timestamp =
                match session.pick(&[time, time, time, 0, -1, -2, MAX_TIMESTAMP, -4, -5, -9]) {
                    // Which batches share a millisecond is up to the broker's speed.
                    MAX_TIMESTAMP if name.ends_with(STAMPED) => -1,
                    MAX_TIMESTAMP if session.trimmed.contains(&name) => -1,
                    timestamp => timestamp,
                };
            ListOffsetsPartition {
                partition_index,
                current_leader_epoch: any_epoch(session),
                timestamp,
                wants_tiers: false,
            }
        });
        ListOffsetsTopic { partitions: partitions.collect(), name }
    });
    let (topics, isolation_level) = (topics.collect(), session.pick(&[0, 1]));
    session.exchange(&ListOffsetsRequest {
        replica_id: -1,
        isolation_level,
        topics,
        timeout_ms: TIMEOUT_MS,
    });
}

pub fn delete_records(session: &mut Session) {
    let topics = some_partitions(session).into_iter().map(|(name, indexes)| {
        session.trimmed.insert(name.clone());
        let partition = |partition_index| DeleteRecordsPartition {
            partition_index,
            offset: any_offset(session),
        };
        DeleteRecordsTopic { name, partitions: indexes.into_iter().map(partition).collect() }
    });
    let request = DeleteRecordsRequest { topics: topics.collect(), timeout_ms: TIMEOUT_MS };
    session.exchange(&request);
}

pub fn end_of_epoch(session: &mut Session) {
    let topics = some_partitions(session).into_iter().map(|(topic, indexes)| {
        let partitions = indexes.into_iter().map(|partition| OffsetForLeaderPartition {
            partition,
            current_leader_epoch: any_epoch(session),
            leader_epoch: session.pick(&[0, 0, -1, 1]),
        });
        OffsetForLeaderTopic { topic, partitions: partitions.collect() }
    });
    let request = OffsetForLeaderEpochRequest { replica_id: -1, topics: topics.collect() };
    session.exchange(&request);
}

pub fn describe_producers(session: &mut Session) {
    let topics = some_partitions(session)
        .into_iter()
        .map(|(name, partition_indexes)| TopicRequest { name, partition_indexes });
    session.exchange(&DescribeProducersRequest { topics: topics.collect() });
}

pub fn describe_directories(session: &mut Session) {
    let topics = some_partitions(session)
        .into_iter()
        .map(|(topic, partitions)| DescribableLogDirTopic { topic, partitions });
    let request = DescribeLogDirsRequest {
        topics: session.mostly(Some(topics.collect()), &[None, Some(Vec::new())]),
    };
    let version = session.version(ApiKey::DescribeLogDirs);
    session.exchange_with(version, &request, |session, mut response| {
        for result in &mut response.results {
            result.topics.retain(|topic| session.owns(&topic.name));
            let trimmed = result.topics.iter_mut().filter(|it| session.trimmed.contains(&it.name));
            trimmed.flat_map(|topic| &mut topic.partitions).for_each(|it| it.partition_size = 0);
        }
        response
    });
}

pub fn init_producer_id(session: &mut Session) {
    let mut request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    wait_until("a block of producer ids", || {
        session.connection.call(0, &request).error_code.is_ok()
    });
    (request.producer_id, request.producer_epoch) =
        session.pick(&[(-1, -1), (5, 0), (5, -1), (-1, 0)]);
    request.transactional_id = session.mostly(None, &[Some("".into())]);
    let version = session.version(ApiKey::InitProducerId);
    session.exchange_with(version, &request, |_, mut response| {
        response.producer_id = response.producer_id.min(0);
        response
    });
}
