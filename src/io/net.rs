//! TCP sockets. Data moves by non-blocking calls, and the ring says when to make them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use smallvec::SmallVec;
use socket2::{Domain, SockRef, Type};

use super::ring::{Readiness, Ring};
use super::stream::advance;
use super::sync::{Budget, Permit};
use super::tls::Session;
use super::{Accepted, Acceptor, ByteStream, Chunk, FileRange, Op, Runtime, check, residency};

/// The most of a file that is checked for residency, or read in, at a time.
const FILE_STEP_BYTES: usize = 4 << 20;
/// A socket lets the rest of its core have a turn after sending this much.
const TURN_BYTES: usize = 512 << 10;
const VECTORS_MAX: usize = 128;

/// Binds without SO_REUSEPORT, so that a second broker on the port is refused.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

/// A listening TCP socket, on the core that accepts from it.
pub struct Listener(Rc<TcpListener>);

impl Listener {
    pub fn new(listener: TcpListener) -> Self {
        Self(Rc::new(listener))
    }
}

impl Acceptor for Listener {
    type Accepted = TcpStream;

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            match self.0.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Ring::current().readiness(&self.0, libc::POLLIN).await?
                }
                result => return result,
            }
        }
    }
}

impl Accepted for TcpStream {
    type Stream = Socket;

    fn open(self, _: &Rc<dyn Runtime>, tls: Option<Box<Session>>) -> io::Result<Socket> {
        Socket::new(self, tls)
    }
}

/// A TCP connection, on the core that serves it.
pub struct Socket {
    stream: Rc<TcpStream>,
    readable: Option<Readiness<TcpStream>>,
    /// Set while the socket's buffer is full.
    writable: Option<Readiness<TcpStream>>,
    /// Whether the last read filled its buffer, so that another is worth a try without a poll.
    more_to_read: bool,
    /// How much of the file range at the front of the queue is known to be in the page cache.
    resident_bytes: usize,
    warming: Option<Op<usize>>,
    turn_bytes: usize,
    tls: Option<Box<Session>>,
    tls_memory: Option<Permit>,
}

impl Socket {
    /// With `tls`, [`Socket::poll_handshake`] comes before any other use.
    pub fn new(stream: TcpStream, tls: Option<Box<Session>>) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_keepalive(true)?;
        Ok(Self {
            stream: Rc::new(stream),
            readable: None,
            writable: None,
            more_to_read: true,
            resident_bytes: 0,
            warming: None,
            turn_bytes: 0,
            tls,
            tls_memory: None,
        })
    }

    /// Comes before and after each use of the session.
    fn count_tls_buffers(&mut self) {
        if let (Some(tls), Some(memory)) = (&mut self.tls, &mut self.tls_memory) {
            memory.resize(tls.buffered_bytes());
            tls.set_frugal(memory.is_contended());
        }
    }

    fn poll_writable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(writable) = &mut self.writable else { return Poll::Ready(Ok(())) };
        let result = ready!(Pin::new(writable).poll(context));
        self.writable = None;
        Poll::Ready(result.map(drop))
    }

    /// Makes sure that `sendfile` will not wait for the disk, nor send what has not been verified.
    fn poll_resident(
        &mut self,
        context: &mut Context<'_>,
        range: &FileRange,
    ) -> Poll<io::Result<()>> {
        if self.resident_bytes == 0 && self.warming.is_none() {
            let step = FileRange { len: range.len.min(FILE_STEP_BYTES), ..range.clone() };
            let is_resident = residency::is_resident(&step);
            let fresh_bytes = step.recheck.as_ref().map_or(step.len, |it| it.fresh_bytes(&step));
            match step.recheck.clone() {
                _ if is_resident && fresh_bytes > 0 => self.resident_bytes = fresh_bytes,
                Some(recheck) => self.warming = Some(recheck.renew(step, is_resident)),
                None => self.warming = Some(residency::read_in(step)),
            }
        }
        if let Some(warming) = &mut self.warming {
            let warmed = ready!(warming.as_mut().poll(context));
            self.warming = None;
            self.resident_bytes = warmed?;
        }
        Poll::Ready(Ok(()))
    }

    fn send_file(&mut self, range: &FileRange) -> io::Result<usize> {
        let step = FileRange { len: self.resident_bytes, ..range.clone() };
        let result = match &mut self.tls {
            None => residency::send_file(
                self.stream.as_raw_fd(),
                &FileRange { len: step.len.min(TURN_BYTES), ..step.clone() },
            ),
            Some(tls) if tls.is_mid_write() => tls.write(&self.stream, &[]),
            Some(tls) => {
                let plain = residency::copy(&step, tls.step_bytes())?;
                tls.write(&self.stream, &[IoSlice::new(&plain)])
            }
        };
        // After a wait for a slow reader, the pages may have been evicted.
        self.resident_bytes = result.as_ref().map_or(0, |sent| step.len.saturating_sub(*sent));
        result
    }

    fn send_memory(&mut self, queue: &VecDeque<Chunk>) -> io::Result<usize> {
        let slices = queue.iter().take(VECTORS_MAX).map_while(|chunk| match chunk {
            Chunk::Memory(bytes) => Some(&bytes[..]),
            Chunk::File(_) => None,
        });
        if let Some(tls) = &mut self.tls {
            return tls
                .write(&self.stream, &slices.map(IoSlice::new).collect::<SmallVec<[_; 16]>>());
        }
        let mut room = TURN_BYTES;
        let within_turn = slices.map_while(|bytes| {
            let part = (room > 0).then(|| &bytes[..bytes.len().min(room)])?;
            room -= part.len();
            Some(IoSlice::new(part))
        });
        let slices: SmallVec<[_; 16]> = within_turn.collect();
        let more = if slices.len() < queue.len() { libc::MSG_MORE } else { 0 };
        let socket = SockRef::from(&*self.stream);
        socket.send_vectored_with_flags(&slices, libc::MSG_NOSIGNAL | more)
    }

    /// What makes the same connection on any core. This socket is then fit only to be dropped.
    pub fn hand_over(&mut self) -> io::Result<(TcpStream, Option<Box<Session>>)> {
        Ok((self.stream.try_clone()?, self.tls.take()))
    }
}

