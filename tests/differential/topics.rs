//! Steps that make, change and describe topics.

use corelog::protocol::api_versions::ApiVersionsRequest;
use corelog::protocol::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsTopic,
};
use corelog::protocol::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use corelog::protocol::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use corelog::protocol::describe_cluster::DescribeClusterRequest;
use corelog::protocol::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, TopicRequest,
};
use corelog::protocol::metadata::{MetadataRequest, MetadataRequestTopic};
use corelog::protocol::{ApiKey, Str, Uuid};

use crate::configs;
use crate::session::Session;

pub const TIMEOUT_MS: i32 = 30_000;
/// The one topic whose records get the broker's time.
pub const STAMPED: &str = "stamped";
const UNKNOWN_ID: Uuid = Uuid([7; 16]);

/// The name of a topic that probably exists.
pub fn any(session: &mut Session) -> Str {
    let suffix = session.mostly("", &["c", "d", STAMPED, STAMPED, "not valid"]);
    let usual = session.pick(&["a", "a", "b"]);
    session.name(if suffix.is_empty() { usual } else { suffix })
}

/// The index of a partition that probably exists.
pub fn any_partition(session: &mut Session) -> i32 {
    let usual = session.random.i32(0..2);
    session.mostly(usual, &[-1, 2, 3, 99])
}

/// A few topics and a few partitions of each, none twice.
pub fn some_partitions(session: &mut Session) -> Vec<(Str, Vec<i32>)> {
    let names = session.distinct(1..=2, any).into_iter();
    names.map(|name| (name, session.distinct(1..=2, any_partition))).collect()
}

/// Topics that were never made each get an id of their own too.
pub fn id_of(session: &Session, name: &Str) -> Uuid {
    let mut unknown = Uuid([*name.as_bytes().last().unwrap(); 16]);
    unknown.0[0] = name.len() as u8;
    session.topic_ids.get(name).copied().unwrap_or(unknown)
}

pub fn plain(name: Str, num_partitions: i32) -> CreatableTopic {
    CreatableTopic { name, num_partitions, replication_factor: 1, ..Default::default() }
}

pub fn create_first(session: &mut Session) {
    let mut topics = Vec::from(["a", "b", STAMPED].map(|suffix| plain(session.name(suffix), 2)));
    let (name, value) = ("message.timestamp.type".into(), Some("LogAppendTime".into()));
    topics[2].configs.push(CreatableTopicConfig { name, value });
    send_creation(session, &CreateTopicsRequest { topics, ..Default::default() });
}

pub fn create(session: &mut Session) {
    let topics = session.several(1..=2, |session| {
        let suffix = session.pick(&["a", "b", "c", "c", "d", "d"]);
        let name = session.mostly(
            session.name(suffix),
            &["".into(), "..".into(), "a/b".into(), "x".repeat(250).into()],
        );
        let mut topic = plain(name, session.mostly(2, &[-2, -1, 0, 3]));
        topic.replication_factor = session.mostly(1, &[-2, -1, 0, 2]);
        let settings = session.several(0..=2, configs::any).into_iter();
        topic.configs =
            settings.map(|(name, value)| CreatableTopicConfig { name, value }).collect();
        if session.one_in(5) {
            (topic.num_partitions, topic.replication_factor) =
                session.mostly((-1, -1), &[(1, -1), (-1, 1)]);
            topic.assignments = (0..2)
                .map(|index| CreatableReplicaAssignment {
                    partition_index: session.mostly(index, &[0, 5]),
                    broker_ids: any_replicas(session),
                })
                .collect();
        }
        topic
    });
    let validate_only = session.one_in(5);
    send_creation(
        session,
        &CreateTopicsRequest { topics, validate_only, timeout_ms: TIMEOUT_MS, restoration: None },
    );
}

fn any_replicas(session: &mut Session) -> Vec<i32> {
    session.mostly(vec![1], &[vec![], vec![1, 1], vec![9]])
}

fn send_creation(session: &mut Session, request: &CreateTopicsRequest) {
    let version = session.version(ApiKey::CreateTopics);
    session.exchange_with(version, request, |session, mut response| {
        configs::settle(session);
        learn_ids(session);
        for topic in &mut response.topics {
            topic.configs.iter_mut().for_each(|all| all.retain(|it| configs::is_shared(&it.name)));
            for config in topic.configs.iter_mut().flatten() {
                config.value = config.value.take().map(|it| configs::respelt(&config.name, &it));
            }
            if request.validate_only && topic.topic_id != Uuid::ZERO {
                topic.topic_id = UNKNOWN_ID;
            }
        }
        response
    });
}

