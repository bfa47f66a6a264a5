//! One connection to one broker: version negotiation, then one request at a time under a deadline.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{ClientError, Result, Security, Stream, check, login};
use crate::config::Address;
use crate::protocol::api_versions::{ApiVersion, ApiVersionsRequest};
use crate::protocol::{ApiKey, Encoder, ErrorCode, Request, decode_response, encode_request};

const CLIENT_ID: &str = "corelog";
const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(5);
const REPLY_BYTES_MAX: usize = 512 << 20;
/// Low enough that the first bytes of HTTP, TLS or SSH are not taken for a length.
const API_VERSIONS_REPLY_BYTES_MAX: usize = 1 << 20;
/// A reply's buffer grows by this much at a time, so a false length reserves little.
const READ_STEP_BYTES: usize = 1 << 20;
/// How long a wait may go without noticing its deadline or an interrupt.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// A flag that, once set, ends every wait with [`ClientError::Interrupted`].
#[derive(Clone, Debug, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(ClientError::Interrupted) } else { Ok(()) }
    }
}

/// The version of each API that this client uses with one broker.
#[derive(Clone, Debug, Default)]
pub struct Versions(BTreeMap<ApiKey, i16>);

impl Versions {
    fn negotiate(offered: &[ApiVersion]) -> Self {
        let shared = offered.iter().filter_map(|api| {
            let key = ApiKey::from_i16(api.api_key)?;
            let ceiling = match key {
                ApiKey::Produce | ApiKey::Fetch => 12,
                ApiKey::OffsetCommit => 9,
                ApiKey::OffsetFetch => 7,
                ApiKey::FindCoordinator => 3,
                _ => *key.versions().end(),
            };
            let version = api.max_version.min(ceiling);
            (version >= api.min_version.max(*key.versions().start())).then_some((key, version))
        });
        Self(shared.collect())
    }

    /// The highest shared version in which topics go by name and groups one at a time.
    pub fn get(&self, key: ApiKey) -> Result<i16> {
        self.0.get(&key).copied().ok_or(ClientError::Unsupported(key))
    }
}

/// After a failed call a reply may still be on its way, so the connection must be dropped.
#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    address: Address,
    versions: Versions,
    correlation_id: i32,
    /// When to log in again, and how.
    renewal: Option<(Instant, Security)>,
    pub(super) interrupt: Interrupt,
}

impl Connection {
    pub fn open(
        address: &Address,
        security: &Security,
        timeout: Duration,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let stream = dial(address, timeout.min(CONNECT_TIMEOUT_MAX)).and_then(|socket| {
            Ok(Stream {
                socket,
                tls: security.tls.as_ref().map(|it| it.connect(&address.host)).transpose()?,
            })
        });
        let stream =
            stream.map_err(|cause| ClientError::Connect { address: address.clone(), cause })?;
        let (address, versions) = (address.clone(), Versions::default());
        let mut connection =
            Self { stream, address, versions, correlation_id: 0, renewal: None, interrupt };
        let request = ApiVersionsRequest {
            client_software_name: CLIENT_ID.into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
        };
        let mut reply =
            connection.exchange(&request, *ApiKey::ApiVersions.versions().end(), timeout)?;
        if reply.error_code == ErrorCode::UNSUPPORTED_VERSION {
            // Before Kafka 2.4 the refusal does not say which versions would do.
            let version = Versions::negotiate(&reply.api_keys).get(ApiKey::ApiVersions);
            reply = connection.exchange(&request, version.unwrap_or(0), timeout)?;
        }
        check(reply.error_code, None)?;
        connection.versions = Versions::negotiate(&reply.api_keys);
        connection.log_in(security, timeout)?;
        Ok(connection)
    }

    fn log_in(&mut self, security: &Security, timeout: Duration) -> Result<()> {
        let (began, lifetime) = (Instant::now(), login::log_in(self, security, timeout)?);
        self.renewal =
            lifetime.and_then(|it| Some((began.checked_add(it / 4 * 3)?, security.clone())));
        Ok(())
    }

