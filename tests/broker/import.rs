//! `corelog import` on directories in Kafka's layout that are cut short, damaged or in the way.
//! The interop case `import` uses one that Kafka itself has written.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use corelog::group::{Change, OffsetCommitKey, OffsetCommitValue};
use corelog::record::{BatchBuilder, Compression};
use serde_json::{Value, json};

use crate::cli::Cli;
use crate::support::{Launch, batch, wait_for};

struct Move {
    launch: Launch,
    kafka: PathBuf,
}

/// One batch for each value, from `base` on.
fn batches(base: i64, values: &[&'static str]) -> Vec<u8> {
    let placed = |(offset, value): (i64, &&'static str)| {
        batch::patched(&batch::of([*value]), 0, &offset.to_be_bytes())
    };
    (base..).zip(values).flat_map(placed).collect()
}

/// The group g's commit of an offset in t-0, at `place` in its coordinator's log.
fn commit(place: i64, offset: i64) -> Vec<u8> {
    let key = OffsetCommitKey { group: "g".into(), topic: "t".into(), partition: 0 };
    let value =
        OffsetCommitValue { offset, commit_timestamp: batch::now_ms(), ..Default::default() };
    let (record, mut builder) =
        (Change::Offset(key, Some(value)).encode(), BatchBuilder::new(Compression::None));
    builder.push(batch::now_ms(), Some(&record.key), record.value.as_deref(), &[]);
    let (built, mut bytes) = (builder.finish(), bytes::BytesMut::new());
    built.write_to(&mut bytes);
    batch::patched(&bytes, 0, &place.to_be_bytes()).to_vec()
}

impl Move {
    fn new() -> Self {
        let launch = Launch::new();
        let kafka = launch.directory().join("kafka");
        fs::create_dir_all(kafka.join("t-0")).unwrap();
        fs::write(kafka.join("meta.properties"), "version=1\ncluster.id=one\n").unwrap();
        Self { launch, kafka }
    }

    fn segment(&self, base: i64, bytes: &[u8]) {
        fs::write(self.kafka.join(format!("t-0/{base:020}.log")), bytes).unwrap();
    }

    fn commits(&self, bytes: &[u8]) {
        let directory = self.kafka.join("__consumer_offsets-0");
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("{:020}.log", 0)), bytes).unwrap();
    }

    /// Kafka's metadata log: two brokers, topics with their partition counts, and then the settings, each with
    /// its resource's type and name.
    fn catalog(&self, topics: &[(&str, i32)], settings: &[(u8, &str, &str, &str)]) {
        let text = |text: &str| [&[text.len() as u8 + 1], text.as_bytes()].concat();
        let mut builder = BatchBuilder::new(Compression::None);
        let mut push = |kind: u8, fields: &[&[u8]]| {
            builder.push(0, None, Some(&[&[1, kind, 0], &fields.concat()[..]].concat()), &[]);
        };
        for ((name, partitions), id) in topics.iter().zip(1..) {
            push(2, &[&text(name), &[id; 16]]);
            (0..*partitions).for_each(|index| push(3, &[&index.to_be_bytes(), &[id; 16]]));
        }
        [1_i32, 2].iter().for_each(|broker| push(0, &[&broker.to_be_bytes()]));
        for (kind, name, key, value) in settings {
            push(4, &[&[*kind], &text(name), &text(key), &text(value)]);
        }
        let (directory, mut bytes) =
            (self.kafka.join("__cluster_metadata-0"), bytes::BytesMut::new());
        builder.finish().write_to(&mut bytes);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("{:020}.log", 0)), bytes).unwrap();
    }

    /// The values in force for a topic's retention and cleanup policy.
    fn cleanup(&self, topic: &str) -> [String; 2] {
        let described = Cli::of(self.launch.start()).json(&format!("topic describe {topic} --all"));
        ["retention.ms", "cleanup.policy"]
            .map(|it| described["settings"][it].as_str().unwrap().to_owned())
    }

    fn committed(&self) -> Value {
        Cli::of(self.launch.start()).json("group describe g")["partitions"][0]["current_offset"]
            .clone()
    }

    fn import_to(&self, directory: &str) -> (bool, Value, String) {
        self.import(&["--data-dir", directory])
    }

    fn import(&self, arguments: &[&str]) -> (bool, Value, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command
            .args(["import", "kafka", "--json"])
            .args(arguments)
            .current_dir(self.launch.directory());
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{stderr}");
        (
            output.status.success(),
            serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stderr,
        )
    }

    #[track_caller]
    fn succeeds(&self) -> Value {
        let (is_ok, summary, stderr) = self.import_to("data");
        assert!(is_ok, "{summary} {stderr}");
        summary
    }

    #[track_caller]
    fn fails_with(&self, complaint: &str) {
        let (is_ok, summary, stderr) = self.import_to("data");
        assert!(!is_ok && format!("{summary} {stderr}").contains(complaint), "{summary} {stderr}");
    }

    /// Each record as OFFSET=VALUE, after one more has been written.
    fn write_and_read(&self, count: usize) -> Vec<String> {
        let cli = Cli::of(self.launch.start());
        cli.spawn("produce t --partition 0", "new\n").succeeds();
        let describe = |line| {
            serde_json::from_str(line)
                .map(|it: Value| format!("{}={}", it["offset"], it["value"].as_str().unwrap()))
        };
        cli.run(&format!("consume t --count {count} --json --meta"))
            .lines()
            .map(|line| describe(line).unwrap())
            .collect()
    }
}

