//! A blocking client that sends exactly the bytes that a test asks for. It encodes with the
//! `kafka-protocol` crate, so it shares no code with the broker.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::PATIENCE;

/// The version used where a test does not care: flexible, and naming topics rather than their ids.
fn usual_version<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY).unwrap() {
        ApiKey::Produce | ApiKey::Fetch | ApiKey::Metadata => 12,
        ApiKey::ListOffsets | ApiKey::CreateTopics => 7,
        ApiKey::DeleteTopics => 5,
        ApiKey::InitProducerId | ApiKey::OffsetForLeaderEpoch => 4,
        ApiKey::ApiVersions => 3,
        other => panic!("choose a version of {other:?}"),
    }
}

/// Puts a length in front of a payload.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as i32).to_be_bytes(), payload].concat()
}

/// A request whose response has not been read.
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

pub struct Client {
    stream: TcpStream,
    correlation_id: i32,
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, correlation_id: 0 }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_version(usual_version::<R>(), request)
    }

    #[track_caller]
    pub fn call_version<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let (bytes, pending) = self.encode(version, request);
        self.write(&bytes).unwrap();
        self.receive(pending).unwrap()
    }

    pub fn send<R: Request>(&mut self, request: &R) -> io::Result<Pending<R>> {
        let (bytes, pending) = self.encode(usual_version::<R>(), request);
        self.write(&bytes).map(|()| pending)
    }

    /// Frames a request under the next correlation id, without sending it.
    pub fn encode<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        self.correlation_id += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some("test".into()));
        let mut payload = Vec::new();
        header.encode(&mut payload, R::header_version(version)).unwrap();
        request.encode(&mut payload, version).unwrap();
        let pending =
            Pending { correlation_id: self.correlation_id, version, request: PhantomData };
        (frame(&payload), pending)
    }

    /// Reads the next response, which must answer `pending` and have no bytes to spare.
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> io::Result<R::Response> {
        let mut payload = self.read_frame()?;
        let header_version = R::Response::header_version(pending.version);
        let header = ResponseHeader::decode(&mut payload, header_version).unwrap();
        assert_eq!(header.correlation_id, pending.correlation_id, "a response out of order");
        let response = R::Response::decode(&mut payload, pending.version).unwrap();
        assert_eq!(payload.len(), 0, "bytes after the response");
        Ok(response)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).map_err(not_a_timeout)
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).map_err(not_a_timeout)?;
        let mut payload = vec![0; usize::try_from(i32::from_be_bytes(length)).unwrap()];
        self.stream.read_exact(&mut payload).map_err(not_a_timeout)?;
        Ok(payload.into())
    }

    /// Whether the broker closes the connection rather than sending a response.
    pub fn is_closed_by_broker(&mut self) -> bool {
        self.read_frame().is_err()
    }

    /// Whether nothing arrives for a short while. A slow machine can only make this more true.
    pub fn stays_silent(&mut self) -> bool {
        self.stream.set_read_timeout(Some(Duration::from_millis(150))).unwrap();
        let result = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Some tests expect a connection to break, but none expects it to hang.
fn not_a_timeout(error: io::Error) -> io::Error {
    assert_ne!(error.kind(), ErrorKind::WouldBlock, "the broker is stuck");
    error
}