    /// Sends a request in the negotiated version and waits for its reply.
    pub fn call<R: Request>(&mut self, request: &R, timeout: Duration) -> Result<R::Response> {
        if let Some((_, security)) = self.renewal.take_if(|(due, _)| *due <= Instant::now()) {
            self.log_in(&security, timeout)?;
        }
        self.exchange(request, self.versions.get(R::KEY)?, timeout)
    }

    /// The socket, with nothing in flight, for a caller with a loop of its own. It is blocking,
    /// with TCP_NODELAY and short read and write timeouts.
    pub fn into_parts(self) -> (Stream, Versions) {
        (self.stream, self.versions)
    }

    fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Result<R::Response> {
        let deadline = Instant::now() + timeout;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut encoder = Encoder::new();
        encode_request(&mut encoder, self.correlation_id, Some(CLIENT_ID), version, request);
        let frame = encoder.into_bytes();
        self.transfer(R::KEY, deadline, frame.len(), |stream, done| stream.write(&frame[done..]))?;
        let frame = self.read_frame(R::KEY, deadline)?;
        match decode_response::<R>(frame, version) {
            Ok((id, reply)) if id == self.correlation_id => Ok(reply),
            Ok(_) => Err(self.malformed(R::KEY, "the reply is to another request".to_owned())),
            Err(error) => Err(self.malformed(R::KEY, error.to_string())),
        }
    }

    fn read_frame(&mut self, api: ApiKey, deadline: Instant) -> Result<Bytes> {
        let mut prefix = [0; 4];
        self.transfer(api, deadline, prefix.len(), |stream, done| {
            stream.read(&mut prefix[done..])
        })?;
        let size = u32::from_be_bytes(prefix) as usize;
        let limit = match api {
            ApiKey::ApiVersions => API_VERSIONS_REPLY_BYTES_MAX,
            _ => REPLY_BYTES_MAX,
        };
        if size > limit {
            let start = prefix.escape_ascii();
            let reason = format!("the reply starts \"{start}\", a length of over {limit} bytes");
            return Err(self.malformed(api, reason));
        }
        let mut frame = Vec::new();
        self.transfer(api, deadline, size, |stream, done| {
            if done == frame.len() {
                frame.resize(size.min(done + READ_STEP_BYTES), 0);
            }
            stream.read(&mut frame[done..])
        })?;
        Ok(frame.into())
    }

    /// Repeats `step`, which is told how many bytes have moved, until `total` have.
    fn transfer(
        &mut self,
        api: ApiKey,
        deadline: Instant,
        total: usize,
        mut step: impl FnMut(&mut Stream, usize) -> io::Result<usize>,
    ) -> Result<()> {
        let failed = |cause| ClientError::Exchange { address: self.address.clone(), api, cause };
        let closed =
            || failed(io::Error::new(ErrorKind::UnexpectedEof, "the broker closed the connection"));
        let mut done = 0;
        while done < total {
            self.interrupt.check()?;
            if Instant::now() >= deadline {
                return Err(failed(io::Error::other("no reply came in time")));
            }
            match step(&mut self.stream, done) {
                Ok(0) => return Err(closed()),
                Ok(moved) => done += moved,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                    ErrorKind::UnexpectedEof => return Err(closed()),
                    ErrorKind::InvalidData => {
                        return Err(ClientError::Tls {
                            address: self.address.clone(),
                            cause: error,
                        });
                    }
                    _ => return Err(failed(error)),
                },
            }
        }
        Ok(())
    }

    fn malformed(&self, api: ApiKey, reason: String) -> ClientError {
        ClientError::Malformed { address: self.address.clone(), api, reason }
    }
}

fn dial(address: &Address, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the host has no address");
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, timeout) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(TICK))?;
                stream.set_write_timeout(Some(TICK))?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
