//! A blocking connection to a broker.

use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use corelog::protocol::{Encoder, Request, decode_response, encode_request};

/// How long anything may take before it is called stuck.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Connection(TcpStream);

impl Connection {
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let mut encoder = Encoder::new();
        encode_request(&mut encoder, 0, Some("differential"), version, request);
        self.0.write_all(&encoder.into_bytes()).unwrap();
    }

    /// `None` if the broker closes the connection instead of answering.
    pub fn receive<R: Request + Debug>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        let mut length = [0; 4];
        if let Err(error) = self.0.read_exact(&mut length) {
            assert!(error.kind() != ErrorKind::WouldBlock, "no answer to v{version} {request:?}");
            return None;
        }
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        Some(decode_response::<R>(frame.into(), version).unwrap().1)
    }

    pub fn call<R: Request + Debug>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version, request).unwrap_or_else(|| panic!("{} closed the connection", R::KEY))
    }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
