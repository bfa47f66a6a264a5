//! SaslHandshake chooses a mechanism. After version 0 its tokens follow as bare frames.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for SaslHandshakeRequest {
    const KEY: ApiKey = ApiKey::SaslHandshake;
    type Response = SaslHandshakeResponse;
}

messages! {
    /// What a client sends to call SaslHandshake.
    pub struct SaslHandshakeRequest {
        mechanism: Str,
    }

    /// A broker's answer to SaslHandshake.
    pub struct SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<Str>,
    }
}
