//! Coordinators at their limits, and without the replicas that they need.

use corelog::client::{Connection, Security};
use corelog::protocol::describe_transactions::DescribeTransactionsRequest;
use corelog::protocol::find_coordinator::FindCoordinatorRequest;
use corelog::protocol::init_producer_id::InitProducerIdRequest;
use corelog::protocol::list_groups::ListGroupsRequest;
use corelog::protocol::list_transactions::ListTransactionsRequest;
use corelog::protocol::offset_commit::*;
use corelog::protocol::offset_fetch::OffsetFetchRequest;
use corelog::protocol::{ErrorCode, delete_groups};

use crate::cli::Cli;
use crate::cluster::{member, start_all, until_whole, voters};
use crate::security::connect;
use crate::support::{Broker, Launch, PATIENCE, wait_for};

fn open(broker: &Broker) -> Connection {
    connect(broker.address(), &Security::default())
}

fn find(client: &mut Connection, key_type: i8, key: &str) -> i32 {
    let request = FindCoordinatorRequest { key: key.into(), key_type, ..Default::default() };
    let found = || Some(client.call(&request, PATIENCE).unwrap()).filter(|it| it.node_id > 0);
    wait_for("a coordinator", found).node_id
}

fn commit(client: &mut Connection, group: &str, committed_offset: i64) -> ErrorCode {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics =
        vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() };
    client.call(&request, PATIENCE).unwrap().topics[0].partitions[0].error_code
}

#[test]
fn max_groups_holds_exactly_for_the_whole_broker() {
    let launch = Launch::new().cores(4).set("max.groups", "41");
    let broker = launch.set("offsets.topic.num.partitions", "5").start();
    broker.client().create_topic("t", 1, &[]);
    let mut client = open(&broker);
    find(&mut client, 0, "any");
    let codes = Vec::from_iter((0..80).map(|index| commit(&mut client, &format!("g{index}"), 1)));
    let admitted = codes.iter().take_while(|code| code.is_ok()).count();
    assert_eq!((admitted, codes.iter().filter(|code| code.is_ok()).count()), (41, 41));
    let deletion = delete_groups::DeleteGroupsRequest { groups_names: vec!["g0".into()] };
    client.call(&deletion, PATIENCE).unwrap();
    assert_eq!(["g78", "g79"].map(|group| commit(&mut client, group, 1).is_ok()), [true, false]);
}

/// Three nodes, all of which must have a write, with one partition in each internal topic.
fn strict_cluster() -> (Vec<Launch>, Vec<Broker>) {
    let voters = voters();
    let launches = Vec::from_iter((1..=3).map(|id| {
        member(Launch::new().cores(1), id, &voters)
            .set("min.insync.replicas", "3")
            .set("offsets.topic.num.partitions", "1")
            .set("transaction.state.log.num.partitions", "1")
    }));
    let brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    cli.run("topic create t --partitions 1 --replication-factor 3");
    (launches, brokers)
}

#[test]
fn a_commit_that_lacks_replicas_leaves_what_is_committed_readable() {
    let (launches, mut brokers) = strict_cluster();
    let coordinator = find(&mut open(&brokers[0]), 0, "g") as usize - 1;
    let mut client = open(&brokers[coordinator]);
    wait_for("a commit", || commit(&mut client, "g", 5).is_ok().then_some(()));
    let follower = (coordinator + 1) % 3;
    brokers.remove(follower).kill();
    let offset = |client: &mut Connection| {
        let request =
            OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
        let reply = client.call(&request, PATIENCE).unwrap();
        assert_eq!(reply.error_code, ErrorCode::NONE);
        reply.topics[0].partitions[0].committed_offset
    };
    // The first is appended before the follower is missed, and the others come after.
    for (group, refused) in [("g", 6), ("g", 7), ("new", 8)] {
        assert_eq!(commit(&mut client, group, refused), ErrorCode::COORDINATOR_NOT_AVAILABLE);
        assert_eq!(offset(&mut client), 5);
        let listed = client.call(&ListGroupsRequest::default(), PATIENCE).unwrap();
        assert_eq!((listed.error_code, listed.groups.len()), (ErrorCode::NONE, 1));
    }
    let _back = launches[follower].start();
    wait_for("a commit", || commit(&mut client, "g", 9).is_ok().then_some(()));
    assert_eq!(offset(&mut client), 9);
}

#[test]
fn a_transactional_id_that_lacks_replicas_leaves_the_others_readable() {
    let (_launches, mut brokers) = strict_cluster();
    let coordinator = find(&mut open(&brokers[0]), 1, "old") as usize - 1;
    let mut client = open(&brokers[coordinator]);
    let mut init = |id: &str| {
        let (transactional_id, transaction_timeout_ms) = (Some(id.into()), 9000);
        let request = InitProducerIdRequest {
            transactional_id,
            transaction_timeout_ms,
            ..Default::default()
        };
        client.call(&request, PATIENCE).unwrap().error_code
    };
    wait_for("a producer id", || init("old").is_ok().then_some(()));
    brokers.remove((coordinator + 1) % 3).kill();
    assert!(!init("new").is_ok());
    let listed = client.call(&ListTransactionsRequest::default(), PATIENCE).unwrap();
    assert_eq!((listed.error_code, listed.transaction_states.len()), (ErrorCode::NONE, 1));
    let request = DescribeTransactionsRequest { transactional_ids: vec!["old".into()] };
    let described = client.call(&request, PATIENCE).unwrap();
    assert_eq!(described.transaction_states[0].error_code, ErrorCode::NONE);
}
