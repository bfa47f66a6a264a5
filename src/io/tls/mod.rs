//! TLS by rustls: certificates from files, and sessions over sockets that may not block.

mod certificates;
mod https;
mod session;
mod store;
mod subject;
mod trust;

pub use certificates::{Certificates, ClientAuth, Connector, Identity, Profile};
pub use session::Session;
pub use store::Store;
