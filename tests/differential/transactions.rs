//! The life of one transactional id, as a single step with a topic and a group of its own. It keeps
//! to one generation of the protocol, and waits for the markers after each request.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use corelog::protocol::add_offsets_to_txn::AddOffsetsToTxnRequest;
use corelog::protocol::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};
use corelog::protocol::create_topics::CreateTopicsRequest;
use corelog::protocol::describe_producers::{DescribeProducersRequest, TopicRequest};
use corelog::protocol::describe_transactions::DescribeTransactionsRequest;
use corelog::protocol::end_txn::EndTxnRequest;
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::find_coordinator::FindCoordinatorRequest;
use corelog::protocol::init_producer_id::InitProducerIdRequest;
use corelog::protocol::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use corelog::protocol::list_transactions::ListTransactionsRequest;
use corelog::protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use corelog::protocol::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use corelog::protocol::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use corelog::protocol::{ApiKey, Str, Uuid};
use corelog::record::{BatchBuilder, Compression};

use crate::connection::wait_until;
use crate::session::Session;
use crate::topics::TIMEOUT_MS;
use crate::{batches, topics};

/// Longer than a seed runs.
const TRANSACTION_TIMEOUT_MS: i32 = 600_000;

#[derive(Default)]
struct Life {
    /// Of the transactional id, the topic and the group. No other step lists it.
    name: Str,
    topic_id: Uuid,
    /// Whether the producer follows `transaction.version` 2.
    is_new: bool,
    producer: (i64, i16),
    sequences: BTreeMap<i32, i32>,
}

pub fn live(session: &mut Session) {
    let name = format!("life-{}", session.random.u32(..));
    let name = Str::from(format!("txn-{}", session.name(&name)));
    let mut life = Life { name, is_new: session.one_in(2), ..Life::default() };
    life.prepare(session);
    for _ in 0..60 {
        match session.random.usize(..28) {
            0 | 1 => life.init(session),
            2..5 if !life.is_new => life.add_partitions(session),
            5 | 6 if !life.is_new => life.add_offsets(session),
            2..12 => life.produce(session),
            12..14 => life.commit_offsets(session),
            14..19 => life.end(session),
            19..22 => life.fetch(session),
            22 => life.list_offsets(session),
            23 | 24 => life.fetch_offsets(session),
            _ => life.describe(session),
        }
        wait_until("the markers", || !life.state(session).starts_with("Prepare"));
    }
    life.abort_by_hand(session);
    life.fetch(session);
}

impl Life {
    fn prepare(&mut self, session: &mut Session) {
        let topics = vec![topics::plain(self.name.clone(), 2)];
        let creation = CreateTopicsRequest {
            topics,
            timeout_ms: TIMEOUT_MS,
            validate_only: false,
            restoration: None,
        };
        self.topic_id = session.connection.call(7, &creation).topics[0].topic_id;
        session.alias(&self.topic_id.to_string());
        wait_until("the topic", || {
            let response = session.connection.call(7, &self.offsets_request(0, -1));
            response.topics[0].partitions.iter().all(|it| it.error_code.is_ok())
        });
        let find =
            FindCoordinatorRequest { key: self.name.clone(), key_type: 1, ..Default::default() };
        wait_until("the coordinator", || {
            session.connection.call(3, &find).error_code.is_ok()
                && session
                    .connection
                    .call(0, &ListTransactionsRequest::default())
                    .error_code
                    .is_ok()
        });
        self.send_init(session, &self.init_request());
    }

    fn state(&self, session: &mut Session) -> Str {
        let request = DescribeTransactionsRequest { transactional_ids: vec![self.name.clone()] };
        session.connection.call(0, &request).transaction_states.remove(0).transaction_state
    }

    fn version(
        &self,
        session: &mut Session,
        old: RangeInclusive<i16>,
        new: RangeInclusive<i16>,
    ) -> i16 {
        session.random.i16(if self.is_new { new } else { old })
    }

    /// A transactional id, producer id and epoch that are usually the producer's own.
    fn sender(&self, session: &mut Session) -> (Str, i64, i16) {
        let (name, (id, epoch)) = (self.name.clone(), self.producer);
        let odd = [
            (name.clone(), id, (epoch - 1).max(0)),
            (name.clone(), id, (epoch - 2).max(0)),
            (name.clone(), id + 1_000_000, epoch),
            (format!("{name}-absent").into(), id + 1_000_000, epoch),
        ];
        session.mostly((name, id, epoch), &odd)
    }

    /// Each broker has ids of its own.
    fn mask(&self, producer_id: &mut i64) {
        if *producer_id == self.producer.0 {
            *producer_id = 7;
        }
    }

    fn adopt(&mut self, producer: (i64, i16)) {
        if producer.0 >= 0 && std::mem::replace(&mut self.producer, producer) != producer {
            self.sequences.clear();
        }
    }

