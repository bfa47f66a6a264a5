//! What a change of a password ends, and what a stranger can learn of the users.

use std::collections::BTreeSet;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use corelog::protocol as p;
use corelog::security::scram::Hash;

use super::{PASSWORD, cli_as, connect, login, wait_until_parked, with_users};
use crate::cluster::{member, start_all, voters};
use crate::support::{Broker, PATIENCE, wait_for};

fn set_password(broker: &Broker, user: &str, hash: Hash, password: &str, salting: (&[u8], i32)) {
    let (salt, iterations) = salting;
    let upsertion = some!(alter_user_scram_credentials::ScramCredentialUpsertion {
        name: user.into(),
        mechanism: hash as i8,
        iterations: iterations,
        salt: salt.to_vec().into(),
        salted_password: hash.salt_password(password.as_bytes(), salt, iterations).into(),
    });
    let request = some!(alter_user_scram_credentials::AlterUserScramCredentialsRequest {
        upsertions: vec![upsertion]
    });
    let reply = connect(broker.address(), &login("admin")).call(&request, PATIENCE).unwrap();
    assert!(reply.results[0].error_code.is_ok());
}

/// The salt and the iterations that a stranger is told.
fn challenge(broker: &Broker, user: &str) -> (Vec<u8>, i32) {
    let mut stranger = connect(broker.address(), &Default::default());
    let hello = some!(sasl_handshake::SaslHandshakeRequest { mechanism: "SCRAM-SHA-256".into() });
    stranger.call(&hello, PATIENCE).unwrap();
    let auth_bytes = format!("n,,n={user},r=nonce").into();
    let request = p::sasl_authenticate::SaslAuthenticateRequest { auth_bytes };
    let reply = stranger.call(&request, PATIENCE).unwrap().auth_bytes;
    let (_, rest) = str::from_utf8(&reply).unwrap().split_once(",s=").unwrap();
    let (salt, iterations) = rest.split_once(",i=").unwrap();
    (BASE64_STANDARD.decode(salt).unwrap(), iterations.parse().unwrap())
}

fn wait_for_user(broker: &Broker, user: &str) {
    let mut admin = connect(broker.address(), &login("admin"));
    let request =
        some!(describe_user_scram_credentials::DescribeUserScramCredentialsRequest { users: None });
    wait_for("the user", || {
        let users = admin.call(&request, PATIENCE).unwrap().results;
        users.iter().any(|it| it.user == user).then_some(())
    });
}

#[test]
fn deleting_a_user_or_changing_its_password_closes_its_connections_on_every_node() {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(with_users("SASL_PLAINTEXT"), id, &voters));
    let brokers = start_all(&launches);
    let admin = cli_as(&launches[0], brokers[0].address(), "admin");
    admin.spawn("user set kept", PASSWORD).succeeds();
    for (user, change) in [("bob", "user delete bob"), ("eve", "user set eve")] {
        admin.spawn(&format!("user set {user}"), PASSWORD).succeeds();
        brokers.iter().for_each(|broker| wait_for_user(broker, user));
        let idle = Vec::from_iter(brokers.iter().map(|it| connect(it.address(), &login(user))));
        let mut kept = connect(brokers[0].address(), &login("kept"));
        admin.spawn(change, "another").succeeds();
        for connection in idle {
            let mut socket = connection.into_parts().0.socket;
            socket.set_read_timeout(Some(PATIENCE / 4)).unwrap();
            assert_eq!(socket.read(&mut [0]).ok(), Some(0), "{change} left a connection open");
        }
        kept.call(&p::metadata::MetadataRequest::default(), PATIENCE).unwrap();
    }
}

#[test]
fn a_deleted_user_s_parked_fetch_gets_no_answer() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    let admin = cli_as(&launch, broker.address(), "admin");
    admin.run("topic create t --partitions 1");
    admin.spawn("user set bob", PASSWORD).succeeds();
    let mut bob = connect(broker.address(), &login("bob"));
    let partition = some!(fetch::FetchPartition { partition_max_bytes: 1000 });
    let topics = vec![some!(fetch::FetchTopic { topic: "t".into(), partitions: vec![partition] })];
    let request = some!(fetch::FetchRequest { min_bytes: 1, max_wait_ms: 600_000, topics: topics });
    let parked = std::thread::spawn(move || bob.call(&request, PATIENCE));
    wait_until_parked(&broker);
    admin.run("user delete bob");
    admin.spawn("produce t", "private\n").succeeds();
    assert!(parked.join().unwrap().is_err());
}

