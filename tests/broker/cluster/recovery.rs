//! What a cluster does after several of its nodes have failed.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::InitProducerIdRequest;

use super::{form, lone, member, produce, start_all, until_whole, voters};
use crate::cli::Cli;
use crate::support::{Broker, Launch, assert_error, creation, metadata_request};

const TOPIC: &str =
    "topic create t --partitions 1 --replication-factor 3 --set min.insync.replicas=2";

/// Runs a command on a stopped node's directory, and gives whether it succeeded and what it said.
fn offline(words: &str, launch: &Launch) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    let output = command.args(words.split(' ')).arg(launch.data_directory()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn two_nodes_serve_every_record_after_all_three_were_killed() {
    let (_, launches, brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run(TOPIC);
    produce(&cli, "a\nb\n");
    brokers.iter().for_each(Broker::freeze);
    brokers.into_iter().for_each(Broker::kill);
    let brokers = start_all(&launches[1..]);
    let cli = Cli::at(brokers[0].address());
    produce(&cli, "c\n");
    assert_eq!(cli.run("consume t --from start --count 3"), "a\nb\nc\n");
}

#[test]
fn a_repaired_replica_copies_what_it_has_dropped_before_it_leads() {
    let (_, launches, mut brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run(TOPIC);
    ["first\n", "second\n", "third\n"].iter().for_each(|line| produce(&cli, line));
    // The last to stop is the one that would lead again.
    while let Some(broker) = brokers.pop() {
        broker.stop();
    }
    let segment = &launches[0].segments("t", 0)[0];
    let whole = fs::read(segment).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.windows(6).position(|bytes| bytes == b"second").unwrap()] ^= 1;
    fs::write(segment, damaged).unwrap();
    // The journal would still have the batch.
    for entry in fs::read_dir(launches[0].data_directory().join("journal")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension() == Some("journal".as_ref()) {
            fs::remove_file(path).unwrap();
        }
    }
    let (repaired, said) = offline("inspect --repair", &launches[0]);
    assert!(repaired && said.contains("gone"), "{said}");

    let brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    assert_eq!(cli.run("consume t --from start --count 2"), "first\nsecond\n");
    until_whole(&cli, 3);
    brokers.into_iter().for_each(|broker| drop(broker.stop()));
    assert_eq!(fs::read(&launches[0].segments("t", 0)[0]).unwrap(), whole);
}

#[test]
fn the_quorum_is_rebuilt_from_the_one_voter_that_has_kept_its_disk() {
    let (_, launches, brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run(TOPIC);
    produce(&cli, "a\nb\n");
    assert_eq!(cli.run("consume t --group g --count 1"), "a\n");
    let rebuild = |lost: &str| offline(&format!("cluster rebuild --lost {lost}"), &launches[1]);
    assert!(rebuild("1,3").1.contains("stop the broker first"));
    brokers.iter().for_each(Broker::freeze);
    brokers.into_iter().for_each(Broker::kill);
    [0, 2].iter().for_each(|index| fs::remove_dir_all(launches[*index].data_directory()).unwrap());

    for (lost, complaint) in
        [("1", "still a majority"), ("1,2", "belong to node 2"), ("1,7", "no node 7")]
    {
        let (rebuilt, said) = rebuild(lost);
        assert!(!rebuilt && said.contains(complaint), "{said}");
    }
    let (rebuilt, said) = rebuild("1,3");
    assert!(rebuilt, "{said}");
    let brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    produce(&cli, "c\n");
    assert_eq!(cli.run("consume t --group g --count 2"), "b\nc\n");
}

#[test]
fn without_a_controller_metadata_and_producer_ids_are_answered_ahead_of_an_admin_request() {
    let voters = voters();
    let mut brokers = start_all(&[1, 2, 3].map(|id| member(lone().cores(1), id, &voters)));
    until_whole(&Cli::at(brokers[0].address()), 3);
    brokers.drain(1..).for_each(Broker::kill);
    // Once one has failed there is no controller. The next waits for one, and has a head start.
    let (mut admin, request) = (brokers[0].client(), creation("u", 1, &[]));
    assert_error!(admin.try_create(&request).error_code, RequestTimedOut);
    admin.send(&request).unwrap();
    assert!(admin.stays_silent());

    let mut client = brokers[0].client();
    let answer = client.call(&metadata_request(&["new"]).with_allow_auto_topic_creation(true));
    assert_error!(answer.topics[0].error_code, UnknownTopicOrPartition);
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    assert_eq!(client.call(&request).error_code, 0);
    assert!(admin.stays_silent());
}
