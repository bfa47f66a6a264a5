//! Questions about a partition's offsets, which its owner answers.

use std::collections::HashMap;

use super::{Answer, Call};
use crate::protocol::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopicResponse,
};
use crate::protocol::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition, OffsetForLeaderTopicResult,
};
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::{Isolation, LeaderLog, check_epoch};
use crate::storage::Found;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
/// How long a request's lookups in the object store may hold up its others. A client asks again.
const REMOTE_WAIT_MS: i64 = 5000;

pub async fn list_offsets(
    call: Call,
    mut request: ListOffsetsRequest,
) -> Answer<ListOffsetsRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    // A partition that is named twice is refused once.
    let mut repeated = HashMap::new();
    for topic in &mut request.topics {
        topic.partitions.retain(|it| {
            !*repeated
                .entry((topic.name.clone(), it.partition_index))
                .and_modify(|seen| *seen = true)
                .or_insert(false)
        });
    }
    let asked = || {
        request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)))
    };
    let isolation = Isolation::from_level(request.isolation_level);
    let deadline_ms = shard.runtime.wall_ms() + REMOTE_WAIT_MS;
    let items = asked().map(|(name, it)| {
        let since_version = match it.timestamp {
            EARLIEST.. => 0,
            MAX_TIMESTAMP => 7,
            EARLIEST_LOCAL => 8,
            LATEST_TIERED => 9,
            _ => i16::MAX,
        };
        match () {
            () if repeated[&(name.clone(), it.partition_index)] => Err(ErrorCode::INVALID_REQUEST),
            () if call.version() < since_version => Err(ErrorCode::UNSUPPORTED_VERSION),
            () => Ok((
                shard.locate(&image, name, it.partition_index)?,
                (it.clone(), isolation, call.version(), deadline_ms),
            )),
        }
    });
    let answer = |leader: LeaderLog, asked: (ListOffsetsPartition, _, _, _)| async move {
        let tiers = asked.0.wants_tiers.then(|| leader.remote.lags.tiers(&leader.log)).flatten();
        Ok((find_offset(leader, asked).await?, tiers))
    };
    let mut results = shard.partitions().on_owners(items.collect(), answer).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let none = ListOffsetsPartitionResponse {
                partition_index: asked.partition_index,
                ..Default::default()
            };
            match result {
                Ok((Some(Found { offset, timestamp, epoch }), tiers)) => {
                    ListOffsetsPartitionResponse {
                        offset: offset.0,
                        timestamp,
                        leader_epoch: epoch.0,
                        tiers,
                        ..none
                    }
                }
                Ok((None, _)) => none,
                Err(error_code) => ListOffsetsPartitionResponse { error_code, ..none },
            }
        });
        ListOffsetsTopicResponse { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Ok(ListOffsetsResponse { throttle_time_ms: 0, topics: topics.collect() })
}

/// Unlike a fetch, these requests skip the check only for -1.
fn check_given_epoch(claimed: i32, epoch: LeaderEpoch) -> Result<(), ErrorCode> {
    if claimed < -1 { Err(ErrorCode::FENCED_LEADER_EPOCH) } else { check_epoch(claimed, epoch) }
}

