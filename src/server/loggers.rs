//! The levels of the process's log, which Kafka's tools change as a broker's loggers.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use tracing::Level;
use tracing_subscriber::{EnvFilter, Registry, reload};

use crate::config::{Description, Source, ValueType, quote};
use crate::protocol::{ApiError, ErrorCode};

const ROOT: &str = "root";
/// Kafka's levels, each with the filter's name for it. Nothing is logged as fatal.
const LEVELS: [(&str, &str); 7] = [
    ("TRACE", "trace"),
    ("DEBUG", "debug"),
    ("INFO", "info"),
    ("WARN", "warn"),
    ("ERROR", "error"),
    ("FATAL", "off"),
    ("OFF", "off"),
];

/// A logger's name and module, and a function that gives its level.
type Logger = (&'static str, &'static str, fn() -> &'static str);

macro_rules! loggers {
    ($($name:expr => $target:literal,)*) => {
        const LOGGERS: &[Logger] = &[$(($name, $target, || {
            let enabled = [
                tracing::enabled!(target: $target, Level::TRACE),
                tracing::enabled!(target: $target, Level::DEBUG),
                tracing::enabled!(target: $target, Level::INFO),
                tracing::enabled!(target: $target, Level::WARN),
                tracing::enabled!(target: $target, Level::ERROR),
            ];
            enabled.iter().position(|on| *on).map_or("FATAL", |index| LEVELS[index].0)
        })),*];
    };
}

loggers! {
    ROOT => "corelog",
    "corelog.client" => "corelog::client",
    "corelog.group" => "corelog::group",
    "corelog.quorum" => "corelog::quorum",
    "corelog.server" => "corelog::server",
    "corelog.shard" => "corelog::shard",
    "corelog.shard.cluster" => "corelog::shard::cluster",
    "corelog.shard.replica" => "corelog::shard::replica",
    "corelog.storage" => "corelog::storage",
    "corelog.transaction" => "corelog::transaction",
}

/// There is one log for the process. A program that embeds a broker keeps its own.
static FILTER: OnceLock<Filter> = OnceLock::new();

struct Filter {
    handle: reload::Handle<EnvFilter, Registry>,
    /// The directives that the process started with.
    initial: String,
    /// Levels by module.
    changed: Mutex<BTreeMap<&'static str, &'static str>>,
}

/// Gives the filter for the process's log, whose levels can then be changed.
pub fn changeable(filter: EnvFilter) -> reload::Layer<EnvFilter, Registry> {
    let initial = filter.to_string();
    let (layer, handle) = reload::Layer::new(filter);
    FILTER.get_or_init(|| Filter { handle, initial, changed: Mutex::default() });
    layer
}

pub fn describe() -> Vec<Description> {
    let describe = |&(name, _, level): &Logger| Description {
        name,
        value: Some(level().to_owned()),
        source: Source::Logger,
        value_type: ValueType::String,
        doc: "The least level that is logged, until the broker restarts.",
        synonyms: Vec::new(),
    };
    LOGGERS.iter().filter(|_| FILTER.get().is_some()).map(describe).collect()
}

/// Gives each logger its level, or with `None` the one that it started with. An error changes none.
pub fn alter(changes: &[(&str, Option<&str>)], validate_only: bool) -> Result<(), ApiError> {
    let invalid = |message: String| ApiError::new(ErrorCode::INVALID_CONFIG, message);
    let embedded = || invalid("the program that embeds this broker sets its log levels".into());
    let filter = FILTER.get().ok_or_else(embedded)?;
    let mut in_force = filter.changed.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut changed = in_force.clone();
    for (name, level) in changes {
        let (_, target, _) = LOGGERS.iter().find(|logger| logger.0 == *name).ok_or_else(|| {
            let names: Vec<_> = LOGGERS.iter().map(|logger| logger.0).collect();
            invalid(format!("there is no logger {}; there are {}", quote(name), names.join(", ")))
        })?;
        let Some(level) = level else {
            changed.remove(target);
            continue;
        };
        let known = LEVELS.iter().find(|known| known.0.eq_ignore_ascii_case(level.trim()));
        let unknown = || {
            invalid(format!(
                "{} is no level: use TRACE, DEBUG, INFO, WARN, ERROR or FATAL",
                quote(level)
            ))
        };
        changed.insert(target, known.ok_or_else(unknown)?.1);
    }
    if !validate_only {
        let directives = changed.iter().map(|(target, level)| format!(",{target}={level}"));
        let reloaded = EnvFilter::new(filter.initial.clone() + &directives.collect::<String>());
        filter.handle.reload(reloaded).map_err(|error| invalid(error.to_string()))?;
        *in_force = changed;
    }
    Ok(())
}
