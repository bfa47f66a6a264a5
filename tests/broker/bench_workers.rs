//! `corelog bench` with its load on workers, which are processes of their own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::bench::{Running, clean, command, parse, refusal};
use crate::support::{Broker, Launch};

const TOKEN: (&str, &str) = ("CORELOG_BENCH_TOKEN", "a secret of the test");

struct Worker(Child, String);

impl Worker {
    fn start() -> Self {
        let mut command = command("worker --listen 127.0.0.1:0");
        let mut child = command.env(TOKEN.0, TOKEN.1).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, line.rsplit(' ').next().unwrap().to_owned())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn lead(broker: &Broker, workers: &[&Worker], flags: &str) -> Command {
    let workers = Vec::from_iter(workers.iter().map(|it| it.1.as_str())).join(",");
    let mut command =
        command(&format!("--bootstrap {} --workers {workers} {flags}", broker.address()));
    command.env(TOKEN.0, TOKEN.1);
    command
}

#[test]
fn two_workers_make_one_run_whose_consumers_check_each_other_s_records() {
    let broker = Launch::new().set("group.initial.rebalance.delay.ms", "0").start();
    let (first, second) = (Worker::start(), Worker::start());
    let loads = [
        ("--rate 1000 --duration 1s --consumers 3 --groups", 1000),
        ("--mode backlog --backlog 1000KiB --records 500 --consumers 2", 1500),
    ];
    for (load, records) in loads {
        let result =
            parse(&lead(&broker, &[&first, &second], load).arg("--json").output().unwrap());
        assert_eq!((&result["check"], &result["records_consumed"]), (&clean(), &json!(records)));
        assert_eq!(result["ack_latency_us"]["count"], result["records_measured"]);
        assert!(result["clock_error_us"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_worker_takes_no_order_without_its_token() {
    assert!(refusal("worker").contains("only with a token"));
    let (broker, worker) = (Launch::new().start(), Worker::start());
    let output = lead(&broker, &[&worker], "--records 1").env(TOKEN.0, "another").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("the token is wrong"));
}

#[test]
fn a_lost_worker_fails_the_run_and_the_other_takes_the_next() {
    let (broker, kept, lost) = (Launch::new().start(), Worker::start(), Worker::start());
    let running = Running::start(lead(&broker, &[&kept, &lost], "--rate 100 --duration 1h"));
    let complaint = format!("worker {} was lost", lost.1);
    drop(lost);
    let output = running.finish();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8(output.stderr).unwrap().contains(&complaint));
    assert!(lead(&broker, &[&kept], "--records 10").output().unwrap().status.success());
}
