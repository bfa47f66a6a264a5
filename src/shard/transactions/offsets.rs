//! A group's offsets that are committed as part of a transaction.

use std::rc::Rc;

use crate::group::{self, Context};
use crate::metadata::OFFSETS_TOPIC;
use crate::protocol::ErrorCode;
use crate::protocol::peer::Claim;
use crate::protocol::txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use crate::shard::Shard;

impl Shard {
    /// Handles a TxnOffsetCommit, on the core that owns its group's partition.
    pub fn commit_in_transaction(
        self: &Rc<Self>,
        partition: i32,
        request: TxnOffsetCommitRequest,
        version: i16,
    ) -> impl Future<Output = TxnOffsetCommitResponse> + use<> {
        let claim = Claim {
            transactional_id: request.transactional_id.clone(),
            producer_id: request.producer_id,
            producer_epoch: request.producer_epoch,
            adds: version >= 5,
        };
        let logs = self.locate(&self.image(), OFFSETS_TOPIC, partition).map(|(log, _)| log);
        self.when_claimed(claim, Vec::from_iter(logs), move |shard, _, refusals| {
            let verdict = match refusals.values().next().copied() {
                Some(ErrorCode::TRANSACTION_ABORTABLE) if version < 4 => {
                    Err(ErrorCode::INVALID_TXN_STATE)
                }
                refusal => refusal.map_or(Ok(()), Err),
            };
            let request = Rc::new(request);
            let answer = shard.commit_now(partition, request.clone(), version, verdict);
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
        let (log, _) = self.locate(&self.image(), OFFSETS_TOPIC, partition)?;
        // A claim is settled only for a log that is led.
        self.lead(log).or(Err(ErrorCode::NOT_COORDINATOR))?;
        // In the queue of a coordinator that is loading, it could fall behind its marker.
        let host = self.groups.get(partition).ok_or(ErrorCode::NOT_COORDINATOR)?;
        host.inspect(|_| ()).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
        Ok(self.coordinate(partition, move |turn| {
            let known = turn.led.log.state().producers.get(request.producer_id).map(|it| it.epoch);
            let is_fenced = known > Some(request.producer_epoch);
            let verdict = if is_fenced { Err(ErrorCode::INVALID_PRODUCER_EPOCH) } else { verdict };
            let verdict = verdict.and_then(|()| turn.check_in_sync());
            let context = Context { version, client_id: "", client_host: "", topics: turn.topics };
            turn.coordinator.handle_txn_offset_commit(&request, context, verdict, turn.now)
        }))
    }
}
