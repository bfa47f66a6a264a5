//! Tests of the real `corelog` binary, driven over loopback as its users drive it.

mod admin;
mod bench;
mod bench_proxy;
mod cli;
mod cli_groups;
mod cli_records;
mod cluster;
mod crash;
mod damage;
mod damage_inputs;
mod doctor;
mod embedded;
mod faults;
mod groups;
mod layers;
mod librdkafka;
mod lifecycle;
mod lifecycle_compaction;
mod lifecycle_retention;
mod metrics;
mod plan;
mod readers;
mod scale;
mod start_up;
mod support;
mod wire;
