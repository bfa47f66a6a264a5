//! Settings as an operator writes them: in files, one at a time, and wrongly.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

fn with(pairs: &[(&str, &str)]) -> Settings {
    let mut config = Config::default();
    for (key, value) in pairs {
        config.set(key, value).unwrap();
    }
    config.settings
}

fn from_toml(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let name = file.path().display().to_string();
    Config::from_file(&file).map(|it| it.settings).map_err(|it| it.0.replace(&name, "FILE"))
}

fn topic_config(pairs: &[(&str, &str)]) -> TopicConfig {
    TopicConfig::resolve(&with(pairs).topic_defaults, &Overrides::default())
}

#[track_caller]
fn assert_refused(key: &str, value: &str, expected: &str) {
    let mut config = Config::default();
    let message = config.set(key, value).unwrap_err().to_string();
    assert!(message.contains(key) && message.contains(expected), "{message}");
    assert_eq!(config, Config::default());
}

#[test]
fn defaults_are_kafkas() {
    let settings = Settings::default();
    assert_eq!(settings.listen.to_string(), "127.0.0.1:9092");
    assert_eq!(settings.fetch_max_bytes, 57_671_680);
    assert_eq!(settings.offsets_retention, Duration::from_secs(10_080 * 60));
    assert_eq!((settings.cores, settings.memory), (None, None));
    assert_eq!(settings.check(), Ok(()));
    let topic = TopicConfig::default();
    assert_eq!((topic.durability, topic.flush_ms), (Durability::Fsync, 1000));
    assert_eq!((topic.segment_bytes, topic.max_message_bytes), (1 << 30, 1_048_588));
    assert_eq!((topic.retention_ms, topic.retention_bytes), (604_800_000, -1));
    assert_eq!((topic.cleanup_delete, topic.cleanup_compact), (true, false));
}

#[test]
fn no_name_belongs_to_two_settings() {
    let mut seen = BTreeSet::new();
    for name in broker::TABLE.iter().map(|setting| setting.name).chain(kafka::names()) {
        assert!(seen.insert(name), "{name}");
    }
    for setting in topic_table::TABLE {
        for name in setting.names().collect::<BTreeSet<_>>() {
            assert!(seen.insert(name), "{name}");
        }
    }
}

#[test]
fn every_way_of_writing_a_key_means_the_same() {
    let expected = with(&[("log.cleaner.backoff.ms", "2000"), ("log.dirs", "/a, /b")]);
    let path = tempfile::NamedTempFile::new().unwrap();
    for text in [
        "log.cleaner.backoff.ms = 2_000\nlog.dirs = ['/a', '/b']",
        "\"log.cleaner.backoff.ms\" = '2s'\n'log.dirs' = \"/a,/b\"\n",
        "[log]\ndirs = [\n'/a', # first\n'/b',\n]\n[log.cleaner]\n\"backoff.ms\" = 0x7d0",
        "# comment\rlog.cleaner.backoff.ms = 2000\rlog.dirs = '/a,/b'\r",
        "log = { cleaner = { backoff.ms = 2000 }, dirs = ['/a', '/b'] }",
        "\u{feff}# comment\r\nlog.cleaner.backoff.ms=2000\r\nlog . dirs = '/a,/b'\r\n",
    ] {
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [Vec::from(text), utf16] {
            std::fs::write(&path, saved).unwrap();
            assert_eq!(Config::from_file(&path).unwrap().settings, expected, "{text}");
        }
    }
}

#[test]
fn a_key_that_extends_another_is_judged_by_its_own_name() {
    let settings = from_toml("max.connections = 9\nmax.connections.per.ip = 1").unwrap();
    assert_eq!((settings.max_connections, settings.max_connections_per_ip), (9, 1));
}

#[test]
fn a_mistake_in_a_file_is_reported_with_its_line() {
    for (text, line, expected) in [
        ("cores = 2\n\nnum.partitons = 3", 3, "the nearest is num.partitions"),
        ("[log]\r\nsegment.bytes = 5", 2, "log.segment.bytes cannot be \"5\": the least is 1024"),
        ("memory = 1GiB", 1, "go in quotes"),
        ("cores = 1\nlisten = localhost:9092", 2, "go in quotes"),
        ("cores = 1\ncores", 2, "not TOML"),
        ("cores = [1]", 1, "not a list"),
        ("[[log]]", 1, "list of lists or of tables"),
        ("retention.ms = 1\nlog.retention.hours = 2", 2, "repeats retention.ms at FILE:1"),
        ("cores\u{a0}= 1", 1, "no-break space"),
    ] {
        let found = from_toml(text).unwrap_err();
        assert!(
            found.starts_with(&format!("FILE:{line}: ")) && found.contains(expected),
            "{text}: {found}"
        );
    }
    assert!(from_toml(&format!("a = {}", "[".repeat(100_000))).is_err());
}

