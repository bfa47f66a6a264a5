//! Kafka's range assignor, for when this client leads a group.

use std::collections::BTreeMap;

use crate::protocol::Str;
use crate::protocol::consumer::{ConsumerProtocolAssignment, TopicPartition};

pub const NAME: &str = "range";

/// Gives each of a topic's subscribers a run of its partitions, the longer runs first.
/// `subscriptions` holds each member's topics, and `counts` each topic's number of partitions.
pub fn assign(
    subscriptions: &BTreeMap<Str, Vec<Str>>,
    counts: &BTreeMap<Str, i32>,
) -> BTreeMap<Str, ConsumerProtocolAssignment> {
    let mut shares: BTreeMap<_, ConsumerProtocolAssignment> =
        subscriptions.keys().map(|member| (member.clone(), Default::default())).collect();
    for (topic, &count) in counts {
        let members =
            shares.iter_mut().filter(|(member, _)| subscriptions[*member].contains(topic));
        let members: Vec<_> = members.map(|(_, share)| share).collect();
        let (mut next, mut waiting) = (0, members.len());
        for share in members {
            let end = next + ((count - next) as usize).div_ceil(waiting) as i32;
            if end > next {
                let partitions = (next..end).collect();
                share.assigned_partitions.push(TopicPartition { topic: topic.clone(), partitions });
            }
            (next, waiting) = (end, waiting - 1);
        }
    }
    shares
}
