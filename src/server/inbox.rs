//! Cuts a connection's bytes into frames. A frame's memory is reserved whole before its body is
//! read, so when the budget is spent, bodies wait in the kernel and TCP slows their senders.

use std::cell::RefCell;
use std::fs::File;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::api::Client;
use super::connection::Close;
use super::spill::{self, SpillPermit, SpilledRequest};
use crate::io::sync::{Budget, Permit, Reserve};
use crate::io::{ByteStream, Op, buffer};
use crate::protocol::ApiKey;
use crate::shard::Shard;

/// The length and the API key.
const PREFIX_BYTES: usize = 6;
const HEADER_MIN_BYTES: usize = 8;
/// Where the client id starts, after the frame's length, the fixed fields and its own length.
const CLIENT_ID_POSITION: usize = 4 + HEADER_MIN_BYTES + 2;
/// What is read before it is known to fit the budget: less when memory is short.
const READ_AHEAD_BYTES: usize = 16 << 10;
const SHORT_READ_AHEAD_BYTES: usize = 512;
/// What a request costs beyond its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// The most of a frame that the kernel is asked to hold. It covers clients' default limits.
const GATHER_BYTES: usize = 2 << 20;
/// A connection lets the rest of its core have a turn after reading this much.
const TURN_BYTES: usize = 1 << 20;
/// How long a frame that is still arriving may hold memory that others wait for.
const SPILL_AFTER: Duration = Duration::from_secs(1);

thread_local! {
    static SCRATCH: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(PREFIX_BYTES + READ_AHEAD_BYTES));
}

#[derive(Default)]
enum State {
    #[default]
    Between,
    /// Memory for frames that are still arriving is short, so this one gathers in the kernel
    /// first. A client that stalls then holds up nobody.
    Gathering,
    Reserving(Reserve),
    Reading {
        frame: BytesMut,
        len: usize,
        permit: Permit,
        since: Duration,
    },
    /// It came so slowly that the rest gathers in a file. With its API key and its length.
    Spilled(i16, usize, Box<SpilledRequest>),
}

/// The request that a connection is reading, and the bytes that it has read beyond that.
#[derive(Default)]
pub struct Inbox {
    /// Read and not yet part of a frame. An idle connection has no buffer at all.
    ahead: Bytes,
    state: State,
    turn_bytes: usize,
    /// Whether its first request is behind it. Real clients open with a small one.
    proven: bool,
    /// How many frames it has given.
    frames: usize,
    /// The file that the frame in progress is to move to.
    spill: Option<Op<(File, SpillPermit)>>,
    cannot_spill: bool,
}

impl Inbox {
    /// The API of the next request, once enough of it is here to tell.
    pub fn poll_key(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        shard: &Shard,
    ) -> Poll<Result<i16, Close>> {
        match &self.state {
            State::Reading { frame, .. } => return Poll::Ready(Ok((&frame[..]).get_i16())),
            State::Spilled(key, ..) => return Poll::Ready(Ok(*key)),
            _ => ready!(self.poll_ahead(context, socket, shard, PREFIX_BYTES))?,
        }
        Poll::Ready(Ok((&self.ahead[4..]).get_i16()))
    }

    /// The client id of the request whose key [`Inbox::poll_key`] has given, before its frame has
    /// been begun. It is empty if the header is malformed.
    pub fn poll_client_id(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        shard: &Shard,
    ) -> Poll<Result<&[u8], Close>> {
        let frame_end = 4 + self.frame_len(shard)?;
        if frame_end < CLIENT_ID_POSITION {
            return Poll::Ready(Ok(&[]));
        }
        ready!(self.poll_ahead(context, socket, shard, CLIENT_ID_POSITION))?;
        let len = (&self.ahead[CLIENT_ID_POSITION - 2..]).get_i16().max(0) as usize;
        let end = frame_end.min(CLIENT_ID_POSITION + len);
        ready!(self.poll_ahead(context, socket, shard, end))?;
        Poll::Ready(Ok(&self.ahead[CLIENT_ID_POSITION..end]))
    }

