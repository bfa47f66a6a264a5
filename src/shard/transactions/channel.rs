//! Carries verifications and markers between nodes. A core has one link to each node that it has
//! sent any to, with many requests on it at once. Every request is safe to repeat.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use rustc_hash::FxHashMap;

use super::host::TransactionHost;
use super::marker_writer::MarkerWriter;
use crate::client::peer::{Peer, PeerError};
use crate::io::network::DetachedLink;
use crate::io::sync::{Budget, Notify, Permit, Promise};
use crate::protocol::peer::{TransactionRequest, TransactionResponse, Welcome, purpose};
use crate::protocol::{ErrorCode, Message};
use crate::shard::context::CoreContext;

/// A request that takes longer than this is answered with a time-out, and may still go on.
const WORK_TIME_MAX: Duration = Duration::from_secs(2);
/// A link on which an answer takes longer than this is given up.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);
/// One for each core of each other node. They bound what unknown callers can make a core keep.
const LINKS_MAX: usize = 4096;
const REQUESTS_AT_ONCE: usize = 4096;
/// Room for a transaction of two million partitions.
const FRAME_BYTES_MAX: usize = 64 << 20;

/// Messages that wait for a link, each with whatever is to be kept until it has been sent.
struct Outbox<M, K>(RefCell<VecDeque<(M, K)>>, Notify);

impl<M, K> Default for Outbox<M, K> {
    fn default() -> Self {
        Self(RefCell::default(), Notify::default())
    }
}

impl<M: Message, K> Outbox<M, K> {
    fn push(&self, message: M, kept: K) {
        self.0.borrow_mut().push_back((message, kept));
        self.1.notify();
    }

    async fn send_all(&self, peer: &Peer) -> Result<(), PeerError> {
        loop {
            self.1.until(|| !self.0.borrow().is_empty()).await;
            for (message, _kept) in self.0.take() {
                peer.send(&message).await?;
            }
        }
    }
}

/// A link to another node, and the requests on it that have no response yet.
#[derive(Default)]
struct OutgoingLink {
    outbox: Outbox<TransactionRequest, ()>,
    sent: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Rc<Promise<Option<TransactionResponse>>>>>,
    given_up: Cell<bool>,
    wake: Notify,
}

fn refusal(code: ErrorCode, partitions: usize) -> TransactionResponse {
    TransactionResponse { id: 0, codes: vec![code; partitions], coordinator_epoch: -1 }
}

impl OutgoingLink {
    async fn run(self: Rc<Self>, channel: Rc<TransactionChannel>, node: i32) {
        let connection = async {
            if let Err(error) = self.connect_and_send(&channel.core, node).await {
                tracing::debug!("the link for transactions to node {node} has ended: {error}");
            }
        };
        select(pin!(connection), pin!(self.wake.until(|| self.given_up.get()))).await;
        channel.outgoing.borrow_mut().remove(&node);
        self.waiting.take().into_values().for_each(|answer| answer.fulfil(None));
    }

    async fn connect_and_send(&self, core: &CoreContext, node: i32) -> Result<(), PeerError> {
        let Some((dialer, address)) = core.dialer().zip(core.peer_address(node)) else {
            return Ok(());
        };
        let (peer, _) = dialer.dial(&address, purpose::TRANSACTIONS, core.index as u32).await?;
        select(pin!(self.outbox.send_all(&peer)), pin!(self.receive(&peer))).await.factor_first().0
    }

    async fn receive(&self, peer: &Peer) -> Result<(), PeerError> {
        loop {
            let response: TransactionResponse = peer.receive_within(FRAME_BYTES_MAX).await?;
            if let Some(answer) = self.waiting.borrow_mut().remove(&response.id) {
                answer.fulfil(Some(response));
            }
        }
    }
}

/// Takes verifications to coordinators and markers to leaders, and serves those of other nodes.
pub struct TransactionChannel {
    core: Rc<CoreContext>,
    coordinators: Rc<TransactionHost>,
    markers: Rc<MarkerWriter>,
    /// By node id.
    outgoing: RefCell<FxHashMap<i32, Rc<OutgoingLink>>>,
    served_links: Cell<usize>,
}

