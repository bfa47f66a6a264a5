//! One connection, as one task: it reads requests, starts them, and sends their replies in order.
//!
//! Produces and offset commits run many at a time. Any other request waits for those before it
//! and holds back those after it, which is the order that clients get from Kafka.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::api::{self, Class, Client};
use super::handshake;
use super::inbox::{Inbox, Progress};
use crate::io::net::Socket;
use crate::io::sync::{Permit, Reserve};
use crate::io::{Chunk, LocalFuture};

const IN_FLIGHT_MAX: usize = 512;
/// No request starts while this much of the replies is unsent.
const UNSENT_MAX_BYTES: usize = 256 << 10;
/// How often a connection that holds memory and makes no progress is looked at.
const PATROL: Duration = Duration::from_millis(500);
/// While others wait for memory, a client that holds some must move this much between patrols.
const CONTENDED_PROGRESS_BYTES: usize = 64 << 10;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Close {
    #[error("the client closed it")]
    ByPeer,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("{0}")]
    BadRequest(String),
    #[error("the client was too slow to {0}")]
    TooSlow(&'static str),
    #[error("it was not authenticated: {0}")]
    Unauthenticated(String),
}

struct InFlight {
    /// Encodes the reply when it resolves, which is why only the oldest is polled.
    reply: LocalFuture<Result<(), Close>>,
    class: Class,
    key: i16,
    started_at: Duration,
    _memory: Option<Permit>,
}

struct Connection {
    client: Rc<Client>,
    socket: Socket,
    inbox: Inbox,
    in_flight: VecDeque<InFlight>,
    /// The key and start of requests that have been answered since the clock was last read.
    untimed: SmallVec<[(i16, Duration); 8]>,
    /// The queue for reply memory that a request with a large reply goes through first.
    gate: Option<Reserve>,
    admitted: bool,
    outbox: VecDeque<Chunk>,
    unsent_bytes: usize,
    unsent_memory: Permit,
    /// Set when no more requests will be read. Those in flight still finish.
    closing: Option<Close>,
    timer: Option<(Duration, LocalFuture<()>)>,
    /// Set while the client is paused for its quota.
    pause: Option<LocalFuture<()>>,
    active_at: Duration,
    sent_bytes: usize,
    /// The bytes sent and the bytes of the current frame, at the last patrol that found any due.
    patrolled: (Option<usize>, Option<Progress>),
}

pub async fn serve(client: Rc<Client>, stream: TcpStream) {
    let tls = client.gate.tls.as_ref().map(|certificates| certificates.accept()).transpose();
    let Ok(mut socket) = tls.and_then(|tls| Socket::new(stream, tls)) else { return };
    // Boxed, so that the state of a login does not weigh on the connection for life.
    match Box::pin(handshake::admit(&client, &mut socket)).await {
        Ok(principal) => client.set_principal(principal),
        Err(close) => return report(&client, close),
    }
    let shard = &client.shard;
    let mut connection = Connection {
        socket,
        inbox: Inbox::default(),
        in_flight: VecDeque::new(),
        untimed: SmallVec::new(),
        gate: None,
        admitted: false,
        outbox: VecDeque::new(),
        unsent_bytes: 0,
        unsent_memory: shard.memory.replies.take(0),
        closing: None,
        timer: None,
        active_at: shard.runtime.now(),
        sent_bytes: 0,
        patrolled: (None, None),
        pause: None,
        client: client.clone(),
    };
    let close = poll_fn(|context| connection.poll(context)).await;
    connection.read_clock();
    report(&client, close);
    // The socket closes now, but unfinished writes keep their memory until they are done.
    let Connection { in_flight, .. } = { connection };
    for request in in_flight.into_iter().filter(|request| request.class != Class::Parks) {
        let _ = request.reply.await;
    }
}

fn report(Client { shard, peer, .. }: &Client, close: Close) {
    match close {
        Close::BadRequest(_) | Close::TooSlow(_) | Close::Unauthenticated(_) => {
            shard.requests.borrow_mut().dropped_connections += 1;
            tracing::info!(%peer, "closed a connection: {close}")
        }
        _ => tracing::debug!(%peer, "closed a connection: {close}"),
    }
}

