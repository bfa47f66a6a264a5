//! Opens links to other brokers, and sends and receives their messages.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::peer_login::PeerLogin;
use crate::io::{Link, Network, Runtime};
use crate::protocol::peer::{Hello, VERSIONS, Welcome, purpose};
use crate::protocol::{DecodeError, Encoder, Message, Str, Uuid, Version};

pub const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(1);
pub const HANDSHAKE_BYTES_MAX: usize = 4096;
/// Room for a snapshot of the largest cluster, or for the largest batch.
const FRAME_BYTES_MAX: usize = u32::MAX as usize;

/// Why a call to another node has failed.
#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it did not answer in time")]
    Silent,
    #[error("its message is malformed ({0}); check that the address is a corelog's peer.listen")]
    Malformed(#[from] DecodeError),
    #[error("{}", .0.error_message)]
    Refused(Box<Welcome>),
    #[error("it has another cluster's join token")]
    WrongToken,
    #[error("it has not shown that it has the cluster's join token")]
    NoLogin,
    #[error("node {0} answers there: correct --voters")]
    OtherNode(i32),
}

/// A link, and the version that is spoken on it.
pub struct Peer {
    pub link: Rc<dyn Link>,
    pub version: i16,
}

impl Peer {
    pub async fn send(&self, message: &impl Message) -> Result<(), PeerError> {
        let (mut encoder, mut frame) = (Encoder::new(), VecDeque::new());
        message.encode(&mut encoder, Version::flexible(self.version));
        encoder.drain_into(&mut frame);
        Ok(self.link.send(frame).await?)
    }

    pub async fn receive<M: Message>(&self) -> Result<M, PeerError> {
        self.receive_within(FRAME_BYTES_MAX).await
    }

    pub async fn receive_within<M: Message>(&self, max_bytes: usize) -> Result<M, PeerError> {
        Ok(M::from_bytes(&self.link.receive(max_bytes).await?, Version::flexible(self.version))?)
    }
}

/// One core's way to the other nodes.
pub struct Dialer {
    runtime: Rc<dyn Runtime>,
    pub network: Rc<dyn Network>,
    node_id: i32,
    /// Where the other nodes reach this one.
    pub address: Str,
    pub cluster_id: Cell<Uuid>,
    pub login: PeerLogin,
    /// What was last logged of each address, so that a retry does not log it again.
    complaints: RefCell<BTreeMap<String, String>>,
}

impl Dialer {
    pub fn new(
        runtime: Rc<dyn Runtime>,
        network: Rc<dyn Network>,
        node_id: i32,
        address: Str,
    ) -> Self {
        let (cluster_id, login, complaints) = Default::default();
        Self { runtime, network, node_id, address, cluster_id, login, complaints }
    }

    pub async fn dial(
        &self,
        address: &str,
        purpose: i8,
        core: u32,
    ) -> Result<(Peer, Welcome), PeerError> {
        self.greet(address, Hello { purpose, core, ..Hello::default() }).await
    }

    /// Opens a link with `hello`, to which it adds who this node is.
    pub async fn greet(&self, address: &str, hello: Hello) -> Result<(Peer, Welcome), PeerError> {
        let shaken = self.runtime.timeout(HANDSHAKE_TIME_MAX, self.shake(address, hello));
        let outcome = shaken.await.unwrap_or(Err(PeerError::Silent));
        let mut complaints = self.complaints.borrow_mut();
        match &outcome {
            Ok(_) => drop(complaints.remove(address)),
            Err(error) => {
                if complaints.insert(address.to_owned(), error.to_string())
                    != Some(error.to_string())
                {
                    tracing::warn!("cannot reach the node at {address}: {error}");
                }
            }
        }
        outcome
    }

    async fn shake(&self, address: &str, hello: Hello) -> Result<(Peer, Welcome), PeerError> {
        let peer = Peer { link: self.network.connect(address).await?, version: 0 };
        let (cluster_id, node_id, nonce) =
            (self.cluster_id.get(), self.node_id, self.login.nonce()?);
        let hello = Hello { cluster_id, node_id, address: self.address.clone(), nonce, ..hello };
        peer.send(&hello).await?;
        let mut welcome: Welcome = peer.receive_within(HANDSHAKE_BYTES_MAX).await?;
        if hello.purpose != purpose::PROBE {
            welcome = self.login.answer((&peer, address), &hello, welcome).await?;
        }
        match welcome.version {
            _ if !welcome.error_code.is_ok() => Err(PeerError::Refused(Box::new(welcome))),
            version if VERSIONS.contains(&version) => Ok((Peer { version, ..peer }, welcome)),
            version => Err(DecodeError::UnsupportedVersion(version).into()),
        }
    }

    /// Whether the address's machine says that nothing listens there, which is proof of a death.
    pub async fn is_refused(&self, address: &str, patience: Duration) -> bool {
        let connected = self.runtime.timeout(patience, self.network.connect(address)).await;
        matches!(connected, Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}
