//! A client's connection as the server sees it, over TCP or in the simulation.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};

use super::sync::Budget;
use super::tls::Session;
use super::{Chunk, Runtime};

/// A port that connections arrive at.
pub trait Acceptor: 'static {
    type Accepted: Accepted;

    /// The next connection, and the address of its other end.
    fn accept(&self) -> impl Future<Output = io::Result<(Self::Accepted, SocketAddr)>>;
}

/// A new connection, which may be handed to any core.
pub trait Accepted: Send + 'static {
    type Stream: ByteStream;

    /// Ties it to the core that calls. With `tls`, [`ByteStream::poll_handshake`] comes before any
    /// other use.
    fn open(self, runtime: &Rc<dyn Runtime>, tls: Option<Box<Session>>)
    -> io::Result<Self::Stream>;
}

/// A connection, on the core that serves it. No method blocks.
pub trait ByteStream {
    /// From now on, what TLS buffers counts against `budget`, and is kept small while that is spent.
    fn count_tls_buffers_in(&mut self, budget: &Rc<Budget>);

    /// Resolves when the TLS handshake is over, or at once without TLS.
    fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// The subject of the other end's certificate, if it has shown one.
    fn subject(&self) -> io::Result<Option<String>>;

    /// Resolves when a read is likely to give bytes or the end of the stream.
    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Appends at most `limit` bytes to `buffer`, within its capacity. Zero is the end of the
    /// stream, and `None` means that there is nothing to read yet.
    fn try_read(&mut self, buffer: &mut BytesMut, limit: usize) -> io::Result<Option<usize>>;

    /// Sends from the front of `queue`, removes what went, and says how many bytes that was.
    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut VecDeque<Chunk>,
    ) -> Poll<io::Result<usize>>;

    /// Makes the next read wait for a turn of the reactor, so that other work gets one too.
    fn defer(&mut self);

    /// From now on the socket counts as readable only with this many bytes, or a full buffer.
    /// Under TLS it does nothing, because some of them may have left the kernel already.
    fn wake_for(&mut self, bytes: usize) -> io::Result<()>;

    /// How many bytes could be read without waiting. Under TLS it is an estimate.
    fn readable_bytes(&self) -> usize;

    /// How many bytes the kernel has taken that the peer has not.
    fn unacknowledged_bytes(&self) -> usize;

    /// Whether the peer has closed its end, whatever is still unread.
    fn peer_closed(&self) -> bool;
}

/// Removes the `sent` bytes at the front of `queue`.
pub(super) fn advance(queue: &mut VecDeque<Chunk>, mut sent: usize) {
    while let Some(chunk) = queue.front_mut() {
        if chunk.len() > sent {
            match chunk {
                Chunk::Memory(bytes) => bytes.advance(sent),
                Chunk::File(range) => {
                    range.position += sent as u64;
                    range.len -= sent;
                }
            }
            return;
        }
        sent -= chunk.len();
        queue.pop_front();
    }
}
