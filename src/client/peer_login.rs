//! How nodes show each other that they have the cluster's join token, without sending it.
//!
//! The caller's hello has a nonce. The other end answers with a challenge and its proof, and the
//! caller sends its own. Each proof covers both random values, both node ids and what the link is
//! for. It keeps out whoever can only reach the port; TLS is for a network that can be listened to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{Either, select};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use super::peer::{HANDSHAKE_BYTES_MAX, Peer, PeerError};
use crate::config::JoinToken;
use crate::io::sync::Notify;
use crate::io::system;
use crate::protocol::Str;
use crate::protocol::peer::{Hello, Proof, Welcome};

/// One core's means of logging in to other nodes, and of checking theirs.
#[derive(Default)]
pub struct PeerLogin {
    rules: RefCell<Rules>,
    changed: Notify,
}

/// What this node has to go by.
#[derive(Clone, Default)]
pub struct Rules {
    pub token: Option<JoinToken>,
    /// Whether a link is refused unless its other end has the token.
    pub is_required: bool,
    /// The node at each known address. Whoever has taken an absent node's address could otherwise
    /// pass a caller's proof on to a running one.
    pub nodes: BTreeMap<Str, i32>,
}

#[derive(Clone, Copy)]
enum Role {
    Caller,
    Acceptor,
}

impl PeerLogin {
    pub fn set_rules(&self, rules: Rules) {
        self.rules.replace(rules);
        self.changed.notify();
    }

    pub fn token(&self) -> Option<JoinToken> {
        self.rules.borrow().token.clone()
    }

    pub fn is_required(&self) -> bool {
        self.rules.borrow().is_required
    }

    /// What a hello says to offer a login. It is empty if there is no token.
    pub(super) fn nonce(&self) -> Result<Bytes, PeerError> {
        if self.rules.borrow().token.is_some() { random() } else { Ok(Bytes::new()) }
    }

    /// The caller's half, from the first welcome on. It gives the last.
    pub(super) async fn answer(
        &self,
        (peer, address): (&Peer, &str),
        hello: &Hello,
        welcome: Welcome,
    ) -> Result<Welcome, PeerError> {
        let Some(token) = self.token().filter(|_| !welcome.challenge.is_empty()) else {
            let is_unproven = welcome.error_code.is_ok() && self.is_required();
            return if is_unproven { Err(PeerError::NoLogin) } else { Ok(welcome) };
        };
        let expected = self.rules.borrow().nodes.get(address).copied();
        if expected.is_some_and(|node| node != welcome.node_id) {
            return Err(PeerError::OtherNode(welcome.node_id));
        }
        check(&welcome.proof, &prove(&token, Role::Acceptor, hello, &welcome))?;
        peer.send(&Proof { proof: prove(&token, Role::Caller, hello, &welcome) }).await?;
        peer.receive_within(HANDSHAKE_BYTES_MAX).await
    }

    /// The other half. It gives whether the caller has logged in, which it need not have offered.
    pub async fn challenge(
        &self,
        peer: &Peer,
        hello: &Hello,
        welcome: &Welcome,
    ) -> Result<bool, PeerError> {
        let Some(token) = self.token().filter(|_| !hello.nonce.is_empty()) else {
            return Ok(false);
        };
        let mut welcome = Welcome { challenge: random()?, ..welcome.clone() };
        welcome.proof = prove(&token, Role::Acceptor, hello, &welcome);
        peer.send(&welcome).await?;
        let Proof { proof } = peer.receive_within(HANDSHAKE_BYTES_MAX).await?;
        check(&proof, &prove(&token, Role::Caller, hello, &welcome)).map(|()| true)
    }

    /// Serves a link. One that has not logged in lasts only until that becomes a must.
    pub async fn serve<T>(&self, logged_in: bool, work: impl Future<Output = T>) -> Option<T> {
        if logged_in {
            return Some(work.await);
        }
        match select(pin!(self.changed.until(|| self.is_required())), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((output, _)) => Some(output),
        }
    }
}

/// A secret by which a node without the token is known to be the one at its address: its hash is
/// shown to whoever calls there, and the ticket itself only to the voters.
pub struct Ticket(Bytes);

impl Ticket {
    pub fn new() -> Result<Self, PeerError> {
        random().map(Self)
    }

    pub fn secret(&self) -> Bytes {
        self.0.clone()
    }

    pub fn hash(secret: &[u8]) -> Bytes {
        Bytes::copy_from_slice(digest::digest(&digest::SHA256, secret).as_ref())
    }
}

fn random() -> Result<Bytes, PeerError> {
    Ok(Bytes::copy_from_slice(&system::secret()?))
}

fn prove(token: &JoinToken, role: Role, hello: &Hello, welcome: &Welcome) -> Bytes {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()));
    let fields: [&[u8]; 7] = [
        &[role as u8, hello.purpose as u8],
        &hello.node_id.to_be_bytes(),
        &welcome.node_id.to_be_bytes(),
        &hello.core.to_be_bytes(),
        hello.address.as_bytes(),
        &hello.nonce,
        &welcome.challenge,
    ];
    for field in fields {
        context.update(&(field.len() as u32).to_be_bytes());
        context.update(field);
    }
    Bytes::copy_from_slice(context.sign().as_ref())
}

fn check(given: &[u8], expected: &[u8]) -> Result<(), PeerError> {
    bool::from(given.ct_eq(expected)).then_some(()).ok_or(PeerError::WrongToken)
}
