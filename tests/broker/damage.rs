//! A flipped bit or a truncation in each kind of file, after a clean stop and after `kill -9`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use bytes::Bytes;
use serde_json::{Value, json};

use crate::support::batch::{self, field};
use crate::support::{Broker, Client, Launch, Topic, assert_error, wait_for};

/// Each partition has this many batches of one record, and a kill leaves the last few in the
/// journal alone.
const RECORDS: i64 = 30;
const JOURNALLED: i64 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Stop,
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Flip,
    Truncate,
}

const CASES: [(Ending, Harm); 4] = [
    (Ending::Stop, Harm::Flip),
    (Ending::Stop, Harm::Truncate),
    (Ending::Kill, Harm::Flip),
    (Ending::Kill, Harm::Truncate),
];

impl Harm {
    fn apply(self, file: &Path, position: usize) {
        println!("{self:?} {file:?} at {position}");
        let mut bytes = fs::read(file).unwrap();
        match self {
            Harm::Flip => bytes[position] ^= 2,
            Harm::Truncate => bytes.truncate(position),
        }
        fs::write(file, bytes).unwrap();
    }

    fn apply_midway(self, file: &Path) {
        self.apply(file, fs::metadata(file).unwrap().len() as usize / 2 + 1);
    }
}

/// A stopped broker with a topic of two partitions, on a core each, in segments of ten batches.
struct Scene {
    launch: Launch,
    topic: Topic,
    padding: usize,
}

impl Scene {
    fn new(ending: Ending) -> Self {
        Self::with_padding(ending, 300)
    }

    fn with_padding(ending: Ending, padding: usize) -> Self {
        let launch = Launch::new().set("disk.reserve.bytes", "1MiB");
        let (broker, segment_bytes) = (launch.start(), (10 * padding + 1000).to_string());
        let topic = broker.client().create_topic("t", 2, &[("segment.bytes", &segment_bytes)]);
        let scene = Self { launch, topic, padding };
        let fill = |broker: &Broker, offsets: std::ops::Range<i64>| {
            let mut client = broker.client();
            for (offset, partition) in offsets.flat_map(|offset| [(offset, 0), (offset, 1)]) {
                client.append(&scene.topic, partition, batch::of([scene.value(partition, offset)]));
            }
        };
        fill(&broker, 0..RECORDS - JOURNALLED);
        broker.stop();
        let broker = scene.launch.start();
        fill(&broker, RECORDS - JOURNALLED..RECORDS);
        match ending {
            Ending::Stop => drop(broker.stop()),
            Ending::Kill => broker.kill(),
        }
        scene
    }

    fn value(&self, partition: i32, offset: i64) -> Bytes {
        format!("<{partition}:{offset}>{}", ".".repeat(self.padding)).into()
    }

    fn file(&self, relative: &str) -> PathBuf {
        self.launch.data_directory().join(relative)
    }

    /// The file under `directory` that holds a record of partition 0, and where its value starts.
    fn find(&self, directory: &str, offset: i64) -> (PathBuf, usize) {
        let (files, value) = (contents(&self.file(directory)), self.value(0, offset));
        let position = |bytes: &[u8]| bytes.windows(value.len()).position(|bytes| bytes == value);
        files.into_iter().find_map(|(path, bytes)| Some((path, position(&bytes)?))).unwrap()
    }

    fn inspect(&self, flags: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        let output = command.arg("inspect").arg(self.file("")).args(flags).output().unwrap();
        println!("inspect {flags:?}: {}{}", text(&output.stdout), text(&output.stderr));
        assert!(!text(&output.stderr).contains("panicked"));
        output
    }

    /// Expects `inspect` to name the file and to change nothing, and gives its report.
    #[track_caller]
    fn assert_damaged(&self, file: &Path) -> Value {
        let before = contents(&self.file(""));
        let output = self.inspect(&["--json"]);
        assert_eq!(output.status.code(), Some(1));
        assert!(before == contents(&self.file("")), "a verification wrote to the directory");
        let report =
            serde_json::from_slice::<Value>(&output.stdout).unwrap()["directories"][0].take();
        assert!(report["problems"].as_array().unwrap().iter().any(|it| it["file"] == json!(file)));
        report
    }

