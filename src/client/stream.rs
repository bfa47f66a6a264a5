//! A socket to a broker, in plain text or under TLS.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;

use crate::io::tls::Session;

/// A write that gives `WouldBlock` must be made again with the same bytes first.
#[derive(Debug)]
pub struct Stream {
    pub socket: TcpStream,
    pub tls: Option<Box<Session>>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = 0;
        session.read(&self.socket, buffer.len(), |plain| {
            buffer[filled..filled + plain.len()].copy_from_slice(plain);
            filled += plain.len();
        })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.write(bytes) };
        session.shake_hands(&self.socket)?;
        session.write(&self.socket, &[IoSlice::new(bytes)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
