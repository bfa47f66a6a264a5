//! Tests of the real `corelog` binary, driven over loopback as its users drive it.

mod crash;
mod embedded;
mod layers;
mod librdkafka;
mod lifecycle;
mod readers;
mod scale;
mod start_up;
mod support;
mod wire;
