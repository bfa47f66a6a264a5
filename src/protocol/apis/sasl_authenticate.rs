//! SaslAuthenticate carries one token of the chosen mechanism each way.

use bytes::Bytes;

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for SaslAuthenticateRequest {
    const KEY: ApiKey = ApiKey::SaslAuthenticate;
    type Response = SaslAuthenticateResponse;
}

messages! {
    /// What a client sends to call SaslAuthenticate.
    pub struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    /// A broker's answer to SaslAuthenticate.
    pub struct SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
