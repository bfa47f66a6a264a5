//! AlterClientQuotas sets and removes the quotas of users and client ids.

use super::describe_client_quotas::EntityData;
use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AlterClientQuotasRequest {
    const KEY: ApiKey = ApiKey::AlterClientQuotas;
    type Response = AlterClientQuotasResponse;
}

messages! {
    /// What a client sends to call AlterClientQuotas.
    pub struct AlterClientQuotasRequest {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    /// One of the `entries` of [`AlterClientQuotasRequest`].
    pub struct EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    /// One of the `ops` of [`EntryData`].
    pub struct OpData {
        key: Str,
        value: f64,
        remove: bool,
    }

    /// A broker's answer to AlterClientQuotas.
    pub struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<EntryResult>,
    }

    /// One of the `entries` of [`AlterClientQuotasResponse`].
    pub struct EntryResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        entity: Vec<EntityData>,
    }
}
