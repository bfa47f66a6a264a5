//! Serves one GET a connection, on a thread of its own, with a bound on the number of connections,
//! the size of a request and the time that either direction may take.
//!
//! `ureq_proto` reads the requests. The sockets stay here because the servers that need no Tokio
//! (`tiny_http`, `oxhttp`, `astra`) put no deadline on a whole request, so a client that sends a
//! byte at a time could keep its place for ever.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ureq_proto::Error::HttpParseTooManyHeaders;
use ureq_proto::http::{Method, StatusCode};
use ureq_proto::parser::try_parse_request;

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

    fn send(&self, mut stream: &TcpStream, with_body: bool) -> io::Result<()> {
        let Self { status, content_type, body, .. } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        let deadline = Instant::now() + RESPONSE_TIME_MAX;
        for mut rest in [head.as_bytes(), if with_body { body.as_bytes() } else { &[] }] {
            while !rest.is_empty() {
                stream.set_write_timeout(Some(time_left(deadline)?))?;
                rest = &rest[stream.write(rest)?..];
            }
        }
        stream.shutdown(Shutdown::Write)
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
    pub fn start(listener: TcpListener, handler: impl Handler) -> io::Result<Self> {
        listener.set_nonblocking(false)?;
        let (address, port) =
            (listener.local_addr()?, Arc::new((listener, AtomicBool::new(false))));
        let shared = port.clone();
        let acceptor = named().spawn(move || accept(&shared.0, &shared.1, handler))?;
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

fn accept(listener: &TcpListener, closed: &AtomicBool, handler: impl Handler) {
    let connections = Slots::new(CONNECTIONS_MAX);
    loop {
        match (listener.accept(), connections.take()) {
            _ if closed.load(Ordering::Acquire) => return,
            (Ok((stream, _)), Ok(slot)) => {
                let handler = handler.clone();
                // If no thread can be had, the connection closes and its client tries again.
                let _ = named().spawn(move || drop((serve(&stream, handler), slot)));
            }
            // So short a reply fits a new socket's buffer, and cannot block.
            (Ok((stream, _)), Err(refusal)) => drop(refusal.send(&stream, true)),
            (Err(_), _) => thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
}

fn serve(mut stream: &TcpStream, handler: impl Handler) -> io::Result<()> {
    let (mut buffer, mut len) = ([0; REQUEST_MAX_BYTES], 0);
    let deadline = Instant::now() + REQUEST_TIME_MAX;
    stream.set_nodelay(true)?;
    let refusal = loop {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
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
    loop {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
        if stream.read(&mut buffer)? == 0 {
            return Ok(());
        }
    }
}
