//! One connection, as one task: it reads requests, starts them, and sends their replies in order.
//!
//! Produces and offset commits run many at a time. Any other request waits for those before it
//! and holds back those after it, which is the order that clients get from Kafka.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;

use super::api::{self, Class, Client};
use super::handshake;
use super::inbox::Inbox;
use super::logins::ClusterLogin;
use super::outbox::Outbox;
use crate::io::sync::{Permit, Reserve};
use crate::io::{Accepted, ByteStream, LocalFuture};
use crate::protocol::ApiKey;

const IN_FLIGHT_MAX: usize = 512;
/// No request starts while this much of the replies is unsent.
const UNSENT_MAX_BYTES: usize = 256 << 10;
/// How often a connection that waits for its client is looked at.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a client may make no progress while others wait for memory that no file can take over.
const CONTENDED_STALL_MAX: Duration = Duration::from_secs(5);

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
    #[error("its user was deleted, or has another password")]
    Revoked,
}

/// Tells for how long a client has made no progress.
#[derive(Default)]
struct Stall(Option<((usize, usize), Duration)>);

impl Stall {
    /// `progress` is `None` while nothing is expected of the client.
    fn observe(&mut self, progress: Option<(usize, usize)>, now: Duration) -> Option<Duration> {
        self.0.take_if(|(known, _)| Some(*known) != progress);
        Some(now - self.0.get_or_insert((progress?, now)).1)
    }
}

struct InFlight {
    /// Encodes the reply when it resolves, which is why only the oldest is polled.
    reply: LocalFuture<Result<(), Close>>,
    class: Class,
    key: i16,
    started_at: Duration,
    _memory: Option<Permit>,
}

struct Connection<S> {
    client: Rc<Client>,
    socket: S,
    inbox: Inbox,
    in_flight: VecDeque<InFlight>,
    /// The key and start of requests that have been answered since the clock was last read.
    untimed: SmallVec<[(i16, Duration); 8]>,
    /// The queue for reply memory that a request with a large reply goes through first.
    reply_memory: Option<Reserve>,
    admitted: bool,
    outbox: Outbox,
    login: Option<Box<ClusterLogin>>,
    /// Set when no more requests will be read. Those in flight still finish.
    closing: Option<Close>,
    timer: Option<(Duration, LocalFuture<()>)>,
    /// Set while the client is paused for its quota.
    pause: Option<LocalFuture<()>>,
    active_at: Duration,
    request_stall: Stall,
    reply_stall: Stall,
}

pub async fn serve(client: Rc<Client>, accepted: impl Accepted) {
    let tls = client.gate.tls.as_ref().map(|certificates| certificates.accept()).transpose();
    let Ok(mut socket) = tls.and_then(|tls| accepted.open(&client.shard.runtime, tls)) else {
        return;
    };
    socket.count_tls_buffers_in(&client.shard.memory.tls);
    // Boxed, so that the state of a login does not weigh on the connection for life.
    let (principal, login) = match Box::pin(handshake::admit(&client, &mut socket)).await {
        Ok(admitted) => admitted,
        Err(close) => return report(&client, close),
    };
    client.set_principal(principal);
    let shard = &client.shard;
    let mut connection = Connection {
        socket,
        inbox: Inbox::default(),
        in_flight: VecDeque::new(),
        untimed: SmallVec::new(),
        reply_memory: None,
        admitted: false,
        outbox: Outbox::new(shard),
        login,
        closing: None,
        timer: None,
        active_at: shard.runtime.now(),
        request_stall: Stall::default(),
        reply_stall: Stall::default(),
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
        Close::Revoked => tracing::info!(%peer, "closed a connection: {close}"),
        _ => tracing::debug!(%peer, "closed a connection: {close}"),
    }
}

