//! Admin calls for very many topics at once, in as few requests as a broker allows.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::topics::not_yet_visible;
use crate::client::{ClientError, Cluster, EARLIEST, Result, Topic, check};
use crate::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use crate::protocol::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use crate::protocol::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::protocol::remote::Tiers;
use crate::protocol::{ApiKey, ErrorCode};

/// Kafka's controller refuses a request that makes more than 10,000 metadata records.
const RECORDS_PER_REQUEST: usize = 5000;

/// What each of many new topics is like.
pub struct TopicShape<'a> {
    pub partitions: u32,
    pub replication_factor: Option<i16>,
    pub settings: &'a BTreeMap<String, String>,
}

/// Finds, creates, measures and deletes many topics.
pub struct BulkAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> BulkAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// Each topic in turn, or `None` if it does not exist.
    pub fn find(&mut self, names: &[String]) -> Result<Vec<Option<Topic>>> {
        let mut found = Vec::new();
        for names in names.chunks(RECORDS_PER_REQUEST) {
            found.extend(self.cluster.retry(|cluster| look_up(cluster, names))?);
        }
        Ok(found)
    }

    /// The leaders of the first `partitions` of each topic in turn. It waits until there are all.
    pub fn leaders(&mut self, names: &[String], partitions: u32) -> Result<Vec<i32>> {
        let mut found = Vec::new();
        for names in names.chunks(RECORDS_PER_REQUEST) {
            found.extend(self.cluster.retry(|cluster| leaders(cluster, names, partitions))?);
        }
        Ok(found)
    }

    /// The same for the offset at a `timestamp` of ListOffsets.
    pub fn offsets(
        &mut self,
        names: &[String],
        partitions: u32,
        timestamp: i64,
    ) -> Result<Vec<i64>> {
        let mut found = Vec::new();
        for names in names.chunks(RECORDS_PER_REQUEST) {
            let list = |cluster: &mut Cluster| offsets(cluster, names, partitions, timestamp);
            found.extend(self.cluster.retry(list)?);
        }
        Ok(found)
    }

    /// Where the bytes are of each tiered partition that has a leader.
    pub fn tiers(&mut self, topics: &[Topic]) -> Result<Vec<Tiers>> {
        let (mut asked, mut found) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for topic in topics {
            for (leader, led) in topic.by_leader(topic.led_partitions())? {
                let wanted = |partition_index| ListOffsetsPartition {
                    partition_index,
                    timestamp: EARLIEST,
                    wants_tiers: true,
                    ..Default::default()
                };
                let partitions = led.into_iter().map(wanted).collect();
                asked
                    .entry(leader)
                    .or_default()
                    .push(ListOffsetsTopic { name: topic.name.clone(), partitions });
            }
        }
        for (leader, topics) in asked {
            let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
            let answers = self
                .cluster
                .call(leader, &request)?
                .topics
                .into_iter()
                .flat_map(|it| it.partitions);
            found.extend(answers.filter_map(|it| it.tiers));
        }
        Ok(found)
    }

    /// `made` gains each topic that may have been created, also if this fails.
    pub fn create(
        &mut self,
        names: &[String],
        shape: &TopicShape<'_>,
        made: &mut BTreeSet<String>,
    ) -> Result<()> {
        let first = shape.partitions.min(RECORDS_PER_REQUEST as u32);
        let records_each = 1 + first as usize + shape.settings.len();
        for names in names.chunks((RECORDS_PER_REQUEST / records_each).max(1)) {
            made.extend(names.iter().cloned());
            self.create_together(names, &TopicShape { partitions: first, ..*shape }, made)?;
            self.leaders(names, first)?;
            let mut count = first;
            while count < shape.partitions {
                count = shape.partitions.min(count + RECORDS_PER_REQUEST as u32);
                self.cluster.topics().add_partitions(&names[0], count as i32)?;
            }
        }
        Ok(())
    }

    fn create_together(
        &mut self,
        names: &[String],
        shape: &TopicShape<'_>,
        made: &mut BTreeSet<String>,
    ) -> Result<()> {
        let config = |(name, value): (&String, &String)| CreatableTopicConfig {
            name: name.as_str().into(),
            value: Some(value.as_str().into()),
        };
        let topic = |name: &String| CreatableTopic {
            name: name.as_str().into(),
            num_partitions: shape.partitions as i32,
            replication_factor: shape.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: shape.settings.iter().map(config).collect(),
        };
        let (topics, timeout_ms) =
            (names.iter().map(topic).collect(), self.cluster.broker_timeout_ms());
        let request = CreateTopicsRequest { topics, timeout_ms, ..Default::default() };
        let mut tries = 0;
        self.cluster.retry(|cluster| {
            tries += 1;
            let mut outcome = Ok(());
            for result in cluster.call_controller(&request)?.topics {
                let is_ours = tries > 1 && result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS;
                if !is_ours
                    && let Err(error) = check(result.error_code, result.error_message.as_deref())
                {
                    if !error.is_retriable() {
                        made.remove(&*result.name);
                    }
                    outcome = outcome.and(Err(error));
                }
            }
            outcome
        })
    }

    /// A topic that does not exist counts as deleted.
    pub fn delete(&mut self, names: &[String]) -> Result<()> {
        for names in names.chunks(RECORDS_PER_REQUEST) {
            let state = |name: &String| DeleteTopicState {
                name: Some(name.as_str().into()),
                ..Default::default()
            };
            let request = DeleteTopicsRequest {
                topics: names.iter().map(state).collect(),
                topic_names: names.iter().map(|name| name.as_str().into()).collect(),
                timeout_ms: self.cluster.broker_timeout_ms(),
            };
            self.cluster.retry(|cluster| {
                let results = cluster.call_controller(&request)?.responses;
                (results.iter())
                    .filter(|it| it.error_code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
                    .try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
            })?;
            self.cluster.retry(|cluster| {
                let is_gone = look_up(cluster, names)?.iter().all(Option::is_none);
                is_gone.then_some(()).ok_or_else(not_yet_visible)
            })?;
        }
        Ok(())
    }
}