#[test]
fn records_keep_their_offsets_through_gaps_a_late_start_and_a_torn_tail() {
    let moving = Move::new();
    moving.segment(5, &[batches(5, &["gone", "a"]), batches(9, &["b"])].concat());
    moving.segment(20, &batches(20, &["torn"])[..65]);
    fs::write(moving.kafka.join("log-start-offset-checkpoint"), "0\n1\nt 0 6\n").unwrap();
    fs::create_dir(moving.kafka.join("old-0.0123abcd-delete")).unwrap();
    let summary = moving.succeeds();
    assert_eq!((&summary["topics"], &summary["records"]), (&json!(1), &json!(3)));
    assert!(summary["left_behind"].to_string().contains("65 bytes of a last write"));
    assert_eq!(moving.succeeds()["records"], 0);
    assert_eq!(moving.write_and_read(3), ["6=a", "9=b", "20=new"]);
}

#[test]
fn damage_stops_a_partition_and_the_broker_until_it_is_mended() {
    let (moving, whole) = (Move::new(), batches(0, &["a", "b", "c"]));
    let mut damaged = whole.clone();
    damaged[2 * whole.len() / 3 - 2] ^= 1;
    moving.segment(0, &damaged);
    moving.fails_with("00000000000000000000.log, at byte 69: the batch is corrupt");
    assert!(moving.launch.refusal().contains("an import has not finished"));
    moving.segment(0, &whole);
    assert_eq!(moving.succeeds()["records"], 2);
    assert_eq!(moving.write_and_read(4), ["0=a", "1=b", "2=c", "3=new"]);

    moving.segment(3, &batches(3, &["d", "e"]));
    moving.fails_with("other records here than Kafka has");
}

#[test]
fn an_import_that_is_killed_goes_on_where_it_was() {
    let (moving, value) = (Move::new(), &*"x".repeat(500_000).leak());
    (0..4).for_each(|index| moving.segment(index * 30, &batches(index * 30, &[value; 30])));
    let written = || {
        let segments = fs::read_dir(moving.launch.data_directory().join("segments/t-0"));
        segments
            .into_iter()
            .flatten()
            .filter_map(|it| it.ok()?.metadata().ok())
            .map(|it| it.len())
            .sum::<u64>()
    };
    for bytes in [1, 15_000_000] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command
            .args(["import", "kafka", "--data-dir", "data"])
            .current_dir(moving.launch.directory());
        let mut child = command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        wait_for("some of the records", || (written() >= bytes).then_some(()));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert!(moving.launch.refusal().contains("an import has not finished"));
    assert!(moving.succeeds()["records"].as_u64().unwrap() < 120);
    let expected = (0..120).map(|offset| format!("{offset}={value}")).chain(["120=new".into()]);
    assert!(moving.write_and_read(121).into_iter().eq(expected));
}

#[test]
fn what_is_not_a_stopped_kafka_or_is_in_the_way_is_refused() {
    let moving = Move::new();
    assert!(moving.import_to("kafka/inside").2.contains("must stay untouched"));
    assert!(!moving.kafka.join("inside").exists());
    Cli::of(moving.launch.start()).run("topic create t");
    moving.fails_with("already exists");
    fs::write(moving.kafka.join("t-0/00000000000000000000.log.swap"), "").unwrap();
    moving.fails_with("start and stop it once more");
    fs::remove_file(moving.kafka.join("meta.properties")).unwrap();
    moving.fails_with("name a directory from Kafka's log.dirs");
}

#[test]
fn a_batch_whose_offset_has_rotted_is_not_kept() {
    let whole = batches(0, &["a", "b", "c", "d"]);
    // A batch's offset gains 256, or 2 to the 62nd.
    let cases = [
        (1, 6, 1, "follows one that ends"),
        (1, 0, 64, "does not belong"),
        (3, 6, 1, "where 3 is due"),
    ];
    for (index, byte, bit, complaint) in cases {
        let (moving, mut damaged) = (Move::new(), whole.clone());
        damaged[whole.len() / 4 * index + byte] ^= bit;
        if index == 3 {
            fs::write(moving.kafka.join(".kafka_cleanshutdown"), "").unwrap();
            fs::write(moving.kafka.join("replication-offset-checkpoint"), "0\n1\nt 0 4\n").unwrap();
        }
        moving.segment(0, &damaged);
        moving.fails_with(complaint);
        moving.segment(0, &whole);
        moving.succeeds();
        assert_eq!(moving.write_and_read(5), ["0=a", "1=b", "2=c", "3=d", "4=new"]);
        moving.fails_with("other records here than Kafka has");
    }
}

