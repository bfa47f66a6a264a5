//! Quotas. The delays are those that the broker announces, so a slow machine changes nothing.

use corelog::protocol::ErrorCode;
use corelog::protocol::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use corelog::protocol::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};

use super::{cli_as, connect, login, wait_until_parked, with_users};
use crate::support::{PATIENCE, batch};

/// A slow machine can only make it more true that nothing is answered within this.
const MOMENT: std::time::Duration = std::time::Duration::from_millis(700);

fn quota(key: &str, value: f64) -> AlterClientQuotasRequest {
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: Some("ann".into()) }];
    let ops = vec![OpData { key: key.into(), value, remove: false }];
    AlterClientQuotasRequest { entries: vec![EntryData { entity, ops }], validate_only: false }
}

fn produce() -> ProduceRequest {
    let partition_data =
        vec![PartitionProduceData { index: 0, records: Some(batch::of([vec![7; 500_000]])) }];
    let topic_data =
        vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
    ProduceRequest { acks: -1, timeout_ms: 9000, topic_data, ..Default::default() }
}

fn fetch() -> FetchRequest {
    let partitions = vec![FetchPartition { partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic: "t".into(), partitions, ..Default::default() }];
    FetchRequest { topics, ..Default::default() }
}

#[test]
fn a_user_past_its_quota_is_held_back_and_no_other_is() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").run("topic create t --partitions 1");
    let mut admin = connect(broker.address(), &login("admin"));
    let mut set =
        |key, value| admin.call(&quota(key, value), PATIENCE).unwrap().entries[0].error_code;
    assert_eq!(
        [set("producer_byte_rate", 1000.0), set("consumer_byte_rate", 1000.0)],
        [ErrorCode::NONE; 2]
    );
    assert_eq!(
        [set("request_percentage", 0.0), set("producer_byte_rate", -1.0)],
        [ErrorCode::INVALID_REQUEST; 2]
    );
    broker.kill();

    let broker = launch.start();
    let open = |user| connect(broker.address(), &login(user));
    let described = open("admin").call(&DescribeClientQuotasRequest::default(), PATIENCE).unwrap();
    assert_eq!(described.entries.unwrap()[0].values.len(), 2);
    let (produce, fetch) = (produce(), fetch());
    let delays = |user| {
        [
            open(user).call(&produce, PATIENCE).unwrap().throttle_time_ms,
            open(user).call(&fetch, PATIENCE).unwrap().throttle_time_ms,
        ]
    };
    assert_eq!(delays("admin"), [0, 0]);
    assert!(delays("ann").iter().all(|delay| *delay >= 1000));

    // A new connection is not read from, and gets no records, before the debt is paid.
    assert!(open("ann").call(&produce, MOMENT).is_err());
    let refused = open("ann").call(&fetch, PATIENCE).unwrap();
    assert!(refused.responses.is_empty() && refused.throttle_time_ms >= 1000);
}

#[test]
fn a_user_past_its_share_of_time_is_held_back_and_no_other_is() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").run("topic create t --partitions 1");
    let [mut admin, mut ann] = ["admin", "ann"].map(|user| connect(broker.address(), &login(user)));
    // Ten microseconds a second.
    let set = admin.call(&quota("request_percentage", 0.001), PATIENCE).unwrap();
    assert_eq!(set.entries[0].error_code, ErrorCode::NONE);
    let described = admin.call(&DescribeClientQuotasRequest::default(), PATIENCE).unwrap();
    assert_eq!(described.entries.unwrap()[0].values[0].value, 0.001);
    let delay = ann.call(&produce(), PATIENCE).map(|it| it.throttle_time_ms).unwrap();
    assert!(delay > 0 || ann.call(&produce(), MOMENT).is_err());
    assert!((0..3).all(|_| admin.call(&produce(), PATIENCE).unwrap().throttle_time_ms == 0));
}

#[test]
fn a_debt_ends_with_its_quota_and_a_paused_client_that_leaves_is_let_go() {
    let launch = with_users("SASL_PLAINTEXT").env("CORELOG_LOG", "corelog=debug");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").run("topic create t --partitions 1");
    let [mut admin, mut ann, mut leaver] =
        ["admin", "ann", "ann"].map(|user| connect(broker.address(), &login(user)));
    admin.call(&quota("producer_byte_rate", 10.0), PATIENCE).unwrap();
    let nothing = ProduceRequest { acks: -1, ..Default::default() };
    let mut heedless = connect(broker.address(), &login("ann"));
    for earlier in [&mut leaver, &mut heedless] {
        assert_eq!(earlier.call(&nothing, PATIENCE).unwrap().throttle_time_ms, 0);
    }
    assert!(ann.call(&produce(), PATIENCE).unwrap().throttle_time_ms > 3_600_000);

    // A client that ignores the delay is not read from meanwhile.
    heedless.call(&nothing, PATIENCE).unwrap();
    assert!(heedless.call(&nothing, MOMENT).is_err());

    leaver.call(&produce(), PATIENCE).unwrap();
    let closed = || broker.log().matches("the client closed it").count();
    let before = closed();
    drop(leaver);
    crate::support::wait_for("the broker to let go", || (closed() > before).then_some(()));

    admin.call(&quota("producer_byte_rate", 1e9), PATIENCE).unwrap();
    assert_eq!(ann.call(&produce(), PATIENCE).unwrap().throttle_time_ms, 0);

    admin.call(&quota("consumer_byte_rate", 10.0), PATIENCE).unwrap();
    let mut waiting = FetchRequest { min_bytes: 1, max_wait_ms: 600_000, ..fetch() };
    waiting.topics[0].partitions[0].fetch_offset = 3;
    let parked = std::thread::spawn(move || ann.call(&waiting, PATIENCE).unwrap());
    wait_until_parked(&broker);
    admin.call(&quota("consumer_byte_rate", 1e9), PATIENCE).unwrap();
    admin.call(&produce(), PATIENCE).unwrap();
    assert_eq!(parked.join().unwrap().throttle_time_ms, 0);
}

#[test]
fn a_new_connection_s_first_produce_waits_for_the_debt_and_is_not_lost() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").run("topic create t --partitions 1");
    let [mut admin, mut first, mut second] =
        ["admin", "ann", "ann"].map(|user| connect(broker.address(), &login(user)));
    admin.call(&quota("producer_byte_rate", 10.0), PATIENCE).unwrap();
    first.call(&produce(), PATIENCE).unwrap();
    let offset = |reply: ProduceResponse| reply.responses[0].partition_responses[0].base_offset;
    let waiting = std::thread::spawn(move || second.call(&produce(), PATIENCE).unwrap());
    std::thread::sleep(MOMENT);
    assert_eq!(offset(admin.call(&produce(), PATIENCE).unwrap()), 1);
    admin.call(&quota("producer_byte_rate", 1e9), PATIENCE).unwrap();
    assert_eq!(offset(waiting.join().unwrap()), 2);
}
