//! Keeps a deposed leader from telling a producer that its batch is out of order.
//!
//! The new leader may have that batch, and the producer would write it again under a new epoch. So
//! a leader says so only when it has made sure that it still leads.

use std::rc::Rc;

use super::validation::refuse;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::protocol::produce::TopicProduceResponse;
use crate::shard::{Shard, Ticket};

const DOUBTED: ErrorCode = ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER;

/// What a node knew before it appended a request's batches.
pub struct SequenceDoubt {
    before: Rc<Image>,
    /// Taken so early, it lets requests that arrive together share a round of the barrier.
    ticket: Ticket,
}

impl SequenceDoubt {
    /// Call it before the appends.
    pub fn new(shard: &Shard) -> Self {
        Self { before: shard.image(), ticket: shard.barrier().ticket() }
    }

    /// Whether [`Self::settle`] has anything to do.
    pub fn concerns(&self, responses: &[TopicProduceResponse]) -> bool {
        let mut answers = responses.iter().flat_map(|topic| &topic.partition_responses);
        self.before.members().len() > 1 && answers.any(|it| it.error_code == DOUBTED)
    }

    /// Sends the client to look for the leader, unless this node has led since before the appends.
    pub async fn settle(&self, shard: &Shard, responses: &mut [TopicProduceResponse]) {
        let current = shard.barrier().image_since(self.ticket).await;
        for TopicProduceResponse { name, topic_id, partition_responses, .. } in responses {
            for answer in partition_responses.iter_mut().filter(|it| it.error_code == DOUBTED) {
                let led_epoch = |image: &Image| {
                    let topic = image.topic(name).or(image.topic_by_id(*topic_id))?;
                    let partition = topic.partition(answer.index)?;
                    (partition.leader == shard.node_id()).then_some(partition.leader_epoch)
                };
                let epoch = current.as_deref().and_then(led_epoch);
                if epoch.is_none() || epoch != led_epoch(&self.before) {
                    let message = "This broker cannot tell whether it still leads the partition.";
                    refuse(answer, ErrorCode::NOT_LEADER_OR_FOLLOWER, message);
                }
            }
        }
    }
}