#[test]
fn properties_under_another_name_are_called_so() {
    let message = from_toml("process.roles=broker\nlisteners=PLAINTEXT://:9092").unwrap_err();
    assert!(message.contains("looks like Java properties"), "{message}");
}

#[test]
fn an_error_names_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("broker.toml");
    let error = || Config::from_file(&path).unwrap_err().to_string();
    assert!(error().contains("cannot read") && error().contains("broker.toml"));
    std::fs::write(&path, "\ncores = 0").unwrap();
    assert!(error().ends_with("broker.toml:2: cores cannot be \"0\": the least is 1"));
    for saved in [&b"c\0o\0"[..], b"# caf\xe9"] {
        std::fs::write(&path, saved).unwrap();
        assert!(error().contains("save it as UTF-8"));
    }
}

#[test]
fn sizes_and_times_take_units() {
    let settings = with(&[
        ("memory", "1.5 GiB"),
        ("journal.max.bytes", "100MB"),
        ("checkpoint.interval.ms", "1h 30min"),
        ("offsets.retention.minutes", "90"),
        ("cpus", "4-6, 0"),
        ("advertise", "[::1]:19092"),
    ]);
    assert_eq!((settings.memory, settings.journal_max_bytes), (Some(3 << 29), Some(100_000_000)));
    assert_eq!(settings.checkpoint_interval, Duration::from_secs(5400));
    assert_eq!(settings.offsets_retention, Duration::from_secs(5400));
    assert_eq!(settings.cpus, Some(vec![4, 5, 6, 0]));
    assert_eq!(settings.advertise, Some(Address { host: "::1".to_owned(), port: 19092 }));
    assert_eq!(with(&[("memory", "1GiB"), ("memory", "auto")]).memory, None);
}

#[test]
fn bad_values_are_refused_with_what_would_be_right() {
    assert_refused("memory", "31MiB", "the least is 33554432 bytes");
    assert_refused("memory", "99999999999 PiB", "too large");
    assert_refused("memory", "lots", "expected a size");
    assert_refused("segment.bytes", "2GiB", "the most is 2147483647");
    assert_refused("segment.bytes", "2048.5", "expected a size");
    assert_refused("retention.ms", "3M", "minutes or months");
    assert_refused("retention.ms", "1,000", "expected a time");
    assert_refused("offsets.retention.minutes", "90s", "multiple of 60000 ms");
    assert_refused("min.cleanable.dirty.ratio", "NaN", "from 0 to 1");
    assert_refused("auto.create.topics.enable", "yes", "true or false");
    assert_refused("cpus", "0-99999999999", "below 8192");
    assert_refused("cpus", "0-2,1", "listed twice");
    assert_refused("cpus", "3-1", "backwards");
    assert_refused("log.dirs", "/a,,/b", "directories");
    assert_refused("compression.gzip.level", "0", "1 to 9");
    for address in ["9092", ":9092", "::1:9092", "a:65536", "PLAINTEXT://a:1", "[a]:1", "a b:1"] {
        assert_refused("listen", address, "HOST:PORT");
    }
}

#[test]
fn what_corelog_lacks_is_refused_by_name() {
    assert_refused("zookeeper.connect", "zk:2181", "corelog import");
    assert_refused("authorizer.class.name", "com.example.StandardAuthorizer", "as ACLs");
    assert_refused("principal.builder.class", "com.example.Builder", "mapping.rules");
    assert_refused("num.io.thread", "2", "the nearest is num.io.threads");
    assert_refused("retention.ms", "1\u{a0}000", "no-break space");
    assert_refused("errors.deadletterqueue.group.enable", "true", "supports only false");
    assert_refused("NUM_PARTITIONS", "2", "the nearest is num.partitions");
    assert_eq!(with(&[("log.cleaner.threads", "2")]), Settings::default());
}

