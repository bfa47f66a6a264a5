//! A client's end of a connection. It pipelines, and holds the broker to the order of its requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use corelog::io::sim::socket::{Socket, SocketProfile};
use corelog::io::{ByteStream, Chunk};
use corelog::protocol::{self, Encoder, Request};

const READ_BYTES: usize = 16 << 10;

pub const RELIABLE: SocketProfile = SocketProfile {
    buffer_bytes: 64 << 10,
    delay_max: Duration::from_micros(100),
    short_chance: 0.0,
    reset_chance: 0.0,
};

pub struct Connection {
    socket: Socket,
    unsent: VecDeque<Chunk>,
    received: BytesMut,
    next_correlation_id: i32,
    /// The correlation id and the version of each request whose reply is due.
    awaited: VecDeque<(i32, i16)>,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        let (unsent, received, next_correlation_id, awaited) = Default::default();
        Self { socket, unsent, received, next_correlation_id, awaited }
    }

    /// Queues a request. It leaves while the client flushes, or waits for a reply.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.awaited.push_back((self.next_correlation_id, version));
        self.send_unanswered(version, request);
    }

    /// Queues a request that must get no reply.
    pub fn send_unanswered<R: Request>(&mut self, version: i16, request: &R) {
        let (mut encoder, id) = (Encoder::new(), self.next_correlation_id);
        protocol::encode_request(&mut encoder, id, Some("simulation"), version, request);
        encoder.drain_into(&mut self.unsent);
        self.next_correlation_id += 1;
    }

    /// Sends until at most `left_bytes` are queued, and reads nothing.
    pub async fn flush(&mut self, left_bytes: usize) -> io::Result<()> {
        while self.unsent.iter().map(Chunk::len).sum::<usize>() > left_bytes {
            poll_fn(|context| self.socket.poll_send(context, &mut self.unsent)).await?;
        }
        Ok(())
    }

    /// The next reply, which must be that to the oldest request.
    pub async fn receive<R: Request>(&mut self) -> io::Result<R::Response> {
        let frame = poll_fn(|context| self.poll_frame(context)).await?;
        let (id, version) = self.awaited.pop_front().expect("a reply is due");
        assert_eq!((&frame[..]).get_i32(), id, "a reply came out of its turn");
        let decoded = protocol::decode_response::<R>(frame, version);
        Ok(decoded
            .unwrap_or_else(|error| panic!("the reply to {} is malformed: {error}", R::KEY))
            .1)
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        while !self.unsent.is_empty() {
            match self.socket.poll_send(context, &mut self.unsent) {
                Poll::Ready(Ok(_)) => {}
                // Replies from before the close may still be on their way.
                Poll::Ready(Err(_)) => self.unsent.clear(),
                Poll::Pending => break,
            }
        }
        loop {
            let len = self.received.first_chunk().map(|len| u32::from_be_bytes(*len) as usize);
            if let Some(len) = len.filter(|len| self.received.len() >= 4 + len) {
                self.received.advance(4);
                return Poll::Ready(Ok(self.received.split_to(len).freeze()));
            }
            ready!(self.socket.poll_readable(context))?;
            self.received.reserve(READ_BYTES);
            if self.socket.try_read(&mut self.received, READ_BYTES)? == Some(0) {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}