    /// Repairs, and expects exactly the `lost` offsets of partition 0 to be gone.
    #[track_caller]
    fn assert_repair_loses(&self, lost: std::ops::Range<i64>) -> String {
        let output = self.inspect(&["--repair"]);
        let said = text(&output.stdout);
        assert!(output.status.success() && said.contains("repaired"));
        let gone: Vec<_> = said.lines().filter(|line| line.ends_with("are gone")).collect();
        let expected = format!("t-0: offsets {} to {} are gone", lost.start, lost.end - 1);
        assert_eq!(gone, Vec::from_iter((!lost.is_empty()).then_some(expected)));
        assert!(self.inspect(&[]).status.success());
        let repaired = contents(&self.file(""));
        assert!(self.inspect(&["--repair"]).status.success());
        assert!(repaired == contents(&self.file("")), "a second repair changed something");
        self.assert_serves(lost);
        said
    }

    #[track_caller]
    fn assert_serves(&self, lost: std::ops::Range<i64>) -> String {
        let broker = self.launch.start();
        let mut client = broker.client();
        assert_eq!(client.append(&self.topic, 0, batch::of([self.value(0, RECORDS)])), RECORDS);
        let mut offsets = Vec::new();
        while offsets.last() != Some(&RECORDS) {
            let from = offsets.last().map_or(0, |last| last + 1);
            let records = batch::records(&client.fetch(&self.topic, 0, from).records);
            assert!(!records.is_empty(), "the partition stalls at {from}");
            for record in records {
                assert_eq!(record.value, Some(self.value(0, record.offset)));
                offsets.push(record.offset);
            }
        }
        assert_eq!(offsets, Vec::from_iter((0..=RECORDS).filter(|it| !lost.contains(it))));
        self.assert_other_partition_serves(&mut client);
        let log = broker.log();
        broker.stop();
        assert!(self.inspect(&[]).status.success());
        log
    }

    fn assert_other_partition_serves(&self, client: &mut Client) {
        let expected: Vec<_> = (0..RECORDS).map(|offset| self.value(1, offset)).collect();
        assert_eq!(client.read_values(&self.topic, 1), expected);
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    fs::read_dir(directory).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn a_whole_directory_is_listed_and_dumped_and_one_in_use_is_refused() {
    let scene = Scene::new(Ending::Kill);
    let listing = text(&scene.inspect(&["--list"]).stdout);
    let row: Vec<_> = listing.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..4], ["t-0", "0", "30", "30"]);
    assert!(listing.ends_with("60 records in 2 partitions, no damage\n"));
    let dump = |flag| {
        let lines = text(&scene.inspect(&[flag, "t-1", "--json"]).stdout);
        Vec::<Value>::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap()))
    };
    let values: Vec<_> = dump("--records").iter().map(|it| it["value"].clone()).collect();
    assert_eq!(values, Vec::from_iter((0..RECORDS).map(|at| json!(text(&scene.value(1, at))))));
    let in_journal = |it: &&Value| it["file"].as_str().unwrap().ends_with(".journal");
    assert_eq!(dump("--batches").iter().filter(in_journal).count() as i64, JOURNALLED);
    assert!(text(&scene.inspect(&["--records", "t-2"]).stderr).contains("no partition"));

    let _broker = scene.launch.start();
    for flags in [&[][..], &["--repair"]] {
        let refused = scene.inspect(flags);
        assert!(!refused.status.success() && text(&refused.stderr).contains("stop the broker"));
    }
}

#[test]
fn a_file_with_a_twin_is_mended_from_it() {
    for (count, (ending, harm)) in CASES.into_iter().enumerate() {
        let scene = Scene::new(ending);
        let twins = [
            ["metadata/copy-0", "journal/manifest", "journal/checkpoint-2-0"],
            ["metadata/copy-1", "journal/manifest.copy", "journal/checkpoint-2-0.copy"],
        ];
        for file in twins[count / 2].map(|name| scene.file(name)) {
            harm.apply_midway(&file);
            scene.assert_damaged(&file);
        }
        match harm {
            Harm::Flip => scene.assert_serves(0..0),
            Harm::Truncate => scene.assert_repair_loses(0..0),
        };
    }
}

