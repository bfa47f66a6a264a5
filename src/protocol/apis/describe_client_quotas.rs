//! DescribeClientQuotas lists the quotas of the users and client ids that match a filter.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeClientQuotasRequest {
    const KEY: ApiKey = ApiKey::DescribeClientQuotas;
    type Response = DescribeClientQuotasResponse;
}

messages! {
    /// What a client sends to call DescribeClientQuotas.
    pub struct DescribeClientQuotasRequest {
        components: Vec<ComponentData>,
        strict: bool,
    }

    /// One of the `components` of [`DescribeClientQuotasRequest`].
    pub struct ComponentData {
        entity_type: Str,
        match_type: i8,
        name: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to DescribeClientQuotas.
    pub struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        entries: Option<Vec<EntryData>> = Some(Vec::new()),
    }

    /// One of the `entries` of [`DescribeClientQuotasResponse`].
    pub struct EntryData {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }

    /// One of the `entity` of [`EntryData`].
    pub struct EntityData {
        entity_type: Str,
        /// `None` is the default of its type.
        entity_name: Option<Str> = Some(Str::default()),
    }

    /// One of the `values` of [`EntryData`].
    pub struct ValueData {
        key: Str,
        value: f64,
    }
}
