//! A client gives up on an error code that it does not know. So a version that is older than
//! KAFKA_STORAGE_ERROR is told that the leader has moved, and tries again.

use std::any::Any;

use crate::protocol::ErrorCode;
use crate::protocol::delete_records::DeleteRecordsResponse;
use crate::protocol::fetch::FetchResponse;
use crate::protocol::list_offsets::ListOffsetsResponse;
use crate::protocol::offset_for_leader_epoch::OffsetForLeaderEpochResponse;
use crate::protocol::produce::ProduceResponse;

/// Generic, so that all that does not concern a type of response is compiled away.
pub fn translate<T: Any>(response: &mut T, version: i16) {
    macro_rules! known_since {
        ($($response:ident . $topics:ident . $partitions:ident: $since:literal,)+) => {$(
            if let Some(response) = (response as &mut dyn Any).downcast_mut::<$response>()
                && version < $since
            {
                for partition in response.$topics.iter_mut().flat_map(|it| &mut it.$partitions) {
                    if partition.error_code == ErrorCode::KAFKA_STORAGE_ERROR {
                        partition.error_code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
                    }
                }
            }
        )+};
    }
    known_since! {
        ProduceResponse.responses.partition_responses: 4,
        FetchResponse.responses.partitions: 6,
        ListOffsetsResponse.topics.partitions: 3,
        OffsetForLeaderEpochResponse.topics.partitions: 1,
        DeleteRecordsResponse.topics.partitions: 1,
    }
}
