//! The metrics port and `corelog top`, against loads whose figures are known.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use serde_json::Value;

use crate::support::batch::{self, Batch, now_ms};
use crate::support::{Broker, Client, Launch, PATIENCE, Topic, wait_for};

const HOUR_MS: i64 = 3_600_000;

fn launch() -> Launch {
    Launch::new().flag("--metrics", "127.0.0.1:0").set("offsets.topic.num.partitions", "2")
}

/// A broker's metrics address.
pub struct Port(String);

impl Port {
    pub fn of(broker: &Broker) -> Self {
        Self(wait_for("the metrics address", || {
            let stdout = broker.stdout();
            let line = stdout.lines().nth(1)?.strip_prefix("corelog metrics are on http://")?;
            Some(line.strip_suffix("/metrics")?.to_owned())
        }))
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn send(&self, request: &str) -> (u16, String) {
        let (mut stream, mut reply) = (self.connect(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    pub fn get(&self, target: &str) -> (u16, String) {
        self.send(&format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    pub fn page(&self, query: &str) -> Page {
        let (status, body) = self.get(&format!("/metrics{query}"));
        assert_eq!(status, 200, "{body}");
        Page(body)
    }

    pub fn top(&self, flags: &[&str]) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command.args(["top", "--metrics", &self.0, "--count=1", "--interval=300ms"]).args(flags);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

pub struct Page(pub String);

impl Page {
    /// The sum of a metric's samples whose labels contain `labels`. There must be one.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &str) -> f64 {
        let prefix = format!("corelog_{name}{{");
        let lines =
            self.0.lines().filter(|line| line.starts_with(&prefix) && line.contains(labels));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} {labels} in\n{}", self.0))
    }
}

pub fn commit(client: &mut Client, group: &str, topic: &Topic, offsets: &[i64]) {
    client.call_version(0, &FindCoordinatorRequest::default().with_key("any".into()));
    let partitions = offsets.iter().zip(0..).map(|(offset, index)| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
        partition.with_committed_offset(*offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(topic.name.clone());
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(vec![topic.with_partitions(partitions.collect())]);
    wait_for("the commit", || {
        (client.call_version(8, &request).topics[0].partitions[0].error_code == 0).then_some(())
    });
}

#[test]
fn the_counters_match_a_known_load() {
    let broker = launch().start();
    let (mut client, port) = (broker.client(), Port::of(&broker));
    let (topic, three) = (client.create_topic("known", 4, &[]), batch::of(["a", "b", "c"]));
    for round in 0..20 {
        client.append(&topic, round % 4, three.clone());
    }
    assert_eq!(client.try_append(&topic, 9, three.clone()).error_code, 3);
    client.fetch(&topic, 1, 0);

    let produces = |page: &Page| page.sum("requests_total", r#"api="Produce""#);
    let (page, size) = (port.page(""), three.len() as f64);
    assert_eq!(produces(&page), 21.0);
    for (name, labels, expected) in [
        ("topic_appended_records_total", r#"topic="known""#, 60.0),
        ("topic_appended_bytes_total", r#"topic="known""#, 20.0 * size),
        ("topic_fetched_bytes_total", r#"topic="known""#, 5.0 * size),
        ("topic_size_bytes", r#"topic="known""#, 20.0 * size),
        ("appended_bytes_total", "", 20.0 * size),
        ("batches_total", r#"route="journal""#, 20.0),
        ("request_duration_seconds_bucket", r#"api="Produce",le="+Inf""#, 21.0),
        ("request_errors_total", "", 1.0),
        ("request_errors_total", r#"api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION""#, 1.0),
        ("partitions", r#"core="1""#, 2.0),
        ("connections", "", 1.0),
        ("drive_online", "", 1.0),
    ] {
        assert_eq!(page.sum(name, labels), expected, "{name} {labels}");
    }
    // Each produce waited for a commit of its own, which is a block at least.
    assert!(page.sum("commits_total", "") >= 20.0 && page.sum("syncs_total", "") >= 20.0);
    assert!(page.sum("written_bytes_total", r#"kind="journal""#) >= 20.0 * 4096.0);
    assert!(page.sum("core_messages_total", "") >= 20.0);
    assert!(page.sum("core_poll_gap_seconds_count", "") >= 20.0);
    broker.stop();
}

#[test]
fn the_page_lists_partitions_only_when_asked() {
    let broker = launch().start();
    let (mut client, port) = (broker.client(), Port::of(&broker));
    for name in ["wide", "other"] {
        let topic = client.create_topic(name, 2000, &[]);
        client.call(&topic.produce((0..2000).map(|partition| (partition, batch::of(["x"])))));
    }
    assert!(port.page("").0.lines().count() < 600);
    let records = |query| port.page(query).sum("partition_appended_records_total", "");
    assert_eq!((records("?partitions=wide"), records("?partitions=*")), (2000.0, 4000.0));
    assert_eq!(port.get("/metrics?partition=wide").0, 400);
}

#[test]
fn a_group_s_lag_is_told_in_records_and_seconds_under_any_name() {
    let broker = launch().start();
    let (mut client, port, now) = (broker.client(), Port::of(&broker), now_ms());
    let retention = [("retention.ms", "36000000"), ("retention.bytes", "5000")];
    let topic = client.create_topic("lagged", 3, &retention);
    for (partition, hours_ago) in [(0, 9), (0, 3), (0, 2), (1, 1), (1, 1)] {
        client.append(&topic, partition, Batch::at_times(&[now - hours_ago * HOUR_MS]).encode());
    }
    commit(&mut client, "a\"b\\c\nd\x1b[2J", &topic, &[1, 0, 0]);
    commit(&mut client, "ahead", &topic, &[3, i64::MAX]);

    let (page, behind) = (port.page(""), r#"group="a\"b\\c\nd"#);
    let hours = |name, group| (page.sum(name, group) / 3600.0).round();
    assert_eq!(page.sum("group_lag_records", behind), 4.0);
    assert_eq!(hours("group_lag_seconds", behind), 3.0);
    assert_eq!(hours("group_retention_margin_seconds", behind), 8.0);
    assert_eq!(page.sum("group_retention_margin_bytes", behind), 5000.0);
    assert_eq!(page.sum("group_lag_records", "ahead"), 0.0);
    assert_eq!(hours("group_retention_margin_seconds", "ahead"), 10.0);
    let screen = port.top(&[]);
    assert!(screen.contains("3.0 h") && !screen.contains('\x1b'), "{screen}");
}

#[test]
fn top_names_the_hottest_partition_with_its_core_and_drive() {
    let launch = launch();
    let broker = launch.start();
    let (mut client, port) = (broker.client(), Port::of(&broker));
    let topic = client.create_topic("skewed", 200, &[]);
    let values = |partition| batch::of(vec!["x"; if partition == 77 { 50 } else { 1 }]);
    let request = topic.produce((0..200).map(|partition| (partition, values(partition))));
    let busy = |activity: &Value| activity["partitions"][49].is_object();
    let look = || serde_json::from_str(&port.top(&["--json"])).ok().filter(busy);
    let activity = std::thread::scope(|scope| {
        let watcher = scope.spawn(move || wait_for("a busy interval", look));
        while !watcher.is_finished() {
            client.call(&request);
        }
        watcher.join().unwrap()
    });
    let (hottest, drive) = (&activity["partitions"][0], launch.data_directory());
    assert_eq!(activity["partitions"].as_array().unwrap().len(), 50);
    assert_eq!(hottest["partition"], 77);
    assert_eq!(hottest["drive"], drive.canonicalize().unwrap().to_str().unwrap());
    let labels = format!(r#"partition="77",core="{}""#, hottest["core"]);
    assert!(port.page("?partitions=skewed").sum("partition_high_watermark", &labels) >= 50.0);
}

#[test]
fn readiness_names_a_full_drive() {
    let broker = launch().set("disk.reserve.bytes", "1000TiB").start();
    let port = Port::of(&broker);
    let (status, body) = port.get("/readyz");
    assert!(status == 200 && body.ends_with("/data\" is full\n"), "{status} {body}");
    assert_eq!(port.page("").sum("drive_full", ""), 1.0);
}

#[test]
fn a_missing_drive_and_its_partitions_are_reported() {
    let launch = launch();
    let broker = launch.clone().flag("--data-dir", "second").start();
    broker.client().create_topic("spread", 8, &[]);
    assert_eq!(Port::of(&broker).get("/readyz"), (200, "ready\n".to_owned()));
    broker.stop();

    let broker = launch.start();
    let port = Port::of(&broker);
    assert!(port.get("/readyz").1.ends_with("/second\" is offline\n"));
    assert_eq!(port.page("").sum("drive_online", "/second"), 0.0);
    assert_eq!(port.page("").sum("offline_partitions", ""), 4.0);
}

#[test]
fn a_group_is_not_shown_as_caught_up_on_a_partition_whose_drive_is_absent() {
    let launch = launch().set("offsets.topic.num.partitions", "1");
    let broker = launch.start();
    let mut client = broker.client();
    let here = client.create_topic("here", 1, &[]);
    commit(&mut client, "g", &here, &[0]);
    broker.stop();

    // The emptier drive gets the next partition.
    let broker = launch.clone().flag("--data-dir", "second").start();
    let mut client = broker.client();
    let away = client.create_topic("away", 1, &[]);
    client.append(&away, 0, batch::of(["unread"]));
    commit(&mut client, "g", &away, &[0]);
    assert_eq!(Port::of(&broker).page("").sum("group_lag_records", r#"topic="away""#), 1.0);
    broker.stop();

    let broker = launch.start();
    commit(&mut broker.client(), "g", &here, &[0]);
    let page = Port::of(&broker).page("");
    assert_eq!(page.sum("offline_partitions", ""), 1.0);
    let lags = Vec::from_iter(page.0.lines().filter(|it| it.starts_with("corelog_group_lag_rec")));
    assert!(lags.len() == 1 && lags[0].contains(r#"topic="here""#), "{lags:?}");
}

#[test]
fn bad_and_silent_requests_leave_the_port_serving() {
    let broker = launch().start();
    let port = Port::of(&broker);
    let mut silent = port.connect();
    for (request, status) in [
        ("POST /metrics HTTP/1.1\r\n\r\n".to_owned(), 405),
        ("\0\0\0\x10not http".to_owned(), 400),
        (format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(20_000)), 431),
        ("GET /elsewhere HTTP/1.1\r\n\r\n".to_owned(), 404),
        ("GET /top?interval_ms=99999999 HTTP/1.1\r\n\r\n".to_owned(), 400),
    ] {
        assert_eq!(port.send(&request).0, status, "{request:.40}");
    }
    assert_eq!(port.send("HEAD /healthz HTTP/1.1\r\n\r\n"), (200, String::new()));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0, "a silent client is closed");
    let refusal = Launch::new().flag("--metrics", &port.0).refusal();
    assert!(refusal.contains("already in use") && refusal.contains("--metrics"), "{refusal}");
}

#[test]
fn top_says_what_is_wrong_with_an_address_and_ignores_proxies() {
    let broker = launch().start();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let top = |address: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command.args(["top", "--metrics", address, "--count=1", "--interval=100ms"]);
        command.env("ALL_PROXY", format!("http://{closed}"));
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    };
    assert_eq!(top(&Port::of(&broker).0), "");
    let error = top(&closed.to_string());
    assert!(error.contains("no answer from") && error.contains("refused"), "{error}");
    let error = top(broker.address());
    assert!(error.contains("give the address that `corelog serve` was given"), "{error}");
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let broker = Launch::new().flag("--log-format", "json").start();
    let log = broker.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let started = lines.iter().find(|line| line["message"] == "started").unwrap();
    assert!(started["level"] == "INFO" && started["address"] == broker.address(), "{started}");
}

#[test]
fn every_metric_is_documented_under_its_exact_name() {
    let (broker, guide) = (launch().start(), include_str!("../../docs/metrics.md"));
    let page = Port::of(&broker).page("");
    let names = page.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let names: Vec<_> = names.map(|name| name.strip_prefix("corelog_").unwrap()).collect();
    assert!(names.contains(&"requests_total"));
    for name in names {
        assert!(guide.contains(&format!("`{name}`")), "{name} is not in docs/metrics.md");
    }
}
