//! What `corelog cluster drain` goes by when it plans its moves.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpListener;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use serde_json::json;

use super::settings::{BROKER, alter};
use super::{form, until_whole};
use crate::bench_proxy::read_frame;
use crate::cli::{Cli, column};
use crate::support::{Client, frame, wait_for};

/// Poses as a broker whose metadata stands still: a request gets the answer that it first got.
fn stale_broker(real: &str) -> String {
    let (listener, real) = (TcpListener::bind("127.0.0.1:0").unwrap(), real.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || -> io::Result<()> {
        let ((mut client, _), mut broker) = (listener.accept()?, Client::connect(&real));
        let mut answers = HashMap::<Bytes, Bytes>::new();
        loop {
            let request = read_frame(&mut client)?;
            broker.write(&frame(&request))?;
            let mut reply = broker.read_frame()?;
            if request[..2] == (ApiKey::Metadata as i16).to_be_bytes() {
                // What follows the correlation id.
                let first = answers.entry(request.slice(8..)).or_insert(reply.slice(4..));
                reply = [&reply[..4], first].concat().into();
            }
            client.write_all(&frame(&reply))?;
        }
    });
    address
}

#[test]
fn a_drain_ends_through_a_broker_that_is_behind_and_passes_over_cordoned_drives() {
    let (_, launches, brokers) = form();
    let cli = Cli::at(brokers[2].address());
    cli.run("topic create t --partitions 6 --replication-factor 1");
    let drive = launches[1].data_directory().canonicalize().unwrap();
    assert_eq!(alter(&brokers[1], (BROKER, "2"), "cordoned.log.dirs", drive.to_str()), 0);

    Cli::at(&stale_broker(brokers[2].address())).run("cluster drain 1");
    let replicas =
        || Some(column(&until_whole(&cli, 3)["nodes"], "replicas")).filter(|it| it[0] == 0);
    assert_eq!(wait_for("the drain to show", replicas), json!([0, 2, 4]));
}
