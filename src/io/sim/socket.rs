//! Simulated TCP connections of clients. Bytes arrive late and in pieces, a small buffer holds the
//! sender back, and a reset loses whatever is on its way. There is no TLS.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use fastrand::Rng;

use crate::io::stream::advance;
use crate::io::sync::{Budget, Notify};
use crate::io::tls::Session;
use crate::io::{Accepted, Acceptor, ByteStream, Chunk, LocalFuture, Runtime};

/// How one connection behaves, in both directions.
#[derive(Clone, Copy, Debug)]
pub struct SocketProfile {
    /// The most that can have been sent and not read.
    pub buffer_bytes: usize,
    pub delay_max: Duration,
    /// The chance, from 0 to 1, that a read or a send moves fewer bytes than it could.
    pub short_chance: f64,
    /// The chance that a send resets the connection.
    pub reset_chance: f64,
}

/// The server's side of a simulated port. Dropping it closes the port.
#[derive(Default)]
pub struct Listener(Rc<Backlog>);

/// The clients' side of a simulated port.
pub struct Connector(Weak<Backlog>);

#[derive(Default)]
struct Backlog {
    waiting: RefCell<VecDeque<SocketEnd>>,
    arrived: Notify,
}

/// One end of a simulated connection, tied to no core. Dropping it closes the connection.
pub struct SocketEnd {
    connection: Arc<Mutex<Connection>>,
    /// The index of the pipe that it reads.
    side: usize,
}

/// One end of a simulated connection, in use.
pub struct Socket {
    end: SocketEnd,
    runtime: Rc<dyn Runtime>,
    wake_bytes: usize,
    deferral: Option<LocalFuture<()>>,
    next_arrival: Option<LocalFuture<()>>,
}

struct Connection {
    profile: SocketProfile,
    rng: Rng,
    pipes: [Pipe; 2],
    is_closed: bool,
    is_reset: bool,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// What is unread, with ascending times of arrival.
    packets: VecDeque<(Duration, Bytes)>,
    unread_bytes: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Listener {
    pub fn connector(&self) -> Connector {
        Connector(Rc::downgrade(&self.0))
    }
}

impl Acceptor for Listener {
    type Accepted = SocketEnd;

    async fn accept(&self) -> io::Result<(SocketEnd, SocketAddr)> {
        let Backlog { waiting, arrived } = &*self.0;
        arrived.until(|| !waiting.borrow().is_empty()).await;
        let end = waiting.borrow_mut().pop_front().expect("one has arrived");
        Ok((end, (Ipv4Addr::LOCALHOST, 0).into()))
    }
}

impl Connector {
    /// Connects a client that runs on `runtime`, which also seeds the connection's faults.
    pub fn connect(&self, runtime: &Rc<dyn Runtime>, profile: SocketProfile) -> io::Result<Socket> {
        assert!(profile.buffer_bytes > 0, "{profile:?} lets nothing through");
        let backlog = self.0.upgrade().ok_or(ErrorKind::ConnectionRefused)?;
        let connection = Arc::new(Mutex::new(Connection {
            profile,
            rng: Rng::with_seed(runtime.random()),
            pipes: Default::default(),
            is_closed: false,
            is_reset: false,
        }));
        let [client, server] =
            [0, 1].map(|side| SocketEnd { connection: connection.clone(), side });
        backlog.waiting.borrow_mut().push_back(server);
        backlog.arrived.notify();
        client.open(runtime, None)
    }
}

impl SocketEnd {
    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Accepted for SocketEnd {
    type Stream = Socket;

    fn open(self, runtime: &Rc<dyn Runtime>, tls: Option<Box<Session>>) -> io::Result<Socket> {
        assert!(tls.is_none(), "a simulated socket has no TLS");
        let runtime = runtime.clone();
        Ok(Socket { end: self, runtime, wake_bytes: 1, deferral: None, next_arrival: None })
    }
}

impl Drop for SocketEnd {
    fn drop(&mut self) {
        let mut connection = self.lock();
        connection.is_closed = true;
        connection.wake_all();
    }
}

impl Connection {
    fn wake_all(&mut self) {
        let wakers = self.pipes.iter_mut().flat_map(|it| [it.reader.take(), it.writer.take()]);
        wakers.flatten().for_each(Waker::wake);
    }

    /// How many of `bytes` one call moves. Cuts within the first few bytes find the most faults.
    fn shorten(&mut self, bytes: usize) -> usize {
        if bytes == 0 || self.rng.f64() >= self.profile.short_chance {
            return bytes;
        }
        let most = if self.rng.bool() { bytes.min(16) } else { bytes };
        self.rng.usize(1..=most)
    }
}

impl Pipe {
    fn arrived_bytes(&self, now: Duration) -> usize {
        self.packets.iter().take_while(|(due, _)| *due <= now).map(|(_, it)| it.len()).sum()
    }

