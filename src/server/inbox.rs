//! Cuts a connection's bytes into frames. A frame's memory is reserved whole before its body is
//! read, so when the budget is spent, bodies wait in the kernel and TCP slows their senders.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::connection::Close;
use crate::io::net::Socket;
use crate::io::sync::{Permit, Reserve};
use crate::protocol::ApiKey;
use crate::shard::Shard;

/// The length and the API key.
const PREFIX_BYTES: usize = 6;
const HEADER_MIN_BYTES: usize = 8;
/// What is read before it is known to fit the budget: less when memory is short.
const READ_AHEAD_BYTES: usize = 16 << 10;
const SHORT_READ_AHEAD_BYTES: usize = 512;
/// What a request costs beyond its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// A connection lets the rest of its core have a turn after reading this much.
const TURN_BYTES: usize = 1 << 20;

thread_local! {
    static SCRATCH: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(PREFIX_BYTES + READ_AHEAD_BYTES));
}

#[derive(Default)]
enum State {
    #[default]
    Between,
    Reserving(Reserve),
    Reading {
        frame: BytesMut,
        len: usize,
        permit: Permit,
        since: Duration,
    },
}

#[derive(Default)]
pub struct Inbox {
    /// Read and not yet part of a frame. An idle connection has no buffer at all.
    ahead: Bytes,
    state: State,
    turn_bytes: usize,
}

impl Inbox {
    /// The API of the next request, once enough of it is here to tell.
    pub fn poll_key(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut Socket,
        shard: &Shard,
    ) -> Poll<Result<i16, Close>> {
        if let State::Reading { frame, .. } = &self.state {
            return Poll::Ready(Ok((&frame[..]).get_i16()));
        }
        while self.ahead.len() < PREFIX_BYTES {
            ready!(socket.poll_readable(context))?;
            let short = shard.memory.arriving.is_contended() || shard.memory.produce.is_contended();
            let limit = if short { SHORT_READ_AHEAD_BYTES } else { READ_AHEAD_BYTES };
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                scratch.extend_from_slice(&self.ahead);
                self.read(socket, scratch, limit)?;
                self.ahead = Bytes::copy_from_slice(scratch);
                Ok::<_, Close>(())
            })?;
            if self.ahead.len() >= 4 {
                self.frame_len(shard)?;
            }
        }
        Poll::Ready(Ok((&self.ahead[4..]).get_i16()))
    }

    fn read(
        &mut self,
        socket: &mut Socket,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Result<(), Close> {
        match socket.try_read(buffer, limit)? {
            Some(0) => return Err(Close::ByPeer),
            read => self.turn_bytes += read.unwrap_or(0),
        }
        if self.turn_bytes >= TURN_BYTES {
            self.turn_bytes = 0;
            socket.defer();
        }
        Ok(())
    }

    fn frame_len(&self, shard: &Shard) -> Result<usize, Close> {
        let (len, limit) = ((&self.ahead[..]).get_i32(), shard.settings().socket_request_max_bytes);
        usize::try_from(len).ok().filter(|len| (HEADER_MIN_BYTES..=limit).contains(len)).ok_or_else(|| {
            Close::BadRequest(format!(
                "a request claims {len} bytes, and socket.request.max.bytes is {limit}; is the client using TLS or another protocol?"
            ))
        })
    }

    /// The request whose key [`Inbox::poll_key`] has given, without its length.
    pub fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut Socket,
        shard: &Shard,
    ) -> Poll<Result<(Bytes, Permit), Close>> {
        if let State::Between = self.state {
            let (len, memory) = (self.frame_len(shard)?, &shard.memory);
            let missing = (4 + len).saturating_sub(self.ahead.len());
            let budget = match (&self.ahead[4..]).get_i16() {
                _ if missing > 0 && socket.readable_bytes() < missing => &memory.arriving,
                key if key == ApiKey::Produce as i16 => &memory.produce,
                _ => &memory.control,
            };
            self.state = State::Reserving(budget.reserve(len + REQUEST_OVERHEAD_BYTES));
        }
        if let State::Reserving(reserve) = &mut self.state {
            let permit = ready!(Pin::new(reserve).poll(context));
            let len = self.ahead.get_i32() as usize;
            if self.ahead.len() >= len {
                self.state = State::Between;
                return Poll::Ready(Ok((self.ahead.split_to(len), permit)));
            }
            let mut frame = BytesMut::with_capacity(len + PREFIX_BYTES);
            frame.extend_from_slice(&std::mem::take(&mut self.ahead));
            self.state = State::Reading { frame, len, permit, since: shard.runtime.now() };
        }
        let State::Reading { mut frame, len, permit, since } = std::mem::take(&mut self.state)
        else {
            unreachable!("the other states have returned");
        };
        while frame.len() < len {
            if socket.poll_readable(context)?.is_pending() {
                self.state = State::Reading { frame, len, permit, since };
                return Poll::Pending;
            }
            // The next prefix comes along, so that a run of large requests takes one read each.
            let limit = len + PREFIX_BYTES - frame.len();
            self.read(socket, &mut frame, limit)?;
        }
        self.ahead = Bytes::copy_from_slice(&frame[len..]);
        frame.truncate(len);
        Poll::Ready(Ok((frame.freeze(), permit)))
    }

    /// When the frame in progress was given its memory, and how much of it has come.
    pub fn progress(&self) -> Option<(Duration, usize)> {
        match &self.state {
            State::Reading { frame, since, .. } => Some((*since, frame.len())),
            _ => None,
        }
    }

    pub fn is_waiting_for_memory(&self) -> bool {
        matches!(self.state, State::Reserving(_))
    }
}
