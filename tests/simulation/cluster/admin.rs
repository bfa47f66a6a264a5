//! Requests of administrators, which go to any broker.

use std::rc::Rc;

use corelog::protocol::ErrorCode;
use corelog::protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use corelog::protocol::alter_replica_log_dirs::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use corelog::protocol::balance::action;
use corelog::protocol::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use corelog::protocol::delete_topics::DeleteTopicsRequest;
use corelog::protocol::elect_leaders::ElectLeadersRequest;
use corelog::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use corelog::protocol::peer::{AutoCreateRequest, TransferRequest};
use corelog::record::Offset;
use corelog::shard::ControllerRequest;
use corelog::storage::LogId;
use fastrand::Rng;

use crate::cluster::marks::{Mark, count};
use crate::cluster::world::World;

pub const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

/// The answer, if it is known to be committed.
async fn ask<Q: ControllerRequest>(
    world: &Rc<World>,
    question: Q,
    version: i16,
) -> Option<Q::Answer> {
    let node = world.any_node(&mut world.rng()).id;
    let (answer, committed) = world
        .call(node, async move |_, process| {
            process.shards[0].controller().forward(question, version).await
        })
        .await?;
    committed.ok().map(|()| answer)
}

pub fn topic(name: &str, partitions: i32, settings: &[(&str, String)]) -> CreatableTopic {
    let config = |(name, value): &(&str, String)| CreatableTopicConfig {
        name: (*name).into(),
        value: Some(value.as_str().into()),
    };
    CreatableTopic {
        name: name.into(),
        num_partitions: partitions,
        replication_factor: 3,
        assignments: Vec::new(),
        configs: settings.iter().map(config).collect(),
    }
}

/// One partition on these brokers.
pub fn assigned(name: &str, replicas: &[i32], settings: &[(&str, String)]) -> CreatableTopic {
    let assignments =
        vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: replicas.to_vec() }];
    CreatableTopic { assignments, replication_factor: -1, ..topic(name, -1, settings) }
}

pub fn creation(topic: CreatableTopic) -> CreateTopicsRequest {
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

pub async fn create(world: &Rc<World>, topic: CreatableTopic) -> Option<ErrorCode> {
    Some(ask(world, creation(topic), 7).await?.topics[0].error_code)
}

/// Sets one of a topic's settings, through the first node that answers.
pub async fn alter_topic(world: &Rc<World>, name: &str, setting: (&str, &str)) -> bool {
    alter(world, 2, name, setting).await
}

pub async fn alter_broker(world: &Rc<World>, node_id: i32, setting: (&str, &str)) -> bool {
    alter(world, 4, &node_id.to_string(), setting).await
}

pub async fn alter_cluster(world: &Rc<World>, setting: (&str, &str)) -> bool {
    alter(world, 4, "", setting).await
}

pub async fn alter_group(world: &Rc<World>, name: &str, setting: (&str, &str)) -> bool {
    alter(world, 32, name, setting).await
}

async fn alter(
    world: &Rc<World>,
    resource_type: i8,
    name: &str,
    (key, value): (&str, &str),
) -> bool {
    let configs =
        vec![AlterableConfig { name: key.into(), config_operation: 0, value: Some(value.into()) }];
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name: name.into(), configs }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    let answer = world.eventually("an answer", async || ask(world, request.clone(), 1).await);
    answer.await.responses[0].error_code.is_ok()
}

pub async fn create_internal_topic(world: &Rc<World>, name: &str) {
    let request = AutoCreateRequest { names: vec![name.into()], internal: true };
    assert_eq!(ask(world, request, 0).await.expect("the cluster is whole").topics, []);
}

pub async fn delete(world: &Rc<World>, name: &str) {
    let request = DeleteTopicsRequest { topic_names: vec![name.into()], ..Default::default() };
    let deleted = ask(world, request, 5).await.is_some_and(|it| it.responses[0].error_code.is_ok());
    count(Mark::TopicsDeleted, deleted.into());
}

/// Whether it was answered, and no unclean election has been put off.
pub async fn elect_leaders(world: &Rc<World>, election_type: i8) -> bool {
    let request =
        ElectLeadersRequest { election_type, topic_partitions: None, ..Default::default() };
    ask(world, request, 2).await.is_some_and(|answer| {
        let mut results =
            answer.replica_election_results.iter().flat_map(|it| &it.partition_result);
        results.all(|it| it.error_code != ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE)
    })
}

/// No replicas call a move off.
pub async fn reassign(world: &Rc<World>, id: LogId, replicas: Option<&[i32]>) -> bool {
    let name = world.image().topic_by_id(id.topic).expect("it exists").name.clone();
    tracing::info!("== moving {name}-{} to {replicas:?}", id.partition);
    let partitions = vec![ReassignablePartition {
        partition_index: id.partition,
        replicas: replicas.map(Into::into),
    }];
    let request = AlterPartitionReassignmentsRequest {
        topics: vec![ReassignableTopic { name, partitions }],
        ..Default::default()
    };
    let moved = ask(world, request, 1)
        .await
        .is_some_and(|it| it.responses[0].partitions[0].error_code.is_ok());
    count(Mark::Reassignments, moved.into());
    moved
}

/// Sends a node's replica to one of its drives.
pub async fn transfer(world: &Rc<World>, node_id: i32, id: LogId, drive: usize) -> bool {
    let image = world.image();
    let name = image.topic_by_id(id.topic).expect("it exists").name.clone();
    let Some(directory) = image.broker(node_id).and_then(|it| it.directories.get(drive)) else {
        return false;
    };
    tracing::info!("== moving {name}-{} to {} on node {node_id}", id.partition, directory.path);
    let topics = vec![AlterReplicaLogDirTopic { name, partitions: vec![id.partition] }];
    let request = TransferRequest {
        node_id,
        dirs: vec![AlterReplicaLogDir { path: directory.path.clone(), topics }],
        is_unpinned: true,
    };
    let begun = ask(world, request, 0)
        .await
        .is_some_and(|it| it.results[0].partitions[0].error_code.is_ok());
    count(Mark::Transfers, begun.into());
    begun
}

/// Sends a node's replica to one of its cores, as its balancer might.
pub async fn move_to_core(world: &Rc<World>, node: i32, id: LogId, core: usize) -> bool {
    let moved = world.call(node, async move |_, process| {
        process.shards[0].core_mover().move_to(id, core % process.shards.len()).await
    });
    moved.await == Some(true)
}

/// Lets the balancer move every partition.
pub async fn unpin(world: &Rc<World>) {
    let request =
        AlterPartitionReassignmentsRequest { balance_action: action::UNPIN, ..Default::default() };
    ask(world, request, 1).await;
}

/// DeleteRecords, up to somewhere below the high watermark.
pub async fn delete_records(world: &Rc<World>, id: LogId, rng: &mut Rng) {
    let (Some(leader), back) = (world.rumoured_leader(id, rng), rng.i64(0..10)) else { return };
    let deleted = world.call(leader, async move |world, process| {
        let led = process.lead(id).ok()?;
        let start = led.log.high_watermark().0 - back;
        let before = world.history.borrow_mut().of(id).deleted_before;
        world.history.borrow_mut().of(id).deleted_before = before.max(start);
        led.delete_before(Offset(start.max(0))).await.ok()
    });
    count(Mark::StartsAdvanced, deleted.await.flatten().is_some().into());
}
