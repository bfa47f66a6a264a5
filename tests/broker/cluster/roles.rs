//! Clusters whose controllers and brokers are separate nodes, from Kafka's settings.

use serde_json::json;

use super::{free_address, produce, start_all};
use crate::cli::Cli;
use crate::support::{Launch, metadata_request, wait_for};

/// Three controllers and then two brokers. `quorum` makes the line that names the controllers.
fn separate(quorum: impl Fn(&[String]) -> String, lines: &str) -> [Launch; 5] {
    let addresses = [(); 5].map(|()| free_address());
    let quorum = quorum(&addresses[..3]);
    [1, 2, 3, 4, 5].map(|id| {
        let (role, name) =
            if id <= 3 { ("controller", "CONTROLLER") } else { ("broker", "BROKER") };
        Launch::new().cores(1).properties(&format!(
            "process.roles={role}
            node.id={id}
            listeners={name}://{}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=BROKER
            listener.security.protocol.map=BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
            {quorum}
            {lines}",
            addresses[id - 1]
        ))
    })
}

fn with_ids(addresses: &[String]) -> String {
    let voters = addresses.iter().zip(1..).map(|(address, id)| format!("{id}@{address}"));
    format!("controller.quorum.voters={}", Vec::from_iter(voters).join(","))
}

fn replicate(cli: &Cli) {
    cli.run("topic create t --partitions 2 --replication-factor 2");
    produce(cli, "a");
    wait_for("the replicas", || {
        (cli.json("cluster status")["under_replicated"] == json!([])).then_some(())
    });
}

#[test]
fn controllers_have_no_clients_or_replicas_and_any_one_may_fail() {
    let launches = separate(with_ids, "");
    let mut nodes = start_all(&launches);
    let cli = Cli::at(nodes[3].address());
    let brokers = nodes[4].client().call(&metadata_request(&[])).brokers;
    assert!(brokers.iter().all(|it| it.node_id.0 > 3), "{brokers:?}");
    replicate(&cli);
    cli.refuses("topic create wide --replication-factor 3", "replication");
    for (index, launch) in launches[..3].iter().enumerate() {
        nodes.remove(index).kill();
        cli.run(&format!("topic create without-{index}"));
        nodes.insert(index, launch.start());
    }
    nodes.remove(4).kill();
    produce(&cli, "b");
    assert_eq!(cli.run("consume t --partition 0 --from start --count 2"), "a\nb\n");
}

#[test]
fn brokers_join_controllers_that_are_known_by_address_with_the_nodes_password() {
    let lines = "listener.security.protocol.map=BROKER:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
        sasl.enabled.mechanisms=PLAIN
        sasl.mechanism.controller.protocol=PLAIN
        listener.name.controller.plain.sasl.jaas.config=\\
            org.apache.kafka.common.security.plain.PlainLoginModule required \\
            username=node password=right user_node=right;";
    let launches =
        separate(|it| format!("controller.quorum.bootstrap.servers={}", it.join(",")), lines);
    let _controllers = start_all(&launches[..3]);
    let file = launches[4].directory().join("server.properties");
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, text.replace("right", "wrong")).unwrap();
    assert!(launches[4].refusal().contains("join.token"));
    std::fs::write(&file, text).unwrap();
    let brokers = start_all(&launches[3..]);
    replicate(&Cli::at(brokers[0].address()));
}

fn add_line(launch: &Launch, line: &str) {
    let file = launch.directory().join("server.properties");
    std::fs::write(&file, format!("{}\n{line}", std::fs::read_to_string(&file).unwrap())).unwrap();
}

fn one_controller() -> [Launch; 5] {
    separate(|addresses| with_ids(&addresses[..1]), "")
}

#[test]
fn a_controller_s_rules_hold_and_the_first_broker_does_not_decide_retention_alone() {
    let [controller, _, _, first, second] = one_controller();
    add_line(&controller, "delete.topic.enable=false\nlog.retention.ms=5");
    add_line(&first, "log.retention.ms=1000");
    add_line(&second, "log.retention.ms=-1");
    let [node, _first, second] = [&controller, &first, &second].map(Launch::start);
    let cli = Cli::at(second.address());
    cli.run("topic create t");
    assert_eq!(cli.json("topic describe t --all")["settings"]["retention.ms"], "-1");
    cli.refuses("topic delete t", "delete.topic.enable");
    node.stop();
    add_line(&controller, "delete.topic.enable=true");
    let _node = controller.start();
    cli.run("topic delete t");
}

#[test]
fn a_lone_broker_s_data_is_not_served_beside_controllers_that_know_nothing_of_it() {
    let [.., broker, _] = one_controller();
    let file = broker.directory().join("server.properties");
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, "node.id=4").unwrap();
    broker.clone().listen("127.0.0.1:0").start().stop();
    std::fs::write(&file, text).unwrap();
    assert!(broker.refusal().contains("whose only controller is this node"));
}
