//! `corelog plan`, on sweeps too short to mean anything but that the machinery works.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Launch, metadata_request, scratch_directory};

fn plan(directory: &Path, flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    command
        .current_dir(directory)
        .args(["plan", "--json", "--warmup=0", "--key-count=1000"])
        .args(flags.split(' '));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn names_in(directory: &Path) -> Vec<String> {
    let names = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_sweep_gives_every_figure_a_verdict_and_files_and_leaves_other_data_alone() {
    let directory = scratch_directory();
    fs::write(directory.path().join("precious"), "kept").unwrap();
    let flags = "--data-dir=. --partitions=8,1 --duration=500ms --repeat=2 --need=100KB/s --retention=1d --report=plan.html --csv=plan.csv";
    let output = plan(directory.path(), flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    for (point, partitions) in result["points"].as_array().unwrap().iter().zip([1, 8]) {
        assert_eq!((&point["partitions"], &point["repeats"]), (&partitions.into(), &2.into()));
        let figures = "mb_per_s ack_p99_ms cpu_seconds_per_gb peak_memory_bytes descriptors syncs_per_s write_amplification restart_seconds";
        for figure in figures.split(' ') {
            let [min, median, max] =
                ["min", "median", "max"].map(|name| point[figure][name].as_f64().expect(figure));
            assert!(min <= median && median <= max && max > 0.0, "{figure}: {}", point[figure]);
        }
    }
    let disk_bytes = result["advice"]["details"]["disk_bytes"]["value"].as_f64().unwrap();
    assert!((8.64e9..12e9).contains(&disk_bytes), "{disk_bytes}");
    assert_eq!(names_in(directory.path()), ["plan.csv", "plan.html", "precious"]);
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert_eq!((read("precious").as_str(), read("plan.csv").lines().count()), ("kept", 3));
    assert_eq!(read("plan.html").matches("partitions (log scale)").count(), 12);
}

#[test]
fn three_replicas_are_planned_from_one_broker_checked_on_three_and_asked_again() {
    let directory = scratch_directory();
    let flags = "--data-dir=. --partitions=4 --duration=500ms --repeat=1 --need=100KB/s --retention=1d --replication-factor=3 --subscriptions=2";
    let output = plan(directory.path(), flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    fs::write(directory.path().join("saved"), &output.stdout).unwrap();
    let first: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&first["advice"]["cluster"]["nodes"], &first["model_check"]["nodes"]),
        (&3.into(), &3.into())
    );
    assert!(
        first["points"][0]["with_consumers"]["catch_up_mb_per_s"]["min"].as_f64().unwrap() > 0.0
    );

    let mut again = Command::new(env!("CARGO_BIN_EXE_corelog"));
    again.current_dir(directory.path()).args(["plan", "--json", "--from=saved", "--retention=7d"]);
    let second: Value = serde_json::from_slice(&again.output().unwrap().stdout).unwrap();
    let [day, week] =
        [&first, &second].map(|it| it["advice"]["cluster"]["disk_bytes"].as_f64().unwrap());
    assert!((25.92e9..28e9).contains(&day) && (week / day - 7.0).abs() < 1e-6, "{day} {week}");
    assert_eq!(again.arg("--partitions=1").output().unwrap().status.code(), Some(2));
}

#[test]
fn an_interrupted_sweep_keeps_its_finished_points_and_removes_its_topics() {
    let (broker, directory) = (Launch::new().start(), scratch_directory());
    broker.client().create_topic("theirs", 1, &[]);
    let flags = format!(
        "--bootstrap={} --partitions=1,2,3,4,5,6,7,8,9 --duration=1s --repeat=1",
        broker.address()
    );
    let mut child = plan(directory.path(), &flags).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.nth(1).unwrap().unwrap().starts_with("run 2 of 9: 2 partitions"));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();

    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &result["complete"]), (Some(1), &false.into()));
    assert!((1..9).contains(&result["points"].as_array().unwrap().len()));
    assert_eq!(broker.client().call(&metadata_request(&[]).with_topics(None)).topics.len(), 1);
}
