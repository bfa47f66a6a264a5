//! AlterUserScramCredentials sets and removes users' salted passwords.

use bytes::Bytes;

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AlterUserScramCredentialsRequest {
    const KEY: ApiKey = ApiKey::AlterUserScramCredentials;
    type Response = AlterUserScramCredentialsResponse;
}

messages! {
    /// What a client sends to call AlterUserScramCredentials.
    pub struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    /// One of the `deletions` of [`AlterUserScramCredentialsRequest`].
    pub struct ScramCredentialDeletion {
        name: Str,
        mechanism: i8,
    }

    /// One of the `upsertions` of [`AlterUserScramCredentialsRequest`].
    pub struct ScramCredentialUpsertion {
        name: Str,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    /// A broker's answer to AlterUserScramCredentials.
    pub struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    /// One of the `results` of [`AlterUserScramCredentialsResponse`].
    pub struct AlterUserScramCredentialsResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}
