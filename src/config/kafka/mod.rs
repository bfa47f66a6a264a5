//! Kafka's broker settings that corelog has under another name, or not at all.

mod describe;
mod endpoint;
mod kraft;
pub(super) mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use kraft::{Kraft, Role};

use self::table::Treatment;
use super::entry::Entry;
use super::kind::{Input, LONG, Value};
use super::listener::{OwnValues, own_setting};
use super::{ConfigError, Problems, Settings, bad_value, quote};
use crate::io::Secret;

/// Each key that Kafka passes over if one of some others for the same thing is set.
const OUTWEIGHED: [(&str, &[&str]); 5] = [
    ("log.dir", &["log.dirs"]),
    ("log.roll.hours", &["log.roll.ms"]),
    ("log.roll.jitter.hours", &["log.roll.jitter.ms"]),
    ("log.retention.hours", &["log.retention.minutes", "log.retention.ms"]),
    ("log.retention.minutes", &["log.retention.ms"]),
];
const SESSION_LIMIT: &str = "connections.max.reauth.ms";
/// The dotted ones come of variables that have one underscore for each hyphen.
const MECHANISMS: [&str; 7] = [
    "scram.sha.256.",
    "scram.sha.512.",
    "plain.",
    "scram-sha-256.",
    "scram-sha-512.",
    "oauthbearer.",
    "gssapi.",
];

