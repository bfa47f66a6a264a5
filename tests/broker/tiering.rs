//! Tiered topics on real brokers, with a directory for their object store.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::cli::Cli;
use crate::support::{Launch, scratch_directory, wait_for};

const TIERED: &str =
    "--set remote.storage.enable=true --set local.retention.bytes=1 --set segment.bytes=16KiB";
const FIRST_MS: u64 = 4_000_000_000_000;

pub fn url(store: &Path) -> String {
    format!("file://{}", store.display())
}

fn launch(store: &Path) -> Launch {
    tiered(Launch::new(), store)
}

pub fn tiered(launch: Launch, store: &Path) -> Launch {
    launch
        .set("remote.storage.url", &url(store))
        .set("remote.storage.interval.ms", "20")
        .set("log.retention.check.interval.ms", "50")
        .set("log.message.timestamp.after.max.ms", "9223372036854775807")
}

pub fn values(range: std::ops::Range<u64>) -> String {
    range.map(|number| format!("{number:0500}\n")).collect()
}

/// Record `n` has the time `FIRST_MS + n`. It returns when most are only remote.
pub fn fill(cli: &Cli, topic: &str) {
    cli.run(&format!("topic create {topic} --partitions 1 {TIERED}"));
    for first in (0..400).step_by(20) {
        let record = |it| {
            format!("{}\n", json!({"value": format!("{it:0500}"), "timestamp": FIRST_MS + it}))
        };
        cli.spawn(
            &format!("produce {topic} --json"),
            (first..first + 20).map(record).collect::<String>(),
        )
        .succeeds();
    }
    wait_for("local retention", || {
        (tiers(cli, topic)["local_start_offset"].as_u64() >= Some(380)).then_some(())
    });
}

