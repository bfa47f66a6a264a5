//! UnregisterBroker makes the cluster forget a node that has stopped for good.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for UnregisterBrokerRequest {
    const KEY: ApiKey = ApiKey::UnregisterBroker;
    type Response = UnregisterBrokerResponse;
}

messages! {
    /// What a client sends to call UnregisterBroker.
    pub struct UnregisterBrokerRequest {
        broker_id: i32,
    }

    /// A broker's answer to UnregisterBroker.
    pub struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}