/// Those that were given and have not been turned into corelog's own yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct KafkaSettings {
    /// What [`kraft`] makes sense of.
    together: BTreeMap<&'static str, String>,
    /// By the listener's name, in capitals.
    listeners: BTreeMap<String, OwnValues>,
    /// By the listener's name and the mechanism.
    jaas: BTreeMap<(String, &'static str), Secret>,
    /// `connections.max.reauth.ms`, likewise.
    session_limits: BTreeMap<(String, &'static str), i64>,
    /// Whether a listener's own settings say to check the names in certificates.
    name_checks: BTreeMap<String, bool>,
    /// The keys of the properties and the variables so far.
    named: BTreeSet<String>,
    without_effect: BTreeSet<String>,
}

impl KafkaSettings {
    /// Gives the settings of corelog's that a key sets, which may be only itself. It keeps any other.
    pub fn translate<'a>(
        &mut self,
        key: &'a str,
        input: &Input,
    ) -> Result<Vec<(&'a str, Input)>, ConfigError> {
        let text = input.to_string().trim().to_owned();
        if let Some((name, own)) =
            key.strip_prefix("listener.name.").and_then(|it| it.split_once('.'))
            && own_setting(&format!("{name}.{own}")).is_none()
        {
            return self
                .set_for_listener(&name.to_uppercase(), own, (key, input))
                .map(|()| Vec::new());
        }
        let Some((name, row)) = table::find(key) else {
            return Ok(vec![(key, self.respell(key, input))]);
        };
        match row.treatment {
            Treatment::Renamed(own) => {
                return Ok(own.iter().map(|own| (*own, input.clone())).collect());
            }
            Treatment::Together => drop(self.together.insert(name, text)),
            Treatment::Authorizer => {
                row.check(key, &text)?;
                return Ok(vec![("acl.enable", Input::Text((!text.is_empty()).to_string()))]);
            }
            Treatment::WithoutEffect | Treatment::RefusedUnless(_) => {
                row.check(key, &text)?;
                self.without_effect.insert(key.to_owned());
            }
        }
        Ok(Vec::new())
    }

    /// Values that Kafka takes for a setting that both have, and corelog writes otherwise.
    fn respell(&mut self, key: &str, input: &Input) -> Input {
        let text = input.to_string();
        match (key, text.trim()) {
            ("sasl.enabled.mechanisms", _) => {
                // Kafka also lets the names of protocols pass here, which people put in by mistake.
                let is_idle = |it: &&str| {
                    ["GSSAPI", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*it.to_uppercase())
                };
                let (idle, rest): (Vec<_>, _) = input.items().into_iter().partition(is_idle);
                self.without_effect.extend(idle.iter().map(|it| format!("{it} in {key}")));
                Input::List(rest.into_iter().map(Into::into).collect())
            }
            ("connections.max.idle.ms", "-1") => Input::Text(LONG.to_string()),
            ("broker.rack" | "ssl.keystore.location" | "ssl.truststore.location", "") => {
                Input::Text("off".to_owned())
            }
            _ => input.clone(),
        }
    }

    fn set_for_listener(
        &mut self,
        name: &str,
        own: &str,
        (key, input): (&str, &Input),
    ) -> Result<(), ConfigError> {
        let mechanism = MECHANISMS.into_iter().find(|it| own.starts_with(it)).unwrap_or_default();
        let own = &own[mechanism.len()..];
        let setting =
            own_setting(own).filter(|_| own.starts_with(['s', 'c']) && own != "security.protocol");
        match (setting, table::find(own)) {
            _ if mechanism == "gssapi." || own == "max.connections" => {
                self.without_effect.insert(key.to_owned());
            }
            _ if own == "sasl.jaas.config" => {
                drop(self.jaas.insert((name.to_owned(), mechanism), Secret::new(input.to_string())))
            }
            (Some(setting), _) => {
                let input = self.respell(own, input);
                let value = setting
                    .kind
                    .parse_any_case(&input)
                    .map_err(|why| bad_value(key, &input, &why))?;
                let values = self.listeners.entry(name.to_owned()).or_default();
                match value {
                    Value::Number(ms) if own == SESSION_LIMIT && !mechanism.is_empty() => {
                        self.session_limits.insert((name.to_owned(), mechanism), ms);
                    }
                    value => drop(values.insert(setting.name, value)),
                }
            }
            (_, Some(("ssl.endpoint.identification.algorithm", _))) => {
                self.name_checks.insert(name.to_owned(), !input.to_string().trim().is_empty());
            }
            (_, Some((_, row))) => {
                row.check(key, input.to_string().trim())?;
                self.without_effect.insert(key.to_owned());
            }
            (None, None) => {
                return Err(ConfigError(format!(
                    "in {}, the listener is {name}, and then comes an {}",
                    quote(key),
                    Settings::unknown(own)
                )));
            }
        }
        Ok(())
    }

    /// What corelog's own settings in `given` say stays as it is.
    pub fn apply_to(
        &self,
        settings: &mut Settings,
        given: &BTreeSet<String>,
        problems: &mut Problems,
    ) {
        if !(self.together.is_empty() && self.listeners.is_empty() && self.jaas.is_empty()) {
            kraft::apply(self, settings, given, problems);
        }
    }

    /// Whether `key` has been given. Listeners also decide what is advertised for them.
    pub fn has_decided(&self, key: &str) -> bool {
        self.together.contains_key(key)
            || self.named.contains(key)
            || key == "advertised.listeners" && self.together.contains_key("listeners")
    }

    pub fn without_effect(&self) -> Vec<&str> {
        self.without_effect.iter().map(String::as_str).collect()
    }

    /// Leaves the entries that count: the last for each key, unless a weightier key has been named,
    /// here or before. They are in an order in which the more particular overwrite the rest.
    pub fn weigh(&mut self, mut entries: Vec<Entry>, problems: &mut Problems) -> Vec<Entry> {
        let mut seen = BTreeSet::new();
        entries.reverse();
        entries.retain(|entry| seen.insert(entry.key.clone()));
        entries.reverse();
        entries.retain(|entry| !(entry.key == "broker.id" && entry.value() == "-1"));
        let find = |key| entries.iter().find(|entry| entry.key == key);
        if let Some((old, new)) =
            find("broker.id").zip(find("node.id")).filter(|(old, new)| old.value() != new.value())
        {
            problems.add(format!(
                "{}: broker.id differs from node.id at {}: keep one",
                old.origin, new.origin
            ));
        }
        self.named.extend(entries.iter().map(|entry| entry.key.clone()));
        for (key, weightier) in OUTWEIGHED {
            if weightier.iter().any(|it| self.named.contains(*it))
                && entries.extract_if(.., |it| it.key == key).count() > 0
            {
                self.without_effect.insert(key.to_owned());
            }
        }
        entries.sort_by_key(|entry| entry.key != "log.message.timestamp.difference.max.ms");
        entries
    }
}

pub(super) fn is_only_kafkas(key: &str) -> bool {
    table::find(key).is_some()
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    table::TABLE.iter().flat_map(|row| row.keys()).filter(|key| !key.ends_with('*'))
}

/// The error for a live change to `key`, if it is one of these.
pub(super) fn not_live(key: &str) -> Option<ConfigError> {
    let (_, row) = table::find(key)?;
    Some(ConfigError(format!("{} cannot change while corelog runs. {}", quote(key), row.why)))
}
