//! A client that pipelines produces to many partitions, with ListOffsets between them, and checks
//! that they take effect in the order of the connection and that each partition has its own outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use bytes::BytesMut;
use corelog::protocol::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic,
};
use corelog::protocol::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use corelog::protocol::{ErrorCode, Uuid};
use corelog::storage::LogId;
use fastrand::Rng;

use super::marks::{Mark, count, reach};
use super::model::{ConnectionId, Model};
use super::{Brokers, Link};
use crate::harness::history::RecordId;
use crate::harness::pick;

const ABSENT_TOPIC: Uuid = Uuid([0xab; 16]);
const ABSENT_PARTITION: i32 = 77;
const FIRST_VERSION_BY_ID: i16 = 13;
const LATEST: i64 = -1;

pub struct Producer {
    model: Rc<Model>,
    link: Option<(Link, ConnectionId)>,
}

/// One partition of a request.
struct Part {
    log: LogId,
    /// The error that it must get, whatever becomes of the others.
    refusal: Option<ErrorCode>,
    records: Range<RecordId>,
}

/// A request whose reply is due.
enum Awaited {
    Produce { parts: Vec<Part>, by_id: bool, is_promise: bool },
    Listing(Vec<Part>),
}

/// What shows that a partition's log has reached an offset.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Witness {
    /// A reply from before the pipeline was sent.
    History,
    Produce,
    Listing,
}

/// For each partition, an end that no later request of the pipeline may find the log short of.
type Ends = BTreeMap<LogId, (i64, Witness)>;

impl Producer {
    pub fn new(model: &Rc<Model>) -> Self {
        Self { model: model.clone(), link: None }
    }

    /// Sends a pipeline of requests before it reads any reply.
    pub async fn step<B: Brokers>(&mut self, brokers: &B, rng: &mut Rng) -> Option<()> {
        let model = self.model.clone();
        let (mut link, id) = match self.link.take().filter(|_| rng.u8(..8) > 0) {
            Some(open) => open,
            None => {
                let log = pick(rng, &Vec::from_iter(model.logs()));
                (Link::open(brokers, log, rng)?, model.new_connection_id())
            }
        };
        let mut awaited = Vec::new();
        for _ in 0..rng.usize(1..=5) {
            match rng.u8(..4) {
                0 => awaited.push(self.send_listing(&mut link, rng)),
                _ => awaited.extend(self.send_produce(brokers, (&mut link, id), rng)),
            }
        }
        // A cluster's client may have reached a leader that does not know that it is deposed.
        let known = model.logs().filter(|_| B::IS_LONE);
        let mut ends: Ends =
            known.map(|log| (log, (brokers.history().of(log).end(), Witness::History))).collect();
        for request in awaited {
            match request {
                Awaited::Produce { parts, by_id, is_promise } => {
                    let reply = link.receive::<ProduceRequest>(brokers).await?;
                    let appended = self.check_outcomes(brokers, &parts, by_id, reply);
                    let owner = |(part, _): &(&Part, i64)| {
                        link.process.owner(part.log).ok().map(|it| it.index)
                    };
                    let cores: BTreeSet<_> = appended.iter().filter_map(owner).collect();
                    count(Mark::ProducesAcrossCores, u64::from(cores.len() > 1));
                    for (part, base) in appended.into_iter().filter(|_| is_promise) {
                        note_acknowledged(brokers, part, base, &mut ends);
                    }
                }
                Awaited::Listing(parts) => {
                    let reply = link.receive::<ListOffsetsRequest>(brokers).await?;
                    self.check_listing(brokers, &parts, reply, &mut ends);
                }
            }
        }
        self.link = Some((link, id));
        Some(())
    }

    /// Some of the partitions in any order, and now and then one that does not exist.
    fn choose_parts(&self, by_id: bool, may_be_wrong: bool, rng: &mut Rng) -> Vec<Part> {
        let mut logs = Vec::from_iter(self.model.logs());
        rng.shuffle(&mut logs);
        logs.truncate(rng.usize(1..=logs.len()));
        let part = |log, refusal| Part { log, refusal, records: 0..0 };
        let mut parts: Vec<_> = logs.iter().map(|log| part(*log, None)).collect();
        let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let unknown_topic = if by_id { ErrorCode::UNKNOWN_TOPIC_ID } else { unknown };
        for (log, code) in [
            (LogId { partition: ABSENT_PARTITION, ..logs[0] }, unknown),
            (LogId { topic: ABSENT_TOPIC, partition: 0 }, unknown_topic),
        ] {
            if may_be_wrong && rng.u8(..6) == 0 {
                parts.insert(rng.usize(..=parts.len()), part(log, Some(code)));
            }
        }
        parts
    }

