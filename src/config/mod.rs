//! Settings: two declarative tables, one for the broker and one for topics, from which parsing,
//! DescribeConfigs and the reference page all come.

mod address;
mod broker;
mod effective;
mod entry;
mod environment;
mod file;
mod group;
pub mod jaas;
mod kafka;
mod kind;
mod listener;
pub mod properties;
#[cfg(test)]
mod reference;
mod scope;
#[cfg(test)]
mod tests;
mod throttled;
mod token;
mod topic;
mod topic_table;
mod units;
mod values;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use address::{Address, Voter};
pub use broker::Settings;
pub use effective::{Effective, Layers, replication_factor};
pub use group::GroupOverrides;
pub use kafka::{Kraft, Role};
pub use kind::{Description, Source, ValueType};
pub use listener::{Listener, OAuth};
pub use scope::{ACCESS, Scope};
pub use token::JoinToken;
pub use topic::{Durability, Overrides, TopicConfig};
pub use units::CPUS_MAX;
pub use units::{parse_cpus, parse_duration, parse_size};
pub use values::Values;

use entry::Entry;
use kafka::KafkaSettings;
use kind::Input;

use crate::io::text;

/// A broker's settings. The default serves `127.0.0.1:9092` from `./corelog-data`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    settings: Settings,
    kafka: KafkaSettings,
    /// Those of corelog's own settings that have been named.
    given: BTreeSet<String>,
}

/// Settings that are unknown, unsupported or have bad values, or a file that cannot be read. Each
/// has a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Gathers errors, so that an operator is told of them all at once.
#[derive(Default)]
pub struct Problems(Vec<String>);

impl Problems {
    pub fn add(&mut self, problem: impl std::fmt::Display) {
        for line in format!("{problem:#}").lines() {
            if !self.0.iter().any(|known| known == line) {
                self.0.push(line.to_owned());
            }
        }
    }

    /// Gives the value, or else keeps the error.
    pub fn note<T>(&mut self, outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
        outcome.map_err(|problem| self.add(problem)).ok()
    }

    pub fn finish(self) -> Result<(), ConfigError> {
        if self.0.is_empty() { Ok(()) } else { Err(ConfigError(self.0.join("\n"))) }
    }
}

impl Config {
    /// Reads a TOML file, or Kafka's properties if its name ends in `.properties`. Settings that it
    /// does not name keep their defaults.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.add_file(path.as_ref()).map(|()| config)
    }

    /// Changes one setting, such as `set("segment.bytes", "256MiB")`. An error changes nothing.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        self.apply(key.trim(), &Input::Text(value.to_owned())).map(drop)
    }

    /// Takes what is right in a file, and gives an error for all the rest.
    pub(crate) fn add_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let mut problems = Problems::default();
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("properties")) {
            let mut entries = properties::read(path, &mut problems);
            drop_parts_of_secrets(&mut entries, &mut problems);
            self.add_as_kafka(entries, &mut problems);
        } else {
            let mut seen = std::collections::HashMap::new();
            for Entry { key, input, origin } in file::read(path)? {
                let name = self.apply(&key, &input).map_err(|error| format!("{origin}: {error}"));
                let Some(name) = problems.note(name) else { continue };
                if let Some((earlier, at)) = seen.insert(name, (key.clone(), origin.clone())) {
                    problems.add(format!("{origin}: {key} repeats {earlier} at {at}: keep one"));
                }
            }
        }
        problems.finish()
    }

    /// The same for the variables whose names start with `prefix` and an underscore.
    pub(crate) fn add_environment(
        &mut self,
        prefix: &str,
        variables: impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
    ) -> Result<(), ConfigError> {
        let mut problems = Problems::default();
        let entries = environment::read(prefix, variables, &mut problems);
        self.add_as_kafka(entries, &mut problems);
        problems.finish()
    }

    /// Takes from a file of properties only the settings that have not been given so far.
    pub(crate) fn add_defaults(&mut self, path: &Path) -> Result<(), ConfigError> {
        let mut problems = Problems::default();
        let mut entries = properties::read(path, &mut problems);
        drop_parts_of_secrets(&mut entries, &mut problems);
        entries.retain(|Entry { key, input, .. }| {
            let name = Self::default().apply(key, input);
            !(name.is_ok_and(|name| self.given.contains(&name)) || self.kafka.has_decided(key))
        });
        self.add_as_kafka(entries, &mut problems);
        problems.finish()
    }

    /// The last value of a key counts, and of two keys for one thing, the one that Kafka prefers.
    fn add_as_kafka(&mut self, entries: Vec<Entry>, problems: &mut Problems) {
        for Entry { key, input, origin } in self.kafka.weigh(entries, problems) {
            problems.note(self.apply(&key, &input).map_err(|error| format!("{origin}: {error}")));
        }
    }

    /// Gives a name that is the same for all of the key's aliases.
    fn apply(&mut self, key: &str, input: &Input) -> Result<String, ConfigError> {
        let mut name = key.to_owned();
        for (own, input) in self.kafka.translate(key, input)? {
            name = self.settings.set(own, &input)?;
            self.given.insert(name.clone());
        }
        Ok(name)
    }

    /// The settings, with those of Kafka's that can be understood only together.
    pub(crate) fn resolve(&self, problems: &mut Problems) -> Settings {
        let mut settings = self.settings.clone();
        self.kafka.apply_to(&mut settings, &self.given, problems);
        settings
    }

    /// The keys that have been given, and have no effect here.
    pub(crate) fn without_effect(&self) -> Vec<&str> {
        self.kafka.without_effect()
    }

    #[cfg(feature = "unstable-internals")]
    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[cfg(not(feature = "unstable-internals"))]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }
}

/// A secret that goes on over the next line, with no backslash, must not be quoted as an unknown key.
fn drop_parts_of_secrets(entries: &mut Vec<Entry>, problems: &mut Problems) {
    let mut follows_secret = false;
    entries.retain(|Entry { key, input, origin }| {
        if follows_secret && !key.contains('.') && Config::default().apply(key, input).is_err() {
            problems.add(format!(
                "{origin}: this is no valid setting; if it is part of the secret above, end the line before it with a backslash"
            ));
            return false;
        }
        follows_secret = ["password", "secret", "jaas.config", ".key"].iter().any(|it| key.ends_with(it));
        true
    });
}

/// Sets `log.dirs` from paths, which unlike a setting's text may hold commas or any bytes.
pub fn set_data_dirs(config: &mut Config, paths: Vec<PathBuf>) {
    config.settings.data_dirs = paths;
    config.given.insert("log.dirs".to_owned());
}

/// Quotes a user's text for a message, cut short so that a reply never grows with its request.
pub fn quote(text: &str) -> String {
    const LIMIT: usize = 300;
    let note = text::odd_space_note(text);
    match text.char_indices().nth(LIMIT) {
        Some((end, _)) => format!("{:?}...{note}", &text[..end]),
        None => format!("{text:?}{note}"),
    }
}

fn bad_value(key: &str, input: &Input, reason: &str) -> ConfigError {
    ConfigError(format!("{key} cannot be {}: {reason}", quote(&input.to_string())))
}

fn unknown_key(what: &str, key: &str, known: impl Iterator<Item = &'static str>) -> ConfigError {
    let typed: String = key.chars().take(100).collect();
    let typed = typed.to_lowercase().replace(['_', '-'], ".");
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&typed, name);
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    ConfigError(format!("unknown {what} {}; the nearest is {nearest}", quote(key)))
}
