//! Cuts a connection's bytes into frames. A frame's memory is reserved whole before its body is
//! read, so when the budget is spent, bodies wait in the kernel and TCP slows their senders.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::connection::Close;
use crate::io::buffer;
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
/// The most of a frame that the kernel is asked to hold. It covers clients' default limits.
const GATHER_BYTES: usize = 2 << 20;
/// A connection lets the rest of its core have a turn after reading this much.
const TURN_BYTES: usize = 1 << 20;

thread_local! {
    static SCRATCH: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(PREFIX_BYTES + READ_AHEAD_BYTES));
}

/// Since when a frame has been waited for, and how much of it has come if it holds memory.
pub type Progress = (Duration, Option<usize>);

#[derive(Default)]
enum State {
    #[default]
    Between,
    /// Memory for frames that are still arriving is short, so this one gathers in the kernel
    /// first. A client that stalls then holds up nobody.
    Gathering(Duration),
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
    /// Whether its first request is behind it. Real clients open with a small one.
    proven: bool,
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

    fn choose_share(
        &self,
        socket: &mut Socket,
        shard: &Shard,
        may_gather: bool,
    ) -> Result<State, Close> {
        let (len, memory) = (self.frame_len(shard)?, &shard.memory);
        let (missing, cost) =
            ((4 + len).saturating_sub(self.ahead.len()), len + REQUEST_OVERHEAD_BYTES);
        let budget = match (&self.ahead[4..]).get_i16() {
            _ if missing > 0 && socket.readable_bytes() < missing => {
                let budget = if self.proven { &memory.arriving } else { &memory.first_requests };
                if may_gather && !budget.has_room_for(cost) {
                    socket.wake_for(missing.min(GATHER_BYTES))?;
                    socket.defer();
                    return Ok(State::Gathering(shard.runtime.now()));
                }
                budget
            }
            key if key == ApiKey::Produce as i16 => &memory.produce,
            _ => &memory.control,
        };
        Ok(State::Reserving(budget.reserve(cost)))
    }

    /// The request whose key [`Inbox::poll_key`] has given, without its length.
    pub fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut Socket,
        shard: &Shard,
    ) -> Poll<Result<(Bytes, Permit), Close>> {
        if let State::Between = self.state {
            self.state = self.choose_share(socket, shard, true)?;
        }
        if let State::Gathering(_) = self.state {
            ready!(socket.poll_readable(context))?;
            socket.wake_for(1)?;
            self.state = self.choose_share(socket, shard, false)?;
        }
        if let State::Reserving(reserve) = &mut self.state {
            let permit = ready!(Pin::new(reserve).poll(context));
            self.proven = true;
            let len = self.ahead.get_i32() as usize;
            if self.ahead.len() >= len {
                self.state = State::Between;
                return Poll::Ready(Ok((self.ahead.split_to(len), permit)));
            }
            let mut frame = buffer::plain(len + PREFIX_BYTES);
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

    pub fn progress(&self) -> Option<Progress> {
        match &self.state {
            State::Gathering(since) => Some((*since, None)),
            State::Reading { frame, since, .. } => Some((*since, Some(frame.len()))),
            _ => None,
        }
    }

    /// Whether others wait for the memory that the frame in progress holds.
    pub fn is_in_the_way(&self) -> bool {
        matches!(&self.state, State::Reading { permit, .. } if permit.is_contended())
    }

    pub fn has_unread(&self, socket: &Socket) -> bool {
        !self.ahead.is_empty() || socket.readable_bytes() > 0
    }

    pub fn is_waiting_for_memory(&self) -> bool {
        matches!(self.state, State::Reserving(_))
    }
}
