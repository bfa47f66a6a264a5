//! Connections between brokers, as the cluster's code sees them.
//!
//! A link carries whole frames, in order, until it breaks. Frames that were on their way may then
//! be lost, or arrive after those of a newer link. A link whose other end has gone silent for
//! [`SILENCE_MAX`] breaks by itself.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::{Chunk, Op};

pub const SILENCE_MAX: Duration = Duration::from_secs(3);

/// A link on its way to another core.
pub type DetachedLink = Box<dyn Any + Send>;

/// One core's view of the network.
pub trait Network {
    /// Connects to `HOST:PORT`. `ConnectionRefused` means that the machine is up and nothing
    /// listens there. The caller sets a time limit.
    fn connect(&self, address: &str) -> Op<Rc<dyn Link>>;

    /// The next link from another broker. Only the first core listens.
    fn accept(&self) -> Op<Rc<dyn Link>>;

    /// Takes on a link that another core has detached.
    fn adopt(&self, detached: DetachedLink) -> io::Result<Rc<dyn Link>>;
}

/// A connection to another broker.
///
/// One send and one receive may be in progress at a time. After an error, or after either has been
/// dropped midway, the link is fit only to be dropped, which closes it.
pub trait Link {
    fn send(&self, frame: VecDeque<Chunk>) -> Op<()>;

    fn receive(&self, max_bytes: usize) -> Op<Bytes>;

    /// The subject of the other end's certificate, if it has shown one.
    fn subject(&self) -> Option<String> {
        None
    }

    /// Frees the link from its core, for [`Network::adopt`]. The other end must be waiting for a frame.
    fn detach(self: Rc<Self>) -> io::Result<DetachedLink>;
}
