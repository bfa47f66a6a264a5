//! Clients that create, change and delete topics, and that commit a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corelog::config::TopicConfig;
use corelog::group::Context;
use corelog::metadata::{Image, OFFSETS_TOPIC};
use corelog::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use corelog::protocol::delete_topics::DeleteTopicsRequest;
use corelog::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use corelog::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use corelog::protocol::offset_fetch::OffsetFetchRequestGroup;
use corelog::protocol::peer::AutoCreateRequest;
use corelog::protocol::{ErrorCode, Uuid};
use corelog::shard::{ControllerRequest, CoordinatorAccess};
use fastrand::Rng;

use crate::single::machine::Machine;
use crate::single::marks::{Mark, reach};
use crate::single::plan::TopicPlan;

/// What the broker has acknowledged about topics.
#[derive(Default)]
pub struct Topics {
    /// Each with its settings, unless a change to them has gone unanswered.
    created: BTreeMap<Uuid, Option<Arc<TopicConfig>>>,
    deleted: BTreeSet<Uuid>,
}

impl Topics {
    pub fn must_exist(&self, id: Uuid) -> bool {
        self.created.contains_key(&id)
    }

    /// Checks the image that a start has recovered, which settles every unanswered change.
    pub fn recover(&mut self, image: &Image) {
        for (id, config) in &self.created {
            let topic = image.topic_by_id(*id).unwrap_or_else(|| panic!("topic {id} is lost"));
            assert!(config.as_ref().is_none_or(|config| *config == topic.config), "{id} changed");
        }
        for topic in image.topics() {
            assert!(!self.deleted.contains(&topic.id), "the deleted topic {} is back", topic.name);
            self.created.insert(topic.id, Some(topic.config.clone()));
        }
    }
}

/// Whether the change was acknowledged.
async fn change<Q: ControllerRequest>(
    machine: &Machine,
    rng: &mut Rng,
    question: Q,
    code: fn(Q::Answer) -> ErrorCode,
) -> bool {
    let (answer, stored) = machine.any_shard(rng).controller().forward(question, 5).await;
    let code = code(answer);
    let acknowledged = code == ErrorCode::NONE && stored.is_ok();
    assert!(acknowledged || machine.is_troubled(), "a change was refused: {code}, {stored:?}");
    acknowledged
}

fn note_settings(machine: &Machine, name: &str) {
    let topic = machine.process.shards[0].image().topic(name).expect("it was acknowledged").clone();
    machine.model.borrow_mut().topics.created.insert(topic.id, Some(topic.config.clone()));
}

pub async fn create_missing_topics(machine: &Machine, rng: &mut Rng) {
    for topic in &machine.plan.topics {
        if machine.process.shards[0].image().topic(&topic.name).is_none() {
            create(machine, topic, rng).await;
        }
    }
    if machine.process.shards[0].image().topic(OFFSETS_TOPIC).is_none() {
        let request = AutoCreateRequest { names: vec![OFFSETS_TOPIC.into()], internal: true };
        change(machine, rng, request, |refused| {
            refused.topics.first().map(|it| it.error_code).unwrap_or_default()
        })
        .await;
    }
}

async fn create(machine: &Machine, topic: &TopicPlan, rng: &mut Rng) {
    let config = |(name, value): (&str, String)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let topics = vec![CreatableTopic {
        name: topic.name.as_str().into(),
        num_partitions: rng.i32(1..=3),
        replication_factor: 1,
        assignments: Vec::new(),
        configs: machine.plan.topic_settings(topic, rng).into_iter().map(config).collect(),
    }];
    let request = CreateTopicsRequest { topics, ..Default::default() };
    let created = change(machine, rng, request, |response| response.topics[0].error_code);
    if created.await {
        note_settings(machine, &topic.name);
    }
}

pub async fn administer(machine: &Machine, rng: &mut Rng) {
    let index = rng.usize(..machine.plan.topics.len());
    let topic = &machine.plan.topics[index];
    match machine.process.shards[0].image().topic(&topic.name) {
        Some(known) if index > 0 && rng.bool() => delete(machine, (topic, known.id), rng).await,
        Some(known) => alter(machine, (topic, known.id), rng).await,
        None => {}
    }
    create_missing_topics(machine, rng).await;
}

