//! Decides which topics to create, and with which settings.

use std::collections::{BTreeMap, HashSet};

use super::Notes;
use super::catalog::Catalog;
use super::source::{Replica, Source};
use crate::config::{Overrides, Values};
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::create_topics::{CreatableTopic, CreatableTopicConfig};
use crate::protocol::peer::ImportedTopic;
use crate::protocol::{Str, Uuid};
use crate::security::scram::Hash;

const OWN_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, super::SHARE_GROUPS_TOPIC];

/// False if it is known to be of a topic that Kafka has deleted.
pub fn is_current(replica: &Replica, catalog: Option<&Catalog>) -> bool {
    replica.topic_id.zip(catalog).is_none_or(|(id, catalog)| catalog.topics.contains_key(&id))
}

/// The topics in which gaps are to be expected.
pub fn compacted<'a>(topics: &'a [ImportedTopic], defaults: &Values) -> HashSet<&'a Str> {
    let default = defaults.or_default("log.cleanup.policy");
    let compacts = |topic: &&CreatableTopic| {
        let own = topic.configs.iter().find(|it| it.name == "cleanup.policy");
        own.map_or(default.as_deref(), |it| it.value.as_deref())
            .is_some_and(|it| it.contains("compact"))
    };
    topics.iter().map(|it| &it.topic).filter(compacts).map(|it| &it.name).collect()
}

/// It also removes from the source what Kafka had deleted.
pub fn plan(
    source: &mut Source,
    catalog: Option<&Catalog>,
    notes: &mut Notes,
) -> Vec<ImportedTopic> {
    let mut planned = Vec::new();
    for (name, replicas) in &mut source.topics {
        replicas.retain(|_, replica| {
            let is_kept = is_current(replica, catalog);
            notes.extend((!is_kept).then(|| {
                format!("{}: Kafka's metadata has no such topic", replica.path.display())
            }));
            is_kept
        });
        if !replicas.is_empty() {
            planned.push(describe((&source.cluster_id, name), replicas, catalog, notes));
        }
    }
    source.topics.retain(|_, replicas| !replicas.is_empty());
    let known = catalog.iter().flat_map(|it| it.topics.values()).map(|(name, _)| name);
    let elsewhere = known
        .filter(|name| !source.topics.contains_key(*name) && !OWN_TOPICS.contains(&name.as_str()));
    notes.extend(
        elsewhere
            .map(|name| format!("topic {name}: these directories have none of its partitions")),
    );
    planned
}

fn describe(
    (cluster_id, name): (&str, &Str),
    replicas: &BTreeMap<i32, Replica>,
    catalog: Option<&Catalog>,
    notes: &mut Notes,
) -> ImportedTopic {
    let id = replicas.values().find_map(|it| it.topic_id).unwrap_or_else(|| {
        let digest = Hash::Sha256.sign(cluster_id.as_bytes(), name.as_bytes());
        Uuid(std::array::from_fn(|index| digest[index]))
    });
    let found = replicas.keys().next_back().map_or(0, |last| last.saturating_add(1));
    let num_partitions = catalog.and_then(|it| it.topics.get(&id)).map_or(0, |it| it.1).max(found);
    if replicas.len() < num_partitions as usize {
        let here = replicas.len();
        notes.push(format!("topic {name}: these directories have {here} of its {num_partitions} partitions; the rest are empty"));
    }
    let settings = match catalog {
        Some(catalog) => catalog.topic_settings(name),
        // Nothing may expire before its owner has said what is to.
        None => [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")]
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
    };
    let configs = settings.into_iter().filter_map(|(key, value)| {
        let refusal = match Overrides::default().set(&key, &value) {
            Ok(()) => return Some(CreatableTopicConfig { name: key, value: Some(value) }),
            Err(error) => error.to_string(),
        };
        notes.push(format!("topic {name}: the setting {key}={value}: {refusal}"));
        None
    });
    let (name, configs) = (name.clone(), configs.collect());
    ImportedTopic {
        id,
        topic: CreatableTopic {
            name,
            num_partitions,
            replication_factor: 1,
            configs,
            ..Default::default()
        },
    }
}