impl Connection {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Close> {
        match self.advance(context) {
            Ok(()) => Poll::Pending,
            Err(close) => Poll::Ready(close),
        }
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Result<(), Close> {
        let mut active = false;
        loop {
            let mut progress = self.finish_requests(context)?;
            progress |= self.send(context)?;
            while self.closing.is_none() {
                match self.start_request(context) {
                    Poll::Ready(Ok(())) => progress = true,
                    Poll::Ready(Err(close)) => self.closing = Some(close),
                    Poll::Pending => break,
                }
            }
            if !progress {
                break;
            }
            active = true;
        }
        let awaited = self.in_flight.iter().any(|request| request.class != Class::Parks);
        if let Some(close) = self.closing.take_if(|_| !awaited && self.outbox.is_empty()) {
            return Err(close);
        }
        self.keep_time(context, active)
    }

    fn start_request(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Close>> {
        let shard = &self.client.shard;
        if let Some(pause) = self.client.take_pause() {
            self.pause = Some(pause);
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(context));
            self.pause = None;
        }
        let key = ready!(self.inbox.poll_key(context, &mut self.socket, shard))?;
        let class = Class::of(key);
        let follows = |last: &InFlight| last.class == Class::Pipelined && class == Class::Pipelined;
        let started = self.inbox.progress().is_some() || self.inbox.is_waiting_for_memory();
        let crowded = self.in_flight.len() >= IN_FLIGHT_MAX || self.unsent_bytes > UNSENT_MAX_BYTES;
        if !started && (crowded || !self.in_flight.back().is_none_or(follows)) {
            return Poll::Pending;
        }
        if !self.admitted && matches!(class, Class::Bulky | Class::Parks) {
            self.unsent_memory.resize(0);
            let gate = self.gate.get_or_insert_with(|| shard.memory.replies.reserve(1));
            drop(ready!(Pin::new(gate).poll(context)));
            (self.gate, self.admitted) = (None, true);
        }
        let (frame, mut memory) = ready!(self.inbox.poll_frame(context, &mut self.socket, shard))?;
        self.admitted = false;
        let started_at = self.read_clock();
        let reply = api::start(&self.client, frame, &mut memory)?;
        // What a parked request keeps is charged to the fetches' or the groups' share.
        self.in_flight.push_back(InFlight {
            reply,
            class,
            key,
            started_at,
            _memory: (class != Class::Parks).then_some(memory),
        });
        Poll::Ready(Ok(()))
    }

    fn finish_requests(&mut self, context: &mut Context<'_>) -> Result<bool, Close> {
        let mut finished = false;
        while let Some(Poll::Ready(result)) =
            self.in_flight.front_mut().map(|oldest| oldest.reply.as_mut().poll(context))
        {
            let InFlight { key, started_at, .. } =
                self.in_flight.pop_front().expect("it was just polled");
            if self.untimed.len() == self.untimed.inline_size() {
                self.read_clock();
            }
            self.untimed.push((key, started_at));
            let error = self.client.encoder.borrow_mut().take_error();
            if !error.is_ok() {
                self.client.shard.requests.borrow_mut().count_error(key, error);
            }
            finished = true;
            result?;
        }
        let mut encoder = self.client.encoder.borrow_mut();
        if !encoder.is_empty() {
            self.unsent_bytes += encoder.len();
            encoder.drain_into(&mut self.outbox);
        }
        Ok(finished)
    }

    /// Answered requests are timed by the next reading that the connection needs anyway.
    fn read_clock(&mut self) -> Duration {
        let shard = &self.client.shard;
        let now = shard.runtime.now();
        for (key, started_at) in self.untimed.drain(..) {
            shard.requests.borrow_mut().count(key, now - started_at);
        }
        now
    }

