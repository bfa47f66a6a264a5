//! Data that any format wrote must open, whole, in every later release.
//!
//! Each archive in `tests/formats` holds one directory at two moments: `repairing`, when a repair was
//! killed, and `crashed`, when the broker was killed during a compaction. From format 2 on it has
//! `cluster` too: three nodes' directories, one of them repaired; and `tiered`, with its object
//! `store`. None is ever written again.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use corelog::protocol::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use corelog::protocol::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};
use corelog::storage::identity::FORMAT;
use kafka_protocol::records::Compression;
use serde_json::json;

use crate::cli::{Cli, column};
use crate::cluster::{member, start_all, until_whole, voters};
use crate::security::connect;
use crate::support::batch::{self, Batch};
use crate::support::{Launch, PATIENCE, wait_for};
use crate::tiering;
use crate::transactions::Transactor;

const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

fn archive(format: u32) -> String {
    format!("{}/tests/formats/{format}.tar.gz", env!("CARGO_MANIFEST_DIR"))
}

fn run(launch: &Launch, program: &str, words: &[&str]) -> String {
    let output =
        Command::new(program).args(words).current_dir(launch.directory()).output().unwrap();
    assert!(output.status.success(), "{program} {words:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn with_acls(launch: Launch) -> Launch {
    launch
        .set("group.initial.rebalance.delay.ms", "0")
        .set("acl.enable", "true")
        .set("super.users", "User:ANONYMOUS")
}

fn unpack(format: u32, moment: &str) -> Launch {
    let launch = with_acls(Launch::new()).set("offsets.retention.minutes", "2147483647");
    run(&launch, "tar", &["-xzf", &archive(format), moment]);
    fs::rename(launch.directory().join(moment), launch.data_directory()).unwrap();
    launch
}

/// What both moments have.
fn check(launch: &Launch) -> Cli {
    let broker = launch.start();
    let quotas = connect(broker.address(), &Default::default())
        .call(&DescribeClientQuotasRequest::default(), PATIENCE);
    assert_eq!(quotas.unwrap().entries.unwrap()[0].values[0].value, 5e6);
    let cli = Cli::of(broker);
    assert_eq!(cli.run("consume codecs -p 1 --count 5"), "None\nGzip\nSnappy\nLz4\nZstd\n");
    assert_eq!(cli.run("consume ledger --read-committed --count 2"), "committed\nlater\n");
    assert_eq!(cli.run("consume ledger --count 3"), "committed\naborted\nlater\n");
    assert_eq!(cli.run("consume hurt --count 2"), "first\nsecond\n");
    assert_eq!(cli.run("consume codecs --group readers --count 1"), "Snappy\n");
    assert_eq!(column(&cli.json("user list"), "user"), json!(["ann"]));
    assert_eq!(column(&cli.json("acl list"), "principal"), json!(["User:ann"]));
    assert!(cli.run("topic describe hurt").contains("retention.ms"));
    cli.spawn("produce codecs -p 1", "new\n").succeeds();
    assert_eq!(cli.run("consume codecs -p 1 --from 5 --count 1"), "new\n");
    cli
}

#[test]
fn the_newest_archive_has_every_kind_of_file() {
    let listed = run(&Launch::new(), "tar", &["-tzf", &archive(FORMAT)]);
    let kinds = [
        "identity",
        "metadata/copy-0",
        "metadata/copy-1",
        "journal/manifest",
        "journal/checkpoint-",
        ".copy",
        ".journal",
        "journal/repair",
        "damaged/",
        ".log",
        ".index",
        ".timeindex",
        ".txnindex",
        ".cleaned",
        ".producers",
        ".indexes",
        ".manifest",
        "__consumer_offsets",
        "__transaction_state",
    ];
    assert_eq!(kinds.into_iter().find(|kind| !listed.contains(kind)), None);
}

#[test]
fn a_directory_that_crashed_in_any_format_opens_whole() {
    for format in 1..=FORMAT {
        let launch = unpack(format, "crashed");
        run(&launch, BINARY, &["inspect", "data"]);
        let cli = check(&launch);
        assert_eq!(cli.run("consume late --count 1"), "only in the journal\n");
        assert_eq!(cli.run("consume keyed -p 0 --from 37 --count 3"), "37\n38\n39\n");
        let identity = fs::read_to_string(launch.data_directory().join("identity")).unwrap();
        assert!(identity.contains(&format!("\nformat={FORMAT}\n")), "older releases would open it");
        if format >= 2 {
            assert_eq!(cli.run("consume many --count 6"), "0\n1\n2\n3\n4\n5\n");
            let settings = cli.run("cluster config");
            assert!(settings.contains("77000000") && settings.contains("8800000"), "{settings}");
        }
    }
}

#[test]
fn a_repair_that_began_in_any_format_is_finished() {
    for format in 1..=FORMAT {
        let launch = unpack(format, "repairing");
        run(&launch, BINARY, &["inspect", "data", "--repair"]);
        check(&launch);
    }
}

#[test]
fn a_cluster_of_any_format_that_has_one_opens_whole() {
    for format in 2..=FORMAT {
        let voters = voters();
        let launches =
            [1, 2, 3].map(|id| member(unpack(format, &format!("cluster/{id}")), id, &voters));
        let brokers = start_all(&launches);
        let cli = Cli::at(brokers[0].address());
        assert_eq!(cli.run("consume hurt --count 3"), "first\nsecond\nthird\n");
        until_whole(&cli, 3);
    }
}

#[test]
fn a_tiered_topic_of_any_format_that_has_one_opens_whole() {
    for format in 2..=FORMAT {
        let launch = unpack(format, "tiered");
        run(&launch, "tar", &["-xzf", &archive(format), "store"]);
        let url = tiering::url(&launch.directory().join("store"));
        run(&launch, BINARY, &["inspect", &url]);
        let cli = Cli::of(launch.set("remote.storage.url", &url).start());
        assert!(cli.run("consume t --from start --count 400") == tiering::values(0..400));
    }
}

/// Leaves `tiered` and `store` in `home`.
fn write_a_tiered_topic(home: &Path) {
    fs::create_dir(home.join("store")).unwrap();
    let launch = tiering::tiered(Launch::outside(), &home.join("store"));
    let launch = with_acls(launch).set("journal.max.bytes", "4MiB");
    let broker = launch.start();
    tiering::fill(&Cli::at(broker.address()), "t");
    broker.kill();
    fs::rename(launch.data_directory(), home.join("tiered")).unwrap();
}

/// Flips a bit of the record `second`, in the first segment of the topic `hurt`.
fn hurt(launch: &Launch) {
    let segment = &launch.segments("hurt", 0)[0];
    let mut bytes = fs::read(segment).unwrap();
    let position = bytes.windows(6).position(|it| it == b"second").unwrap();
    bytes[position] ^= 1;
    fs::write(segment, bytes).unwrap();
}

/// Leaves three nodes' directories in `home`. The first has lost a record in a repair.
fn write_a_cluster(home: &Path) {
    let voters = voters();
    let node =
        |id| member(with_acls(Launch::outside()), id, &voters).set("journal.max.bytes", "4MiB");
    let launches = [1, 2, 3].map(node);
    let mut brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    cli.run("topic create hurt --set retention.ms=-1");
    cli.run("topic create relaxed --set durability=relaxed");
    ["first", "second", "third"]
        .iter()
        .for_each(|it| drop(cli.spawn("produce hurt", it).succeeds()));
    while let Some(broker) = brokers.pop() {
        broker.stop();
    }
    hurt(&launches[0]);
    run(&launches[0], "sh", &["-c", "rm -f data/journal/*.journal"]);
    assert!(run(&launches[0], BINARY, &["inspect", "data", "--repair"]).contains("gone"));
    fs::create_dir(home).unwrap();
    for (launch, id) in launches.iter().zip(1..) {
        fs::rename(launch.data_directory(), home.join(format!("{id}"))).unwrap();
    }
}

/// Calls `kill` as soon as a file of that name is in the directory, and says whether it still is.
fn catch(directory: &Path, name: &str, kill: impl FnOnce()) -> bool {
    let is_there = || {
        fs::read_dir(directory)
            .unwrap()
            .flatten()
            .any(|it| it.file_name().to_string_lossy().ends_with(name))
    };
    let started = std::time::Instant::now();
    while !is_there() {
        assert!(started.elapsed() < PATIENCE);
    }
    kill();
    is_there()
}

#[test]
#[ignore = "it writes the archive; keep it as the start of the next format's"]
fn write_the_archive() {
    let launch = with_acls(Launch::outside())
        .set("offsets.topic.num.partitions", "1")
        .set("transaction.state.log.num.partitions", "1")
        .set("journal.max.bytes", "4MiB")
        .set("max.producers.per.partition", "1")
        .set("log.cleaner.backoff.ms", "1h");
    let (broker, kept) = (launch.start(), ("retention.ms", "-1"));
    let (mut client, cli) = (broker.client(), Cli::at(broker.address()));
    let codecs = client.create_topic("codecs", 2, &[kept]);
    for codec in CODECS {
        client.append(&codecs, 1, Batch::of([format!("{codec:?}")]).compressed(codec).encode());
    }
    cli.run("consume codecs --group readers --count 2");
    let (ledger, mut clerk) =
        (client.create_topic("ledger", 1, &[kept]), Transactor::new(&broker, "clerk"));
    for value in ["committed", "aborted", "later"] {
        clerk.write(&ledger, value).end(value != "aborted");
    }
    cli.run("consume ledger --read-committed --count 2");
    let hurt = client.create_topic("hurt", 1, &[kept]);
    ["first", "second", "third"]
        .into_iter()
        .for_each(|value| _ = client.append(&hurt, 0, batch::of([value])));
    client.create_topic("keyed", 1, &[("cleanup.policy", "compact"), ("segment.ms", "1")]);
    for turn in 0..4 {
        let lines: String =
            (10 * turn..10 * turn + 10).map(|it| format!("{}:{it}\n", it % 3)).collect();
        cli.spawn("produce keyed --key-separator :", lines).succeeds();
    }
    cli.run("topic create many --set retention.ms=-1");
    let write_as_new_producers = |cli: &Cli, values: std::ops::Range<i32>| {
        let files =
            || run(&launch, "sh", &["-c", "ls data/segments/many-0 | grep producers || true"]);
        let before = files();
        values.for_each(|value| drop(cli.spawn("produce many", value.to_string()).succeeds()));
        wait_for("a new file of producers", || (files() != before).then_some(()));
    };
    write_as_new_producers(&cli, 0..3);
    cli.run("cluster config --set segment.bytes=77000000");
    cli.run("cluster config --node 1 --set fetch.max.bytes=8800000");
    cli.spawn("user set ann", "password").succeeds();
    cli.run("acl allow ann read --topic ledger");
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: Some("ann".into()) }];
    let ops = vec![OpData { key: "producer_byte_rate".into(), value: 5e6, remove: false }];
    let quota =
        AlterClientQuotasRequest { entries: vec![EntryData { entity, ops }], validate_only: false };
    connect(broker.address(), &Default::default()).call(&quota, PATIENCE).unwrap();
    broker.stop();

    self::hurt(&launch);
    let mut repair = Command::new(BINARY);
    let mut repair = repair
        .args(["inspect", "--repair"])
        .arg(launch.data_directory())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let is_caught =
        catch(&launch.data_directory().join("journal"), "repair", || repair.kill().unwrap());
    assert!(repair.wait().is_ok() && is_caught, "the repair was too quick; try again");
    run(&launch, "cp", &["-r", "data", "repairing"]);
    run(&launch, BINARY, &["inspect", "data", "--repair"]);

    let broker = launch.clone().set("log.cleaner.backoff.ms", "5s").start();
    write_as_new_producers(&Cli::at(broker.address()), 3..6);
    let late = broker.client().create_topic("late", 1, &[kept]);
    broker.client().append(&late, 0, batch::of(["only in the journal"]));
    assert!(
        catch(&launch.data_directory().join("segments/keyed-0"), ".cleaned", || broker.kill()),
        "compaction was too quick; try again"
    );
    fs::rename(launch.data_directory(), launch.directory().join("crashed")).unwrap();
    write_a_cluster(&launch.directory().join("cluster"));
    write_a_tiered_topic(launch.directory());
    assert!(!Path::new(&archive(FORMAT)).exists(), "an archive is written only once");
    let plain = [
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--sort=name",
        "--exclude=ballast",
        "--exclude=join.token",
    ];
    run(
        &launch,
        "tar",
        &[
            &plain[..],
            &["-czf", &archive(FORMAT), "repairing", "crashed", "cluster", "tiered", "store"],
        ]
        .concat(),
    );
}
