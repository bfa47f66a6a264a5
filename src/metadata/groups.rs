//! The settings that single consumer groups have been given.

use imbl::OrdMap;

use super::record::{GroupSettingsChanged, Record, Setting};
use crate::config::GroupOverrides;
use crate::protocol::Str;

/// Each group that has any. A copy shares what a later change does not touch.
#[derive(Clone, Debug, Default)]
pub struct GroupSettings(OrdMap<Str, GroupOverrides>);

impl GroupSettings {
    pub fn of(&self, group_id: &str) -> GroupOverrides {
        self.0.get(group_id).copied().unwrap_or_default()
    }

    pub fn all(&self) -> &OrdMap<Str, GroupOverrides> {
        &self.0
    }

    pub(super) fn record(group_id: &Str, overrides: GroupOverrides) -> Record {
        let settings = overrides.iter().map(|(name, ms)| Setting {
            name: Str::from_static(name),
            value: ms.to_string().into(),
        });
        Record::GroupSettingsChanged(GroupSettingsChanged {
            group_id: group_id.clone(),
            settings: settings.collect(),
        })
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().map(|(group_id, overrides)| Self::record(group_id, *overrides))
    }

    /// It passes over what only a newer release understands.
    pub(super) fn apply(&mut self, changed: &GroupSettingsChanged) {
        let mut overrides = GroupOverrides::default();
        changed.settings.iter().for_each(|it| drop(overrides.set(&it.name, Some(&it.value))));
        match overrides == GroupOverrides::default() {
            true => self.0.remove(&changed.group_id),
            false => self.0.insert(changed.group_id.detached(), overrides),
        };
    }
}