    fn send(&mut self, context: &mut Context<'_>) -> Result<bool, Close> {
        let before = self.sent_bytes;
        while !self.outbox.is_empty() {
            let Poll::Ready(sent) = self.socket.poll_send(context, &mut self.outbox)? else {
                break;
            };
            self.unsent_bytes -= sent;
            self.sent_bytes += sent;
        }
        if self.gate.is_none() && (self.sent_bytes != before || self.unsent_memory.amount() == 0) {
            let in_memory = self.outbox.iter().filter(|chunk| matches!(chunk, Chunk::Memory(_)));
            self.unsent_memory.resize(in_memory.map(Chunk::len).sum());
        }
        Ok(self.sent_bytes != before)
    }

    /// One timer serves every deadline, and is set again only when it fires or is too far off.
    fn keep_time(&mut self, context: &mut Context<'_>, active: bool) -> Result<(), Close> {
        let (client, now) = (self.client.clone(), self.read_clock());
        if active {
            self.active_at = now;
        }
        loop {
            let watched =
                !self.outbox.is_empty() || self.inbox.progress().is_some() || self.pause.is_some();
            let idle = client.shard.settings().connections_max_idle;
            let wait = if watched {
                PATROL
            } else {
                (self.active_at + idle).saturating_sub(now).max(PATROL)
            };
            if self.timer.as_ref().is_none_or(|(due, _)| watched && *due > now + PATROL) {
                self.timer = Some((now + wait, client.shard.runtime.sleep(wait)));
            }
            if self
                .timer
                .as_mut()
                .is_some_and(|(_, sleep)| sleep.as_mut().poll(context).is_pending())
            {
                return Ok(());
            }
            self.timer = None;
            self.patrol(now)?;
        }
    }

    fn patrol(&mut self, now: Duration) -> Result<(), Close> {
        let shard = self.client.shard.clone();
        let (settings, memory) = (shard.settings(), &shard.memory);
        let (sending, reading) =
            ((!self.outbox.is_empty()).then_some(self.sent_bytes), self.inbox.progress());
        let (was_sending, was_reading) = std::mem::replace(&mut self.patrolled, (sending, reading));
        let still = now - self.active_at;
        if let Some((since, bytes)) = reading {
            let was_bytes = was_reading.filter(|was| was.0 == since).and_then(|was| was.1);
            let crawling =
                bytes.zip(was_bytes).is_some_and(|(now, was)| now - was < CONTENDED_PROGRESS_BYTES);
            if now - since > settings.socket_request_timeout
                || (crawling && self.inbox.is_in_the_way())
            {
                return Err(Close::TooSlow("send a request"));
            }
        }
        if let (Some(sent), Some(was_sent)) = (sending, was_sending) {
            let crawling =
                sent - was_sent < CONTENDED_PROGRESS_BYTES && self.unsent_memory.amount() > 0;
            if still > settings.socket_request_timeout
                || (crawling && memory.replies.is_contended())
            {
                return Err(Close::TooSlow("take a reply"));
            }
            if crawling && (PATROL..3 * PATROL).contains(&still) {
                self.detach_outbox();
            }
        }
        // Nothing reads a paused connection, so its client's leaving would go unnoticed.
        let is_forgotten = self.pause.is_some() && self.in_flight.is_empty() && sending.is_none();
        if is_forgotten && self.socket.peer_closed() && !self.inbox.has_unread(&self.socket) {
            return Err(Close::ByPeer);
        }
        match self.in_flight.is_empty() && !self.inbox.is_waiting_for_memory() {
            true if still >= settings.connections_max_idle => Err(Close::Idle),
            false if self.socket.peer_closed() && still >= settings.connections_max_idle => {
                Err(Close::ByPeer)
            }
            _ => Ok(()),
        }
    }

    /// Copies what a slow reader has yet to take, so that it keeps no larger buffer alive.
    fn detach_outbox(&mut self) {
        for chunk in &mut self.outbox {
            if let Chunk::Memory(bytes) = chunk {
                *bytes = Bytes::copy_from_slice(bytes);
            }
        }
    }
}
