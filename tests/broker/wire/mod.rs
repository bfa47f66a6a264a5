//! What clients depend on, request by request. Apache Kafka is the oracle: every test here also
//! passes against it, with `tests/interop/with_kafka.py cargo test --test broker wire::`.
//! Those that need settings or faults start a corelog of their own either way.

mod compression;
mod connection;
mod coordinators;
mod costs;
mod fetch;
mod fetch_sessions;
mod group_settings;
mod idempotence;
mod list_offsets;
mod metadata;
mod old_errors;
mod produce;
mod slow_clients;
mod topics;
mod versions;

use crate::support::{Broker, Client, LATEST, Launch, Topic, wait_for};

/// A corelog of the test's own, or the broker that `CORELOG_TEST_BOOTSTRAP` names.
struct Server {
    address: String,
    _corelog: Option<Broker>,
}

impl Server {
    fn start() -> Self {
        if let Ok(address) = std::env::var("CORELOG_TEST_BOOTSTRAP") {
            return Self { address, _corelog: None };
        }
        let corelog = Launch::new().start();
        Self { address: corelog.address().to_owned(), _corelog: Some(corelog) }
    }

    fn client(&self) -> Client {
        Client::connect(&self.address)
    }
}

/// Tests that share an outside broker must not share topics.
fn unique_name() -> String {
    format!("topic-{:016x}", fastrand::u64(..))
}

/// Creates a topic and waits for its partitions, which Kafka starts after it has answered.
fn new_topic(client: &mut Client, partitions: i32, configs: &[(&str, &str)]) -> Topic {
    let topic = client.create_topic(&unique_name(), partitions, configs);
    wait_for_leaders(client, &topic, partitions);
    topic
}

fn wait_for_leaders(client: &mut Client, topic: &Topic, partitions: i32) {
    for partition in 0..partitions {
        wait_for("a leader", || {
            (client.list_offset(topic, partition, LATEST).error_code == 0).then_some(())
        });
    }
}

/// How most tests begin: a broker, a connection to it, and an empty topic.
fn scenario(partitions: i32) -> (Server, Client, Topic) {
    scenario_with(partitions, &[])
}

fn scenario_with(partitions: i32, configs: &[(&str, &str)]) -> (Server, Client, Topic) {
    let server = Server::start();
    let mut client = server.client();
    let topic = new_topic(&mut client, partitions, configs);
    (server, client, topic)
}
