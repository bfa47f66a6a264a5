//! The topics of the clients on sockets, where each record was sent, and how far each consumer has
//! read. It outlives crashes. What was acknowledged is in the run's [`History`].

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use corelog::io::Runtime;
use corelog::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use corelog::protocol::{ErrorCode, Str, Uuid};
use corelog::storage::LogId;

use super::connection::{Connection, RELIABLE};
use crate::harness::Process;
use crate::harness::history::{History, RecordId, Sent};

/// Names and numbers of partitions. With four cores, each owns at least one.
const TOPICS: [(&str, i32, &str); 2] = [("wire-a", 3, "producer"), ("wire-b", 2, "snappy")];

pub type ConnectionId = u64;

#[derive(Default)]
pub struct Model {
    topics: Vec<(Uuid, &'static str, i32)>,
    connections: Cell<ConnectionId>,
    destinations: RefCell<BTreeMap<RecordId, (LogId, ConnectionId)>>,
    /// By the consumer's index.
    progress: RefCell<BTreeMap<(usize, LogId), Progress>>,
}

/// What one consumer has been given of one partition.
#[derive(Default)]
struct Progress {
    position: i64,
    newest: BTreeMap<ConnectionId, RecordId>,
}

/// A topic that drops nothing, with segments just large enough for any batch.
pub fn topic(name: &str, partitions: i32, replicas: i16, min_in_sync: i16) -> CreatableTopic {
    let config = |(name, value): (&str, String)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let configs =
        [("segment.bytes", "16KiB".into()), ("min.insync.replicas", min_in_sync.to_string())];
    CreatableTopic {
        name: name.into(),
        num_partitions: partitions,
        replication_factor: replicas,
        assignments: Vec::new(),
        configs: configs.map(config).into(),
    }
}

/// Gives the new topic's id.
pub async fn create(connection: &mut Connection, topic: CreatableTopic) -> Uuid {
    connection.send(7, &CreateTopicsRequest { topics: vec![topic], ..Default::default() });
    let created = connection.receive::<CreateTopicsRequest>().await.unwrap().topics.remove(0);
    assert_eq!(created.error_code, ErrorCode::NONE, "{:?}", created.error_message);
    created.topic_id
}

impl Model {
    /// Creates the topics through a broker to which nothing is being done.
    pub async fn create(
        process: &Process,
        runtime: &Rc<dyn Runtime>,
        replicas: i16,
        min_in_sync: i16,
    ) -> Rc<Self> {
        let mut connection = Connection::new(process.connect(runtime, RELIABLE).unwrap());
        let mut model = Self::default();
        for (name, partitions, codec) in TOPICS {
            let mut topic = topic(name, partitions, replicas, min_in_sync);
            let value = Some(codec.into());
            topic.configs.push(CreatableTopicConfig { name: "compression.type".into(), value });
            let id = create(&mut connection, topic).await;
            model.topics.push((id, name, partitions));
        }
        Rc::new(model)
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        let logs_of = |&(topic, _, count): &(Uuid, &str, i32)| {
            (0..count).map(move |partition| LogId { topic, partition })
        };
        self.topics.iter().flat_map(logs_of)
    }

    /// A name that no topic has, if the id is none of theirs.
    pub(super) fn name(&self, topic: Uuid) -> Str {
        Str::from_static(self.topics.iter().find(|it| it.0 == topic).map_or("absent", |it| it.1))
    }

    /// Whether a reply names this topic, as it does by id or else by name.
    pub(super) fn is_named(&self, topic: Uuid, by_id: bool, (name, id): (&Str, Uuid)) -> bool {
        if by_id { id == topic } else { *name == self.name(topic) }
    }

    pub(super) fn new_connection_id(&self) -> ConnectionId {
        self.connections.replace(self.connections.get() + 1)
    }

    pub(super) fn note_sent(&self, sent: &Sent, log: LogId, connection: ConnectionId) {
        self.destinations
            .borrow_mut()
            .extend(sent.records.clone().map(|it| (it, (log, connection))));
    }

    /// How many records all consumers have been given.
    pub fn delivered(&self) -> i64 {
        self.progress.borrow().values().map(|it| it.position).sum()
    }

    /// The offset that a consumer must be given next.
    pub(super) fn position(&self, consumer: usize, log: LogId) -> i64 {
        self.progress.borrow().get(&(consumer, log)).map_or(0, |it| it.position)
    }

    /// Checks a record that a consumer has been given. None is ever sent twice.
    pub(super) fn deliver(
        &self,
        history: &mut History,
        (consumer, log): (usize, LogId),
        (offset, record): (i64, RecordId),
    ) {
        let place =
            || format!("record {record} at {offset} of {}-{}", self.name(log.topic), log.partition);
        let mut all = self.progress.borrow_mut();
        let progress = all.entry((consumer, log)).or_default();
        assert_eq!(offset, progress.position, "{} came out of its turn", place());
        progress.position += 1;
        let sent = self.destinations.borrow().get(&record).copied().filter(|(to, _)| *to == log);
        let (_, connection) = sent.unwrap_or_else(|| panic!("{} was not sent there", place()));
        let earlier = progress.newest.insert(connection, record);
        assert!(
            earlier < Some(record),
            "{} was overtaken by {earlier:?} on its connection",
            place()
        );
        history.of(log).note(offset, record);
    }
}
