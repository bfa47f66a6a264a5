//! A topic's settings: the overrides that are stored, and the typed result of laying them over
//! the broker's defaults.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::kind::{Description, Input, Kind, Source, Value};
use super::throttled::ThrottledReplicas;
use super::topic_table::{Effect, FORMER, TABLE, TopicSetting};
use super::{ConfigError, bad_value, unknown_key};
use crate::record::{Codec, Compression};

/// The parsed default of each row of the table.
static DEFAULTS: LazyLock<Vec<Value>> =
    LazyLock::new(|| TABLE.iter().map(|row| row.kind.parse_default(row.default)).collect());

/// What an acknowledgement promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The record is on disk.
    Fsync,
    /// The record will be on disk within `flush.ms`.
    Relaxed,
}

/// The settings in force for a topic. A negative retention means no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub durability: Durability,
    pub flush_ms: u64,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u64,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub cleanup_delete: bool,
    pub cleanup_compact: bool,
    pub retention_ms: i64,
    pub retention_bytes: i64,
    pub remote_storage: bool,
    /// -2 follows the whole retention.
    pub local_retention_ms: i64,
    pub local_retention_bytes: i64,
    pub remote_copy_disabled: bool,
    pub remote_delete_on_disable: bool,
    pub delete_retention_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_insync_replicas: i32,
    pub unclean_election: bool,
    /// `None` leaves it to the producer.
    pub compression: Option<Compression>,
    pub gzip_level: i32,
    pub lz4_level: i32,
    pub zstd_level: i32,
    pub throttled_leaders: ThrottledReplicas,
    pub throttled_followers: ThrottledReplicas,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::resolve(&Overrides::default(), &Overrides::default())
    }
}

/// A short local retention closes segments no sooner, or quiet partitions would make many tiny objects.
const TIERED_SEGMENT_MS_MIN: i64 = 3_600_000;

impl TopicConfig {
    /// Takes each setting from the topic, or else from the broker, or else from the table.
    pub fn resolve(defaults: &Overrides, overrides: &Overrides) -> Self {
        // The table sets every field, unless it leaves the choice to the broker.
        let mut config = Self {
            durability: Durability::Fsync,
            flush_ms: 0,
            segment_bytes: 0,
            segment_ms: 0,
            segment_jitter_ms: 0,
            index_interval_bytes: 0,
            max_message_bytes: 0,
            log_append_time: false,
            timestamp_before_max_ms: 0,
            timestamp_after_max_ms: 0,
            cleanup_delete: false,
            cleanup_compact: false,
            retention_ms: 0,
            retention_bytes: 0,
            remote_storage: false,
            local_retention_ms: 0,
            local_retention_bytes: 0,
            remote_copy_disabled: false,
            remote_delete_on_disable: false,
            delete_retention_ms: 0,
            min_cleanable_dirty_ratio: 0.0,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: 0,
            min_insync_replicas: 1,
            unclean_election: false,
            compression: None,
            gzip_level: 0,
            lz4_level: 0,
            zstd_level: 0,
            throttled_leaders: ThrottledReplicas::default(),
            throttled_followers: ThrottledReplicas::default(),
        };
        for (row, setting) in TABLE.iter().enumerate() {
            if let Effect::Honoured(store) = setting.effect {
                store(&mut config, overrides.in_force(defaults, row));
            }
        }
        // Only whole segments leave the drives, so a slow partition would keep its records for a week.
        if config.remote_storage && config.local_retention_ms >= 0 {
            let roll_ms = config.local_retention_ms.max(TIERED_SEGMENT_MS_MIN);
            config.segment_ms = config.segment_ms.min(roll_ms);
        }
        config
    }

    /// What batches are stored in, unless that is left to the producer.
    pub fn codec(&self) -> Option<Codec> {
        let level = match self.compression? {
            Compression::Gzip => self.gzip_level,
            Compression::Lz4 => self.lz4_level,
            _ => self.zstd_level,
        };
        Some(Codec { compression: self.compression?, level })
    }

    /// Checks the settings against each other.
    pub fn check(&self) -> Result<(), ConfigError> {
        let (min, max) = (self.min_compaction_lag_ms, self.max_compaction_lag_ms);
        if min > max {
            return Err(ConfigError(format!(
                "min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max}): lower it"
            )));
        }
        if !self.remote_storage {
            return Ok(());
        }
        if self.cleanup_compact {
            let message =
                "a compacted topic cannot have remote.storage.enable: set cleanup.policy=delete";
            return Err(ConfigError(message.to_owned()));
        }
        let limits = [
            ("ms", self.local_retention_ms, self.retention_ms),
            ("bytes", self.local_retention_bytes, self.retention_bytes),
        ];
        match limits
            .into_iter()
            .find(|&(_, local, whole)| whole >= 0 && (local == -1 || local > whole))
        {
            Some((unit, local, whole)) => Err(ConfigError(format!(
                "local.retention.{unit} ({local}) keeps more than retention.{unit} ({whole}): lower it"
            ))),
            None => Ok(()),
        }
    }
}

/// Checked values for some topic settings: those of one topic, or the broker's defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    by_row: BTreeMap<usize, Value>,
}

