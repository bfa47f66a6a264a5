//! What comes before a connection's first real request: TLS, and then the login.
//!
//! A client that has not logged in is answered only ApiVersions and SASL's requests, in small
//! frames and within a deadline, so it can take no share of the memory budget.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes, BytesMut};

use super::Endpoint;
use super::api::{self, Client};
use super::connection::Close;
use super::logins::ClusterLogin;
use super::sasl::{Authenticator, Step};
use crate::config::quote;
use crate::io::handshakes::Handshakes;
use crate::io::{ByteStream, Chunk};
use crate::protocol::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use crate::protocol::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use crate::protocol::{self, ApiKey, ErrorCode, Request, RequestHeader, Str};
use crate::security::{ANONYMOUS, Mechanism};

const FRAME_BYTES_MAX: usize = 8 << 10;
/// A token that lists many groups is larger.
const BEARER_BYTES_MAX: usize = 32 << 10;
const DECODED_BYTES_MAX: usize = 64 << 10;
/// A client asks again when its first version is refused.
const API_VERSIONS_MAX: usize = 3;

thread_local! {
    static HANDSHAKES: Rc<Handshakes> = Rc::default();
}

/// A name, and the login that it rests on if that can be revoked.
type Admitted = (String, Option<Box<ClusterLogin>>);

/// Gives the client's principal.
pub async fn admit(client: &Rc<Client>, socket: &mut impl ByteStream) -> Result<Admitted, Close> {
    let steps = async {
        let shaken = poll_fn(|context| socket.poll_handshake(context)).await;
        shaken.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => Close::Unauthenticated(error.to_string()),
            _ => error.into(),
        })?;
        let identity = match client.gate.mechanisms.is_empty() {
            true => {
                let name = |subject: String| {
                    let unmapped = || {
                        Close::Unauthenticated(format!(
                            "no rule of ssl.principal.mapping.rules fits {}",
                            quote(&subject)
                        ))
                    };
                    client.gate.principal_rules.name(&subject).ok_or_else(unmapped)
                };
                socket.subject()?.map(name).transpose()?.map(|name| (name, None))
            }
            false => {
                let mut exchange = SaslExchange { client, socket, header: None };
                Some(exchange.log_in().await?)
            }
        };
        Ok(match identity {
            Some((name, login)) => (format!("User:{name}"), login),
            None => (ANONYMOUS.to_owned(), None),
        })
    };
    let (runtime, timeout) = (&client.shard.runtime, client.shard.settings().handshake_timeout);
    let (handshakes, places) = (HANDSHAKES.with(Rc::clone), handshakes_max(client));
    let admitted = handshakes.wait(places, runtime.timeout(timeout, steps)).await.flatten();
    admitted.unwrap_or(Err(Close::TooSlow("say who it is")))
}

/// There is no limit until the last connections are about to go.
fn handshakes_max(client: &Client) -> usize {
    let Endpoint { max_connections, connections, .. } = &*client.endpoint;
    let (open, margin) = (
        connections.iter().map(|it| it.load(Relaxed)).sum::<usize>(),
        (max_connections / 16).max(2),
    );
    if open + margin < *max_connections { usize::MAX } else { margin / 2 / connections.len() }
}

/// A connection's SASL exchange, from its first request to the verdict.
struct SaslExchange<'a, S> {
    client: &'a Rc<Client>,
    socket: &'a mut S,
    /// Of the request to answer. After version 0 of the handshake, tokens come without one.
    header: Option<RequestHeader>,
}

