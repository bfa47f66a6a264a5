//! Some of the broker's settings as text, which is how a cluster stores and compares them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::kind::Input;
use super::scope::{ACCESS, Safer, Scope};
use super::{ConfigError, Settings};

static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);

/// Checked, plain values by their settings' main names. Whatever is not named has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(BTreeMap<&'static str, String>);

impl Values {
    /// What `settings` say of the things that a cluster shares, where that is not the default.
    pub fn shared(settings: &Settings) -> Self {
        let names = Settings::main_names().filter(|name| Scope::of(name) >= Scope::Shared);
        let values = names.filter_map(|name| Some((name, settings.plain(name)?)));
        Self(values.filter(|(name, value)| DEFAULTS.plain(name).as_ref() != Some(value)).collect())
    }

    /// Passes over what only a newer release understands.
    pub fn known<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut values = Self::default();
        pairs.for_each(|(name, value)| drop(values.set(name, value)));
        values
    }

    /// The main name of the setting that has `key` as any of its names.
    pub fn main_name(key: &str) -> Result<&'static str, ConfigError> {
        Settings::main_name(key).ok_or_else(|| Settings::unknown(key))
    }

    /// The value that is named here, or else the default. `None` leaves the choice to the broker.
    pub fn or_default(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| DEFAULTS.plain(name))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// The defaults for topics that are among these, under a topic's names for them.
    pub fn for_topics(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let rows = super::topic_table::TABLE.iter();
        rows.filter_map(|row| Some((row.name, self.0.get(row.broker_name)?.as_str())))
    }

    /// Sets a setting by any of its names, in any form that a file may have.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let (name, mut scratch) = (Self::main_name(key)?, DEFAULTS.clone());
        scratch.set(key, &Input::Text(value.to_owned()))?;
        self.0.insert(name, scratch.plain(name).unwrap_or_else(|| "auto".to_owned()));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Takes `other`'s word on one setting, even if that is to leave it at its default.
    pub fn adopt(&mut self, name: &'static str, other: &Self) {
        self.0.remove(name);
        self.0.extend(other.0.get(name).map(|value| (name, value.clone())));
    }

    /// The settings on which the two disagree.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).copied().collect();
        names.into_iter().filter(|name| self.0.get(name) != other.0.get(name)).collect()
    }

    /// For each setting, the value that keeps most and admits least, or else the commonest.
    pub fn safest(all: &[Self]) -> Self {
        // The ACL settings of a node that has no ACLs say nothing, and would lock everyone out.
        let enforcing: Vec<_> = all.iter().filter(|it| it.contains("acl.enable")).collect();
        let mut safest = Self::default();
        for name in all.iter().flat_map(|it| it.0.keys().copied()).collect::<BTreeSet<_>>() {
            let only_enforcing = ACCESS.contains(&name) && !enforcing.is_empty();
            let heard: Vec<_> =
                if only_enforcing { enforcing.clone() } else { all.iter().collect() };
            let votes =
                |one: &&&Self| heard.iter().filter(|it| it.0.get(name) == one.0.get(name)).count();
            let commonest = heard.iter().rev().max_by_key(votes).expect("one of them names it");
            safest.adopt(name, commonest);
            heard.iter().for_each(|other| safest.adopt_if_safer(name, other));
        }
        safest
    }

    /// Whether taking `other`'s word on a setting would delete or admit nothing more.
    pub fn is_safe_to_adopt(&self, name: &'static str, other: &Self) -> bool {
        let mut safer = other.clone();
        safer.adopt_if_safer(name, self);
        safer == *other
    }

    fn adopt_if_safer(&mut self, name: &'static str, other: &Self) {
        let Some(order) = Safer::of(name) else { return };
        // The two settings that the broker may choose: for a cluster it takes at least this.
        let plain = |values: &Self| values.or_default(name).unwrap_or_else(|| "2".to_owned());
        let (own, theirs) = (plain(self), plain(other));
        match order.choose(&own, &theirs) {
            chosen if chosen == own => {}
            chosen if chosen == theirs => self.adopt(name, other),
            chosen if DEFAULTS.plain(name).as_ref() == Some(&chosen) => self.remove(name),
            chosen => drop(self.0.insert(name, chosen)),
        }
    }

    pub(super) fn apply_to(&self, settings: &mut Settings) {
        for (name, value) in &self.0 {
            settings.set(name, &Input::Text(value.clone())).expect("it was checked as it was set");
        }
    }

    /// Gives every shared setting the value that is named here, or else its default.
    pub(super) fn replace_shared(&self, settings: &mut Settings) {
        for (name, _) in Self::shared(settings).iter() {
            let default = DEFAULTS.plain(name).unwrap_or_else(|| "auto".to_owned());
            settings.set(name, &Input::Text(default)).expect("a default is valid");
        }
        self.apply_to(settings);
    }
}
