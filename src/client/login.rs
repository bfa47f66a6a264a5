//! How a client proves who it is, and whom it trusts.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;

use super::http::fetch_token;
use super::{ClientError, Connection, Result};
use crate::io::system;
use crate::io::tls::Connector;
use crate::protocol::ErrorCode;
use crate::protocol::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::sasl_handshake::SaslHandshakeRequest;
use crate::security::scram::Prover;
use crate::security::{Login, Mechanism, oauth};

/// The default is plain text, with no login.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Connector>,
    pub login: Option<Login>,
    /// For OAUTHBEARER.
    pub tokens: Option<TokenEndpoint>,
}

/// Where a client gets its tokens.
#[derive(Clone, Debug, Default)]
pub struct TokenEndpoint {
    pub url: String,
    pub scope: Option<String>,
}

impl Security {
    pub fn is_none(&self) -> bool {
        self.tls.is_none() && self.login.is_none()
    }
}

/// Gives how long the login lasts, unless that is for ever.
pub(super) fn log_in(
    connection: &mut Connection,
    security: &Security,
    timeout: Duration,
) -> Result<Option<Duration>> {
    let Some(login) = &security.login else { return Ok(None) };
    let failed = |reason: &str| ClientError::Login {
        login: format!("{login:?}"),
        reason: reason.to_owned(),
    };
    let reply = connection
        .call(&SaslHandshakeRequest { mechanism: login.mechanism.name().into() }, timeout)?;
    match reply.error_code {
        ErrorCode::NONE => {}
        ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
            let offered = Vec::from_iter(reply.mechanisms.iter().map(|it| &**it)).join(", ");
            return Err(failed(&format!(
                "the broker offers only {offered}; choose one with --mechanism"
            )));
        }
        _ => return Err(failed("this listener does not use SASL; leave out --user")),
    }
    let mut say = |token: String| -> Result<(Bytes, Option<Duration>)> {
        let reply =
            connection.call(&SaslAuthenticateRequest { auth_bytes: token.into() }, timeout)?;
        let lifetime = (reply.session_lifetime_ms > 0)
            .then(|| Duration::from_millis(reply.session_lifetime_ms as u64));
        match reply.error_code {
            // A bearer's token is answered only with the reason why it will be refused.
            ErrorCode::NONE
                if login.mechanism == Mechanism::OAuthBearer && !reply.auth_bytes.is_empty() =>
            {
                Err(failed(&String::from_utf8_lossy(&reply.auth_bytes)))
            }
            ErrorCode::NONE => Ok((reply.auth_bytes, lifetime)),
            _ => Err(failed(reply.error_message.as_deref().unwrap_or("the broker refused"))),
        }
    };
    let hash = match login.mechanism {
        Mechanism::Scram(hash) => hash,
        Mechanism::Plain => return Ok(say(login.to_plain())?.1),
        Mechanism::OAuthBearer => {
            let TokenEndpoint { url, scope } = security.tokens.clone().unwrap_or_default();
            let token = fetch_token(&url, (&login.user, &login.password), scope.as_deref());
            let token = token.map_err(|error| failed(&format!("no token from {url}: {error}")))?;
            return Ok(say(oauth::message(&token))?.1);
        }
    };
    let nonce = system::secret().map_err(|error| failed(&error.to_string()))?;
    let prover = Prover::new(hash, &login.user, BASE64.encode(nonce));
    let (challenge, _) = say(prover.opening())?;
    let (proof, expected) = prover.prove(&challenge, login.password.as_bytes()).map_err(failed)?;
    let (verdict, lifetime) = say(proof)?;
    match verdict.split(|byte| *byte == b',').next() == Some(expected.as_bytes()) {
        true => Ok(lifetime),
        false => Err(failed("the broker could not prove that it knows the password")),
    }
}
