//! The deliberate differences that one request shows, with each broker's answer. They are listed in
//! docs/compatibility.md, and a change on either side fails here.

use bytes::Bytes;
use corelog::protocol::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use corelog::protocol::create_topics::{CreatableTopicConfig, CreateTopicsRequest};
use corelog::protocol::delete_groups::DeleteGroupsRequest;
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use corelog::protocol::{ErrorCode, Str};
use corelog::record::{Batch, BatchBuilder, Compression};

use crate::batches::{self, sealed};
use crate::configs::{self, BROKER, TOPIC};
use crate::connection::Connection;
use crate::session::Session;
use crate::topics::{self, TIMEOUT_MS};

type Question = fn(&mut Session) -> String;

/// What is asked, then Kafka's answer and corelog's.
const DIFFERENCES: &[(&str, Question, &str, &str)] = &[
    ("wrong offset deltas", wrong_offset_deltas, "NONE", "INVALID_RECORD"),
    ("bytes after the batch", trailing_bytes, "NONE", "INVALID_RECORD"),
    ("an undecodable stream", undecodable_stream, "UNKNOWN_SERVER_ERROR", "INVALID_RECORD"),
    ("a batch that expands past the limit", bomb, "NONE", "MESSAGE_TOO_LARGE"),
    ("a client's LogAppendTime bit", |session| stored_attributes(session, 0x08), "0x0", "0x0"),
    ("a client's delete horizon bit", |session| stored_attributes(session, 0x40), "0x40", "0x0"),
    (
        "a fetch session on another connection",
        moved_fetch_session,
        "NONE",
        "FETCH_SESSION_ID_NOT_FOUND",
    ),
    ("changing a broker's default", |session| change(session, "message.max.bytes"), "NONE", "NONE"),
    (
        "changing a setting that is read at the start",
        |session| change(session, "max.connections"),
        "NONE",
        "INVALID_REQUEST",
    ),
    (
        "colliding names in one request",
        colliding_names,
        "[NONE, NONE]",
        "[NONE, INVALID_TOPIC_EXCEPTION]",
    ),
    ("growing the offsets topic", grow_offsets_topic, "NONE", "INVALID_REQUEST"),
    ("a ratio in the answer to CreateTopics", echoed_ratio, "1", "1.0"),
    ("a group whose first commit is refused", refused_first_commit, "NONE", "GROUP_ID_NOT_FOUND"),
    ("durability", |session| topic_setting(session, "durability"), "", "fsync"),
    ("flush.ms", |session| topic_setting(session, "flush.ms"), "9223372036854775807", "1000"),
];

/// Returns how many answers are not as listed.
pub fn check<'a>(mut kafka: Session<'a>, mut corelog: Session<'a>) -> usize {
    topics::create_first(&mut kafka);
    topics::create_first(&mut corelog);
    let mut failures = 0;
    for (name, ask, theirs, ours) in DIFFERENCES {
        let answers = (ask(&mut kafka), ask(&mut corelog));
        if (&*answers.0, &*answers.1) != (*theirs, *ours) {
            println!("{name}: Kafka and corelog gave {answers:?}, not {:?}", (theirs, ours));
            failures += 1;
        }
    }
    failures
}

fn batch(session: &Session, compression: Compression, values: &[&[u8]]) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    values.iter().for_each(|value| builder.push(session.started_ms, None, Some(value), &[]));
    builder.finish()
}

fn produce(session: &mut Session, records: Bytes) -> (ErrorCode, i64) {
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(records) }];
    let topic_data =
        vec![TopicProduceData { name: session.name("a"), partition_data, ..Default::default() }];
    let request =
        ProduceRequest { acks: -1, timeout_ms: TIMEOUT_MS, topic_data, ..Default::default() };
    let response = &session.connection.call(9, &request).responses[0].partition_responses[0];
    (response.error_code, response.base_offset)
}

fn fetch_request(topic: Str, fetch_offset: i64) -> FetchRequest {
    let partitions =
        vec![FetchPartition { fetch_offset, partition_max_bytes: 1000, ..Default::default() }];
    FetchRequest {
        topics: vec![FetchTopic { topic, partitions, ..Default::default() }],
        ..Default::default()
    }
}

