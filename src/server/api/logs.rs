//! Administration of single logs, which their owners carry out.

use std::collections::HashSet;
use std::time::Duration;

use super::{Answer, Call};
use crate::protocol::ErrorCode;
use crate::protocol::delete_records::{
    DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use crate::protocol::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState,
    TopicResponse,
};
use crate::record::Offset;
use crate::shard::LeaderLog;

const HIGH_WATERMARK: i64 = -1;
/// The most producers that one DescribeProducers reads from disk, for all of its partitions.
const FILED_PRODUCERS_MAX: usize = 20_000;

pub async fn delete_records(
    call: Call,
    request: DeleteRecordsRequest,
) -> Answer<DeleteRecordsRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)));
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let items = asked.map(|(name, it)| match image.topic(name) {
        Some(topic) if topic.internal => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
        _ => Ok((shard.locate(&image, name, it.partition_index)?, (it.offset, timeout))),
    });
    let mut results =
        shard.partitions().on_owners(items.collect(), delete_before).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            DeleteRecordsPartitionResult {
                partition_index: asked.partition_index,
                low_watermark: result.map_or(-1, |start| start.0),
                error_code: result.err().unwrap_or_default(),
            }
        });
        DeleteRecordsTopicResult { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Ok(DeleteRecordsResponse { throttle_time_ms: 0, topics: topics.collect() })
}

async fn delete_before(
    leader: LeaderLog,
    (offset, timeout): (i64, Duration),
) -> Result<Offset, ErrorCode> {
    let log = &leader.log;
    let config = log.config().clone();
    let start = match offset {
        _ if config.cleanup_compact && !config.cleanup_delete => {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        HIGH_WATERMARK => log.high_watermark(),
        ..0 => return Err(ErrorCode::OFFSET_OUT_OF_RANGE),
        offset => Offset(offset),
    };
    if start > log.high_watermark() && !leader.knows_high_watermark() {
        return Err(ErrorCode::LEADER_NOT_AVAILABLE);
    }
    leader.delete_before(start).await?;
    leader.followers_start_at(start, timeout).await?;
    Ok(leader.remote.log_start(log))
}

pub async fn describe_producers(
    call: Call,
    mut request: DescribeProducersRequest,
) -> Answer<DescribeProducersRequest> {
    let (shard, image, mut seen) = (call.shard(), call.shard().image(), HashSet::new());
    // A partition that is repeated must not multiply its producers' share of the reply.
    for topic in &mut request.topics {
        topic.partition_indexes.retain(|index| seen.insert((topic.name.clone(), *index)));
    }
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partition_indexes.iter().map(move |index| (&topic.name, *index)));
    let filed_max = FILED_PRODUCERS_MAX / seen.len().max(1);
    let items = asked.map(|(name, index)| match crate::metadata::check_topic_name(name) {
        Ok(()) => Ok((shard.locate(&image, name, index)?, filed_max)),
        Err(_) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
    });
    let mut results = shard.partitions().on_owners(items.collect(), producers).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().zip(&mut results).map(|(index, result)| {
            PartitionResponse {
                partition_index: *index,
                error_code: result.as_ref().err().copied().unwrap_or_default(),
                error_message: None,
                active_producers: result.unwrap_or_default(),
            }
        });
        TopicResponse { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Ok(DescribeProducersResponse { throttle_time_ms: 0, topics: topics.collect() })
}

async fn producers(leader: LeaderLog, filed_max: usize) -> Result<Vec<ProducerState>, ErrorCode> {
    let producers = leader.store.producers().list(&leader.log, filed_max).await;
    let state = leader.log.state();
    let producers = producers.iter().map(|producer| ProducerState {
        producer_id: producer.id,
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence(),
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: state.transactions.find(producer.id).map_or(-1, |it| it.first.0),
    });
    Ok(producers.collect())
}