async fn find_offset(
    leader: LeaderLog,
    (asked, isolation, version, deadline_ms): (ListOffsetsPartition, Isolation, i16, i64),
) -> Result<Option<Found>, ErrorCode> {
    check_given_epoch(asked.current_leader_epoch, leader.epoch)?;
    // A new leader's answer could otherwise be lower than one that the last has given.
    if !matches!(asked.timestamp, EARLIEST | EARLIEST_LOCAL | LATEST_TIERED)
        && !leader.knows_high_watermark()
    {
        return Err(if version >= 5 {
            ErrorCode::OFFSET_NOT_AVAILABLE
        } else {
            ErrorCode::LEADER_NOT_AVAILABLE
        });
    }
    let LeaderLog { log, epoch, remote, .. } = &leader;
    let at = |offset: Offset, epoch| Ok(Some(Found { offset, timestamp: -1, epoch }));
    let (first, end) = (remote.log_start(log), log.state().end);
    let local = first.max(log.state().start);
    let tiered = remote.log(log).filter(|it| it.has(first.0));
    let found = match asked.timestamp {
        LATEST => return at(isolation.end_of(log), *epoch),
        // Only the store knows that record's epoch, and a client does without.
        EARLIEST if first < local => return at(first, LeaderEpoch(-1)),
        EARLIEST | EARLIEST_LOCAL => {
            return at(
                local,
                log.state().epochs.at(local).filter(|_| local < end).unwrap_or(*epoch),
            );
        }
        LATEST_TIERED => {
            return tiered
                .map_or(Ok(None), |it| at(Offset(it.end - 1), LeaderEpoch(it.last_epoch)));
        }
        MAX_TIMESTAMP => {
            let found =
                leader.store.find_latest_time(log).await.map_err(|it| ApiError::from(it).code)?;
            let is_remote =
                |peak_ms| first < local && peak_ms >= found.map_or(0, |it| it.timestamp);
            match tiered.map(|it| it.peak_ms).filter(|&peak_ms| is_remote(peak_ms)) {
                Some(peak_ms) => find_remote(&leader, peak_ms, deadline_ms).await?.or(found),
                None => found,
            }
        }
        timestamp => find_time(&leader, timestamp, deadline_ms).await?,
    };
    Ok(found.filter(|it| it.offset < isolation.end_of(log)))
}

/// The local log is asked first, so that nothing slips from it to the store between the two looks.
async fn find_time(
    leader: &LeaderLog,
    timestamp: i64,
    deadline_ms: i64,
) -> Result<Option<Found>, ErrorCode> {
    let LeaderLog { store, log, remote, .. } = leader;
    let local = store.find_time(log, timestamp).await.map_err(|it| ApiError::from(it).code)?;
    let has_remote_part = remote.log_start(log) < log.state().start;
    match has_remote_part {
        true => Ok(find_remote(leader, timestamp, deadline_ms).await?.or(local)),
        false => Ok(local),
    }
}

async fn find_remote(
    leader: &LeaderLog,
    timestamp: i64,
    deadline_ms: i64,
) -> Result<Option<Found>, ErrorCode> {
    leader.remote.reader.find_time(&leader.log, timestamp, deadline_ms).await.map_err(|error| {
        tracing::warn!(partition = %leader.log, "cannot look a time up in the object store: {error}");
        ErrorCode::KAFKA_STORAGE_ERROR
    })
}

pub async fn offset_for_leader_epoch(
    call: Call,
    request: OffsetForLeaderEpochRequest,
) -> Answer<OffsetForLeaderEpochRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.topic, it)));
    let items = asked.map(|(name, it)| Ok((shard.locate(&image, name, it.partition)?, it.clone())));
    let end_of_epoch = |leader: LeaderLog, asked: OffsetForLeaderPartition| async move {
        check_given_epoch(asked.current_leader_epoch, leader.epoch)?;
        let state = leader.log.state();
        Ok(state.epochs.end_of(LeaderEpoch(asked.leader_epoch), leader.epoch, state.end))
    };
    let mut results = shard.partitions().on_owners(items.collect(), end_of_epoch).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let none = EpochEndOffset { partition: asked.partition, ..Default::default() };
            match result {
                Ok(Some((epoch, end))) => {
                    EpochEndOffset { leader_epoch: epoch.0, end_offset: end.0, ..none }
                }
                Ok(None) => none,
                Err(error_code) => EpochEndOffset { error_code, ..none },
            }
        });
        OffsetForLeaderTopicResult { topic: topic.topic.clone(), partitions: partitions.collect() }
    });
    Ok(OffsetForLeaderEpochResponse { throttle_time_ms: 0, topics: topics.collect() })
}
