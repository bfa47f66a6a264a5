//! The table of topic settings: every one that Kafka 4.4 has, and `durability`.

use super::kind::Kind::{self, AnyOf, Count, Flag, Millis, OneOf, Periods, Ratio, Replicas, Size};
use super::kind::{HOUR_MS, INT, KIB, LONG, MINUTE_MS, Value};
use super::throttled::ThrottledReplicas;
use super::{Durability, TopicConfig};
use crate::record::Compression;

/// A row of the table of topic settings.
pub(super) struct TopicSetting {
    pub name: &'static str,
    /// Kafka's name for the broker-wide default.
    pub broker_name: &'static str,
    /// Further broker names, which count in other units.
    pub aliases: &'static [(&'static str, Kind)],
    pub kind: Kind,
    pub default: &'static str,
    pub effect: Effect,
    pub doc: &'static str,
}

/// What a topic setting's value does in this broker.
pub(super) enum Effect {
    Honoured(fn(&mut TopicConfig, &Value)),
    /// Any valid value is accepted. The doc says why none makes a difference.
    Inert,
    /// Only the default is accepted. The doc says why.
    Fixed,
}

impl TopicSetting {
    /// Each name that the broker's settings may use for it.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name, self.broker_name].into_iter().chain(self.aliases.iter().map(|alias| alias.0))
    }
}

