//! `corelog bench` as its users run it, checked against what the broker holds afterwards.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::Duration;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};

use crate::support::{Broker, Launch, Topic, scratch_directory};

/// `flags` are parted by spaces.
pub fn command(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    command.arg("bench").args(flags.split_whitespace());
    command
}

pub fn parse(output: &Output) -> Value {
    let errors = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no result: {errors}"))
}

fn result_in(directory: &Path, flags: &str) -> Value {
    let output = command(flags).arg("--json").current_dir(directory).output().unwrap();
    let result = parse(&output);
    assert!(output.status.success(), "{result:#}");
    result
}

pub fn result(address: &str, flags: &str) -> Value {
    result_in(Path::new("."), &format!("--bootstrap {address} {flags}"))
}

pub fn refusal(flags: &str) -> String {
    let output = command(flags).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{flags}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn clean() -> Value {
    json!({"lost": 0, "duplicated": 0, "reordered": 0, "expired": 0})
}

fn has_flag(result: &Value, kind: &str) -> bool {
    result["flags"].as_array().unwrap().iter().any(|flag| flag["kind"] == kind)
}

fn ends(broker: &Broker, name: &str) -> Vec<i64> {
    let mut client = broker.client();
    let described = client.describe(name);
    let topic = Topic { name: described.name.unwrap(), id: described.topic_id };
    (0..described.partitions.len() as i32).map(|index| client.end_offset(&topic, index)).collect()
}

fn signal(name: &str, pid: &str) {
    let kill = format!("kill -{name} {pid}");
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn pid(broker: &Broker) -> String {
    broker.proc_directory().file_name().unwrap().to_str().unwrap().to_owned()
}

/// A run that has reported its first second.
pub struct Running(Child, Lines<BufReader<ChildStderr>>);

impl Running {
    pub fn start(mut command: Command) -> Self {
        command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with("at ")), "the run did not start");
        Self(child, lines)
    }

    pub fn finish(self) -> Output {
        let output = self.0.wait_with_output().unwrap();
        Output { stderr: self.1.map(Result::unwrap).collect::<String>().into(), ..output }
    }
}

#[test]
fn records_acked_equals_the_growth_of_the_log() {
    let broker = Launch::new().start();
    let loads = [
        "--duration 300ms --warmup 200ms",
        "--duration 300ms --rate 3000 --linger 5ms --consumers 2 --subscriptions 2",
        "--records 999 --record-size 100 --batch-size 0 --producers 64 --acks 1",
        "--records 999 --record-size 7 --acks 0",
        "--bytes 1MB --keys zipf --compression zstd --compressibility 0.5 --idempotent --consumers 1",
    ];
    let mut held = 0;
    for load in loads {
        let result = result(broker.address(), &format!("--topic kept --keep-topic {load}"));
        let total: i64 = ends(&broker, "kept").iter().sum();
        assert!(total > held, "{load}");
        assert_eq!(result["records_acked"], total - held, "{load}");
        assert_eq!(result["log_growth_records"], total - held, "{load}");
        assert_eq!(result["check"], if load.contains("consumers") { clean() } else { Value::Null });
        held = total;
    }
    let read = result(broker.address(), "--mode consume --topic kept --consumers 5");
    assert_eq!((&read["records_consumed"], &read["records_acked"]), (&json!(held), &json!(0)));
}

#[test]
fn a_freeze_of_one_second_in_six_puts_p99_near_one_second() {
    let broker = Launch::new().cores(1).set("durability", "relaxed").start();
    let flags = format!("--bootstrap {} --rate 500 --duration 6s --producers 1", broker.address());
    let running = Running::start(command(&flags));
    signal("STOP", &pid(&broker));
    // The sleep is the fault under test.
    std::thread::sleep(Duration::from_secs(1));
    signal("CONT", &pid(&broker));
    let result = parse(&running.finish());
    assert_eq!(result["records_acked"], 3000);
    // The slowest hundredth were due in the first 60 ms of the freeze.
    let p99 = result["ack_latency_us"]["p99"].as_u64().unwrap();
    assert!((900_000..2_000_000).contains(&p99), "{p99}");
    // Only five records were in flight, so a clock that starts at the send would see no stall.
    assert!(result["request_latency_us"]["p99"].as_u64().unwrap() < p99 / 2, "{result:#}");
}

