//! Reading and changing settings.

use crate::metadata::OFFSETS_TOPIC;
use crate::metadata::controller::*;
use crate::metadata::testing::{Cluster, topic};
use crate::protocol::describe_configs::*;
use crate::protocol::list_config_resources::ListConfigResourcesRequest;
use crate::protocol::{
    ErrorCode as Code, Str, alter_configs as whole, incremental_alter_configs as incremental,
};

fn edits(resource: (i8, &str), edits: &[(&str, &str, &str)]) -> incremental::AlterConfigsResource {
    let configs = edits.iter().map(|&(operation, name, value)| incremental::AlterableConfig {
        name: name.into(),
        config_operation: ["set", "delete", "append", "subtract"]
            .iter()
            .position(|known| *known == operation)
            .map_or(9, |code| code as i8),
        value: (value != "null").then(|| value.into()),
    });
    let (resource_type, resource_name) = (resource.0, resource.1.into());
    incremental::AlterConfigsResource { resource_type, resource_name, configs: configs.collect() }
}

fn send(cluster: &mut Cluster, resources: Vec<incremental::AlterConfigsResource>) -> Vec<Code> {
    let request = incremental::IncrementalAlterConfigsRequest { resources, validate_only: false };
    let reply = cluster.run(|image, context| incremental_alter_configs(image, context, &request));
    reply.responses.iter().map(|response| response.error_code).collect()
}

fn replace(cluster: &mut Cluster, name: &str, (key, value): (&str, &str), dry: bool) -> Code {
    let configs = vec![whole::AlterableConfig { name: key.into(), value: Some(value.into()) }];
    let resource =
        whole::AlterConfigsResource { resource_type: TOPIC, resource_name: name.into(), configs };
    let request = whole::AlterConfigsRequest { resources: vec![resource], validate_only: dry };
    cluster.run(|image, context| alter_configs(image, context, &request)).responses[0].error_code
}

fn overrides(cluster: &Cluster) -> Vec<String> {
    let overrides = &cluster.image.topic("t").unwrap().overrides;
    overrides.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn describe(cluster: &Cluster, resource: (i8, &str), keys: &[&str]) -> DescribeConfigsResult {
    let resources = vec![DescribeConfigsResource {
        resource_type: resource.0,
        resource_name: resource.1.into(),
        configuration_keys: Some(keys.iter().map(|&key| Str::from(key)).collect()),
    }];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    cluster
        .ask(|image, context| describe_configs(image, context, &Vec::new, &request))
        .results
        .remove(0)
}

#[test]
fn single_settings_are_set_deleted_appended_to_and_subtracted_from() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("t", 1, &[("segment.ms", "5"), ("retention.bytes", "6")]));
    let first = [
        ("set", "retention.ms", "1s"),
        ("delete", "segment.ms", "null"),
        ("append", "cleanup.policy", "compact,delete"),
    ];
    assert_eq!(send(&mut cluster, vec![edits((TOPIC, "t"), &first)]), [Code::NONE]);
    assert_eq!(
        overrides(&cluster),
        ["cleanup.policy=delete,compact", "retention.ms=1000", "retention.bytes=6"]
    );
    for _ in 0..2 {
        send(&mut cluster, vec![edits((TOPIC, "t"), &[("subtract", "cleanup.policy", "delete")])]);
    }
    let config = &cluster.image.topic("t").unwrap().config;
    assert!(config.cleanup_compact && !config.cleanup_delete && config.retention_ms == 1000);
    assert_eq!(cluster.log.len(), 3, "a change of nothing needs no record");
}

#[test]
fn the_older_request_replaces_every_override() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("t", 1, &[("segment.ms", "5")]));
    assert_eq!(replace(&mut cluster, "t", ("retention.ms", "7"), true), Code::NONE);
    assert_eq!(overrides(&cluster), ["segment.ms=5"]);
    assert_eq!(replace(&mut cluster, "t", ("retention.ms", "7"), false), Code::NONE);
    assert_eq!(overrides(&cluster), ["retention.ms=7"]);
}

