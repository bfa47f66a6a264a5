//! Clusters of real processes, as an operator forms, changes and mistreats them.

mod balance;
mod drain;
mod health;
mod logins;
mod recovery;
mod roles;
mod settings;

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::cli::{Cli, column};
use crate::support::{Broker, Launch, frame, scratch_directory, wait_for};

/// A free address. Its host is this process's own, so that nothing takes the port meanwhile.
pub fn free_address() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = format!("127.{}.{low}.{}", high | 1, 1 + MADE.fetch_add(1, Relaxed) % 250);
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

pub fn voters() -> String {
    [1, 2, 3].map(|id| format!("{id}@{}", free_address())).join(",")
}

pub fn member(launch: Launch, id: i32, voters: &str) -> Launch {
    launch.set("node.id", &id.to_string()).set("voters", voters)
}

fn lone() -> Launch {
    Launch::new()
        .set("offsets.topic.num.partitions", "3")
        .set("group.initial.rebalance.delay.ms", "0")
}

pub fn start_all(launches: &[Launch]) -> Vec<Broker> {
    let spawned: Vec<_> = launches.iter().map(Launch::spawn).collect();
    spawned.into_iter().map(Broker::ready).collect()
}

fn form() -> (String, [Launch; 3], Vec<Broker>) {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(lone(), id, &voters));
    let brokers = start_all(&launches);
    until_whole(&Cli::at(brokers[0].address()), 3);
    (voters, launches, brokers)
}

/// Waits until that many nodes serve, three vote, and every replica is in sync.
pub fn until_whole(cli: &Cli, nodes: usize) -> Value {
    wait_for("the cluster to be whole", || {
        let status = cli.json("cluster status");
        let count = |field| {
            status["nodes"].as_array().unwrap().iter().filter(|it| it[field] == true).count()
        };
        ((count("active"), count("voter")) == (nodes, 3) && status["under_replicated"] == json!([]))
            .then_some(status)
    })
}

fn produce(cli: &Cli, lines: &str) {
    cli.spawn("produce t --partition 0", lines).succeeds();
}