fn learn_ids(session: &mut Session) {
    let mut topics =
        session.connection.call(12, &MetadataRequest { topics: None, ..Default::default() }).topics;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    for topic in topics {
        if let Some(name) = topic.name.filter(|name| session.owns(name)) {
            session.alias(&topic.topic_id.to_string());
            session.topic_ids.insert(name, topic.topic_id);
        }
    }
}

pub fn delete(session: &mut Session) {
    let topic_names = session.several(1..=2, |session| {
        let suffix = session.pick(&["b", "c", "d", "not valid"]);
        session.name(suffix)
    });
    let topics = topic_names.iter().map(|name| {
        let (by_name, by_id) = session.pick(&[
            (true, false),
            (true, false),
            (false, true),
            (false, true),
            (true, true),
            (false, false),
        ]);
        let topic_id = if by_id { id_of(session, name) } else { Uuid::ZERO };
        DeleteTopicState { name: by_name.then(|| name.clone()), topic_id }
    });
    let request =
        DeleteTopicsRequest { topics: topics.collect(), topic_names, timeout_ms: TIMEOUT_MS };
    session.exchange(&request);
    configs::settle(session);
}

pub fn delete_all(session: &mut Session) {
    let topic_names = session.topic_ids.keys().cloned().collect();
    let request = DeleteTopicsRequest { topic_names, timeout_ms: TIMEOUT_MS, ..Default::default() };
    session.connection.call(5, &request);
}

pub fn grow(session: &mut Session) {
    let topics = session.several(1..=2, |session| CreatePartitionsTopic {
        name: any(session),
        count: session.pick(&[-1, 0, 2, 3, 3, 4]),
        assignments: session.one_in(3).then(|| {
            session.several(0..=2, |session| CreatePartitionsAssignment {
                broker_ids: any_replicas(session),
            })
        }),
    });
    let validate_only = session.one_in(4);
    session.exchange(&CreatePartitionsRequest { topics, validate_only, timeout_ms: TIMEOUT_MS });
    configs::settle(session);
}

pub fn metadata(session: &mut Session) {
    let version = session.version(ApiKey::Metadata);
    let by_id = version >= 12 && session.one_in(2);
    let topics = session.several(0..=3, |session| match any(session) {
        name if by_id => MetadataRequestTopic { topic_id: id_of(session, &name), name: None },
        name => MetadataRequestTopic { topic_id: Uuid::ZERO, name: Some(name) },
    });
    let request = MetadataRequest {
        topics: session.mostly(Some(topics), &[None]),
        allow_auto_topic_creation: session.one_in(2),
        include_cluster_authorized_operations: session.one_in(2),
        include_topic_authorized_operations: session.one_in(2),
    };
    session.exchange_with(version, &request, |session, mut response| {
        response.topics.retain(|topic| topic.name.as_ref().is_none_or(|name| session.owns(name)));
        response
    });
}

pub fn describe_partitions(session: &mut Session) {
    let topics = session.several(1..=3, |session| TopicRequest { name: any(session) });
    let cursor = session
        .one_in(2)
        .then(|| Cursor { topic_name: any(session), partition_index: any_partition(session) });
    let response_partition_limit = session.pick(&[0, 1, 2, 3, 2000]);
    session.exchange(&DescribeTopicPartitionsRequest { topics, response_partition_limit, cursor });
}

pub fn describe_cluster(session: &mut Session) {
    let request = DescribeClusterRequest {
        include_cluster_authorized_operations: session.one_in(2),
        endpoint_type: session.pick(&[1, 1, 0, 2, 3]),
        include_fenced_brokers: session.one_in(2),
    };
    session.exchange(&request);
}

pub fn api_versions(session: &mut Session) {
    let mut word = || session.pick(&["client", "1.2-a", "", "-x", "a b"]).into();
    let request =
        ApiVersionsRequest { client_software_name: word(), client_software_version: word() };
    let version = session.version(ApiKey::ApiVersions);
    session.exchange_with(version, &request, |_, response| response.error_code);
}
