//! The controller as one node hosts it, and the way to it from any core of any node.
//!
//! To add a request that the controller decides, give it a line in the table in `requests.rs`.

mod channel;
mod forwarder;
mod host;
mod progress;
mod requests;

pub use channel::ControllerChannel;
pub use host::{ControllerHost, new_key};
pub use progress::PublishProgress;
pub use requests::{ControllerRequest, serve_envelope};