fn tiers(cli: &Cli, topic: &str) -> Value {
    cli.json(&format!("topic describe {topic}"))["partitions"][0]["tiers"].clone()
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn inspect(store: &Path, flags: &str) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_corelog"))
        .args(["inspect", &url(store)])
        .args(flags.split(' '))
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn consumers_read_both_tiers_by_offset_and_by_time_across_a_crash() {
    let store = scratch_directory();
    let launch = launch(store.path());
    let broker = launch.start();
    fill(&Cli::at(broker.address()), "t");
    broker.kill();
    let broker = launch.start();
    let cli = Cli::at(broker.address());
    assert!(cli.run("consume t --from start --count 400") == values(0..400));
    assert_eq!(cli.run("consume t --from 33 --count 2"), values(33..35));
    let mut client = broker.client();
    let described = client.describe("t");
    let topic = crate::support::Topic { name: described.name.unwrap(), id: described.topic_id };
    let offsets = [-2, -4, -5, -3, FIRST_MS as i64 + 123, FIRST_MS as i64 + 390].map(|it| {
        client.call_version(9, &topic.list_offsets([(0, it)])).topics[0].partitions[0].offset
    });
    assert_eq!(offsets, [0, 380, 379, 399, 123, 390]);
    assert!(tiers(&cli, "t")["remote_bytes"].as_u64() > Some(380 * 500));
    assert_eq!(inspect(store.path(), "--records t-0 --json").1.lines().count(), 380);
    cli.run("topic delete t");
    wait_for("the purge", || files(store.path()).is_empty().then_some(()));
}

#[test]
fn a_damaged_object_is_never_served_and_holds_up_no_other_topic() {
    let store = scratch_directory();
    let broker = launch(store.path()).flag("--metrics", "127.0.0.1:0").start();
    let (cli, monitor) = (Cli::at(broker.address()), crate::metrics::Port::of(&broker));
    fill(&cli, "t");
    let first = files(store.path())
        .into_iter()
        .filter(|it| it.extension().unwrap() == "log")
        .min()
        .unwrap();
    let whole = fs::read(&first).unwrap();
    fs::write(&first, [&whole[..7], &[1], &whole[8..]].concat()).unwrap();
    let (is_sound, report) = inspect(store.path(), "--json");
    assert!(!is_sound && report.contains(".log is damaged"), "{report}");
    let mut consumer = cli.spawn("consume t --from start --count 400", "");
    wait_for("the error", || (monitor.page("").sum("remote_errors_total", "") > 0.0).then_some(()));
    fill(&cli, "other");
    assert!(cli.run("consume other --from start --count 400") == values(0..400));
    fs::write(&first, whole).unwrap();
    assert!(consumer.succeeds() == values(0..400));
}

#[test]
fn a_new_cluster_restores_from_the_store_alone_and_harms_the_old_one_in_nothing() {
    let store = scratch_directory();
    let (old, new) = (launch(store.path()).start(), launch(store.path()).start());
    let (theirs, ours) = (Cli::at(old.address()), Cli::at(new.address()));
    fill(&theirs, "t");
    ours.refuses(&format!("restore {} absent", url(store.path())), "has no topic absent");
    assert_eq!(ours.json(&format!("restore {}", url(store.path())))["topics"], json!(["t"]));
    ours.spawn("produce t", values(380..390)).succeeds();
    assert!(ours.run("consume t --from start --count 390") == values(0..390));
    let before = files(store.path()).len();
    ours.run("topic delete t");
    wait_for("the purge", || (files(store.path()).len() <= before / 2 + 1).then_some(()));
    assert!(theirs.run("consume t --from start --count 400") == values(0..400));
}

#[test]
fn a_backlog_that_is_only_on_the_drive_is_uploaded() {
    let store = scratch_directory();
    let launch = launch(store.path());
    let broker = launch.start();
    Cli::at(broker.address()).run("topic create t --partitions 1 --set segment.bytes=4MiB");
    Cli::at(broker.address()).spawn("produce t", values(0..20_000)).succeeds();
    broker.stop();
    let cli = Cli::of(launch.start());
    cli.run("topic alter t --set remote.storage.enable=true");
    wait_for("the upload", || {
        (tiers(&cli, "t")["remote_bytes"].as_u64() > Some(7 << 20)).then_some(())
    });
}

#[test]
fn a_restore_lets_nothing_expire() {
    let store = scratch_directory();
    let (theirs, ours) =
        (Cli::of(launch(store.path()).start()), Cli::of(launch(store.path()).start()));
    theirs.run("cluster config --set retention.bytes=-1");
    ours.run("cluster config --set retention.bytes=1");
    fill(&theirs, "t");
    ours.run(&format!("restore {}", url(store.path())));
    ours.spawn("produce t", values(380..400)).succeeds();
    wait_for("local retention", || {
        (tiers(&ours, "t")["local_bytes"].as_u64() < Some(16 << 10)).then_some(())
    });
    assert!(ours.run("topic describe t").contains("retention.bytes"));
    assert_eq!(ours.json("topic describe t")["partitions"][0]["start_offset"], 0);
}

#[test]
fn a_cluster_from_a_backup_deletes_no_object_and_can_restore_its_own() {
    let store = scratch_directory();
    let launch = launch(store.path());
    let shell = |line: &str| {
        let status = Command::new("sh").args(["-c", line]).current_dir(launch.directory()).status();
        assert!(status.unwrap().success());
    };
    let broker = launch.start();
    Cli::at(broker.address()).run(&format!("topic create t --partitions 1 {TIERED}"));
    broker.stop();
    shell("cp -a data backup");
    let broker = launch.start();
    let cli = Cli::at(broker.address());
    for first in (0..100).step_by(20) {
        cli.spawn("produce t", values(first..first + 20)).succeeds();
        wait_for("the upload", || (tiers(&cli, "t")["local_start_offset"] == first).then_some(()));
    }
    broker.stop();
    shell("rm -r data && mv backup data");
    let (before, cli) = (files(store.path()), Cli::of(launch.start()));
    (0..2).for_each(|_| drop(cli.spawn("produce t", values(0..20)).succeeds()));
    let error =
        wait_for("the refusal", || tiers(&cli, "t")["upload_error"].as_str().map(str::to_owned));
    assert!(error.contains("from a backup") && files(store.path()) == before, "{error}");
    let id =
        before[0].strip_prefix(store.path()).unwrap().iter().next().unwrap().display().to_string();
    cli.run(&format!("restore {} --cluster={id} --prefix old.", url(store.path())));
    assert!(cli.run("consume old.t --from start --count 80") == values(0..80));
}

#[test]
fn a_broker_that_reaches_another_store_keeps_its_copy() {
    let store = scratch_directory();
    let launch = launch(store.path());
    let broker = launch.clone().set("log.retention.check.interval.ms", "1h").start();
    let cli = Cli::at(broker.address());
    cli.run(&format!("topic create t --partitions 1 {TIERED}"));
    (0..2).for_each(|_| drop(cli.spawn("produce t", values(0..20)).succeeds()));
    wait_for("the upload", || (tiers(&cli, "t")["remote_bytes"].as_u64() > Some(0)).then_some(()));
    broker.stop();
    fs::remove_dir_all(store.path()).unwrap();
    let broker = launch.start();
    wait_for("two warnings", || (broker.log().matches("the same store").count() > 1).then_some(()));
    assert_eq!(tiers(&Cli::at(broker.address()), "t")["local_start_offset"], 0);
}

#[test]
fn settings_that_could_not_work_are_refused() {
    let (store, plain) = (scratch_directory(), Launch::new().start());
    Cli::at(plain.address()).refuses(&format!("topic create t {TIERED}"), "remote.storage.url");
    let broker = launch(store.path()).start();
    let cli = Cli::at(broker.address());
    cli.refuses(
        &format!("topic create t {TIERED} --set cleanup.policy=compact"),
        "a compacted topic",
    );
    cli.refuses(
        &format!("topic create t {TIERED} --set retention.ms=5 --set local.retention.ms=6"),
        "keeps more than",
    );
    cli.run(&format!("topic create t {TIERED}"));
    cli.refuses("topic alter t --unset remote.storage.enable", "remote.log.delete.on.disable");
}