    fn send_produce<B: Brokers>(
        &self,
        brokers: &B,
        (link, id): (&mut Link, ConnectionId),
        rng: &mut Rng,
    ) -> Option<Awaited> {
        let (version, acks) = (pick(rng, &[7, 9, 12, 13]), pick(rng, &[-1, -1, -1, -1, -1, 1, 0]));
        // A refusal would close a connection that wants no reply.
        let (by_id, may_be_wrong) = (version >= FIRST_VERSION_BY_ID, acks != 0);
        let mut parts = self.choose_parts(by_id, may_be_wrong, rng);
        let mut data = |part: &mut Part| {
            let sent = brokers.history().make_batch(None, brokers.runtime().wall_ms(), rng);
            let mut bytes = BytesMut::new();
            sent.batch.write_to(&mut bytes);
            if part.refusal.is_none() && may_be_wrong && rng.u8(..12) == 0 {
                *bytes.last_mut().expect("a batch has bytes") ^= 1;
                part.refusal = Some(ErrorCode::CORRUPT_MESSAGE);
            }
            if part.refusal.is_none() {
                self.model.note_sent(&sent, part.log, id);
            }
            part.records = sent.records;
            PartitionProduceData { index: part.log.partition, records: Some(bytes.freeze()) }
        };
        let topics = parts.chunk_by_mut(is_same_topic).map(|parts| TopicProduceData {
            name: self.model.name(parts[0].log.topic),
            topic_id: parts[0].log.topic,
            partition_data: parts.iter_mut().map(&mut data).collect(),
        });
        let request = ProduceRequest {
            transactional_id: None,
            acks,
            timeout_ms: 2000,
            topic_data: topics.collect(),
        };
        if acks == 0 {
            link.connection.send_unanswered(version, &request);
            reach(Mark::ProducesWithoutAcks);
            return None;
        }
        link.connection.send(version, &request);
        Some(Awaited::Produce { parts, by_id, is_promise: acks == -1 || B::IS_LONE })
    }

    fn send_listing(&self, link: &mut Link, rng: &mut Rng) -> Awaited {
        let parts = self.choose_parts(false, true, rng);
        let ask = |part: &Part| ListOffsetsPartition {
            partition_index: part.log.partition,
            timestamp: LATEST,
            ..Default::default()
        };
        let topics = parts.chunk_by(is_same_topic).map(|parts| ListOffsetsTopic {
            name: self.model.name(parts[0].log.topic),
            partitions: parts.iter().map(ask).collect(),
        });
        let request =
            ListOffsetsRequest { replica_id: -1, topics: topics.collect(), ..Default::default() };
        link.connection.send(pick(rng, &[5, 9]), &request);
        Awaited::Listing(parts)
    }

    /// Gives the parts that were appended, each with its base offset.
    fn check_outcomes<'a>(
        &self,
        brokers: &impl Brokers,
        parts: &'a [Part],
        by_id: bool,
        reply: ProduceResponse,
    ) -> Vec<(&'a Part, i64)> {
        let topics = reply.responses.iter();
        let outcomes =
            topics.flat_map(|topic| topic.partition_responses.iter().map(move |it| (topic, it)));
        assert_eq!(outcomes.clone().count(), parts.len(), "a produce was answered with {reply:?}");
        let mut appended = Vec::new();
        for (part, (topic, outcome)) in parts.iter().zip(outcomes) {
            let is_named =
                self.model.is_named(part.log.topic, by_id, (&topic.name, topic.topic_id));
            assert!(
                is_named && outcome.index == part.log.partition,
                "{:?} got {topic:?}",
                part.log
            );
            if part.has_succeeded(brokers, outcome.error_code) {
                appended.push((part, outcome.base_offset));
            }
        }
        reach(Mark::ProducesAnswered);
        count(Mark::ProducesWithMixedOutcomes, (1..parts.len()).contains(&appended.len()).into());
        appended
    }

    fn check_listing(
        &self,
        brokers: &impl Brokers,
        parts: &[Part],
        reply: ListOffsetsResponse,
        ends: &mut Ends,
    ) {
        let answers = reply
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
        assert_eq!(answers.clone().count(), parts.len(), "ListOffsets was answered with {reply:?}");
        for (part @ Part { log, .. }, (topic, answer)) in parts.iter().zip(answers) {
            let named = (&topic.name, answer.partition_index);
            assert_eq!(named, (&self.model.name(log.topic), log.partition));
            if part.has_succeeded(brokers, answer.error_code)
                && let Some((end, witness)) = ends.insert(*log, (answer.offset, Witness::Listing))
            {
                let latest = answer.offset;
                assert!(
                    latest >= end,
                    "{named:?} ends at {latest}, after a {witness:?} showed {end}"
                );
                count(Mark::ListingsBehindProduces, u64::from(witness == Witness::Produce));
            }
        }
    }
}

impl Part {
    /// Fails the run if the code is not one that this part may get.
    fn has_succeeded(&self, brokers: &impl Brokers, code: ErrorCode) -> bool {
        let is_in_order = match self.refusal {
            Some(refusal) => code == refusal,
            None => code.is_ok() || brokers.explains(code),
        };
        assert!(is_in_order, "{:?} got {code}, where {:?} was due", self.log, self.refusal);
        code.is_ok()
    }
}

fn is_same_topic(one: &Part, other: &Part) -> bool {
    one.log.topic == other.log.topic
}

fn note_acknowledged(
    brokers: &impl Brokers,
    Part { log, records, .. }: &Part,
    base: i64,
    ends: &mut Ends,
) {
    let end = base + records.clone().count() as i64;
    if let Some((earlier, witness)) = ends.insert(*log, (end, Witness::Produce)) {
        assert!(
            base >= earlier,
            "{log:?} took a batch at {base}, after a {witness:?} showed {earlier}"
        );
        count(Mark::PipelinedBatchesOrdered, u64::from(witness == Witness::Produce));
        count(Mark::ProducesBehindListings, u64::from(witness == Witness::Listing));
    }
    for (offset, record) in (base..).zip(records.clone()) {
        brokers.history().of(*log).note(offset, record);
    }
}
