//! `corelog produce` and `corelog consume`, outside groups.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::cli::{Cli, column};
use crate::support::{Launch, PATIENCE, wait_for};

fn records(cli: &Cli, words: &str) -> Value {
    let lines = cli.run(&format!("consume {words} --meta --json"));
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
fn lines_from_any_editor_come_back_as_values() {
    let cli = Cli::new();
    let sent = cli.spawn("produce unmade", "\u{feff}one\r\n\n two\t\nthree").succeeds();
    assert_eq!(sent, "Sent 4 records to unmade.\n");
    assert_eq!(cli.run("consume unmade --count 4"), "one\n\n two\t\nthree\n");
    cli.spawn("produce unmade", b"\xff\xfea\0\n\0").fails_with("UTF-16");
}

#[test]
fn a_topic_that_the_broker_will_not_create_is_reported() {
    let cli = Cli::of(Launch::new().set("auto.create.topics.enable", "false").start());
    cli.refuses("produce typo", "run `corelog topic create typo`");
}

#[test]
fn binary_records_survive_a_copy_through_json() {
    let cli = Cli::new();
    cli.run("topic create original");
    cli.run("topic create copy");
    let input = r#"{"key_base64":"/wA=","value_base64":"gAoA","headers":[{"key":"h","value":"\u001b"},{"key":"h","value":null},{"key_base64":"/g==","value":""}]}
{"key":"","value":null}
{"value":""}
"#;
    cli.spawn("produce original --json", input).succeeds();
    let dump = cli.run("consume original --count 3 --meta --json");
    let report = cli.spawn("produce copy --json", &dump).succeeds();
    assert_eq!(
        serde_json::from_str::<Value>(&report).unwrap(),
        json!({"topic": "copy", "sent": 3})
    );
    assert_eq!(cli.run("consume copy --count 3 --meta --json"), dump.replace("original", "copy"));
    for (record, line) in
        records(&cli, "copy --count 3").as_array().unwrap().iter().zip(input.lines())
    {
        let Value::Object(given) = serde_json::from_str(line).unwrap() else { panic!("{line}") };
        given.iter().for_each(|(field, value)| assert_eq!(&record[field], value));
    }
    let table = cli.run("consume copy --count 1 --meta");
    assert!(table.ends_with("Z\t\\xff\\x00\th=\\x1b,h=-,\\xfe=\t\\x80\\n\\x00\n"), "{table}");
}

#[test]
fn bad_input_is_reported_with_its_line_and_what_was_sent() {
    let cli = Cli::new();
    cli.run("topic create strict --set max.message.bytes=1000");
    let input = "{\"value\":\"a\"}\n\n{\"value\":\"b\"}\n{\"valeu\":\"c\"}\n{\"value\":\"d\"}\n";
    let mut run = cli.spawn("produce strict --json", input);
    run.fails_with("line 4: unknown field \"valeu\"");
    run.fails_with("sent 2 records before it");
    cli.spawn("produce strict --key-separator =", "k=v\n \nv\n")
        .fails_with("line 3: it has no \"=\"");

    let input = format!("{}{}\nlast\n", "small\n".repeat(500), "x".repeat(2000));
    let mut run = cli.spawn("produce strict", input);
    run.fails_with("line 501: ");
    run.fails_with("(MESSAGE_TOO_LARGE); sent 500 records");
    assert_eq!(cli.json("topic describe strict")["partitions"][0]["end_offset"], 503);
}

#[test]
fn typed_lines_are_sent_at_once_even_to_new_partitions() {
    let cli = Cli::new();
    cli.run("topic create chat");
    let mut consumer = cli.spawn("consume chat", "");
    let mut producer = cli.spawn_with("produce chat", Stdio::piped(), None);
    let mut keyboard = producer.child.stdin.take().unwrap();
    for (typed, seen) in [("hello\nag", "hello\n"), ("ain\n", "hello\nagain\n")] {
        keyboard.write_all(typed.as_bytes()).unwrap();
        wait_for("the line", || (consumer.read("stdout") == seen).then_some(()));
    }
    drop(keyboard);
    producer.succeeds();
    cli.run("topic alter chat --partitions 2");
    cli.spawn("produce chat --partition 1", "new\n").succeeds();
    wait_for("the new partition", || consumer.read("stdout").ends_with("new\n").then_some(()));
    assert_eq!(consumer.interrupt(), "hello\nagain\nnew\n");
}

#[test]
fn reading_starts_at_an_offset_or_a_time() {
    let cli = Cli::new();
    cli.run("topic create timed --partitions 2 --set retention.ms=-1");
    let line = |second| format!("{}\n", json!({ "value": second, "timestamp": second * 1000 }));
    cli.spawn("produce timed --json --partition 1", (0..5).map(line).collect::<String>())
        .succeeds();
    assert_eq!(cli.run("consume timed --partition 1 --from 3 --count 1"), "3\n");
    assert_eq!(cli.run("consume timed --from 1970-01-01T01:00:01.5+01:00 --count 2"), "2\n3\n");
    cli.refuses("consume timed --from 3", "needs --partition");
    cli.refuses("consume timed --from 6 --partition 1", "runs from 0 to 5");
    cli.refuses("consume timed --partition 2", "has no partition 2");
    cli.refuses("produce timed --partition 2", "has no partition 2");

    let mut tail = cli.spawn("consume timed --from end --meta --count 1", "");
    wait_for("the headings", || tail.read("stdout").starts_with("TOPIC").then_some(()));
    cli.spawn("produce timed", "fresh\n").succeeds();
    assert!(tail.succeeds().ends_with("\tfresh\n"));
}

#[test]
fn keys_are_partitioned_as_librdkafka_does_in_each_of_its_modes() {
    let cli = Cli::new();
    let keys: Vec<_> = (0..100).map(|number| format!("key-{}", number * 37)).collect();
    for (ours, theirs) in [("java", "murmur2"), ("librdkafka", "consistent_random")] {
        cli.run(&format!("topic create {ours} --partitions 7"));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &cli.address).set("partitioner", theirs);
        let producer: BaseProducer = config.set("compression.type", "lz4").create().unwrap();
        for key in &keys {
            producer.send(BaseRecord::to(ours).key(key).payload(&key.repeat(9))).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        let words = format!("produce {ours} --key-separator : --partitioner {ours}");
        cli.spawn(&words, keys.join(":v\n") + ":v").succeeds();
        let both = records(&cli, &format!("{ours} --count 200"));
        let place = |record: &Value| format!("{} {}", record["key"], record["partition"]);
        let places: BTreeSet<_> = both.as_array().unwrap().iter().map(place).collect();
        assert_eq!(places.len(), keys.len(), "{ours}");
    }
}

#[test]
fn many_batches_keep_each_keys_order() {
    let cli = Cli::new();
    cli.run("topic create bulk --partitions 3");
    let padding = "x".repeat(1000);
    let input: String =
        (0..5000).map(|index| format!("{}={index} {padding}\n", index % 10)).collect();
    cli.spawn("produce bulk --key-separator =", input).succeeds();
    let output = cli.run("consume bulk --count 5000");
    let index = |line: &str| line.split_once(' ').unwrap().0.parse().unwrap();
    let indexes: Vec<usize> = output.lines().map(index).collect();
    for key in 0..10 {
        let of_key = indexes.iter().copied().filter(|index| index % 10 == key);
        assert!(of_key.eq((key..5000).step_by(10)), "key {key}");
    }
    let ends = column(&cli.json("topic describe bulk")["partitions"], "end_offset");
    assert!(ends.as_array().unwrap().iter().all(|end| end != 0), "{ends}");
}

#[test]
fn a_closed_pipe_ends_a_busy_or_idle_consumer_quietly() {
    let cli = Cli::new();
    for (topic, lines) in [("piped-idle", 1), ("piped-busy", 50_000)] {
        cli.spawn(&format!("produce {topic}"), "a line\n".repeat(lines)).succeeds();
        let words = format!("consume {topic}");
        let mut consumer = cli.spawn_with(&words, Stdio::null(), Some(Stdio::piped()));
        let first = BufReader::new(consumer.child.stdout.take().unwrap()).lines().next();
        assert_eq!(first.unwrap().unwrap(), "a line");
        consumer.succeeds();
        assert_eq!(consumer.read("stderr"), "");
    }
}
