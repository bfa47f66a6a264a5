//! AlterClientQuotas sets and removes the quotas of users and client ids.

use super::describe_client_quotas::EntityData;
use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AlterClientQuotasRequest {
    const KEY: ApiKey = ApiKey::AlterClientQuotas;
    type Response = AlterClientQuotasResponse;
}

messages! {
    pub struct AlterClientQuotasRequest {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    pub struct OpData {
        key: Str,
        value: f64,
        remove: bool,
    }

    pub struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<EntryResult>,
    }

    pub struct EntryResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        entity: Vec<EntityData>,
    }
}
