//! Admin calls for topics. Those that change a topic return once metadata shows the change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::client::{ClientError, Cluster, Result, Topic, check};
use crate::protocol::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use crate::protocol::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use crate::protocol::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use crate::protocol::metadata::{MetadataRequest, MetadataResponse};
use crate::protocol::{ApiKey, ErrorCode};

const TOPIC_RESOURCE: i8 = 2;
const SOURCE_TOPIC: i8 = 1;
const OPERATION_SET: i8 = 0;
const OPERATION_DELETE: i8 = 1;
/// Kafka answers alike whether it is creating a topic or never will, so only time can tell.
const AUTO_CREATE_WAIT: Duration = Duration::from_secs(2);

/// One of a topic's settings, as a broker describes it.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    /// Whether it is set on the topic, and not inherited.
    pub is_override: bool,
}

/// Lists, creates, alters and deletes topics.
pub struct TopicAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> TopicAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// Every topic, in the order of their names.
    pub fn list(&mut self) -> Result<Vec<Topic>> {
        self.topics_from(|cluster| cluster.metadata(None, false))
    }

    /// The same, no older than the controller's last answer.
    pub fn list_at_controller(&mut self) -> Result<Vec<Topic>> {
        let request = MetadataRequest { topics: None, ..Default::default() };
        self.topics_from(|cluster| cluster.call_controller(&request))
    }

    fn topics_from(
        &mut self,
        ask: impl Fn(&mut Cluster) -> Result<MetadataResponse>,
    ) -> Result<Vec<Topic>> {
        let mut topics: Vec<Topic> = self.cluster.retry(|cluster| {
            let listed = ask(cluster)?.topics.into_iter();
            let topics = listed.map(Topic::from_metadata);
            topics.filter(|topic| !matches!(topic, Err(ClientError::NoTopic(_)))).collect()
        })?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// `None` leaves a number to the broker, which needs Kafka 2.4 or later.
    pub fn create(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        settings: &[(String, String)],
    ) -> Result<Arc<Topic>> {
        self.create_from(name, (partitions, replication_factor), settings, None)
    }

    /// The same for a topic whose records may be in the cluster's object store already.
    pub fn create_from(
        &mut self,
        name: &str,
        (partitions, replication_factor): (Option<i32>, Option<i16>),
        settings: &[(String, String)],
        restoration: Option<crate::protocol::remote::Restoration>,
    ) -> Result<Arc<Topic>> {
        let configs = settings.iter().map(|(name, value)| CreatableTopicConfig {
            name: name.as_str().into(),
            value: Some(value.as_str().into()),
        });
        let topics = vec![CreatableTopic {
            name: name.into(),
            num_partitions: partitions.unwrap_or(-1),
            replication_factor: replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: configs.collect(),
        }];
        let timeout_ms = self.cluster.broker_timeout_ms();
        let request = CreateTopicsRequest { topics, timeout_ms, validate_only: false, restoration };
        self.cluster.retry(|cluster| {
            let result = cluster.call_controller(&request)?.topics.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::CreateTopics))?;
            check(result.error_code, result.error_message.as_deref())
        })?;
        self.await_partitions(name, partitions.unwrap_or(1))
    }

    /// Has the broker create a topic with its defaults, if its settings allow that.
    pub fn auto_create(&mut self, name: &str) -> Result<Arc<Topic>> {
        self.cluster.retry(|cluster| cluster.metadata(Some(&[name]), true))?;
        let deadline = Instant::now() + AUTO_CREATE_WAIT;
        loop {
            match self.cluster.topic(name) {
                Err(ClientError::NoTopic(_)) if Instant::now() < deadline => {
                    self.cluster.pause(AUTO_CREATE_WAIT / 40)?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Raises a topic's partition count to `count`.
    pub fn add_partitions(&mut self, name: &str, count: i32) -> Result<Arc<Topic>> {
        let request = CreatePartitionsRequest {
            topics: vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }],
            timeout_ms: self.cluster.broker_timeout_ms(),
            validate_only: false,
        };
        self.cluster.retry(|cluster| {
            let result = cluster.call_controller(&request)?.results.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::CreatePartitions))?;
            check_topic(name, result.error_code, result.error_message.as_deref())
        })?;
        self.await_partitions(name, count)
    }

    pub fn delete(&mut self, name: &str) -> Result<()> {
        let doomed = self.cluster.topic(name)?.id;
        let request = DeleteTopicsRequest {
            topics: vec![DeleteTopicState { name: Some(name.into()), ..Default::default() }],
            topic_names: vec![name.into()],
            timeout_ms: self.cluster.broker_timeout_ms(),
        };
        self.cluster.retry(|cluster| {
            let result = cluster.call_controller(&request)?.responses.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::DeleteTopics))?;
            check_topic(name, result.error_code, result.error_message.as_deref())
        })?;
        self.cluster.retry(|cluster| match cluster.topic(name) {
            Ok(topic) if topic.id == doomed => Err(not_yet_visible()),
            Ok(_) | Err(ClientError::NoTopic(_)) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Every setting of a topic, in the order of their names.
    pub fn settings(&mut self, name: &str) -> Result<Vec<Setting>> {
        let resources = vec![DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.into(),
            configuration_keys: None,
        }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let mut configs = self.cluster.retry(|cluster| {
            let result = cluster.call_any(&request)?.results.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::DescribeConfigs))?;
            check_topic(name, result.error_code, result.error_message.as_deref())?;
            Ok(result.configs)
        })?;
        configs.sort_by(|a, b| a.name.cmp(&b.name));
        let settings = configs.into_iter().map(|config| Setting {
            name: config.name.to_string(),
            value: config.value.map(|value| value.to_string()),
            is_override: match config.config_source {
                // Version 0 has no source.
                -1 => !config.is_default,
                source => source == SOURCE_TOPIC,
            },
        });
        Ok(settings.collect())
    }

    /// Sets each setting that has a value and resets each that has none, all or nothing.
    pub fn alter(&mut self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let configs = changes.iter().map(|&(name, value)| AlterableConfig {
            name: name.into(),
            config_operation: if value.is_some() { OPERATION_SET } else { OPERATION_DELETE },
            value: value.map(Into::into),
        });
        let resources = vec![AlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.into(),
            configs: configs.collect(),
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        self.cluster.retry(|cluster| {
            let result = cluster.call_controller(&request)?.responses.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::IncrementalAlterConfigs))?;
            check_topic(name, result.error_code, result.error_message.as_deref())
        })
    }

    fn await_partitions(&mut self, name: &str, count: i32) -> Result<Arc<Topic>> {
        self.cluster.retry(|cluster| match cluster.topic(name) {
            Ok(topic) if topic.partition_count() >= count => {
                topic.by_leader(0..topic.partition_count())?;
                Ok(topic)
            }
            Ok(_) | Err(ClientError::NoTopic(_)) => Err(not_yet_visible()),
            Err(error) => Err(error),
        })
    }
}

/// As `check`, but an unknown topic is final: to an admin call it is no matter of a stale view.
fn check_topic(name: &str, code: ErrorCode, message: Option<&str>) -> Result<()> {
    if code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
        return Err(ClientError::NoTopic(name.to_owned()));
    }
    check(code, message)
}

pub(super) fn not_yet_visible() -> ClientError {
    let message = "the change was accepted, but metadata does not show it yet".to_owned();
    ClientError::Refused { code: ErrorCode::REQUEST_TIMED_OUT, message }
}
