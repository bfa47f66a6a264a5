//! A session that names a topic must follow it to another core, when it is deleted and made again.

use bytes::BytesMut;
use corelog::config::Settings;
use corelog::io::sim::Sim;
use corelog::protocol::ErrorCode;
use corelog::protocol::delete_topics::DeleteTopicsRequest;
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use corelog::storage::LogId;
use fastrand::Rng;

use super::connection::{Connection, RELIABLE};
use super::consumer::records_of;
use super::model::{create, topic};
use crate::harness::history::{self, History, RecordId, Sent};
use crate::harness::{Launch, Process, root};

/// Gives the records with the offsets that they have in a new topic.
async fn produce(connection: &mut Connection, sent: Sent) -> Vec<(i64, RecordId)> {
    let mut bytes = BytesMut::new();
    sent.batch.write_to(&mut bytes);
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(bytes.freeze()) }];
    let topic_data =
        vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
    connection.send(12, &ProduceRequest { acks: -1, topic_data, ..Default::default() });
    let reply = connection.receive::<ProduceRequest>().await.unwrap();
    assert_eq!(reply.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
    (0..).zip(sent.records).collect()
}

/// What a fetch says of its one partition, if anything. It leaves the request ready for the next.
async fn fetch(
    connection: &mut Connection,
    request: &mut FetchRequest,
) -> Option<Result<Vec<(i64, RecordId)>, ErrorCode>> {
    connection.send(12, request);
    let reply = connection.receive::<FetchRequest>().await.unwrap();
    assert!(reply.error_code.is_ok() && reply.session_id != 0, "{reply:?}");
    (request.session_id, request.topics) = (reply.session_id, Vec::new());
    request.session_epoch += 1;
    let data = &reply.responses.first()?.partitions[0];
    Some(match data.error_code {
        ErrorCode::NONE => Ok(history::decode(records_of(data)).unwrap()),
        code => Err(code),
    })
}

async fn play(sim: &Sim, process: &Process) {
    let runtime = sim.runtime();
    let [mut writer, mut reader] =
        [(); 2].map(|()| Connection::new(process.connect(&runtime, RELIABLE).unwrap()));
    let owner = |topic| process.owner(LogId { topic, partition: 0 }).unwrap().index;
    let first_owner = owner(create(&mut writer, topic("t", 1, 1, 1)).await);
    let partitions = vec![FetchPartition { partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic: "t".into(), partitions, ..Default::default() }];
    let request = &mut FetchRequest { session_epoch: 0, topics, ..Default::default() };
    assert_eq!(fetch(&mut reader, request).await, Some(Ok(Vec::new())));
    assert_eq!(fetch(&mut reader, request).await, None);

    writer.send(5, &DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() });
    let deleted = writer.receive::<DeleteTopicsRequest>().await.unwrap();
    assert_eq!(deleted.responses[0].error_code, ErrorCode::NONE);
    let second_owner = owner(create(&mut writer, topic("t", 1, 1, 1)).await);
    assert_ne!(first_owner, second_owner);
    let sent = History::default().make_batch(None, runtime.wall_ms(), &mut Rng::with_seed(0));
    let records = produce(&mut writer, sent).await;
    assert_eq!(fetch(&mut reader, request).await, Some(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)));
    assert_eq!(fetch(&mut reader, request).await, Some(Ok(records)));
}

#[test]
fn a_session_follows_a_topic_to_its_new_core() {
    for seed in 0..4 {
        let sim = Sim::new(seed);
        let launch = Launch {
            settings: Settings { journal_max_bytes: Some(3 << 20), ..Settings::default() },
            cores: 3,
            drives: vec![(0, sim.drive(root(0)))],
            memory_bytes: 1 << 20,
            files: 64,
        };
        let process = Process::start(&sim, launch);
        sim.block_on(process.boot()).unwrap();
        sim.block_on(play(&sim, &process));
    }
}