impl Overrides {
    /// Overrides a setting, by its topic name.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        if let Some((_, heirs)) = FORMER.iter().find(|(former, _)| *former == name) {
            return heirs.iter().try_for_each(|heir| self.set(heir, value));
        }
        let row = find(name)?;
        let value = parse(row, name, TABLE[row].kind, &Input::Text(value.to_owned()))?;
        self.by_row.remove(&row);
        self.by_row.extend((value != Value::Automatic).then_some((row, value)));
        Ok(())
    }

    /// Returns a setting to its default. As in Kafka, it is no error if it was not overridden.
    pub fn remove(&mut self, name: &str) {
        self.by_row.retain(|&row, _| TABLE[row].name != name);
    }

    /// The items in force for a setting that is a list.
    pub fn items(&self, defaults: &Self, name: &str) -> Result<Vec<String>, ConfigError> {
        match self.in_force(defaults, find(name)?) {
            Value::Words(items) => Ok(items.clone()),
            _ => Err(ConfigError(format!("{name} is not a list: set it as a whole"))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_row.is_empty()
    }

    /// Each override's name and plain value, which [`Self::set`] takes back unchanged.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String)> {
        (self.by_row.iter())
            .filter_map(|(&row, value)| Some((TABLE[row].name, TABLE[row].kind.show(value)?)))
    }

    /// Every setting of a topic that has these overrides, given those of one that has none.
    pub(super) fn describe(&self, mut defaults: Vec<Description>) -> Vec<Description> {
        for (&row, value) in &self.by_row {
            defaults[row].outweigh(TABLE[row].name, TABLE[row].kind.show(value), Source::Topic);
        }
        defaults
    }

    /// These defaults of the broker's, as the settings of a topic that overrides none.
    pub(super) fn describe_for_topics(&self) -> Vec<Description> {
        let describe = |(row, setting): (usize, &TopicSetting)| Description {
            name: setting.name,
            ..self.describe_default(row, setting.broker_name, setting.kind)
        };
        TABLE.iter().enumerate().map(describe).collect()
    }

    /// The plain value of the default that has this broker name.
    pub(super) fn plain_default(&self, broker_name: &str) -> Option<String> {
        let row = TABLE.iter().position(|setting| setting.broker_name == broker_name)?;
        TABLE[row].kind.show(self.in_force(self, row))
    }

    /// Sets a broker-wide default by any of its names, and returns its topic name. `None` means
    /// that `key` is no such name.
    pub(super) fn set_default(
        &mut self,
        key: &str,
        input: &Input,
    ) -> Option<Result<&'static str, ConfigError>> {
        let row = TABLE.iter().position(|setting| setting.names().any(|name| name == key))?;
        let alias = TABLE[row].aliases.iter().find(|alias| alias.0 == key);
        let kind = alias.map_or(TABLE[row].kind, |alias| alias.1);
        let parsed = parse(row, key, kind, input).and_then(|value| match TABLE[row].name {
            // A change of default would turn it off without the topic's own guard.
            "remote.storage.enable" if value != DEFAULTS[row] => {
                Err(bad_value(key, input, "it has no default: set it on each topic"))
            }
            _ => Ok(value),
        });
        Some(parsed.map(|value| {
            // Kafka's tools print each value that is not a default, so one restated is dropped.
            if value == DEFAULTS[row] {
                self.by_row.remove(&row);
            } else {
                self.by_row.insert(row, value);
            }
            TABLE[row].name
        }))
    }

    /// These overrides as settings of the broker, under each of Kafka's broker names.
    pub(super) fn describe_as_defaults(&self) -> impl Iterator<Item = Description> {
        TABLE.iter().enumerate().flat_map(move |(row, setting)| {
            let main = std::iter::once((setting.broker_name, setting.kind));
            let names = main.chain(setting.aliases.iter().copied());
            names.map(move |(name, kind)| self.describe_default(row, name, kind))
        })
    }

    fn describe_default(&self, row: usize, name: &'static str, kind: Kind) -> Description {
        let given = self.by_row.get(&row).map(|value| (name, kind.show(value), Source::Broker));
        let built_in = (name, kind.show(&DEFAULTS[row]), Source::Default);
        let synonyms: Vec<_> = given.into_iter().chain([built_in]).collect();
        let (_, value, source) = synonyms[0].clone();
        let value_type = kind.value_type();
        Description { name, value, source, value_type, doc: TABLE[row].doc, synonyms }
    }

    fn in_force<'a>(&'a self, defaults: &'a Self, row: usize) -> &'a Value {
        self.by_row.get(&row).or(defaults.by_row.get(&row)).unwrap_or(&DEFAULTS[row])
    }
}

fn find(name: &str) -> Result<usize, ConfigError> {
    let names = || TABLE.iter().map(|setting| setting.name);
    (names().position(|known| known == name))
        .ok_or_else(|| unknown_key("topic setting", name, names()))
}

fn parse(row: usize, key: &str, kind: Kind, input: &Input) -> Result<Value, ConfigError> {
    let setting = &TABLE[row];
    let value = kind.parse(input).map_err(|reason| bad_value(key, input, &reason))?;
    if matches!(setting.effect, Effect::Fixed) && value != DEFAULTS[row] {
        let reason = format!("corelog supports only {}. {}", setting.default, setting.doc);
        return Err(bad_value(key, input, &reason));
    }
    // The one range of Kafka's that has a hole in it.
    if setting.name == "compression.gzip.level" && value == Value::Number(0) {
        return Err(bad_value(key, input, "expected 1 to 9, or -1"));
    }
    Ok(value)
}
