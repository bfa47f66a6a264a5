//! SASL, users, and what a connection gets before it has logged in.

use std::fs;

use corelog::protocol::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use serde_json::json;

use super::{PASSWORD, cli_as, path, with_users};
use crate::cli::Cli;
use crate::support::{Launch, PATIENCE, wait_for};

#[test]
fn a_user_is_made_logs_in_by_each_mechanism_and_is_deleted() {
    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin")
        .spawn("user set b=o,b", format!("{PASSWORD} \r\n"))
        .succeeds();
    broker.kill();
    let broker = launch.start();
    let [admin, bob] = ["admin", "b=o,b"].map(|user| cli_as(&launch, broker.address(), user));
    assert_eq!(
        admin.json("user list"),
        json!([{ "user": "b=o,b", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"] }])
    );
    let commands = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
        .map(|it| format!("topic list --mechanism {it}"));
    commands.iter().for_each(|command| _ = bob.run(command));
    admin.spawn("user set b=o,b", "another").succeeds();
    commands
        .iter()
        .for_each(|command| bob.refuses(command, "the user name or the password is wrong"));
    admin.run("user delete b=o,b");
    commands
        .iter()
        .for_each(|command| bob.refuses(command, "the user name or the password is wrong"));
    admin.refuses("user delete b=o,b", "there is no user");
    admin.spawn("user set empty", "\n").fails_with("a password is one line");
}

#[test]
fn a_client_that_is_set_up_wrongly_is_told_how() {
    let launch = with_users("SASL_PLAINTEXT").set("sasl.enabled.mechanisms", "SCRAM-SHA-256");
    let (broker, open) = (launch.start(), Launch::new().start());
    Cli::at(broker.address()).refuses("topic list", "give --user");
    Cli::at(broker.address()).refuses("topic list --user ann", "--user needs --password-file");
    cli_as(&launch, broker.address(), "ann").refuses("topic list", "offers only SCRAM-SHA-256");
    cli_as(&launch, open.address(), "ann").refuses("topic list", "leave out --user");
}

#[test]
fn a_stranger_gets_a_small_frame_and_a_deadline() {
    let broker = with_users("SASL_PLAINTEXT").start();
    let mut greedy = broker.client();
    greedy.write(&9000_u32.to_be_bytes()).unwrap();
    assert!(greedy.is_closed_by_broker());
    wait_for("the reason", || broker.log().contains("9000 bytes before the login").then_some(()));
    let broker = with_users("SASL_PLAINTEXT").set("connection.handshake.timeout.ms", "200").start();
    assert!(broker.client().is_closed_by_broker());
}

#[test]
fn no_secret_and_no_record_is_in_the_log_the_settings_or_the_data() {
    let launch = with_users("SASL_PLAINTEXT").env("CORELOG_LOG", "corelog=trace");
    let broker = launch.start();
    let admin = cli_as(&launch, broker.address(), "admin");
    admin.spawn("user set bob --mechanism PLAIN", PASSWORD).succeeds();
    admin.spawn("produce t", "private-value\n").succeeds();
    assert_eq!(admin.run("consume t --from start --count 1"), "private-value\n");
    cli_as(&launch, broker.address(), PASSWORD).refuses("topic list", "is wrong");
    let mut request = DescribeConfigsRequest::default();
    request.resources.push(DescribeConfigsResource {
        resource_type: 4,
        resource_name: "1".into(),
        configuration_keys: None,
    });
    let settings =
        super::connect(broker.address(), &super::login("admin")).call(&request, PATIENCE).unwrap();
    assert!(!settings.results[0].configs.is_empty() && !format!("{settings:?}").contains(PASSWORD));
    assert!(!broker.log().contains(PASSWORD) && !broker.log().contains("private-value"));
    broker.stop();
    let search =
        std::process::Command::new("grep").args(["-rq", PASSWORD, &path(&launch, "data")]).status();
    assert_eq!(search.unwrap().code(), Some(1));
}

#[test]
fn a_bad_users_file_is_refused_without_being_quoted() {
    let launch = with_users("SASL_PLAINTEXT");
    fs::write(launch.directory().join("users"), "ann=one\nhunter2\n").unwrap();
    let refusal = launch.refusal();
    assert!(refusal.contains("users:2") && !refusal.contains("hunter2"), "{refusal}");
    fs::write(launch.directory().join("users"), format!("# users\rann={PASSWORD}\r")).unwrap();
    let broker = launch.start();
    cli_as(&launch, broker.address(), "ann").run("topic list");
}

#[test]
fn listening_beyond_loopback_with_no_login_is_warned_of() {
    let warns = |launch: Launch| launch.start().log().contains("asks nobody who they are");
    let wide = |launch: Launch| launch.listen("0.0.0.0:0").set("advertise", "127.0.0.1:9092");
    assert!(warns(wide(Launch::new())));
    assert!(!warns(Launch::new()) && !warns(wide(with_users("SASL_PLAINTEXT"))));
}

#[test]
fn silent_strangers_cannot_keep_a_user_out() {
    let launch = with_users("SASL_PLAINTEXT")
        .cores(1)
        .set("max.connections", "20")
        .set("connection.handshake.timeout.ms", "600000");
    let broker = launch.start();
    let mut silent = std::collections::VecDeque::from_iter((0..17).map(|_| broker.client()));
    for _ in 0..20 {
        silent.push_back(broker.client());
        assert!(silent.pop_front().unwrap().is_closed_by_broker());
    }
    cli_as(&launch, broker.address(), "admin").run("topic list");
}

#[test]
fn plain_takes_a_password_set_for_one_mechanism_and_only_the_broker_can_read_them() {
    use std::os::unix::fs::PermissionsExt;

    use corelog::protocol::alter_user_scram_credentials::*;
    use corelog::security::scram::Hash;

    let launch = with_users("SASL_PLAINTEXT");
    let broker = launch.start();
    cli_as(&launch, broker.address(), "admin").spawn("user set bob", "old").succeeds();
    let upsertions = vec![ScramCredentialUpsertion {
        name: "bob".into(),
        mechanism: Hash::Sha512 as i8,
        iterations: 4096,
        salt: vec![1; 24].into(),
        salted_password: Hash::Sha512.salt_password(PASSWORD.as_bytes(), &[1; 24], 4096).into(),
    }];
    let request = AlterUserScramCredentialsRequest { upsertions, ..Default::default() };
    super::connect(broker.address(), &super::login("admin")).call(&request, PATIENCE).unwrap();
    cli_as(&launch, broker.address(), "bob").run("topic list --mechanism PLAIN");

    let files = fs::read_dir(launch.data_directory().join("metadata")).unwrap();
    let modes =
        Vec::from_iter(files.map(|it| it.unwrap().metadata().unwrap().permissions().mode() & 0o77));
    assert!(!modes.is_empty() && modes.iter().all(|mode| *mode == 0), "{modes:?}");
}
