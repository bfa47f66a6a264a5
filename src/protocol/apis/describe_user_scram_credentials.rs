//! DescribeUserScramCredentials lists users and their mechanisms.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeUserScramCredentialsRequest {
    const KEY: ApiKey = ApiKey::DescribeUserScramCredentials;
    type Response = DescribeUserScramCredentialsResponse;
}

messages! {
    pub struct DescribeUserScramCredentialsRequest {
        /// `None` or an empty list asks for every user.
        users: Option<Vec<UserName>> = Some(Vec::new()),
    }

    pub struct UserName {
        name: Str,
    }

    pub struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    pub struct DescribeUserScramCredentialsResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        credential_infos: Vec<CredentialInfo>,
    }

    pub struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }
}