macro_rules! table {
    ($(
        $(#[doc = $doc:literal])+
        $name:literal $(| $broker_name:literal $(| ($alias:literal, $alias_kind:expr))*)?,
        $kind:expr, $default:literal, $effect:expr;
    )*) => {&[$(TopicSetting {
        name: $name,
        broker_name: [$($broker_name,)? $name][0],
        aliases: &[$($(($alias, $alias_kind)),*)?],
        kind: $kind,
        default: $default,
        effect: $effect,
        doc: concat!($($doc),+).trim_ascii(),
    }),*]};
}

/// The effect of a setting whose number goes to one field.
macro_rules! number {
    ($field:ident) => {
        Effect::Honoured(|config, value| {
            if let &Value::Number(number) = value {
                config.$field = number as _;
            }
        })
    };
}

/// The same for a flag.
macro_rules! flag {
    ($field:ident) => {
        Effect::Honoured(|config, value| config.$field = *value == Value::Flag(true))
    };
}

const DURABILITY: Effect = Effect::Honoured(|config, value| {
    let relaxed = *value == Value::Word("relaxed");
    config.durability = if relaxed { Durability::Relaxed } else { Durability::Fsync };
});

// Settings take effect in the table's order, so this one follows `durability`.
const FLUSH_MESSAGES: Effect = Effect::Honoured(|config, value| {
    if *value == Value::Number(1) {
        config.durability = Durability::Fsync;
    }
});

const TIMESTAMP_TYPE: Effect = Effect::Honoured(|config, value| {
    config.log_append_time = *value == Value::Word("LogAppendTime");
});

const CLEANUP_POLICY: Effect = Effect::Honoured(|config, value| {
    if let Value::Words(policies) = value {
        config.cleanup_delete = policies.iter().any(|policy| policy == "delete");
        config.cleanup_compact = policies.iter().any(|policy| policy == "compact");
    }
});

const COMPRESSION: Effect = Effect::Honoured(|config, value| {
    config.compression = match value {
        Value::Word("uncompressed") => Some(Compression::None),
        _ => Compression::ALL.into_iter().find(|it| *value == Value::Word(it.name())),
    };
});

const UNCLEAN_ELECTION: Effect =
    Effect::Honoured(|config, value| config.unclean_election = *value == Value::Flag(true));

const DIRTY_RATIO: Effect = Effect::Honoured(|config, value| {
    if let &Value::Ratio(ratio) = value {
        config.min_cleanable_dirty_ratio = ratio;
    }
});

/// Topic settings that only Kafka 3 has, each with those that take its value here.
pub(super) const FORMER: [(&str, &[&str]); 3] = [
    ("message.downconversion.enable", &[]),
    ("message.format.version", &[]),
    (
        "message.timestamp.difference.max.ms",
        &["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"],
    ),
];

pub(super) static TABLE: &[TopicSetting] = table! {
    /// With fsync, a record is on disk before it is acknowledged or served. With relaxed, it is
    /// acknowledged and served at once and synced within flush.ms.
    "durability", OneOf(&["fsync", "relaxed"]), "fsync", DURABILITY;
    /// How long a record of a relaxed topic may stay unsynced.
    "flush.ms" | "log.flush.interval.ms", Millis(0, LONG), "1s", number!(flush_ms);
    /// 1 gives a relaxed topic fsync durability. Other counts have no effect, because syncs are
    /// shared by many partitions and go by time.
    "flush.messages" | "log.flush.interval.messages",
        Count(1, LONG), "9223372036854775807", FLUSH_MESSAGES;
    /// A segment is rolled before it grows past this size.
    "segment.bytes" | "log.segment.bytes", Size(KIB, INT), "1GiB", number!(segment_bytes);
    /// A segment is rolled at this age.
    "segment.ms" | "log.roll.ms" | ("log.roll.hours", Periods(HOUR_MS, 1)),
        Millis(1, LONG), "7d", number!(segment_ms);
    /// Up to this much is taken off segment.ms, so that partitions do not all roll at once.
    "segment.jitter.ms" | "log.roll.jitter.ms" | ("log.roll.jitter.hours", Periods(HOUR_MS, 0)),
        Millis(0, LONG), "0", number!(segment_jitter_ms);
    /// The distance between entries of a segment's indexes.
    "index.interval.bytes" | "log.index.interval.bytes",
        Size(0, INT), "4KiB", number!(index_interval_bytes);
    /// The largest batch, as sent.
    "max.message.bytes" | "message.max.bytes", Size(0, INT), "1048588", number!(max_message_bytes);
    /// Whether records carry the producer's time or the broker's.
    "message.timestamp.type" | "log.message.timestamp.type",
        OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", TIMESTAMP_TYPE;
    /// How far behind the broker's clock a producer's timestamp may be.
    "message.timestamp.before.max.ms" | "log.message.timestamp.before.max.ms",
        Millis(0, LONG), "9223372036854775807", number!(timestamp_before_max_ms);
    /// How far ahead of the broker's clock a producer's timestamp may be.
    "message.timestamp.after.max.ms" | "log.message.timestamp.after.max.ms",
        Millis(0, LONG), "1h", number!(timestamp_after_max_ms);
    /// delete drops old segments, and compact keeps the last record of each key. With neither,
    /// everything is kept.
    "cleanup.policy" | "log.cleanup.policy",
        AnyOf(&["compact", "delete"]), "delete", CLEANUP_POLICY;
    /// A segment is deleted when its newest record is this old. -1 means no limit.
    "retention.ms" | "log.retention.ms"
        | ("log.retention.minutes", Periods(MINUTE_MS, -1))
        | ("log.retention.hours", Periods(HOUR_MS, -1)),
        Millis(-1, LONG), "7d", number!(retention_ms);
    /// Old segments are deleted while a partition would still hold this much. A negative size
    /// means no limit.
    "retention.bytes" | "log.retention.bytes", Size(i64::MIN, LONG), "-1", number!(retention_bytes);
    /// How long compaction keeps a tombstone.
    "delete.retention.ms" | "log.cleaner.delete.retention.ms",
        Millis(0, LONG), "1d", number!(delete_retention_ms);
    /// The share of a log that must be uncompacted before it is compacted again.
    "min.cleanable.dirty.ratio" | "log.cleaner.min.cleanable.ratio", Ratio, "0.5", DIRTY_RATIO;
    /// Records younger than this are not compacted.
    "min.compaction.lag.ms" | "log.cleaner.min.compaction.lag.ms",
        Millis(0, LONG), "0", number!(min_compaction_lag_ms);
    /// A log with an uncompacted record this old is compacted whatever its dirty ratio.
    "max.compaction.lag.ms" | "log.cleaner.max.compaction.lag.ms",
        Millis(1, LONG), "9223372036854775807", number!(max_compaction_lag_ms);
    /// The in-sync replicas that a write with acks=all needs; by default, 2 in a cluster of three
    /// brokers or more, and otherwise 1.
    "min.insync.replicas", Kind::Auto(&Count(1, INT)), "auto", number!(min_insync_replicas);
    /// The codec that batches are stored in. With producer, or if a batch has that codec already,
    /// it is stored as it was sent, which costs least.
    "compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "producer", COMPRESSION;
    /// The level at which the broker compresses with gzip. -1 is 6.
    "compression.gzip.level", Count(-1, 9), "-1", number!(gzip_level);
    /// The level at which the broker compresses with lz4. As in Kafka, 9 is the fast encoder, and others compress harder as they rise.
    "compression.lz4.level", Count(1, 17), "9", number!(lz4_level);
    /// The level at which the broker compresses with zstd.
    "compression.zstd.level", Count(-131_072, 22), "3", number!(zstd_level);

    /// A reader keeps a deleted segment open, so its removal need not wait.
    "file.delete.delay.ms" | "log.segment.delete.delay.ms", Millis(0, LONG), "1min", Effect::Inert;
    /// Indexes are not preallocated: they grow with their segment.
    "segment.index.bytes" | "log.index.size.max.bytes", Size(4, INT), "10MiB", Effect::Inert;
    /// Space is taken as a partition is written, so that an idle one takes none.
    "preallocate" | "log.preallocate", Flag, "false", Effect::Inert;
    /// Whether a replica that may lack acknowledged records leads when no other can.
    "unclean.leader.election.enable", Flag, "false", UNCLEAN_ELECTION;
    /// The leaders whose sending counts against their node's leader.replication.throttled.rate.
    "leader.replication.throttled.replicas", Replicas, "",
        Effect::Honoured(|config, value| config.throttled_leaders = ThrottledReplicas::new(value));
    /// The followers whose copying counts against their node's follower.replication.throttled.rate.
    "follower.replication.throttled.replicas", Replicas, "",
        Effect::Honoured(|config, value| config.throttled_followers = ThrottledReplicas::new(value));
    /// Whether records are also kept in the broker's remote.storage.url, and retention covers both tiers.
    "remote.storage.enable", Flag, "false", flag!(remote_storage);
    /// With remote storage, the bytes of a partition that stay on the drives; -2 for retention.bytes.
    "local.retention.bytes" | "log.local.retention.bytes", Size(-2, LONG), "-2", number!(local_retention_bytes);
    /// With remote storage, how long records stay on the drives; -2 for retention.ms.
    "local.retention.ms" | "log.local.retention.ms", Millis(-2, LONG), "-2", number!(local_retention_ms);
    /// Whether uploads have stopped. What is remote is still served.
    "remote.log.copy.disable", Flag, "false", flag!(remote_copy_disabled);
    /// Whether remote.storage.enable may be turned off, which deletes every remote record.
    "remote.log.delete.on.disable", Flag, "false", flag!(remote_delete_on_disable);
    /// Records are uploaded as soon as they fill an object or their segment is closed.
    "remote.copy.lag.bytes" | "log.remote.copy.lag.bytes", Size(-1, LONG), "-1", Effect::Inert;
    /// Records are uploaded as soon as they fill an object or their segment is closed.
    "remote.copy.lag.ms" | "log.remote.copy.lag.ms", Millis(-1, LONG), "0", Effect::Inert;

    /// There are no share groups.
    "errors.deadletterqueue.group.enable", Flag, "false", Effect::Fixed;
    /// The limit is on a batch, not a record: set the broker's message.max.decompressed.bytes.
    "max.decompressed.message.bytes", Size(1, INT - 8), "2147483639", Effect::Fixed;
};