#[test]
fn a_damaged_identity_is_refused_and_then_restored() {
    for (ending, harm) in CASES {
        let scene = Scene::new(ending);
        let (file, original) = (scene.file("identity"), fs::read(scene.file("identity")).unwrap());
        // The flip makes the format's number 3.
        let format = text(&original).find("format=").unwrap() + "format=".len();
        harm.apply(&file, if harm == Harm::Flip { format } else { original.len() - 40 });
        assert!(scene.launch.refusal().contains("identity is damaged"));
        scene.assert_damaged(&file);
        scene.assert_repair_loses(0..0);
        assert_eq!(fs::read(file).unwrap(), original);
    }
}

#[test]
fn with_both_copies_of_the_metadata_damaged_nothing_is_guessed() {
    let scene = Scene::new(Ending::Stop);
    Harm::Flip.apply_midway(&scene.file("metadata/copy-0"));
    Harm::Truncate.apply_midway(&scene.file("metadata/copy-1"));
    assert!(scene.launch.refusal().contains("copy-0 is damaged"));
    let output = scene.inspect(&["--repair"]);
    assert!(!output.status.success() && text(&output.stderr).contains("from a backup"));
}

#[test]
fn a_lost_manifest_or_checkpoint_is_rebuilt_from_segments_and_journals() {
    for (ending, harm) in CASES {
        let names: &[&str] = match harm {
            Harm::Flip => &["manifest"],
            Harm::Truncate if ending == Ending::Stop => &["checkpoint-2-0"],
            Harm::Truncate => &["manifest", "checkpoint-2-0", "checkpoint-2-1"],
        };
        let scene = Scene::new(ending);
        for (name, suffix) in names.iter().flat_map(|name| [(name, ""), (name, ".copy")]) {
            harm.apply_midway(&scene.file(&format!("journal/{name}{suffix}")));
        }
        assert!(scene.launch.refusal().contains("corelog inspect"));
        scene.assert_damaged(&scene.file(&format!("journal/{}", names[0])));
        assert!(scene.assert_repair_loses(0..0).contains("cannot be known"));
    }
}

#[test]
fn a_damaged_index_is_rebuilt() {
    for (ending, harm) in CASES {
        // A small segment gets no index entries.
        let scene = Scene::with_padding(ending, 60_000);
        let files =
            ["index", "timeindex"].map(|it| scene.launch.segments("t", 0)[0].with_extension(it));
        let original = fs::read(&files[0]).unwrap();
        for file in &files {
            harm.apply(file, fs::metadata(file).unwrap().len() as usize - 1);
            scene.assert_damaged(file);
        }
        let broker = scene.launch.start();
        for offset in 0..10 {
            assert!(
                batch::offsets(&broker.client().fetch(&scene.topic, 0, offset).records)[0]
                    == offset
            );
        }
        broker.stop();
        if harm == Harm::Flip {
            assert_eq!(fs::read(&files[0]).unwrap(), original);
            scene.assert_serves(0..0);
        } else {
            // A short index is only a sparser one, so the broker has no cause to rebuild it.
            scene.assert_repair_loses(0..0);
        }
    }
}

/// Starts a broker that scrubs at once, and waits until it has fenced partition 0 from `offset`.
fn assert_scrub_fences(scene: &Scene, file: &Path, offset: i64) {
    let scrubbing = scene.launch.clone().set("scrub.pause.ms", "100");
    let broker = scrubbing.set("scrub.bytes.per.second", "1GiB").start();
    let said = wait_for("the scrub", || {
        broker.log().lines().find(|it| it.contains("fenced")).map(String::from)
    });
    assert!(said.contains(file.to_str().unwrap()) && said.contains(&format!("offset {offset}")));
    let mut client = broker.client();
    assert_eq!(
        batch::offsets(&client.fetch(&scene.topic, 0, 10).records),
        Vec::from_iter(10..offset)
    );
    assert_error!(client.fetch(&scene.topic, 0, offset).error_code, CorruptMessage);
    assert_eq!(batch::offsets(&client.fetch(&scene.topic, 0, 20).records)[0], 20);
    assert_eq!(client.end_offset(&scene.topic, 0), RECORDS);
    scene.assert_other_partition_serves(&mut client);
    broker.stop();
}

