//! DescribeAcls lists the ACLs that match a filter.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeAclsRequest {
    const KEY: ApiKey = ApiKey::DescribeAcls;
    type Response = DescribeAclsResponse;
}

messages! {
    /// What a client sends to call DescribeAcls.
    pub struct DescribeAclsRequest {
        resource_type_filter: i8,
        resource_name_filter: Option<Str> = Some(Str::default()),
        pattern_type_filter: i8 = 3,
        principal_filter: Option<Str> = Some(Str::default()),
        host_filter: Option<Str> = Some(Str::default()),
        operation: i8,
        permission_type: i8,
    }

    /// A broker's answer to DescribeAcls.
    pub struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        resources: Vec<DescribeAclsResource>,
    }

    /// One of the `resources` of [`DescribeAclsResponse`].
    pub struct DescribeAclsResource {
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        acls: Vec<AclDescription>,
    }

    /// One of the `acls` of [`DescribeAclsResource`].
    pub struct AclDescription {
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }
}
