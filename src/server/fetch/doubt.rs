//! Keeps a deposed leader from telling a consumer that its offset does not exist.
//!
//! The consumer may have that offset from the new leader, and would start again elsewhere. So a leader
//! says so only after a change to the metadata has been committed, and has left it the leader.

use super::session::Session;
use crate::protocol::ErrorCode;
use crate::shard::{Fetched, Shard};

/// Sends the client to look for the leader of each partition whose doubt cannot be lifted.
pub async fn settle(shard: &Shard, session: &Session, answers: &mut [Fetched]) {
    let is_current = shard.barrier().image_since(shard.barrier().ticket()).await.is_some();
    let image = shard.image();
    for answer in answers.iter_mut().filter(|it| it.doubted_epoch.is_some()) {
        let entry = &session.entries[answer.slot];
        let topic = image.topic(&entry.topic.0).or(image.topic_by_id(entry.topic.1));
        let partition = topic.and_then(|it| it.partition(entry.asked.partition));
        let epoch = partition.filter(|it| it.leader == shard.node_id()).map(|it| it.leader_epoch);
        if !is_current || epoch != answer.doubted_epoch {
            *answer = Fetched::error(answer.slot, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
    }
}
