//! Transactions on one broker. A raw client writes them, and librdkafka says what is committed.

mod flow;
mod storage;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::{
    DescribeTransactionsRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
    TransactionalId,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::groups::eager;
use crate::librdkafka::config;
use crate::support::batch::Batch;
use crate::support::{Broker, Client, LATEST, Launch, Topic, wait_for};

fn launch() -> Launch {
    eager().set("transaction.state.log.num.partitions", "2")
}

/// A producer that follows `transaction.version` 2.
pub struct Transactor {
    client: Client,
    name: TransactionalId,
    id: i64,
    epoch: i16,
    sequences: BTreeMap<(uuid::Uuid, i32), i32>,
}

impl Transactor {
    pub fn new(broker: &Broker, name: &'static str) -> Self {
        Self::with_timeout(broker, name, 600_000)
    }

    fn with_timeout(broker: &Broker, name: &'static str, timeout_ms: i32) -> Self {
        let (mut client, name) = (broker.client(), TransactionalId(name.into()));
        let find = FindCoordinatorRequest::default().with_key(name.0.clone()).with_key_type(1);
        assert_eq!(client.call_version(3, &find).error_code, 0);
        let init = InitProducerIdRequest::default().with_transactional_id(Some(name.clone()));
        let given = client.call(&init.with_transaction_timeout_ms(timeout_ms));
        assert_eq!(given.error_code, 0);
        Self {
            client,
            name,
            id: given.producer_id.0,
            epoch: given.producer_epoch,
            sequences: BTreeMap::new(),
        }
    }

    /// A produce of one record, whose key is the value's first letter.
    fn request(
        &mut self,
        topic: &Topic,
        partition: i32,
        value: &str,
    ) -> kafka_protocol::messages::ProduceRequest {
        let sequence =
            self.sequences.entry((topic.id, partition)).and_modify(|last| *last += 1).or_default();
        let mut batch = Batch::of([value.to_owned()]).by_producer(self.id, self.epoch, *sequence);
        (batch.records[0].key, batch.records[0].transactional) =
            (Some(value[..1].to_owned().into()), true);
        topic.produce([(partition, batch.encode())]).with_transactional_id(Some(self.name.clone()))
    }

    fn try_write(&mut self, topic: &Topic, value: &str) -> i16 {
        let request = self.request(topic, 0, value);
        self.client.call(&request).responses[0].partition_responses[0].error_code
    }

    #[track_caller]
    pub fn write(&mut self, topic: &Topic, value: &str) -> &mut Self {
        assert_eq!(self.try_write(topic, value), 0);
        self
    }

    fn try_end(&mut self, committed: bool) -> i16 {
        let request = EndTxnRequest::default().with_transactional_id(self.name.clone());
        let request = request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch);
        let response = self.client.call_version(5, &request.with_committed(committed));
        if response.error_code == 0 {
            (self.id, self.epoch) = (response.producer_id.0, response.producer_epoch);
            self.sequences.clear();
        }
        response.error_code
    }

    /// Returns once the markers are written.
    #[track_caller]
    pub fn end(&mut self, committed: bool) {
        assert_eq!(self.try_end(committed), 0);
        self.await_state(if committed { "CompleteCommit" } else { "CompleteAbort" });
    }

    fn await_state(&mut self, state: &str) {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()]);
        wait_for(state, || {
            let described = self.client.call_version(0, &request).transaction_states.remove(0);
            (*described.transaction_state == *state).then_some(())
        });
    }
}

fn last_stable(client: &mut Client, topic: &Topic) -> i64 {
    let request = topic.list_offsets([(0, LATEST)]).with_isolation_level(1);
    client.call(&request).topics[0].partitions[0].offset
}

/// The values of partition 0 that a reader of committed records gets before it reaches the end.
fn committed_values(broker: &Broker, topic: &Topic) -> Vec<String> {
    let settings = [
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
        ("max.partition.fetch.bytes", "50000"),
    ];
    let consumer: BaseConsumer = config(broker, &settings).create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(&topic.name, 0, Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let next = || match wait_for("the end of the log", || consumer.poll(Duration::from_millis(10)))
    {
        Err(KafkaError::PartitionEOF(_)) => None,
        message => Some(message.unwrap().payload_view::<str>().unwrap().unwrap().to_owned()),
    };
    std::iter::from_fn(next).collect()
}
