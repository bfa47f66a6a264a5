//! Admin calls for a cluster's nodes.

use crate::client::cluster::address;
use crate::client::{ClientError, Cluster, Result, check};
use crate::protocol::ApiKey;
use crate::protocol::describe_cluster::DescribeClusterRequest;
use crate::protocol::describe_quorum::{self, DescribeQuorumRequest, QuorumPartition, QuorumTopic};
use crate::protocol::unregister_broker::UnregisterBrokerRequest;

/// A registered node, running or not.
pub struct NodeInfo {
    pub id: i32,
    pub address: String,
    pub rack: Option<String>,
    pub is_active: bool,
}

/// Describes the nodes and their quorum, and unregisters a node.
pub struct NodeAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> NodeAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// The cluster's id, and its nodes in order, running or not.
    pub fn list(&mut self) -> Result<(String, Vec<NodeInfo>)> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let mut reply = self.cluster.retry(|cluster| cluster.call_any(&request))?;
        check(reply.error_code, reply.error_message.as_deref())?;
        reply.brokers.sort_by_key(|broker| broker.broker_id);
        let nodes = reply.brokers.iter().map(|it| NodeInfo {
            id: it.broker_id,
            address: address(&it.host, it.port).to_string(),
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
        let mut reply = self.cluster.call_any(&DescribeQuorumRequest { topics: vec![topic] })?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let found = reply.topics.pop().and_then(|mut topic| topic.partitions.pop());
        let found = found.ok_or(ClientError::Incomplete(ApiKey::DescribeQuorum))?;
        check(found.error_code, found.error_message.as_deref()).map(|()| found)
    }

    pub fn unregister(&mut self, broker_id: i32) -> Result<()> {
        self.cluster.retry(|cluster| {
            let reply = cluster.call_controller(&UnregisterBrokerRequest { broker_id })?;
            check(reply.error_code, reply.error_message.as_deref())
        })
    }
}