impl<S: ByteStream> SaslExchange<'_, S> {
    async fn log_in(&mut self) -> Result<Admitted, Close> {
        let mechanism = self.agree_on_mechanism().await?;
        let mut authenticator = Authenticator::new(mechanism);
        let reason = loop {
            let token = self.read_token(mechanism).await?;
            match authenticator.step(self.client, &token).await? {
                Step::Challenge(token) => self.send_token(token, 0).await?,
                Step::Accepted(identity, token) => {
                    let lifetime_ms = self.client.session.begin(self.client, mechanism, &identity);
                    self.send_token(token, lifetime_ms).await?;
                    return Ok((identity.name, identity.login));
                }
                Step::Refused(reason) => break reason,
            }
        };
        self.respond::<SaslAuthenticateRequest>(&api::login_refusal(reason)).await?;
        // The name is left out, because people type their passwords there.
        Err(Close::Unauthenticated(reason.to_owned()))
    }

    async fn agree_on_mechanism(&mut self) -> Result<Mechanism, Close> {
        let mut frame = self.read_frame(FRAME_BYTES_MAX).await?;
        for _ in 0..API_VERSIONS_MAX {
            if !frame.starts_with(&(ApiKey::ApiVersions as i16).to_be_bytes()) {
                break;
            }
            api::start(self.client, frame, &mut self.client.shard.memory.control.take(0))?.await?;
            self.send(VecDeque::new()).await?;
            frame = self.read_frame(FRAME_BYTES_MAX).await?;
        }
        let request: SaslHandshakeRequest = self.decode(frame)?;
        let offered = &self.client.gate.mechanisms;
        let chosen = Mechanism::named(&request.mechanism).filter(|it| offered.contains(it));
        let error_code = chosen.map_or(ErrorCode::UNSUPPORTED_SASL_MECHANISM, |_| ErrorCode::NONE);
        let mechanisms = offered.iter().map(|it| Str::from_static(it.name())).collect();
        self.respond::<SaslHandshakeRequest>(&SaslHandshakeResponse { error_code, mechanisms })
            .await?;
        self.header.take_if(|header| header.version == 0);
        chosen.ok_or_else(|| {
            Close::Unauthenticated("its mechanism is not in sasl.enabled.mechanisms".into())
        })
    }

    async fn read_token(&mut self, mechanism: Mechanism) -> Result<Bytes, Close> {
        let is_bearer = mechanism == Mechanism::OAuthBearer;
        let frame =
            self.read_frame(if is_bearer { BEARER_BYTES_MAX } else { FRAME_BYTES_MAX }).await?;
        match self.header {
            Some(_) => Ok(self.decode::<SaslAuthenticateRequest>(frame)?.auth_bytes),
            None => Ok(frame),
        }
    }

    async fn send_token(&mut self, token: String, session_lifetime_ms: i64) -> Result<(), Close> {
        if self.header.is_none() {
            let frame = [&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat();
            return self.send([Chunk::Memory(frame.into())].into()).await;
        }
        let response = SaslAuthenticateResponse {
            auth_bytes: token.into(),
            session_lifetime_ms,
            ..Default::default()
        };
        self.respond::<SaslAuthenticateRequest>(&response).await
    }

    fn decode<R: Request>(&mut self, frame: Bytes) -> Result<R, Close> {
        let unexpected = || {
            Close::Unauthenticated(format!("{} was due; is the client set up for SASL?", R::KEY))
        };
        let (header, body) = protocol::split_request(frame).map_err(|_| unexpected())?;
        let decoded = (header.api_key == R::KEY as i16).then(|| {
            protocol::decode_request_within(&body, header.version, DECODED_BYTES_MAX).ok()
        });
        self.header = Some(header);
        Ok(decoded.flatten().ok_or_else(unexpected)?.0)
    }

    async fn respond<R: Request>(&mut self, response: &R::Response) -> Result<(), Close> {
        if let Some(RequestHeader { correlation_id, version, .. }) = self.header {
            protocol::encode_response::<R>(
                &mut self.client.encoder.borrow_mut(),
                correlation_id,
                version,
                response,
            );
        }
        self.send(VecDeque::new()).await
    }

    /// Sends `queue`, and then what the encoder has.
    async fn send(&mut self, mut queue: VecDeque<Chunk>) -> Result<(), Close> {
        self.client.encoder.borrow_mut().take_error();
        self.client.encoder.borrow_mut().drain_into(&mut queue);
        while !queue.is_empty() {
            poll_fn(|context| self.socket.poll_send(context, &mut queue)).await?;
        }
        Ok(())
    }

    /// It reads nothing beyond the frame, so the connection can start where this ends.
    async fn read_frame(&mut self, max_bytes: usize) -> Result<Bytes, Close> {
        match self.read(size_of::<u32>()).await?.get_u32() as usize {
            len if len <= max_bytes => self.read(len).await,
            len => Err(Close::Unauthenticated(format!(
                "a request claims {len} bytes before the login; is the client using TLS or another protocol?"
            ))),
        }
    }

    async fn read(&mut self, len: usize) -> Result<Bytes, Close> {
        let mut bytes = BytesMut::with_capacity(len);
        while let missing @ 1.. = len - bytes.len() {
            poll_fn(|context| self.socket.poll_readable(context)).await?;
            if self.socket.try_read(&mut bytes, missing)? == Some(0) {
                return Err(Close::ByPeer);
            }
        }
        Ok(bytes.freeze())
    }
}
