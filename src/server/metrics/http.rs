//! Serves one GET a connection, on a thread of its own, with a bound on the number of connections,
//! the size of a request and the time that either direction may take.
//!
//! `ureq_proto` reads the requests. The sockets stay here because the servers that need no Tokio
//! (`tiny_http`, `oxhttp`, `astra`) put no deadline on a whole request, so a client that sends a
//! byte at a time could keep its place for ever.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use ureq_proto::Error::HttpParseTooManyHeaders;
use ureq_proto::http::{Method, StatusCode};
use ureq_proto::parser::try_parse_request;

use crate::client::Stream;
use crate::io::tls::Certificates;

pub const CONNECTIONS_MAX: usize = 32;
const REQUEST_MAX_BYTES: usize = 8 << 10;
const REQUEST_HEADERS_MAX: usize = 64;
const REQUEST_TIME_MAX: Duration = Duration::from_secs(2);
const RESPONSE_TIME_MAX: Duration = Duration::from_secs(15);

/// A reply, whole and in memory.
pub struct Response {
    status: StatusCode,
    content_type: &'static str,
    body: String,
    _slot: Option<Slot>,
}

impl Response {
    pub fn text(status: StatusCode, text: impl Into<String>) -> Self {
        let body = text.into() + "\n";
        Self { status, content_type: "text/plain; charset=utf-8", body, _slot: None }
    }

    /// It keeps the slot until it has been sent.
    pub fn large(content_type: &'static str, body: String, slot: Slot) -> Self {
        Self { status: StatusCode::OK, content_type, body, _slot: Some(slot) }
    }

    fn send(&self, stream: &mut TimedStream, with_body: bool) -> io::Result<()> {
        let Self { status, content_type, body, .. } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.deadline = Instant::now() + RESPONSE_TIME_MAX;
        stream.write_all(head.as_bytes())?;
        stream.write_all(if with_body { body.as_bytes() } else { &[] })?;
        stream.stream.socket.shutdown(Shutdown::Write)
    }
}

/// A connection on which nothing waits past a deadline, however its other end spreads its bytes.
struct TimedStream {
    stream: Stream,
    deadline: Instant,
}

impl TimedStream {
    fn new(socket: TcpStream, tls: Option<&Certificates>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let stream = Stream { socket, tls: tls.map(Certificates::accept).transpose()? };
        Ok(Self { stream, deadline: Instant::now() + REQUEST_TIME_MAX })
    }

    fn retry<T>(
        &mut self,
        event: PollFlags,
        mut step: impl FnMut(&mut Stream) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let left = self
                .deadline
                .checked_duration_since(Instant::now())
                .ok_or(io::ErrorKind::TimedOut)?;
            match step(&mut self.stream) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let must_write = self.stream.tls.as_ref().is_some_and(|it| it.is_waiting_to_write());
            let event = if must_write { PollFlags::POLLOUT } else { event };
            // An interrupted wait is simply begun again.
            let _ = poll(
                &mut [PollFd::new(self.stream.socket.as_fd(), event)],
                left.as_millis() as u16 + 1,
            );
        }
    }
}

impl Read for TimedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLIN, |stream| {
            stream.tls.as_mut().map(|it| it.shake_hands(&stream.socket)).transpose()?;
            stream.read(buffer)
        })
    }
}

impl Write for TimedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLOUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A limit on how many of something are under way.
pub struct Slots {
    taken: Arc<()>,
    limit: usize,
}

/// One of the [`Slots`], held until it is dropped.
pub type Slot = Arc<()>;

impl Slots {
    pub fn new(limit: usize) -> Self {
        Self { taken: Arc::new(()), limit }
    }

    pub fn take(&self) -> Result<Slot, Response> {
        let slot = self.taken.clone();
        if Arc::strong_count(&slot) - 1 > self.limit {
            return Err(Response::text(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many requests at once; try again",
            ));
        }
        Ok(slot)
    }
}

/// Answers a request, given its path and its query.
pub trait Handler: Fn(&str, &str) -> Result<Response, Response> + Clone + Send + 'static {}
impl<F: Fn(&str, &str) -> Result<Response, Response> + Clone + Send + 'static> Handler for F {}

/// A listening port and its thread. Dropping it closes the port.
pub struct Server {
    pub address: SocketAddr,
    port: Arc<(TcpListener, AtomicBool)>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        tls: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) -> io::Result<Self> {
        listener.set_nonblocking(false)?;
        let (address, port) =
            (listener.local_addr()?, Arc::new((listener, AtomicBool::new(false))));
        let shared = port.clone();
        let acceptor = named().spawn(move || accept(&shared.0, &shared.1, tls, handler))?;
        Ok(Self { address, port, acceptor: Some(acceptor) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.port.1.store(true, Ordering::Release);
        // On Linux this ends an `accept` that is waiting.
        if socket2::SockRef::from(&self.port.0).shutdown(Shutdown::Read).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}

fn named() -> thread::Builder {
    thread::Builder::new().name("metrics".to_owned())
}

fn accept(
    listener: &TcpListener,
    closed: &AtomicBool,
    tls: Option<Arc<Certificates>>,
    handler: impl Handler,
) {
    let connections = Slots::new(CONNECTIONS_MAX);
    loop {
        match (listener.accept(), connections.take()) {
            _ if closed.load(Ordering::Acquire) => return,
            (Ok((stream, _)), Ok(slot)) => {
                let (stream, handler) = (TimedStream::new(stream, tls.as_deref()), handler.clone());
                // If no thread can be had, the connection closes and its client tries again.
                let _ = named()
                    .spawn(move || drop((stream.and_then(|mut it| serve(&mut it, handler)), slot)));
            }
            // So short a reply fits a new socket's buffer, and cannot block.
            (Ok((stream, _)), Err(refusal)) if tls.is_none() => {
                drop(TimedStream::new(stream, None).and_then(|mut it| refusal.send(&mut it, true)))
            }
            (Ok(_), Err(_)) => {}
            (Err(_), _) => thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn serve(stream: &mut TimedStream, handler: impl Handler) -> io::Result<()> {
    let (mut buffer, mut len, deadline) = ([0; REQUEST_MAX_BYTES], 0, stream.deadline);
    let refusal = loop {
        match stream.read(&mut buffer[len..])? {
            0 => return Ok(()),
            read => len += read,
        }
        match try_parse_request::<REQUEST_HEADERS_MAX>(&buffer[..len]) {
            Ok(None) if len < buffer.len() => {}
            Ok(None) | Err(HttpParseTooManyHeaders) => {
                let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                break Response::text(status, "a request may have 8 KiB and 64 headers");
            }
            Ok(Some((_, request))) if matches!(*request.method(), Method::GET | Method::HEAD) => {
                let (path, query) = (request.uri().path(), request.uri().query());
                let (Ok(response) | Err(response)) = handler(path, query.unwrap_or_default());
                return response.send(stream, request.method() == Method::GET);
            }
            Ok(Some(_)) => {
                break Response::text(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "only GET and HEAD are served",
                );
            }
            Err(_) => {
                break Response::text(StatusCode::BAD_REQUEST, "this port speaks plain HTTP/1.1");
            }
        }
    };
    refusal.send(stream, true)?;
    // Closing with bytes unread would reset the connection, and the client could lose the reply.
    stream.deadline = deadline;
    io::copy(stream, &mut io::sink()).map(drop)
}
