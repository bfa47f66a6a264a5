//! The real [`Network`]: a link is a TCP connection, and a frame has four bytes of length first.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use socket2::{Domain, SockRef, TcpKeepalive, Type};

use super::net::{Listener, Socket};
use super::network::{DetachedLink, Link, Network, SILENCE_MAX};
use super::ring::Ring;
use super::shared_port::{ADDRESS_SUFFIX, ClientSide, PREAMBLE, SharedPort};
use super::tls::{Certificates, Session};
use super::{Acceptor, ByteStream, Chunk, Op, blocking};

const LENGTH_BYTES: usize = 4;
/// The first byte of TLS. A hello is short, so the first byte of its length is 0.
const TLS_HANDSHAKE: u8 = 22;
const READ_BYTES_MIN: usize = 16 << 10;
/// A frame's length is believed only this far beyond what has arrived of it.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// The socket that other nodes connect to.
pub struct PeerSocket {
    pub listener: TcpListener,
    /// Where its other connections go, if clients use it too.
    pub clients: Option<ClientSide>,
}

enum Port {
    Own(Listener),
    Shared(SharedPort),
}

/// TLS between nodes.
#[derive(Clone)]
pub struct PeerTls {
    pub certificates: Arc<Certificates>,
    /// If not, a node that does not speak it is spoken to in plain text.
    pub is_required: bool,
}

/// The real network between nodes.
pub struct Tcp {
    port: Option<Rc<Port>>,
    tls: Option<PeerTls>,
}

impl Tcp {
    pub fn new(socket: Option<PeerSocket>, tls: Option<PeerTls>) -> Self {
        let port = socket.map(|PeerSocket { listener, clients }| match clients {
            Some(clients) => Port::Shared(SharedPort::new(listener, clients)),
            None => Port::Own(Listener::new(listener)),
        });
        Self { port: port.map(Rc::new), tls }
    }
}

impl Network for Tcp {
    fn connect(&self, address: &str) -> Op<Rc<dyn Link>> {
        let (shared, tls) = (address.strip_suffix(ADDRESS_SUFFIX), self.tls.clone());
        let (address, is_shared) = (shared.unwrap_or(address).to_owned(), shared.is_some());
        Box::pin(async move {
            let open = async |tls| {
                let mut stream = connect(resolve(address.clone()).await?).await?;
                if is_shared {
                    stream.write_all(&[PREAMBLE])?;
                }
                TcpLink::over(stream, tls)
            };
            let Some(PeerTls { certificates, is_required }) = tls else {
                return Ok(open(None).await? as _);
            };
            let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']);
            let link = open(Some(certificates.connect(host)?)).await?;
            // A node without TLS closes at once. One with a bad certificate gets no second chance.
            let is_plain = !is_required
                && link.handshake().await.is_err_and(|it| it.kind() != ErrorKind::InvalidData);
            Ok(if is_plain { open(None).await? } else { link } as _)
        })
    }

    fn accept(&self) -> Op<Rc<dyn Link>> {
        let (port, tls) =
            (self.port.clone().expect("only the first core accepts"), self.tls.clone());
        Box::pin(async move {
            let stream = match &*port {
                Port::Own(listener) => listener.accept().await?.0,
                Port::Shared(port) => port.accept_node().await?,
            };
            Ok(match tls {
                Some(PeerTls { certificates, is_required: false }) => {
                    let stream = Cell::new(Some(stream));
                    Rc::new(Undecided { stream, certificates, link: Rc::default() }) as Rc<dyn Link>
                }
                tls => TcpLink::over(stream, tls.map(|it| it.certificates.accept()).transpose()?)?,
            })
        })
    }

    fn adopt(&self, detached: DetachedLink) -> io::Result<Rc<dyn Link>> {
        let (stream, tls) =
            *detached.downcast().expect("a detached stays within its kind of network");
        Ok(TcpLink::over(stream, tls)?)
    }
}

/// An accepted link, whose first byte says whether it is TLS. Its first use must be a receive.
struct Undecided {
    stream: Cell<Option<TcpStream>>,
    certificates: Arc<Certificates>,
    link: Rc<OnceCell<Rc<TcpLink>>>,
}

impl Link for Undecided {
    fn send(&self, frame: VecDeque<Chunk>) -> Op<()> {
        let unready = || Box::pin(async { Err(ErrorKind::NotConnected.into()) }) as Op<()>;
        self.link.get().map_or_else(unready, |link| link.send(frame))
    }

