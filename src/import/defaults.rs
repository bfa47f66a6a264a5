//! The brokers' settings. Kafka's metadata has those that were set live. It lacks those of
//! `server.properties`, so what they deleted is unknown unless the import is told.

use super::Notes;
use super::catalog::{Catalog, Configs};
use crate::config::{Scope, Values};
use crate::protocol::create_topics::CreatableTopicConfig;
use crate::protocol::peer::ImportedTopic;

const RETENTION: &str = "log.retention.ms";
const RETENTION_BYTES: &str = "log.retention.bytes";
const POLICY: &str = "log.cleanup.policy";

/// What the new broker is to have as set live. `told` stands for `server.properties`.
pub fn plan(
    catalog: &Catalog,
    told: &Values,
    topics: &[ImportedTopic],
    notes: &mut Notes,
) -> Values {
    let mut defaults = carry(catalog, notes);
    for name in [RETENTION, RETENTION_BYTES, POLICY] {
        if !defaults.contains(name) {
            defaults.adopt(name, told);
        }
    }
    let own = |topic: &ImportedTopic, name: &str| {
        let found = topic.topic.configs.iter().find(|it| it.name == name);
        found.and_then(|it| it.value.as_deref().map(str::to_owned))
    };
    let mut unknown = Vec::new();
    if !defaults.contains(RETENTION) && topics.iter().any(|it| own(it, "retention.ms").is_none()) {
        defaults.set(RETENTION, "-1").expect("it is valid");
        unknown.push(RETENTION);
    }
    // Under a policy of compact, Kafka will have ignored a topic's retention.
    let may_expire = |topic: &ImportedTopic| {
        [("retention.ms", RETENTION), ("retention.bytes", RETENTION_BYTES)].iter().any(
            |(name, default)| {
                own(topic, name)
                    .or(defaults.or_default(default))
                    .is_some_and(|it| !it.starts_with('-'))
            },
        )
    };
    let is_at_risk = |it: &ImportedTopic| own(it, "cleanup.policy").is_none() && may_expire(it);
    if !defaults.contains(POLICY) && topics.iter().any(is_at_risk) {
        defaults.set(POLICY, "").expect("it is valid");
        unknown.push(POLICY);
    }
    notes.extend(unknown.into_iter().map(|name| {
        format!(
            "{name} of server.properties, which Kafka's directories do not hold. Topics without \
             their own keep everything until you run `corelog cluster config --set {name}=VALUE`"
        )
    }));
    defaults
}

/// Where Kafka's brokers differed, it takes the value that keeps most.
fn carry(catalog: &Catalog, notes: &mut Notes) -> Values {
    let others = catalog.other_resources();
    notes.extend(others.map(|name| format!("the settings of group or client {name}")));
    let cluster = with_settings(Values::default(), catalog.broker_settings(""), notes);
    let of_broker =
        |id: &i32| with_settings(cluster.clone(), catalog.broker_settings(&id.to_string()), notes);
    let brokers: Vec<_> = catalog.brokers.iter().map(of_broker).collect();
    let mut safest = if brokers.is_empty() { cluster } else { Values::safest(&brokers) };
    // A broker that has no live value went by its file, and may have kept more.
    for name in [RETENTION, RETENTION_BYTES, POLICY] {
        if !brokers.iter().all(|it| it.contains(name)) {
            safest.remove(name);
        }
    }
    safest
}

fn with_settings(mut values: Values, settings: Configs, notes: &mut Notes) -> Values {
    for (key, value) in &settings {
        let is_carried = match (&**key, &**value) {
            // Kafka sets this by itself. Unset, it rises as the broker grows into a cluster.
            ("min.insync.replicas", "1") => true,
            // A lone broker could then make no topic.
            ("default.replication.factor", _) => false,
            _ => {
                Values::main_name(key).is_ok_and(|name| Scope::of(name) != Scope::Start)
                    && values.set(key, value).is_ok()
            }
        };
        // The value may be a password.
        notes.extend((!is_carried).then(|| format!("the brokers' setting {key}")));
    }
    values
}

/// Gives each topic the defaults as its own, for a broker whose other topics must keep theirs.
pub fn pin(defaults: &Values, topics: &mut [ImportedTopic]) {
    for ImportedTopic { topic, .. } in topics {
        for (name, value) in defaults.for_topics() {
            if topic.configs.iter().all(|it| it.name != name) {
                let (name, value) = (name.into(), Some(value.into()));
                topic.configs.push(CreatableTopicConfig { name, value });
            }
        }
    }
}
