//! A generator on several machines. Each [`Worker`] runs some of the threads, and [`Workers`] passes
//! their reports to the one leader, so that a run is judged as if all were on one machine.

mod channel;
mod leader;
mod worker;

pub use leader::Workers;
pub use worker::Worker;
