//! `corelog consume --group` and the `group` commands.

use std::process::Stdio;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use serde_json::{Value, json};

use crate::cli::{Cli, column};
use crate::support::{Client, topic_name, wait_for};

/// Waits until the group is stable and its members hold these numbers of partitions.
fn await_shares(cli: &Cli, group: &str, topic: &str, expected: &[usize]) {
    wait_for("the group to settle", || {
        let described = cli.json(&format!("group describe {group}"));
        let size = |member: &Value| member["assignment"][topic].as_array().map_or(0, Vec::len);
        let mut shares: Vec<_> = described["members"].as_array()?.iter().map(size).collect();
        shares.sort_unstable();
        (described["state"] == "Stable" && shares == expected).then_some(())
    });
}

#[test]
fn a_group_resumes_after_the_last_record_printed_and_can_be_moved() {
    let cli = Cli::new();
    cli.spawn("produce resumed", "a\nb\nc\nd\ne\n").succeeds();
    assert_eq!(cli.run("consume resumed --group readers --count 2"), "a\nb\n");
    assert_eq!(cli.run("consume resumed --group readers --count 1"), "c\n");
    let described = cli.json("group describe readers");
    assert_eq!((&described["state"], &described["lag"]), (&json!("Empty"), &json!(2)));
    let row = "resumed  0          3               5           2    -\n";
    assert!(cli.run("group describe readers").ends_with(row));

    let moved =
        json!([{ "topic": "resumed", "partition": 0, "previous_offset": 3, "current_offset": 1 }]);
    assert_eq!(cli.json("group seek readers --to 1"), moved);
    assert_eq!(cli.run("consume resumed --group readers --from end --count 1"), "b\n");
    for (to, offset) in [("end", 5), ("1h", 0), ("2200-01-01T00:00Z", 5), ("start", 0)] {
        assert_eq!(cli.json(&format!("group seek readers --to {to}"))[0]["current_offset"], offset);
    }
    cli.refuses("group seek readers --to 6", "runs from 0 to 5");
    cli.refuses("consume resumed --group readers --from 1", "group seek");

    cli.run("group delete readers");
    cli.refuses("group describe readers", "does not exist");
    cli.refuses("group delete readers", "does not exist");
    cli.refuses("group seek readers --to start", "--topic");
}

#[test]
fn members_share_partitions_and_hand_them_over_without_repeats() {
    let cli = Cli::new();
    cli.run("topic create shared --partitions 3");
    cli.run("group seek team --topic shared --to start");
    let produce = |round: &str, partitions| {
        for partition in 0..partitions {
            let words = format!("produce shared --partition {partition}");
            cli.spawn(&words, format!("{round}{partition}\n")).succeeds();
        }
        wait_for("the commits", || (cli.json("group describe team")["lag"] == 0).then_some(()));
    };
    let [mut first, mut second] = [(); 2].map(|()| cli.spawn("consume shared --group team", ""));
    await_shares(&cli, "team", "shared", &[1, 2]);
    produce("a", 3);
    cli.refuses("group seek team --to start", "has members");
    cli.refuses("group delete team", "stop them first");

    let from_first = first.interrupt();
    assert_eq!(cli.json("group describe team")["member_count"], 1);
    cli.run("topic alter shared --partitions 4");
    await_shares(&cli, "team", "shared", &[4]);
    produce("b", 4);
    wait_for("the new partition", || second.read("stdout").contains("b3").then_some(()));
    let printed = from_first.clone() + &second.interrupt();
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["a0", "a1", "a2", "b0", "b1", "b2", "b3"]);
    assert!(!from_first.is_empty());
}

#[test]
fn records_that_met_a_closed_pipe_are_not_committed() {
    let cli = Cli::new();
    cli.spawn("produce unread", "a\nb\n").succeeds();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    cli.spawn_with("consume unread --group gone", Stdio::null(), Some(writer.into())).succeeds();
    assert_eq!(
        column(&cli.json("group describe gone")["partitions"], "current_offset"),
        json!([0])
    );
}

#[test]
fn a_group_behind_the_log_start_is_warned_and_goes_on() {
    let cli = Cli::new();
    cli.spawn("produce trimmed", "a\nb\nc\n").succeeds();
    cli.run("group seek late --topic trimmed --to start");
    let partitions = vec![DeleteRecordsPartition::default().with_offset(2)];
    let topic = DeleteRecordsTopic::default().with_name(topic_name("trimmed"));
    let request = DeleteRecordsRequest::default().with_timeout_ms(60_000);
    Client::connect(&cli.address)
        .call_version(2, &request.with_topics(vec![topic.with_partitions(partitions)]));
    let mut consumer = cli.spawn("consume trimmed --group late --from end --count 1", "");
    assert_eq!(consumer.succeeds(), "c\n");
    assert!(consumer.read("stderr").contains("no longer holds offset 0; going on from 2"));
}

#[test]
fn a_groups_name_cannot_break_a_table() {
    let cli = Cli::new();
    cli.run("topic create named");
    let name = "red\x1b[31m\nline";
    cli.run(&format!("group seek {name} --topic named --to end"));
    assert!(cli.run("group list").contains("\nred\\x1b[31m\\nline  "));
    assert!(column(&cli.json("group list"), "group").as_array().unwrap().contains(&json!(name)));
}
