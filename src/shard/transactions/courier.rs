//! Carries claims and markers between nodes. A core has one link to each node that it has sent any
//! to, with many errands on it at once. Every errand is safe to repeat.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;

use crate::client::peer::{Peer, PeerError};
use crate::io::network::Parcel;
use crate::io::sync::{Budget, Notify, Permit, Promise};
use crate::protocol::peer::{Errand, Receipt, Welcome, purpose};
use crate::protocol::{ErrorCode, Message};
use crate::shard::Shard;

/// An errand that takes longer than this is answered with a time-out, and may still go on.
const WORK_TIME_MAX: Duration = Duration::from_secs(2);
/// A link on which an answer takes longer than this is given up.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);
/// One for each core of each other node. They bound what strangers can make a core keep.
const LINKS_MAX: usize = 4096;
const ERRANDS_AT_ONCE: usize = 4096;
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

#[derive(Default)]
pub(super) struct Courier {
    outbox: Outbox<Errand, ()>,
    sent: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Rc<Promise<Option<Receipt>>>>>,
    given_up: Cell<bool>,
    wake: Notify,
}

fn refusal(code: ErrorCode, partitions: usize) -> Receipt {
    Receipt { id: 0, codes: vec![code; partitions], coordinator_epoch: -1 }
}

impl Courier {
    async fn run(self: Rc<Self>, shard: Rc<Shard>, node: i32) {
        let conversation = async {
            if let Err(error) = self.converse(&shard, node).await {
                tracing::debug!("the link for transactions to node {node} has ended: {error}");
            }
        };
        select(pin!(conversation), pin!(self.wake.until(|| self.given_up.get()))).await;
        shard.transactions.couriers.borrow_mut().remove(&node);
        self.waiting.take().into_values().for_each(|answer| answer.fulfil(None));
    }

    async fn converse(&self, shard: &Shard, node: i32) -> Result<(), PeerError> {
        let Some((dialer, address)) = shard.dialer.get().zip(shard.peer_address(node)) else {
            return Ok(());
        };
        let (peer, _) = dialer.dial(&address, purpose::TRANSACTIONS, shard.index as u32).await?;
        select(pin!(self.outbox.send_all(&peer)), pin!(self.receive(&peer))).await.factor_first().0
    }

    async fn receive(&self, peer: &Peer) -> Result<(), PeerError> {
        loop {
            let receipt: Receipt = peer.receive_within(FRAME_BYTES_MAX).await?;
            if let Some(answer) = self.waiting.borrow_mut().remove(&receipt.id) {
                answer.fulfil(Some(receipt));
            }
        }
    }
}

impl Shard {
    /// Has a node, which may be this one, carry an errand out. Each partition gets a code.
    pub(super) async fn send_errand(self: &Rc<Self>, node: i32, errand: Errand) -> Receipt {
        let count = errand.partitions.len();
        if node == self.node_id() {
            return self.carry_out(errand).await;
        } else if node < 0 {
            return refusal(ErrorCode::LEADER_NOT_AVAILABLE, count);
        }
        let start = || {
            let courier = Rc::new(Courier::default());
            self.spawn(courier.clone().run(self.clone(), node));
            courier
        };
        let courier =
            self.transactions.couriers.borrow_mut().entry(node).or_insert_with(start).clone();
        let (id, answer) = (courier.sent.replace(courier.sent.get() + 1), Promise::new());
        courier.waiting.borrow_mut().insert(id, answer.clone());
        courier.outbox.push(Errand { id, ..errand }, ());
        let receipt = self.runtime.timeout(ANSWER_TIME_MAX, answer.take()).await.flatten();
        receipt.filter(|receipt| receipt.codes.len() == count).unwrap_or_else(|| {
            courier.given_up.set(true);
            courier.wake.notify();
            refusal(ErrorCode::NETWORK_EXCEPTION, count)
        })
    }

    async fn carry_out(
        self: &Rc<Self>,
        Errand { id, partitions, claim, ending }: Errand,
    ) -> Receipt {
        let count = partitions.len();
        let outcome = match (claim, ending) {
            (Some(claim), None) => self.judge_claim(claim, partitions).await,
            (None, Some(ending)) => Ok((self.write_markers(ending, partitions).await, -1)),
            _ => Err(ErrorCode::INVALID_REQUEST),
        };
        match outcome {
            Ok((codes, coordinator_epoch)) => Receipt { id, codes, coordinator_epoch },
            Err(code) => Receipt { id, ..refusal(code, count) },
        }
    }

    /// Serves a link that the first core has checked, and has yet to welcome.
    pub(in crate::shard) fn serve_errands(self: &Rc<Self>, parcel: Parcel, welcome: Welcome) {
        let Some(dialer) = self.dialer.get().cloned() else { return };
        let link = dialer.network.adopt(parcel).ok();
        let links = &self.transactions.served_links;
        let Some(link) = link.filter(|_| links.get() < LINKS_MAX) else { return };
        links.update(|count| count + 1);
        let (shard, outbox) = (self.clone(), Rc::default());
        self.spawn(async move {
            let peer = Peer { link, version: 0 };
            if peer.send(&welcome).await.is_ok() {
                let peer = Peer { version: welcome.version, ..peer };
                let (taking, sending) =
                    (pin!(shard.take_errands(&peer, &outbox)), pin!(outbox.send_all(&peer)));
                dialer.login.serve(welcome.logged_in, select(taking, sending)).await;
            }
            shard.transactions.served_links.update(|count| count - 1);
        });
    }

    async fn take_errands(
        self: &Rc<Self>,
        peer: &Peer,
        outbox: &Rc<Outbox<Receipt, Permit>>,
    ) -> Result<(), PeerError> {
        let places = Budget::new(ERRANDS_AT_ONCE);
        loop {
            let place = places.reserve(1).await;
            let errand: Errand = peer.receive_within(FRAME_BYTES_MAX).await?;
            let (shard, outbox) = (self.clone(), outbox.clone());
            self.spawn(async move {
                let (id, count) = (errand.id, errand.partitions.len());
                let late = || Receipt { id, ..refusal(ErrorCode::REQUEST_TIMED_OUT, count) };
                let receipt = shard.runtime.timeout(WORK_TIME_MAX, shard.carry_out(errand)).await;
                outbox.push(receipt.unwrap_or_else(late), place);
            });
        }
    }
}