    fn poll_ahead(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        shard: &Shard,
        bytes: usize,
    ) -> Poll<Result<(), Close>> {
        while self.ahead.len() < bytes {
            ready!(socket.poll_readable(context))?;
            let short = shard.memory.arriving.is_contended() || shard.memory.produce.is_contended();
            let limit = if short { SHORT_READ_AHEAD_BYTES } else { READ_AHEAD_BYTES };
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                scratch.extend_from_slice(&self.ahead);
                scratch.reserve(limit);
                self.read(socket, scratch, limit)?;
                self.ahead = Bytes::copy_from_slice(scratch);
                Ok::<_, Close>(())
            })?;
            if self.ahead.len() >= 4 {
                self.frame_len(shard)?;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn read(
        &mut self,
        socket: &mut impl ByteStream,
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
        socket: &mut impl ByteStream,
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
                    return Ok(State::Gathering);
                }
                budget
            }
            key => share_when_whole(shard, key),
        };
        Ok(State::Reserving(budget.reserve(cost)))
    }

    /// The request whose key [`Inbox::poll_key`] has given, without its length.
    pub fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        shard: &Rc<Shard>,
    ) -> Poll<Result<(Bytes, Permit), Close>> {
        self.finish_spill(context, shard);
        let frame = match &mut self.state {
            State::Spilled(key, len, request) => {
                let cost = *len + REQUEST_OVERHEAD_BYTES;
                ready!(request.poll(context, socket, (share_when_whole(shard, *key), cost)))
            }
            _ => ready!(self.poll_into_memory(context, socket, shard)),
        };
        (self.state, self.spill, self.cannot_spill) = (State::Between, None, false);
        self.frames += 1;
        Poll::Ready(frame)
    }

    fn poll_into_memory(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        shard: &Shard,
    ) -> Poll<Result<(Bytes, Permit), Close>> {
        if let State::Between = self.state {
            self.state = self.choose_share(socket, shard, true)?;
        }
        if let State::Gathering = self.state {
            ready!(socket.poll_readable(context))?;
            socket.wake_for(1)?;
            self.state = self.choose_share(socket, shard, false)?;
        }
        if let State::Reserving(reserve) = &mut self.state {
            let permit = ready!(Pin::new(reserve).poll(context));
            self.proven = true;
            let len = self.ahead.get_i32() as usize;
            if self.ahead.len() >= len {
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

    /// Makes a slow sender hold less memory. [`Inbox::poll_frame`] must be called again after it.
    pub fn release_memory(&mut self, client: &Rc<Client>, now: Duration) {
        if let State::Reading { len, permit, since, .. } = &self.state
            && permit.is_contended()
            && now - *since >= SPILL_AFTER
        {
            self.spill.get_or_insert_with(|| Box::pin(spill::create(client.clone(), *len)));
        }
    }

    fn finish_spill(&mut self, context: &mut Context<'_>, shard: &Rc<Shard>) {
        let Some(Poll::Ready(created)) = self.spill.as_mut().map(|it| it.as_mut().poll(context))
        else {
            return;
        };
        (self.spill, self.cannot_spill) = (None, created.is_err());
        let created = created.inspect_err(|it| tracing::debug!("cannot spill a request: {it}"));
        self.state = match (std::mem::take(&mut self.state), created) {
            (State::Reading { frame, len, permit, .. }, Ok(file)) => {
                let (key, start) = ((&frame[..]).get_i16(), (frame.freeze(), permit));
                let request = SpilledRequest::new(shard.clone(), file, len, start);
                State::Spilled(key, len, Box::new(request))
            }
            (state, _) => state,
        };
    }

    pub fn has_begun_frame(&self) -> bool {
        !matches!(self.state, State::Between)
    }

    /// Whether a frame has been begun, and it is the client's turn to send more of it.
    pub fn awaits_client(&self) -> bool {
        self.has_begun_frame() && !self.is_waiting_for_broker()
    }

    /// Whether a frame waits for memory, or for its file.
    pub fn is_waiting_for_broker(&self) -> bool {
        match &self.state {
            State::Spilled(.., request) => request.progress().is_none(),
            state => matches!(state, State::Reserving(_)),
        }
    }

    /// Something that changes whenever more of a frame comes, if more is awaited.
    pub fn progress(&self, socket: &impl ByteStream) -> Option<(usize, usize)> {
        let received = match &self.state {
            State::Gathering => socket.readable_bytes(),
            State::Reading { frame, .. } => frame.len(),
            State::Spilled(.., request) => request.progress()?,
            State::Between | State::Reserving(_) => return None,
        };
        Some((self.frames, received))
    }

    /// For how long the frame in progress has held its memory, if others wait for that and it
    /// cannot move to a file.
    pub fn time_in_the_way(&self, now: Duration) -> Option<Duration> {
        let State::Reading { permit, since, .. } = &self.state else { return None };
        (self.cannot_spill && permit.is_contended()).then(|| now - *since)
    }

    pub fn has_unread(&self, socket: &impl ByteStream) -> bool {
        !self.ahead.is_empty() || socket.readable_bytes() > 0
    }
}

fn share_when_whole(shard: &Shard, key: i16) -> &Rc<Budget> {
    if key == ApiKey::Produce as i16 { &shard.memory.produce } else { &shard.memory.control }
}