impl TransactionChannel {
    pub fn new(
        core: Rc<CoreContext>,
        coordinators: Rc<TransactionHost>,
        markers: Rc<MarkerWriter>,
    ) -> Rc<Self> {
        let (outgoing, served_links) = Default::default();
        Rc::new(Self { core, coordinators, markers, outgoing, served_links })
    }

    /// Has a node, which may be this one, handle a request. Each partition gets a code.
    pub async fn send(
        self: &Rc<Self>,
        node: i32,
        request: TransactionRequest,
    ) -> TransactionResponse {
        let count = request.partitions.len();
        if node == self.core.node_id() {
            return self.handle(request).await;
        } else if node < 0 {
            return refusal(ErrorCode::LEADER_NOT_AVAILABLE, count);
        }
        let start = || {
            let link = Rc::new(OutgoingLink::default());
            self.core.spawn(link.clone().run(self.clone(), node));
            link
        };
        let link = self.outgoing.borrow_mut().entry(node).or_insert_with(start).clone();
        let (id, answer) = (link.sent.replace(link.sent.get() + 1), Promise::new());
        link.waiting.borrow_mut().insert(id, answer.clone());
        link.outbox.push(TransactionRequest { id, ..request }, ());
        let response = self.core.runtime.timeout(ANSWER_TIME_MAX, answer.take()).await.flatten();
        response.filter(|response| response.codes.len() == count).unwrap_or_else(|| {
            link.given_up.set(true);
            link.wake.notify();
            refusal(ErrorCode::NETWORK_EXCEPTION, count)
        })
    }

    async fn handle(
        self: &Rc<Self>,
        TransactionRequest { id, partitions, verification, ending }: TransactionRequest,
    ) -> TransactionResponse {
        let count = partitions.len();
        let outcome = match (verification, ending) {
            (Some(verification), None) => self.coordinators.verify(verification, partitions).await,
            (None, Some(ending)) => Ok((self.markers.write(ending, partitions).await, -1)),
            _ => Err(ErrorCode::INVALID_REQUEST),
        };
        match outcome {
            Ok((codes, coordinator_epoch)) => TransactionResponse { id, codes, coordinator_epoch },
            Err(code) => TransactionResponse { id, ..refusal(code, count) },
        }
    }

    /// Serves a link that the first core has checked, and has yet to welcome.
    pub fn serve(self: &Rc<Self>, detached: DetachedLink, welcome: Welcome) {
        let Some(dialer) = self.core.dialer().cloned() else { return };
        let link = dialer.network.adopt(detached).ok();
        let links = &self.served_links;
        let Some(link) = link.filter(|_| links.get() < LINKS_MAX) else { return };
        links.update(|count| count + 1);
        let (channel, outbox) = (self.clone(), Rc::default());
        self.core.spawn(async move {
            let peer = Peer { link, version: 0 };
            if peer.send(&welcome).await.is_ok() {
                let peer = Peer { version: welcome.version, ..peer };
                let (taking, sending) =
                    (pin!(channel.receive_requests(&peer, &outbox)), pin!(outbox.send_all(&peer)));
                dialer.login.serve(welcome.logged_in, select(taking, sending)).await;
            }
            channel.served_links.update(|count| count - 1);
        });
    }

    async fn receive_requests(
        self: &Rc<Self>,
        peer: &Peer,
        outbox: &Rc<Outbox<TransactionResponse, Permit>>,
    ) -> Result<(), PeerError> {
        let places = Budget::new(REQUESTS_AT_ONCE);
        loop {
            let place = places.reserve(1).await;
            let request: TransactionRequest = peer.receive_within(FRAME_BYTES_MAX).await?;
            let (channel, outbox) = (self.clone(), outbox.clone());
            self.core.spawn(async move {
                let (id, count) = (request.id, request.partitions.len());
                let late =
                    || TransactionResponse { id, ..refusal(ErrorCode::REQUEST_TIMED_OUT, count) };
                let response =
                    channel.core.runtime.timeout(WORK_TIME_MAX, channel.handle(request)).await;
                outbox.push(response.unwrap_or_else(late), place);
            });
        }
    }
}