#[test]
fn a_killed_leader_is_replaced_with_its_records_and_its_groups() {
    let (_, launches, mut brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run("topic create t --partitions 1 --replication-factor 3 --set min.insync.replicas=2");
    // Each node leads the partition or coordinates the group in some round.
    for (index, launch) in launches.iter().enumerate() {
        produce(&Cli::at(brokers[0].address()), &format!("{index}\n"));
        brokers.remove(0).kill();
        let cli = Cli::at(brokers[0].address());
        let down =
            || Some(cli.json("cluster status")).filter(|it| it["nodes"][index]["active"] == false);
        assert_ne!(wait_for("the fencing", down)["under_replicated"], json!([]));
        assert_eq!(cli.run("consume t --group g --count 1"), format!("{index}\n"));
        brokers.push(launch.start());
        until_whole(&cli, 3);
    }
    brokers.into_iter().for_each(|broker| drop(broker.stop()));
    let files = launches.map(|it| {
        it.segments("t", 0).iter().flat_map(|path| fs::read(path).unwrap()).collect::<Vec<_>>()
    });
    assert!(!files[0].is_empty() && files.iter().all(|file| *file == files[0]));
}

#[test]
fn a_lone_broker_grows_into_a_cluster_and_is_then_drained_and_removed() {
    let (first, voters) = (lone(), voters());
    let broker = first.start();
    let cli = Cli::at(broker.address());
    produce(&cli, "a\nb\n");
    assert_eq!(cli.run("consume t --group g --count 1"), "a\n");
    broker.stop();

    let launches =
        [member(first.clone(), 1, &voters), member(lone(), 2, &voters), member(lone(), 3, &voters)];
    let mut brokers = start_all(&launches);
    let cli = Cli::at(brokers[1].address());
    let widened = || {
        Some(until_whole(&cli, 3)).filter(|it| column(&it["nodes"], "replicas") == json!([4, 3, 3]))
    };
    wait_for("the offsets topic to gain replicas", widened);
    cli.refuses("cluster drain 1", "add a node, or give --reduce");
    let fourth = member(lone(), 4, &voters).flag("--peer-listen", &free_address()).start();
    assert_eq!(until_whole(&cli, 4)["nodes"][3]["voter"], false);
    cli.refuses("cluster remove 1", "stop it first");
    cli.run("cluster drain 1");
    assert_eq!(
        wait_for("the drain", || Some(cli.json("cluster status"))
            .filter(|it| it["nodes"][0]["replicas"] == 0))["nodes"][0]["drained"],
        true
    );
    brokers.remove(0).stop();
    cli.run("cluster remove 1");
    assert_eq!(column(&cli.json("cluster status")["nodes"], "node"), json!([2, 3, 4]));
    assert_eq!(Cli::at(fourth.address()).run("consume t --group g --count 1"), "b\n");
    assert!(first.refusal().contains("cannot run alone"));
}

#[test]
fn offsets_are_committed_on_drives_that_are_too_full_for_records() {
    let (_, launches, brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run("topic create t --partitions 1 --replication-factor 3");
    produce(&cli, "a\nb\n");
    assert_eq!(cli.run("consume t --group g --count 1"), "a\n");
    let reserve = (cli.json("drive list")[0]["free_bytes"].as_u64().unwrap() / 2 * 3).to_string();
    brokers.into_iter().for_each(Broker::kill);

    let full =
        launches.map(|it| it.set("disk.reserve.bytes", &reserve).set("min.insync.replicas", "3"));
    let brokers = start_all(&full);
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    assert_eq!(cli.run("consume t --group g --count 1"), "b\n");
    assert_eq!(cli.json("group describe g")["partitions"][0]["current_offset"], 2);
}

#[test]
fn strangers_are_refused_and_a_wiped_node_gets_everything_back() {
    let (voters, launches, mut brokers) = form();
    let cli = Cli::at(brokers[1].address());
    cli.run("topic create t --partitions 1 --replication-factor 3");
    produce(&cli, "kept\n");

    let twin = member(lone(), 2, &voters).flag("--peer-listen", &free_address());
    assert!(twin.refusal().contains("node 2 is running at"));
    let foreign = lone().set("node.id", "4");
    foreign.start().stop();
    let foreign = foreign.set("voters", &voters).flag("--peer-listen", &free_address());
    assert!(foreign.refusal().contains("the data directories belong to cluster"));
    let mut confused = crate::support::Client::connect(&voters.split(',').next().unwrap()[2..]);
    confused.write(&frame(b"not a hello")).unwrap();
    assert!(confused.is_closed_by_broker());

    brokers.remove(0).kill();
    fs::remove_dir_all(launches[0].data_directory()).unwrap();
    let wiped = launches[0].start();
    until_whole(&Cli::at(wiped.address()), 3);
    wiped.stop();
    let stored = fs::read(&launches[0].segments("t", 0)[0]).unwrap();
    assert!(stored.windows(4).any(|bytes| bytes == b"kept"));
}

/// Its nodes end with it.
struct Parent(Child);

impl Drop for Parent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn cluster_dev_runs_three_nodes_that_replicate_by_default() {
    let directory = scratch_directory();
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    command.args(["cluster", "dev", "--port", "0"]).current_dir(&directory).stdout(Stdio::piped());
    let mut parent = Parent(command.spawn().unwrap());
    let line = BufReader::new(parent.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let cli = Cli::at(line.split(' ').nth(4).unwrap());
    produce(&cli, "a\n");
    assert_eq!(column(&until_whole(&cli, 3)["nodes"], "replicas"), json!([1, 1, 1]));
    assert!(cli.run("cluster status").contains("Under-replicated partitions: 0 of 1"));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill {}", parent.0.id())])
            .status()
            .unwrap()
            .success()
    );
    assert!(parent.0.wait().unwrap().success());
}