fn wrong_offset_deltas(session: &mut Session) -> String {
    let mut batch = batch(session, Compression::None, &[b"a"]);
    batch.body = batch.body.repeat(2).into();
    (batch.header.record_count, batch.header.last_offset_delta) = (2, 1);
    produce(session, sealed(batch)).0.to_string()
}

fn trailing_bytes(session: &mut Session) -> String {
    let whole = sealed(batch(session, Compression::None, &[b"a"]));
    produce(session, [&whole[..], b"end"].concat().into()).0.to_string()
}

fn undecodable_stream(session: &mut Session) -> String {
    let batch = Batch { body: "not gzip".into(), ..batch(session, Compression::Gzip, &[b"a"]) };
    produce(session, sealed(batch)).0.to_string()
}

fn bomb(session: &mut Session) -> String {
    let batch = batch(session, Compression::Zstd, &[&vec![0; 1 << 20][..]; 129]);
    produce(session, sealed(batch)).0.to_string()
}

fn stored_attributes(session: &mut Session, attributes: i16) -> String {
    let mut batch = batch(session, Compression::None, &[b"a"]);
    batch.header.attributes |= attributes;
    let (code, offset) = produce(session, sealed(batch));
    if !code.is_ok() {
        return code.to_string();
    }
    let mut response = session.connection.call(12, &fetch_request(session.name("a"), offset));
    format!(
        "{:#x}",
        batches::take(&mut response.responses[0].partitions[0].records)[0].header.attributes
    )
}

fn moved_fetch_session(session: &mut Session) -> String {
    let first = FetchRequest { session_epoch: 0, ..fetch_request(session.name("b"), 0) };
    let session_id = session.connection.call(12, &first).session_id;
    let next = FetchRequest { session_id, session_epoch: 1, ..Default::default() };
    Connection::open(&session.address).call(12, &next).error_code.to_string()
}

fn change(session: &mut Session, setting: &str) -> String {
    let mut request = configs::setting(BROKER, "1".into(), setting, "2000000");
    request.validate_only = true;
    session.connection.call(1, &request).responses[0].error_code.to_string()
}

fn colliding_names(session: &mut Session) -> String {
    let topics = ["x.y", "x_y"].map(|suffix| topics::plain(session.name(suffix), 1)).into();
    let request = CreateTopicsRequest { topics, validate_only: true, ..Default::default() };
    let topics = session.connection.call(7, &request).topics;
    format!("{:?}", topics.iter().map(|topic| topic.error_code).collect::<Vec<_>>())
}

fn grow_offsets_topic(session: &mut Session) -> String {
    let topics = vec![CreatePartitionsTopic {
        name: "__consumer_offsets".into(),
        count: 99,
        assignments: None,
    }];
    let request = CreatePartitionsRequest { topics, validate_only: true, timeout_ms: TIMEOUT_MS };
    session.connection.call(3, &request).results[0].error_code.to_string()
}

fn echoed_ratio(session: &mut Session) -> String {
    let name = Str::from("min.cleanable.dirty.ratio");
    let mut topic = topics::plain(session.name("ratio"), 1);
    topic.configs.push(CreatableTopicConfig { name: name.clone(), value: Some("1".into()) });
    let request =
        CreateTopicsRequest { topics: vec![topic], validate_only: true, ..Default::default() };
    let configs = session.connection.call(7, &request).topics.remove(0).configs.unwrap();
    configs.iter().filter(|it| it.name == name).filter_map(|it| it.value.as_deref()).collect()
}

fn refused_first_commit(session: &mut Session) -> String {
    let committed_metadata = Some("x".repeat(4097).into());
    let partitions =
        vec![OffsetCommitRequestPartition { committed_metadata, ..Default::default() }];
    let topic =
        OffsetCommitRequestTopic { name: session.name("a"), partitions, ..Default::default() };
    let request = OffsetCommitRequest {
        group_id: session.name("refused"),
        generation_id_or_member_epoch: -1,
        topics: vec![topic],
        ..Default::default()
    };
    session.connection.call(8, &request);
    let deletion = DeleteGroupsRequest { groups_names: vec![request.group_id] };
    session.connection.call(2, &deletion).results[0].error_code.to_string()
}

fn topic_setting(session: &mut Session, name: &str) -> String {
    let request = configs::description(TOPIC, session.name("a"), name);
    let configs = session.connection.call(4, &request).results.remove(0).configs;
    configs.iter().filter_map(|config| config.value.as_deref()).collect()
}
