//! Data that format 1 wrote must open, whole, in every later release.
//!
//! `tests/formats/1.tar.gz` holds one directory at two moments: `repairing`, when a repair was
//! killed, and `crashed`, when the broker was killed during a compaction. It is never written again.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use corelog::protocol::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use corelog::protocol::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};
use kafka_protocol::records::Compression;
use serde_json::json;

use crate::cli::{Cli, column};
use crate::security::connect;
use crate::support::batch::{self, Batch};
use crate::support::{Launch, PATIENCE};
use crate::transactions::Transactor;

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.tar.gz");
const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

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

fn unpack(moment: &str) -> Launch {
    let launch = with_acls(Launch::new()).set("offsets.retention.minutes", "2147483647");
    run(&launch, "tar", &["-xzf", ARCHIVE, moment]);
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
fn the_archive_has_every_kind_of_file() {
    let listed = run(&Launch::new(), "tar", &["-tzf", ARCHIVE]);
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
        "__consumer_offsets",
        "__transaction_state",
    ];
    assert_eq!(kinds.into_iter().find(|kind| !listed.contains(kind)), None);
}

#[test]
fn a_directory_that_crashed_in_format_1_opens_whole() {
    let launch = unpack("crashed");
    run(&launch, BINARY, &["inspect", "data"]);
    let cli = check(&launch);
    assert_eq!(cli.run("consume late --count 1"), "only in the journal\n");
    assert_eq!(cli.run("consume keyed -p 0 --from 37 --count 3"), "37\n38\n39\n");
}

#[test]
fn a_repair_that_began_in_format_1_is_finished() {
    let launch = unpack("repairing");
    run(&launch, BINARY, &["inspect", "data", "--repair"]);
    check(&launch);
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
    cli.spawn("user set ann", "password").succeeds();
    cli.run("acl allow ann read --topic ledger");
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: Some("ann".into()) }];
    let ops = vec![OpData { key: "producer_byte_rate".into(), value: 5e6, remove: false }];
    let quota =
        AlterClientQuotasRequest { entries: vec![EntryData { entity, ops }], validate_only: false };
    connect(broker.address(), &Default::default()).call(&quota, PATIENCE).unwrap();
    broker.stop();

    let segment = &launch.segments("hurt", 0)[0];
    let mut bytes = fs::read(segment).unwrap();
    let position = bytes.windows(6).position(|it| it == b"second").unwrap();
    bytes[position] ^= 1;
    fs::write(segment, bytes).unwrap();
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

    let broker = launch.clone().set("log.cleaner.backoff.ms", "2s").start();
    let late = broker.client().create_topic("late", 1, &[kept]);
    broker.client().append(&late, 0, batch::of(["only in the journal"]));
    assert!(
        catch(&launch.data_directory().join("segments/keyed-0"), ".cleaned", || broker.kill()),
        "compaction was too quick; try again"
    );
    fs::rename(launch.data_directory(), launch.directory().join("crashed")).unwrap();
    let plain = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "--exclude=ballast"];
    run(&launch, "tar", &[&plain[..], &["-czf", ARCHIVE, "repairing", "crashed"]].concat());
}