async fn delete(machine: &Machine, (topic, id): (&TopicPlan, Uuid), rng: &mut Rng) {
    tracing::debug!("deleting {}", topic.name);
    machine.model.borrow_mut().topics.created.remove(&id);
    let topic_names = vec![topic.name.as_str().into()];
    let request = DeleteTopicsRequest { topic_names, ..Default::default() };
    let deleted = change(machine, rng, request, |response| response.responses[0].error_code);
    if deleted.await {
        machine.model.borrow_mut().topics.deleted.insert(id);
        reach(Mark::TopicsDeleted);
    }
}

async fn alter(machine: &Machine, (topic, id): (&TopicPlan, Uuid), rng: &mut Rng) {
    machine.model.borrow_mut().topics.created.entry(id).and_modify(|config| *config = None);
    let set = |(name, value): (&str, String)| AlterableConfig {
        name: name.into(),
        config_operation: 0,
        value: Some(value.into()),
    };
    let resources = vec![AlterConfigsResource {
        resource_type: 2,
        resource_name: topic.name.as_str().into(),
        configs: machine.plan.topic_settings(topic, rng).into_iter().map(set).collect(),
    }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    let version = machine.process.shards[0].image().version();
    let altered = change(machine, rng, request, |response| response.responses[0].error_code);
    // A change that changes nothing does not settle an earlier one that went unanswered.
    if altered.await && machine.process.shards[0].image().version() > version {
        note_settings(machine, &topic.name);
        let logs = machine.logs().into_iter().filter(|log| log.topic == id);
        for (shard, led) in logs.filter_map(|log| machine.lead(log)) {
            assert_eq!(*led.log.config(), shard.image().topic_by_id(id).unwrap().config);
        }
        reach(Mark::ConfigsChanged);
    }
}

/// A group that commits ever larger offsets, from 1.
#[derive(Clone, Copy, Default)]
pub struct Committer {
    sent: i64,
    promised: i64,
}

fn context<'a>(topics: &'a Image) -> Context<'a> {
    Context { version: 8, client_id: "simulation", client_host: "/127.0.0.1", topics }
}

/// Checks the group's offset and commits the next. Gives whether both were answered.
pub async fn commit_offset(machine: &Machine, group: usize) -> bool {
    let (group_id, name) = (format!("group{group}"), machine.plan.topics[0].name.as_str());
    let Ok((partition, core)) = machine.process.shards[0].groups().locate(&group_id) else {
        return false;
    };
    let shard = &machine.process.shards[core];
    let request = OffsetFetchRequestGroup {
        group_id: group_id.as_str().into(),
        topics: None,
        ..Default::default()
    };
    let fetch = move |turn: &mut CoordinatorAccess<'_>| {
        turn.coordinator.handle_offset_fetch_group(&request, context(turn.topics))
    };
    let Ok(fetched) = shard.groups().coordinate(partition, fetch).await else { return false };
    let stored = fetched.topics.first().map_or(0, |topic| topic.partitions[0].committed_offset);
    let Committer { sent, promised } = machine.model.borrow().committers[group];
    assert!((promised..=sent).contains(&stored), "{group_id} is at {stored}, not {promised}");
    let committed_offset = sent + 1;
    machine.model.borrow_mut().committers[group] =
        Committer { sent: committed_offset, promised: stored };

    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics =
        vec![OffsetCommitRequestTopic { name: name.into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: group_id.into(), topics, ..Default::default() };
    let commit = move |turn: &mut CoordinatorAccess<'_>| {
        let response =
            turn.coordinator.handle_offset_commit(&request, context(turn.topics), turn.now);
        response.topics[0].partitions[0].error_code
    };
    let answer = shard.groups().coordinate(partition, commit).await;
    if answer == Ok(ErrorCode::NONE) {
        machine.model.borrow_mut().committers[group].promised = committed_offset;
        reach(Mark::OffsetsCommitted);
    }
    // The least memory that a core is given holds only one group.
    matches!(answer, Ok(ErrorCode::NONE | ErrorCode::INVALID_COMMIT_OFFSET_SIZE))
}
