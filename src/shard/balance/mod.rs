//! Measures the node's load, and acts on it: between its cores by itself, and between drives and
//! nodes as the controller.

mod balancer;
mod cores;
mod meter;

pub use balancer::Balancer;
pub use cores::CoreMover;
pub use meter::LoadMeter;
