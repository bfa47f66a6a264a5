//! What a cluster says of its own state, and of who leads.

use kafka_protocol::messages::FindCoordinatorRequest;
use serde_json::{Value, json};

use super::{lone, member, start_all, until_whole, voters};
use crate::cli::Cli;
use crate::metrics::{Port, commit};
use crate::support::{Broker, Launch, Topic, assert_error, batch, wait_for};

/// Each broker leads the only replica of one of the topic's partitions.
fn spread() -> ([Launch; 3], Vec<Broker>, Topic) {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(lone().flag("--metrics", "127.0.0.1:0"), id, &voters));
    let brokers = start_all(&launches);
    until_whole(&Cli::at(brokers[0].address()), 3);
    let topic = brokers[0].client().create_topic("t", 3, &[]);
    (launches, brokers, topic)
}

fn leader_of(broker: &Broker, partition: usize) -> usize {
    wait_for("the topic", || {
        Some(broker.client().describe("t").partitions.get(partition)?.leader_id.0 as usize - 1)
    })
}

#[test]
fn lag_counts_each_partition_once_and_an_unknown_one_is_not_zero() {
    let (_launches, mut brokers, topic) = spread();
    let cli = Cli::at(brokers[0].address());
    for partition in 0..3 {
        cli.spawn(&format!("produce t --partition {partition}"), "a\n".repeat(1 << partition))
            .succeeds();
    }
    let find = FindCoordinatorRequest::default().with_key("g".into());
    let found = || Some(brokers[0].client().call_version(0, &find).node_id.0).filter(|it| *it > 0);
    let host = wait_for("a coordinator", found) as usize - 1;
    let (mut client, port) = (brokers[host].client(), Port::of(&brokers[host]));
    commit(&mut client, "g", &topic, &[0, 0, 0]);
    let tells =
        |broker: &&Broker| Port::of(broker).page("").0.contains("corelog_group_lag_records{");
    assert_eq!(brokers.iter().filter(tells).count(), 1);
    wait_for("the whole lag", || (port.page("").sum("group_lag_records", "") == 7.0).then_some(()));
    let top = || {
        serde_json::from_str::<Value>(&port.top(&["--json"])).unwrap()["groups"][0]["lag_records"]
            .clone()
    };
    let cli = Cli::at(brokers[host].address());
    assert_eq!([top(), cli.json("group describe g")["lag"].clone()], [json!(7), json!(7)]);

    commit(&mut client, "g", &topic, &[1, 2, 4]);
    assert_eq!(port.page("").sum("group_lag_records", ""), 0.0);
    brokers.remove((host + 1) % 3).kill();
    wait_for("an offline partition", || {
        (cli.json("cluster status")["offline"] != json!([])).then_some(())
    });
    let page = port.page("");
    assert_eq!(page.sum("group_lag_unknown_partitions", ""), 1.0);
    assert!(!page.0.contains("corelog_group_lag_records{"));
    assert_eq!([top(), cli.json("group describe g")["lag"].clone()], [Value::Null, Value::Null]);
}

