//! Settings: two declarative tables, one for the broker and one for topics, from which parsing,
//! DescribeConfigs and the reference page all come.

mod address;
mod broker;
mod effective;
mod file;
mod kafka;
mod kind;
mod listener;
#[cfg(test)]
mod reference;
mod scope;
#[cfg(test)]
mod tests;
mod token;
mod topic;
mod topic_table;
mod units;
mod values;

use std::path::{Path, PathBuf};

pub use address::{Address, Voter};
pub use broker::Settings;
pub use effective::{Effective, Layers, replication_factor};
pub use kind::{Description, Source, ValueType};
pub use listener::Listener;
pub use scope::{ACCESS, Scope};
pub use token::JoinToken;
pub use topic::{Durability, Overrides, TopicConfig};
pub use units::CPUS_MAX;
pub use units::{parse_cpus, parse_duration, parse_size};
pub use values::Values;

use kind::Input;

/// A broker's settings. The default serves `127.0.0.1:9092` from `./corelog-data`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    settings: Settings,
}

/// A setting that is unknown, unsupported or has a bad value, or a file that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// Reads a TOML file. Settings that it does not name keep their defaults.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        file::read(path.as_ref()).map(|settings| Self { settings })
    }

    /// Changes one setting, such as `set("segment.bytes", "256MiB")`. An error changes nothing.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        self.settings.set(key.trim(), &Input::Text(value.to_owned())).map(drop)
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

/// Sets `log.dirs` from paths, which unlike a setting's text may hold commas or any bytes.
pub fn set_data_dirs(config: &mut Config, paths: Vec<PathBuf>) {
    config.settings.data_dirs = paths;
}

/// Quotes a user's text for a message, cut short so that a reply never grows with its request.
pub fn quote(text: &str) -> String {
    const LIMIT: usize = 300;
    match text.char_indices().nth(LIMIT) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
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
