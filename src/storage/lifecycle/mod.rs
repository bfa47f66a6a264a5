//! What a store does once: as it starts, and as it stops.

mod shutdown;
mod startup;
mod tail;

pub use shutdown::Shutdown;
pub use startup::Startup;
