//! The admin APIs: through librdkafka where its Rust binding has them, and otherwise on the wire.

use std::task::{Context, Poll, Waker};

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DescribeClusterRequest, DescribeLogDirsRequest,
    DescribeProducersRequest, DescribeTopicPartitionsRequest, GroupId,
    IncrementalAlterConfigsRequest, ListConfigResourcesRequest, OffsetDeleteRequest,
};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use crate::groups::{committed, eager, member, read};
use crate::librdkafka::config;
use crate::lifecycle_retention::bounds;
use crate::support::batch::{self, Batch};
use crate::support::{
    Broker, Client, PATIENCE, assert_error, metadata_request, topic_name, wait_for,
};

const TOPIC: i8 = 2;

/// The result of an admin call, which librdkafka's own thread completes.
#[track_caller]
pub fn finish<T>(call: impl Future<Output = KafkaResult<T>>) -> T {
    let mut call = std::pin::pin!(call);
    let poll = || match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    };
    wait_for("an admin call", poll).unwrap()
}

/// Why an admin call about one thing was refused, if it was.
fn refusal<T, N>(
    call: impl Future<Output = KafkaResult<Vec<Result<T, (N, RDKafkaErrorCode)>>>>,
) -> Option<RDKafkaErrorCode> {
    finish(call).remove(0).err().map(|(_, code)| code)
}

pub struct Admin {
    pub client: AdminClient<DefaultClientContext>,
    pub options: AdminOptions,
    address: String,
}

impl Admin {
    pub fn new(broker: &Broker) -> Self {
        let client = config(broker, &[]).create().unwrap();
        Self { client, options: AdminOptions::new(), address: broker.address().to_owned() }
    }

    fn entry(&self, resource: ResourceSpecifier<'_>, name: &str) -> (String, ConfigSource) {
        let described = finish(self.client.describe_configs([&resource], &self.options)).remove(0);
        let entry = described.unwrap().entries.into_iter().find(|it| it.name == name).unwrap();
        (entry.value.unwrap(), entry.source)
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        self.entry(ResourceSpecifier::Topic(topic), name).0
    }

    /// Changes one setting of a topic and leaves the others.
    #[track_caller]
    pub fn set(&self, topic: &str, name: &'static str, value: &'static str) {
        let config =
            AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic_name(topic).0)
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let response = Client::connect(&self.address).call_version(1, &request).responses.remove(0);
        assert_eq!(response.error_code, 0, "{response:?}");
    }
}

#[test]
fn topics_are_created_grown_and_deleted_and_mistakes_are_named() {
    let broker = eager().start();
    let Admin { client, options, .. } = &Admin::new(&broker);
    let create =
        |name, replicas| {
            refusal(client.create_topics(
                [&NewTopic::new(name, 3, TopicReplication::Fixed(replicas))],
                options,
            ))
        };
    let grow =
        |count| refusal(client.create_partitions([&NewPartitions::new("made", count)], options));
    let delete = |name| refusal(client.delete_topics(&[name], options));
    assert_eq!(create("made", 1), None);
    assert_eq!(create("made", 1), Some(RDKafkaErrorCode::TopicAlreadyExists));
    assert_eq!(create("copied", 3), Some(RDKafkaErrorCode::InvalidReplicationFactor));
    assert_eq!(create("__consumer_offsets", 1), Some(RDKafkaErrorCode::InvalidRequest));
    assert_eq!([grow(2), grow(5)], [Some(RDKafkaErrorCode::InvalidPartitions), None]);
    assert_eq!(broker.client().describe("made").partitions.len(), 5);
    assert_eq!(
        [delete("made"), delete("made")],
        [None, Some(RDKafkaErrorCode::UnknownTopicOrPartition)]
    );
    assert_eq!(committed(&broker, "any", "any"), None);
    assert_eq!(delete("__consumer_offsets"), Some(RDKafkaErrorCode::InvalidRequest));
}

#[test]
fn partitions_past_the_brokers_limit_are_refused() {
    let broker = eager().set("max.partitions", "4").start();
    let Admin { client, options, .. } = &Admin::new(&broker);
    broker.client().create_topic("first", 3, &[]);
    let second = NewTopic::new("second", 2, TopicReplication::Fixed(1));
    let created = refusal(client.create_topics([&second], options));
    let grown = refusal(client.create_partitions([&NewPartitions::new("first", 5)], options));
    assert_eq!([created, grown], [Some(RDKafkaErrorCode::PolicyViolation); 2]);
}

#[test]
fn alter_configs_replaces_all_of_a_topics_settings_and_they_survive_a_kill() {
    let launch = eager().set("num.partitions", "6");
    let broker = launch.start();
    broker.client().create_topic("tuned", 1, &[("retention.ms", "5000")]);
    let (admin, topic) = (Admin::new(&broker), ResourceSpecifier::Topic("tuned"));
    let change = AlterConfig::new(topic).set("retention.bytes", "123");
    assert_eq!(refusal(admin.client.alter_configs([&change], &admin.options)), None);
    broker.kill();

    let broker = launch.start();
    let admin = Admin::new(&broker);
    assert_eq!(admin.entry(topic, "retention.bytes"), ("123".into(), ConfigSource::DynamicTopic));
    assert_eq!(admin.entry(topic, "retention.ms"), ("604800000".into(), ConfigSource::Default));
    assert_eq!(
        admin.entry(ResourceSpecifier::Broker(1), "num.partitions"),
        ("6".into(), ConfigSource::StaticBroker)
    );
}

