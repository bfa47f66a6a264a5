//! WriteTxnMarkers ends a transaction in single partitions, as `kafka-transactions abort` does.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for WriteTxnMarkersRequest {
    const KEY: ApiKey = ApiKey::WriteTxnMarkers;
    type Response = WriteTxnMarkersResponse;
}

messages! {
    /// What a client sends to call WriteTxnMarkers.
    pub struct WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    /// One of the `markers` of [`WriteTxnMarkersRequest`].
    pub struct WritableTxnMarker {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }

    /// One of the `topics` of [`WritableTxnMarker`].
    pub struct WritableTxnMarkerTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// A broker's answer to WriteTxnMarkers.
    pub struct WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    /// One of the `markers` of [`WriteTxnMarkersResponse`].
    pub struct WritableTxnMarkerResult {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    /// One of the `topics` of [`WritableTxnMarkerResult`].
    pub struct WritableTxnMarkerTopicResult {
        name: Str,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    /// One of the `partitions` of [`WritableTxnMarkerTopicResult`].
    pub struct WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
