//! Tests of the real `corelog` binary, driven over loopback as its users drive it.

mod crash;
mod doctor;
mod embedded;
mod layers;
mod librdkafka;
mod lifecycle;
mod metrics;
mod readers;
mod scale;
mod start_up;
mod support;
mod wire;