#[test]
fn a_changed_setting_is_in_force_on_every_core_once_it_is_acknowledged() {
    let broker = eager().start();
    let (admin, mut clients) = (Admin::new(&broker), [(); 4].map(|()| broker.client()));
    let topic = clients[0].create_topic("live", 1, &[]);
    let large = batch::of([vec![0; 2000]]);
    clients[0].append(&topic, 0, large.clone());
    admin.set("live", "max.message.bytes", "1000");
    for client in &mut clients {
        assert_error!(client.try_append(&topic, 0, large.clone()).error_code, MessageTooLarge);
    }
    admin.set("live", "message.timestamp.type", "LogAppendTime");
    for client in &mut clients {
        assert!(client.try_append(&topic, 0, batch::of(["a"])).log_append_time_ms > 0);
    }
    admin.set("live", "retention.ms", "1");
    wait_for("retention", || (bounds(&mut clients[0], &topic) == (5, 5)).then_some(()));
}

#[test]
fn a_group_is_described_and_keeps_its_offsets_until_it_is_empty() {
    let broker = eager().start();
    let (mut client, admin) = (broker.client(), Admin::new(&broker));
    let topic = client.create_topic("read", 1, &[]);
    client.append(&topic, 0, batch::of(["a"]));
    let reader = member(&broker, "team", "read", &[("client.id", "reader")]);
    read(&reader, 1);
    reader.commit_consumer_state(CommitMode::Sync).unwrap();
    let listed = reader.fetch_group_list(None, PATIENCE).unwrap();
    let [group] = listed.groups() else { panic!("expected one group") };
    assert_eq!((group.name(), group.state(), group.protocol()), ("team", "Stable", "range"));
    assert_eq!(
        (group.members()[0].client_id(), group.members()[0].client_host()),
        ("reader", "/127.0.0.1")
    );

    let offsets = OffsetDeleteRequestTopic::default()
        .with_name(topic.name)
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let request = OffsetDeleteRequest::default()
        .with_group_id(GroupId("team".into()))
        .with_topics(vec![offsets]);
    let mut delete_offset = || client.call_version(0, &request).topics[0].partitions[0].error_code;
    let delete_group = || refusal(admin.client.delete_groups(&["team"], &admin.options));
    assert_error!(delete_offset(), GroupSubscribedToTopic);
    assert_eq!(delete_group(), Some(RDKafkaErrorCode::NonEmptyGroup));
    drop(reader);
    assert_eq!(committed(&broker, "team", "read"), Some(1));
    wait_for("the member to leave", || (delete_offset() == 0).then_some(()));
    assert_eq!(committed(&broker, "team", "read"), None);
    assert_eq!([delete_group(), delete_group()], [None, Some(RDKafkaErrorCode::GroupIdNotFound)]);
}

#[test]
fn the_cluster_its_drives_and_its_producers_are_described() {
    let launch = eager();
    let broker = launch.start();
    let mut client = broker.client();
    let (topic, producer_id) = (client.create_topic("seen", 2, &[]), client.new_producer_id());
    let sent = Batch::of(["a", "b"]).by_producer(producer_id, 0, 0).encode();
    client.append(&topic, 1, sent.clone());

    let cluster = client.call_version(2, &DescribeClusterRequest::default());
    assert_eq!(Some(cluster.cluster_id), client.call(&metadata_request(&[])).cluster_id);
    assert_eq!(
        format!("{}:{}", cluster.brokers[0].host, cluster.brokers[0].port),
        broker.address()
    );

    let drive = client
        .call_version(4, &DescribeLogDirsRequest::default().with_topics(None))
        .results
        .remove(0);
    assert_eq!(drive.log_dir.as_str(), launch.data_directory().to_str().unwrap());
    assert!((1..=drive.total_bytes).contains(&drive.usable_bytes));
    let sizes: Vec<_> = drive.topics[0].partitions.iter().map(|it| it.partition_size).collect();
    assert_eq!(sizes, [0, sent.len() as i64]);

    let asked = TopicRequest::default().with_name(topic.name).with_partition_indexes(vec![0, 1]);
    let described =
        client.call_version(0, &DescribeProducersRequest::default().with_topics(vec![asked]));
    let producers = described.topics[0].partitions.iter().flat_map(|partition| {
        partition
            .active_producers
            .iter()
            .map(|it| (partition.partition_index, it.producer_id.0, it.last_sequence))
    });
    assert_eq!(Vec::from_iter(producers), [(1, producer_id, 1)]);
}

#[test]
fn topics_are_listed_whole_and_page_by_page() {
    let broker = eager().start();
    let mut client = broker.client();
    client.create_topic("b", 2, &[]);
    client.create_topic("a", 3, &[]);
    let listed = client
        .call_version(1, &ListConfigResourcesRequest::default().with_resource_types(vec![TOPIC]));
    assert_eq!(
        Vec::from_iter(listed.config_resources.iter().map(|it| it.resource_name.as_str())),
        ["a", "b"]
    );

    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
    for expected in ["a0 a1", "a2 b0", "b1"] {
        let page = client.call_version(0, &request);
        let partitions = page.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|it| format!("{}{}", topic.name.as_ref().unwrap().0, it.partition_index))
        });
        assert_eq!(Vec::from_iter(partitions).join(" "), expected);
        request.cursor = page.next_cursor.map(|next| {
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index)
        });
    }
    assert_eq!(request.cursor, None);
}

#[test]
fn the_documented_apis_are_the_advertised_ones() {
    let advertised = eager().start().client().call_version(0, &ApiVersionsRequest::default());
    let rows = advertised.api_keys.iter().map(|api| {
        let name = ApiKey::try_from(api.api_key).unwrap();
        format!("| {} | {name:?} | {} | {} |\n", api.api_key, api.min_version, api.max_version)
    });
    let table = format!("|---|---|---|---|\n{}\n", String::from_iter(rows));
    let page = include_str!("../../docs/compatibility.md");
    assert!(page.contains(&table), "docs/compatibility.md should have this table:\n{table}");
}
