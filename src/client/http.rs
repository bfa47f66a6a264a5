//! Asks a broker's metrics port for one page.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::config::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);
const REPLY_MAX_BYTES: u64 = 16 << 20;

/// The whole reply, with its status line and headers.
pub fn http_get(address: &Address, target: &str) -> io::Result<Vec<u8>> {
    let mut connected = Err(io::Error::other("the host has no address"));
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
    }
    let (mut stream, mut reply) = (connected?, Vec::new());
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let request = format!("GET {target} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    stream.take(REPLY_MAX_BYTES).read_to_end(&mut reply)?;
    Ok(reply)
}