    fn next_arrival(&self, now: Duration) -> Option<Duration> {
        self.packets.iter().map(|(due, _)| *due).find(|due| *due > now)
    }

    fn push(&mut self, due: Duration, bytes: Bytes) {
        let due = self.packets.back().map_or(due, |(last, _)| due.max(*last));
        self.unread_bytes += bytes.len();
        self.packets.push_back((due, bytes));
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn pop_into(&mut self, buffer: &mut BytesMut, mut len: usize) {
        self.unread_bytes -= len;
        while len > 0 {
            let (_, packet) = &mut self.packets[0];
            let step = packet.len().min(len);
            buffer.extend_from_slice(&packet[..step]);
            packet.advance(step);
            len -= step;
            self.packets.pop_front_if(|(_, packet)| packet.is_empty());
        }
        self.writer.take().into_iter().for_each(Waker::wake);
    }
}

impl ByteStream for Socket {
    fn count_tls_buffers_in(&mut self, _: &Rc<Budget>) {}

    fn poll_handshake(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn subject(&self) -> io::Result<Option<String>> {
        Ok(None)
    }

    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(deferral) = &mut self.deferral {
            ready!(deferral.as_mut().poll(context));
            self.deferral = None;
        }
        let (now, connection) = (self.runtime.now(), &mut *self.end.lock());
        let pipe = &mut connection.pipes[self.end.side];
        let next = pipe.next_arrival(now);
        if pipe.arrived_bytes(now) >= self.wake_bytes.min(connection.profile.buffer_bytes)
            || connection.is_reset
            || (connection.is_closed && next.is_none())
        {
            return Poll::Ready(Ok(()));
        }
        pipe.reader = Some(context.waker().clone());
        self.next_arrival = next.map(|due| self.runtime.sleep(due - now));
        self.next_arrival.as_mut().map_or(Poll::Pending, |it| it.as_mut().poll(context).map(Ok))
    }

    fn try_read(&mut self, buffer: &mut BytesMut, limit: usize) -> io::Result<Option<usize>> {
        let room = (buffer.capacity() - buffer.len()).min(limit);
        assert!(room > 0, "a read needs room");
        let (side, mut connection) = (self.end.side, self.end.lock());
        if connection.is_reset {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let arrived = connection.pipes[side].arrived_bytes(self.runtime.now());
        if arrived == 0 {
            let is_over = connection.is_closed && connection.pipes[side].packets.is_empty();
            return Ok(is_over.then_some(0));
        }
        let len = connection.shorten(arrived.min(room));
        connection.pipes[side].pop_into(buffer, len);
        Ok(Some(len))
    }

    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut VecDeque<Chunk>,
    ) -> Poll<io::Result<usize>> {
        let (side, connection) = (1 - self.end.side, &mut *self.end.lock());
        if connection.is_closed || connection.is_reset {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let SocketProfile { buffer_bytes, delay_max, reset_chance, .. } = connection.profile;
        let room @ 1.. = buffer_bytes - connection.pipes[side].unread_bytes else {
            connection.pipes[side].writer = Some(context.waker().clone());
            return Poll::Pending;
        };
        if connection.rng.f64() < reset_chance {
            connection.is_reset = true;
            connection.wake_all();
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let len = connection.shorten(room.min(queue.iter().map(Chunk::len).sum()));
        let due = self.runtime.now() + delay_max.mul_f64(connection.rng.f64());
        connection.pipes[side].push(due, copy_front(queue, len)?);
        advance(queue, len);
        Poll::Ready(Ok(len))
    }

    fn defer(&mut self) {
        self.deferral = Some(self.runtime.yield_now());
    }

    fn wake_for(&mut self, bytes: usize) -> io::Result<()> {
        self.wake_bytes = bytes.max(1);
        Ok(())
    }

    fn readable_bytes(&self) -> usize {
        self.end.lock().pipes[self.end.side].arrived_bytes(self.runtime.now())
    }

    fn unacknowledged_bytes(&self) -> usize {
        self.end.lock().pipes[1 - self.end.side].unread_bytes
    }

    fn peer_closed(&self) -> bool {
        let connection = self.end.lock();
        let has_all = connection.pipes[self.end.side].next_arrival(self.runtime.now()).is_none();
        connection.is_reset || (connection.is_closed && has_all)
    }
}

/// The first `len` bytes of `queue`. A slow client's replies may be in a real file.
fn copy_front(queue: &VecDeque<Chunk>, len: usize) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(len);
    for chunk in queue {
        let (start, step) = (bytes.len(), chunk.len().min(len - bytes.len()));
        match chunk {
            _ if start == len => break,
            Chunk::Memory(piece) => bytes.extend_from_slice(&piece[..step]),
            Chunk::File(range) => {
                bytes.resize(start + step, 0);
                let file = File::from(range.file.try_clone()?);
                file.read_exact_at(&mut bytes[start..], range.position)?;
            }
        }
    }
    Ok(bytes.into())
}
