//! Admin calls for a cluster's nodes, and for moving replicas between them.

use std::collections::BTreeMap;

use super::{ClientError, Cluster, Result, check};
use crate::protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::describe_cluster::DescribeClusterRequest;
use crate::protocol::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
};
use crate::protocol::describe_quorum::{self, DescribeQuorumRequest, QuorumPartition, QuorumTopic};
use crate::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use crate::protocol::list_partition_reassignments::ListPartitionReassignmentsRequest;
use crate::protocol::unregister_broker::UnregisterBrokerRequest;
use crate::protocol::{ApiKey, Nodes, Str};

const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const SUBTRACT: i8 = 3;
const CORDONED: &str = "cordoned.log.dirs";

pub struct NodeInfo {
    pub id: i32,
    pub address: String,
    pub rack: Option<String>,
    pub is_active: bool,
}

/// A partition and the replicas that it is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub topic: Str,
    pub partition: i32,
    pub replicas: Nodes,
}

impl Cluster {
    /// The cluster's id, and its nodes in order, running or not.
    pub fn nodes(&mut self) -> Result<(String, Vec<NodeInfo>)> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let mut reply = self.retry(|cluster| cluster.call_any(&request))?;
        check(reply.error_code, reply.error_message.as_deref())?;
        reply.brokers.sort_by_key(|broker| broker.broker_id);
        let nodes = reply.brokers.iter().map(|it| NodeInfo {
            id: it.broker_id,
            address: super::cluster::address(&it.host, it.port).to_string(),
            rack: it.rack.as_deref().map(str::to_owned),
            is_active: !it.is_fenced,
        });
        Ok((reply.cluster_id.to_string(), nodes.collect()))
    }

    /// The controller's view of the metadata log. It is tried only once, because the broker waits.
    pub fn quorum(&mut self) -> Result<describe_quorum::PartitionData> {
        let topic = QuorumTopic {
            topic_name: "__cluster_metadata".into(),
            partitions: vec![QuorumPartition::default()],
        };
        let mut reply = self.call_any(&DescribeQuorumRequest { topics: vec![topic] })?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let found = reply.topics.pop().and_then(|mut topic| topic.partitions.pop());
        let found = found.ok_or(ClientError::Incomplete(ApiKey::DescribeQuorum))?;
        check(found.error_code, found.error_message.as_deref()).map(|()| found)
    }

    /// The directories of a running node that get no new replicas: a list, or `*` for all.
    pub fn cordon(&mut self, node: i32) -> Result<Str> {
        let settings = self.describe_broker(node, Some(vec![CORDONED.into()]))?;
        Ok(settings.into_iter().find_map(|it| it.value).unwrap_or_default())
    }

    /// Every setting that is in force on a running node.
    pub fn broker_settings(&mut self, node: i32) -> Result<Vec<DescribeConfigsResourceResult>> {
        self.describe_broker(node, None)
    }

    fn describe_broker(
        &mut self,
        node: i32,
        configuration_keys: Option<Vec<Str>>,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let resources = vec![DescribeConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: node.to_string().into(),
            configuration_keys,
        }];
        let mut reply =
            self.call(node, &DescribeConfigsRequest { resources, ..Default::default() })?;
        let result = reply.results.pop().ok_or(ClientError::Incomplete(ApiKey::DescribeConfigs))?;
        check(result.error_code, result.error_message.as_deref()).map(|()| result.configs)
    }

    /// For one node or for all, sets each setting that has a value and resets each that has none.
    pub fn alter_brokers(
        &mut self,
        node: Option<i32>,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let configs = changes.iter().map(|&(name, value)| AlterableConfig {
            name: name.into(),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.map(Into::into),
        });
        self.edit_brokers(node, configs.collect())
    }

    pub fn set_cordon(&mut self, node: i32, directories: &str) -> Result<()> {
        self.edit_cordon(node, SET, directories)
    }

    /// Lifts a cordon of `*`, and leaves those of single directories.
    pub fn uncordon_node(&mut self, node: i32) -> Result<()> {
        self.edit_cordon(node, SUBTRACT, "*")
    }

    fn edit_cordon(&mut self, node: i32, config_operation: i8, directories: &str) -> Result<()> {
        let value = Some(directories.into());
        let configs = vec![AlterableConfig { name: CORDONED.into(), config_operation, value }];
        self.edit_brokers(Some(node), configs)
    }

    fn edit_brokers(&mut self, node: Option<i32>, configs: Vec<AlterableConfig>) -> Result<()> {
        let resources = vec![AlterConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: node.map(|node| node.to_string()).unwrap_or_default().into(),
            configs,
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        self.retry(|cluster| {
            let result = cluster.call_controller(&request)?.responses.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::IncrementalAlterConfigs))?;
            check(result.error_code, result.error_message.as_deref())
        })
    }

    /// Starts the moves, and does not wait for them.
    pub fn reassign(&mut self, moves: &[Move]) -> Result<()> {
        let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| {
            let one = |it: &Move| ReassignablePartition {
                partition_index: it.partition,
                replicas: Some(it.replicas.clone()),
            };
            ReassignableTopic {
                name: moves[0].topic.clone(),
                partitions: moves.iter().map(one).collect(),
            }
        });
        let request =
            AlterPartitionReassignmentsRequest { topics: topics.collect(), ..Default::default() };
        self.retry(|cluster| {
            let reply = cluster.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref())?;
            let mut results = reply.responses.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }

    /// The replicas that each partition on the move will end with.
    pub fn moves(&mut self) -> Result<BTreeMap<(Str, i32), Nodes>> {
        let request = ListPartitionReassignmentsRequest { topics: None, ..Default::default() };
        self.retry(|cluster| {
            let reply = cluster.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref())?;
            let moves = reply.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|it| {
                    let kept = it
                        .replicas
                        .iter()
                        .copied()
                        .filter(|node| !it.removing_replicas.contains(node));
                    ((topic.name.clone(), it.partition_index), kept.collect())
                })
            });
            Ok(moves.collect())
        })
    }

    pub fn unregister(&mut self, broker_id: i32) -> Result<()> {
        self.retry(|cluster| {
            let reply = cluster.call_controller(&UnregisterBrokerRequest { broker_id })?;
            check(reply.error_code, reply.error_message.as_deref())
        })
    }
}