    fn init_request(&self) -> InitProducerIdRequest {
        let (transactional_id, transaction_timeout_ms) =
            (Some(self.name.clone()), TRANSACTION_TIMEOUT_MS);
        InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() }
    }

    fn init(&mut self, session: &mut Session) {
        let mut request = self.init_request();
        request.transaction_timeout_ms = session.mostly(TRANSACTION_TIMEOUT_MS, &[0, 900_001]);
        let (_, id, epoch) = self.sender(session);
        // Kafka lets a producer with an old epoch abort the transaction of the current one.
        if session.one_in(2) && ((id, epoch) == self.producer || &*self.state(session) != "Ongoing")
        {
            (request.producer_id, request.producer_epoch) = (id, epoch);
        }
        self.send_init(session, &request);
    }

    /// Kafka has the client try again where corelog waits.
    fn send_init(&mut self, session: &mut Session, request: &InitProducerIdRequest) {
        let (version, mut response) = (session.version(ApiKey::InitProducerId), Default::default());
        wait_until("a producer id", || {
            response = session.connection.call(version, request);
            !response.error_code.is_retriable()
        });
        self.adopt((response.producer_id, response.producer_epoch));
        self.mask(&mut response.producer_id);
        session.record(version, request, &response);
    }

    fn add_partitions(&self, session: &mut Session) {
        let (name, id, epoch) = self.sender(session);
        let partitions = session.distinct(1..=3, |session| {
            let usual = session.random.i32(0..2);
            session.mostly(usual, &[2])
        });
        let mut topics = vec![AddPartitionsToTxnTopic { name: self.name.clone(), partitions }];
        if session.one_in(10) {
            topics.push(AddPartitionsToTxnTopic {
                name: "__transaction_state".into(),
                partitions: vec![0],
            });
        }
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: name,
            v3_and_below_producer_id: id,
            v3_and_below_producer_epoch: epoch,
            v3_and_below_topics: topics,
            ..Default::default()
        };
        session.exchange(&request);
    }

    fn add_offsets(&self, session: &mut Session) {
        let (transactional_id, producer_id, producer_epoch) = self.sender(session);
        let group_id = self.name.clone();
        session.exchange(&AddOffsetsToTxnRequest {
            transactional_id,
            producer_id,
            producer_epoch,
            group_id,
        });
    }

    fn produce(&mut self, session: &mut Session) {
        let ((name, id, epoch), index) = (self.sender(session), session.random.i32(0..2));
        let next = self.sequences.get(&index).copied().unwrap_or(0);
        let sequence = if next > 0 { session.mostly(next, &[next - 1, next + 1]) } else { next };
        let mut batch =
            BatchBuilder::new(Compression::None).producer(id, epoch, sequence).transactional();
        batch.push(batches::any_time(session), None, Some(b"value"), &[]);
        let partition_data =
            vec![PartitionProduceData { index, records: Some(batches::sealed(batch.finish())) }];
        let request = ProduceRequest {
            transactional_id: Some(name).filter(|_| !session.one_in(30)),
            acks: -1,
            timeout_ms: TIMEOUT_MS,
            topic_data: vec![TopicProduceData {
                name: self.name.clone(),
                topic_id: self.topic_id,
                partition_data,
            }],
        };
        let version = self.version(session, 3..=11, 12..=13);
        session.exchange_with(version, &request, |_, response| {
            let answer = &response.responses[0].partition_responses[0];
            if answer.error_code.is_ok() && sequence == next {
                self.sequences.insert(index, next + 1);
            }
            (answer.error_code, answer.base_offset)
        });
    }

    fn commit_offsets(&self, session: &mut Session) {
        let (transactional_id, producer_id, producer_epoch) = self.sender(session);
        let partitions =
            [session.random.i32(0..2), 2].map(|partition_index| TxnOffsetCommitRequestPartition {
                partition_index,
                committed_offset: session.random.i64(0..100),
                committed_leader_epoch: session.pick(&[-1, 0]),
                committed_metadata: session.pick(&[None, Some("note".into())]),
            });
        let partitions = partitions[..session.random.usize(1..=2)].to_vec();
        let request = TxnOffsetCommitRequest {
            transactional_id,
            group_id: self.name.clone(),
            producer_id,
            producer_epoch,
            generation_id: session.mostly(-1, &[1]),
            member_id: session.mostly("".into(), &["stranger".into()]),
            group_instance_id: None,
            topics: vec![TxnOffsetCommitRequestTopic {
                name: self.name.clone(),
                topic_id: self.topic_id,
                partitions,
            }],
        };
        let version = self.version(session, 0..=4, 5..=6);
        session.exchange_with(version, &request, |_, response| response);
    }

    fn end(&mut self, session: &mut Session) {
        let (transactional_id, producer_id, producer_epoch) = self.sender(session);
        let request = EndTxnRequest {
            transactional_id,
            producer_id,
            producer_epoch,
            committed: session.one_in(2),
        };
        let version = self.version(session, 0..=4, 5..=5);
        session.exchange_with(version, &request, |_, mut response| {
            self.adopt((response.producer_id, response.producer_epoch));
            self.mask(&mut response.producer_id);
            response
        });
    }

    fn abort_by_hand(&self, session: &mut Session) {
        let (producer_id, epoch) = self.producer;
        let marker = WritableTxnMarker {
            producer_id,
            producer_epoch: epoch,
            topics: vec![WritableTxnMarkerTopic {
                name: self.name.clone(),
                partition_indexes: vec![0, 1, 2],
            }],
            ..Default::default()
        };
        let version = session.version(ApiKey::WriteTxnMarkers);
        session.exchange_with(
            version,
            &WriteTxnMarkersRequest { markers: vec![marker] },
            |_, mut it| it.markers.remove(0).topics,
        );
    }

    fn fetch(&self, session: &mut Session) {
        let partitions = [0, 1].map(|partition| FetchPartition {
            partition,
            fetch_offset: session.pick(&[0, 0, 1, 3, 6]),
            partition_max_bytes: 1 << 20,
            ..Default::default()
        });
        let topics = vec![FetchTopic {
            topic: self.name.clone(),
            topic_id: self.topic_id,
            partitions: partitions.into(),
        }];
        let request = FetchRequest {
            topics,
            isolation_level: session.pick(&[0, 1, 1]),
            ..Default::default()
        };
        let version = session.version(ApiKey::Fetch);
        session.exchange_with(version, &request, |_, response| {
            let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
            Vec::from_iter(partitions.map(|mut data| {
                let mut batches = batches::take(&mut data.records);
                batches.iter_mut().for_each(|batch| self.mask(&mut batch.header.producer_id));
                data.aborted_transactions.take_if(|_| batches.is_empty());
                let aborted = data.aborted_transactions.iter_mut().flatten();
                aborted.for_each(|aborted| self.mask(&mut aborted.producer_id));
                (data, Vec::from_iter(batches.into_iter().map(batches::view)))
            }))
        });
    }

    fn offsets_request(&self, isolation_level: i8, timestamp: i64) -> ListOffsetsRequest {
        let partitions = [0, 1].map(|partition_index| ListOffsetsPartition {
            partition_index,
            timestamp,
            ..Default::default()
        });
        let topics =
            vec![ListOffsetsTopic { name: self.name.clone(), partitions: partitions.into() }];
        ListOffsetsRequest { replica_id: -1, isolation_level, topics, timeout_ms: TIMEOUT_MS }
    }

    fn list_offsets(&self, session: &mut Session) {
        let time = batches::any_time(session);
        let request = self.offsets_request(session.pick(&[0, 1, 1]), session.pick(&[-1, time]));
        session.exchange(&request);
    }

    fn fetch_offsets(&self, session: &mut Session) {
        let topics = vec![OffsetFetchRequestTopic {
            name: self.name.clone(),
            partition_indexes: vec![0, 1],
        }];
        let request = OffsetFetchRequest {
            group_id: self.name.clone(),
            topics: Some(topics).filter(|_| !session.one_in(3)),
            require_stable: !session.one_in(3),
            ..Default::default()
        };
        // Kafka may list a topic that has no partitions to show.
        session.exchange_with(7, &request, |_, it| {
            (it.error_code, Vec::from_iter(it.topics.into_iter().flat_map(|it| it.partitions)))
        });
    }

    fn describe(&self, session: &mut Session) {
        let transactional_ids =
            vec![self.name.clone(), format!("{}-absent", self.name).into(), "".into()];
        session.exchange_with(
            0,
            &DescribeTransactionsRequest { transactional_ids },
            |_, mut it| {
                let found = it.transaction_states.iter_mut().filter(|it| it.error_code.is_ok());
                found.for_each(|it| self.mask(&mut it.producer_id));
                it
            },
        );
        let topics = vec![TopicRequest { name: self.name.clone(), partition_indexes: vec![0, 1] }];
        session.exchange_with(0, &DescribeProducersRequest { topics }, |_, mut it| {
            let producers =
                it.topics[0].partitions.iter_mut().flat_map(|it| &mut it.active_producers);
            producers.for_each(|it| self.mask(&mut it.producer_id));
            it
        });
        let states = ["Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Dead", "ongoing"];
        let request = ListTransactionsRequest {
            state_filters: session.distinct(0..=2, |session| session.pick(&states).into()),
            producer_id_filters: session.pick(&[vec![], vec![self.producer.0], vec![-5]]),
            duration_filter: session.pick(&[-1, -1, 3_600_000]),
            transactional_id_pattern: session
                .mostly(None, &["txn-.*", "txn", "", "("].map(|it| Some(it.into()))),
        };
        let version = session.version(ApiKey::ListTransactions);
        session.exchange_with(version, &request, |_, mut response| {
            response.transaction_states.retain(|it| it.transactional_id == self.name);
            response.transaction_states.iter_mut().for_each(|it| self.mask(&mut it.producer_id));
            response
        });
    }
}