impl<S: ByteStream> Connection<S> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Close> {
        let began = self.client.has_quotas().then(|| self.client.shard.runtime.now());
        let advanced = self.advance(context);
        began.inspect(|began| self.client.charge_time(self.client.shard.runtime.now() - *began));
        match advanced {
            Ok(()) => Poll::Pending,
            Err(close) => Poll::Ready(close),
        }
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Result<(), Close> {
        self.check_login(context);
        self.client.pace.begin_turn();
        let mut active = false;
        loop {
            let mut progress = self.finish_requests(context)?;
            let encoder = &self.client.encoder;
            progress |= self.outbox.send(context, &mut encoder.borrow_mut(), &mut self.socket)?;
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

    /// A user may have changed its own password, so what it has asked for before is still answered.
    /// A parked request is not, since its answer would be news from after the change.
    fn check_login(&mut self, context: &Context<'_>) {
        if self.login.take_if(|login| login.is_revoked(context, &self.client.shard)).is_some() {
            self.in_flight.retain(|request| request.class != Class::Parks);
            // Nothing polls its places in the queues for memory again, so it must give them up.
            (self.inbox, self.reply_memory) = (Inbox::default(), None);
            self.closing = Some(Close::Revoked);
        }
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
        ready!(self.client.pace.poll_ready(context, &*shard.runtime));
        if self.client.pace.is_over() {
            return Poll::Ready(Err(Close::BadRequest("its last produce expanded too far".into())));
        }
        let key = ready!(self.inbox.poll_key(context, &mut self.socket, shard))?;
        let class = Class::of(key);
        let follows = |last: &InFlight| last.class == Class::Pipelined && class == Class::Pipelined;
        let started = self.inbox.has_begun_frame();
        let crowded =
            self.in_flight.len() >= IN_FLIGHT_MAX || self.outbox.unsent_bytes() > UNSENT_MAX_BYTES;
        if !started && (crowded || !self.in_flight.back().is_none_or(follows)) {
            return Poll::Pending;
        }
        if !started && !self.client.session.admits(key, &*shard.runtime) {
            return Poll::Ready(Err(Close::Unauthenticated("its session has ended".into())));
        }
        if !started && key == ApiKey::Produce as i16 && self.client.has_quotas() {
            let client_id = ready!(self.inbox.poll_client_id(context, &mut self.socket, shard))?;
            if self.client.pauses_before_produce(client_id) {
                return Poll::Ready(Ok(()));
            }
        }
        if !self.admitted && matches!(class, Class::Bulky | Class::Parks) {
            let reserve = self.reply_memory.get_or_insert_with(|| shard.memory.replies.reserve(1));
            drop(ready!(Pin::new(reserve).poll(context)));
            (self.reply_memory, self.admitted) = (None, true);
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
            if !error.is_ok() || result.is_err() {
                self.client.denial.log(&self.client, key);
            } else if self.in_flight.is_empty() {
                self.client.denial.forget();
            }
            finished = true;
            result?;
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

    /// One timer serves every deadline, and is set again only when it fires or is too far off.
    fn keep_time(&mut self, context: &mut Context<'_>, active: bool) -> Result<(), Close> {
        let (client, now) = (self.client.clone(), self.read_clock());
        if active {
            self.active_at = now;
        }
        self.outbox.note_time(now);
        loop {
            let watched =
                !self.outbox.is_empty() || self.inbox.awaits_client() || self.pause.is_some();
            let idle = client.shard.settings().connections_max_idle;
            let wait = if watched {
                CHECK_INTERVAL
            } else {
                (self.active_at + idle).saturating_sub(now).max(CHECK_INTERVAL)
            };
            if self.timer.as_ref().is_none_or(|(due, _)| watched && *due > now + CHECK_INTERVAL) {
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
            self.check_client(now)?;
            // The check may have begun a spill, which only the next turn starts.
            context.waker().wake_by_ref();
        }
    }

    fn check_client(&mut self, now: Duration) -> Result<(), Close> {
        let shard = self.client.shard.clone();
        let settings = shard.settings();
        let (timeout, max_idle) = (settings.socket_request_timeout, settings.connections_max_idle);
        let is_stalled = |stall: Option<Duration>, is_in_the_way: bool| {
            stall.is_some_and(|it| it > timeout || (is_in_the_way && it > CONTENDED_STALL_MAX))
        };
        let request = self.request_stall.observe(self.inbox.progress(&self.socket), now);
        let in_the_way = self.inbox.time_in_the_way(now);
        if is_stalled(request, in_the_way.is_some()) || in_the_way > Some(timeout) {
            return Err(Close::TooSlow("send a request"));
        }
        let reply = self.reply_stall.observe(self.outbox.progress(&self.socket), now);
        if is_stalled(reply, self.outbox.is_in_the_way()) {
            return Err(Close::TooSlow("take a reply"));
        }
        if [request, reply].contains(&Some(Duration::ZERO)) {
            self.active_at = now;
        }
        self.inbox.release_memory(&self.client, now);
        self.outbox.release_memory(&self.client, now);
        // Nothing reads a paused connection, so its client's leaving would go unnoticed.
        let is_forgotten = self.pause.is_some() && self.in_flight.is_empty() && reply.is_none();
        if is_forgotten && self.socket.peer_closed() && !self.inbox.has_unread(&self.socket) {
            return Err(Close::ByPeer);
        }
        let is_idle = now - self.active_at >= max_idle;
        match self.in_flight.is_empty() && !self.inbox.is_waiting_for_broker() {
            true if is_idle => Err(Close::Idle),
            false if is_idle && self.socket.peer_closed() => Err(Close::ByPeer),
            _ => Ok(()),
        }
    }
}
