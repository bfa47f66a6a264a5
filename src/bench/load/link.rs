//! One non-blocking connection: what it could not send yet, and the replies that it has read.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use bytes::{Bytes, BytesMut};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::client::Stream;

const INPUT_BYTES_MIN: usize = 4096;
const REPLY_BYTES_MAX: usize = 512 << 20;

/// A non-blocking connection to a broker, with its buffers.
pub struct Link {
    stream: Stream,
    unsent: Vec<u8>,
    unsent_from: usize,
    /// All of it is initialised, so that reading into it needs no zeroing.
    input: BytesMut,
    /// The part of `input` that is read and not yet taken.
    start: usize,
    end: usize,
    is_readable: bool,
    is_writable: bool,
    /// The end of the stream brings no event of its own after the bytes before it.
    is_closing: bool,
}

impl Link {
    /// The socket may still be connecting, and then a failure shows in its use.
    pub fn new(stream: Stream, registry: &Registry, token: Token) -> io::Result<Self> {
        stream.socket.set_nonblocking(true)?;
        stream.socket.set_nodelay(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&stream.socket.as_raw_fd()), token, interest)?;
        Ok(Self {
            stream,
            unsent: Vec::new(),
            unsent_from: 0,
            input: BytesMut::zeroed(INPUT_BYTES_MIN),
            start: 0,
            end: 0,
            is_readable: false,
            is_writable: true,
            is_closing: false,
        })
    }

    pub fn note(&mut self, event: &Event) {
        self.is_closing |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_closing;
        self.is_writable |= event.is_writable();
    }

    /// Whether the socket has taken all that it was given.
    pub fn is_clear(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Empties `bytes`, keeping what the socket does not take for [`Self::flush`].
    pub fn send(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let taken = match self.is_clear() {
            true => write(&mut self.stream, &mut self.is_writable, bytes),
            false => Ok(0),
        };
        let kept = taken.map(|taken| self.unsent.extend_from_slice(&bytes[taken..]));
        bytes.clear();
        kept
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let rest = &self.unsent[self.unsent_from..];
        self.unsent_from += write(&mut self.stream, &mut self.is_writable, rest)?;
        if self.unsent_from == self.unsent.len() {
            self.unsent.clear();
            self.unsent_from = 0;
        }
        Ok(())
    }

    /// The next whole reply, without its length.
    pub fn reply(&mut self) -> io::Result<Option<&[u8]>> {
        Ok(self.next_range()?.map(|range| &self.input[range]))
    }

    /// Lends the next whole reply to `read`, which may use the link to send. The buffer is used
    /// again unless `read` keeps a part of it.
    pub fn with_reply<T>(
        &mut self,
        read: impl FnOnce(&mut Self, Bytes) -> T,
    ) -> io::Result<Option<T>> {
        let Some(range) = self.next_range()? else { return Ok(None) };
        let input = std::mem::take(&mut self.input).freeze();
        let result = read(self, input.slice(range));
        self.input = input.into();
        Ok(Some(result))
    }

    fn next_range(&mut self) -> io::Result<Option<std::ops::Range<usize>>> {
        loop {
            let prefix = self.input[self.start..self.end].first_chunk();
            let needed = 4 + prefix.map_or(0, |&prefix| u32::from_be_bytes(prefix) as usize);
            if needed > REPLY_BYTES_MAX {
                return Err(io::Error::other("a reply claims to be over 512 MiB"));
            }
            if self.end - self.start >= needed {
                self.start += needed;
                return Ok(Some(self.start - needed + 4..self.start));
            }
            if !self.is_readable {
                return Ok(None);
            }
            self.read()?;
        }
    }

    fn read(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.input.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.input.len() {
            self.input.resize(self.end * 2, 0);
        }
        match self.stream.read(&mut self.input[self.end..]) {
            Ok(0) => return Err(io::Error::other("the broker closed the connection")),
            Ok(count) => {
                self.end += count;
                // In plain text a short read has emptied the socket, which spares a call to hear so.
                self.is_readable =
                    self.end == self.input.len() || self.is_closing || self.stream.tls.is_some();
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Writes until the socket is full, and says how much it took.
fn write(stream: &mut Stream, is_writable: &mut bool, bytes: &[u8]) -> io::Result<usize> {
    let mut taken = 0;
    while taken < bytes.len() && *is_writable {
        match stream.write(&bytes[taken..]) {
            Ok(count) => taken += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => *is_writable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(taken)
}
