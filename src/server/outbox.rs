//! The replies that a connection's socket has not taken yet, and the memory that they hold.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use super::api::Client;
use super::spill::{self, SpillPermit, Stored};
use crate::io::sync::Permit;
use crate::io::{ByteStream, Chunk, FileRange, Op};
use crate::protocol::Encoder;
use crate::shard::Shard;

/// How long replies may stay in memory once half of the replies' share is in use.
const SPILL_AFTER: Duration = Duration::from_millis(200);
/// How long they may keep alive the larger buffers that they are slices of.
const DETACH_AFTER: Duration = Duration::from_secs(1);

/// A connection's unsent replies, in order.
pub struct Outbox {
    chunks: VecDeque<Chunk>,
    unsent_bytes: usize,
    sent_bytes: usize,
    memory: Permit,
    /// Since when it has not been empty.
    since: Option<Duration>,
    is_detached: bool,
    /// So many chunks at the front are being written to a file, and nothing is sent meanwhile.
    spilling: Option<(usize, Op<Stored>)>,
    spilled: Vec<(Weak<OwnedFd>, SpillPermit)>,
    cannot_spill: bool,
}

impl Outbox {
    pub fn new(shard: &Shard) -> Self {
        Self {
            chunks: VecDeque::new(),
            unsent_bytes: 0,
            sent_bytes: 0,
            memory: shard.memory.replies.take(0),
            since: None,
            is_detached: false,
            spilling: None,
            spilled: Vec::new(),
            cannot_spill: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    /// Takes what the encoder has, sends what the socket takes, and says whether that was anything.
    pub fn send(
        &mut self,
        context: &mut Context<'_>,
        encoder: &mut Encoder,
        socket: &mut impl ByteStream,
    ) -> std::io::Result<bool> {
        let (before, mut has_changed) = (self.sent_bytes, !encoder.is_empty());
        if has_changed {
            self.unsent_bytes += encoder.len();
            encoder.drain_into(&mut self.chunks);
        }
        has_changed |= self.finish_spill(context);
        while !self.is_empty() && self.spilling.is_none() {
            let Poll::Ready(sent) = socket.poll_send(context, &mut self.chunks)? else { break };
            self.unsent_bytes -= sent;
            self.sent_bytes += sent;
        }
        if has_changed || self.sent_bytes != before {
            self.memory.resize(self.in_memory().map(Bytes::len).sum());
            self.spilled.retain(|(file, _)| file.strong_count() > 0);
            if self.is_empty() {
                (self.since, self.is_detached, self.cannot_spill) = (None, false, false);
            }
        }
        Ok(self.sent_bytes != before)
    }

    /// Something that changes whenever the client takes bytes, if it has any to take. The kernel's
    /// part matters: it asks for more only once a third of a large buffer has gone.
    pub fn progress(&self, socket: &impl ByteStream) -> Option<(usize, usize)> {
        (!self.is_empty()).then(|| (self.sent_bytes, socket.unacknowledged_bytes()))
    }

    /// Whether others wait for memory that it holds and cannot move to a file.
    pub fn is_in_the_way(&self) -> bool {
        self.cannot_spill && self.memory.amount() > 0 && self.memory.is_contended()
    }

    pub fn note_time(&mut self, now: Duration) {
        if !self.is_empty() {
            self.since.get_or_insert(now);
        }
    }

    /// Makes a slow reader hold less memory. [`Outbox::send`] must be called again after it.
    pub fn release_memory(&mut self, client: &Rc<Client>, now: Duration) {
        let Some(age) = self.since.map(|since| now - since) else { return };
        if self.memory.amount() == 0 || self.spilling.is_some() {
            return;
        }
        let replies = &client.shard.memory.replies;
        if age >= SPILL_AFTER && replies.used() > replies.limit() / 2 {
            let storing = spill::store(client.clone(), self.in_memory().cloned().collect());
            self.spilling = Some((self.chunks.len(), Box::pin(storing)));
            if !self.cannot_spill {
                return;
            }
        }
        if age >= DETACH_AFTER && !std::mem::replace(&mut self.is_detached, true) {
            for chunk in &mut self.chunks {
                if let Chunk::Memory(bytes) = chunk {
                    *bytes = Bytes::copy_from_slice(bytes);
                }
            }
        }
    }

    fn in_memory(&self) -> impl Iterator<Item = &Bytes> {
        self.chunks.iter().filter_map(|chunk| match chunk {
            Chunk::Memory(bytes) => Some(bytes),
            Chunk::File(_) => None,
        })
    }

    /// Whether chunks have been replaced by ranges of a file.
    fn finish_spill(&mut self, context: &mut Context<'_>) -> bool {
        let Some((count, storing)) = &mut self.spilling else { return false };
        let (count, Poll::Ready(stored)) = (*count, storing.as_mut().poll(context)) else {
            return false;
        };
        (self.spilling, self.cannot_spill) = (None, stored.is_err());
        let stored = stored.inspect_err(|error| tracing::debug!("cannot spill a reply: {error}"));
        let Ok((file, permit)) = stored else { return false };
        let (mut chunks, mut position) = (VecDeque::new(), 0);
        for chunk in self.chunks.drain(..count) {
            let Chunk::Memory(bytes) = chunk else {
                chunks.push_back(chunk);
                continue;
            };
            let len = bytes.len();
            match chunks.back_mut() {
                Some(Chunk::File(last)) if Arc::ptr_eq(&last.file, &file) => last.len += len,
                _ => chunks.push_back(Chunk::File(FileRange {
                    file: file.clone(),
                    position,
                    len,
                    recheck: None,
                })),
            }
            position += len as u64;
        }
        chunks.append(&mut self.chunks);
        self.chunks = chunks;
        self.spilled.push((Arc::downgrade(&file), permit));
        true
    }
}
