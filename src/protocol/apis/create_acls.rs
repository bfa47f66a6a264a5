//! CreateAcls adds ACLs.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for CreateAclsRequest {
    const KEY: ApiKey = ApiKey::CreateAcls;
    type Response = CreateAclsResponse;
}

messages! {
    /// What a client sends to call CreateAcls.
    pub struct CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    /// One of the `creations` of [`CreateAclsRequest`].
    pub struct AclCreation {
        resource_type: i8,
        resource_name: Str,
        resource_pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }

    /// A broker's answer to CreateAcls.
    pub struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    /// One of the `results` of [`CreateAclsResponse`].
    pub struct AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}