#[test]
fn requests_have_the_shape_asked_for_and_reach_every_partition() {
    let broker = Launch::new().start();
    let shape = "--keys uniform --batch-size 4KiB --partitions-per-request 50 --partitions 200";
    let flags = format!("{shape} --records 1600 --producers 1 --topic wide --keep-topic");
    let result = result(broker.address(), &format!("{flags} --broker-pid {}", pid(&broker)));
    assert_eq!(
        (&result["records_per_batch"], &result["batches_per_request"]),
        (&json!(4.0), &json!(50.0))
    );
    assert_eq!(ends(&broker, "wide"), [8; 200]);
    assert!(result["broker"]["usage"]["cpu_seconds_per_gb"].as_f64().unwrap() > 0.0);
}

#[test]
fn it_removes_only_the_topics_that_it_created() {
    let broker = Launch::new().start();
    broker.client().create_topic("pair-0", 3, &[]);
    result(broker.address(), "--topic pair --topics 2 --records 640 --consumers 1");
    assert!(ends(&broker, "pair-0").iter().sum::<i64>() > 0);
    assert_ne!(broker.client().describe("pair-1").error_code, 0);
    let flags = format!("--bootstrap {} --topic pair-0", broker.address());
    assert!(refusal(&format!("{flags} --partitions 4")).contains("exists with 3 partitions"));
    assert!(
        refusal(&format!("{flags} --topic-set flush.messages=1")).contains("its flush.messages is")
    );
    result(broker.address(), "--topic pair-0 --records 1 --topic-set segment.bytes=1GiB");
    assert_eq!(ends(&broker, "pair-0").len(), 3);
}

#[test]
fn an_idempotent_run_comes_through_a_crash_with_every_record_once() {
    let launch = Launch::new();
    let broker = launch.start();
    let address = broker.address().to_owned();
    let flags =
        format!("--bootstrap {address} --rate 1000 --duration 2s --idempotent --consumers 1");
    let running = Running::start(command(&flags));
    broker.kill();
    let _broker = launch.listen(&address).start();
    let result = parse(&running.finish());
    assert_eq!(result["check"], clean());
    assert_eq!(result["log_growth_records"], result["records_acked"]);
    assert_ne!(result["errors"], json!({}));
}

#[test]
fn a_temporary_broker_drains_a_backlog_and_leaves_nothing_behind() {
    let directory = scratch_directory();
    fs::write(directory.path().join("mine"), "").unwrap();
    let flags = "--data-dir . --mode backlog --backlog 2MiB --rate 1000 --set durability=relaxed";
    let result = result_in(
        directory.path(),
        &format!(
            "{flags} --broker-cpus {0} --generator-cpus {0}",
            corelog::io::cpu::allowed()[0].id
        ),
    );
    assert!(result["records_acked"].as_u64().unwrap() >= 2048);
    assert_eq!(result["records_consumed"], result["records_acked"]);
    assert_eq!(result["check"], clean());
    assert!(result["drain_seconds"].is_f64());
    assert_eq!(result["broker"]["durability"], "relaxed");
    assert!(has_flag(&result, "shared_cpus") && has_flag(&result, "no_checkpoint"), "{result:#}");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn an_interrupted_run_reports_and_cleans_up() {
    let directory = scratch_directory();
    let mut command = command("--data-dir . --rate 100 --duration 1h");
    command.current_dir(directory.path());
    let running = Running::start(command);
    signal("INT", &running.0.id().to_string());
    let output = running.finish();
    assert!(has_flag(&parse(&output), "interrupted") && !output.status.success());
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn saved_results_can_be_compared_and_merged() {
    let (broker, directory) = (Launch::new().start(), scratch_directory());
    for (name, size) in [("a", 100), ("b", 200)] {
        let result =
            result(broker.address(), &format!("--records 50 --repeat 3 --record-size {size}"));
        assert_eq!(result["spread"]["mb_per_s"]["values"].as_array().unwrap().len(), 3);
        fs::write(directory.path().join(name), result.to_string()).unwrap();
    }
    let comparison = result_in(directory.path(), "compare a b");
    assert_eq!(comparison["settings"], json!({"workload.record_bytes": [100, 200]}));
    assert!(comparison["figures"][0]["exceeds_spread"].is_boolean());
    let merged = result_in(directory.path(), "merge a b");
    assert_eq!(
        (&merged["records_acked"], &merged["ack_latency_us"]["count"]),
        (&json!(100), &json!(100))
    );
}

#[test]
fn an_openmessaging_workload_gives_its_result_and_an_hdr_log() {
    let directory = scratch_directory();
    let workload = "name: small\ntopics: 2\npartitionsPerTopic: 3\nmessageSize: 32\npayloadFile: value\n\
        subscriptionsPerTopic: 2\nconsumerPerSubscription: 1\nproducersPerTopic: 1\n\
        producerRate: 400\ntestDurationMinutes: 5\nwarmupDurationMinutes: 0\n";
    fs::write(directory.path().join("load.yaml"), workload).unwrap();
    fs::write(directory.path().join("value"), [b'x'; 32]).unwrap();
    let flags = "--data-dir . --workload load.yaml --duration 500ms --openmessaging-result out --hdr-log log";
    let result = result_in(directory.path(), flags);
    assert_eq!((&result["records_acked"], &result["records_consumed"]), (&json!(200), &json!(400)));

    let read = |name| fs::read(directory.path().join(name)).unwrap();
    let theirs: Value = serde_json::from_slice(&read("out")).unwrap();
    assert_eq!((&theirs["workload"], &theirs["partitions"]), (&json!("small"), &json!(3)));
    let p99_us = result["request_latency_us"]["p99"].as_f64().unwrap();
    assert_eq!(theirs["aggregatedPublishLatency99pct"], p99_us / 1000.0);
    assert_eq!(theirs["publishDelayLatencyMax"], json!([result["send_delay_us"]["max"]]));

    let log = read("log");
    let tags = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some(interval.tag()?.as_str()),
        _ => None,
    });
    assert_eq!(tags.collect::<std::collections::BTreeSet<_>>().len(), 4);
}

