//! A broker that is started from Kafka's files and variables, and commands that are given a client's.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeConfigsRequest};

use crate::cli::Cli;
use crate::cluster::free_address;
use crate::support::{Launch, metadata_request, scratch_directory, wait_for};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn lone_node(clients: &str, controller: &str) -> String {
    format!(
        "process.roles=broker,controller
        node.id=7
        controller.quorum.voters=7@{controller}
        controller.listener.names=CONTROLLER
        listeners=CLIENTS://{clients},CONTROLLER://{controller}
        listener.security.protocol.map=CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT
        inter.broker.listener.name=CLIENTS
        num.io.threads=8
        num.partitions=4
        "
    )
}

/// The exit code, the output and the errors of `serve --check`, which must leave no file.
fn check(text: &str) -> (i32, String, String) {
    let directory = scratch_directory();
    fs::write(directory.path().join("server.properties"), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    command.args(["serve", "--check", "--config", "server.properties"]).current_dir(&directory);
    let output = command.output().unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn a_node_of_kafkas_starts_and_describes_itself_as_tools_expect() {
    let (clients, controller) = (free_address(), free_address());
    let launch = Launch::new().properties(&lone_node(&clients, &controller));
    let broker = launch.flag("--env", "KAFKA").env("KAFKA_NUM_PARTITIONS", "5").start();
    assert_eq!(broker.address(), clients);
    assert_eq!(broker.log().matches("num.io.threads").count(), 1);
    Cli::at(&clients).spawn("produce t", "a").succeeds();
    let mut client = broker.client();
    assert_eq!(client.describe("t").partitions.len(), 5);

    let resource =
        DescribeConfigsResource::default().with_resource_type(4).with_resource_name("7".into());
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_configuration_keys(None)]);
    let configs = client.call_version(4, &request).results.remove(0).configs;
    let value =
        |name| configs.iter().find(|it| &*it.name == name).unwrap().value.as_deref().unwrap();
    assert_eq!(value("listeners"), format!("CLIENTS://{clients},CONTROLLER://{controller}"));
    assert_eq!(value("advertised.listeners"), format!("CLIENTS://{clients}"));
    assert_eq!([value("broker.id"), value("process.roles")], ["7", "broker,controller"]);
    let versions = ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1".into());
    assert!(
        client.call(&versions).finalized_features.iter().any(|it| &*it.name == "metadata.version")
    );
}

#[test]
fn a_check_says_what_it_has_understood_and_shows_no_password() {
    let lines = lone_node("127.0.0.1:19092", "127.0.0.1:19093") + "ssl.key.password=hunter2";
    let (code, stdout, stderr) = check(&lines);
    assert_eq!((code, &*stderr), (0, ""));
    for expected in [
        "CLIENTS is on 127.0.0.1:19092",
        "num.partitions=4",
        "no effect in corelog: num.io.threads",
    ] {
        assert!(stdout.contains(expected) && !stdout.contains("hunter2"), "{stdout}");
    }
}

#[test]
fn a_check_and_a_failed_start_list_every_error() {
    let lines = lone_node("127.0.0.1:19092", "127.0.0.1:19093")
        + "num.partitons=1\nzookeeper.connect=a:2181\nlog.segment.bytes=big\nssl.keystore.location=absent.jks
        listener.security.protocol.map=CLIENTS:SSL,CONTROLLER:PLAINTEXT";
    let (code, stdout, stderr) = check(&lines);
    assert_eq!((code, &*stdout), (1, ""));
    for errors in [stderr, Launch::new().properties(&lines).refusal()] {
        let expected = [
            ":10: unknown setting",
            ":11: \"zookeeper.connect\"",
            ":12: log.segment.bytes",
            "absent.jks",
        ];
        assert!(expected.iter().all(|it| errors.contains(it)), "{errors}");
        assert!(errors.lines().all(|line| line.starts_with("error: ")), "{errors}");
    }
}

#[test]
fn kafkas_own_data_is_left_as_it_is() {
    let launch = Launch::new();
    fs::create_dir(launch.data_directory()).unwrap();
    fs::write(launch.data_directory().join("meta.properties"), "version=1").unwrap();
    assert!(launch.refusal().contains("corelog import"));
    assert_eq!(fs::read_dir(launch.data_directory()).unwrap().count(), 1);
}

#[test]
fn one_address_may_have_only_so_many_connections() {
    let broker = Launch::new().set("max.connections.per.ip", "1").start();
    let is_served = || {
        let mut client = broker.client();
        client.send(&metadata_request(&[])).is_ok() && !client.is_closed_by_broker()
    };
    let mut first = broker.client();
    first.call(&metadata_request(&[]));
    assert!(!is_served());
    drop(first);
    wait_for("its place", || is_served().then_some(()));
}

#[test]
fn commands_log_in_from_a_client_s_properties_as_users_from_jaas() {
    let launch = Launch::new();
    let jaas = format!("KafkaServer {{\r\n {PLAIN}\r\n user_ann=\"se cret\";\r\n}};\r\n");
    fs::write(launch.directory().join("jaas.conf"), jaas).unwrap();
    let launch = launch
        .properties("listeners=SASL_PLAINTEXT://127.0.0.1:0\nsasl.enabled.mechanisms=PLAIN")
        .flag("--env", "KAFKA")
        .env("KAFKA_OPTS", "-Xss1m -Djava.security.auth.login.config=jaas.conf");
    let broker = launch.start();
    let cli = |password: &str, protocol_key: &str| {
        let path = launch.directory().join("client.properties");
        let login =
            format!("sasl.jaas.config={PLAIN} \\\r\n  username=\"ann\" password=\"{password}\";");
        fs::write(
            &path,
            format!(
                "{protocol_key}: SASL_PLAINTEXT\r\nsasl.mechanism=PLAIN\r\nacks=all\r\n{login}"
            ),
        )
        .unwrap();
        Cli::at(broker.address()).with(&["--command-config", path.to_str().unwrap()])
    };
    cli("guess", "security.protocol").refuses("topic list", "Authentication failed");
    cli("se cret", "security.protocl").refuses("topic list", "the nearest is security.protocol");
    let cli = cli("se cret", "security.protocol");
    cli.spawn("produce t", "a\rb\r").succeeds();
    assert_eq!(cli.run("consume t --from start --count 2"), "a\nb\n");
    cli.spawn("produce t --json", r#"{"value": "a", "timestamp": 1767225600}"#)
        .fails_with("looks like seconds");
    cli.run("bench --duration 200ms --partitions 1 --producers 1");
}