fn look_up(cluster: &mut Cluster, names: &[String]) -> Result<Vec<Option<Topic>>> {
    let asked = Vec::from_iter(names.iter().map(String::as_str));
    let mut found = HashMap::new();
    for topic in cluster.metadata(Some(&asked), false)?.topics {
        match Topic::from_metadata(topic) {
            Ok(topic) => _ = found.insert(topic.name.to_string(), topic),
            Err(ClientError::NoTopic(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(names.iter().map(|name| found.remove(name)).collect())
}

fn leaders(cluster: &mut Cluster, names: &[String], partitions: u32) -> Result<Vec<i32>> {
    let mut leaders = Vec::new();
    for (topic, name) in look_up(cluster, names)?.into_iter().zip(names) {
        let topic = topic.filter(|it| it.partitions.len() >= partitions as usize);
        let topic = topic.ok_or_else(|| ClientError::Refused {
            code: ErrorCode::LEADER_NOT_AVAILABLE,
            message: format!("metadata does not show topic {name:?} with {partitions} partitions"),
        })?;
        for partition in 0..partitions as i32 {
            leaders.push(topic.leader(partition)?);
        }
    }
    Ok(leaders)
}

fn offsets(
    cluster: &mut Cluster,
    names: &[String],
    partitions: u32,
    timestamp: i64,
) -> Result<Vec<i64>> {
    let leaders = leaders(cluster, names, partitions)?;
    let mut asked = BTreeMap::<i32, Vec<ListOffsetsTopic>>::new();
    for (name, leaders) in names.iter().zip(leaders.chunks(partitions as usize)) {
        for (partition_index, &leader) in (0..).zip(leaders) {
            let topics = asked.entry(leader).or_default();
            if topics.last().is_none_or(|last| *last.name != **name) {
                topics
                    .push(ListOffsetsTopic { name: name.as_str().into(), partitions: Vec::new() });
            }
            let wanted = ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
            topics.last_mut().expect("one was just added").partitions.push(wanted);
        }
    }
    let mut found = HashMap::new();
    for (leader, topics) in asked {
        let timeout_ms = cluster.broker_timeout_ms();
        let request = ListOffsetsRequest { replica_id: -1, isolation_level: 0, topics, timeout_ms };
        for topic in cluster.call(leader, &request)?.topics {
            let of_topic: &mut HashMap<_, _> = found.entry(topic.name.to_string()).or_default();
            for answer in topic.partitions {
                check(answer.error_code, None)?;
                of_topic.insert(answer.partition_index, answer.offset);
            }
        }
    }
    let all = names.iter().flat_map(|name| (0..partitions as i32).map(move |index| (name, index)));
    let offsets = all.map(|(name, index)| found.get(name)?.get(&index).copied());
    offsets.collect::<Option<_>>().ok_or(ClientError::Incomplete(ApiKey::ListOffsets))
}