#[test]
fn a_load_that_makes_no_sense_is_refused_by_its_flag() {
    let loads = [
        ("--partitions 0", "--partitions is 0"),
        ("--rate NaN", "--rate is NaN"),
        ("--record-size 0", "--record-size is 0"),
        ("--consumers 1 --record-size 10", "--record-size 20 or more"),
        ("--idempotent --acks 1", "--idempotent needs"),
        ("--mode produce --consumers 1", "use end-to-end"),
        ("--mode consume", "nothing to read"),
        ("--set log.dirs=elsewhere", "use --data-dir"),
        ("--disk-cap 64MiB --partitions 10000", "raise --disk-cap"),
        ("--record-size 2MiB", "max.message.bytes"),
        ("compare Cargo.toml Cargo.toml", "is not the output of"),
    ];
    for (flags, remedy) in loads {
        let error = refusal(flags);
        assert!(error.contains(remedy), "{flags}: {error}");
    }
}

#[test]
fn one_page_shows_our_results_and_the_other_benchmark_s_with_their_names_as_text() {
    let (broker, directory) = (Launch::new().start(), scratch_directory());
    let flags = format!("--bootstrap {} --duration 1s --consumers 1", broker.address());
    let swept = format!(
        "{flags} --name <b>ours --sweep-rate 400,200 --report one.html --openmessaging-result b"
    );
    let result = result_in(directory.path(), &swept);
    assert_eq!(crate::cli::column(&result["sweep"], "rate"), json!([200.0, 400.0]));
    fs::write(directory.path().join("a"), result.to_string()).unwrap();
    let comparison = result_in(directory.path(), "compare a b a --report all.html");
    assert_eq!(
        comparison["names"],
        json!(["<b>ours (a)", "<b>ours: corelog bench", "<b>ours (a)"])
    );
    let is_publish_p99 = |it: &&Value| it["name"] == "request_latency_us.p99" && it["result"] == 1;
    let p99 = comparison["figures"].as_array().unwrap().iter().find(is_publish_p99).unwrap();
    let [ours, theirs] = ["a", "b"].map(|it| p99[it]["median"].as_f64().unwrap());
    assert!((ours - theirs).abs() < 0.01 && p99["exceeds_spread"].is_null(), "{p99}");
    for name in ["one.html", "all.html"] {
        let page = fs::read_to_string(directory.path().join(name)).unwrap();
        assert!(page.contains("&lt;b&gt;ours") && !page.contains("<b>ours"));
        assert!(page.contains("synced before each acknowledgement"));
        assert_eq!(page.matches("<svg").count(), 9);
    }
}