#[test]
fn offsets_that_kafka_has_no_file_for_are_told_of() {
    let moving = Move::new();
    moving.segment(0, &batches(0, &["a"]));
    moving.segment(5, &batches(5, &["b"]));
    fs::write(moving.kafka.join("replication-offset-checkpoint"), "0\n1\nt 0 8\n").unwrap();
    assert!(moving.succeeds()["left_behind"].to_string().contains("files lack, from 1 on: 6"));
    fs::write(
        moving.kafka.join("log-start-offset-checkpoint"),
        format!("0\n1\nt 0 {}\n", i64::MAX),
    )
    .unwrap();
    moving.fails_with("log-start-offset-checkpoint is malformed");
}

#[test]
fn no_offset_is_taken_from_a_damaged_log_of_commits() {
    let (moving, whole) = (Move::new(), [commit(0, 3), commit(1, 1)].concat());
    moving.segment(0, &batches(0, &["a", "b", "c"]));
    let mut damaged = whole.clone();
    damaged[whole.len() - 3] ^= 1;
    moving.commits(&damaged);
    moving.fails_with("the batch is corrupt");
    moving.commits(&whole);
    moving.succeeds();
    assert_eq!(moving.committed(), 1);
}

#[test]
fn the_replica_that_is_furthest_ahead_is_taken_and_no_group_is_left_past_its_end() {
    let (moving, ahead) = (Move::new(), Move::new());
    moving.segment(0, &batches(0, &["a"]));
    moving.commits(&commit(0, 9));
    ahead.segment(0, &batches(0, &["a", "b", "c"]));
    let both = [ahead.kafka.to_str().unwrap(), "--data-dir", "data"];
    let (is_ok, summary, _) = moving.import(&both);
    assert!(
        is_ok && summary["left_behind"].to_string().contains("offset 9 in t-0, which ends at 3")
    );
    assert_eq!((&summary["records"], moving.committed()), (&json!(3), json!(3)));

    fs::create_dir(ahead.kafka.join("t-1")).unwrap();
    assert!(moving.import(&both).1["failures"].to_string().contains("with fewer partitions"));
}

#[test]
fn what_kafka_may_have_kept_is_kept_until_the_operator_says_otherwise() {
    const WEEK: &str = "604800000";
    type Case<'a> = (&'a [(u8, &'a str, &'a str, &'a str)], &'a [&'a str], [&'a str; 2], &'a str);
    let cases: [Case<'_>; 8] = [
        (
            &[(4, "", "log.retention.ms", "-1"), (4, "2", "log.retention.ms", "9")],
            &[],
            ["-1", "delete"],
            "[]",
        ),
        (
            &[(4, "2", "log.retention.ms", "9999999999")],
            &[],
            ["-1", "delete"],
            "log.retention.ms of",
        ),
        (&[], &[], ["-1", "delete"], "log.retention.ms of server.properties"),
        (
            &[(2, "t", "retention.ms", "5")],
            &[],
            ["5", ""],
            "log.cleanup.policy of server.properties",
        ),
        (&[(4, "", "log.cleanup.policy", "compact")], &[], ["-1", "compact"], "log.retention.ms"),
        (
            &[],
            &["--set", "retention.ms=7d", "--set", "cleanup.policy=delete"],
            [WEEK, "delete"],
            "[]",
        ),
        (
            &[(4, "1", "log.retention.ms", "9"), (4, "2", "log.retention.ms", "-1")],
            &["--set", "retention.ms=1"],
            ["-1", "delete"],
            "[]",
        ),
        (
            &[(4, "1", "ssl.key.password", "hush")],
            &[],
            ["-1", "delete"],
            "setting ssl.key.password\"",
        ),
    ];
    for (settings, flags, expected, note) in cases {
        let moving = Move::new();
        moving.segment(0, &batches(0, &["a"]));
        moving.catalog(&[("t", 1)], settings);
        let (is_ok, summary, _) = moving.import(&[flags, &["--data-dir", "data"]].concat());
        assert_eq!(moving.cleanup("t"), expected, "{settings:?}");
        assert!(is_ok && summary["left_behind"].to_string().contains(note), "{summary}");
    }
}

#[test]
fn kafkas_defaults_do_not_reach_the_topics_that_a_broker_has_already() {
    let moving = Move::new();
    Cli::of(moving.launch.start()).run("topic create mine");
    moving.catalog(&[("t", 1)], &[(4, "", "log.cleanup.policy", "compact")]);
    moving.succeeds();
    assert_eq!(moving.cleanup("t"), ["-1", "compact"]);
    assert_eq!(moving.cleanup("mine"), ["604800000", "delete"]);
}

#[test]
fn internal_partitions_that_are_on_other_brokers_are_told_of() {
    let moving = Move::new();
    moving.catalog(&[("t", 1), ("__consumer_offsets", 3), ("__transaction_state", 2)], &[]);
    moving.commits(&commit(0, 0));
    let notes = moving.succeeds()["left_behind"].to_string();
    assert!(notes.contains("__consumer_offsets: these directories lack 2 of"), "{notes}");
    assert!(notes.contains("__transaction_state: these directories lack 2 of"), "{notes}");
}
