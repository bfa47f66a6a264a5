//! The library's public interface: a broker inside the caller's process.

use std::net::TcpListener;

use corelog::{Broker, Config};

use crate::support::{Client, batch, scratch_directory};

fn config(directory: &std::path::Path) -> Config {
    let mut config = Config::default();
    config.set("log.dirs", directory.to_str().unwrap()).unwrap();
    config.set("listen", "127.0.0.1:0").unwrap();
    config.set("cores", "2").unwrap();
    config
}

#[test]
fn an_embedded_broker_serves_stops_and_starts_again() {
    let directory = scratch_directory();
    let broker = Broker::start(config(directory.path())).unwrap();
    let mut client = Client::connect(&broker.address().to_string());
    let topic = client.create_topic("embedded", 1, &[]);
    client.append(&topic, 0, batch::of(["a"]));
    broker.stop().unwrap();
    assert!(client.is_closed_by_broker());

    let broker = Broker::start(config(directory.path())).unwrap();
    assert_eq!(Client::connect(&broker.address().to_string()).read_values(&topic, 0), ["a"]);
    broker.stop().unwrap();
}

#[test]
fn a_failed_start_is_an_error_and_leaves_the_directory_free() {
    let directory = scratch_directory();
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let mut clashing = config(directory.path());
    clashing.set("listen", &taken).unwrap();
    let Err(error) = Broker::start(clashing) else { panic!("the port was taken") };
    assert!(error.to_string().contains(&taken), "{error}");

    Broker::start(config(directory.path())).unwrap().stop().unwrap();
}