#[test]
fn status_doctor_and_the_rolling_check_tell_of_a_node_that_is_down() {
    let (launches, mut brokers, _) = spread();
    let (cli, port) = (Cli::at(brokers[0].address()), Port::of(&brokers[0]));
    cli.run("topic create strict --partitions 1 --set min.insync.replicas=3");
    cli.run("topic create usual --partitions 1");
    let is_ready = |port: &Port| (port.get("/readyz/rolling").0 == 200).then_some(());
    wait_for("a whole cluster", || is_ready(&port));
    assert!(cli.run("doctor").contains("Problems: 0. Warnings: 0."));

    brokers.remove(2).stop();
    let status = wait_for("the node to leave", || {
        Some(cli.json("cluster status"))
            .filter(|it| it["under_replicated"].as_array().unwrap().len() == 3)
    });
    let topics = |list: &str| {
        Vec::from_iter(status[list].as_array().unwrap().iter().map(|it| it["topic"].clone()))
    };
    assert_eq!(
        [topics("offline"), topics("under_min_isr"), topics("moving")],
        [vec![json!("t")], vec![json!("strict")], vec![]]
    );
    assert!(cli.run("cluster status").contains("Offline partitions: 1 of 5"));
    let mut doctor = cli.spawn("doctor", "");
    doctor.fails_with("there are problems");
    assert!(doctor.read("stdout").contains("1 of 5 partitions lack a leader: t-"));
    let (code, reasons) = port.get("/readyz/rolling");
    assert!(
        code == 503 && reasons.contains("2 of 3") && reasons.contains("spare a replica: 3"),
        "{reasons}"
    );
    assert_eq!(port.get("/readyz").0, 200);

    let back = launches[2].start();
    wait_for("it to catch up", || is_ready(&Port::of(&back)));
    assert_eq!(Cli::at(back.address()).json("cluster status")["under_replicated"], json!([]));
}

#[test]
fn the_wrong_broker_names_the_leader_and_its_address() {
    let (_launches, brokers, topic) = spread();
    let leader = leader_of(&brokers[0], 0);
    let wrong = &brokers[(leader + 1) % 3];
    assert_eq!(leader_of(wrong, 0), leader);
    let expected = (leader as i32 + 1, brokers[leader].address().to_owned());

    let produced = wrong.client().call_version(10, &topic.produce([(0, batch::of(["a"]))]));
    let (partition, node) =
        (&produced.responses[0].partition_responses[0], &produced.node_endpoints[0]);
    assert_error!(partition.error_code, NotLeaderOrFollower);
    assert_eq!(
        (partition.current_leader.leader_id.0, format!("{}:{}", node.host, node.port)),
        expected
    );

    let fetched = wrong.client().call_version(16, &topic.fetch([(0, 0)]));
    let (partition, node) = (&fetched.responses[0].partitions[0], &fetched.node_endpoints[0]);
    assert_error!(partition.error_code, NotLeaderOrFollower);
    assert_eq!(
        (partition.current_leader.leader_id.0, format!("{}:{}", node.host, node.port)),
        expected
    );
    assert!(
        wrong
            .client()
            .call_version(9, &topic.produce([(0, batch::of(["a"]))]))
            .node_endpoints
            .is_empty()
    );
}

#[test]
fn a_move_is_no_trouble_and_a_cluster_without_a_controller_is_not_called_sound() {
    let (_launches, mut brokers, _) = spread();
    let (cli, leader) = (Cli::at(brokers[0].address()), leader_of(&brokers[0], 0) + 1);
    (0..3).for_each(|_| drop(cli.spawn("produce t --partition 0", "a".repeat(9000)).succeeds()));
    cli.run("topic alter t --set leader.replication.throttled.replicas=*");
    cli.run("cluster config --set leader.replication.throttled.rate=1");
    let _drain = cli.spawn(&format!("cluster drain {leader}"), "");
    let status = wait_for("the move", || {
        Some(cli.json("cluster status")).filter(|it| it["moving"] != json!([]))
    });
    assert_eq!(
        (&status["moving"][0]["partition"], &status["under_min_isr"]),
        (&json!(0), &json!([]))
    );
    let report = cli.run("doctor");
    assert!(
        report.contains("1 of 3 partitions are moving") && report.contains("Warnings: 0."),
        "{report}"
    );

    brokers.drain(1..).for_each(Broker::kill);
    wait_for("the controller to go", || {
        (Port::of(&brokers[0]).get("/readyz/rolling").1.contains("no controller")).then_some(())
    });
    let mut doctor = cli.spawn("doctor", "");
    wait_for("the doctor", || doctor.child.try_wait().unwrap());
    assert!(doctor.read("stdout").contains("no controller vouches"));
}
