//! What a follower does with its leader's word on a partition: append, cut, or start again.

use std::rc::Rc;

use bytes::Bytes;

use super::ReplicaManager;
use crate::io::Chunk;
use crate::protocol::ErrorCode;
use crate::protocol::peer::PulledPartition;
use crate::record::{Batch, Batches, LeaderEpoch, Offset};
use crate::shard::replica::fetcher::{FetchHandler, Followed};
use crate::shard::replica::state::{Replica, Source};
use crate::storage::Leader;

/// What is dropped of a replica's log.
#[derive(Clone, Debug)]
pub enum Truncation {
    Cut(Offset),
    /// With the leader's producers as of there, if it has sent any.
    Restart(Offset, Bytes),
    Discard,
}

impl FetchHandler for ReplicaManager {
    /// After any error the replica is idle until a review has it follow again.
    async fn process(self: &Rc<Self>, followed: &Followed, part: PulledPartition) {
        let (replica, log) = (followed.replica(), followed.replica().log());
        let Some((epoch, _)) = replica.following() else { return };
        if let Some(theirs) = &part.diverging {
            let cut = log
                .state()
                .epochs
                .cut_point(log.state().end, (LeaderEpoch(theirs.epoch), Offset(theirs.end)));
            return self.truncate_to_follow(replica, epoch, Truncation::Cut(cut), cut);
        }
        let (start, high_watermark) = (Offset(part.start), Offset(part.high_watermark));
        match part.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE if start.0 >= 0 => {
                return self.truncate_to_follow(
                    replica,
                    epoch,
                    Truncation::Restart(start, part.producers),
                    start,
                );
            }
            ErrorCode::NOT_LEADER_OR_FOLLOWER if part.owner >= 0 => {
                replica.redirect_to(Source { core: part.owner as u32, ..followed.source() });
                self.resign(replica);
                return self.assume_role(replica);
            }
            code => {
                tracing::debug!(partition = %log, "the leader has answered {code}");
                return self.resign(replica);
            }
        }
        if Offset(part.from) != log.state().end {
            tracing::debug!(partition = %log, "the leader has sent from {}, which is not the end", part.from);
            return self.resign(replica);
        }
        let received = part.records.0.into_iter().filter_map(|chunk| match chunk {
            Chunk::Memory(bytes) => Some(bytes),
            Chunk::File(_) => None,
        });
        for batch in received.flat_map(Batches::new) {
            // The leader's log starts within this batch, which can only be stored whole.
            if let Ok(Batch { header, .. }) = &batch
                && log.state().start == log.state().end
                && (header.base_offset + 1..=header.last_offset()).contains(&log.state().end)
            {
                let producers = replica.store().producers().snapshot(log, header.base_offset).await;
                if replica.following() != Some((epoch, part.slot)) {
                    return;
                }
                self.truncate(replica, Truncation::Restart(header.base_offset, producers)).await;
                if replica.following() != Some((epoch, part.slot)) {
                    return;
                }
            }
            let appended = batch.map_err(|error| error.to_string());
            if let Err(cause) = appended.and_then(|batch| self.append(replica, batch, epoch)) {
                tracing::debug!(partition = %log, "a batch from the leader was not taken: {cause}");
                return self.resign(replica);
            }
        }
        followed.set_leader_start(start);
        log.set_copied_end(Offset(part.copied_end));
        log.set_ceiling(Some(high_watermark));
    }
}

impl ReplicaManager {
    /// The checksum has been verified. The store refuses an offset or an epoch that goes back.
    fn append(&self, replica: &Replica, batch: Batch, epoch: LeaderEpoch) -> Result<(), String> {
        let (header, end) = (batch.header, replica.log().state().end);
        if header.leader_epoch > epoch || header.last_offset_delta < 0 {
            return Err(format!(
                "offset {} of epoch {} does not follow {end}",
                header.base_offset, header.leader_epoch.0
            ));
        }
        // What a leader may take from its reserve would never commit if its followers might not.
        let is_internal =
            self.core.image().topic_by_id(replica.log().id().topic).is_some_and(|it| it.internal);
        let context = Leader {
            essential: is_internal || header.is_control(),
            ..self.follower_context(epoch)
        };
        let appended = replica.store().appender().append_as_follower(replica.log(), batch, context);
        appended.map(drop).map_err(|error| error.to_string())
    }

    fn follower_context(&self, epoch: LeaderEpoch) -> Leader {
        Leader {
            epoch,
            now_ms: self.core.runtime.wall_ms(),
            metadata_version: self.core.image().version(),
            essential: false,
        }
    }

    /// Drops the records from `from` on, unless that would be to drop committed ones.
    fn truncate_to_follow(
        self: &Rc<Self>,
        replica: &Rc<Replica>,
        epoch: LeaderEpoch,
        truncation: Truncation,
        from: Offset,
    ) {
        let (log, high_watermark) = (replica.log(), replica.log().high_watermark());
        let unclean_epoch = replica.partition().map(|partition| partition.unclean_epoch);
        // A leader that copied a compacted log knows nothing of epochs that left no record.
        let is_unclean = log.state().last_epoch() < unclean_epoch;
        let is_expected = is_unclean || log.config().cleanup_compact;
        self.resign(replica);
        if from < high_watermark && !is_expected {
            tracing::error!(
                partition = %log, %from, %high_watermark,
                "the leader lacks committed records, so this replica keeps them and does not follow"
            );
            replica.refuse_to_follow(epoch);
            return;
        }
        let (end, first) = (log.state().end, from.max(log.state().start));
        // After a crash, it does not know how many of them were committed.
        if is_unclean && first < end {
            tracing::warn!(
                partition = %log, %first, %end,
                "cutting records that may have been acknowledged, because the leader of an unclean election lacks them"
            );
            self.cut_records.update(|count| count + (end.0 - first.0) as u64);
        } else if first < end {
            tracing::info!(partition = %log, %first, %end, "cutting records that the leader lacks");
        } else {
            tracing::debug!(partition = %log, %end, "{truncation:?}, to follow the leader");
        }
        drop(self.truncate(replica, truncation));
    }

    /// It runs to its end whatever happens to the replica, which then takes up its role.
    pub(in crate::shard::replica) fn truncate(
        self: &Rc<Self>,
        replica: &Rc<Replica>,
        truncation: Truncation,
    ) -> impl Future<Output = ()> + use<> {
        let (manager, replica, version) =
            (self.clone(), replica.clone(), self.core.image().version());
        replica.set_truncating(true);
        self.core.detach(async move {
            let (store, log) = (replica.store(), replica.log());
            let truncated = match truncation {
                Truncation::Cut(end) => store.truncator().cut(log, end).await,
                Truncation::Restart(start, producers) => {
                    store.truncator().restart_with(log, start, &producers, version).await
                }
                Truncation::Discard => store.truncator().discard(log).await,
            };
            replica.set_truncating(false);
            match truncated {
                Ok(()) => manager.assume_role(&replica),
                Err(_) => manager.resign(&replica),
            }
        })
    }
}
