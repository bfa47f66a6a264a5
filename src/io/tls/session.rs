//! One connection's TLS. Each call that would wait for the socket gives `WouldBlock`, and is then
//! to be made again.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::TcpStream;

use bytes::{Buf, Bytes, BytesMut};
use socket2::SockRef;

use super::{subject, trust};

/// The most that is encrypted and not yet in the socket, or out of the socket and not yet decrypted.
const STEP_BYTES: usize = 64 << 10;
/// The same while memory is short. It is what rustls takes in at a time.
const FRUGAL_STEP_BYTES: usize = 4 << 10;

/// One connection's TLS state, and the bytes on their way through it.
#[derive(Debug)]
pub struct Session {
    connection: rustls::Connection,
    /// rustls would take 4 KiB from the socket at a time. An idle session has no buffer here.
    incoming: Bytes,
    /// The plain bytes of a write that the socket has not wholly taken.
    staged_bytes: usize,
    step_bytes: usize,
    /// The size of the buffer that `incoming` is a part of.
    incoming_capacity: usize,
    /// What rustls has been given of a record that is not whole yet.
    partial_bytes: usize,
    /// What rustls has decrypted and nobody has taken.
    plain_bytes: usize,
}

/// A socket that raises no SIGPIPE.
struct Outlet<'a>(SockRef<'a>);

impl Write for Outlet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    pub(super) fn new(mut connection: rustls::Connection) -> Box<Self> {
        connection.set_buffer_limit(Some(STEP_BYTES));
        Box::new(Self {
            connection,
            incoming: Bytes::new(),
            staged_bytes: 0,
            step_bytes: STEP_BYTES,
            incoming_capacity: 0,
            partial_bytes: 0,
            plain_bytes: 0,
        })
    }

    /// The memory that it holds beyond what an idle session does.
    pub fn buffered_bytes(&self) -> usize {
        self.incoming_capacity + self.partial_bytes + self.plain_bytes + self.staged_bytes
    }

    /// A frugal session reads and writes a little at a time, which takes more system calls.
    pub fn set_frugal(&mut self, is_frugal: bool) {
        self.step_bytes = if is_frugal { FRUGAL_STEP_BYTES } else { STEP_BYTES };
        self.connection.set_buffer_limit(Some(self.step_bytes));
    }

    /// The most that one write takes.
    pub fn step_bytes(&self) -> usize {
        self.step_bytes
    }

    /// It does nothing once it has succeeded.
    pub fn shake_hands(&mut self, stream: &TcpStream) -> io::Result<()> {
        while self.connection.is_handshaking() {
            self.flush(stream)?;
            if self.incoming.is_empty() && self.receive(stream)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.decrypt(stream)?;
            if !self.connection.is_handshaking() {
                self.partial_bytes = 0;
                // Whatever the socket does not take now goes before the first write.
                let _ = self.flush(stream);
            }
        }
        Ok(())
    }

    pub fn is_waiting_to_write(&self) -> bool {
        self.connection.wants_write()
    }

    /// Whether a read may give something though the socket has nothing.
    pub fn has_unread(&self) -> bool {
        !self.incoming.is_empty() || !self.connection.wants_read()
    }

    /// Gives `take` at most `limit` bytes, in pieces, and says how many. Zero is the stream's end.
    pub fn read(
        &mut self,
        stream: &TcpStream,
        limit: usize,
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let mut taken = 0;
        while taken < limit {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(plain) => {
                    let len = plain.len().min(limit - taken);
                    take(&plain[..len]);
                    reader.consume(len);
                    self.plain_bytes = self.plain_bytes.saturating_sub(len);
                    taken += len;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) => {
                    if self.incoming.is_empty() && (taken > 0 || self.receive(stream)? == 0) {
                        break;
                    }
                    self.decrypt(stream)?;
                }
            }
        }
        Ok(taken)
    }

    /// Whether the next write will only go on with the last.
    pub fn is_mid_write(&self) -> bool {
        self.staged_bytes > 0
    }

    /// Sends some of `slices`, and says how many bytes. After `WouldBlock`, the next call must
    /// start with the same ones.
    pub fn write(&mut self, stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if !self.is_mid_write() {
            self.flush(stream)?;
            self.staged_bytes = self.connection.writer().write_vectored(slices)?;
        }
        self.flush(stream)?;
        Ok(std::mem::take(&mut self.staged_bytes))
    }

    /// The subject of the other end's certificate, as Java spells it, if it has shown one.
    pub fn subject(&self) -> io::Result<Option<String>> {
        let Some([own, ..]) = self.connection.peer_certificates() else { return Ok(None) };
        let certificate = trust::parse(own).map_err(io::Error::other)?;
        Ok(Some(subject::spell(certificate.subject())))
    }

    fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut Outlet(stream.into()))?;
        }
        Ok(())
    }

    fn receive(&mut self, stream: &TcpStream) -> io::Result<usize> {
        let mut buffer = BytesMut::with_capacity(self.step_bytes);
        let read = SockRef::from(stream).recv(buffer.spare_capacity_mut())?;
        // SAFETY: the kernel has set that many bytes.
        unsafe { buffer.set_len(read) };
        (self.incoming, self.incoming_capacity) = match read < self.step_bytes / 4 {
            true => (Bytes::copy_from_slice(&buffer), read),
            false => (buffer.freeze(), self.step_bytes),
        };
        Ok(read)
    }

    fn decrypt(&mut self, stream: &TcpStream) -> io::Result<()> {
        let read = self.connection.read_tls(&mut &self.incoming[..])?;
        self.incoming.advance(read);
        if self.incoming.is_empty() {
            (self.incoming, self.incoming_capacity) = (Bytes::new(), 0);
        }
        let processed = self.connection.process_new_packets().map(|state| {
            self.plain_bytes = state.plaintext_bytes_to_read();
            // Records that carry no data, such as key updates, must not add up for ever.
            let partial_bytes = (self.partial_bytes + read).min(STEP_BYTES);
            self.partial_bytes = if self.plain_bytes > 0 { 0 } else { partial_bytes };
        });
        processed.map_err(|error| {
            // The alert tells the other end why.
            let _ = self.flush(stream);
            io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {error}"))
        })
    }
}
