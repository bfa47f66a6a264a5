//! Lets the HTTP library use a [`Connector`], so that it believes the same certificates.

use std::fmt;
use std::io::{self, Read, Write};

use rustls::{ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    self, Buffers, ConnectionDetails, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use super::Connector;

const BUFFER_BYTES: usize = 64 << 10;

/// One HTTPS connection, which is never used for a second request.
pub struct Https(StreamOwned<ClientConnection, TransportAdapter>, LazyBuffers);

impl<Socket: Transport> transport::Connector<Socket> for Connector {
    type Out = Https;

    fn connect(
        &self,
        details: &ConnectionDetails,
        socket: Option<Socket>,
    ) -> Result<Option<Https>, Error> {
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = host.try_into().map_err(io::Error::other)?;
        let session = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        Ok(socket.map(|socket| {
            let socket = TransportAdapter::new(socket.boxed(), details.current_time.clone());
            Https(StreamOwned::new(session, socket), LazyBuffers::new(BUFFER_BYTES, BUFFER_BYTES))
        }))
    }
}

impl Transport for Https {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.1
    }

    fn transmit_output(&mut self, len: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.0.sock.set_timeout(timeout);
        Ok(self.0.write_all(&self.1.output()[..len]).and_then(|()| self.0.flush())?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.0.sock.set_timeout(timeout);
        let len = self.0.read(self.1.input_append_buf())?;
        self.1.input_appended(len);
        Ok(len != 0)
    }

    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl fmt::Debug for Https {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Https")
    }
}
