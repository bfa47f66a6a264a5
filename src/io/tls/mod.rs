//! TLS by rustls: certificates from files, and sessions over sockets that may not block.

mod certificates;
mod session;

pub use certificates::{Certificates, ClientAuth, Connector, Files};
pub use session::Session;
