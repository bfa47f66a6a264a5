//! The command line: arguments and printing, a file for each command.

mod acl;
mod bench;
mod bench_flags;
mod bench_report;
mod bench_worker;
mod check;
mod cluster;
mod command_config;
mod completions;
mod consume;
mod credentials;
mod destination;
mod doctor;
mod drive;
mod engine;
mod group;
mod import;
mod inspect;
mod inspect_remote;
mod json_record;
mod lines;
mod manual;
mod network;
mod offline;
mod output;
mod plan;
mod position;
mod produce;
mod progress;
mod ready;
mod remote_store;
mod restore;
mod serve;
mod table;
mod top;
mod topic;
mod user;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kafka-compatible log broker that syncs before every acknowledgement.
#[derive(Parser)]
#[command(name = "corelog", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(serve::Arguments),
    /// Try out a cluster, see its state, change its settings, and take nodes out of it
    Cluster(cluster::Arguments),
    /// Measure any Kafka broker, or a temporary corelog
    Bench(Box<bench::Arguments>),
    /// Sweep partition counts, and say how many a need calls for
    Plan(Box<plan::Arguments>),
    /// Watch a broker's cores, drives, hottest partitions and groups
    Top(top::Arguments),
    /// Exit with 0 if a broker is ready to serve, and otherwise say why it is not
    Ready(ready::Arguments),
    /// Check a machine, a drive or a broker's addresses, and measure the drive
    Doctor(doctor::Arguments),
    /// Create, list, describe, alter and delete topics
    Topic(topic::Arguments),
    /// Send each line of standard input to a topic
    Produce(produce::Arguments),
    /// Print a topic's records
    Consume(consume::Arguments),
    /// List, describe, move and delete consumer groups
    Group(group::Arguments),
    /// Set, list and delete users' passwords
    User(user::Arguments),
    /// Say what each user may do
    Acl(acl::Arguments),
    /// See a broker's drives, and move partitions between them
    Drive(drive::Arguments),
    /// Bring over the topics, offsets, settings and users of a stopped Kafka broker
    Import(import::Arguments),
    /// Bring a lost cluster's tiered topics from the object store into a new cluster
    Restore(restore::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
    /// Write a manual page for each command
    Manual(manual::Arguments),
    /// Verify, dump or repair data directories that no broker is using, or read an object store
    Inspect(inspect::Arguments),
    /// Measure the storage engine without the network, and calls between cores
    #[command(hide = true)]
    Engine(engine::Arguments),
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    crate::io::heap::start_in_small_pages();
    let result = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments),
        Command::Bench(arguments) => bench::run(*arguments),
        Command::Plan(arguments) => plan::run(*arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Ready(arguments) => ready::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Produce(arguments) => produce::run(arguments),
        Command::Consume(arguments) => consume::run(arguments),
        Command::Group(arguments) => group::run(arguments),
        Command::User(arguments) => user::run(arguments),
        Command::Acl(arguments) => acl::run(arguments),
        Command::Drive(arguments) => drive::run(arguments),
        Command::Import(arguments) => import::run(arguments),
        Command::Restore(arguments) => restore::run(arguments),
        Command::Completions(arguments) => completions::run::<Arguments>(arguments),
        Command::Manual(arguments) => manual::run::<Arguments>(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Engine(arguments) => engine::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
