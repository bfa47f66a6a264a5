//! Accepts links from other nodes, checks who they are, and passes each on to what serves it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::error::ClusterError;
use super::token::{self, Grant};
use crate::client::peer::{Dialer, HANDSHAKE_BYTES_MAX, HANDSHAKE_TIME_MAX, Peer, PeerError};
use crate::io::handshakes::Handshakes;
use crate::io::sync::Budget;
use crate::io::{Link, Network, Pacer};
use crate::protocol::peer::{Hello, MAGIC, VERSIONS, Welcome, purpose};
use crate::protocol::{ApiError, ErrorCode, Uuid};
use crate::shard::balance::LoadMeter;
use crate::shard::context::CoreContext;
use crate::shard::controller::{ControllerChannel, serve_envelope};
use crate::shard::replica::FeedServer;
use crate::shard::stats::LagChannel;
use crate::shard::transactions::TransactionChannel;

/// Links that the first core keeps. There is one from each node, and one for each forwarded request.
const LINKS_MAX: usize = 256;
/// Links that have yet to say who they are, or that wait for one of those places.
const HANDSHAKES_MAX: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

/// The first core's listener for other nodes.
pub struct PeerListener {
    core: Rc<CoreContext>,
    controller: Rc<ControllerChannel>,
    feeds: Rc<FeedServer>,
    transactions: Rc<TransactionChannel>,
    lags: LagChannel,
    loads: Rc<LoadMeter>,
    has_metadata: Cell<bool>,
    /// Shown to every caller, by a node that has had to ask for the join token.
    ticket_hash: RefCell<Bytes>,
    handshakes: Handshakes,
}

impl PeerListener {
    pub fn new(
        core: Rc<CoreContext>,
        controller: Rc<ControllerChannel>,
        feeds: Rc<FeedServer>,
        transactions: Rc<TransactionChannel>,
        lags: LagChannel,
        loads: Rc<LoadMeter>,
    ) -> Rc<Self> {
        let (has_metadata, ticket_hash, handshakes) = Default::default();
        Rc::new(Self {
            core,
            controller,
            feeds,
            transactions,
            lags,
            loads,
            has_metadata,
            ticket_hash,
            handshakes,
        })
    }

    /// From now on callers are told the cluster's id, so none of them founds another.
    pub fn note_metadata(&self) {
        self.has_metadata.set(true);
    }

    pub fn show_ticket_hash(&self, hash: Bytes) {
        self.ticket_hash.replace(hash);
    }

    /// A lone node listens for nobody.
    pub fn start(self: &Rc<Self>) {
        if let Some(dialer) = self.core.dialer() {
            self.core.spawn(self.clone().accept_peers(dialer.network.clone()));
        }
    }

