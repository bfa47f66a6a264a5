//! One port for both clients and other nodes, for a broker whose settings give it no other.
//!
//! A node sends [`PREAMBLE`] before anything else, even TLS. No Kafka request begins so, since its
//! length would be negative.

use std::cell::Cell;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::mailbox::Mailbox;
use super::net::Listener;
use super::reactor::Reactor;
use super::ring::Ring;
use super::{Acceptor, Op};

/// What follows `HOST:PORT` in the address of a node on such a port.
pub const ADDRESS_SUFFIX: &str = "/shared";
pub(super) const PREAMBLE: u8 = 0xff;
/// A connection that has been silent for this long is taken for a client's.
const PATIENCE: Duration = Duration::from_millis(250);
const UNSORTED_MAX: usize = 32;

type Arrival = (TcpStream, SocketAddr);

/// Where the clients' connections go. Until it is opened, they are closed.
#[derive(Clone, Default)]
pub struct ClientSide(Arc<OnceLock<Mailbox<Arrival>>>);

impl ClientSide {
    pub fn open(&self) -> io::Result<()> {
        let _ = self.0.set(Mailbox::between_threads()?);
        Ok(())
    }
}

impl Acceptor for ClientSide {
    type Accepted = TcpStream;

    async fn accept(&self) -> io::Result<Arrival> {
        Ok(self.0.get().ok_or(io::ErrorKind::NotConnected)?.receive().await)
    }
}

/// Accepts for both, on the first core.
pub(super) struct SharedPort {
    listener: Listener,
    clients: ClientSide,
    unsorted: Cell<FuturesUnordered<Op<(Arrival, bool)>>>,
}

impl SharedPort {
    pub fn new(listener: TcpListener, clients: ClientSide) -> Self {
        Self { listener: Listener::new(listener), clients, unsorted: Cell::default() }
    }

    /// The next node's connection. Clients are passed on only while this is awaited.
    pub async fn accept_node(&self) -> io::Result<TcpStream> {
        let mut unsorted = self.unsorted.take();
        let outcome = loop {
            let event = match unsorted.len() {
                0 => Either::Left(self.listener.accept().await),
                UNSORTED_MAX => Either::Right(unsorted.next().await),
                _ => match select(unsorted.next(), pin!(self.listener.accept())).await {
                    Either::Left((sorted, _)) => Either::Right(sorted),
                    Either::Right((accepted, _)) => Either::Left(accepted),
                },
            };
            match event {
                Either::Left(Ok(arrival)) => unsorted.push(Box::pin(sort(arrival))),
                Either::Left(Err(error)) => break Err(error),
                Either::Right(Some(Ok(((stream, _), true)))) => break Ok(stream),
                Either::Right(Some(Ok((arrival, false)))) => {
                    if let Some(clients) = self.clients.0.get() {
                        clients.send(arrival);
                    }
                }
                Either::Right(_) => {}
            }
        };
        self.unsorted.set(unsorted);
        outcome
    }
}

/// Says whether it is a node's, and if so takes the preamble off.
async fn sort((mut stream, peer): Arrival) -> io::Result<(Arrival, bool)> {
    stream.set_nonblocking(true)?;
    let readable = Ring::current().readiness(&Rc::new(stream.try_clone()?), libc::POLLIN);
    select(readable, pin!(Reactor::current().sleep(PATIENCE))).await;
    let mut first = [0];
    let is_node = stream.peek(&mut first).is_ok() && first == [PREAMBLE];
    if is_node {
        stream.read_exact(&mut first)?;
    }
    Ok(((stream, peer), is_node))
}
