//! Nodes log in to each other when their clients must.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use corelog::protocol::peer::{Hello, Welcome, purpose};
use corelog::protocol::{ErrorCode, Message, Version};

use super::{free_address, lone, member, start_all, until_whole, voters};
use crate::cli::Cli;
use crate::support::{Client, Launch, frame};

fn closed() -> Launch {
    let launch = lone();
    fs::write(launch.directory().join("users"), "admin=secret\n").unwrap();
    fs::write(launch.directory().join("password"), "secret\n").unwrap();
    launch.set("security.protocol", "SASL_PLAINTEXT").set("sasl.users.file", "users")
}

fn admin(launch: &Launch, address: &str) -> Cli {
    let password = launch.directory().join("password");
    Cli::at(address).with(&["--user", "admin", "--password-file", password.to_str().unwrap()])
}

fn greet(address: &str, hello: &Hello) -> Welcome {
    let (mut client, version) = (Client::connect(address), Version::flexible(0));
    client.write(&frame(&hello.to_bytes(version))).unwrap();
    Welcome::from_bytes(&client.read_frame().unwrap(), version).unwrap()
}

#[test]
fn reaching_the_peer_port_is_not_enough_to_vote_fetch_or_forward() {
    let voters = voters();
    let _brokers = start_all(&[1, 2, 3].map(|id| member(closed(), id, &voters)));
    for address in voters.split(',').map(|voter| &voter[2..]) {
        let cluster_id = greet(address, &Hello::default()).cluster_id;
        for purpose in [
            purpose::QUORUM,
            purpose::QUESTION,
            purpose::REPLICATION,
            purpose::TRANSACTIONS,
            purpose::LAG,
        ] {
            let hello = Hello { cluster_id, node_id: 2, purpose, ..Hello::default() };
            let code = greet(address, &hello).error_code;
            assert_eq!(code, ErrorCode::CLUSTER_AUTHORIZATION_FAILED, "purpose {purpose}");
        }
    }
}

#[test]
fn a_later_node_joins_only_with_the_token() {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(closed(), id, &voters));
    let mut brokers = start_all(&launches);
    let cli = admin(&launches[0], brokers[0].address());
    until_whole(&cli, 3);

    let fourth = member(closed(), 4, &voters).flag("--peer-listen", &free_address());
    assert!(fourth.refusal().contains("--join-token-file"));
    let token = launches[1].data_directory().join("join.token");
    assert_eq!(fs::metadata(&token).unwrap().permissions().mode() & 0o077, 0);
    let (token, copy) = (fs::read_to_string(token).unwrap(), fourth.directory().join("token"));
    let fourth = fourth.flag("--join-token-file", copy.to_str().unwrap());
    fs::write(&copy, format!("{}{}", if token.starts_with('A') { 'B' } else { 'A' }, &token[1..]))
        .unwrap();
    assert!(fourth.refusal().contains("is not this cluster's"));
    fs::write(&copy, &token[4..]).unwrap();
    assert!(fourth.refusal().contains("is not a join token"));
    assert_eq!(cli.json("cluster status")["nodes"].as_array().unwrap().len(), 3);
    fs::write(&copy, format!("\u{feff} {}\r\n\r\n", token.trim())).unwrap();
    let _fourth = fourth.start();
    until_whole(&cli, 4);

    // A voter's id and address are no proof either.
    brokers.remove(2).kill();
    fs::remove_dir_all(launches[2].data_directory()).unwrap();
    assert!(launches[2].refusal().contains("--join-token-file"));
    launches[2].clone().flag("--join-token-file", copy.to_str().unwrap()).start().stop();
    let _third = launches[2].start();
    until_whole(&cli, 4);
}

#[test]
fn a_node_that_would_let_clients_in_without_a_login_does_not_start() {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(closed(), id, &voters));
    let _brokers = start_all(&launches);
    let token = launches[0].data_directory().join("join.token");
    let open = member(lone(), 4, &voters)
        .flag("--peer-listen", &free_address())
        .flag("--join-token-file", token.to_str().unwrap());
    for _ in 0..2 {
        assert!(open.refusal().contains("security.protocol"));
    }
    Cli::of(open.set("login.mismatch.enable", "true").start()).run("topic list");
}
