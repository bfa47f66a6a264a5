//! A group's offsets that are committed as part of a transaction.

use std::rc::Rc;

use super::TransactionalWriter;
use crate::group::{self, Context};
use crate::metadata::OFFSETS_TOPIC;
use crate::protocol::ErrorCode;
use crate::protocol::peer::Verification;
use crate::protocol::txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

impl TransactionalWriter {
    /// Handles a TxnOffsetCommit, on the core that owns its group's partition.
    pub fn commit_offsets(
        self: &Rc<Self>,
        partition: i32,
        request: TxnOffsetCommitRequest,
        version: i16,
    ) -> impl Future<Output = TxnOffsetCommitResponse> + use<> {
        let verification = Verification {
            transactional_id: request.transactional_id.clone(),
            producer_id: request.producer_id,
            producer_epoch: request.producer_epoch,
            adds: version >= 5,
        };
        let logs =
            self.core.locate(&self.core.image(), OFFSETS_TOPIC, partition).map(|(log, _)| log);
        self.when_verified(verification, Vec::from_iter(logs), move |writer, _, refusals| {
            let verdict = match refusals.values().next().copied() {
                Some(ErrorCode::TRANSACTION_ABORTABLE) if version < 4 => {
                    Err(ErrorCode::INVALID_TXN_STATE)
                }
                refusal => refusal.map_or(Ok(()), Err),
            };
            let request = Rc::new(request);
            let answer = writer.commit_now(partition, request.clone(), version, verdict);
            async move {
                let response = async { answer?.await }.await;
                response.unwrap_or_else(|code| group::refuse_txn_offset_commit(&request, code))
            }
        })
    }

    fn commit_now(
        &self,
        partition: i32,
        request: Rc<TxnOffsetCommitRequest>,
        version: i16,
        verdict: Result<(), ErrorCode>,
    ) -> Result<impl Future<Output = Result<TxnOffsetCommitResponse, ErrorCode>> + use<>, ErrorCode>
    {
        let (log, _) = self.core.locate(&self.core.image(), OFFSETS_TOPIC, partition)?;
        // A write is verified only for a log that this core leads.
        self.partitions.leader_log(log).or(Err(ErrorCode::NOT_COORDINATOR))?;
        // In the queue of a coordinator that is loading, it could fall behind its marker.
        self.groups.check_loaded(partition)?;
        Ok(self.groups.coordinate(partition, move |access| {
            let known =
                access.leader.log.state().producers.get(request.producer_id).map(|it| it.epoch);
            let is_fenced = known > Some(request.producer_epoch);
            let verdict = if is_fenced { Err(ErrorCode::INVALID_PRODUCER_EPOCH) } else { verdict };
            let verdict = verdict.and_then(|()| access.check_in_sync());
            let context =
                Context { version, client_id: "", client_host: "", topics: access.topics };
            access.coordinator.handle_txn_offset_commit(&request, context, verdict, access.now)
        }))
    }
}
