//! DeleteAcls removes the ACLs that match some filters.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DeleteAclsRequest {
    const KEY: ApiKey = ApiKey::DeleteAcls;
    type Response = DeleteAclsResponse;
}

messages! {
    /// What a client sends to call DeleteAcls.
    pub struct DeleteAclsRequest {
        filters: Vec<DeleteAclsFilter>,
    }

    /// One of the `filters` of [`DeleteAclsRequest`].
    pub struct DeleteAclsFilter {
        resource_type_filter: i8,
        resource_name_filter: Option<Str> = Some(Str::default()),
        pattern_type_filter: i8 = 3,
        principal_filter: Option<Str> = Some(Str::default()),
        host_filter: Option<Str> = Some(Str::default()),
        operation: i8,
        permission_type: i8,
    }

    /// A broker's answer to DeleteAcls.
    pub struct DeleteAclsResponse {
        throttle_time_ms: i32,
        filter_results: Vec<DeleteAclsFilterResult>,
    }

    /// One of the `filter_results` of [`DeleteAclsResponse`].
    pub struct DeleteAclsFilterResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        matching_acls: Vec<DeleteAclsMatchingAcl>,
    }

    /// One of the `matching_acls` of [`DeleteAclsFilterResult`].
    pub struct DeleteAclsMatchingAcl {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }
}
