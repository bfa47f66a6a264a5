//! What the cluster has stored of its settings.

use std::collections::BTreeMap;
use std::fmt;

use super::Record;
use super::record::{ClusterSettings, NodeSettings};
use crate::config::{JoinToken, Layers, Role, Settings, Values};
use crate::protocol::Str;
use crate::protocol::peer::{OwnSettings, Setting};

/// A [`ClusterSettings`] record, parsed. That has the meaning of each field.
#[derive(Clone, Default, PartialEq)]
pub struct SharedSettings {
    pub(super) key: [u8; 32],
    pub(super) is_forming: bool,
    pub(super) is_spreading_key: bool,
    pub(super) agreed: Values,
    pub(super) cluster: Values,
    pub(super) nodes: BTreeMap<i32, Values>,
}

impl SharedSettings {
    /// The first record of a cluster that is to have several voters.
    pub fn founding_record(key: [u8; 32], founder: &Settings) -> Record {
        Self { key, is_forming: true, agreed: Values::shared(founder), ..Self::default() }
            .to_record()
    }

    /// Whether the cluster is new, and is to serve nobody yet.
    pub fn is_forming(&self) -> bool {
        self.is_forming
    }

    /// Whether every node has the key, so that they can be made to log in.
    pub fn is_key_everywhere(&self) -> bool {
        !self.is_spreading_key
    }

    /// All but the count of brokers.
    pub(super) fn layers(&self, node_id: i32) -> Layers {
        let node = self.nodes.get(&node_id).cloned().unwrap_or_default();
        Layers {
            agreed: Some(self.agreed.clone()),
            cluster: self.cluster.clone(),
            node,
            brokers: 0,
        }
    }

    pub(super) fn from_record(record: &ClusterSettings) -> Option<Self> {
        Some(Self {
            key: record.key[..].try_into().ok()?,
            is_forming: record.is_forming,
            is_spreading_key: record.is_spreading_key,
            agreed: parse(&record.agreed),
            cluster: parse(&record.cluster),
            nodes: record.nodes.iter().map(|it| (it.node_id, parse(&it.settings))).collect(),
        })
    }

    pub(super) fn to_record(&self) -> Record {
        let nodes = self.nodes.iter().filter(|(_, values)| !values.is_empty());
        let nodes =
            nodes.map(|(&node_id, values)| NodeSettings { node_id, settings: store(values) });
        Record::ClusterSettingsChanged(ClusterSettings {
            key: self.key.to_vec().into(),
            is_forming: self.is_forming,
            is_spreading_key: self.is_spreading_key,
            agreed: store(&self.agreed),
            cluster: store(&self.cluster),
            nodes: nodes.collect(),
        })
    }
}

/// It leaves out the key.
impl fmt::Debug for SharedSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.agreed, &self.cluster, &self.nodes).fmt(out)
    }
}

/// What a node tells the controller of its file and flags.
pub fn own_settings(settings: &Settings, has_key: bool) -> OwnSettings {
    let values = store(&Values::shared(settings));
    OwnSettings {
        values,
        login_listeners: settings.login_listeners().into_iter().map(Into::into).collect(),
        has_key,
        remote_url: settings.remote_url.trim_end_matches('/').into(),
        is_controller_only: settings.kraft.role == Role::Controller,
        secret_hash: settings.kraft.node_secret.as_ref().map(JoinToken::hash).unwrap_or_default(),
    }
}

pub(super) fn parse(stored: &[Setting]) -> Values {
    Values::known(stored.iter().map(|it| (&*it.name, &*it.value)))
}

pub fn store(values: &Values) -> Vec<Setting> {
    let setting =
        |(name, value): (_, &str)| Setting { name: Str::from_static(name), value: value.into() };
    values.iter().map(setting).collect()
}
