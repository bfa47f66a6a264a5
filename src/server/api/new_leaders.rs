//! Tells a client that has asked the wrong broker who leads now (KIP-951), which saves it a Metadata request.

use std::collections::BTreeMap;

use super::Client;
use crate::protocol::{ErrorCode, Str, Uuid, fetch, produce};

/// The leaders that one reply names, each with its host, port and rack.
struct NewLeaders<'a> {
    client: &'a Client,
    named: BTreeMap<i32, (Str, i32, Option<Str>)>,
}

impl NewLeaders<'_> {
    /// The leader and its epoch, if they would mend the error and the client can reach it.
    fn find(
        &mut self,
        code: ErrorCode,
        (name, id): (&Str, Uuid),
        index: i32,
    ) -> Option<(i32, i32)> {
        let is_elsewhere = code == ErrorCode::NOT_LEADER_OR_FOLLOWER;
        let image = (is_elsewhere || code == ErrorCode::FENCED_LEADER_EPOCH)
            .then(|| self.client.shard.image())?;
        let partition = image.topic(name).or(image.topic_by_id(id))?.partition(index)?;
        let is_stale = is_elsewhere && partition.leader == self.client.shard.node_id();
        let leader = image.broker(partition.leader).filter(|it| it.is_active() && !is_stale)?;
        let (host, port) = leader.address(&self.client.gate.name)?;
        self.named
            .entry(leader.node_id)
            .or_insert_with(|| (host.clone(), port, leader.rack.clone()));
        Some((leader.node_id, partition.leader_epoch.0))
    }
}

/// Older versions have no place for it, and leave it out.
pub fn name_in_produce(client: &Client, response: &mut produce::ProduceResponse) {
    let mut leaders = NewLeaders { client, named: BTreeMap::new() };
    for topic in &mut response.responses {
        for it in &mut topic.partition_responses {
            if let Some((leader_id, leader_epoch)) =
                leaders.find(it.error_code, (&topic.name, topic.topic_id), it.index)
            {
                it.current_leader = produce::LeaderIdAndEpoch { leader_id, leader_epoch };
            }
        }
    }
    let endpoint =
        |(node_id, (host, port, rack))| produce::NodeEndpoint { node_id, host, port, rack };
    response.node_endpoints = leaders.named.into_iter().map(endpoint).collect();
}

/// For version 16 and later, which can say where the leader is.
pub fn name_in_fetch(client: &Client, response: &mut fetch::FetchResponse) {
    let mut leaders = NewLeaders { client, named: BTreeMap::new() };
    for topic in &mut response.responses {
        for it in &mut topic.partitions {
            if let Some((leader_id, leader_epoch)) =
                leaders.find(it.error_code, (&topic.topic, topic.topic_id), it.partition_index)
            {
                it.current_leader = fetch::LeaderIdAndEpoch { leader_id, leader_epoch };
            }
        }
    }
    let endpoint =
        |(node_id, (host, port, rack))| fetch::NodeEndpoint { node_id, host, port, rack };
    response.node_endpoints = leaders.named.into_iter().map(endpoint).collect();
}
