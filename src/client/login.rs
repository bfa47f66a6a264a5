//! How a client proves who it is, and whom it trusts.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;

use super::{ClientError, Connection, Result};
use crate::io::system;
use crate::io::tls::Connector;
use crate::protocol::ErrorCode;
use crate::protocol::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::sasl_handshake::SaslHandshakeRequest;
use crate::security::scram::Prover;
use crate::security::{Login, Mechanism};

/// The default is plain text, with no login.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Connector>,
    pub login: Option<Login>,
}

impl Security {
    pub fn is_none(&self) -> bool {
        self.tls.is_none() && self.login.is_none()
    }
}

pub(super) fn log_in(connection: &mut Connection, login: &Login, timeout: Duration) -> Result<()> {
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
    let mut say = |token: String| -> Result<Bytes> {
        let reply =
            connection.call(&SaslAuthenticateRequest { auth_bytes: token.into() }, timeout)?;
        match reply.error_code {
            ErrorCode::NONE => Ok(reply.auth_bytes),
            _ => Err(failed(reply.error_message.as_deref().unwrap_or("the broker refused"))),
        }
    };
    let Mechanism::Scram(hash) = login.mechanism else { return say(login.to_plain()).map(drop) };
    let nonce = system::secret().map_err(|error| failed(&error.to_string()))?;
    let prover = Prover::new(hash, &login.user, BASE64.encode(nonce));
    let challenge = say(prover.opening())?;
    let (proof, expected) = prover.prove(&challenge, login.password.as_bytes()).map_err(failed)?;
    match say(proof)?.split(|byte| *byte == b',').next() == Some(expected.as_bytes()) {
        true => Ok(()),
        false => Err(failed("the broker could not prove that it knows the password")),
    }
}
