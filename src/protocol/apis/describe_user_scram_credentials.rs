//! DescribeUserScramCredentials lists users and their mechanisms.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeUserScramCredentialsRequest {
    const KEY: ApiKey = ApiKey::DescribeUserScramCredentials;
    type Response = DescribeUserScramCredentialsResponse;
}

messages! {
    /// What a client sends to call DescribeUserScramCredentials.
    pub struct DescribeUserScramCredentialsRequest {
        /// `None` or an empty list asks for every user.
        users: Option<Vec<UserName>> = Some(Vec::new()),
    }

    /// One of the `users` of [`DescribeUserScramCredentialsRequest`].
    pub struct UserName {
        name: Str,
    }

    /// A broker's answer to DescribeUserScramCredentials.
    pub struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    /// One of the `results` of [`DescribeUserScramCredentialsResponse`].
    pub struct DescribeUserScramCredentialsResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        credential_infos: Vec<CredentialInfo>,
    }

    /// One of the `credential_infos` of [`DescribeUserScramCredentialsResult`].
    pub struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }
}
