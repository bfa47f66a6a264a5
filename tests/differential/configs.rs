//! Steps that read and change settings.

use corelog::protocol::create_topics::CreateTopicsRequest;
use corelog::protocol::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use corelog::protocol::list_config_resources::ListConfigResourcesRequest;
use corelog::protocol::{
    ApiKey, Str, alter_configs as whole, incremental_alter_configs as incremental,
};

use crate::connection::wait_until;
use crate::session::Session;
use crate::topics;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
const SET: i8 = 0;
const DEFAULT_SOURCE: i8 = 5;

/// None of these values makes a broker delete or compact anything while a seed runs.
const SETTINGS: &[(&str, &[&str])] = &[
    ("cleanup.policy", &["delete", "compact", "compact,delete", " delete , compact", "", "shred"]),
    ("retention.ms", &["-1", "999999999", " 888888888 ", "-2", "soon", ""]),
    ("retention.bytes", &["-1", "-7", "1000000000", "1.5"]),
    ("max.message.bytes", &["150", "100000", "-1", "2147483648"]),
    ("segment.bytes", &["1048576", "13"]),
    ("min.cleanable.dirty.ratio", &["0.25", "1", "1.5", "half"]),
    ("min.compaction.lag.ms", &["0", "999999999", "-1"]),
    ("max.compaction.lag.ms", &["888888888", "0"]),
    ("min.insync.replicas", &["1", "2", "0"]),
    ("message.timestamp.type", &["CreateTime", "createtime"]),
    ("message.timestamp.before.max.ms", &["1000", "999999999", "-1"]),
    ("preallocate", &["false", "FALSE", "no"]),
    ("compression.type", &["producer", "brotli", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
    ("no.such.setting", &["1"]),
];

pub fn any(session: &mut Session) -> (Str, Option<Str>) {
    let (name, values) = session.pick(SETTINGS);
    let value = session.pick(values).into();
    (name.into(), (!session.one_in(16)).then_some(value))
}

/// Whether both brokers have the topic setting, with one default from one source.
pub fn is_shared(name: &str) -> bool {
    !matches!(name, "durability" | "flush.ms" | "min.insync.replicas")
}

/// A value of `SETTINGS` as DescribeConfigs spells it. Kafka's CreateTopics echoes what was sent.
pub fn respelt(name: &str, value: &str) -> Str {
    match (name, value) {
        ("cleanup.policy", " delete , compact") => "delete,compact".into(),
        ("retention.ms", " 888888888 ") => "888888888".into(),
        ("min.cleanable.dirty.ratio", "1") => "1.0".into(),
        ("preallocate", "FALSE") => "false".into(),
        _ => value.into(),
    }
}

pub fn create_fence(session: &mut Session) {
    let topics = vec![topics::plain(session.name("fence"), 1)];
    session.connection.call(7, &CreateTopicsRequest { topics, ..Default::default() });
}

/// Waits until every change so far is in force. Kafka answers once its controller has a change, and
/// applies changes later, in order and in batches. When the second of two further changes shows,
/// the batch with the first has been applied in full.
pub fn settle(session: &mut Session) {
    for _ in 0..2 {
        session.fences += 1;
        let (fence, value) = (session.name("fence"), session.fences.to_string());
        session.connection.call(1, &setting(TOPIC, fence.clone(), "delete.retention.ms", &value));
        let request = description(TOPIC, fence, "delete.retention.ms");
        wait_until("a change to apply", || {
            let result = session.connection.call(4, &request).results.remove(0);
            result.configs.first().is_some_and(|config| config.value.as_deref() == Some(&value))
        });
    }
}

pub fn setting(
    resource_type: i8,
    resource_name: Str,
    name: &str,
    value: &str,
) -> incremental::IncrementalAlterConfigsRequest {
    let configs = vec![incremental::AlterableConfig {
        name: name.into(),
        config_operation: SET,
        value: Some(value.into()),
    }];
    let resources =
        vec![incremental::AlterConfigsResource { resource_type, resource_name, configs }];
    incremental::IncrementalAlterConfigsRequest { resources, validate_only: false }
}

pub fn description(resource_type: i8, resource_name: Str, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource {
        resource_type,
        resource_name,
        configuration_keys: Some(vec![name.into()]),
    };
    DescribeConfigsRequest { resources: vec![resource], ..Default::default() }
}

pub fn describe(session: &mut Session) {
    let resources = session.several(1..=2, |session| {
        if session.one_in(5) {
            let node = session.pick(&["1", "1", "2", "one"]).into();
            let name = session.pick(&["num.partitions", "message.max.bytes", "no.such.setting"]);
            return description(BROKER, node, name).resources.remove(0);
        }
        let keys = session.one_in(2).then(|| session.several(0..=2, |session| any(session).0));
        DescribeConfigsResource {
            resource_type: TOPIC,
            resource_name: topics::any(session),
            configuration_keys: keys,
        }
    });
    let request = DescribeConfigsRequest {
        resources,
        include_synonyms: session.one_in(2),
        include_documentation: session.one_in(2),
    };
    let version = session.version(ApiKey::DescribeConfigs);
    session.exchange_with(version, &request, |_, mut response| {
        for result in &mut response.results {
            result.configs.retain(|config| is_shared(&config.name));
            // Kafka lists a default among the synonyms only for some settings.
            result
                .configs
                .iter_mut()
                .for_each(|config| config.synonyms.retain(|it| it.source != DEFAULT_SOURCE));
            result
                .configs
                .iter_mut()
                .for_each(|config| config.read_only |= result.resource_type == BROKER);
        }
        response
    });
}

/// Any topic but the stamped one, which must stay so.
fn alterable(session: &mut Session) -> Str {
    let suffix = session.pick(&["a", "b", "b", "c", "not valid"]);
    session.name(suffix)
}

pub fn alter(session: &mut Session) {
    let mut resources = session.several(1..=2, |session| {
        let configs = session
            .several(0..=2, any)
            .into_iter()
            .map(|(name, value)| whole::AlterableConfig { name, value });
        whole::AlterConfigsResource {
            configs: configs.collect(),
            resource_type: session.mostly(TOPIC, &[0, 99]),
            resource_name: alterable(session),
        }
    });
    // Kafka never answers if a resource is named twice: it throws while it counts the errors. To
    // it, all unknown types are one.
    resources.dedup_by_key(|it| (it.resource_type == TOPIC, it.resource_name.clone()));
    let validate_only = session.one_in(4);
    session.exchange(&whole::AlterConfigsRequest { resources, validate_only });
    settle(session);
}

pub fn alter_incrementally(session: &mut Session) {
    let resources = session.several(1..=2, |session| incremental::AlterConfigsResource {
        resource_type: session.mostly(TOPIC, &[0, 99]),
        resource_name: alterable(session),
        configs: session.several(0..=2, |session| {
            let (name, value) = any(session);
            incremental::AlterableConfig {
                name,
                value,
                config_operation: session.pick(&[SET, SET, SET, 1, 2, 3]),
            }
        }),
    });
    let validate_only = session.one_in(4);
    session.exchange(&incremental::IncrementalAlterConfigsRequest { resources, validate_only });
    settle(session);
}

pub fn list_resources(session: &mut Session) {
    let resource_types =
        session.several(1..=2, |session| session.pick(&[TOPIC, TOPIC, BROKER, 99]));
    let version = session.version(ApiKey::ListConfigResources);
    session.exchange_with(
        version,
        &ListConfigResourcesRequest { resource_types },
        |session, mut response| {
            response
                .config_resources
                .retain(|it| it.resource_type != TOPIC || session.owns(&it.resource_name));
            response
        },
    );
}