#[test]
fn rot_in_a_segment_is_found_by_the_scrub_and_cut_out_by_a_repair() {
    for (ending, harm) in CASES {
        let scene = Scene::new(ending);
        let (file, position) = scene.find("segments", 14);
        harm.apply(&file, position + 100);
        let (damaged, lost) =
            (fs::read(&file).unwrap(), 14..if harm == Harm::Flip { 15 } else { 20 });
        let problem = scene.assert_damaged(&file)["problems"][0].take();
        assert_eq!(problem["offsets"], json!({ "first": 14, "last": lost.end - 1 }));
        assert_scrub_fences(&scene, &file, 14);
        assert_eq!(fs::read(&file).unwrap(), damaged, "the broker changed a damaged file");
        scene.assert_repair_loses(lost);
        let (kept, start) =
            (contents(&scene.file("damaged")), problem["position"].as_u64().unwrap());
        let kept = kept
            .iter()
            .find(|(path, _)| path.to_str().unwrap().ends_with(&format!(".log@{start}")));
        assert!(damaged[start as usize..].starts_with(kept.unwrap().1));
    }
}

#[test]
fn an_offset_or_epoch_that_no_checksum_covers_is_caught_and_put_right() {
    for position in [field::BASE_OFFSET + 7, field::BASE_OFFSET + 3, field::LEADER_EPOCH + 2] {
        let scene = Scene::new(Ending::Stop);
        let file = scene.find("segments", 12).0;
        let original = fs::read(&file).unwrap();
        Harm::Flip.apply(&file, original.len() / 10 * 2 + position);
        scene.assert_damaged(&file);
        assert_scrub_fences(&scene, &file, 12);
        scene.assert_repair_loses(0..0);
        assert_eq!(fs::read(&file).unwrap(), original);
    }
}

#[test]
fn a_log_whose_newest_segment_is_cut_or_missing_keeps_its_end() {
    for missing in [false, true] {
        let scene = Scene::new(Ending::Stop);
        let (file, position) = scene.find("segments", 27);
        Harm::Truncate.apply(&file, position);
        if missing {
            fs::remove_file(&file).unwrap();
        }
        let broker = scene.launch.start();
        assert_error!(broker.client().fetch(&scene.topic, 0, 28).error_code, CorruptMessage);
        assert_eq!(broker.client().end_offset(&scene.topic, 0), RECORDS);
        broker.kill();
        scene.assert_damaged(&file);
        scene.assert_repair_loses(if missing { 20 } else { 27 }..RECORDS);
    }
}

#[test]
fn a_damaged_journal_fences_its_partitions_until_a_repair() {
    // In a record, in a frame's header, and the rest of the file.
    for (harm, in_header) in [(Harm::Flip, false), (Harm::Flip, true), (Harm::Truncate, false)] {
        let scene = Scene::new(Ending::Kill);
        let (file, position) = scene.find("journal", 26);
        harm.apply(&file, if in_header { position / 4096 * 4096 + 12 } else { position });
        scene.assert_damaged(&file);
        let broker = scene.launch.start();
        let mut client = broker.client();
        assert!(broker.log().contains(file.to_str().unwrap()));
        assert_error!(client.fetch(&scene.topic, 0, 0).error_code, KafkaStorageError);
        assert_error!(
            client.try_append(&scene.topic, 0, batch::of(["x"])).error_code,
            KafkaStorageError
        );
        scene.assert_other_partition_serves(&mut client);
        broker.stop();
        let report = scene.assert_damaged(&file);
        if harm == Harm::Flip {
            scene.assert_repair_loses(if in_header { 0..0 } else { 26..27 });
            continue;
        }
        assert_eq!(report["partitions"][0]["end_known"], false);
        assert!(text(&scene.inspect(&["--repair"]).stdout).contains("from offset 26 on"));
        assert_eq!(scene.launch.start().client().read_all(&scene.topic, 0).len(), 26);
    }
}