#[test]
fn a_driver_file_gets_a_cluster_and_groups_for_a_mix_of_sizes() {
    let directory = scratch_directory();
    let workload = "topics: 2\npartitionsPerTopic: 3\nmessageSizeDistribution:\n  100-300: 9\n  2000-6000: 1\n\
        subscriptionsPerTopic: 2\nconsumerPerSubscription: 2\nproducersPerTopic: 1\n\
        producerRate: 2000\ntestDurationMinutes: 5\nwarmupDurationMinutes: 0\n";
    let driver = "name: Three\ndriverClass: KafkaBenchmarkDriver\nreplicationFactor: 3\n\
        topicConfig: |\n  min.insync.replicas=3\nproducerConfig: |\n  linger.ms=1\n";
    fs::write(directory.path().join("w"), workload).unwrap();
    fs::write(directory.path().join("d"), driver).unwrap();
    let flags = "--data-dir . --workload w --driver d --in-flight 6 --name Three --duration 1s --set group.initial.rebalance.delay.ms=0";
    let result = result_in(directory.path(), flags);
    assert_eq!((&result["name"], &result["broker"]["replicas"]), (&json!("Three"), &json!(3)));
    assert_eq!((&result["check"], &result["records_consumed"]), (&clean(), &json!(4000)));
    assert!(result["commits_per_s"].as_f64().unwrap() > 0.0);
    let rate = |name: &str| result[name].as_f64().unwrap();
    let mean_bytes = rate("mb_per_s") * 1e6 / rate("records_per_s");
    assert!((500.0..660.0).contains(&mean_bytes), "{mean_bytes}");
}

#[test]
fn the_bytes_sent_belong_to_the_records_that_are_counted() {
    let directory = scratch_directory();
    let result = result_in(directory.path(), "--data-dir . --duration 300ms --in-flight 32");
    let rate = |name: &str| result[name].as_f64().unwrap();
    let ratio = rate("wire_mb_per_s") / rate("mb_per_s");
    assert!((1.0..1.1).contains(&ratio), "{ratio}");
}

#[test]
fn a_comparison_tells_of_lost_records_and_overwrites_no_result() {
    let directory = scratch_directory();
    let mut result =
        result_in(directory.path(), "--data-dir . --records 10 --consumers 1 --name same");
    fs::write(directory.path().join("a"), result.to_string()).unwrap();
    result["check"]["lost"] = json!(1);
    fs::write(directory.path().join("b"), result.to_string()).unwrap();
    let compare = |more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command
            .args(["bench", "compare", "a", "b"])
            .args(more)
            .current_dir(&directory)
            .output()
            .unwrap()
    };
    assert!(!compare(&["--report", "./b"]).status.success());
    let text = String::from_utf8(compare(&[]).stdout).unwrap();
    assert!(text.contains("Caution: same (b): records were lost"), "{text}");
}

#[test]
fn a_group_that_rebalances_reads_each_record_once_and_commits_its_ends() {
    let broker = Launch::new().set("group.initial.rebalance.delay.ms", "0").start();
    let cli = crate::cli::Cli::at(broker.address());
    let flags = format!("--bootstrap {} --topic t --keep-topic --partitions 4", broker.address());
    let running = Running::start(command(&format!(
        "{flags} --rate 500 --duration 8s --consumers 2 --groups"
    )));
    let group = cli.json("group list")[0]["group"].as_str().unwrap().to_owned();
    // A member of another topic takes no partition, but its coming and going each start a rebalance.
    cli.run("topic create other");
    let mut visitor = cli.spawn(&format!("consume other --group {group}"), "");
    crate::support::wait_for("a third member", || {
        let described = cli.json(&format!("group describe {group}"));
        (described["members"].as_array()?.len() == 3 && described["state"] == "Stable")
            .then_some(())
    });
    visitor.interrupt();
    let result = parse(&running.finish());
    assert_eq!((&result["check"], &result["records_consumed"]), (&clean(), &json!(4000)));
    assert_eq!(cli.json(&format!("group describe {group}"))["lag"], 0);
}

#[test]
fn more_than_ten_thousand_topics_share_their_clients() {
    let flags = "--topics 10010 --partitions 1 --producers 1 --consumers 1 --record-size 20 --batch-size 40 --linger 1s --partitions-per-request 11";
    let broker = Launch::new().cores(1).start();
    let result =
        result(broker.address(), &format!("{flags} --records 20020 --rate 100000 --timeout 3min"));
    assert_eq!((&result["check"], &result["partitions_written"]), (&clean(), &json!(10_010)));
}