    fn receive(&self, max_bytes: usize) -> Op<Bytes> {
        let (stream, link) = (self.stream.take(), self.link.clone());
        let certificates = self.certificates.clone();
        Box::pin(async move {
            if let Some(stream) = stream {
                stream.set_nonblocking(true)?;
                Ring::current().readiness(&Rc::new(stream.try_clone()?), libc::POLLIN).await?;
                let mut first = [0];
                stream.peek(&mut first)?;
                let tls = (first == [TLS_HANDSHAKE]).then(|| certificates.accept()).transpose()?;
                let _ = link.set(TcpLink::over(stream, tls)?);
            }
            link.get().ok_or(ErrorKind::NotConnected)?.receive(max_bytes).await
        })
    }

    fn subject(&self) -> Option<String> {
        self.link.get()?.subject()
    }

    fn detach(self: Rc<Self>) -> io::Result<DetachedLink> {
        self.link.get().ok_or(ErrorKind::NotConnected)?.clone().detach()
    }
}

async fn resolve(address: String) -> io::Result<SocketAddr> {
    if let Ok(literal) = address.parse() {
        return Ok(literal);
    }
    let found = blocking(move || Ok(address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6)));
    found.await?.ok_or_else(|| io::Error::other("the host has no address"))
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {
            let waited =
                Ring::current().readiness(&Rc::new(socket.try_clone()?), libc::POLLOUT).await;
            socket.take_error()?.map_or(Ok(()), Err)?;
            waited?;
        }
        outcome => outcome?,
    }
    Ok(socket.into())
}

struct TcpLink(Rc<RefCell<Stream>>);

struct Stream {
    socket: Socket,
    buffer: BytesMut,
}

impl TcpLink {
    fn over(stream: TcpStream, tls: Option<Box<Session>>) -> io::Result<Rc<Self>> {
        // Without these, a link that was cut for a while would stay stuck in its back-off.
        let second = Duration::from_secs(1);
        let probes = TcpKeepalive::new().with_time(second).with_interval(second);
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_MAX))?;
        let stream = Stream { socket: Socket::new(stream, tls)?, buffer: BytesMut::new() };
        Ok(Rc::new(Self(Rc::new(RefCell::new(stream)))))
    }

    async fn handshake(&self) -> io::Result<()> {
        poll_fn(|context| self.0.borrow_mut().socket.poll_handshake(context)).await
    }
}

impl Link for TcpLink {
    fn send(&self, mut frame: VecDeque<Chunk>) -> Op<()> {
        let Ok(len) = u32::try_from(frame.iter().map(Chunk::len).sum::<usize>()) else {
            return Box::pin(async { Err(io::Error::other("a frame is too large to send")) });
        };
        frame.push_front(Chunk::Memory(Bytes::copy_from_slice(&len.to_be_bytes())));
        let stream = self.0.clone();
        Box::pin(poll_fn(move |context| {
            ready!(stream.borrow_mut().socket.poll_handshake(context))?;
            while !frame.is_empty() {
                ready!(stream.borrow_mut().socket.poll_send(context, &mut frame))?;
            }
            Poll::Ready(Ok(()))
        }))
    }

    fn receive(&self, max_bytes: usize) -> Op<Bytes> {
        let stream = self.0.clone();
        Box::pin(poll_fn(move |context| stream.borrow_mut().poll_frame(context, max_bytes)))
    }

    fn subject(&self) -> Option<String> {
        self.0.borrow().socket.subject().ok()?
    }

    fn detach(self: Rc<Self>) -> io::Result<DetachedLink> {
        Ok(Box::new(self.0.borrow_mut().socket.hand_over()?))
    }
}

impl Stream {
    fn poll_frame(&mut self, context: &mut Context<'_>, max: usize) -> Poll<io::Result<Bytes>> {
        ready!(self.socket.poll_handshake(context))?;
        loop {
            let len = self.buffer.first_chunk().map(|len| u32::from_be_bytes(*len) as usize);
            let missing = match len {
                Some(len) if len > max => {
                    let message = format!("a frame claims {len} bytes, and {max} is the most");
                    return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, message)));
                }
                Some(len) if self.buffer.len() >= LENGTH_BYTES + len => {
                    self.buffer.advance(LENGTH_BYTES);
                    // A busy link must leave its core some turns for other work.
                    self.socket.defer();
                    return Poll::Ready(Ok(self.buffer.split_to(len).freeze()));
                }
                Some(len) => LENGTH_BYTES + len - self.buffer.len(),
                None => LENGTH_BYTES,
            };
            ready!(self.socket.poll_readable(context))?;
            if self.buffer.capacity() - self.buffer.len() < missing.min(READ_AHEAD_BYTES) {
                self.buffer.reserve(missing.clamp(READ_BYTES_MIN, READ_AHEAD_BYTES));
            }
            // Reading far into the next frame would mean moving that part when the buffer grows.
            if self.socket.try_read(&mut self.buffer, missing + READ_BYTES_MIN)? == Some(0) {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}