#[test]
fn a_bad_change_gets_kafkas_code_and_none_of_it_is_made() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("t", 1, &[("max.compaction.lag.ms", "5")]));
    let good = ("set", "retention.ms", "1");
    for (resource, edit, code) in [
        ((TOPIC, "t"), ("set", "segment.ms", "0"), Code::INVALID_CONFIG),
        ((TOPIC, "t"), ("set", "no.such", "1"), Code::INVALID_CONFIG),
        ((TOPIC, "t"), ("set", "min.compaction.lag.ms", "6"), Code::INVALID_CONFIG),
        ((TOPIC, "t"), ("append", "segment.ms", "1"), Code::INVALID_CONFIG),
        ((TOPIC, "t"), ("append", "cleanup.policy", "shred"), Code::INVALID_CONFIG),
        ((TOPIC, "t"), ("set", "segment.ms", "null"), Code::INVALID_REQUEST),
        ((TOPIC, "t"), ("other", "segment.ms", "1"), Code::INVALID_REQUEST),
        ((TOPIC, "t"), good, Code::INVALID_REQUEST),
        ((TOPIC, "u"), ("set", "segment.ms", "1"), Code::UNKNOWN_TOPIC_OR_PARTITION),
        ((TOPIC, "a/b"), ("set", "segment.ms", "1"), Code::INVALID_TOPIC_EXCEPTION),
        ((TOPIC, "a/b"), ("append", "segment.ms", "1"), Code::INVALID_CONFIG),
        ((BROKER, "1"), ("set", "cores", "2"), Code::INVALID_REQUEST),
        ((32, "group"), ("set", "segment.ms", "1"), Code::INVALID_CONFIG),
        ((16, "metrics"), ("set", "segment.ms", "1"), Code::INVALID_REQUEST),
    ] {
        assert_eq!(send(&mut cluster, vec![edits(resource, &[good, edit])]), [code], "{edit:?}");
    }
    let twice = vec![edits((TOPIC, "t"), &[good]); 2];
    assert_eq!(send(&mut cluster, twice), [Code::INVALID_REQUEST; 2]);
    assert_eq!(cluster.log.len(), 1);
}

#[test]
fn the_offsets_topic_stays_compacted_and_synced() {
    let mut cluster = Cluster::new(&[]);
    cluster.create_internal_topics();
    for (edit, code) in [
        (("append", "cleanup.policy", "delete"), Code::INVALID_CONFIG),
        (("delete", "durability", "null"), Code::INVALID_CONFIG),
        (("set", "segment.bytes", "1MiB"), Code::NONE),
    ] {
        assert_eq!(send(&mut cluster, vec![edits((TOPIC, OFFSETS_TOPIC), &[edit])]), [code]);
    }
    let replaced = replace(&mut cluster, OFFSETS_TOPIC, ("segment.ms", "1"), false);
    assert_eq!(replaced, Code::INVALID_CONFIG);
}

#[test]
fn topics_and_the_broker_are_described_with_sources() {
    let mut cluster = Cluster::new(&[("log.retention.hours", "1"), ("num.partitions", "2")]);
    cluster.create(topic("t", 1, &[("segment.ms", "1s")]));
    let lines = |resource, keys: &[&str]| -> Vec<_> {
        let line = |c: DescribeConfigsResourceResult| {
            format!("{}={} {} {}", c.name, c.value.unwrap(), c.config_source, c.read_only)
        };
        describe(&cluster, resource, keys).configs.into_iter().map(line).collect()
    };
    assert_eq!(
        lines((TOPIC, "t"), &["segment.ms", "retention.ms", "min.insync.replicas", "no.such"]),
        [
            "segment.ms=1000 1 false",
            "retention.ms=3600000 4 false",
            "min.insync.replicas=1 5 false"
        ]
    );
    assert_eq!(
        lines((BROKER, "1"), &["node.id", "num.partitions", "message.max.bytes"]),
        ["node.id=1 5 true", "num.partitions=2 4 false", "message.max.bytes=1048588 5 false"]
    );
    assert_eq!(lines((TOPIC, "t"), &[]).len(), 38);
    assert_eq!(describe(&cluster, (TOPIC, "t"), &["segment.ms"]).configs[0].synonyms.len(), 2);
    for (resource, code) in [
        ((TOPIC, "u"), Code::UNKNOWN_TOPIC_OR_PARTITION),
        ((TOPIC, "a/b"), Code::INVALID_TOPIC_EXCEPTION),
        ((BROKER, ""), Code::NONE),
        ((BROKER, "2"), Code::INVALID_REQUEST),
        ((0, "t"), Code::INVALID_REQUEST),
    ] {
        let result = describe(&cluster, resource, &[]);
        assert_eq!((result.error_code, result.configs.len()), (code, 0));
    }
}

#[test]
fn a_request_cannot_multiply_its_reply_by_repeating_itself() {
    let resource = DescribeConfigsResource {
        resource_type: BROKER,
        resource_name: "1".into(),
        ..Default::default()
    };
    let request = DescribeConfigsRequest { resources: vec![resource; 500], ..Default::default() };
    let reply = Cluster::new(&[])
        .ask(|image, context| describe_configs(image, context, &Vec::new, &request));
    assert_eq!(reply.results.iter().filter(|result| !result.configs.is_empty()).count(), 101);
}

#[test]
fn resources_are_listed_by_type() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("t", 1, &[]));
    let list = |types: &[i8], version| {
        let request = ListConfigResourcesRequest { resource_types: types.to_vec() };
        let reply = cluster.ask(|image, _| list_config_resources(image, &request, version));
        let names = reply.config_resources.iter().map(|resource| &*resource.resource_name);
        (reply.error_code, names.collect::<Vec<_>>().join(" "))
    };
    assert_eq!(list(&[], 1), (Code::NONE, "1 1 t".to_owned()));
    assert_eq!(list(&[TOPIC, 32], 1), (Code::NONE, "t".to_owned()));
    assert_eq!(list(&[], 0), (Code::NONE, String::new()));
    assert_eq!(list(&[3], 1), (Code::UNSUPPORTED_VERSION, String::new()));
}