#[test]
fn settings_that_contradict_each_other_fail_the_check() {
    for pairs in [
        &[("group.min.session.timeout.ms", "1h")][..],
        &[("num.partitions", "11"), ("max.partitions", "10")],
        &[("advertise", "0.0.0.0:9092")],
        &[("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")],
    ] {
        assert!(with(pairs).check().unwrap_err().0.contains(pairs[0].0));
    }
}

#[test]
fn topic_defaults_go_by_either_name() {
    assert_eq!(topic_config(&[("log.retention.hours", "2")]).retention_ms, 7_200_000);
    assert_eq!(topic_config(&[("log.retention.hours", "-1")]).retention_ms, -1);
    assert_eq!(topic_config(&[("retention.ms", "2h")]).retention_ms, 7_200_000);
    assert_eq!(topic_config(&[("message.max.bytes", "2MiB")]).max_message_bytes, 2 << 20);
    let both = topic_config(&[("log.cleanup.policy", "delete, compact")]);
    assert!(both.cleanup_compact && both.cleanup_delete);
    assert!(!topic_config(&[("cleanup.policy", "")]).cleanup_delete);
}

#[test]
fn flushing_every_message_means_fsync() {
    let defaults = with(&[("durability", "relaxed")]).topic_defaults;
    let mut overrides = Overrides::default();
    assert_eq!(TopicConfig::resolve(&defaults, &overrides).durability, Durability::Relaxed);
    overrides.set("flush.messages", "1").unwrap();
    assert_eq!(TopicConfig::resolve(&defaults, &overrides).durability, Durability::Fsync);
}

#[test]
fn a_description_has_plain_numbers_and_the_source_of_each() {
    let defaults = with(&[("log.segment.bytes", "1MiB"), ("retention.ms", "1h")]).topic_defaults;
    let mut overrides = Overrides::default();
    overrides.set("retention.ms", "2d").unwrap();
    let described = overrides.describe(defaults.describe_for_topics());
    let find = |name| described.iter().find(|setting| setting.name == name).unwrap();
    let synonym = |name, value: &str, source| (name, Some(value.to_owned()), source);
    assert_eq!(find("segment.bytes").value.as_deref(), Some("1048576"));
    assert_eq!(find("segment.bytes").source, Source::Broker);
    assert_eq!(find("cleanup.policy").source, Source::Default);
    assert_eq!(
        find("retention.ms").synonyms,
        [
            synonym("retention.ms", "172800000", Source::Topic),
            synonym("log.retention.ms", "3600000", Source::Broker),
            synonym("log.retention.ms", "604800000", Source::Default),
        ]
    );
}

#[test]
fn every_described_value_fits_its_type_and_can_be_set_again() {
    let settings = with(&[
        ("advertise", "[::1]:1"),
        ("metrics", "[::1]:2"),
        ("peer.listen", "[::1]:3"),
        ("voters", "1@[::1]:3,2@host:4"),
        ("broker.rack", "a"),
        ("cores", "2"),
        ("cpus", "0-1"),
        ("memory", "8GiB"),
        ("journal.max.bytes", "8GiB"),
        ("disk.reserve.bytes", "8GiB"),
        ("max.open.files", "100"),
        ("log.retention.hours", "3"),
        ("ssl.certificate.file", "a"),
        ("ssl.key.file", "b"),
        ("ssl.ca.file", "c"),
        ("ssl.keystore.location", "k"),
        ("ssl.truststore.location", "t"),
        ("sasl.jaas.file", "j"),
        ("transaction.state.log.min.isr", "1"),
        ("sasl.users.file", "d"),
        ("super.users", "User:CN=a,O=b;User:c"),
        ("peer.ssl.certificate.file", "e"),
        ("peer.ssl.key.file", "f"),
        ("peer.ssl.ca.file", "g"),
        ("join.token.file", "h"),
        ("remote.storage.credentials.file", "k"),
        ("default.replication.factor", "1"),
        ("min.insync.replicas", "1"),
    ]);
    let mut copy = Config::default();
    for Description { name, value, value_type, .. } in settings.describe() {
        if value_type == ValueType::Password {
            assert_eq!(value, None, "{name}");
            continue;
        }
        let value = value.unwrap();
        match value_type {
            ValueType::Int => assert!(value.parse::<i32>().is_ok(), "{name}"),
            ValueType::Long => assert!(value.parse::<i64>().is_ok(), "{name}"),
            _ => {}
        }
        copy.set(name, &value).unwrap();
    }
    assert_eq!(copy.settings, settings);
}