#[test]
fn a_user_can_change_its_own_password_and_delete_itself() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    let [admin, bob] = ["admin", "bob"].map(|user| cli_as(&launch, broker.address(), user));
    admin.spawn("user set bob", PASSWORD).succeeds();
    bob.spawn("user set bob", "another").succeeds();
    bob.refuses("topic list --mechanism SCRAM-SHA-512", "is wrong");
    admin.spawn("user set bob", PASSWORD).succeeds();
    bob.run("user delete bob");
    assert_eq!(admin.json("user list"), serde_json::json!([]));
}

#[test]
fn plain_takes_only_the_password_that_was_set_last() {
    let launch = with_users("SASL_PLAINTEXT");
    for hash in Hash::ALL {
        let broker = launch.start();
        cli_as(&launch, broker.address(), "admin").spawn("user set bob", PASSWORD).succeeds();
        set_password(&broker, "bob", hash, "new", (&[1; 24], 4096));
        broker.kill();
        let broker = launch.start();
        cli_as(&launch, broker.address(), "bob").refuses("topic list --mechanism PLAIN", "wrong");
        let mut security = login("bob");
        security.login.as_mut().unwrap().password = "new".into();
        connect(broker.address(), &security);
    }
}

#[test]
fn a_user_of_the_file_is_not_said_to_be_changed() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    let admin = cli_as(&launch, broker.address(), "admin");
    admin.spawn("user set ann", "another").fails_with("sasl.users.file");
    admin.refuses("user delete ann", "sasl.users.file");
    assert_eq!(admin.json("user list"), serde_json::json!([]));
}

#[test]
fn a_stranger_is_told_the_same_salt_by_every_node_and_after_a_restart() {
    let voters = voters();
    let launches = [1, 2, 3].map(|id| member(with_users("SASL_PLAINTEXT"), id, &voters));
    let mut brokers = start_all(&launches);
    let told = |broker: &Broker| ["nobody", "ann"].map(|user| challenge(broker, user));
    cli_as(&launches[0], brokers[0].address(), "admin").spawn("user set bob", "b").succeeds();
    brokers.iter().for_each(|broker| wait_for_user(broker, "bob"));
    let before = BTreeSet::from_iter(brokers.iter().map(told));
    assert_eq!(before.len(), 1, "{before:?}");
    brokers.pop().unwrap().kill();
    assert!(before.contains(&told(&launches[2].start())));
}

#[test]
fn salts_and_iterations_of_unknown_users_are_like_those_of_the_real_ones() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    // As kafka-configs makes it.
    set_password(&broker, "bob", Hash::Sha256, "b", (b"1fz3k0q8w7n2m5x9c4v6b1h0jd", 8192));
    for user in ["nobody", "ann"] {
        let (salt, iterations) = challenge(&broker, user);
        let is_text = salt.iter().all(|it| it.is_ascii_digit() || it.is_ascii_lowercase());
        assert!(is_text && (20..=26).contains(&salt.len()) && iterations == 8192, "{user}");
    }
    cli_as(&launch, broker.address(), "ann").run("topic list --mechanism SCRAM-SHA-256");
}

#[test]
fn deleting_the_newer_password_does_not_bring_the_older_one_back_for_plain() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").spawn("user set bob", PASSWORD).succeeds();
    set_password(&broker, "bob", Hash::Sha256, "new", (&[1; 24], 4096));
    let deletion = some!(alter_user_scram_credentials::ScramCredentialDeletion {
        name: "bob".into(),
        mechanism: Hash::Sha256 as i8,
    });
    let request = some!(alter_user_scram_credentials::AlterUserScramCredentialsRequest {
        deletions: vec![deletion]
    });
    let reply = connect(broker.address(), &login("admin")).call(&request, PATIENCE).unwrap();
    assert!(reply.results[0].error_code.is_ok());
    cli_as(&launch, broker.address(), "bob").refuses("topic list --mechanism PLAIN", "wrong");
}