impl ByteStream for Socket {
    fn count_tls_buffers_in(&mut self, budget: &Rc<Budget>) {
        self.tls_memory = self.tls.as_ref().map(|_| budget.take(0));
    }

    fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.count_tls_buffers();
        while let Some(tls) = &mut self.tls {
            let (shaken, has_unsent) = (tls.shake_hands(&self.stream), tls.is_waiting_to_write());
            self.count_tls_buffers();
            match shaken {
                Err(error) if retriable(&error) && has_unsent => {
                    self.writable.get_or_insert_with(|| {
                        Ring::current().readiness(&self.stream, libc::POLLOUT)
                    });
                    ready!(self.poll_writable(context))?;
                }
                Err(error) if retriable(&error) => {
                    self.more_to_read = false;
                    ready!(self.poll_readable(context))?;
                }
                outcome => return Poll::Ready(outcome),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn subject(&self) -> io::Result<Option<String>> {
        self.tls.as_ref().map_or(Ok(None), |tls| tls.subject())
    }

    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.more_to_read && self.tls.as_ref().is_some_and(|tls| tls.has_unread()) {
            // The kernel will not announce what the session has already taken from it.
            self.more_to_read = true;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !self.more_to_read {
            let wait = || Ring::current().readiness(&self.stream, libc::POLLIN);
            let result = ready!(Pin::new(self.readable.get_or_insert_with(wait)).poll(context));
            (self.readable, self.more_to_read) = (None, true);
            result?;
        }
        Poll::Ready(Ok(()))
    }

    fn try_read(&mut self, buffer: &mut BytesMut, limit: usize) -> io::Result<Option<usize>> {
        let len = (buffer.capacity() - buffer.len()).min(limit);
        assert!(len > 0, "a read needs room");
        self.count_tls_buffers();
        let result = match &mut self.tls {
            Some(tls) => tls.read(&self.stream, len, |plain| buffer.extend_from_slice(plain)),
            None => {
                let received =
                    SockRef::from(&*self.stream).recv(&mut buffer.spare_capacity_mut()[..len]);
                // SAFETY: the kernel has set that many more bytes.
                received.inspect(|read| unsafe { buffer.set_len(buffer.len() + read) })
            }
        };
        self.count_tls_buffers();
        self.more_to_read = matches!(result, Ok(read) if read == len || self.tls.is_some());
        match result {
            Err(error) if retriable(&error) => Ok(None),
            result => result.map(Some),
        }
    }

    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut VecDeque<Chunk>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_writable(context))?;
            self.count_tls_buffers();
            let result = match queue.front() {
                Some(Chunk::File(range)) if range.len > 0 => {
                    ready!(self.poll_resident(context, range))?;
                    self.send_file(range)
                }
                _ => self.send_memory(queue),
            };
            self.count_tls_buffers();
            match result {
                Ok(sent) => {
                    advance(queue, sent);
                    self.turn_bytes = if queue.is_empty() { 0 } else { self.turn_bytes + sent };
                    if self.turn_bytes >= TURN_BYTES {
                        // This wait too is as long as the reader likes.
                        (self.turn_bytes, self.resident_bytes) = (0, 0);
                        self.writable =
                            Some(Ring::current().readiness(&self.stream, libc::POLLOUT));
                    }
                    return Poll::Ready(Ok(sent));
                }
                Err(error) if retriable(&error) => {
                    self.writable = Some(Ring::current().readiness(&self.stream, libc::POLLOUT));
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }

    fn defer(&mut self) {
        self.more_to_read = false;
    }

    fn wake_for(&mut self, bytes: usize) -> io::Result<()> {
        if self.tls.is_some() {
            return Ok(());
        }
        let (fd, bytes) = (self.stream.as_raw_fd(), bytes as libc::c_int);
        let (value, len) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: the call reads one live integer.
        check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) }
            as isize)
        .map(drop)
    }

    fn readable_bytes(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the call writes one live integer.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::FIONREAD, &mut bytes) };
        bytes as usize
    }

    fn unacknowledged_bytes(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the call writes one live integer.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    fn peer_closed(&self) -> bool {
        let events = libc::POLLRDHUP;
        let mut entry = libc::pollfd { fd: self.stream.as_raw_fd(), events, revents: 0 };
        // SAFETY: the call reads and writes one live `pollfd`, and does not wait.
        check(unsafe { libc::poll(&mut entry, 1, 0) } as isize).is_ok_and(|ready| ready > 0)
    }
}

fn retriable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