    async fn accept_peers(self: Rc<Self>, network: Rc<dyn Network>) {
        let (links, mut pacer) = (Budget::new(LINKS_MAX), Pacer::new(&*self.core.runtime));
        loop {
            pacer.breathe().await;
            let Ok(link) = network.accept().await else {
                self.core.runtime.sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (listener, links) = (self.clone(), links.clone());
            self.core.spawn(async move {
                if let Err(error) = listener.serve(link, &links).await {
                    tracing::debug!("a link from a peer has ended: {error}");
                }
            });
        }
    }

    async fn serve(&self, link: Rc<dyn Link>, links: &Rc<Budget>) -> Result<(), PeerError> {
        let (peer, dialer) = (Peer { link, version: 0 }, self.core.dialer().expect("it is open"));
        let entry = async {
            let hello = peer.receive_within::<Hello>(HANDSHAKE_BYTES_MAX).await?;
            let welcome = self.welcome((&peer, &hello), dialer).await?;
            if !welcome.error_code.is_ok()
                || matches!(hello.purpose, purpose::PROBE | purpose::TOKEN)
            {
                return peer.send(&welcome).await.map(|()| None);
            }
            Ok(Some((hello, welcome, links.reserve(1).await)))
        };
        let entry = self
            .handshakes
            .wait(HANDSHAKES_MAX, self.core.runtime.timeout(HANDSHAKE_TIME_MAX, entry));
        let Some((hello, welcome, _place)) = entry.await.flatten().ok_or(PeerError::Silent)??
        else {
            return Ok(());
        };
        if hello.purpose == purpose::REPLICATION {
            let detached = peer.link.detach()?;
            self.core.calls.tell(&self.feeds, hello.core as usize, move |feeds| {
                feeds.serve(detached, hello.node_id, welcome)
            });
            return Ok(());
        }
        if hello.purpose == purpose::TRANSACTIONS {
            let (detached, core) =
                (peer.link.detach()?, hello.core as usize % self.core.node.cores());
            self.core
                .calls
                .tell(&self.transactions, core, move |channel| channel.serve(detached, welcome));
            return Ok(());
        }
        peer.send(&welcome).await?;
        let (peer, address) = (Peer { version: welcome.version, ..peer }, hello.address.detached());
        let host = self.controller.host().expect("until then only probes are admitted");
        let served = dialer.login.serve(welcome.logged_in, async {
            if hello.purpose == purpose::QUESTION {
                return serve_envelope(&self.core, host, &peer).await;
            } else if hello.purpose == purpose::LAG {
                return self.lags.serve(&peer).await;
            } else if hello.purpose == purpose::LOAD {
                return peer.send(&*self.loads.latest().ok_or(PeerError::Silent)?).await;
            }
            loop {
                host.quorum().receive(&address, peer.receive().await?);
            }
        });
        served.await.unwrap_or(Err(PeerError::NoLogin))
    }

    /// Has the caller log in, if it can, and gives the last welcome, which may be a refusal.
    async fn welcome(
        &self,
        (peer, hello): (&Peer, &Hello),
        dialer: &Dialer,
    ) -> Result<Welcome, PeerError> {
        let own_cluster =
            self.core.node.storage.get().map_or(Uuid::ZERO, |storage| storage.cluster_id);
        let mut welcome = Welcome {
            version: hello.max_version.min(*VERSIONS.end()),
            node_id: self.core.node_id(),
            cluster_id: if self.has_metadata.get() { own_cluster } else { Uuid::ZERO },
            incarnation: self.core.node.incarnation,
            ticket_hash: self.ticket_hash.borrow().clone(),
            ..Welcome::default()
        };
        let mut admitted = self.admit(hello, own_cluster);
        if admitted.is_ok() && hello.purpose != purpose::PROBE {
            welcome.logged_in = dialer.login.challenge(peer, hello, &welcome).await?;
            let grant = match hello.purpose {
                purpose::TOKEN if !welcome.logged_in => {
                    token::grant(&self.core, dialer, (peer, hello)).await
                }
                _ => Grant::Nothing,
            };
            match grant {
                Grant::Token(token) => welcome.join_token = token,
                Grant::Later => {
                    let message = format!("node {} cannot call this one back", self.core.node_id());
                    admitted = Err(ApiError::new(ErrorCode::BROKER_NOT_AVAILABLE, message));
                }
                Grant::Nothing if !welcome.logged_in && dialer.login.is_required() => {
                    let message = ClusterError::NoToken.to_string();
                    admitted = Err(ApiError::new(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message));
                }
                Grant::Nothing => {}
            }
        }
        if let Err(ApiError { code, message }) = admitted {
            (welcome.error_code, welcome.error_message) = (code, message.into());
        }
        Ok(welcome)
    }

    fn admit(&self, hello: &Hello, cluster_id: Uuid) -> Result<(), ApiError> {
        let (node, (oldest, newest)) = (self.core.node_id(), VERSIONS.into_inner());
        let (code, message) = match hello.purpose {
            _ if hello.magic != MAGIC => {
                (ErrorCode::INVALID_REQUEST, "this port is for corelog's nodes alone".to_owned())
            }
            _ if hello.min_version > newest || hello.max_version < oldest => (
                ErrorCode::UNSUPPORTED_VERSION,
                format!(
                    "node {node} speaks versions {oldest} to {newest} between nodes, and node {} speaks {} to {}: upgrade through a release that speaks both",
                    hello.node_id, hello.min_version, hello.max_version
                ),
            ),
            purpose::PROBE => return Ok(()),
            _ if self.controller.host().is_none() => {
                (ErrorCode::BROKER_NOT_AVAILABLE, format!("node {node} is starting"))
            }
            // Until it has caught up, it cannot know whether the caller needs the token.
            purpose::TOKEN if self.core.image().members().is_empty() => {
                (ErrorCode::BROKER_NOT_AVAILABLE, format!("node {node} is joining"))
            }
            _ if hello.cluster_id != cluster_id => (
                ErrorCode::INCONSISTENT_CLUSTER_ID,
                format!(
                    "node {node} belongs to cluster {cluster_id}, not {}: correct --voters",
                    hello.cluster_id
                ),
            ),
            purpose::QUORUM
            | purpose::QUESTION
            | purpose::TRANSACTIONS
            | purpose::TOKEN
            | purpose::LAG
            | purpose::LOAD => {
                return Ok(());
            }
            purpose::REPLICATION if (hello.core as usize) < self.core.node.cores() => return Ok(()),
            purpose::REPLICATION => {
                (ErrorCode::STALE_BROKER_EPOCH, format!("node {node} has restarted"))
            }
            other => (
                ErrorCode::UNSUPPORTED_VERSION,
                format!("node {node} knows no link of kind {other}"),
            ),
        };
        Err(ApiError::new(code, message))
    }
}
